package process_test

import (
	"testing"

	"github.com/ktext/ktext/internal/testenv"
)

func TestExampleRuns(t *testing.T) { testenv.Example(t, ExampleLaunch, "true", "true is at 0x") }
