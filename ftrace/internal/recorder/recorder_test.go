package recorder

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/ktext/ktext/ftrace/tracefile"
	"github.com/ktext/ktext/internal/detour"
	"github.com/ktext/ktext/target"
)

var thread = detour.ThreadID{PID: 1, TID: 1}

// start returns a recorder of the functions a to z, of which j jumps through a
// pointer and r is a root.
func start(out io.Writer, c Config) *Recorder {
	c.Pushed, c.StackGap, c.Now, c.Wake = 8, 1000, func() uint64 { return 0 }, func() {}
	r := New(tracefile.NewWriter(out, c.Mode, target.Clock{Hz: 1e9}), c)
	for name := 'a'; name <= 'z'; name++ {
		r.AddFuncs([]Func{{Func: &target.Func{Name: string(name)}, Jumps: name == 'j', Root: name == 'r'}})
	}
	return r
}

// hits parses words such as +a100: a kind, a function and a stack pointer. The
// kinds are + entry, - exit, @ again, > tail and < returned.
func hits(script string) (marks []detour.Event) {
	for i, word := range strings.Fields(script) {
		sp, _ := strconv.Atoi(word[2:])
		tag := Tag(Kind(strings.IndexByte("+-@><", word[0])), uint32(word[1]-'a'))
		marks = append(marks, detour.Event{Ticks: uint64(i), SP: uint64(sp), Tag: tag})
	}
	return marks
}

// finish returns the trace as text: a call is its name, "(", its calls and then
// ")", or "~" if that is estimated.
func finish(t testing.TB, r *Recorder, file *bytes.Buffer) string {
	if _, err := r.Close(0, 0); err != nil {
		t.Fatal(err)
	}
	in, err := tracefile.NewReader(file)
	if err != nil {
		t.Fatal(err)
	}
	var text strings.Builder
	for {
		batch, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			t.Fatal(err)
		}
		for _, e := range batch.Events {
			if e.Kind == tracefile.Enter {
				text.WriteString(in.Funcs[e.Func].Name)
			}
			text.WriteByte("()~"[e.Kind])
		}
	}
	for _, f := range in.Deepest {
		fmt.Fprint(&text, in.Funcs[f.Func].Name, f.Size)
	}
	for fn, calls := range in.Counts {
		if calls > 0 {
			fmt.Fprint(&text, in.Funcs[fn].Name, calls)
		}
	}
	return text.String()
}

func TestPairing(t *testing.T) {
	const tree = "+a900 +b800 -b800 +r800 +c700 +d600 -d600 -c700 -r800 -a900"
	const loops = "+a900 @a900 +b500 @b500 +b500 +a900 +a900"
	for _, c := range []struct {
		name, script, want string
		Config
	}{
		{name: "calls", script: tree, want: "a(b()r(c(d())))"},
		{name: "begun before", script: "-b800 +c800 -c800 -a900", want: "c()"},
		{name: "open at the end", script: "+a900 +b800", want: "a(b(~~"},
		{name: "exception", script: "+a900 +b800 +c700 +d800 -d800 -a900", want: "a(b(c(~~d())"},
		{name: "longjmp", script: "+a900 +b800 +c700 -a900", want: "a(b(c(~~)"},
		{name: "tail calls", script: "+a900 +b800 >c800 +c800 >d800 +d800 -d800 -a900", want: "a(b(c(d())))"},
		{name: "tail call out of the trace", script: "+a900 +b800 <b808 +b800 +c800 -c800 -a900", want: "a(b()b(~c())"},
		{name: "tail call by pointer", script: "+j800 +b800 -b800 <j808 +j800 +b800 -b800 +c800 -c800", want: "j(b())j(b()~c()"},
		{name: "loop at the entry", script: "+a900 @a900 +a900 @a900 +a900 -a900", want: "a()"},
		{name: "signal stack", script: "+a900 +b800 +c90000 +d89900 -d89900 -c90000 -b800 -a900", want: "a(b(c(d())))"},
		{name: "coroutine", script: "+a900 +b800 +c90000 +d89900 -b800 +b800 -d89900 +e89900 -b800 -a900", want: "a(b(c(d(~~)b(e(~))"},
		{name: "low bits wrap", script: "+a16 +b-16 -b-16 -a16", want: "a(b())"},
		{"depth", tree, "a(b()r())", Config{Depth: 2}},
		{"under", tree, "r(c())", Config{Rooted: true, Depth: 2}},
		{"duration", tree, "a(r(c()))", Config{MinTicks: 2}},
		{"entries", loops, "a(b(a(", Config{Mode: tracefile.Entry}},
		{"counts", loops, "a2b1", Config{Mode: tracefile.Count}},
		{"stack", "+a900 +b800 +c700 -c700 -b800 +d850 +e300 -e300 +f400", "a50d550e0", Config{Mode: tracefile.Stack}},
	} {
		var file bytes.Buffer
		r := start(&file, c.Config)
		r.Marks(thread, hits(c.script))
		if got := finish(t, r, &file); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestEndlessTailCallsDoNotNest(t *testing.T) {
	var file bytes.Buffer
	r := start(&file, Config{})
	r.Marks(thread, hits(strings.Repeat("+a800 >b800 +b800 >a800 ", 500)+"+a800 -a800"))
	if got := finish(t, r, &file); strings.Count(got, ")") != 1001 || !strings.HasSuffix(got, "b()a("+strings.Repeat(")", MaxChain+1)) {
		t.Error(got)
	}
}

func TestGoroutineMovesAndMigrates(t *testing.T) {
	var file bytes.Buffer
	r := start(&file, Config{})
	other := detour.ThreadID{PID: 1, TID: 2}
	marks := hits("+a900 +b4800 +c4700 -c4700 -b4800 -a4900")
	before, after := []uint64{7, 0, 1000}, []uint64{7, 3000, 5000}
	r.Record(other, marks[4], after)
	r.Record(other, marks[5], after)
	if err := r.Sync(func() {
		r.Record(thread, marks[0], before)
		r.Record(thread, marks[1], after)
		r.Record(thread, marks[2], nil)
		r.Record(thread, marks[3], nil)
	}); err != nil {
		t.Fatal(err)
	}
	if got := finish(t, r, &file); got != "a(b(c()))" {
		t.Error(got)
	}
}

func TestSignalInAGoroutineIsTheThreads(t *testing.T) {
	var file bytes.Buffer
	r := start(&file, Config{Mode: tracefile.Stack})
	for _, e := range hits("+a900 +b1500 -b1500 +c800") {
		r.Record(thread, e, []uint64{7, 0, 1000})
	}
	if got := finish(t, r, &file); got != "a100c0" {
		t.Error(got)
	}
}

// record gives a recorder hits that a target might have scribbled, and returns
// the trace, which must be readable.
func record(t *testing.T, c Config, noise []byte, goroutines bool) string {
	var file bytes.Buffer
	r := start(&file, c)
	for i := 0; i+4 <= len(noise); i += 4 {
		b := noise[i:]
		e := detour.Event{Ticks: uint64(i), SP: uint64(b[1]%8)*8 + uint64(b[2]/250*b[2])<<11, Tag: uint32(b[0])}
		if goroutines && b[3] < 64 {
			r.Record(thread, e, []uint64{uint64(b[3] % 3), 0, uint64(b[3])}[:b[3]%4])
		} else {
			r.Marks(thread, []detour.Event{e})
		}
	}
	return finish(t, r, &file)
}

func checkScribbledHits(t *testing.T, noise []byte) {
	// A depth that leaves nothing out turns the quick path off.
	if record(t, Config{}, noise, false) != record(t, Config{Depth: 1 << 30}, noise, false) {
		t.Error("the quick path differs from the general one")
	}
	for _, c := range []Config{{}, {MinTicks: 9, Rooted: true}, {Mode: tracefile.Entry}, {Mode: tracefile.Count}, {Mode: tracefile.Stack}} {
		record(t, c, noise, true)
	}
}

func TestScribbledHits(t *testing.T) {
	noise := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	checkScribbledHits(t, noise)
}

func FuzzScribbledHits(f *testing.F) {
	f.Add([]byte{0, 7, 0, 99, 8, 6, 0, 99, 19, 6, 0, 99, 16, 6, 0, 3, 17, 6, 251, 99, 1, 7, 0, 99})
	f.Fuzz(checkScribbledHits)
}

// BenchmarkRecord covers all that the tracer does for an event, with the write.
func BenchmarkRecord(b *testing.B) {
	for _, c := range []struct {
		name     string
		mode     tracefile.Mode
		branches int // how many ways the calls can go
	}{{"leaf", tracefile.Graph, 1}, {"random", tracefile.Graph, 12}, {"entry", tracefile.Entry, 1}, {"stack", tracefile.Stack, 1}} {
		b.Run(c.name, func(b *testing.B) {
			rng := rand.New(rand.NewPCG(1, 2))
			var marks []detour.Event
			for depth := 0; len(marks) < 1<<16 || depth > 0; {
				kind := Entry
				if c.mode != tracefile.Entry && depth > 0 && (depth == c.branches || rng.IntN(2) == 0) {
					kind, depth = Exit, depth-1
				}
				marks = append(marks, detour.Event{SP: uint64(900 - 16*depth), Tag: Tag(kind, uint32(depth))})
				if kind == Entry && c.mode != tracefile.Entry {
					depth++
				}
			}
			file, err := os.Create(filepath.Join(b.TempDir(), "t.ktext"))
			if err != nil {
				b.Fatal(err)
			}
			defer file.Close()
			r := start(file, Config{Mode: c.mode})
			var now uint64
			for b.Loop() {
				for i := range marks {
					now += 40
					marks[i].Ticks = now
				}
				r.Marks(thread, marks)
			}
			events := float64(b.N * len(marks))
			size, _ := file.Seek(0, io.SeekCurrent)
			b.ReportMetric(float64(b.Elapsed())/events, "ns/event")
			b.ReportMetric(float64(size)/events, "B/event")
		})
	}
}
