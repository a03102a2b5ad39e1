package exectest

import (
	"fmt"
	"slices"

	"github.com/ktext/ktext/arch"
)

// addSpecials adds the operations whose results the model cannot know, and
// those that leave the routine.
func (e emitter) addSpecials() {
	for _, temps := range []int{4, arch.Temps - 1} {
		e.addHash(temps)
		e.addOpaque("OpClock", temps, arch.Program{{Code: arch.OpClock}, {Code: arch.OpClock, A: 1}}, 2, func(t []uint64, _ *state) string {
			if t[0] == 0 || t[1]-t[0] > 1<<40 {
				return fmt.Sprintf("reads the clock as %#x and then %#x", t[0], t[1])
			}
			return ""
		})
		e.addOpaque("OpThread", temps, arch.Program{{Code: arch.OpThread}}, 1, func(t []uint64, end *state) string {
			if t[0] != 0 && !slices.Contains(end.regs[:], t[0]) {
				return fmt.Sprintf("gives the thread pointer %#x in a program that has set none", t[0])
			}
			return ""
		})
		e.addSyscalls(temps)
		e.addCall(temps)
		e.addReturnTo(temps)
		e.addChain(temps)
	}
}

// addOpaque runs body, and has judge look at the first n temporaries. All
// else must be as the model says.
func (e emitter) addOpaque(name string, temps int, body arch.Program, n int, judge func(t []uint64, end *state) string) {
	in, ok := e.build(name, e.around(temps, body), e.anyEnv())
	if !ok {
		return
	}
	e.addRun(in, func(got, want *state) {
		e.interpret(in.program, in.arg, want)
		var t []uint64
		for i := range uint64(n) {
			t = append(t, e.load(got.word(results+8*i)))
			copy(want.word(results+8*i), got.word(results+8*i))
		}
		if fault := judge(t, got); fault != "" && got.signal == 0 {
			e.fault(in, fault)
		}
	})
}

func (e emitter) addHash(temps int) {
	const base = 0x7f12_3456_7700
	for bit := 8; bit <= 23; bit++ {
		body := arch.Program{
			{Code: arch.OpConst, A: 2, Imm: base}, {Code: arch.OpConst, A: 1, Imm: base ^ 1<<bit},
			{Code: arch.OpHash, B: 2}, {Code: arch.OpHash, A: 1, B: 1},
		}
		e.addOpaque("OpHash", temps, body, 2, func(t []uint64, _ *state) string {
			if t[0] >= 1<<16 || t[1] >= 1<<16 || t[0] == t[1] {
				return fmt.Sprintf("hashes two values that differ in bit %d to %#x and %#x", bit, t[0], t[1])
			}
			return ""
		})
	}
}

func (e emitter) addSyscalls(temps int) {
	call := func(number uint64, args ...int64) (p arch.Program) {
		for i, arg := range args {
			p = append(p, arch.Op{Code: arch.OpConst, A: arch.Temp(i), Imm: arg})
		}
		return append(p, arch.Op{Code: arch.OpSyscall, Imm: int64(number)})
	}
	numbers := e.abi.System.Numbers
	for _, number := range []uint64{numbers.Getpid, numbers.Gettid} {
		e.addOpaque("OpSyscall of Getpid or Gettid", temps, call(number), 1, func(t []uint64, _ *state) string {
			if t[0] != uint64(e.machine.pid()) {
				return fmt.Sprintf("gets %d in process %d", int64(t[0]), e.machine.pid())
			}
			return ""
		})
	}
	// A wait on a word that holds zero, with a timeout of zero, times out only
	// if all four arguments are right.
	const zeros, futexWaitPrivate, timedOut = dataBase + 64, 128, 110
	e.addOpaque("OpSyscall of Futex", temps, call(numbers.Futex, zeros, futexWaitPrivate, 0, zeros), 1, func(t []uint64, _ *state) string {
		if result := int64(t[0]); result != -timedOut && result != timedOut {
			return fmt.Sprintf("gets %d, not ETIMEDOUT; check the number and the four arguments", result)
		}
		return ""
	})
}

func (e emitter) addCall(temps int) {
	const argument = 0x1234_5678_9abc
	callee := e.near.reserve(1)
	in, ok := e.build("OpCall", e.around(temps, arch.Program{
		{Code: arch.OpConst, A: 2, Imm: int64(callee)}, {Code: arch.OpConst, A: 1, Imm: argument}, {Code: arch.OpCall, A: 2, B: 1},
	}), e.anyEnv())
	if !ok {
		return
	}
	e.add(in.name, func() error {
		want := e.random(in.invoker.Addr)
		got, err := e.run(want)
		if err != nil {
			return err
		}
		if fault := e.strays(&got, callee); fault != "" {
			e.fault(in, fault)
			return nil
		}
		if got.regs[e.abi.Args[0]] != argument {
			e.fault(in, "does not pass B as the first C argument")
		}
		if err := e.ret(&got); err != nil {
			return err
		}
		if got, err = e.run(got); err == nil {
			e.interpret(in.program, in.arg, &want)
			e.expect(in, &got, &want, in.invoker.End())
		}
		return err
	})
}

func (e emitter) addReturnTo(temps int) {
	env := e.anyEnv()
	leave, _ := e.near.place(func(uint64) ([]byte, error) { return e.AppendLeave(nil, 0, env), nil })
	p := e.around(temps, nil)
	p = append(p[:len(p)-1], arch.Op{Code: arch.OpConst, A: 1, Imm: int64(leave.Addr)}, arch.Op{Code: arch.OpReturnTo, A: 1})
	if in, ok := e.build("OpReturnTo", p, env); ok {
		in.spDelta = 0 // the invoker's own leave does not run
		e.add(in.name, func() error {
			want := e.random(in.invoker.Addr)
			got, err := e.run(want)
			if err == nil {
				e.interpret(p, in.arg, &want)
				e.expect(in, &got, &want, leave.End())
			}
			return err
		})
	}
}

func (e emitter) addChain(temps int) {
	env, r := e.anyEnv(), e.abi.Args[0]
	second := e.around(2, arch.Program{{Code: arch.OpArg}, {Code: arch.OpGet, A: 1, Reg: r}})
	next, err := e.compile(second, env)
	if err != nil {
		e.Addf("OpChain: compiling the next routine fails: %w", err)
		return
	}
	first := e.around(temps, arch.Program{{Code: arch.OpSub, C: 1}, {Code: arch.OpSet, Reg: r}})
	first[len(first)-1] = arch.Op{Code: arch.OpChain, Imm: int64(next.Addr)}
	if in, ok := e.build("OpChain", first, env); ok {
		e.addRun(in, func(_, want *state) {
			e.interpret(first, in.arg, want)
			e.interpret(second, in.arg, want)
		})
	}
}
