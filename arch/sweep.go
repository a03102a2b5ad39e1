package arch

// Sweeper is a Backend that lets one change be made to thousands of sites
// without a call of Encode and Steps for each. It adds nothing but speed.
type Sweeper interface {
	// CallWord returns a quick Encode for calling sites of a form, or nil. That
	// gives the window as a little-endian number, or false where Encode fails.
	//
	// It promises that the window has at most 8 bytes, that the off state is the
	// same at every address, and that the steps of one change suit any other
	// between the same kinds of state at the same address modulo 8, given the
	// other's new bytes, if they write every byte that differs there.
	CallWord(form *Form) func(site, target uint64) (window uint64, ok bool)
}
