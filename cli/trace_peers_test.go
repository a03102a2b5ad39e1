//go:build linux && (amd64 || arm64 || ppc64le)

package cli_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/ktext/ktext/ftrace/tracefile"
	"github.com/ktext/ktext/internal/testenv"
)

func TestTraceCountsAsUftraceDoes(t *testing.T) {
	uftrace, data := testenv.Tool(t, "uftrace", "uftrace"), filepath.Join(t.TempDir(), "data")
	outcomeOf(t, exec.Command(uftrace, "record", "-d", data, "--no-libcall", "--no-event", buildTraced(t, "sort.c", "-pg")))
	theirs := regexp.MustCompile(`(?m)^ +(\d+) +(\w+)$`).FindAllStringSubmatch(testenv.Output(t, exec.Command(uftrace, "report", "-d", data, "-f", "call")), -1)
	if len(theirs) != 5 {
		t.Fatalf("uftrace counted %q", theirs)
	}
	program := buildTraced(t, "sort.c")
	for _, mode := range []string{"graph", "entry", "count"} {
		path, _ := record(t, "--mode", mode, "--", program)
		rows, _ := summary(t, path)
		for _, count := range theirs {
			if ours := rows[count[2]]; fmt.Sprint(ours.Calls) != count[1] || ours.Estimated != 0 {
				t.Errorf("%s: %+v, but uftrace counts %s", mode, ours, count[1])
			}
		}
	}
}

// executions returns how often callgrind saw each instruction of a library run.
// Its counts of calls will not do: they lack the tail calls to functions that
// have no symbol.
func executions(t *testing.T, library string, args []string) map[uint64]uint64 {
	path := filepath.Join(t.TempDir(), "callgrind.out")
	testenv.Output(t, exec.Command(testenv.Tool(t, "valgrind", "valgrind"), append([]string{
		"--tool=callgrind", "--callgrind-out-file=" + path, "--dump-instr=yes", "--dump-line=no",
		"--skip-plt=no", "--compress-strings=no", "--compress-pos=no",
	}, args...)...))
	profile, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	runs, inside, last := map[uint64]uint64{}, false, ""
	for line := range strings.Lines(string(profile)) {
		var addr, n uint64
		if strings.HasPrefix(line, "ob=") {
			inside = strings.Contains(line, library)
		} else if inside && !strings.HasPrefix(last, "calls=") { // the next line is the cost of the callee
			_, _ = fmt.Sscanf(line, "0x%x %d", &addr, &n) // other lines add nothing
			runs[addr] += n
		}
		last = line
	}
	return runs
}

func TestTraceCountsAsCallgrindDoes(t *testing.T) {
	if runtime.GOARCH == "ppc64le" {
		t.Skip("local calls skip a function's first instruction")
	}
	args := []string{testenv.Tool(t, "sqlite3", "sqlite3"), ":memory:", ".read " + traceInput(t, "work.sql")}
	theirs := executions(t, "libsqlite3", args)
	path, _ := record(t, append([]string{"-f", "*:mod:libsqlite3", "--"}, args...)...)
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	r, err := tracefile.NewReader(file)
	ours := map[tracefile.Func]uint64{}
	for err == nil {
		var batch tracefile.Batch
		batch, err = r.Next()
		for _, e := range batch.Events {
			if e.Kind == tracefile.Enter {
				ours[r.Funcs[e.Func]]++
			}
		}
	}
	if !errors.Is(err, io.EOF) || len(ours) < 500 {
		t.Fatalf("%d functions: %v", len(ours), err)
	}
	for f, calls := range ours {
		// This one's tail recursion is a loop, which we count as one call.
		if runs := theirs[f.Addr]; calls != runs && (f.Name != "sqlite3WhereSplit" || calls > runs) {
			t.Errorf("%s has %d calls, but callgrind saw it start %d times", f.Name, calls, runs)
		}
	}
}

func TestPprofShowsTheSummary(t *testing.T) {
	goTool, profile := testenv.Tool(t, "go", "golang"), filepath.Join(t.TempDir(), "t.pprof")
	path, _ := record(t, "--", buildTraced(t, "throw.cc"))
	rows, _ := summary(t, path)
	if err := os.WriteFile(profile, []byte(outcomeOf(t, command(t, "report", path, "--format", "pprof")).stdout), 0o600); err != nil {
		t.Fatal(err)
	}
	// top returns the flat and cumulative values by function.
	top := func(options ...string) map[string][2]int {
		args := append([]string{"tool", "pprof", "-top", "-nodefraction=0", "-nodecount=0"}, append(options, profile)...)
		table, values := testenv.Output(t, exec.Command(goTool, args...)), map[string][2]int{}
		for _, m := range regexp.MustCompile(`(?m)^ *(\d+)(?:ns)? +\S+% +\S+% +(\d+)(?:ns)? +\S+%  (.*)$`).FindAllStringSubmatch(table, -1) {
			flat, _ := strconv.Atoi(m[1])
			cumulative, _ := strconv.Atoi(m[2])
			values[m[3]] = [2]int{flat, cumulative}
		}
		return values
	}
	times, calls := top("-unit=ns"), top("-sample_index=calls")
	for name, r := range rows {
		if times[name] != [2]int{r.Self, r.Total} || calls[name][0] != int(r.Calls) {
			t.Errorf("pprof shows %v ns and %d calls for %+v", times[name], calls[name][0], r)
		}
	}
	if rows["app::descend(int, int)"].Calls == 0 {
		t.Errorf("the trace has only %v", rows)
	}
}

// Perfetto sorts events by time, and has each E end the innermost B of its thread.
func TestChromeEventsNestAsPerfettoNeeds(t *testing.T) {
	path, _ := record(t, "-f", "go/*", "--", testenv.Tool(t, "gofmt", "golang-go"), traceInput(t, "../../../arch/all"))
	rows, _ := summary(t, path)
	var doc struct {
		TraceEvents []struct {
			Ph, Name string
			Ts       float64
			PID, TID uint32
		}
	}
	if err := json.Unmarshal([]byte(outcomeOf(t, command(t, "report", path, "--format", "chrome")).stdout), &doc); err != nil {
		t.Fatal(err)
	}
	depth, now, calls := map[uint32]int{}, map[uint32]float64{}, map[string]uint64{}
	for _, e := range doc.TraceEvents {
		switch e.Ph {
		case "M":
			continue
		case "B":
			depth[e.TID]++
			calls[e.Name]++
		case "E":
			depth[e.TID]--
		}
		if depth[e.TID] < 0 || e.Ts < now[e.TID] || e.PID == 0 || e.TID == 0 {
			t.Fatalf("%+v is out of place", e)
		}
		now[e.TID] = e.Ts
	}
	for tid, open := range depth {
		if open != 0 {
			t.Errorf("%d calls of track %d never end", open, tid)
		}
	}
	for name, r := range rows {
		if calls[name] != r.Calls {
			t.Errorf("%d events begin %+v", calls[name], r)
		}
	}
	if len(rows) < 50 {
		t.Errorf("the trace has only %v", rows)
	}
}
