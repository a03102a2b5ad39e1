package arm64

import (
	"slices"

	"github.com/ktext/ktext/arch"
)

// frame is what a routine saves, just below the frame of its invocation. The
// stack pointer moves only within an OpSyscall, so that a thread can be moved
// back to a label.
type frame struct {
	// temp0 is the first of the consecutive registers that hold temporaries.
	temp0 reg
	// saved lists the general registers in their slots' order, in pairs.
	saved []reg
	// system lists the system registers whose slots follow.
	system []uint32
}

func planFrame(p arch.Program, env arch.Env) frame {
	var temps reg
	var calls, syscalls, flags bool
	for _, op := range p {
		temps = max(temps, reg(max(op.A, op.B, op.C))+1)
		switch op.Code {
		case arch.OpCall:
			calls = true
		case arch.OpSyscall:
			syscalls = true
		case arch.OpIfBelow:
			flags = true
		case arch.OpGet, arch.OpSet:
			flags = flags || op.Reg == regFlags
		}
	}

	// Temporaries stand where a system call wants them, unless a call needs
	// x0 for its argument.
	var f frame
	if calls {
		f.temp0 = x9
		f.saved = append(f.saved, x0, lr)
		if syscalls {
			f.saved = append(f.saved, x0+1, x0+2, x0+3)
		}
	}
	if syscalls {
		f.saved = append(f.saved, x8)
	}
	for t := range min(temps, arch.Temps) {
		f.saved = append(f.saved, f.temp0+t)
	}
	if len(f.saved)%2 != 0 {
		f.saved = append(f.saved, x16) // only to fill the pair
	}
	if flags {
		f.system = append(f.system, sysNZCV)
	}
	if env.Kernel {
		f.system = append(f.system, sysDAIF)
	}
	return f
}

func (f *frame) size() int { return (8*(len(f.saved)+len(f.system)) + 15) &^ 15 }

func (f *frame) systemSlot(i int) int { return 8 * (len(f.saved) + i) }

// slot returns where the probed code's value of r is kept, unless in r itself.
func (f *frame) slot(r reg) (int, bool) {
	switch r {
	case x16:
		return f.size() + frameX16, true
	case x17:
		return f.size() + frameX17, true
	case lr:
		return f.size() + frameLink, true
	case regFlags:
		return f.systemSlot(0), true
	}
	i := slices.Index(f.saved, r)
	return 8 * i, i >= 0
}

func (f *frame) open(a *assembler) {
	a.emit(pair(opSTPPre, f.saved[0], f.saved[1], -f.size()))
	for i := 2; i < len(f.saved); i += 2 {
		a.emit(pair(opSTP, f.saved[i], f.saved[i+1], 8*i))
	}
	for i, sys := range f.system {
		a.emit(opMRS|sys|x16, single(opSTR, x16, sp, f.systemSlot(i)))
		if sys == sysDAIF {
			a.emit(maskDAIF)
		}
	}
}

// close undoes open, but leaves in x30 what is there if keepLink is set.
func (f *frame) close(a *assembler, keepLink bool) {
	for i, sys := range f.system {
		a.emit(single(opLDR, x16, sp, f.systemSlot(i)), opMSR|sys|x16)
	}
	for i := 2; i < len(f.saved); i += 2 {
		a.emit(pair(opLDP, f.saved[i], f.saved[i+1], 8*i))
	}
	second := f.saved[1]
	if second == lr && keepLink {
		second = x16
	}
	a.emit(pair(opLDPPost, f.saved[0], second, f.size()))
}
