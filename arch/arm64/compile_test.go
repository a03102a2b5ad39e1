package arm64

import (
	"testing"

	"github.com/ktext/ktext/arch"
)

func TestInvokeAndLeave(t *testing.T) {
	got, err := Backend{}.AppendInvoke(nil, base, base+0x100, 7, arch.Env{})
	got = Backend{}.AppendLeave(got, -0x1010, arch.Env{})
	checkCode(t, "stub", got, err, `
			a9bd47f0 stp x16, x17, [sp, -48]!
			f9000bfe str x30, [sp, 16]
			d28000f1 mov x17, 7
			9400003d bl .+0xf4
			f9400bfe ldr x30, [sp, 16]
			a8c347f0 ldp x16, x17, [sp], 48
			d14007ff sub sp, sp, 0x1000
			d10043ff sub sp, sp, 0x10
		`, nil)
}

// An emulator on a strongly ordered host shows neither a missing barrier nor
// what only a kernel may do, so those are pinned here.
func TestCompile(t *testing.T) {
	for _, tt := range []struct {
		name string
		env  arch.Env
		p    arch.Program
		want string
	}{
		{"ordering", arch.Env{}, arch.Program{
			{Code: arch.OpLoadAcquire, A: 1, Size: 8},
			{Code: arch.OpLoadAcquire, A: 1, Size: 1, Imm: -3},
			{Code: arch.OpFence},
			{Code: arch.OpStoreRelease, A: 1, Size: 4, Imm: 0x12345},
			{Code: arch.OpReturn},
		}, `
			a9bf07e0 stp x0, x1, [sp, -16]!
			c8dffc01 ldar x1, [x0]
			d1000c10 sub x16, x0, 3
			08dffe01 ldarb w1, [x16]
			d5033bbf dmb ish
			d28468b0 mov x16, 0x2345
			f2a00030 movk x16, 1, lsl 16
			8b100010 add x16, x0, x16
			889ffe01 stlr w1, [x16]
			a8c107e0 ldp x0, x1, [sp], 16
			d65f03c0 ret
		`},
		{"kernel", arch.Env{Kernel: true}, arch.Program{
			{Code: arch.OpThread, A: 1},
			{Code: arch.OpClock},
			{Code: arch.OpReturn},
		}, `
			a9be07e0 stp x0, x1, [sp, -32]!
			d53b4230 mrs x16, daif
			f9000bf0 str x16, [sp, 16]
			d5034fdf msr daifset, 15
			d5384101 mrs x1, sp_el0
			d53be040 mrs x0, cntvct_el0
			f9400bf0 ldr x16, [sp, 16]
			d51b4230 msr daif, x16
			a8c207e0 ldp x0, x1, [sp], 32
			d65f03c0 ret
		`},
		{"immediates", arch.Env{}, arch.Program{
			{Code: arch.OpConst, Imm: -0x10001},
			{Code: arch.OpAnd, A: 1, Imm: 0xff0},
			{Code: arch.OpAnd, A: 1, Imm: ^0xff0},
			{Code: arch.OpAnd, A: 1, Imm: 5},
			{Code: arch.OpShiftLeft, A: 1, Imm: 5},
			{Code: arch.OpLoad, A: 1, Size: 2, Imm: 8190},
			{Code: arch.OpStore, A: 1, Size: 8, Imm: -256},
			{Code: arch.OpLoad, A: 1, Size: 4, Imm: 257},
			{Code: arch.OpChain, Imm: 1 << 40},
		}, `
			a9bf07e0 stp x0, x1, [sp, -16]!
			92a00020 movn x0, 1, lsl 16
			927c1c01 and x1, x0, 0xff0
			9274dc01 and x1, x0, ~0xff0
			d28000b0 mov x16, 5
			8a100001 and x1, x0, x16
			d37be801 lsl x1, x0, 5
			797ffc01 ldrh w1, [x0, 8190]
			f8100001 stur x1, [x0, -256]
			d2802030 mov x16, 257
			b8706801 ldr w1, [x0, x16]
			a8c107e0 ldp x0, x1, [sp], 16
			d2c02010 movz x16, 0x100, lsl 32
			d65f0200 ret x16
		`},
	} {
		r, err := Backend{}.Compile(base, tt.p, tt.env)
		checkCode(t, tt.name, r.Code, err, tt.want, nil)
	}
}

func TestCompileRefuses(t *testing.T) {
	end := arch.Op{Code: arch.OpReturn}
	for name, p := range map[string]arch.Program{
		"empty":             {},
		"no end":            {{Code: arch.OpFence}},
		"unknown operation": {{Code: 200}, end},
		"unknown temporary": {{Code: arch.OpAdd, C: arch.Temps}, end},
		"missing label":     {{Code: arch.OpGoto, Label: 3}},
		"repeated label":    {{Code: arch.OpLabel}, {Code: arch.OpLabel}, end},
		"odd size":          {{Code: arch.OpLoad, Size: 3}, end},
		"long shift":        {{Code: arch.OpShiftLeft, Imm: 64}, end},
		"getting the PC":    {{Code: arch.OpGet, Reg: abi.PC}, end},
		"setting the SP":    {{Code: arch.OpSet, Reg: abi.SP}, end},
	} {
		if _, err := (Backend{}).Compile(base, p, arch.Env{}); err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}
