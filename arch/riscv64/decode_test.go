package riscv64_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/riscv64"
	"github.com/ktext/ktext/internal/objdump"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/image"
)

var (
	backend riscv64.Backend
	tools   = testenv.RISCV64
)

// classOf returns what a line of objdump says of an instruction.
func classOf(text string) (arch.Flow, arch.Traits) {
	switch name, _, _ := strings.Cut(text, " "); {
	case name == "j":
		return arch.Jump, 0
	case name == "jal":
		return arch.Call, 0
	case name == "jr":
		return arch.Jump, arch.Indirect
	case name == "jalr":
		return arch.Call, arch.Indirect
	case name == "ret":
		return arch.Return, 0
	case name[0] == 'b':
		return arch.Jump, arch.Conditional
	case name == "ebreak", name == "unimp":
		return arch.Halt, arch.Filler
	case name == "nop":
		return arch.Next, arch.Nop | arch.Filler
	case name == "ecall":
		return arch.Next, arch.SystemCall
	case strings.HasPrefix(name, "lr."):
		return arch.Next, arch.Reserve
	case strings.HasPrefix(name, "sc."):
		return arch.Next, arch.Release
	}
	return arch.Next, 0
}

func TestLibcAgreesWithObjdump(t *testing.T) {
	libc := testenv.File(t, tools.Root()+"/lib/libc.so.6", "libc6-riscv64-cross")
	text := objdump.Text(t, libc)
	var before arch.Insn
	count, pairs, faults := 0, 0, 0
	objdump.Each(t, tools, libc, func(l objdump.Line) {
		i := slices.IndexFunc(text, func(c arch.Code) bool { return c.From(l.Addr) != nil })
		if !l.Understood() || i < 0 || faults > 20 {
			return
		}
		code := text[i].From(l.Addr)
		in, _ := backend.Decode(code[:l.Len], l.Addr)
		flow, traits := classOf(l.Text)
		direct := flow != arch.Next && traits&arch.Indirect == 0
		ok := int(in.Len) == l.Len && in.Flow == flow && in.Traits == traits && (!direct || in.Target == l.Target)

		// objdump gives a pair's address on its second line.
		if address := max(before.Ref, before.Target); before.Addr+4 == l.Addr && address != 0 && l.Target != 0 {
			ok, pairs = ok && address == l.Target, pairs+1
		}
		if before = (arch.Insn{}); strings.HasPrefix(l.Text, "auipc") {
			before, _ = backend.Decode(code, l.Addr)
		}

		_, err := backend.AppendMoved(nil, l.Addr+64, code, in)
		stays := flow == arch.Halt || in.Is(arch.Reserve|arch.Release) || strings.Contains(l.Text, "(ra)") && flow == arch.Call
		if count++; !ok || errors.Is(err, arch.ErrImmovable) != stays {
			faults++
			t.Errorf("%#x: objdump has %q, and we have %+x; moving it gives %v", l.Addr, l.Text, in, err)
		}
	})
	if t.Logf("%d instructions, %d pairs", count, pairs); count < 100_000 || pairs < 1000 {
		t.Error("too few were compared")
	}
}

const switches = `
int (*next)(int);
int pick(int x, int y) {
	switch (x) {
	case 0: asm volatile("case0:"); return y + 1;
	case 1: asm volatile("case1:"); return y * y;
	case 2: asm volatile("case2:"); return y ^ 9;
	case 3: asm volatile("case3:"); return y << 3;
	case 4: asm volatile("case4:"); return -y;
	case 5: asm volatile("case5:"); return y / 7;
	}
	return 0;
}
int pass(int x) { return next(x + 1); }
int thread(int x) {
	static void *labels[] = {&&even, &&odd};
	goto *labels[x & 1];
even:	return next(1) + 1;
odd:	return next(2) + 2;
}
int main(void) { return 0; }
`

func TestJumpTargets(t *testing.T) {
	source := filepath.Join(t.TempDir(), "switches.c")
	if err := os.WriteFile(source, []byte(switches), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, flags := range []string{"-O2", "-O0", "-O2 -fno-pie -no-pie", "-O2 -march=rv64g"} {
		t.Run(flags, func(t *testing.T) {
			file, err := image.Open(tools.Build(t, "switches", append(strings.Fields(flags), source)...))
			if err != nil {
				t.Fatal(err)
			}
			defer file.Close()
			var cases []uint64
			for _, n := range "012345" {
				cases = append(cases, file.Lookup("case" + string(n))[0].Addr)
			}
			got, ok := jumpTargets(t, file, "pick")
			if !ok || len(got) > len(cases)+1 || slices.ContainsFunc(cases, func(c uint64) bool { return !slices.Contains(got, c) }) {
				t.Errorf("the switch goes to %x (%t), want %x", got, ok, cases)
			}
			if _, ok := jumpTargets(t, file, "thread"); ok {
				t.Error("a computed goto seems to be understood")
			}
			if flags == "-O0" {
				return // it makes no tail calls
			}
			if got, ok := jumpTargets(t, file, "pass"); !ok || len(got) != 0 {
				t.Errorf("the tail call goes to %x (%t)", got, ok)
			}
		})
	}
}

// jumpTargets asks about the first indirect jump of a function.
func jumpTargets(t *testing.T, file *image.File, name string) ([]uint64, bool) {
	read := func(addr uint64) []byte {
		if code := target.BytesAt(file.Text(), addr); code != nil {
			return code
		}
		return target.BytesAt(file.Data(), addr)
	}
	fn := file.FuncAt(file.Lookup(name)[0].Addr)
	var insns []arch.Insn
	for addr := fn.Start; addr < fn.End; addr = insns[len(insns)-1].End() {
		in, ok := backend.Decode(read(addr), addr)
		if !ok {
			t.Fatalf("%s does not decode at %#x", name, addr)
		}
		insns = append(insns, in)
	}
	i := slices.IndexFunc(insns, func(in arch.Insn) bool { return in.Flow == arch.Jump && in.Is(arch.Indirect) })
	if i < 0 {
		t.Fatalf("%s has no indirect jump", name)
	}
	return backend.JumpTargets(nil, insns, i, read)
}

// FuzzJumpTargets takes the bytes for a function, and for its tables too.
func FuzzJumpTargets(f *testing.F) {
	f.Add([]byte("\x17\x07\x00\x00\x13\x07\x07\x00\xb3\x07\xe5\x00\x9c\x43\xba\x97\x82\x87"))
	f.Fuzz(func(_ *testing.T, code []byte) {
		text := arch.Code{Addr: 0x1000, Bytes: code[:min(len(code), 256)]}
		var insns []arch.Insn
		for in, ok := backend.Decode(text.Bytes, text.Addr); ok; in, ok = backend.Decode(text.From(in.End()), in.End()) {
			insns = append(insns, in)
		}
		backend.JumpTargets(nil, insns, len(insns)-1, text.From)
	})
}
