package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/ktext/ktext/internal/names"
	"github.com/ktext/ktext/internal/outfile"
	"github.com/ktext/ktext/kprobes/events"
)

// hitPrinter prints whole lines, in large writes while hits pour in and within
// a moment when they do not.
type hitPrinter struct {
	json bool
	// failed is closed when printing or probing cannot go on.
	failed  chan struct{}
	stopped chan struct{}

	mu      sync.Mutex
	out     io.Writer
	file    *os.File
	started bool
	lines   []byte
	err     error
}

func newHitPrinter(stdout io.Writer, json bool) *hitPrinter {
	return &hitPrinter{json: json, out: stdout, failed: make(chan struct{}), stopped: make(chan struct{})}
}

// start opens the file at path, unless that is empty or "-", and begins to print.
func (p *hitPrinter) start(path string, probingEnded <-chan struct{}) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if path != "" && path != "-" {
		if p.file, err = outfile.Truncate(path); err != nil {
			return err
		}
		p.out = p.file
	}
	p.started = true
	go func() {
		defer close(p.failed)
		ticker := time.NewTicker(50 * time.Millisecond)
		defer ticker.Stop()
		for p.print(0, nil) == nil {
			select {
			case <-ticker.C:
			case <-probingEnded:
				return
			case <-p.stopped:
				return
			}
		}
	}()
	return nil
}

// print adds what add appends, and writes if more than keep bytes are waiting.
func (p *hitPrinter) print(keep int, add func([]byte) []byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err != nil {
		return p.err
	}
	if add != nil {
		p.lines = append(add(p.lines), '\n')
	}
	if p.started && len(p.lines) > keep {
		_, p.err = p.out.Write(p.lines)
		p.lines = p.lines[:0]
	}
	return p.err
}

const hitBuffer = 64 << 10

func (p *hitPrinter) event(e *events.Event) {
	format := e.AppendLine
	if p.json {
		format = e.AppendJSON
	}
	_ = p.print(hitBuffer, format) // close reports it
}

func (p *hitPrinter) total(t events.Total) {
	_ = p.print(hitBuffer, func(b []byte) []byte { // close reports it
		if !p.json {
			return fmt.Appendf(b, "%12d hits %6d missed  %-7s  %s", t.Hits, t.Missed, t.Mode, names.Printable(t.Probe))
		}
		name := names.AppendJSON(nil, names.Printable(t.Probe))
		return fmt.Appendf(b, `{"probe":%s,"hits":%d,"missed":%d,"mode":"%s"}`, name, t.Hits, t.Missed, t.Mode)
	})
}

func (p *hitPrinter) close() error {
	close(p.stopped)
	err := p.print(0, nil)
	if p.file != nil {
		err = cmp.Or(err, p.file.Close())
	}
	return err
}
