package arm64

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/objdump"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/internal/testkernel"
	"github.com/ktext/ktext/target"
)

// kinds gives the class of each mnemonic. Any other is a plain instruction.
var kinds = []struct {
	mnemonic string
	flow     arch.Flow
	traits   arch.Traits
}{
	{`b|bc?\.(al|nv)`, arch.Jump, 0},
	{`bc?\..*|[ct]bn?z`, arch.Jump, arch.Conditional},
	{`br|bra[ab]z?`, arch.Jump, arch.Indirect},
	{`bl`, arch.Call, 0},
	{`blr|blra[ab]z?`, arch.Call, arch.Indirect},
	{`ret|reta[ab]`, arch.Return, 0},
	{`brk|hlt|udf|eret|ereta[ab]|drps`, arch.Halt, 0},
	{`nop`, arch.Next, arch.Nop},
	{`bti`, arch.Next, arch.Landing | arch.Nop},
	{`paci[ab]sp`, arch.Next, arch.Landing},
	{`svc`, arch.Next, arch.SystemCall},
	{`lda?x(r[bh]?|p)`, arch.Next, arch.Reserve},
	{`stl?x(r[bh]?|p)|clrex`, arch.Next, arch.Release},
}

func kindOf(mnemonic string) (arch.Flow, arch.Traits) {
	for _, k := range kinds {
		if regexp.MustCompile("^(" + k.mnemonic + ")$").MatchString(mnemonic) {
			return k.flow, k.traits
		}
	}
	return arch.Next, 0
}

// compareWithObjdump checks the class and target of each instruction of a file,
// and that moving it keeps its target. It returns how often each mnemonic that
// is neither a trap nor exclusive could not be moved.
func compareWithObjdump(t *testing.T, path string) map[string]int {
	text := objdump.Text(t, path)
	known, refused := map[string]arch.Insn{}, map[string]int{}
	var total, wrong int
	objdump.Each(t, testenv.ARM64, path, func(l objdump.Line) {
		if !l.Understood() {
			return
		}
		mnemonic, _, _ := strings.Cut(l.Text, " ")
		want, ok := known[mnemonic]
		if !ok {
			want.Flow, want.Traits = kindOf(mnemonic)
			known[mnemonic] = want
		}
		code := target.BytesAt(text, l.Addr)
		in, _ := Backend{}.Decode(code, l.Addr)
		good := in.Flow == want.Flow && in.Traits&^arch.Filler == want.Traits && in.Target|in.Ref == l.Target

		at := l.Addr + 0x1000
		moved, err := Backend{}.AppendMoved(nil, at, code, in)
		switch {
		case errors.Is(err, arch.ErrImmovable):
			if in.Flow != arch.Halt && !in.Is(arch.Reserve|arch.Release) {
				refused[mnemonic]++
			}
		case err != nil:
			good = good && errors.Is(err, arch.ErrReach) && !imm26.reaches(at+8, l.Target)
		case in.Target != 0:
			all := decodeAll(arch.Code{Addr: at, Bytes: moved})
			good = good && all[len(all)-1].Target == l.Target
		case in.Ref == 0 && in.Flow != arch.Call:
			good = good && string(moved) == string(code[:4])
		}
		if total++; !good {
			if wrong++; wrong <= 10 {
				t.Errorf("%#x: %s: decoded as %+v, moved as %x, %v", l.Addr, l.Text, in, moved, err)
			}
		}
	})
	if total < 10000 {
		t.Errorf("only %d instructions were compared", total)
	}
	t.Logf("%d instructions, %d wrong; refused: %v", total, wrong, refused)
	return refused
}

func checkRefused(t *testing.T, refused map[string]int, allowed string) {
	t.Helper()
	for mnemonic, n := range refused {
		if !regexp.MustCompile("^(" + allowed + ")$").MatchString(mnemonic) {
			t.Errorf("%s cannot be moved, %d times", mnemonic, n)
		}
	}
}

func libc(tb testing.TB) string {
	dir := testenv.ARM64.Root() + "/lib"
	if testenv.ARM64.Native() {
		dir += "/" + testenv.ARM64.Triple
	}
	return testenv.File(tb, filepath.Join(dir, "libc.so.6"), "libc6-arm64-cross")
}

func TestLibcAgreesWithObjdump(t *testing.T) {
	checkRefused(t, compareWithObjdump(t, libc(t)), `cpy.*|set[pme]`)
}

func TestKernelAgreesWithObjdump(t *testing.T) {
	if !testenv.Full() {
		t.Skip("set KTEXT_FULL to disassemble a whole kernel")
	}
	vmlinux := testkernel.Kernel{Arch: "arm64", Series: "6.12"}.Vmlinux(t)
	checkRefused(t, compareWithObjdump(t, vmlinux), `hvc|smc`)
}

// Random words reach the encodings that compilers seldom use.
func TestRandomWordsAgreeWithObjdump(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	source := []byte(".globl _start\n_start:\n")
	for i := range 60000 {
		w := random.Uint32()
		switch i % 4 {
		case 0: // branches to registers, with their many fixed bits
			w = 0xd61f0000 | w&0x01e00fff
		case 1: // exceptions, hints and system instructions
			w = 0xd4000000 | w&0x013fffff
		}
		source = append(strconv.AppendUint(append(source, ".inst "...), uint64(w), 10), '\n')
	}
	path := filepath.Join(t.TempDir(), "words.s")
	if err := os.WriteFile(path, source, 0o600); err != nil {
		t.Fatal(err)
	}
	compareWithObjdump(t, testenv.ARM64.Build(t, "words", "-nostdlib", "-static", "-Wl,-Ttext=0x200000000", path))
}

func BenchmarkDecode(b *testing.B) {
	var text arch.Code
	for _, run := range objdump.Text(b, libc(b)) {
		if len(run.Bytes) > len(text.Bytes) {
			text = run
		}
	}
	var p arch.Prober = Backend{}
	for off := 0; b.Loop(); off += 4 {
		if off >= len(text.Bytes) {
			off = 0
		}
		p.Decode(text.Bytes[off:], text.Addr+uint64(off))
	}
}

func FuzzInstruction(f *testing.F) {
	for _, w := range []uint32{0, nop, saveLink, opBL | 1, opADRP, loadNext, opBLR | lr<<5} {
		f.Add(w, uint64(base), uint64(1<<40))
	}
	f.Fuzz(func(t *testing.T, w uint32, addr, at uint64) {
		code := le.AppendUint32(nil, w)
		if text, n := (Backend{}).Disassemble(code, addr); text == "" || n != 4 {
			t.Errorf("disassembled as %q, %d", text, n)
		}
		moved, err := Backend{}.AppendMoved(nil, at, code, arch.Insn{Addr: addr})
		if (err == nil) != (len(moved) > 0) || len(moved)%4 != 0 {
			t.Errorf("moved as %x, %v", moved, err)
		}
	})
}
