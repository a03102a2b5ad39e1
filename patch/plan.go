package patch

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ktext/ktext/arch"
)

// Change is the replacement of some bytes of text.
type Change struct {
	Addr     uint64
	Old, New []byte
	// Stub is set if New is a stub that the patcher adds.
	Stub bool
}

// Plan is what a batch would do.
type Plan struct {
	// Changes is in order of address, and leaves out what is only verified.
	Changes []Change
	backend arch.Backend
}

// String returns the changes as a diff, with bytes and disassembly.
func (p Plan) String() string {
	var s strings.Builder
	for _, c := range p.Changes {
		if c.Stub {
			fmt.Fprintf(&s, "%#x stub\n", c.Addr)
		} else {
			fmt.Fprintf(&s, "%#x\n  - % x  %s\n", c.Addr, c.Old, Disassemble(p.backend, c.Addr, c.Old))
		}
		fmt.Fprintf(&s, "  + % x  %s\n", c.New, Disassemble(p.backend, c.Addr, c.New))
	}
	return s.String()
}

// changes returns a copy of all that the commit writes.
func (c *commit) changes() (all []Change) {
	for i, e := range slices.Concat(c.stubs, c.sites) {
		if !bytes.Equal(c.before(e), c.after(e)) {
			all = append(all, Change{e.addr, slices.Clone(c.before(e)), slices.Clone(c.after(e)), i < len(c.stubs)})
		}
	}
	slices.SortFunc(all, func(a, b Change) int { return cmp.Compare(a.Addr, b.Addr) })
	return all
}
