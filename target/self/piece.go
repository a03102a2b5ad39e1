package self

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

// Loaded code is aligned, and followed by traps over which a probe on its last
// instruction can lay a jump.
const (
	loadAlign  = 16
	minPadding = 8
)

// Load copies a function into the next part of the segment that is still
// zeros, defines it, and returns its address.
func (t *Target) Load(name string, code []byte) (addr uint64, err error) {
	err = t.define(name, func() (*piece, error) {
		if len(code) == 0 || len(code)%t.backend.Info().Align != 0 {
			return nil, fmt.Errorf("%d bytes are not a whole number of instructions, or are none", len(code))
		}
		text := slices.Clone(code)
		for len(text) < len(code)+minPadding || len(text)%loadAlign != 0 {
			text = append(text, t.abi.Trap...)
		}
		if addr, err = t.findRoom(len(text)); err != nil {
			return nil, err
		}
		if err := t.seg.Write(addr, text); err != nil {
			return nil, err
		}
		t.pieces.next = addr + uint64(len(text))
		return t.newPiece(name, arch.Code{Addr: addr, Bytes: text}, len(code)), nil
	})
	return addr, err
}

// Define names the function of size bytes that is already at addr, so that it
// can be probed and traced. It becomes a module of the same name. Other code
// may enter it only at addr.
func (t *Target) Define(name string, addr uint64, size int) error {
	return t.define(name, func() (*piece, error) {
		span := t.seg.Range()
		if size <= 0 || !span.Contains(addr) || uint64(size) > span.End-addr {
			return nil, fmt.Errorf("%d bytes at %#x are not in the segment, or are none", size, addr)
		}
		if align := t.backend.Info().Align; addr%uint64(align) != 0 || size%align != 0 {
			return nil, fmt.Errorf("%d bytes at %#x are %w", size, addr, arch.ErrAlign)
		}
		if other := t.pieces.overlapping(addr, size); other != nil {
			return nil, fmt.Errorf("it overlaps %q", other.Name())
		}
		text := arch.Code{Addr: addr, Bytes: make([]byte, size)}
		if err := t.seg.Read(addr, text.Bytes); err != nil {
			return nil, err
		}
		return t.newPiece(name, text, size), nil
	})
}

// define adds the piece that build returns, and tells the observer.
func (t *Target) define(name string, build func() (*piece, error)) error {
	err := t.Stop(func(spaces []target.Space) error {
		switch {
		case len(spaces) == 0:
			return target.ErrGone
		case name == "":
			return errors.New("a function needs a name")
		case t.pieces.named[name] != nil:
			return errors.New("the name is taken")
		}
		p, err := build()
		if err != nil {
			return err
		}
		t.pieces.add(p)
		if t.observer != nil {
			t.observer.ModulesChanged(spaces[0])
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("defining %q: %w", name, err)
	}
	return nil
}

// findRoom returns the next address of n zeros that belong to no function.
func (t *Target) findRoom(n int) (uint64, error) {
	var block, zeros [loadAlign]byte
	start := t.pieces.next
	for at := start; at < t.seg.Range().End; at += loadAlign {
		if err := t.seg.Read(at, block[:]); err != nil {
			return 0, err
		}
		if !bytes.Equal(block[:], zeros[:]) || t.pieces.overlapping(at, loadAlign) != nil {
			start = at + 2*loadAlign // what is here may end in zeros
		} else if at+loadAlign == start+uint64(n) {
			return start, nil
		}
	}
	return 0, fmt.Errorf("the segment has no room for %d bytes: make a larger one", n)
}

// pieces is the functions that have been defined.
type pieces struct {
	modules []target.Module // oldest first
	sorted  []*piece
	named   map[string]*piece
	// next is where Load starts to look for room.
	next uint64
}

func (ps *pieces) after(addr uint64) int {
	return sort.Search(len(ps.sorted), func(i int) bool { return ps.sorted[i].text.End() > addr })
}

func (ps *pieces) overlapping(addr uint64, size int) *piece {
	if i := ps.after(addr); i < len(ps.sorted) && ps.sorted[i].text.Addr < addr+uint64(size) {
		return ps.sorted[i]
	}
	return nil
}

func (ps *pieces) add(p *piece) {
	if ps.named == nil {
		ps.named = map[string]*piece{}
	}
	ps.named[p.Name()] = p
	ps.sorted = slices.Insert(ps.sorted, ps.after(p.text.Addr), p)
	ps.modules = append(ps.modules, target.Module{Object: p, Range: arch.Range{Start: p.text.Addr, End: p.text.End()}})
}

// piece is one function as a [target.Object], linked for where it is.
type piece struct {
	fn    target.Func
	text  arch.Code
	sites []target.Site
}

func (t *Target) newPiece(name string, text arch.Code, size int) *piece {
	info := t.backend.Info()
	p := &piece{text: text, fn: target.Func{Name: name, Range: arch.Range{Start: text.Addr, End: text.Addr + uint64(size)}}}
	if info.LocalEntry != nil {
		p.fn.Local = uint8(info.LocalEntry(0, text.Bytes))
	}
	isProfiler := func(addr uint64) bool {
		callee := t.pieces.overlapping(addr, 1)
		return callee != nil && slices.Contains(info.Profilers, callee.Name())
	}
	// There is no site table, so try the entry that a compiler would have made.
	for _, entry := range []uint64{0, text.Addr + uint64(p.fn.Local)} {
		s, st, ok := t.backend.Recognize(text, arch.Query{Entry: entry, Func: p.fn.Range, IsProfiler: isProfiler})
		if ok && st.Kind != arch.Calling {
			p.sites = []target.Site{{Site: s, State: st}}
			break
		}
	}
	return p
}

func (p *piece) Name() string                  { return p.fn.Name }
func (p *piece) Funcs() []target.Func          { return []target.Func{p.fn} }
func (p *piece) Sites() ([]target.Site, error) { return p.sites, nil }
func (p *piece) Text() []arch.Code             { return []arch.Code{p.text} }
func (p *piece) Data() []arch.Code             { return nil }
func (p *piece) Entries() []uint64             { return []uint64{p.fn.Start} }

func (p *piece) Lookup(name string) []target.Symbol {
	if name != p.fn.Name {
		return nil
	}
	return []target.Symbol{{Addr: p.fn.Start, Size: p.fn.Len(), Kind: target.FuncSymbol}}
}
