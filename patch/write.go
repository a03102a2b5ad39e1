package patch

import (
	"bytes"
	"slices"

	"github.com/ktext/ktext/arch"
)

// mishap is a failed write, and the failure of its undoing if there was one.
type mishap struct {
	addr      uint64
	err, undo error
	// exposed is set if a running thread may have seen a changed site.
	exposed bool
	// late is set if every write worked, and the Sync after them did not.
	late bool
}

// write makes a prepared commit. Stubs come first, so that no site ever leads
// to one that is not there.
func (c *commit) write() error {
	stubs := make([]arch.Code, len(c.stubs))
	for i, e := range c.stubs {
		stubs[i] = arch.Code{Addr: e.addr, Bytes: c.after(e)}
	}
	m := c.put(stubs)
	if m == nil {
		if c.running {
			m = c.takeSteps()
		} else {
			m = c.writeRuns()
		}
		if m == nil || m.exposed || m.undo != nil {
			// A thread may be in a new stub, or a site may lead there.
			c.keepStubs()
			return c.report(m)
		}
	}
	for i, e := range c.stubs {
		stubs[i].Bytes = c.before(e)
	}
	if m.undo = c.putBack(stubs); m.undo != nil {
		// What is left of them must not end up as the tail of a shorter stub.
		for _, l := range c.links {
			clear(l.built)
		}
		c.keepStubs()
	}
	return c.report(m)
}

// writeRuns changes a stopped text.
func (c *commit) writeRuns() *mishap {
	var spans []arch.Code
	rest := c.sites
	for _, r := range c.runs {
		open := false
		for ; len(rest) > 0 && rest[0].addr < r.End(); rest = rest[1:] {
			e := rest[0]
			if same(c.before(e), c.after(e)) {
				continue
			}
			copy(r.Bytes[e.addr-r.Addr:], c.after(e))
			if !open || e.addr-spans[len(spans)-1].End() > c.gap {
				spans, open = append(spans, arch.Code{Addr: e.addr}), true
			}
			s := &spans[len(spans)-1]
			s.Bytes = r.Bytes[s.Addr-r.Addr : e.end()-r.Addr]
		}
	}
	// The runs were read before the stubs were written, and may bridge them.
	for _, e := range c.stubs {
		overlay(spans, e.addr, c.after(e))
	}
	m := c.put(spans)
	if m != nil {
		spans = slices.DeleteFunc(spans, func(s arch.Code) bool { return !m.late && s.Addr > m.addr })
		for _, e := range c.sites {
			overlay(spans, e.addr, c.before(e))
		}
		m.undo = c.putBack(spans)
	}
	return m
}

// overlay copies p into the span that holds addr, if one does.
func overlay(spans []arch.Code, addr uint64, p []byte) {
	i, ok := slices.BinarySearchFunc(spans, addr, func(s arch.Code, addr uint64) int {
		switch {
		case s.End() <= addr:
			return -1
		case s.Addr > addr:
			return 1
		}
		return 0
	})
	if ok {
		copy(spans[i].From(addr), p)
	}
}

// put writes spans in which nothing runs, up to the first that fails.
func (c *commit) put(spans []arch.Code) *mishap {
	if len(spans) == 0 {
		return nil
	}
	for _, s := range spans {
		if err := c.p.text.Write(s.Addr, s.Bytes); err != nil {
			return &mishap{addr: s.Addr, err: err}
		}
	}
	if err := c.sync(); err != nil {
		return &mishap{addr: spans[0].Addr, err: err, late: true}
	}
	return nil
}

// putBack restores as many spans as it can.
func (c *commit) putBack(spans []arch.Code) (failed error) {
	if len(spans) == 0 {
		return nil
	}
	for _, s := range spans {
		if err := c.restore(s.Addr, s.Bytes); err != nil {
			failed = err
		}
	}
	if err := c.sync(); failed == nil {
		failed = err
	}
	return failed
}

// restore writes p, and minds a failure only if the text differs from p: the
// write that is being undone may have stored nothing.
func (c *commit) restore(addr uint64, p []byte) error {
	err := c.p.text.Write(addr, p)
	if err != nil {
		if found := make([]byte, len(p)); c.p.text.Read(addr, found) == nil && bytes.Equal(found, p) {
			return nil
		}
	}
	return err
}

func (c *commit) sync() error {
	if c.live == nil {
		return nil
	}
	return c.live.Sync()
}

// report turns a mishap into the error of the commit.
func (c *commit) report(m *mishap) error {
	if m == nil {
		return nil
	}
	changes := c.changes()
	if m.undo != nil && len(changes) > 0 {
		c.p.damaged = changes
		outcomes, _ := c.p.survey(changes) // what cannot be read is Unknown
		return &RollbackError{Addr: m.addr, Err: m.err, Rollback: m.undo, Sites: outcomes}
	}
	i := slices.IndexFunc(changes, func(ch Change) bool { return m.addr-ch.Addr < uint64(len(ch.Old)) })
	if i < 0 {
		return c.p.fail(ErrWrite, m.addr, nil, nil, m.err)
	}
	return c.p.fail(ErrWrite, changes[i].Addr, changes[i].Old, changes[i].Old, m.err)
}
