//go:build linux && amd64

package main

import (
	"errors"
	"strings"
	"testing"

	"github.com/ktext/ktext/internal/testenv"
)

func TestRowsJudgeOnlyWhatWasMeasured(t *testing.T) {
	of := func(name string, samples ...float64) *figure { return &figure{name: name, samples: samples} }
	absent := &figure{name: "gdb", err: errors.New("no\n| gdb")}
	for want, r := range map[string]row{
		"| w | gdb: 2 µs |  | 500 ns | 0.25 | ratio 0.25 | yes |":        {peer: of("gdb", 9000, 1000, 2000), ours: of("", 510).minus(of("", 10)), share: 4},
		"| w | gdb: 2 µs |  | 1 µs | 0.5 | ratio 0.25 | **no** |":        {peer: of("gdb", 2000), ours: of("", 1000), share: 4},
		"| w | gdb: not measured (no gdb) |  | 1 ns |  | ratio 0.5 |  |": {peer: absent.minus(of("", 1)), ours: of("", 1), share: 2},
		"| w |  | clock: 1.23 kB | 5 B |  | 4 B | **no** |":              {floor: of("clock", 1234), ours: of("", 7, 5, 9).best(), unit: octets, limit: 4},
		"| w |  |  | gdb: not measured (no gdb) |  | 50 ns |  |":         {ours: absent, limit: 50},
	} {
		if r.work = "w"; r.String() != want {
			t.Errorf("got  %s\nwant %s", r, want)
		}
	}
}

// Peers may be missing here, and uprobes need root, but our side must run.
func TestQuickRunMeasuresKtext(t *testing.T) {
	testenv.Tool(t, "gcc", "gcc")
	names := []string{"record", "count", "trap", "segment", "process", "start", "report", "harness", "scale", "probe", "formats"}
	var table strings.Builder
	if err := printTable(&table, &bench{runs: 1, quick: true}, names); err != nil {
		t.Fatal(err)
	}
	rows := strings.Split(strings.TrimSpace(strings.TrimPrefix(table.String(), tableHead)), "\n")
	if len(rows) < len(names) {
		t.Errorf("too few rows:\n%s", &table)
	}
	for _, r := range rows {
		if ours := strings.Split(r, "|")[4]; strings.Contains(ours, "not measured") && !strings.Contains(ours, "noise") {
			t.Error(r)
		}
	}
}
