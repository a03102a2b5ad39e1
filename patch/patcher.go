package patch

import (
	"bytes"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ktext/ktext/arch"
)

// Patcher changes one text. Its methods may be called from any goroutine, and
// its batches are committed one at a time.
type Patcher struct {
	text    Text
	backend arch.Backend
	hasTOC  bool
	// localEntry is set if a direct call may have to skip the start of its callee.
	localEntry func(other byte, code []byte) int
	// modules is replaced whole, so that filling a batch takes no lock.
	modules atomic.Pointer[moduleList]

	mu      sync.Mutex
	rooms   map[*Module]*rooms
	damaged []Change // what a failed roll-back left in doubt
}

// New returns a patcher for text, which holds code of the backend b.
func New(text Text, b arch.Backend) *Patcher {
	p := &Patcher{text: text, backend: b, hasTOC: b.Info().TOCBias != 0, localEntry: b.Info().LocalEntry}
	p.modules.Store(new(moduleList))
	return p
}

// InitNop turns a site from what the compiler left into its off state. mod is
// the site's module if that is still being loaded, and otherwise may be nil.
func (p *Patcher) InitNop(mod *Module, s arch.Site) error {
	return p.one(func(b *Batch) { b.InitNop(mod, s) })
}

// MakeNop turns off a site that calls addr. mod is as for InitNop.
func (p *Patcher) MakeNop(mod *Module, s arch.Site, addr uint64) error {
	return p.one(func(b *Batch) { b.MakeNop(mod, s, addr) })
}

// MakeCall makes a site that is off call addr.
func (p *Patcher) MakeCall(s arch.Site, addr uint64) error {
	return p.one(func(b *Batch) { b.MakeCall(s, addr) })
}

// ModifyCall makes a site that calls from call to, and never nothing.
func (p *Patcher) ModifyCall(s arch.Site, from, to uint64) error {
	return p.one(func(b *Batch) { b.ModifyCall(s, from, to) })
}

// Set is [Batch.Set] in a batch of its own.
func (p *Patcher) Set(s arch.Site, from, to arch.State) error {
	return p.one(func(b *Batch) { b.Set(s, from, to) })
}

// Replace is [Batch.Replace] in a batch of its own.
func (p *Patcher) Replace(addr uint64, from, to []byte) error {
	return p.one(func(b *Batch) { b.Replace(addr, from, to) })
}

func (p *Patcher) one(fill func(*Batch)) error {
	b := p.Batch()
	defer b.Reset()
	fill(b)
	return b.Commit()
}

// NeedInitNop reports whether InitNop would change the site, as Linux's
// ftrace_need_init_nop does for a whole build.
func (p *Patcher) NeedInitNop(s arch.Site) bool {
	if !valid(s) {
		return true
	}
	compiled, off := make([]byte, s.Form.Size), make([]byte, s.Form.Size)
	return p.backend.Encode(compiled, s, arch.State{Kind: arch.Compiled}) != nil ||
		p.backend.Encode(off, s, arch.State{Kind: arch.Off}) != nil || !bytes.Equal(compiled, off)
}

// CallAdjust returns the site that an entry of a site table stands for, and its
// state, like Linux's ftrace_call_adjust. An entry with no site is ErrMismatch.
func (p *Patcher) CallAdjust(entry uint64) (arch.Site, arch.State, error) {
	return p.Recognize(arch.Query{Entry: entry})
}

// SymAddr returns the start of a site's function, or zero if there is no quick
// answer, like Linux's ftrace_get_symaddr.
func (p *Patcher) SymAddr(s arch.Site) uint64 { return s.Func }

// Recognize is CallAdjust for callers that know more than a table entry.
func (p *Patcher) Recognize(q arch.Query) (arch.Site, arch.State, error) {
	const before, after, prologue = 2 * arch.MaxWindow, 2 * arch.MaxWindow, 1024
	at, ahead := q.Entry, uint64(after)
	if at == 0 {
		at, ahead = q.Func.Start, max(min(q.Func.Len(), prologue), after)
	}
	code, err := p.readAround(at, before, ahead)
	if err != nil {
		return arch.Site{}, arch.State{}, p.fail(ErrRead, at, nil, nil, err)
	}
	s, st, ok := p.backend.Recognize(code, q)
	if !ok {
		found := code.From(at)
		return s, st, p.fail(ErrMismatch, at, nil, found[:min(len(found), 16)], fmt.Errorf("no %s call site is there", p.backend.Info().Name))
	}
	return s, st, nil
}

// readAround reads the byte at addr and as many of its neighbours as the text has.
func (p *Patcher) readAround(addr, before, after uint64) (arch.Code, error) {
	before, after = min(before, addr), max(min(after, ^addr), 1)
	buf := make([]byte, before+after)
	if p.text.Read(addr-before, buf) == nil {
		return arch.Code{Addr: addr - before, Bytes: buf}, nil
	}
	if err := p.text.Read(addr, buf[:1]); err != nil {
		return arch.Code{}, err
	}
	before = longest(before, func(n uint64) bool { return p.text.Read(addr-n, buf[:n+1]) == nil })
	after = longest(after, func(n uint64) bool { return p.text.Read(addr, buf[:n]) == nil })
	code := arch.Code{Addr: addr - before, Bytes: buf[:before+after]}
	return code, p.text.Read(code.Addr, code.Bytes)
}

// longest returns the greatest n up to limit for which ok holds, by bisection.
func longest(limit uint64, ok func(n uint64) bool) uint64 {
	var n uint64
	for n < limit {
		if mid := limit - (limit-n)/2; ok(mid) {
			n = mid
		} else {
			limit = mid - 1
		}
	}
	return n
}

// Reread reads the sites that a [RollbackError] left in doubt. If it can read
// them all the patcher works again, and [Batch.Replace] can mend them.
func (p *Patcher) Reread() ([]Outcome, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	outcomes, err := p.survey(p.damaged)
	if err == nil {
		p.damaged = nil
	}
	return outcomes, err
}

// survey finds out how far each change got. The error is the first failed read.
func (p *Patcher) survey(changes []Change) (outcomes []Outcome, first error) {
	for _, c := range changes {
		o := Outcome{Change: c, State: Torn, Found: slices.Clone(c.Old)}
		switch err := p.text.Read(c.Addr, o.Found); {
		case err != nil:
			o.State, o.Found = Unknown, nil
			if first == nil {
				first = p.fail(ErrRead, c.Addr, c.Old, nil, err)
			}
		case bytes.Equal(o.Found, c.Old):
			o.State = Unchanged
		case bytes.Equal(o.Found, c.New):
			o.State = Changed
		}
		outcomes = append(outcomes, o)
	}
	return outcomes, first
}
