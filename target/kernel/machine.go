package kernel

import (
	"debug/elf"
	"encoding/binary"

	"github.com/ktext/ktext/arch"
)

// machine is what Linux and QEMU's stub do differently on one architecture.
// Registers have the stub's names.
type machine struct {
	// mode, unless empty, is the register that privileged changes to let a CPU
	// see both the kernel's memory and its task's.
	mode       string
	privileged func(mode uint64) uint64

	// textRegs are registers beside the PC that point into the kernel's text.
	textRegs []string
	// textArea, unless empty, is where KASLR puts the kernel, at steps of 2 MiB.
	textArea arch.Range

	// One of taskRegs holds the running task, or if current is set, the address
	// from which the pointer to it is that far.
	taskRegs []string
	current  func(k *Kernel) (offset uint64, ok bool)
	// savedSP is the field that has the stack pointer of a task that is off its CPU.
	savedSP string
	// gate, unless empty, is a byte beside that pointer which is zero while the
	// CPU must not be traced.
	gate string

	// The counter's rate is in the register hzReg, or else hzScale times the
	// variable hzVariable, which has hzSize bytes.
	hzReg, hzVariable string
	hzSize            int
	hzScale           uint64

	// executable turns the protection of data pages into that of read-only code.
	executable func(protection uint64) uint64
	// codeArea, unless empty, is where code is mapped, in place of vmalloc's area.
	codeArea arch.Range
	// slack is set if nothing within reach of the kernel's text can be mapped,
	// and the padding before its init sections is executable.
	slack bool

	// addresses, unless nil, returns the addresses that code computes.
	addresses func(code arch.Code) []uint64
	// toc, unless nil, returns the TOC pointer that a global entry computes.
	toc func(code arch.Code, order binary.ByteOrder) (uint64, bool)
}

var machines = map[elf.Machine]*machine{
	elf.EM_X86_64: {
		textArea: arch.Range{Start: 0xffffffff80000000, End: 0xffffffffc0000000},
		taskRegs: []string{"gs_base", "k_gs_base"},
		current: func(k *Kernel) (uint64, bool) {
			// From 6.2 to 6.14 the pointer is the first field of pcpu_hot.
			for _, name := range []string{"current_task", "pcpu_hot"} {
				if found := k.file.Lookup(name); found != nil {
					return found[0].Addr, true
				}
			}
			return 0, false
		},
		savedSP:    "task_struct.thread.sp",
		hzVariable: "tsc_khz", hzSize: 4, hzScale: 1000,
		codeArea: arch.Range{Start: 0xffffffffc0000000, End: 0xfffffffffe000000},
		executable: func(pte uint64) uint64 {
			const write, dirty, noExecute = 1 << 1, 1 << 6, 1 << 63
			return pte &^ (write | dirty | noExecute)
		},
	},
	elf.EM_AARCH64: {
		mode: "cpsr",
		privileged: func(pstate uint64) uint64 {
			const modeBits, el1h, pan = 0xf, 0x5, 1 << 22
			if pstate&modeBits == 0 {
				pstate |= el1h
			}
			return pstate &^ pan
		},
		textRegs: []string{"VBAR"},
		taskRegs: []string{"SP_EL0"},
		savedSP:  "task_struct.thread.cpu_context.sp",
		hzReg:    "CNTFRQ_EL0",
		executable: func(pte uint64) uint64 {
			const readOnly, write, privilegedNoExecute = 1 << 7, 1 << 51, 1 << 53
			return pte&^(write|privilegedNoExecute) | readOnly
		},
		addresses: arm64Addresses,
	},
	elf.EM_PPC64: {
		mode: "msr",
		privileged: func(msr uint64) uint64 {
			const problemState, translation = 1 << 14, 0x30
			return msr&^problemState | translation
		},
		taskRegs: []string{"r13", "sprg1"},
		current: func(k *Kernel) (uint64, bool) {
			f, ok := k.types.field("paca_struct.__current")
			return f.offset, ok
		},
		savedSP:    "task_struct.thread.ksp",
		gate:       "paca_struct.ftrace_enabled",
		hzVariable: "ppc_tb_freq", hzSize: 8, hzScale: 1,
		slack: true,
		executable: func(pte uint64) uint64 {
			const execute, write = 1 << 0, 1 << 1
			return pte&^write | execute
		},
		toc: ppc64TOC,
	},
}

// arm64Addresses follows each adrp through the adds and loads that use it.
func arm64Addresses(code arch.Code) (found []uint64) {
	known := map[uint32]uint64{}
	for i := 0; i+4 <= len(code.Bytes); i += 4 {
		w := binary.LittleEndian.Uint32(code.Bytes[i:])
		rd := w & 31
		base, ok := known[w>>5&31]
		switch {
		case w&0x9f000000 == 0x90000000: // adrp
			pages := int64(int32(w<<8)>>13)<<2 | int64(w>>29&3)
			known[rd] = (code.Addr+uint64(i))&^0xfff + uint64(pages<<12)
		case w&0xffe0ffe0 == 0xaa0003e0 && known[w>>16&31] != 0: // mov
			known[rd] = known[w>>16&31]
		case !ok:
		case w&0xffc00000 == 0x91000000: // add (immediate)
			known[rd] = base + uint64(w>>10&0xfff)
			found = append(found, known[rd])
		case w&0xffc00000 == 0xf9400000: // ldr (unsigned offset)
			found = append(found, base+8*uint64(w>>10&0xfff))
			delete(known, rd)
		case w&0xffc00000 == 0xb9400000: // the same, of 32 bits
			found = append(found, base+4*uint64(w>>10&0xfff))
			delete(known, rd)
		case w&0xffe00c00 == 0xf8400c00: // ldr (pre-index)
			found = append(found, base+uint64(int32(w<<11)>>23))
			delete(known, rd)
		}
	}
	return found
}

// ppc64TOC reads "addis r2,r12,high; addi r2,r2,low".
func ppc64TOC(code arch.Code, order binary.ByteOrder) (uint64, bool) {
	if len(code.Bytes) < 8 {
		return 0, false
	}
	high, low := order.Uint32(code.Bytes), order.Uint32(code.Bytes[4:])
	return code.Addr + uint64(int16(high))<<16 + uint64(int16(low)), high>>16 == 0x3c4c && low>>16 == 0x3842
}
