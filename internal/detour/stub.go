package detour

import (
	"errors"
	"fmt"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/agent"
	"github.com/ktext/ktext/target"
)

// stub is the code of one window in one loaded module: for each instruction,
// its hooks and a moved copy of it, and then a jump back. It does not change.
type stub struct {
	*window
	bias uint64
	addr uint64 // zero if the window needs no code
	size uint32
	// post, unless zero, is 1 + the offset of a trap for post handlers, which
	// hides a jump to the code that follows.
	post     uint32
	points   []point
	redirect *redirection
}

// point is where an instruction of the window is in the stub, as offsets.
type point struct {
	hooks, moved, end uint32
	// from is its offset in the window.
	from uint16
	flow arch.Flow
	// blocks, for a system call, is its length. The copy may have more after it.
	blocks uint8
	// showsItself is set if Go's runtime understands a fault of the copy.
	showsItself bool
}

// leavesCall reports whether off is just after the copy of a system call.
func (p point) leavesCall(off uint32) bool { return p.blocks != 0 && off == p.moved+uint32(p.blocks) }

// postTrap returns the address of the trap for post handlers, or zero.
func (st *stub) postTrap() uint64 {
	if st.post == 0 {
		return 0
	}
	return st.addr + uint64(st.post) - 1
}

// postArg marks the argument of a post handler's routine.
const postArg = 1 << 30

// entry returns where a thread that is at addr, in the window, goes on.
func (st *stub) entry(addr uint64) (uint64, bool) {
	for _, p := range st.points {
		if st.bias+st.Start+uint64(p.from) == addr {
			return st.addr + uint64(p.hooks), true
		}
	}
	return 0, false
}

// insnError says which instruction, as linked, kept a stub from being built.
type insnError struct {
	addr uint64
	error
}

func (e insnError) Unwrap() error { return e.error }

// stubWriter builds the stubs of one module.
type stubWriter struct {
	*loaded
	engine *Engine
	arena  *arena
	env    arch.Env
	at     uint64 // the address of code
	code   []byte
	points []point

	recentKey   routineKey
	recent      *agent.Routine
	recentArena *arena

	stubSlab  slab[stub]
	pointSlab slab[point]
	codeSlab  slab[byte]
}

func (w *stubWriter) here() uint64   { return w.at + uint64(len(w.code)) }
func (w *stubWriter) offset() uint32 { return uint32(len(w.code)) }

// build returns a stub for a window. want is how much code is still to come.
func (w *stubWriter) build(win *window, want uint64) (*stub, error) {
	st := &w.stubSlab.take(1)[0]
	st.window, st.bias = win, w.Bias
	if win.way == byTrapInPlace {
		return st, nil
	}
	w.env = w.object.env(win.fn)
	if a := w.arena; a != nil && !a.full && a.reaches(w.Bias+win.Start, w.engine.abi.Jump) {
		if err := w.buildIn(a, st); !errors.Is(err, errArenaFull) {
			return st, err
		}
	}
	return st, w.space.inArena(w.Bias+win.Start, want, func(a *arena) error { return w.buildIn(a, st) })
}

func (o *object) env(fn int32) arch.Env {
	return arch.Env{Kernel: o.engine.caps.Kernel, NoRedZone: o.funcs[fn].Traits&(target.Go|target.GoAsm) != 0}
}

func (w *stubWriter) buildIn(a *arena, st *stub) error {
	w.arena = a
	// A routine that the stub needs takes the place that it was written for.
	for w.at = 0; w.at != a.next; {
		if err := w.write(st, a.next); err != nil {
			return err
		}
	}
	size := alignStub(len(w.code))
	if vacant := a.vacant[size]; len(vacant) > 0 {
		old := vacant[len(vacant)-1]
		if w.write(st, old.addr) == nil && alignStub(len(w.code)) == size {
			a.vacant[size] = vacant[:len(vacant)-1]
			st.addr, st.size, st.points = old.addr, size, w.pointSlab.clone(w.points)
			a.stubs[a.search(old.addr)] = st
			code := w.codeSlab.take(int(size))
			copy(code, w.code)
			a.reused = append(grow(a.reused, 1), arch.Code{Addr: st.addr, Bytes: code})
			return nil
		}
		if err := w.write(st, a.next); err != nil {
			return err
		}
	}
	if err := a.add(w.code); err != nil {
		return err
	}
	st.addr, st.size, st.points = w.at, size, w.pointSlab.clone(w.points)
	a.stubs = append(grow(a.stubs, 1), st)
	if len(a.unwritten) >= flushAt {
		return a.flush(w.space)
	}
	return nil
}

// write generates a stub for an address.
func (w *stubWriter) write(st *stub, at uint64) (err error) {
	w.at, w.code, w.points = at, w.code[:0], w.points[:0]
	st.post, st.redirect = 0, nil
	prober, hooks := w.engine.prober, st.hooks
	var in arch.Insn
	for addr := st.Start; addr < st.End; addr += uint64(in.Len) {
		text := w.object.scan.Bytes(addr)
		var ok bool
		if in, ok = prober.Decode(text, w.Bias+addr); !ok {
			return insnError{addr, arch.ErrImmovable}
		}
		n := 0
		for n < len(hooks) && hooks[n].at() == addr {
			n++
		}
		if err := w.writeInsn(st, hooks[:n], text, in); err != nil {
			if errors.Is(err, arch.ErrImmovable) || errors.Is(err, arch.ErrReach) {
				asm, _ := prober.Disassemble(text, in.Addr)
				return insnError{addr, fmt.Errorf("%s: %w", asm, err)}
			}
			return err
		}
		hooks = hooks[n:]
	}
	if in.FallsThrough() {
		w.code, err = prober.AppendJump(w.code, w.here(), w.Bias+st.End)
	}
	return err
}

func (w *stubWriter) writeInsn(st *stub, hooks []*Hook, text []byte, in arch.Insn) (err error) {
	p := point{hooks: w.offset(), from: uint16(in.Addr - w.Bias - st.Start), flow: in.Flow}
	if in.Is(arch.SystemCall) {
		p.blocks = in.Len
	}
	skip, post := -1, false
	for _, h := range hooks {
		post = post || h.hasPost()
		if h.Flags&IfTaken != 0 && skip < 0 && in.Is(arch.Conditional) {
			if skip, err = w.writeTest(text, in); err != nil {
				return err
			}
		}
		if err := w.writeHook(st, h); err != nil {
			return err
		}
	}
	if skip >= 0 {
		if _, err := w.engine.prober.AppendJump(w.code[:skip], w.at+uint64(skip), w.here()); err != nil {
			return err
		}
	}
	// A branch does not come back here, so the tracer steps it.
	if post && in.Flow != arch.Next {
		if err := w.writePost(st, hooks); err != nil {
			return err
		}
	}
	p.moved = w.offset()
	if mover, ok := w.engine.prober.(arch.GoMover); ok && w.env.NoRedZone {
		start := w.object.funcs[st.fn].Start
		before := w.object.scan.Bytes(start)[:in.Addr-w.Bias-start]
		w.code, p.showsItself, err = mover.AppendMovedGo(w.code, w.here(), text, in, before)
	} else {
		w.code, err = w.engine.prober.AppendMoved(w.code, w.here(), text, in)
	}
	if err != nil {
		return err
	}
	p.end = w.offset()
	w.points = append(w.points, p)
	if post && in.Flow == arch.Next {
		return w.writePost(st, hooks)
	}
	return nil
}

// writeTest adds code that falls through only if in will be taken, and returns
// the offset of the jump, still to be aimed, that it takes otherwise.
func (w *stubWriter) writeTest(text []byte, in arch.Insn) (skip int, err error) {
	start, jump := len(w.code), uint64(w.engine.abi.Jump.Len)
	// The test jumps over the jump that follows it, so it needs its own length.
	for to, tries := w.here(), 0; to != w.here()+jump; tries++ {
		if tries == 4 {
			return 0, arch.ErrImmovable
		}
		to = w.here() + jump
		if w.code, err = w.engine.emitter.AppendTest(w.code[:start], w.at+uint64(start), text, in, to); err != nil {
			return 0, err
		}
	}
	skip = len(w.code)
	w.code, err = w.engine.prober.AppendJump(w.code, w.here(), w.here())
	return skip, err
}

func (w *stubWriter) writeHook(st *stub, h *Hook) error {
	sinks := &w.engine.sinks
	switch a := h.Action.(type) {
	case *Handler:
		if a.Pre == nil || st.way == byTrap && h.Flags&IfTaken == 0 {
			return nil
		}
		return w.invokeHandler(h, 0)
	case *Count:
		job := agent.Job{Kind: agent.Count, If: a.If}
		if h.counter <= agent.Counters {
			return w.invoke(job, h.counter-1)
		}
		job.Kind = agent.Record
		return w.invoke(job, sinks.Arg(job.Kind, &w.engine.overflow, h.counter-1))
	case *Mark:
		return w.invoke(agent.Job{Kind: agent.Mark}, sinks.Arg(agent.Mark, a.Sink, h.Tag))
	case *Record:
		if len(a.Values) > agent.MaxValues {
			return fmt.Errorf("a record has more than %d values", agent.MaxValues)
		}
		return w.invoke(agent.Job{Kind: agent.Record, If: a.If, Values: a.Values}, sinks.Arg(agent.Record, a.Sink, h.Tag))
	case *Redirect:
		return w.writeRedirect(st, h, a)
	}
	return errors.New("the hook has no action")
}

// writePost leads to the post handlers, by a trap if the target has them.
func (w *stubWriter) writePost(st *stub, hooks []*Hook) (err error) {
	if st.way != byTrap {
		for _, h := range hooks {
			if h.hasPost() && err == nil {
				err = w.invokeHandler(h, postArg)
			}
		}
		return err
	}
	abi, at := w.engine.abi, len(w.code)
	st.post = w.offset() + 1
	w.code, err = w.engine.prober.AppendJump(w.code, w.here(), w.here()+uint64(abi.Jump.Len))
	if err == nil && w.space.breaker == nil {
		copy(w.code[at:], abi.Trap)
	}
	return err
}

func (w *stubWriter) invokeHandler(h *Hook, flag uint32) error {
	if err := w.space.needFamily(); err != nil {
		return err
	}
	number, err := w.space.family.callees.number(h, w.Bias, w.env)
	if err != nil {
		return err
	}
	return w.invoke(agent.Job{Kind: agent.Handle}, number|flag)
}

func (w *stubWriter) invoke(job agent.Job, arg uint32) (err error) {
	if key := keyOf(job, w.env); w.recentArena != w.arena || w.recentKey != key {
		w.recentArena = nil
		if w.recent, err = w.routine(key, job); err != nil {
			return err
		}
		w.recentArena, w.recentKey = w.arena, key
	}
	if w.code, err = w.engine.emitter.AppendInvoke(w.code, w.here(), w.recent.Entry, arg, w.env); err != nil {
		return err
	}
	w.code = w.engine.emitter.AppendLeave(w.code, 0, w.env)
	return nil
}

// routine returns the arena's copy of a routine.
func (w *stubWriter) routine(key routineKey, job agent.Job) (*agent.Routine, error) {
	a := w.arena
	if r := a.routines[key]; r != nil {
		return r, nil
	}
	if err := w.space.needFamily(); err != nil {
		return nil, err
	}
	r, err := w.space.family.Compile(a.next, job, key.env)
	if err == nil {
		err = a.add(r.Code)
	}
	if err != nil {
		return nil, err
	}
	a.routines[key] = &r
	return &r, nil
}
