package patch

import (
	"fmt"
	"slices"
	"sort"

	"github.com/ktext/ktext/arch"
)

// Module is a body of code with its own stubs: a kernel, one of its modules, a
// program or a library. Only a site in a module can call what it cannot reach,
// or what has another TOC. It must not change once a patcher has seen it.
type Module struct {
	Name string
	// Range holds its sites and functions.
	Range arch.Range
	// TOC is its TOC pointer, or zero.
	TOC uint64
	// Stubs is where the linker or loader put stubs, which sites may share.
	Stubs []arch.Range
	// Room is executable text that nothing uses, where new stubs may go.
	Room []arch.Range
}

// moduleList is in order of address.
type moduleList []*Module

// after returns the index of the first module that ends after addr.
func (l moduleList) after(addr uint64) int {
	return sort.Search(len(l), func(i int) bool { return l[i].Range.End > addr })
}

func (l moduleList) find(addr uint64) *Module {
	if i := l.after(addr); i < len(l) && l[i].Range.Contains(addr) {
		return l[i]
	}
	return nil
}

// toc returns the TOC that the code at addr needs, or zero.
func (l moduleList) toc(addr uint64) uint64 {
	if m := l.find(addr); m != nil {
		return m.TOC
	}
	return 0
}

// AddModule makes m known, so that addresses in it can be told from others.
func (p *Patcher) AddModule(m *Module) error {
	if m.Range.End <= m.Range.Start {
		return fmt.Errorf("module %q has no addresses: set its Range", m.Name)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	l := *p.modules.Load()
	i := l.after(m.Range.Start)
	if i < len(l) && l[i].Range.Start < m.Range.End {
		return fmt.Errorf("module %q overlaps module %q: remove that first", m.Name, l[i].Name)
	}
	l = slices.Insert(slices.Clone(l), i, m)
	p.modules.Store(&l)
	return nil
}

// RemoveModule forgets m and the stubs that were built in it.
func (p *Patcher) RemoveModule(m *Module) {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := slices.DeleteFunc(slices.Clone(*p.modules.Load()), func(o *Module) bool { return o == m })
	p.modules.Store(&l)
	delete(p.rooms, m)
}
