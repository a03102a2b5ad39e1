package tracefile

import (
	"io"

	"github.com/ktext/ktext/internal/outfile"
)

// Create makes a file for a trace that only its owner can read, since names and
// times say much about a program. A file that is already at path stays until the
// first write succeeds, so a tracer that fails to start costs nothing. A pipe or
// device is written to as it is, and a program is never replaced.
func Create(path string) (io.WriteCloser, error) { return outfile.Replace(path) }
