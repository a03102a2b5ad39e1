package rsp

// Number returns the number by which "p" and "P" name a register of any size.
func (r *Registers) Number(name string) (int, bool) {
	reg, ok := r.byName[name]
	return reg.number, ok
}
