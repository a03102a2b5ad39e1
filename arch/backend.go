package arch

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
)

// Errors that backends return, alone or wrapped.
var (
	// ErrReach means that an address is too far away for an instruction.
	ErrReach = errors.New("out of reach")
	// ErrAlign means that no instruction can start at an address.
	ErrAlign = errors.New("misaligned")
	// ErrNeedsStop means that a change is only safe while no thread runs.
	ErrNeedsStop = errors.New("cannot be changed while threads run")
)

// OutOfReach returns an [ErrReach] for a branch. It is cheap, since a patcher
// meets one at every site that needs a stub.
func OutOfReach(from, to uint64) error { return reachError{from, to} }

type reachError struct{ from, to uint64 }

func (e reachError) Unwrap() error { return ErrReach }
func (e reachError) Error() string {
	return fmt.Sprintf("%#x is %v of a branch at %#x", e.to, ErrReach, e.from)
}

// Backend knows the call sites of one instruction set and ABI. Its methods
// accept arbitrary bytes and addresses, and never panic.
type Backend interface {
	// Info returns the same facts on every call. Callers do not change them.
	Info() *Info

	// Recognize finds the call site that q describes and the state it is in.
	// It is Linux's ftrace_call_adjust and ftrace_get_symaddr in one. A site
	// whose compiled form is also its off form is reported as Off.
	Recognize(text Code, q Query) (Site, State, bool)

	// Encode fills dst, which is as long as the site's window, with the site
	// in state st. It does not allocate unless it fails.
	Encode(dst []byte, s Site, st State) error

	// AppendStub adds a stub that s can call in order to reach a callee that
	// is too far away, or that has another TOC than the site's own, toc.
	AppendStub(dst []byte, at uint64, s Site, toc uint64, to Callee) ([]byte, error)

	// Follow says where the stub at addr leads. It knows the stubs of
	// AppendStub, the linker's PLT entries and the stubs of Linux modules.
	Follow(text Code, addr, toc uint64) (Lead, bool)

	// Steps appends the writes that turn from into to at addr while threads
	// run there, or fails with ErrNeedsStop. It does not allocate unless dst
	// must grow or it fails.
	Steps(dst []Step, addr uint64, from, to []byte, live Live) ([]Step, error)

	// Disassemble returns the first instruction of code, which is not empty,
	// and its length, which is at least 1 even if it is not understood.
	Disassemble(code []byte, addr uint64) (text string, size int)
}

// Info is the fixed facts about a backend.
type Info struct {
	// Name is the GOARCH, where Go has one.
	Name string

	// Machine and ByteOrder pick the 64-bit ELF files that are the backend's.
	Machine   elf.Machine
	ByteOrder binary.ByteOrder
	// FlagsMask and Flags narrow that choice: a file is another backend's if
	// e_flags&FlagsMask is neither zero nor Flags.
	FlagsMask, Flags uint32

	// Align divides the address of every instruction.
	Align int
	// Profilers names what compiled sites call, such as "mcount".
	Profilers []string
	// Relocs describes the relocation types that bear on sites and on tables
	// of addresses. Other types are left alone.
	Relocs map[uint32]Reloc

	// Descriptors is set if a function's symbol, and a pointer to it, name a
	// descriptor in .opd (code address, TOC) and not its code.
	Descriptors bool
	// TOCBias is how far the TOC pointer lies past the start of a file's .got
	// or .toc. It is zero if the ABI has no TOC.
	TOCBias uint64
	// LocalEntry, unless nil, returns how many bytes of a function's start are
	// skipped by callers that share its TOC. other is its symbol's st_other,
	// or zero if it has no symbol.
	LocalEntry func(other byte, code []byte) int
}

// Reloc is the meaning of a relocation type. S is the symbol, A the addend.
type Reloc struct {
	Kind RelocKind
	// Apply, for RelocBranch, stores S+A into the instruction that field
	// starts with or is part of; place is the address of field.
	Apply func(field []byte, place, value uint64) error
}

// RelocKind classifies relocations.
type RelocKind uint8

// The kinds of relocation.
const (
	RelocAbsolute RelocKind = iota + 1 // 64 bits: S+A
	RelocRelative                      // 64 bits: load bias + A
	RelocSlot                          // a GOT or PLT slot that the loader binds to S
	RelocIndirect                      // a slot that gets what the resolver at A returns
	RelocBranch                        // the displacement of a call or jump
)

// Callee is a function to be called.
type Callee struct {
	// Addr is its code, at the global entry if it has two.
	Addr uint64
	// TOC is the TOC pointer that it needs, or zero if it needs none.
	TOC uint64
}

// Lead is where a stub goes.
type Lead struct {
	// Addr is the destination, or with Slot set, where its address is stored.
	Addr uint64
	Slot bool
	// Size is the length of the stub, data included.
	Size int
	// SavesTOC is set if the stub saves the TOC for the caller to restore.
	SavesTOC bool
}

// Live is what a running text offers to those who change it.
type Live struct {
	// AtomicStore is the size of the aligned block within which any one write
	// is atomic: 1, 2, 4 or 8 bytes.
	AtomicStore int
	// Traps is set if a thread that meets a trap in a changing instruction is
	// caught and made to do what the new instruction does.
	Traps bool
}

// Phases is the number of phases that a live change may use.
const Phases = 4

// Step is one write of a live change. All the writes of one phase, in any
// order, are followed by a serialisation of every core; then comes the next.
// Taking the steps back in reverse order is as safe as taking them.
type Step struct {
	Addr  uint64
	Bytes [8]byte
	Len   uint8
	Phase uint8
}

// CachingWrapper is a Wrapper whose wrapper has to ask the CPU what there is to
// save, which is slow.
type CachingWrapper interface {
	// AppendCachingWrapper is AppendWrapper with a byte of the same file in which
	// to keep the answer. That byte is writable, and starts as zero.
	AppendCachingWrapper(dst []byte, at uint64, form *Form, cache uint64, to Callee) ([]byte, error)
}

// Wrapper is a Backend that lets sites call ordinary C functions.
type Wrapper interface {
	// AppendWrapper adds position-independent code that every site of the
	// given form in a file with the given TOC can call. It saves whatever may
	// be live at such a site, calls to(site address, caller's return address),
	// restores, and returns as the form demands.
	AppendWrapper(dst []byte, at uint64, form *Form, toc uint64, to Callee) ([]byte, error)
}
