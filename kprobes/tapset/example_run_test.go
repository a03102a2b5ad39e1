package tapset_test

import (
	"testing"

	"github.com/ktext/ktext/internal/testenv"
)

func TestExampleRuns(t *testing.T) { testenv.Example(t, Example, "cat", "open.failed in process") }
