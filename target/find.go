package target

import (
	"sort"

	"github.com/ktext/ktext/arch"
)

// FuncAt returns the index of the function that contains addr, or -1. funcs is
// as [Object.Funcs] returns it.
func FuncAt(funcs []Func, addr uint64) int {
	i := sort.Search(len(funcs), func(i int) bool { return funcs[i].End > addr })
	if i < len(funcs) && funcs[i].Contains(addr) {
		return i
	}
	return -1
}

// BytesAt returns the bytes from addr to the end of the run that has it, or nil.
func BytesAt(runs []arch.Code, addr uint64) []byte {
	for _, run := range runs {
		if b := run.From(addr); b != nil {
			return b
		}
	}
	return nil
}
