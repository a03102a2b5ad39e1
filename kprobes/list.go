package kprobes

import (
	"fmt"
	"slices"
	"sort"

	"github.com/ktext/ktext/internal/names"
	"github.com/ktext/ktext/target"
)

// List describes the registered points as Linux's kprobes/list does, a line for
// each address. A point that waits for its module has the address 0.
func (s *Session) List() (lines []string, err error) {
	err = s.target.Stop(func(spaces []target.Space) error {
		modules, err := s.modules(spaces)
		for _, p := range s.points {
			if len(p.spots) == 0 {
				lines = append(lines, p.line(0, p.place.symbol, p.place.offset, p.place.module, p.marks(modules)))
			}
			for _, at := range p.spots {
				lines = append(lines, p.describe(at, modules))
			}
		}
		return err
	})
	return lines, err
}

func (p *point) describe(at spot, modules []module) string {
	addr, symbol, offset, name := at.addr, p.place.symbol, p.place.offset, at.object.Name()
	if at.fn >= 0 {
		symbol, offset = at.function().Name, at.addr-at.function().Start
	}
	if i := slices.IndexFunc(modules, func(m module) bool { return m.Object == at.object }); i >= 0 {
		if addr += modules[i].Bias; modules[i].main {
			name = ""
		}
	}
	marks := p.marks(modules)
	sites, _ := at.object.Sites() // an object whose table is bad has no sites
	i := sort.Search(len(sites), func(i int) bool { return sites[i].Addr >= at.addr })
	if i < len(sites) && (sites[i].Addr == at.addr || at.entry && sites[i].Func == at.function().Start && !sites[i].Form.Late) {
		marks += "[FTRACE]"
	}
	return p.line(addr, symbol, offset, name, marks)
}

func (p *point) marks(modules []module) string {
	switch mode, _ := p.mode(); {
	case p.gone(modules):
		return "[GONE]"
	case p.disabled:
		return "[DISABLED]"
	case mode > Trap:
		return "[OPTIMIZED]"
	}
	return ""
}

func (p *point) line(addr uint64, symbol string, offset uint64, module, marks string) string {
	return fmt.Sprintf("%016x  %c  %s+0x%x  %s  %s", addr, p.kind, names.Printable(symbol), offset, names.Printable(module), marks)
}
