package x86

import "github.com/ktext/ktext/arch"

// CallWord implements [arch.Sweeper], for the forms of five bytes.
func (Backend) CallWord(form *arch.Form) func(site, target uint64) (uint64, bool) {
	if layoutOf(form) == nil || form.Size != len(nop5) {
		return nil
	}
	return callWord
}

func callWord(site, target uint64) (uint64, bool) {
	d, ok := rel32(site+uint64(len(nop5)), target)
	return uint64(d)<<8 | opCall, ok
}
