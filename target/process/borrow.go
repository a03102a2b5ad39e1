//go:build linux && (amd64 || arm64 || ppc64le)

package process

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/inject"
	"github.com/ktext/ktext/internal/procfs"
	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target"
)

// borrow returns a stopped thread to run something. It prefers one that loses
// nothing by that: with no signal to put back, and not in a system call.
func (s *space) borrow() (*thread, error) { return s.borrowOf(func(*thread) bool { return true }) }

// borrowOf is borrow among some of the threads.
func (s *space) borrowOf(fit func(*thread) bool) (*thread, error) {
	cost := func(t *thread) int {
		switch {
		case t.signal != 0:
			return 2
		case t.fetch() != nil || t.restarts():
			return 1
		}
		return 0
	}
	idle := slices.DeleteFunc(slices.Clone(s.threads), func(t *thread) bool { return t.running || t.lent || t.vforked != nil || !fit(t) })
	switch {
	case len(s.threads) == 0:
		return nil, target.ErrGone
	case len(idle) == 0:
		return nil, errors.New("no thread is stopped: call this inside Stop")
	}
	t := slices.MinFunc(idle, func(a, b *thread) int { return cost(a) - cost(b) })
	return t, t.checkSeccomp()
}

// checkSeccomp refuses a thread with a filter that we do not run under
// ourselves, since a filter may kill it for any call that it does not expect.
func (t *thread) checkSeccomp() error {
	const strict, mode, count = 1, "Seccomp", "Seccomp_filters"
	its := procfs.ReadStatus(t.tid)
	if its.Number(mode) == 0 {
		return nil
	}
	if ours := procfs.ReadStatus(unix.Gettid()); its.Number(mode) != strict && ours.Number(mode) != 0 && its.Number(count) == ours.Number(count) {
		return nil
	}
	return fmt.Errorf("process %d is confined by seccomp, which might kill it for our system calls; "+
		"run it without its filter, or run ktext in the same container: %w", t.tgid, errors.ErrUnsupported)
}

// plant writes code into the zeros that pad the vDSO to a page, and returns
// where, and how to take it out. If there is no room, undo is nil.
func (s *space) plant(code []byte) (addr uint64, undo func()) {
	if len(code) == 0 || s.vdso.Start == 0 {
		return 0, nil
	}
	// A tracer that died may have left its own, with a thread still inside.
	const slot, slots = 256, 4
	zeros, patcher := make([]byte, slot), patch.New(s, s.p.backend)
	code = append(code, zeros[len(code):]...)
	for i := range uint64(slots) {
		if addr = s.vdso.End - slot*(i+1); addr >= s.vdso.Start && patcher.Replace(addr, zeros, code) == nil {
			return addr, func() { _ = patcher.Replace(addr, code, zeros) } // fails only if it has died
		}
	}
	return 0, nil
}

// vdsoPadding returns what follows the vDSO's ELF file in its mapping, m.
func (s *space) vdsoPadding(m arch.Range) arch.Range {
	var header elf.Header64
	buf := make([]byte, binary.Size(header))
	if s.Read(m.Start, buf) != nil || !bytes.HasPrefix(buf, []byte(elf.ELFMAG)) {
		return arch.Range{}
	}
	_, _ = binary.Decode(buf, binary.NativeEndian, &header) // it is long enough
	return arch.Range{Start: m.Start + header.Shoff + uint64(header.Shnum)*uint64(header.Shentsize), End: m.End}
}

// abortSequence aborts the restartable sequence that t is in, if any. The
// kernel would not, if it next saw the thread run elsewhere; see rseq(2).
func (t *thread) abortSequence() error {
	var config struct{ area, _, _ uint64 }
	if ptraceAt(unix.PTRACE_GET_RSEQ_CONFIGURATION, t.tid, unsafe.Sizeof(config), &config) != nil || config.area == 0 {
		return nil
	}
	var cs [32]byte // struct rseq_cs: version and flags, start, length, abort
	addr, err := inject.Word(t.p.backend, t.space, config.area+8)
	if err != nil || addr == 0 || t.space.Read(addr, cs[:]) != nil {
		return nil
	}
	if err := t.fetch(); err != nil {
		return err
	}
	word, pc := binary.NativeEndian.Uint64, t.reg(t.p.abi.PC)
	if *pc-word(cs[8:]) >= word(cs[16:]) {
		return nil
	}
	*pc = word(cs[24:])
	return t.store(t.raw)
}
