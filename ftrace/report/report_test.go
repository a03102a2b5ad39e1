package report_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"github.com/ktext/ktext/ftrace/report"
	"github.com/ktext/ktext/ftrace/tracefile"
	"github.com/ktext/ktext/target"
)

// trace makes a trace from words that are a microsecond apart: a function to
// enter, "}" or "~" to leave one, or "@n" to go on in thread n.
func trace(mode tracefile.Mode, script ...string) []byte {
	var file bytes.Buffer
	w := tracefile.NewWriter(&file, mode, target.Clock{Hz: 1e6})
	funcs, tracks := map[string]uint32{}, map[string]int{"@1": w.AddTrack(tracefile.Track{PID: 1, TID: 1})}
	var track int
	for i, word := range script {
		e := tracefile.Event{Time: uint64(i)}
		switch word[0] {
		case '@':
			if _, ok := tracks[word]; !ok {
				tracks[word] = w.AddTrack(tracefile.Track{PID: 1, TID: int(word[1] - '0')})
			}
			track = tracks[word]
			continue
		case '}':
			e.Kind = tracefile.Exit
		case '~':
			e.Kind = tracefile.EstimatedExit
		default:
			if _, ok := funcs[word]; !ok {
				funcs[word] = w.AddFunc(tracefile.Func{Name: word, Module: "demo"})
			}
			e.Func = funcs[word]
		}
		w.Events(track, []tracefile.Event{e})
	}
	_ = w.Close(0)
	return file.Bytes()
}

func open(file []byte) *tracefile.Reader {
	r, err := tracefile.NewReader(bytes.NewReader(file))
	if err != nil {
		log.Fatal(err)
	}
	return r
}

var sample = trace(tracefile.Graph, strings.Fields("main _Z3fibi _Z3fibi } } fail ~ }")...)

func Example() {
	if err := report.Summary(os.Stdout, open(sample), report.ByTotal); err != nil {
		log.Fatal(err)
	}
	// Output:
	//       total        self        calls  function
	//    7.000 us    3.000 us            1  main
	//    3.000 us    3.000 us            2  fib(int)
	//    1.000 us    1.000 us~           1  fail
	// ~ includes estimates: the end of 1 of the 4 calls was not seen
}

func ExampleText() {
	if err := report.Text(os.Stdout, open(sample)); err != nil {
		log.Fatal(err)
	}
	// Output:
	//   thread      duration | function
	//        1               | main {
	//        1               |   fib(int) {
	//        1      1.000 us |     fib(int);
	//        1      3.000 us |   } // fib(int)
	//        1     ~1.000 us |   fail;
	//        1      7.000 us | } // main
}

var formats = map[string]func(io.Writer, *tracefile.Reader) error{
	"summary": func(w io.Writer, r *tracefile.Reader) error { return report.Summary(w, r, report.ByTotal) },
	"json":    func(w io.Writer, r *tracefile.Reader) error { return report.JSON(w, r, report.ByTotal) },
	"text":    report.Text,
	"chrome":  report.Chrome,
	"pprof":   report.Pprof,
}

func render(t *testing.T, format string, file []byte) []byte {
	t.Helper()
	var out bytes.Buffer
	if err := formats[format](&out, open(file)); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

// The model samples every thread's stack at every microsecond.
func TestTimesMatchSampling(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	var script []string
	var stacks [3][]string
	want := map[string]*report.Row{}
	thread := 0
	for step := 0; step < 5000 || len(stacks[0])+len(stacks[1])+len(stacks[2]) > 0; step++ {
		stack := &stacks[thread]
		switch roll := rng.IntN(9); {
		case roll < 4 && step < 5000:
			name := string(rune('a' + rng.IntN(5)))
			if want[name] == nil {
				want[name] = &report.Row{Function: name, Module: "demo"}
			}
			want[name].Calls++
			script, *stack = append(script, name), append(*stack, name)
		case roll < 8 && len(*stack) > 0:
			script, *stack = append(script, "}"), (*stack)[:len(*stack)-1]
		default:
			thread = rng.IntN(len(stacks))
			script = append(script, fmt.Sprint("@", thread+1))
		}
		for _, stack := range stacks {
			for i, name := range stack {
				if slices.Index(stack, name) == i {
					want[name].Total += time.Microsecond
				}
				if i == len(stack)-1 {
					want[name].Self += time.Microsecond
				}
			}
		}
	}
	file := trace(tracefile.Graph, script...)
	rows, err := report.Summarize(open(file), report.BySelf)
	if err != nil || len(rows) != len(want) {
		t.Fatal(rows, err)
	}
	p, err := profile.ParseData(render(t, "pprof", file))
	if err != nil {
		t.Fatal(err)
	}
	flat := map[string]time.Duration{}
	for _, s := range p.Sample {
		flat[s.Location[0].Line[0].Function.Name] += time.Duration(s.Value[1])
	}
	for i, row := range rows {
		if row != *want[row.Function] || flat[row.Function] != row.Self || i > 0 && row.Self > rows[i-1].Self {
			t.Errorf("row %d is %+v with %v in the profile, want %+v", i, row, flat[row.Function], *want[row.Function])
		}
	}
}

func TestChrome(t *testing.T) {
	for mode, want := range map[tracefile.Mode]string{
		tracefile.Graph: "M thread_name 0 1,B a 0 1,M thread_name 0 2,B b 2 2,E  0 1,E  2 2,",
		tracefile.Entry: "M thread_name 0 1,i a 0 1,M thread_name 0 2,i b 2 2,",
	} {
		var doc struct {
			TraceEvents []struct {
				Ph, Name string
				Ts, TID  float64
			}
		}
		if err := json.Unmarshal(render(t, "chrome", trace(mode, "a", "@2", "b")), &doc); err != nil {
			t.Fatal(err)
		}
		var got string
		for _, e := range doc.TraceEvents {
			got += fmt.Sprintf("%s %s %g %g,", e.Ph, e.Name, e.Ts, e.TID)
		}
		if got != want {
			t.Errorf("%s: got %s", mode, got)
		}
	}
}

func TestNamesStayText(t *testing.T) {
	file := trace(tracefile.Graph, "a\x1b[2J\n\"\u202e\xff\u009b", "}")
	for format := range formats {
		out := render(t, format, file)
		if format == "pprof" {
			p, err := profile.ParseData(out)
			if err != nil {
				t.Fatal(err)
			}
			out = []byte(p.String())
		}
		if bytes.ContainsAny(out, "\x1b\u202e\xff\u009b") || !bytes.Contains(out, []byte(`x1b[2J\`)) {
			t.Errorf("%s: %q", format, out)
		}
		if (format == "json" || format == "chrome") && !json.Valid(out) {
			t.Errorf("%s is invalid: %s", format, out)
		}
	}
}

func TestCutTraceIsStillReported(t *testing.T) {
	var file bytes.Buffer
	w := tracefile.NewWriter(&file, tracefile.Graph, target.Clock{Hz: 1e9})
	w.Events(w.AddTrack(tracefile.Track{}), []tracefile.Event{{Func: w.AddFunc(tracefile.Func{Name: "cut"})}})
	if err := w.Flush(); err != nil {
		t.Fatal(err)
	}
	for format, write := range formats {
		var out bytes.Buffer
		err := write(&out, open(file.Bytes()))
		if !errors.Is(err, tracefile.ErrIncomplete) || format != "pprof" && !strings.Contains(out.String(), "cut") {
			t.Errorf("%s: %v, %q", format, err, &out)
		}
	}
}

func TestDeepRecursionStaysLinear(t *testing.T) {
	const depth = 50_000
	file := trace(tracefile.Graph, slices.Repeat([]string{"f"}, depth)...)
	for format := range formats {
		if n := len(render(t, format, file)); n > 500*depth {
			t.Errorf("%s takes %d bytes", format, n)
		}
	}
}

func BenchmarkReport(b *testing.B) {
	const calls = 1 << 20
	rng := rand.New(rand.NewPCG(1, 2))
	script := make([]string, 0, 2*calls)
	for depth := 0; len(script) < 2*calls; {
		if depth == 0 || depth < 12 && rng.IntN(2) == 0 {
			script, depth = append(script, fmt.Sprint("f", rng.IntN(3)+depth)), depth+1
		} else {
			script, depth = append(script, "}"), depth-1
		}
	}
	leaf := trace(tracefile.Graph, slices.Repeat([]string{"leaf", "}"}, calls)...)
	random := trace(tracefile.Graph, script...)
	run := func(name, format string, file []byte) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if err := formats[format](io.Discard, open(file)); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N)/calls, "ns/call")
		})
	}
	run("leaf/summary", "summary", leaf)
	for _, format := range []string{"summary", "text", "chrome", "pprof"} {
		run("random/"+format, format, random)
	}
}
