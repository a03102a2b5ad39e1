package exectest

import (
	"fmt"
	"math"
	"slices"

	"github.com/ktext/ktext/arch"
)

// results is where a program stores its temporaries, after what it works on.
const results = heap + heapSize/2

// emitter adds the cases of an [arch.Emitter].
type emitter struct {
	*suite
	arch.Emitter
}

// invocation is a program, and the code that invokes it and leaves.
type invocation struct {
	name    string
	program arch.Program
	env     arch.Env
	arg     uint32
	spDelta int32

	routine, invoker arch.Code
}

func (s *suite) addPrograms(b arch.Emitter) {
	e := emitter{s, b}
	e.addModelled("an empty program", arch.Program{{Code: arch.OpReturn}})
	e.addModelled("a counter", arch.Program{
		{Code: arch.OpConst, Imm: heap}, {Code: arch.OpLoad, A: 1, Size: 8},
		{Code: arch.OpAddImm, A: 1, B: 1, Imm: 1}, {Code: arch.OpStore, A: 1, Size: 8}, {Code: arch.OpReturn},
	})
	for _, code := range modelled {
		for range 12 {
			temps := 3 + s.rand.IntN(arch.Temps-2)
			e.addModelled(opName(code), e.around(temps, e.operation(code, temps, 0)))
		}
	}
	for i := range s.abi.Regs {
		e.addRegister(arch.Reg(i))
	}
	e.addModelled("a loop", e.around(3, arch.Program{
		{Code: arch.OpConst, Imm: 5}, {Code: arch.OpLabel}, {Code: arch.OpIndex, A: 1, B: 1}, {Code: arch.OpAddImm, Imm: -1},
		{Code: arch.OpIfZero, Label: 1}, {Code: arch.OpGoto}, {Code: arch.OpLabel, Label: 1},
	}))
	for range 40 {
		temps := 3 + s.rand.IntN(arch.Temps-2)
		var body arch.Program
		for label := range 2 + s.rand.IntN(8) {
			body = append(body, e.operation(modelled[s.rand.IntN(len(modelled))], temps, label)...)
		}
		e.addModelled("a random program", e.around(temps, body))
	}
	e.addSpecials()
}

// modelled lists the operations for which interpret needs no register.
var modelled = []arch.OpCode{
	arch.OpConst, arch.OpAdd, arch.OpAddImm, arch.OpIndex, arch.OpSub, arch.OpAnd, arch.OpShiftLeft, arch.OpShiftRight,
	arch.OpLoad, arch.OpStore, arch.OpLoadAcquire, arch.OpStoreRelease, arch.OpFence,
	arch.OpGoto, arch.OpIfZero, arch.OpIfEqual, arch.OpIfNotEqual, arch.OpIfBelow, arch.OpArg,
}

// value returns a number, often one at the edge of an immediate field.
func (e emitter) value() int64 {
	edge := int64(1) << []int{0, 7, 8, 11, 12, 15, 16, 24, 31, 32, 48, 63}[e.rand.IntN(12)]
	return []int64{0, edge, edge - 1, -edge, -edge - 1, int64(e.rand.Uint64()), int64(e.rand.Uint64()) >> e.rand.IntN(64)}[e.rand.IntN(7)]
}

// operation returns one operation with random operands, and what it needs.
func (e emitter) operation(code arch.OpCode, temps, label int) arch.Program {
	temp := func() arch.Temp { return arch.Temp(e.rand.IntN(temps)) }
	op := arch.Op{Code: code, A: temp(), B: temp(), C: temp()}
	switch code {
	case arch.OpConst, arch.OpAnd:
		op.Imm = e.value()
	case arch.OpAddImm:
		op.Imm = int64(int32(e.value()))
	case arch.OpShiftLeft, arch.OpShiftRight:
		op.Imm = e.rand.Int64N(64)
	case arch.OpLoad, arch.OpStore, arch.OpLoadAcquire, arch.OpStoreRelease:
		op.Size, op.Imm = 1<<e.rand.IntN(4), int64(int32(e.value()))
		return arch.Program{{Code: arch.OpConst, A: op.B, Imm: heap + e.rand.Int64N(8)*int64(op.Size) - op.Imm}, op}
	case arch.OpGoto, arch.OpIfZero, arch.OpIfEqual, arch.OpIfNotEqual, arch.OpIfBelow:
		op.Label = label
		// Values that are equal, or differ only in the upper half or the sign.
		near := func() int64 { return []int64{0, 0, 1, 1 << 32, math.MinInt64}[e.rand.IntN(5)] }
		return arch.Program{
			{Code: arch.OpConst, A: op.A, Imm: near()}, {Code: arch.OpConst, A: op.B, Imm: near()}, op,
			{Code: arch.OpAddImm, A: op.C, B: op.C, Imm: 77}, {Code: arch.OpLabel, Label: label},
		}
	}
	return arch.Program{op}
}

// around gives the temporaries values before body, and stores them after it.
// One more temporary points at the results, or if there is none, the last.
func (e emitter) around(temps int, body arch.Program) (p arch.Program) {
	for t := range arch.Temp(temps) {
		p = append(p, arch.Op{Code: arch.OpConst, A: t, Imm: int64(e.rand.Uint64())})
	}
	p = append(p, body...)
	pointer := arch.Temp(min(temps, arch.Temps-1))
	if temps == arch.Temps {
		p = append(p, arch.Op{Code: arch.OpAdd, C: pointer})
	}
	p = append(p, arch.Op{Code: arch.OpConst, A: pointer, Imm: results})
	for t := range pointer {
		p = append(p, arch.Op{Code: arch.OpStore, A: t, B: pointer, Imm: 8 * int64(t), Size: 8})
	}
	return append(p, arch.Op{Code: arch.OpReturn})
}

// addRegister gets and sets a register, with few temporaries and with all.
func (e emitter) addRegister(r arch.Reg) {
	if r == e.abi.PC {
		return
	}
	name := e.abi.Regs[r].Names[0]
	get := arch.Program{{Code: arch.OpGet, A: 1, Reg: r}}
	if e.free[r] != ^uint64(0) {
		get = append(get, arch.Op{Code: arch.OpAnd, A: 1, B: 1, Imm: int64(e.free[r])})
	}
	for _, temps := range []int{2, arch.Temps} {
		e.addModelled("OpGet of "+name, e.around(temps, slices.Concat(arch.Program{{Code: arch.OpSub, C: 1}}, get)))
		if r != e.abi.SP {
			e.addModelled("OpSet of "+name, e.around(temps, slices.Concat(arch.Program{
				{Code: arch.OpAnd, Imm: int64(e.free[r])}, {Code: arch.OpSet, Reg: r}, {Code: arch.OpSub, C: 1},
			}, get)))
		}
	}
}

// build compiles a program, and adds its invoker.
func (e emitter) build(name string, p arch.Program, env arch.Env) (*invocation, bool) {
	in := &invocation{name: name, program: p, env: env, arg: uint32(e.value()) & math.MaxInt32}
	in.spDelta = []int32{0, 0, 8, 16, -32}[e.rand.IntN(5)]
	var err error
	if in.routine, err = e.compile(p, env); err == nil {
		in.invoker, err = e.near.place(func(at uint64) ([]byte, error) {
			code, err := e.AppendInvoke(nil, at, in.routine.Addr, in.arg, env)
			return e.AppendLeave(code, in.spDelta, env), err
		})
	}
	if err != nil {
		e.Add(name, fmt.Errorf("%s: emitting it fails: %w\n\t%s", name, err, e.spell(p)))
	}
	return in, err == nil
}

func (e emitter) compile(p arch.Program, env arch.Env) (arch.Code, error) {
	return e.near.place(func(at uint64) ([]byte, error) {
		r, err := e.Compile(at, p, env)
		return r.Code, err
	})
}

// expect reports how got is not want, once the invoker has left.
func (e emitter) expect(in *invocation, got, want *state, end uint64) {
	want.regs[e.abi.PC] = end
	want.regs[e.abi.SP] += uint64(in.spDelta)
	floor := e.redZone()
	if in.env.NoRedZone {
		floor = stackTop
	}
	if fault := e.differs(got, want, floor); fault != "" {
		e.fault(in, fault)
	}
}

func (e emitter) fault(in *invocation, fault string) {
	// Most faults of a frame show in every program, and one listing is enough.
	e.Add("program "+fault[:min(len(fault), 20)], fmt.Errorf("%s: with %+v and spDelta %d, the emitted code %s\n\t%s%s%s",
		in.name, in.env, in.spDelta, fault, e.spell(in.program), e.listing(in.invoker), e.listing(in.routine)))
}

func (e emitter) anyEnv() arch.Env { return arch.Env{NoRedZone: e.rand.IntN(4) == 0} }

func (e emitter) addModelled(name string, p arch.Program) {
	if in, ok := e.build(name, p, e.anyEnv()); ok {
		e.addRun(in, func(_, want *state) { e.interpret(p, in.arg, want) })
	}
}

// addRun adds a case in which predict turns the first state into the last.
func (e emitter) addRun(in *invocation, predict func(got, want *state)) {
	e.add(in.name, func() error {
		want := e.random(in.invoker.Addr)
		got, err := e.run(want)
		if err == nil {
			predict(&got, &want)
			e.expect(in, &got, &want, in.invoker.End())
		}
		return err
	})
}
