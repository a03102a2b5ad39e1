package patch

import (
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/ktext/ktext/arch"
)

// The three failures of Linux's contract. Under [errors.Is] each also matches
// the errno that Linux gives for it.
var (
	ErrRead     error = &failure{"cannot read text", syscall.EFAULT}
	ErrMismatch error = &failure{"unexpected text", syscall.EINVAL}
	ErrWrite    error = &failure{"cannot write text", syscall.EPERM}
)

// ErrDamaged matches a [RollbackError], and the refusals that follow it.
var ErrDamaged = errors.New("the text is partly changed")

type failure struct {
	text  string
	errno syscall.Errno
}

func (f *failure) Error() string { return f.text }
func (f *failure) Unwrap() error { return f.errno }

// Error is a failure that left every site as it was.
type Error struct {
	// Kind is ErrRead, ErrMismatch or ErrWrite.
	Kind error
	Addr uint64
	// Expected is what had to be at Addr, and Found what was, if it was read.
	Expected, Found []byte
	// ExpectedAsm and FoundAsm are their disassembly.
	ExpectedAsm, FoundAsm string
	// Err is the cause, if there is more to say.
	Err error
}

func (e *Error) Error() string {
	s := fmt.Sprintf("%v at %#x", e.Kind, e.Addr)
	if e.Found != nil && errors.Is(e.Kind, ErrMismatch) {
		s += fmt.Sprintf(": found % .32x (%s)", e.Found, e.FoundAsm)
		if e.Expected != nil {
			s += fmt.Sprintf(", expected % .32x (%s)", e.Expected, e.ExpectedAsm)
		}
	}
	if e.Err != nil {
		s += ": " + e.Err.Error()
	}
	return s
}

// Unwrap returns the kind and the cause.
func (e *Error) Unwrap() []error {
	if e.Err == nil {
		return []error{e.Kind}
	}
	return []error{e.Kind, e.Err}
}

func (p *Patcher) fail(kind error, addr uint64, expected, found []byte, cause error) *Error {
	return &Error{
		Kind: kind, Addr: addr, Err: cause,
		Expected: append([]byte(nil), expected...), ExpectedAsm: Disassemble(p.backend, addr, expected),
		Found: append([]byte(nil), found...), FoundAsm: Disassemble(p.backend, addr, found),
	}
}

// Disassemble returns the instructions of code on one line. It stops after the
// first [arch.MaxWindow] bytes.
func Disassemble(b arch.Backend, addr uint64, code []byte) string {
	var insns []string
	for off := 0; off < len(code); {
		if off >= arch.MaxWindow {
			insns = append(insns, "...")
			break
		}
		text, size := b.Disassemble(code[off:], addr+uint64(off))
		insns = append(insns, text)
		off += max(size, 1)
	}
	return strings.Join(insns, "; ")
}

// RollbackError says that a write failed, and so did putting back what had
// been written. It matches [ErrDamaged] and not [ErrWrite]. The patcher refuses
// work until [Patcher.Reread] succeeds.
type RollbackError struct {
	// Addr is where the first write failed, and Err is why.
	Addr uint64
	Err  error
	// Rollback is why the roll-back failed.
	Rollback error
	// Sites has every change of the batch, in order of address.
	Sites []Outcome
}

func (e *RollbackError) Error() string {
	var n [Unknown + 1]int
	for _, s := range e.Sites {
		n[s.State]++
	}
	return fmt.Sprintf("%v: a write at %#x failed (%v) and so did the roll-back (%v); sites: %d unchanged, %d changed, %d torn, %d unknown",
		ErrDamaged, e.Addr, e.Err, e.Rollback, n[Unchanged], n[Changed], n[Torn], n[Unknown])
}

// Unwrap returns ErrDamaged and the two causes.
func (e *RollbackError) Unwrap() []error { return []error{ErrDamaged, e.Err, e.Rollback} }

// Outcome is what became of one change.
type Outcome struct {
	Change
	State Progress
	// Found is what the text holds, unless the state is Unknown.
	Found []byte
}

// Progress is how far a change got.
type Progress uint8

// The states in which a failed roll-back may leave a change.
const (
	Unchanged Progress = iota // the text has the old bytes
	Changed                   // it has the new bytes
	Torn                      // it has neither
	Unknown                   // it cannot be read
)

func (s Progress) String() string {
	return [...]string{"unchanged", "changed", "torn", "unknown"}[min(s, Unknown)]
}
