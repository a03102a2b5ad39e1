//go:build linux

package main

import (
	"strings"
	"testing"

	"github.com/ktext/ktext/internal/testenv"
)

func TestMain(m *testing.M) {
	serveAsTracer()
	m.Run()
}

func TestSeededRounds(t *testing.T) {
	if !testenv.AMD64.Native() {
		t.Skip("needs linux/amd64")
	}
	testenv.Tool(t, "gcc", "gcc")
	rounds := 100
	if testenv.Full() {
		rounds = 1000
	}
	var out strings.Builder
	if err := run(&out, rounds, 1, 1, 1); err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	for _, deed := range []string{"round of go", "launch", "kill the subject", "kill the tracer", "check counts", "exec", "redirect", "trace"} {
		if !strings.Contains(out.String(), " "+deed+"\n") {
			t.Errorf("no round had %q", deed)
		}
	}
}
