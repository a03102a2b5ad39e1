package report_test

import (
	"fmt"
	"log"
	"os"

	"github.com/ktext/ktext/ftrace/report"
	"github.com/ktext/ktext/ftrace/tracefile"
)

// This reads the file that "ktext trace" or ftrace.Trace wrote.
func ExampleSummarize() {
	file, err := os.Open("../tracefile/testdata/v1.ktext")
	if err != nil {
		log.Panic(err)
	}
	defer file.Close()
	trace, err := tracefile.NewReader(file)
	if err != nil {
		log.Panic(err)
	}
	rows, err := report.Summarize(trace, report.ByName)
	if err != nil {
		log.Panic(err)
	}
	for _, row := range rows {
		fmt.Println(row.Function, row.Calls, row.Total)
	}
	// Output:
	// main 1 9m9.755813788s
	// work(int) 302 9m9.755813588s
}
