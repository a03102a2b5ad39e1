package arch

import "slices"

// Keeper is a Backend with scalable registers, such as those of arm64's SVE:
// Linux wipes them at a system call, and they take kilobytes to save.
type Keeper interface {
	// AppendKept adds body between code that saves those registers on the stack
	// and code that restores them. All of it runs at any address. body starts
	// outside any streaming mode, falls through, and preserves the stack pointer
	// and the registers that a linker's stub may change. It gets no values in those.
	AppendKept(dst, body []byte) []byte

	// UsesScalable reports whether code starts with an instruction for them.
	UsesScalable(code []byte) bool
}

// AmidScalable reports whether a [Keeper]'s registers may be live before fn[i],
// in a function that neither takes nor returns values in them. read returns the
// file's bytes from addr on.
func AmidScalable(b Backend, fn []Insn, i int, read func(addr uint64) []byte) bool {
	k, ok := b.(Keeper)
	if !ok || fn[i].Flow == Return {
		return false
	}
	leadsBack := func(in Insn) bool {
		return in.Flow == Jump && (in.Is(Indirect) || fn[0].Addr < in.Target && in.Target <= fn[i].Addr)
	}
	earlier := fn[:i]
	if i > 0 && slices.ContainsFunc(fn[i:], leadsBack) {
		earlier = fn
	}
	return slices.ContainsFunc(earlier, func(in Insn) bool { return k.UsesScalable(read(in.Addr)) })
}
