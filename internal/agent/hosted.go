package agent

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

// hostedMailbox is how far below the stack pointer a hosted mailbox lies.
const hostedMailbox = 2048

// hosted is the agent of code in our own process, which calls Go directly.
type hosted struct {
	Config
	upcall uint64
}

func startHosted(s target.Space, host target.Host, c Config) *hosted {
	h := &hosted{Config: c}
	h.upcall = host.Upcall(func() target.Server {
		call := c.NewCall()
		call.Space, call.TID = s, s.PID()
		// The handler works on the mailbox itself: for the routine to load every
		// register again costs less than for us to copy and compare them.
		return func(frame unsafe.Pointer, nested bool) {
			box := (*mailbox)(frame)
			call.Regs, call.Arg, call.Nested, call.ReturnTo = &box.regs, uint32(box.arg), nested, 0
			if box.state = mailDone; call.Run() {
				box.state, box.returnTo = mailChanged, call.ReturnTo
			}
		}
	})
	return h
}

func (h *hosted) Compile(at uint64, job Job, env arch.Env) (r Routine, err error) {
	if job.Kind != Handle {
		return r, fmt.Errorf("code in this process runs only Go handlers: %w", errors.ErrUnsupported)
	}
	const box = t2
	b := builder{emitter: h.Emitter}
	out := b.label()
	b.value(box, Value{Reg: h.Emitter.ABI().SP})
	b.imm(arch.OpAddImm, box, box, -hostedMailbox)
	b.fillMailbox(box)
	b.constant(t0, h.upcall)
	b.add(arch.Op{Code: arch.OpCall, A: t0, B: box})
	b.access(arch.OpLoad, 4, t0, box, mailState)
	b.readAnswer(box)
	b.returnAsAnswered(out)
	b.place(out)
	b.op(arch.OpReturn, 0)
	err = b.appendTo(&r, at, env)
	return r, err
}

func (*hosted) AddCounts([]uint64) {}
func (*hosted) Flush()             {}
func (*hosted) Lost() uint64       { return 0 }

func (*hosted) Leave(target.Space, bool) (bool, error) { return true, nil }
