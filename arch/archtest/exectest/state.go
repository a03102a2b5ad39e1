package exectest

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/patch"
)

// patience is how long a case of a few instructions may run.
const patience = 30 * time.Second

// machine is the stopped test program.
type machine interface {
	patch.Text
	get(*cpu) error
	set(*cpu) error
	// resume runs until a signal, which it discards, and returns its number.
	resume() (int, error)
	vectorSizes() []int
	pid() int
	close()
}

const sigTrap = 5

// cpu is a thread's registers.
type cpu struct {
	regs arch.Regs
	// vectors has the first bytes of each register of floating-point arguments.
	vectors [32][16]byte
}

// state is all that a case can depend on or change.
type state struct {
	cpu
	mem    [watched + heap - stackTop + heapSize]byte
	signal int
}

func (st *state) memory() arch.Code { return arch.Code{Addr: stackTop - watched, Bytes: st.mem[:]} }

// word returns the 8 bytes at addr.
func (st *state) word(addr uint64) []byte { return st.memory().At(addr, 8) }

// random returns a state with any values, about to run the code at pc.
func (s *suite) random(pc uint64) state {
	var st state
	for i := range s.abi.Regs {
		st.regs[i] = s.boot[i]&^s.free[i] | s.rand.Uint64()&s.free[i]
	}
	st.regs[s.abi.PC], st.regs[s.abi.SP] = pc, stackTop
	s.fillVectors(&st.cpu, 0x11)
	for i := range st.mem {
		st.mem[i] = byte(s.rand.Uint32())
	}
	return st
}

// fillVectors gives each vector a value of its own, which seldom needs setting.
func (s *suite) fillVectors(c *cpu, first byte) {
	for i, size := range s.machine.vectorSizes() {
		// One byte repeated, since some stubs read back in another order.
		copy(c.vectors[i][:], bytes.Repeat([]byte{first + byte(i)}, size))
	}
}

// run returns the state in which the machine next stops. Its PC is that of the trap.
func (s *suite) run(st state) (state, error) {
	mem := st.memory()
	err := s.machine.set(&st.cpu)
	if err == nil {
		err = s.machine.Write(mem.Addr, mem.Bytes)
	}
	if err == nil {
		if st.signal, err = s.machine.resume(); err != nil {
			err = fmt.Errorf("the code loops for ever, or ends the program: %w", err)
		}
	}
	if err == nil {
		err = s.machine.get(&st.cpu)
	}
	if err == nil {
		err = s.machine.Read(mem.Addr, mem.Bytes)
	}
	if st.signal == sigTrap && s.abi.TrapAdvances {
		st.regs[s.abi.PC] -= uint64(len(s.abi.Trap))
	}
	st.signal -= sigTrap // so that the zero value is the usual end
	return st, err
}

// call makes st the entry of a function that returns to back.
func (s *suite) call(st *state, back uint64) {
	if s.abi.Link != arch.NoReg {
		st.regs[s.abi.Link] = back
		return
	}
	st.regs[s.abi.SP] -= 8
	s.prober.Info().ByteOrder.PutUint64(st.word(st.regs[s.abi.SP]), back)
}

// ret plays the return of the function that st has just entered.
func (s *suite) ret(st *state) error {
	if s.abi.Link != arch.NoReg {
		st.regs[s.abi.PC] = st.regs[s.abi.Link]
		return nil
	}
	var word [8]byte
	err := s.machine.Read(st.regs[s.abi.SP], word[:])
	st.regs[s.abi.PC] = s.prober.Info().ByteOrder.Uint64(word[:])
	st.regs[s.abi.SP] += 8
	return err
}

// strays says how a run missed the trap at pc, or returns "".
func (s *suite) strays(got *state, pc uint64) string {
	at := got.regs[s.abi.PC]
	switch {
	case got.signal != 0:
		return fmt.Sprintf("gets signal %d at %#x%s", got.signal+sigTrap, at, s.insnAt(at))
	case at != pc:
		return fmt.Sprintf("goes to %#x, not %#x", at, pc)
	}
	return ""
}

func (s *suite) insnAt(addr uint64) string {
	for _, a := range []area{s.near, s.far} {
		if code := a.From(addr); code != nil {
			asm, _ := s.prober.Disassemble(code, addr)
			return " (" + asm + ")"
		}
	}
	return ""
}

// differs says how got is not as wanted, or returns "". It leaves out the
// registers in dead, and the memory below floor.
func (s *suite) differs(got, want *state, floor uint64, dead ...arch.Reg) string {
	if fault := s.strays(got, want.regs[s.abi.PC]); fault != "" {
		return fault
	}
	var faults []string
	for i, r := range s.abi.Regs {
		if g, w := got.regs[i]&s.free[i], want.regs[i]&s.free[i]; g != w && !slices.Contains(dead, arch.Reg(i)) {
			what := "register"
			switch {
			case arch.Reg(i) == s.abi.TOC:
				what = "the TOC pointer"
			case s.free[i] != ^uint64(0):
				what = "the flags in"
			}
			faults = append(faults, fmt.Sprintf("leaves %s %s as %#x, not %#x", what, r.Names[0], g, w))
		}
	}
	for i := range got.vectors {
		if got.vectors[i] != want.vectors[i] {
			faults = append(faults, fmt.Sprintf("clobbers vector register number %d of the Port's list", i))
			break
		}
	}
	for addr := max(floor&^7, got.memory().Addr); addr < got.memory().End(); addr += 8 {
		if g, w := got.word(addr), want.word(addr); !bytes.Equal(g, w) {
			where := fmt.Sprintf("the stack at sp+%d", addr-stackTop)
			if addr >= heap {
				where = fmt.Sprintf("the memory at %#x", addr)
			} else if addr < stackTop {
				where = fmt.Sprintf("the red zone at sp-%d", stackTop-addr)
			}
			faults = append(faults, fmt.Sprintf("leaves %s as [% x], not [% x]", where, g, w))
			break
		}
	}
	return strings.Join(faults[:min(len(faults), 4)], ", and ")
}

// redZone returns the lowest address of the stack that code must not change.
func (s *suite) redZone() uint64 { return stackTop - uint64(s.abi.RedZone) }

// listing disassembles code, one instruction a line.
func (s *suite) listing(code arch.Code) string {
	const most = 60
	var b strings.Builder
	for at, n := code.Addr, 0; at < code.End() && n < most; n++ {
		asm, size := s.prober.Disassemble(code.From(at), at)
		size = min(max(size, 1), len(code.From(at)))
		fmt.Fprintf(&b, "\n\t%#x  % -24x %s", at, code.At(at, size), asm)
		at += uint64(size)
	}
	return b.String()
}
