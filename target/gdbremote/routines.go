package gdbremote

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/inject"
	"github.com/ktext/ktext/target"
)

// A sample in the scratch memory is the counter, a timespec and the counter.
const samples, sampleSize = 16, 32

// pointerProgram and clockProgram tell what the stub has no request for. The
// first also tries the operations for which a CPU may lack the instructions.
func pointerProgram(abi *arch.ABI) arch.Program {
	return arch.Program{{Code: arch.OpThread}, {Code: arch.OpHash, A: 1}, {Code: arch.OpIfBelow, B: 1}, {Code: arch.OpLabel}, {Code: arch.OpSet, Reg: abi.Result}, {Code: arch.OpReturn}}
}

func clockProgram(clockGettime, scratch uint64) arch.Program {
	const monotonic, at, end = 1, 4, 5
	return arch.Program{
		{Code: arch.OpConst, A: at, Imm: int64(scratch)},
		{Code: arch.OpAddImm, A: end, B: at, Imm: samples * sampleSize},
		{Code: arch.OpLabel},
		{Code: arch.OpClock, A: 0},
		{Code: arch.OpStore, A: 0, B: at, Size: 8},
		{Code: arch.OpConst, A: 0, Imm: monotonic},
		{Code: arch.OpAddImm, A: 1, B: at, Imm: 8},
		{Code: arch.OpSyscall, Imm: int64(clockGettime)},
		{Code: arch.OpClock, A: 0},
		{Code: arch.OpStore, A: 0, B: at, Imm: 24, Size: 8},
		{Code: arch.OpAddImm, A: at, B: at, Imm: sampleSize},
		{Code: arch.OpIfNotEqual, A: at, B: end},
		{Code: arch.OpReturn},
	}
}

// appendRoutine adds a program and its invocation to code, and returns where
// a thread starts and ends that.
func appendRoutine(e arch.Emitter, code *arch.Code, p arch.Program) (arch.Range, error) {
	code.Bytes = append(code.Bytes, make([]byte, -len(code.Bytes)&63+64)...)
	at := code.End()
	routine, err := e.Compile(at, p, arch.Env{})
	if err != nil {
		return arch.Range{}, err
	}
	code.Bytes = append(code.Bytes, routine.Code...)
	code.Bytes = append(code.Bytes, make([]byte, -len(code.Bytes)&63)...)
	start := code.End()
	invoke, err := e.AppendInvoke(nil, start, at, 0, arch.Env{})
	code.Bytes = append(code.Bytes, e.AppendLeave(invoke, 0, arch.Env{})...)
	return arch.Range{Start: start, End: code.End()}, err
}

func (t *thread) runRoutine(routine arch.Range) (arch.Regs, error) {
	if routine.Start == 0 {
		return arch.Regs{}, fmt.Errorf("the %s backend emits no code: %w", t.p.backend.Info().Name, errors.ErrUnsupported)
	}
	return t.divert(routine.End, func(r *arch.Regs) error {
		r[t.p.abi.PC] = routine.Start
		return nil
	})
}

func (t *thread) Pointer() (uint64, error) {
	regs, err := t.runRoutine(t.p.space.pointerRoutine)
	return regs[t.p.abi.Result], err
}

// checkCPU fails if the emulated CPU cannot run the code of jump probes.
func (t *thread) checkCPU() error {
	if _, err := t.Pointer(); err != nil {
		return fmt.Errorf("the emulated CPU cannot run jump probes (%w); start the emulator with -cpu max: %w", err, errors.ErrUnsupported)
	}
	return nil
}

// sample returns the tightest of the samples that the clock routine takes.
func (p *Program) sample() (inject.Sample, error) {
	if _, err := p.thread.runRoutine(p.space.clockRoutine); err != nil {
		return inject.Sample{}, err
	}
	buf := make([]byte, samples*sampleSize)
	if err := p.space.Read(p.space.scratch.Start, buf); err != nil {
		return inject.Sample{}, err
	}
	var all []inject.Sample
	word := p.backend.Info().ByteOrder.Uint64
	for b := range slices.Chunk(buf, sampleSize) {
		all = append(all, inject.Sample{Before: word(b), Nanos: int64(word(b[8:])*1e9 + word(b[16:])), After: word(b[24:])})
	}
	return slices.MinFunc(all, func(a, b inject.Sample) int { return cmp.Compare(a.Slack(), b.Slack()) }), nil
}

// Clock relates the emulated counter to the program's CLOCK_MONOTONIC. It is
// measured once, while the program is held at its start.
func (p *Program) Clock() (target.Clock, error) { return p.clock, p.clockErr }
