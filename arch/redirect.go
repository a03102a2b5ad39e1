package arch

// TOCRedirector is a Prober whose functions need their module's TOC pointer.
//
// A local call has no instruction after it that restores the TOC, and a new
// frame would move its stack arguments. So a redirect makes such a call return
// to a return stub, which restores the TOC and goes on to the caller. Threads
// may be on their way to a return stub long after the redirect has gone.
type TOCRedirector interface {
	Prober

	// AppendReturnStub adds a return stub for the module that has the given
	// text and TOC. It works at any address, and all are of one size.
	AppendReturnStub(dst []byte, module Range, toc uint64) []byte

	// AppendRedirectVia is AppendRedirect for a function of that module, whose
	// return stub is at stub.
	AppendRedirectVia(dst []byte, at uint64, module Range, stub uint64, to Callee) ([]byte, error)

	// AppendUnwindInfo adds an .eh_frame section, which works at any address
	// and lets exceptions pass the return stubs that are or will be in stubs.
	// Unwinders look up the byte before a return address, so that must be in
	// stubs too. The section is for libgcc. After it come the same rules for
	// LLVM's libunwind, and llvm is the offset of their FDE in what was added.
	AppendUnwindInfo(dst []byte, stubs Range) (_ []byte, llvm uint64)

	// AppendPointee adds what a function pointer must point to, at a multiple
	// of 8, for a call through it to arrive at a local entry with the given TOC.
	AppendPointee(dst []byte, at, local, toc uint64) ([]byte, error)
}
