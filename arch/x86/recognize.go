package x86

import (
	"bytes"

	"github.com/ktext/ktext/arch"
)

const (
	setFrame  = "\x48\x89\xe5" // mov %rsp,%rbp
	pushFrame = "\x55"         // push %rbp
	pushChain = "\x41\x52"     // push %r10

	// maxPrologue bounds the search for a call of mcount. Clang may spill
	// every argument, variadic ones too, before it.
	maxPrologue = 512
	maxPrefix   = 4096
)

// Recognize implements [arch.Backend]. Sites of Linux and of its modules are
// the same as those of programs.
func (Backend) Recognize(text arch.Code, q arch.Query) (arch.Site, arch.State, bool) {
	fn := q.Func.Start
	if q.Func == (arch.Range{}) {
		fn = guessFunc(text, q.Entry)
	} else if n := q.Func.End - text.Addr; q.Func.End > fn && n < uint64(len(text.Bytes)) {
		text.Bytes = text.Bytes[:n]
	}
	body := fn + uint64(landingLen(text.From(fn)))

	// An entry before the function marks the prefix of a patchable entry, or is
	// the site of some other function.
	if q.Entry != 0 && q.Entry < fn && skipPrefix(text, q.Entry) < fn {
		return arch.Site{}, arch.State{}, false
	}
	addr := max(q.Entry, body)
	s, st, ok := match(text, addr, positionOf(text, body, addr), q)
	if !ok && q.Entry == 0 && q.IsProfiler != nil {
		addr = firstCall(text, body)
		s, st, ok = match(text, addr, positionOf(text, body, addr), q)
		ok = ok && st.Kind == arch.Compiled
	}
	if !ok {
		return arch.Site{}, arch.State{}, false
	}
	s.Func = fn
	return s, st, true
}

// skipPrefix returns the end of the one-byte nops at addr, which both compilers
// put before a function when asked to.
func skipPrefix(text arch.Code, addr uint64) uint64 {
	code := text.From(addr)
	n := 0
	for n < min(len(code), maxPrefix) && code[n] == 0x90 {
		n++
	}
	return addr + uint64(n)
}

// match recognises the site at addr.
func match(text arch.Code, addr uint64, p position, q arch.Query) (arch.Site, arch.State, bool) {
	code := text.From(addr)
	for _, l := range layouts {
		if l.position != p || len(code) < l.Size {
			continue
		}
		window := code[:l.Size]
		s := arch.Site{Addr: addr, Form: &l.Form}
		to := relTarget(addr+uint64(l.Size), window[l.Size-4:])
		switch {
		case string(window) == l.off:
			return s, arch.State{Kind: arch.Off}, true
		case string(window) == l.nops:
			return s, arch.State{Kind: arch.Compiled}, true
		case l.call != "" && hasPrefix(window, l.call) && isProfiler(q, l, to):
			s.Profiler = to
			return s, arch.State{Kind: arch.Compiled}, true
		case l.isPaddedCall(window) && (q.Entry != 0 || q.IsProfiler == nil):
			return s, arch.State{Kind: arch.Calling, Target: to}, true
		}
	}
	return arch.Site{}, arch.State{}, false
}

func isProfiler(q arch.Query, l *layout, to uint64) bool {
	if q.IsProfiler == nil {
		// Only a compiler puts a call through a slot in a listed site.
		return l.call == callSlot && q.Entry != 0 && to != 0
	}
	return to != 0 && q.IsProfiler(to)
}

// positionOf says where addr stands in a function whose first instruction
// after any landing pad is at body.
func positionOf(text arch.Code, body, addr uint64) position {
	switch {
	case addr == body:
		return atEntry
	case addr == body+uint64(len(pushChain)) && hasPrefix(text.From(body), pushChain):
		return afterChain
	}
	return afterFrame
}

// firstCall returns the address of the call that ends the prologue at addr, or
// of whatever else does.
func firstCall(text arch.Code, addr uint64) uint64 {
	for start := addr; addr-start < maxPrologue; {
		in, ok := Backend{}.Decode(text.From(addr), addr)
		if !ok || in.Flow == arch.Call || !in.FallsThrough() {
			break
		}
		addr = in.End()
	}
	return addr
}

// guessFunc returns the start of the function that has the table entry, going
// by the bytes around it.
func guessFunc(text arch.Code, entry uint64) uint64 {
	if text.From(entry) == nil {
		return entry
	}
	if end := skipPrefix(text, entry); hasPrefix(text.From(end), endbr64) {
		return end
	}
	before := text.Bytes[:entry-text.Addr]
	before = before[max(0, len(before)-64):]
	fn := entry
	if i := bytes.LastIndex(before, []byte(pushFrame+setFrame)); i >= 0 {
		if start := entry - uint64(len(before)-i); runsInto(text, start, entry) {
			fn = start
		}
	}
	if landingLen(text.From(fn-4)) != 0 {
		fn -= 4
	}
	return fn
}

// runsInto reports whether straight code without padding leads from addr to end.
func runsInto(text arch.Code, addr, end uint64) bool {
	for addr < end {
		in, ok := Backend{}.Decode(text.From(addr), addr)
		if !ok || in.Flow != arch.Next || in.Traits != 0 {
			return false
		}
		addr = in.End()
	}
	return addr == end
}
