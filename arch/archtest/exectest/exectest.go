// Package exectest tests a backend by running the code that it makes: patched
// sites, stubs and wrappers, moved instructions beside their originals, and
// compiled programs beside a model in Go.
//
// It needs no compiler, and no code for the architecture but the backend's. It
// puts every case into one small static ELF file, each ending in a trap, and
// sets and reads the registers from outside: through ptrace if the machine runs
// the file itself, and otherwise through the GDB stub of a QEMU user emulator.
package exectest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/archtest"
	"github.com/ktext/ktext/arch/archtest/internal/report"
)

// Test fails t with every rule that the backend's code breaks. emulator is a
// command such as "qemu-riscv64" and its options; without one, the code runs
// on this machine.
func Test(t testing.TB, p archtest.Port, emulator ...string) {
	t.Helper()
	report.Fail(t, Check(p, emulator...))
}

// Check is Test for callers that want the faults, one a line.
func Check(p archtest.Port, emulator ...string) error {
	b, ok := p.Backend.(arch.Prober)
	if !ok {
		return errors.New("running code needs a backend that is an arch.Prober, for its registers and its trap")
	}
	s := &suite{Port: p, prober: b, rand: rand.New(rand.NewPCG(1, 2))}
	if s.Guard("ABI", s.init); s.Err() != nil {
		return s.Err()
	}
	for _, sample := range p.Samples {
		s.Guard(sample.Name, func() { s.addSite(sample) })
	}
	s.Guard("AppendJump", s.addJumps)
	for _, insn := range p.Insns {
		s.Guard(fmt.Sprintf("instruction [% x]", insn), func() { s.addMoves(insn) })
	}
	if e, ok := b.(arch.Emitter); ok {
		s.Guard("Compile", func() { s.addPrograms(e) })
	}
	err := s.runCases(emulator)
	return errors.Join(s.Err(), err)
}

// suite first lays out all the code, and then runs each case.
type suite struct {
	archtest.Port
	report.Report
	prober arch.Prober
	abi    *arch.ABI
	rand   *rand.Rand
	// free has the bits of each register that may take any value.
	free arch.Regs

	near, far area
	cases     []testCase

	machine machine
	boot    arch.Regs // as the program started
}

// testCase reports what it finds wrong, and fails only if the machine does.
type testCase struct {
	name string
	run  func() error
}

func (s *suite) add(name string, run func() error) { s.cases = append(s.cases, testCase{name, run}) }

func (s *suite) init() {
	s.abi = s.prober.ABI()
	s.near, s.far = newArea(nearBase, s.abi.Trap), newArea(farBase, s.abi.Trap)
	for i, r := range s.abi.Regs {
		if r.GDBSize == 8 {
			s.free[i] = ^uint64(0)
		}
	}
	for name, mask := range s.Flags {
		s.free[s.reg(name)] = mask
	}
}

func (s *suite) reg(name string) arch.Reg {
	r, ok := s.abi.Reg(name)
	if !ok {
		s.Addf("the Port names the register %q, which the ABI does not have", name)
		return s.abi.Result
	}
	return r
}

func (s *suite) runCases(emulator []string) (err error) {
	dir, err := os.MkdirTemp("", "exectest")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	program := filepath.Join(dir, "cases")
	if err := writeProgram(program, s.elf()); err != nil {
		return err
	}
	if len(emulator) > 0 {
		s.machine, err = emulate(emulator, program, s.Port)
	} else {
		s.machine, err = runNatively(program, s.prober)
	}
	if err != nil {
		return fmt.Errorf("starting the test program: %w", err)
	}
	defer s.machine.close()
	var first cpu
	if err := s.machine.get(&first); err != nil {
		return err
	}
	s.boot = first.regs
	if s.boot[s.abi.PC] != nearBase {
		return fmt.Errorf("ABI: the program starts at %#x, but the register PC holds %#x; check the registers' numbers", nearBase, s.boot[s.abi.PC])
	}
	for _, c := range s.cases {
		if s.Guard(c.name, func() { err = c.run() }); err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
	}
	return nil
}
