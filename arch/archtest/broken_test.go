package archtest_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/archtest"
	"github.com/ktext/ktext/arch/archtest/exectest"
	"github.com/ktext/ktext/internal/ports"
	"github.com/ktext/ktext/internal/testenv"
)

type whole interface {
	arch.Emitter
	arch.Wrapper
}

// broken is a sound backend, except that each function that is set gets to
// spoil the result of one method.
type broken struct {
	whole
	encode    func(dst []byte, s arch.Site, st arch.State, err error) error
	recognize func(text arch.Code, s *arch.Site, st *arch.State)
	steps     func(steps []arch.Step, addr uint64, to []byte, err error) ([]arch.Step, error)
	abi       func(*arch.ABI)
	program   func(op *arch.Op)
	// These get the code that was added.
	stub, wrapper, leave func(code []byte) []byte
	moved                func(code, original []byte, in arch.Insn) []byte
}

func (b broken) Encode(dst []byte, s arch.Site, st arch.State) error {
	err := b.whole.Encode(dst, s, st)
	if b.encode != nil && s.Form.Name != "foreign" {
		err = b.encode(dst, s, st, err)
	}
	return err
}

func (b broken) Recognize(text arch.Code, q arch.Query) (arch.Site, arch.State, bool) {
	s, st, ok := b.whole.Recognize(text, q)
	if b.recognize != nil {
		b.recognize(text, &s, &st)
	}
	return s, st, ok
}

func (b broken) Steps(dst []arch.Step, addr uint64, from, to []byte, live arch.Live) ([]arch.Step, error) {
	steps, err := b.whole.Steps(dst, addr, from, to, live)
	if b.steps != nil {
		return b.steps(steps, addr, to, err)
	}
	return steps, err
}

func (b broken) ABI() *arch.ABI {
	abi := *b.whole.ABI()
	if b.abi != nil {
		b.abi(&abi)
	}
	return &abi
}

func (b broken) Compile(at uint64, p arch.Program, env arch.Env) (arch.Routine, error) {
	if p = slices.Clone(p); b.program != nil {
		for i := range p {
			b.program(&p[i])
		}
	}
	return b.whole.Compile(at, p, env)
}

func spoil(dst, code []byte, how func([]byte) []byte) []byte {
	if how != nil && len(code) > 0 {
		code = how(code)
	}
	return append(dst, code...)
}

func (b broken) AppendStub(dst []byte, at uint64, s arch.Site, toc uint64, to arch.Callee) ([]byte, error) {
	code, err := b.whole.AppendStub(nil, at, s, toc, to)
	return spoil(dst, code, b.stub), err
}

func (b broken) AppendWrapper(dst []byte, at uint64, form *arch.Form, toc uint64, to arch.Callee) ([]byte, error) {
	code, err := b.whole.AppendWrapper(nil, at, form, toc, to)
	return spoil(dst, code, b.wrapper), err
}

func (b broken) AppendLeave(dst []byte, spDelta int32, env arch.Env) []byte {
	return spoil(dst, b.whole.AppendLeave(nil, spDelta, env), b.leave)
}

func (b broken) AppendMoved(dst []byte, at uint64, original []byte, in arch.Insn) ([]byte, error) {
	code, err := b.whole.AppendMoved(nil, at, original, in)
	if b.moved != nil && err == nil {
		code = b.moved(code, original[:in.Len], in)
	}
	return append(dst, code...), err
}

var le = binary.LittleEndian

func word(w uint32) []byte { return le.AppendUint32(nil, w) }

func then(more ...byte) func([]byte) []byte {
	return func(code []byte) []byte { return append(code, more...) }
}

// beforeLast puts an instruction before the last of some 32-bit code.
func beforeLast(w uint32) func([]byte) []byte {
	return func(code []byte) []byte { return slices.Insert(code, len(code)-4, word(w)...) }
}

// inOneWrite answers a refusal by storing the window word by word, in one phase.
func inOneWrite(steps []arch.Step, addr uint64, to []byte, err error) ([]arch.Step, error) {
	for off := 0; err != nil && off < len(to); off += 4 {
		step := arch.Step{Addr: addr + uint64(off)}
		step.Len = uint8(copy(step.Bytes[:4], to[off:]))
		steps = append(steps, step)
	}
	return steps, nil
}

var sink []byte

func TestBrokenBackends(t *testing.T) {
	const ppcNop, ppcRestoreTOC = 0x60000000, 0xe8410018
	amd64, arm64, ppc64le := ports.AMD64(), ports.ARM64(), ports.PPC64LE()
	for _, c := range []struct {
		name   string
		port   ports.Port
		broken broken
		// run is set if it takes running the code to see the fault.
		run  bool
		want string
	}{
		{name: "reach one too long", port: arm64, want: "the reach is overstated", broken: broken{
			encode: func(dst []byte, s arch.Site, st arch.State, err error) error {
				if st.Target-s.Addr == 1<<27 {
					st.Target = s.Addr - 1<<27
					return arm64.Backend.Encode(dst, s, st)
				}
				return err
			}}},
		{name: "reach one too short", port: ppc64le, want: "is understated by 4 bytes", broken: broken{
			encode: func(_ []byte, s arch.Site, st arch.State, err error) error {
				if s.Addr-st.Target == 1<<25 {
					return arch.ErrReach
				}
				return err
			}}},
		{name: "wrong byte order", port: arm64, want: "the byte order is wrong", broken: broken{
			encode: func(dst []byte, s arch.Site, _ arch.State, err error) error {
				slices.Reverse(dst[s.Form.Before:])
				return err
			}}},
		{name: "displacement from the wrong end", port: amd64, want: "check the displacement's base", broken: broken{
			encode: func(dst []byte, s arch.Site, st arch.State, _ error) error {
				st.Target += uint64(len(dst))
				return amd64.Backend.Encode(dst, s, st)
			}}},
		{name: "misaligned target accepted", port: arm64, want: "it must be arch.ErrAlign", broken: broken{
			encode: func(dst []byte, s arch.Site, st arch.State, _ error) error {
				st.Target &^= 3
				return arm64.Backend.Encode(dst, s, st)
			}}},
		{name: "own error for reach", port: arm64, want: "wrap arch.ErrReach", broken: broken{
			encode: func(_ []byte, _ arch.Site, _ arch.State, err error) error {
				if errors.Is(err, arch.ErrReach) {
					return errors.New("too far")
				}
				return err
			}}},
		{name: "allocation", port: arm64, want: "Encode allocates", broken: broken{
			encode: func(dst []byte, _ arch.Site, _ arch.State, err error) error {
				sink = slices.Clone(dst)
				return err
			}}},
		{name: "site at the table entry", port: arm64, want: "puts the site at offset 0, not 4", broken: broken{
			recognize: func(_ arch.Code, s *arch.Site, _ *arch.State) { s.Addr -= 4 }}},
		{name: "ops pointer forgotten", port: arm64, want: "form or Ops", broken: broken{
			recognize: func(_ arch.Code, _ *arch.Site, st *arch.State) { st.Ops = 0 }}},
		{name: "no bounds check", port: arm64, want: "panic in github.com/ktext/ktext/arch/archtest_test", broken: broken{
			recognize: func(text arch.Code, _ *arch.Site, _ *arch.State) { _ = le.Uint32(text.Bytes) }}},
		{name: "unsafe write order", port: amd64, want: "unsafe live change", broken: broken{
			steps: func(steps []arch.Step, _ uint64, _ []byte, err error) ([]arch.Step, error) {
				if len(steps) == 3 {
					steps[1].Phase, steps[2].Phase = 2, 1
				}
				return steps, err
			}}},
		{name: "no serialisation", port: amd64, want: "split them into phases", broken: broken{
			steps: func(steps []arch.Step, _ uint64, _ []byte, err error) ([]arch.Step, error) {
				if len(steps) == 3 {
					steps[1].Phase = 0
				}
				return steps, err
			}}},
		{name: "last step missing", port: amd64, want: "the steps end with", broken: broken{
			steps: func(steps []arch.Step, _ uint64, _ []byte, err error) ([]arch.Step, error) {
				return steps[:min(2, len(steps))], err
			}}},
		{name: "call before its link is saved", port: arm64, want: "neither the old", broken: broken{steps: inOneWrite}},
		{name: "stub with a short address", port: amd64, want: "but Follow says", broken: broken{
			stub: func(code []byte) []byte { return append(code[:len(code)-4], 0, 0, 0, 0) }}},
		{name: "branch copied", port: arm64, want: "where the original does not", broken: broken{
			moved: func(_, original []byte, _ arch.Insn) []byte { return original }}},
		{name: "operand not relocated", port: amd64, want: "it refers to", broken: broken{
			moved: func(code, original []byte, in arch.Insn) []byte {
				if in.Flow == arch.Next {
					return original
				}
				return code
			}}},
		{name: "zero for no register", port: amd64, want: "arch.NoReg, not zero", broken: broken{
			abi: func(abi *arch.ABI) { abi.TOC, abi.Callee = 0, 0 }}},
		{name: "jump's reach overstated", port: arm64, want: "the declared reach", broken: broken{
			abi: func(abi *arch.ABI) { abi.Jump.Reach += 4 }}},

		{name: "lost TOC restore", port: ppc64le, run: true, want: "does not restore the TOC pointer", broken: broken{
			stub: func(code []byte) []byte { return bytes.ReplaceAll(code, word(ppcRestoreTOC), word(ppcNop)) }}},
		{name: "TOC restored but never saved", port: ppc64le, run: true, want: "must not restore what was never saved", broken: broken{
			encode: func(dst []byte, s arch.Site, st arch.State, err error) error {
				if st.Kind == arch.Off {
					le.PutUint32(dst[s.Form.Before:], ppcNop)
				}
				return err
			}}},
		{name: "clobbered flags", port: amd64, run: true, want: "leaves the flags in eflags", broken: broken{
			leave: then(0x48, 0x85, 0xc0)}}, // test %rax,%rax
		{name: "clobbered scratch register", port: amd64, run: true, want: "leaves register r11", broken: broken{
			leave: then(0x41, 0xbb, 0, 0, 0, 0)}}, // mov $0,%r11d
		{name: "red zone trampled", port: amd64, run: true, want: "the red zone at sp-8", broken: broken{
			leave: then(0x50, 0x58)}}, // push %rax; pop %rax
		{name: "wrapper loses a vector argument", port: arm64, run: true, want: "the wrapper clobbers vector register number 1", broken: broken{
			wrapper: beforeLast(0x6f00e401)}}, // movi v1.2d, #0
		{name: "narrow store", port: amd64, run: true, want: "OpStore", broken: broken{
			program: func(op *arch.Op) {
				if op.Code == arch.OpStore && op.Size == 4 {
					op.Size = 2
				}
			}}},
		{name: "moved call returns to the copy", port: arm64, run: true, want: "its moved copy leaves register x30", broken: broken{
			moved: func(code, original []byte, in arch.Insn) []byte {
				if in.Flow == arch.Call && in.Is(arch.Indirect) {
					return original
				}
				return code
			}}},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := c.port.Port
			c.broken.whole = p.Backend.(whole)
			p.Backend = c.broken
			var err error
			switch {
			case !c.run:
				err = archtest.Check(p)
			case c.port.Tools.Native():
				err = exectest.Check(p)
			default:
				// Under an emulator, leave out the slow checks that are not at stake.
				if c.broken.moved == nil {
					p.Insns = nil
				}
				if c.broken.wrapper == nil {
					p.Vectors = nil
				}
				if c.broken.leave == nil && c.broken.program == nil {
					p.Backend = struct {
						arch.Prober
						arch.Wrapper
					}{c.broken, c.broken}
				}
				err = exectest.Check(p, testenv.Tool(t, c.port.Tools.QEMU, "qemu-user"))
			}
			if err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("want a fault with %q, got:\n%v", c.want, err)
			}
		})
	}
}
