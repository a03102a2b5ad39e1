package arch

// Site is a place that a compiler left for a call to a tracer.
type Site struct {
	// Addr is the instruction that becomes the call.
	Addr uint64
	// Func is the start of its function, or zero if there is no quick answer.
	Func uint64
	// Profiler is what the site calls as compiled, or the slot that it calls
	// through. It is zero if the site was compiled as nops.
	Profiler uint64
	// Form is its layout.
	Form *Form
}

// Window returns the bytes that the site owns, which are all that a change of
// its state may touch.
func (s Site) Window() Range {
	start := s.Addr - uint64(s.Form.Before)
	return Range{start, start + uint64(s.Form.Size)}
}

// Moved returns the site as it is when its file is loaded bias bytes higher.
func (s Site) Moved(bias uint64) Site {
	s.Addr += bias
	if s.Func != 0 {
		s.Func += bias
	}
	if s.Profiler != 0 {
		s.Profiler += bias
	}
	return s
}

// MaxWindow is the largest [Form.Size].
const MaxWindow = 32

// Form is one layout of a site. A backend declares each as a variable, and
// tells them apart by pointer.
type Form struct {
	// Name is for people, such as "fentry".
	Name string
	// Before is how many bytes of the window precede the site's address, and
	// Size is how many it has in all.
	Before, Size int
	// Late is set if the site follows the prologue, where the stack pointer
	// and the return address are no longer as they were on entry.
	Late bool
	// OwnStub is set if the site always calls through a stub made for it alone.
	OwnStub bool
	// RestoresTOC is set if the site reloads the TOC after its call, so that it
	// may only call a stub that has saved it.
	RestoresTOC bool
}

// StateKind is what a site does.
type StateKind uint8

// The states of a site.
const (
	Compiled StateKind = iota // as the compiler, linker and loader left it
	Off                       // does nothing, and is ready to become a call
	Calling                   // calls State.Target
)

func (k StateKind) String() string {
	switch k {
	case Compiled:
		return "compiled"
	case Off:
		return "off"
	default:
		return "calling"
	}
}

// State is all that decides the bytes of a site.
type State struct {
	Kind StateKind
	// Target is the address that a Calling site branches to.
	Target uint64
	// Ops is the pointer stored beside an Off or Calling site whose form has
	// room for one (Linux's CALL_OPS). Other forms ignore it.
	Ops uint64
}

// Query says where to look for a site. Entry or Func is set, or both.
type Query struct {
	// Entry is an entry of a site table. It may lie just before Func.
	Entry uint64
	// Func is the function's code. Without Entry, its start is searched.
	Func Range
	// Module is set for a Linux module, whose loader finishes its sites.
	Module bool
	// IsProfiler reports whether a call to addr, or through a slot there,
	// reaches one of [Info.Profilers]. If it is nil, a call at Entry or at the
	// very start of Func counts as Calling and no later call is a site.
	IsProfiler func(addr uint64) bool
}
