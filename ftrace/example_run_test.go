//go:build linux && amd64

package ftrace_test

import (
	"testing"

	"github.com/ktext/ktext/internal/testenv"
)

func TestExampleRuns(t *testing.T) { testenv.Example(t, ExampleTrace, "ls", " us ") }
