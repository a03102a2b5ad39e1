package kernel

import (
	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

// symbol returns where the first of the names that vmlinux has is loaded, or zero.
func (k *Kernel) symbol(names ...string) uint64 {
	for _, name := range names {
		if found := k.file.Lookup(name); len(found) > 0 {
			return found[0].Addr + k.slide
		}
	}
	return 0
}

// entry returns the first instruction that every call of a function runs, or zero.
func (k *Kernel) entry(names ...string) uint64 {
	addr := k.symbol(names...)
	if fn := k.file.FuncAt(addr - k.slide); addr != 0 && fn != nil {
		addr += uint64(fn.Local)
	}
	return addr
}

// linked returns the range between two symbols of vmlinux as linked, or nothing.
func (k *Kernel) linked(start, end string) arch.Range {
	from, to := k.symbol(start), k.symbol(end)
	if from == 0 || to < from {
		return arch.Range{}
	}
	return arch.Range{Start: from - k.slide, End: to - k.slide}
}

// usedBy returns the loaded addresses that a function of vmlinux computes. It
// is how variables are found in a kernel whose kallsyms names only code.
func (k *Kernel) usedBy(function string) []uint64 {
	fn := k.file.FuncAt(k.symbol(function) - k.slide)
	if fn == nil || k.machine.addresses == nil {
		return nil
	}
	code := arch.Code{Addr: fn.Start, Bytes: target.BytesAt(k.file.Text(), fn.Start)}
	code.Bytes = code.Bytes[:min(fn.Len(), uint64(len(code.Bytes)))]
	found := k.machine.addresses(code)
	for i := range found {
		found[i] += k.slide
	}
	return found
}

// variable returns the address of a variable: its symbol's, or else the only
// one that the function user computes and that passes the test.
func (k *Kernel) variable(name, user string, test func(r *reader, addr uint64) bool) (uint64, error) {
	found := k.symbol(name)
	if found != 0 {
		return found, nil
	}
	if known, ok := k.variables.Load(name); ok {
		return known.(uint64), nil
	}
	for _, addr := range k.usedBy(user) {
		if r := k.reader(); addr != found && test(r, addr) && r.err == nil {
			if found != 0 {
				return 0, k.lacks("symbol " + name)
			}
			found = addr
		}
	}
	if found == 0 {
		return 0, k.lacks("symbol " + name)
	}
	k.variables.Store(name, found)
	return found, nil
}
