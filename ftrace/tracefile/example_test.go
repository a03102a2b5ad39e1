package tracefile_test

import (
	"bytes"
	"fmt"
	"log"

	"github.com/ktext/ktext/ftrace/tracefile"
	"github.com/ktext/ktext/target"
)

func Example() {
	var file bytes.Buffer
	w := tracefile.NewWriter(&file, tracefile.Entry, target.Clock{Hz: 1e6})
	tick := w.AddFunc(tracefile.Func{Name: "tick", Module: "demo"})
	w.Events(w.AddTrack(tracefile.Track{PID: 7, TID: 7}), []tracefile.Event{{Time: 1, Func: tick}, {Time: 5, Func: tick}})
	if err := w.Close(0); err != nil {
		log.Fatal(err)
	}

	r, err := tracefile.NewReader(&file)
	if err != nil {
		log.Fatal(err)
	}
	for batch, err := r.Next(); err == nil; batch, err = r.Next() {
		for _, e := range batch.Events {
			fmt.Println(r.Funcs[e.Func].Name, "at", e.Time, "ns in thread", batch.Track.TID)
		}
	}
	// Output:
	// tick at 1000 ns in thread 7
	// tick at 5000 ns in thread 7
}
