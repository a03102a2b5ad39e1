package patch

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/ktext/ktext/arch"
)

const (
	// stubAlign suits the addresses that stubs hold as data.
	stubAlign = 8
	// maxStubs is far more than the largest PLT.
	maxStubs = 64 << 20
	// maxStub is more than any stub needs.
	maxStub = 256
)

// stubKey says what a built stub is good for.
type stubKey struct {
	to   arch.Callee
	form *arch.Form
	site uint64 // only if the form has OwnStub
}

// route says what an existing stub is good for. One that leaves the TOC for its
// caller to restore serves only the sites that do, and the other way round.
type route struct {
	target   uint64
	savesTOC bool
}

// rooms is what a patcher remembers of a module's Room. A stub is never taken
// away, since a thread may be in it.
type rooms struct {
	next  []uint64 // the first free address of each
	built map[stubKey][]arch.Code
	left  []arch.Code // stubs that an earlier patcher built
}

// linker finds and builds the stubs of one module for one commit.
type linker struct {
	*commit
	mod      *Module
	kept     *rooms
	next     []uint64
	built    map[stubKey][]arch.Code
	existing map[route][]uint64 // the stubs of mod.Stubs
	lastLeft int                // the index in kept.left of the last match
	checked  map[uint64]bool    // built stubs that were seen to be intact
}

// linker returns the linker of the site's module, or nil if it has no module.
func (c *commit) linker(in *indirect) (*linker, error) {
	mod := in.mod
	if mod == nil {
		mod = c.p.modules.Load().find(in.site.Addr)
	}
	if l := c.links[mod]; l != nil || mod == nil {
		return l, nil
	}
	l := &linker{commit: c, mod: mod}
	for _, r := range mod.Stubs {
		if err := l.scan(r); err != nil {
			return nil, err
		}
	}
	if l.kept = c.p.rooms[mod]; l.kept == nil {
		if err := l.surveyRooms(); err != nil {
			return nil, err
		}
	}
	l.next = slices.Clone(l.kept.next)
	store(&c.links, mod, l)
	return l, nil
}

// store adds to a map that is made on first use, since most commits need none.
func store[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

func (l *linker) load(addr, n uint64) (arch.Code, error) {
	code := arch.Code{Addr: addr, Bytes: make([]byte, n)}
	if err := l.p.text.Read(addr, code.Bytes); err != nil {
		return code, l.p.fail(ErrRead, addr, nil, nil, fmt.Errorf("stubs of module %q: %w", l.mod.Name, err))
	}
	return code, nil
}

// scan notes where each stub in r leads.
func (l *linker) scan(r arch.Range) error {
	if r.Len() == 0 {
		return nil
	}
	if r.Len() > maxStubs {
		return fmt.Errorf("module %q: %#x to %#x is too large to be stubs", l.mod.Name, r.Start, r.End)
	}
	code, err := l.load(r.Start, r.Len())
	if err != nil {
		return err
	}
	info := l.p.backend.Info()
	for off := uint64(0); off < r.Len(); {
		at := r.Start + off
		lead, ok := l.p.backend.Follow(code, at, l.mod.TOC)
		if !ok {
			off += uint64(max(info.Align, 1))
			continue
		}
		off += uint64(max(lead.Size, 1))
		if lead.Slot {
			// A text may well lack the data that a slot is in.
			var slot [8]byte
			if l.p.text.Read(lead.Addr, slot[:]) != nil {
				continue
			}
			lead.Addr = info.ByteOrder.Uint64(slot[:])
		}
		key := route{lead.Addr, lead.SavesTOC}
		store(&l.existing, key, append(l.existing[key], at))
	}
	return nil
}

// surveyRooms steps over the stubs that an earlier patcher left, which sites
// may still be calling.
func (l *linker) surveyRooms() error {
	l.kept = &rooms{built: map[stubKey][]arch.Code{}}
	for _, r := range l.mod.Room {
		at := alignStub(r.Start)
		for r.Contains(at) {
			code, err := l.load(at, min(r.End-at, maxStub))
			if err != nil {
				return err
			}
			lead, ok := l.p.backend.Follow(code, at, l.mod.TOC)
			if !ok || lead.Size <= 0 {
				break
			}
			l.kept.left = append(l.kept.left, code)
			at = alignStub(at + uint64(lead.Size))
		}
		l.kept.next = append(l.kept.next, at)
	}
	return nil
}

func alignStub(addr uint64) uint64 { return (addr + stubAlign - 1) &^ (stubAlign - 1) }

func (l *linker) key(s arch.Site, target uint64) stubKey {
	key := stubKey{to: arch.Callee{Addr: target, TOC: l.p.modules.Load().toc(target)}, form: s.Form}
	if l.mod.Range.Contains(target) {
		key.to.TOC = l.mod.TOC
	}
	if s.Form.OwnStub {
		key.site = s.Addr
	}
	return key
}

// find offers use each stub that takes s to target, until it accepts one.
func (l *linker) find(s arch.Site, target uint64, use func(stub uint64) bool) (bool, error) {
	key := l.key(s, target)
	if !s.Form.OwnStub && slices.ContainsFunc(l.existing[route{target, s.Form.RestoresTOC}], use) {
		return true, nil
	}
	for _, stub := range l.built[key] {
		if use(stub.Addr) {
			return true, nil
		}
	}
	for _, stub := range l.kept.built[key] {
		if use(stub.Addr) {
			return true, l.check(stub)
		}
	}
	for i := range l.kept.left {
		// Sites that own their stubs come in the order in which those were built.
		i = (l.lastLeft + i) % len(l.kept.left)
		stub := l.kept.left[i]
		code, err := l.p.backend.AppendStub(nil, stub.Addr, s, l.mod.TOC, key.to)
		if err == nil && bytes.HasPrefix(stub.Bytes, code) && use(stub.Addr) {
			stub.Bytes, l.lastLeft = code, i
			l.kept.built[key] = append(l.kept.built[key], stub)
			return true, l.check(stub)
		}
	}
	return false, nil
}

// check verifies that a stub from an earlier commit is still there.
func (l *linker) check(stub arch.Code) error {
	if l.checked[stub.Addr] {
		return nil
	}
	found, err := l.load(stub.Addr, uint64(len(stub.Bytes)))
	if err != nil {
		return err
	}
	if !bytes.Equal(found.Bytes, stub.Bytes) {
		return l.p.fail(ErrMismatch, stub.Addr, stub.Bytes, found.Bytes, errors.New("a stub has been overwritten"))
	}
	store(&l.checked, stub.Addr, true)
	return nil
}

// build adds a stub in the first room that has space and that use accepts.
func (l *linker) build(s arch.Site, target uint64, use func(stub uint64) bool) error {
	key := l.key(s, target)
	for i, r := range l.mod.Room {
		at := l.next[i]
		if !r.Contains(at) || !use(at) {
			continue
		}
		code, err := l.p.backend.AppendStub(nil, at, s, l.mod.TOC, key.to)
		if err != nil && !errors.Is(err, arch.ErrReach) {
			return siteError(s, err)
		}
		if err != nil || uint64(len(code)) > r.End-at {
			continue
		}
		old, err := l.load(at, uint64(len(code)))
		if err != nil {
			return err
		}
		e := l.reserve(at, len(code))
		copy(l.before(e), old.Bytes)
		copy(l.after(e), code)
		l.stubs = append(l.stubs, e)
		store(&l.built, key, append(l.built[key], arch.Code{Addr: at, Bytes: code}))
		l.next[i] = alignStub(e.end())
		return nil
	}
	return siteError(s, fmt.Errorf("%#x is %w without a stub, and module %q has neither one that leads there nor room for one near the site", target, arch.ErrReach, l.mod.Name))
}

// keepStubs records the stubs that the commit wrote.
func (c *commit) keepStubs() {
	for mod, l := range c.links {
		l.kept.next = l.next
		for key, stubs := range l.built {
			l.kept.built[key] = append(l.kept.built[key], stubs...)
		}
		store(&c.p.rooms, mod, l.kept)
	}
}
