package agent

import (
	"encoding/binary"

	"github.com/ktext/ktext/arch"
)

const (
	t0 arch.Temp = iota
	t1
	t2
	t3
	t4
	t5
)

type label int

// builder writes a program, and notes its sections.
type builder struct {
	emitter           arch.Emitter
	program           arch.Program
	labels            int
	critical, waiting [][2]label
}

func (b *builder) add(op arch.Op) { b.program = append(b.program, op) }

func (b *builder) label() label {
	b.labels++
	return label(b.labels - 1)
}

func (b *builder) place(l label) { b.add(arch.Op{Code: arch.OpLabel, Label: int(l)}) }

func (b *builder) here() label {
	l := b.label()
	b.place(l)
	return l
}

func (b *builder) jump(l label) { b.add(arch.Op{Code: arch.OpGoto, Label: int(l)}) }

func (b *builder) branch(code arch.OpCode, x, y arch.Temp, l label) {
	b.add(arch.Op{Code: code, A: x, B: y, Label: int(l)})
}

func (b *builder) ifZero(t arch.Temp, l label) { b.branch(arch.OpIfZero, t, 0, l) }

// op adds an operation that has only the operand A, or none.
func (b *builder) op(code arch.OpCode, t arch.Temp) { b.add(arch.Op{Code: code, A: t}) }

func (b *builder) constant(t arch.Temp, v uint64) {
	b.add(arch.Op{Code: arch.OpConst, A: t, Imm: int64(v)})
}

func (b *builder) sum(t, x, y arch.Temp) { b.add(arch.Op{Code: arch.OpAdd, A: t, B: x, C: y}) }

func (b *builder) index(t, base, i arch.Temp) {
	b.add(arch.Op{Code: arch.OpIndex, A: t, B: base, C: i})
}

func (b *builder) imm(code arch.OpCode, t, x arch.Temp, imm int) {
	b.add(arch.Op{Code: code, A: t, B: x, Imm: int64(imm)})
}

func (b *builder) access(code arch.OpCode, size uint8, t, base arch.Temp, off int) {
	b.add(arch.Op{Code: code, Size: size, A: t, B: base, Imm: int64(off)})
}

func (b *builder) load(t, base arch.Temp, off int)  { b.access(arch.OpLoad, 8, t, base, off) }
func (b *builder) store(t, base arch.Temp, off int) { b.access(arch.OpStore, 8, t, base, off) }

// increment adds one to a word, not atomically, by way of scratch.
func (b *builder) increment(base arch.Temp, off int, scratch arch.Temp) {
	b.load(scratch, base, off)
	b.imm(arch.OpAddImm, scratch, scratch, 1)
	b.store(scratch, base, off)
}

// event stores an event, and any values, at off from slot. Its time is in scratch.
func (b *builder) event(job Job, slot arch.Temp, off int, scratch arch.Temp, highSP bool) {
	highAt, argAt, spAt := clockBits/8, 8, 12
	if b.emitter.Info().ByteOrder == binary.BigEndian {
		highAt, argAt, spAt = 0, spAt, argAt
	}
	b.store(scratch, slot, off)
	b.op(arch.OpArg, scratch)
	b.access(arch.OpStore, 4, scratch, slot, off+argAt)
	b.value(scratch, Value{Reg: b.emitter.ABI().SP})
	b.access(arch.OpStore, 4, scratch, slot, off+spAt)
	if highSP {
		b.imm(arch.OpShiftRight, scratch, scratch, 32)
		b.access(arch.OpStore, 2, scratch, slot, off+highAt)
	}
	if job.Kind != Record {
		return
	}
	b.constant(scratch, uint64(len(job.Values)))
	b.store(scratch, slot, off+eventSize)
	for i, v := range job.Values {
		b.value(scratch, v)
		b.store(scratch, slot, off+eventSize+8+8*i)
	}
}

// size returns the bytes that the job's event takes.
func (job Job) size() int {
	if job.Kind == Record {
		return recordSize(len(job.Values))
	}
	return eventSize
}

// appendTo compiles the program to follow what r, which starts at an address,
// already has, and makes it the entry.
func (b *builder) appendTo(r *Routine, start uint64, env arch.Env) error {
	const cacheLine = 64
	for (start+uint64(len(r.Code)))%cacheLine != 0 {
		r.Code = append(r.Code, 0)
	}
	at := start + uint64(len(r.Code))
	compiled, err := b.emitter.Compile(at, b.program, env)
	if err != nil {
		return err
	}
	ranges := func(dst []arch.Range, sections [][2]label) []arch.Range {
		for _, s := range sections {
			dst = append(dst, arch.Range{Start: at + uint64(compiled.Labels[s[0]]), End: at + uint64(compiled.Labels[s[1]])})
		}
		return dst
	}
	r.Code, r.Entry = append(r.Code, compiled.Code...), at
	r.Critical, r.Waiting = ranges(r.Critical, b.critical), ranges(r.Waiting, b.waiting)
	return nil
}
