package archtest

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/ktext/ktext/arch"
)

func (c *checker) checkProber(b arch.Prober) {
	c.Guard("ABI", func() { c.checkABI(b) })
	c.Guard("AppendJump", func() { c.checkJump(b, "AppendJump", b.ABI().Jump, b.AppendJump) })
	if short, ok := b.(arch.ShortJumper); ok {
		c.Guard("AppendShortJump", func() { c.checkJump(b, "AppendShortJump", short.ShortJump(), short.AppendShortJump) })
	}
	for _, insn := range c.Insns {
		c.Guard(fmt.Sprintf("instruction [% x]", insn), func() { c.checkInsn(b, insn) })
	}
}

func (c *checker) checkABI(b arch.Prober) {
	abi := b.ABI()
	if len(abi.Regs) > arch.MaxRegs {
		c.Addf("ABI: %d registers are more than MaxRegs", len(abi.Regs))
	}
	for i, r := range abi.Regs {
		if len(r.Names) == 0 {
			c.Addf("ABI: register %d has no name", i)
			return
		}
		for _, o := range abi.Regs[:i] {
			if r.GDB >= 0 && r.GDB == o.GDB || r.DWARF >= 0 && r.DWARF == o.DWARF || r.Ptrace >= 0 && r.Ptrace == o.Ptrace {
				c.Addf("ABI: %s and %s share a GDB, DWARF or ptrace number; use -1 for none", o.Names[0], r.Names[0])
			}
			if slices.ContainsFunc(r.Names, func(name string) bool { return slices.Contains(o.Names, name) }) {
				c.Addf("ABI: the registers %v and %v share a name", o.Names, r.Names)
			}
		}
	}
	roles := []arch.Reg{abi.PC, abi.SP}
	for _, r := range []arch.Reg{abi.Link, abi.TOC, abi.Callee} {
		if r != arch.NoReg {
			roles = append(roles, r)
		}
	}
	roles = append(roles, abi.Args...)
	slices.Sort(roles)
	if n := len(roles); int(roles[n-1]) >= len(abi.Regs) || len(slices.Compact(roles)) != n {
		c.Addf("ABI: PC, SP, Link, TOC, Callee and Args must be different registers; one that does not exist is arch.NoReg, not zero")
	}
	if in, ok := b.Decode(abi.Trap, userBase); !ok || in.Flow != arch.Halt || int(in.Len) != len(abi.Trap) {
		c.Addf("ABI: Trap, %s, must decode as one instruction whose flow is Halt", c.show(userBase, abi.Trap))
	}
	if in, ok := b.Decode(abi.System.Insn, userBase); !ok || !in.Is(arch.SystemCall) {
		c.Addf("ABI: System.Insn, %s, must decode with the trait SystemCall", c.show(userBase, abi.System.Insn))
	}
}

func (c *checker) checkJump(b arch.Prober, name string, jump arch.Branch, add func(dst []byte, at, to uint64) ([]byte, error)) {
	align := int64(b.Info().Align)
	reach := int64(jump.Reach) &^ (align - 1)
	distances := []int64{0, 16, -16, reach, -reach}
	for d := align; d <= 16; d += align {
		distances = append(distances, reach+d, -reach-d)
	}
	for _, d := range append(distances, 2*reach, -3*reach) {
		to := uint64(userBase + d)
		code, err := c.appended(name, func(dst []byte) ([]byte, error) { return add(dst, userBase, to) })
		if err != nil {
			if -reach <= d && d <= reach || !errors.Is(err, arch.ErrReach) {
				c.Addf("%s by %+#x fails with %q; the declared reach is %#x, and beyond it the error is arch.ErrReach", name, d, err.Error(), jump.Reach)
			}
			continue
		}
		in, ok := b.Decode(code, userBase)
		if c.Branch != nil {
			in.Target, ok = c.Branch(arch.Code{Addr: userBase, Bytes: code}, userBase)
		}
		if !ok || len(code) != jump.Len || in.Flow != arch.Jump || in.Target != to {
			c.Addf("%s by %+#x gives %s, which is not a jump of %d bytes to there", name, d, c.show(userBase, code), jump.Len)
		}
	}
}

func (c *checker) checkInsn(b arch.Prober, insn []byte) {
	what := c.show(userBase, insn)
	in, ok := b.Decode(insn, userBase)
	if !ok || int(in.Len) != len(insn) || in.Addr != userBase {
		c.Addf("Decode of %s gives %+v (understood: %t); the length is %d", what, in, ok, len(insn))
		return
	}
	if allocates(func() { b.Decode(insn, userBase) }) {
		c.Addf("Decode of %s allocates", what)
	}
	for n := range insn {
		if short, ok := b.Decode(insn[:n:n], userBase); ok && int(short.Len) > n {
			c.Addf("Decode finds an instruction of %d bytes in the first %d of %s", short.Len, n, what)
		}
	}
	for _, at := range []uint64{userBase + 0x3000, userBase - 0x45_6780, userBase + 1<<35} {
		_, err := c.appended("AppendMoved", func(dst []byte) ([]byte, error) { return b.AppendMoved(dst, at, insn, in) })
		if err != nil && at == userBase+0x3000 {
			c.Addf("AppendMoved cannot move %s by 12 KiB: %w", what, err)
		}
		c.Add("moved "+what, c.checkMove(b, arch.Code{Addr: userBase, Bytes: insn}, at))
	}
}

// checkMove moves the first instruction of text to at, and looks for the same
// operation with the same absolute targets.
func (p *Port) checkMove(b arch.Prober, text arch.Code, at uint64) error {
	in, ok := b.Decode(text.Bytes, text.Addr)
	if !ok {
		return nil
	}
	if in.Len == 0 || int(in.Len) > len(text.Bytes) {
		return fmt.Errorf("the length that Decode gives for [% x] is %d", text.Bytes, in.Len)
	}
	text.Bytes = text.Bytes[:in.Len]
	code, err := b.AppendMoved(nil, at, text.Bytes, in)
	if errors.Is(err, arch.ErrImmovable) || errors.Is(err, arch.ErrReach) || errors.Is(err, arch.ErrAlign) {
		return nil
	}
	fault := func(format string, args ...any) error {
		return fmt.Errorf("relocation of %s from %#x to %#x gives %s: %s", p.show(text.Addr, text.Bytes), text.Addr, at, p.show(at, code), fmt.Sprintf(format, args...))
	}
	if err != nil {
		return fault("the error is %q, not ErrImmovable or ErrReach", err)
	}
	direct := (in.Flow == arch.Jump || in.Flow == arch.Call) && !in.Is(arch.Indirect)
	if direct && p.Branch != nil {
		if to, ok := p.Branch(text, text.Addr); ok && to != in.Target {
			return fault("Decode says that the original goes to %#x, but it goes to %#x", in.Target, to)
		}
	}
	moved := arch.Code{Addr: at, Bytes: code}
	if direct && moved.From(in.Target) != nil {
		return nil // no copy is ever put on top of the original's target
	}
	insns, exits, ok := walk(b, moved)
	switch {
	case !ok:
		return fault("it does not decode")
	case in.Flow == arch.Next && in.Ref == 0 && len(insns) == 1 && len(code) == int(in.Len) && insns[0].Ref == 0 && !bytes.Equal(code, text.Bytes):
		return fault("an instruction that does not depend on its address has become another")
	case in.Flow == arch.Next && !slices.Contains(exits, moved.End()):
		return fault("it no longer falls through")
	case len(insns) == 1 && len(code) == int(in.Len) && in.Ref != 0 && insns[0].Ref != 0 && insns[0].Ref != in.Ref:
		return fault("it refers to %#x, not %#x", insns[0].Ref, in.Ref)
	}
	for _, to := range exits {
		if to != moved.End() && to != in.End() && (!direct || to != in.Target) {
			return fault("it goes to %#x, where the original does not", to)
		}
	}
	computed := slices.ContainsFunc(insns, func(m arch.Insn) bool { return m.Is(arch.Indirect) || m.Flow == arch.Return })
	inside := in.Target-at <= uint64(len(code))
	if direct && !computed && !inside && in.Target != in.End() && !slices.Contains(exits, in.Target) {
		return fault("it never goes to %#x", in.Target)
	}
	return nil
}

// walk returns the instructions of code that can run, which leaves out any
// data, and the addresses outside it to which they lead directly.
func walk(b arch.Prober, code arch.Code) (insns []arch.Insn, exits []uint64, ok bool) {
	for todo := []uint64{code.Addr}; len(todo) > 0; todo = todo[1:] {
		pc := todo[0]
		if code.From(pc) == nil {
			exits = append(exits, pc)
			continue
		}
		if slices.ContainsFunc(insns, func(in arch.Insn) bool { return in.Addr == pc }) {
			continue
		}
		in, ok := b.Decode(code.From(pc), pc)
		if !ok || in.Len == 0 {
			return nil, nil, false
		}
		insns = append(insns, in)
		direct := (in.Flow == arch.Jump || in.Flow == arch.Call) && !in.Is(arch.Indirect)
		if direct {
			todo = append(todo, in.Target)
		}
		// A call within the code only learns its own address, and may skip data.
		if in.FallsThrough() && (in.Flow != arch.Call || !direct || code.From(in.Target) == nil || in.Is(arch.Conditional)) {
			todo = append(todo, in.End())
		}
	}
	return insns, exits, true
}

func (c *checker) checkEmitter(b arch.Emitter) {
	program := arch.Program{
		{Code: arch.OpLabel}, {Code: arch.OpArg}, {Code: arch.OpIfZero, Label: 1},
		{Code: arch.OpGoto}, {Code: arch.OpLabel, Label: 1}, {Code: arch.OpReturn},
	}
	for _, env := range []arch.Env{{}, {NoRedZone: true}, {Kernel: true}} {
		r, err := b.Compile(userBase, program, env)
		if err != nil {
			c.Addf("Compile with %+v fails for a small loop: %w", env, err)
			continue
		}
		if len(r.Labels) < 2 || r.Labels[0] < 0 || r.Labels[0] >= r.Labels[1] || r.Labels[1] >= len(r.Code) {
			c.Addf("Compile gives the labels %v in %d bytes; each must be an offset in Code", r.Labels, len(r.Code))
		}
		if _, err := c.appended("AppendInvoke", func(dst []byte) ([]byte, error) {
			return b.AppendInvoke(dst, userBase+0x1000, userBase, 1<<31-1, env)
		}); err != nil {
			c.Addf("AppendInvoke with %+v fails: %w", env, err)
		}
		_, _ = c.appended("AppendLeave", func(dst []byte) ([]byte, error) { return b.AppendLeave(dst, 0, env), nil })
	}
}
