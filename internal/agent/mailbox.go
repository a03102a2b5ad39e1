package agent

import (
	"bytes"
	"unsafe"

	"github.com/ktext/ktext/arch"
)

// A mailbox carries a thread's registers to a handler and back. The tracer polls
// its first cache line, so the thread writes there only once for each hit.
type mailbox struct {
	state    uint32 // a futex
	asleep   uint32 // the thread needs a wake
	_        [120]byte
	arg      uint64 // the routine's argument
	returnTo uint64 // see Call.ReturnTo
	regs     arch.Regs
	inUse    uint64 // 1 until the thread has taken its answer
}

const (
	mailState    = int(unsafe.Offsetof(mailbox{}.state))
	mailAsleep   = int(unsafe.Offsetof(mailbox{}.asleep))
	mailArg      = int(unsafe.Offsetof(mailbox{}.arg))
	mailReturnTo = int(unsafe.Offsetof(mailbox{}.returnTo))
	mailRegs     = int(unsafe.Offsetof(mailbox{}.regs))
	mailInUse    = int(unsafe.Offsetof(mailbox{}.inUse))
	mailboxSize  = 512
)

// The states of a mailbox.
const (
	mailPosted = iota + 1
	mailDone
	mailChanged // done, and the thread must take its registers back
)

// fillMailbox stores the argument and the registers. It uses t0.
func (b *builder) fillMailbox(box arch.Temp) {
	abi := b.emitter.ABI()
	for reg := range arch.Reg(len(abi.Regs)) {
		if reg != abi.PC {
			b.value(t0, Value{Reg: reg})
			b.store(t0, box, mailRegs+8*int(reg))
		}
	}
	b.op(arch.OpArg, t0)
	b.store(t0, box, mailArg)
}

// readAnswer acts on the state in t0, and leaves in t1 where to return, or zero.
func (b *builder) readAnswer(box arch.Temp) {
	abi, done := b.emitter.ABI(), b.label()
	b.constant(t1, 0)
	b.imm(arch.OpAddImm, t0, t0, -mailDone)
	b.ifZero(t0, done)
	for reg := range arch.Reg(len(abi.Regs)) {
		if reg != abi.PC && reg != abi.SP {
			b.load(t0, box, mailRegs+8*int(reg))
			b.add(arch.Op{Code: arch.OpSet, A: t0, Reg: reg})
		}
	}
	b.load(t1, box, mailReturnTo)
	b.place(done)
}

// returnAsAnswered follows readAnswer.
func (b *builder) returnAsAnswered(plain label) {
	b.ifZero(t1, plain)
	b.op(arch.OpReturnTo, t1)
}

// answer runs the handler for a filled mailbox, and returns its next state.
func answer(box memory, abi *arch.ABI, call *Call) uint32 {
	words := box.words(mailArg, 2+len(abi.Regs))
	posted, regs := words[2:], call.Regs[:len(abi.Regs)]
	copy(regs, posted)
	box.reorder(regs)
	call.Arg, call.ReturnTo = uint32(box.order(words[0])), 0
	if !call.Run() {
		return mailDone
	}
	// Writing nothing leaves the cache lines shared.
	box.reorder(regs)
	regs[abi.PC] = posted[abi.PC]
	if call.ReturnTo == 0 && bytes.Equal(asBytes(regs), asBytes(posted)) {
		return mailDone
	}
	copy(posted, regs)
	words[1] = box.order(call.ReturnTo)
	return mailChanged
}

func asBytes(words []uint64) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words))), 8*len(words))
}
