package x86_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/x86"
	"github.com/ktext/ktext/internal/objdump"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/internal/testkernel"
)

const libDir = "/usr/lib/x86_64-linux-gnu/"

// notOurFault excuses the places where objdump does not show what a CPU does.
// All but fwait occur only in the data that libcrypto keeps among its code.
func notOurFault(l objdump.Line, in arch.Insn) bool {
	last := l.Text[strings.LastIndexByte(l.Text, ' ')+1:]
	switch {
	case strings.HasPrefix(last, "rex"): // a prefix that has no effect gets a line of its own
		return true
	case in.Len == 1: // fwait is joined to what follows
		return regexp.MustCompile(`(^| )f`).MatchString(l.Text)
	case in.Len == 0: // REX before VEX is undefined, and makers disagree on jmpw
		return regexp.MustCompile(`^(rex\S* v|jmpw|callw)`).MatchString(l.Text)
	}
	return int(in.Len) == l.Len && strings.Contains(l.Text, "%eip") && in.Ref == uint64(uint32(l.Target))
}

func TestDecodeAgreesWithObjdump(t *testing.T) {
	for name, pkg := range map[string]string{"libc.so.6": "libc6", "libm.so.6": "libc6", "libcrypto.so.3": "libssl3"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path := testenv.File(t, libDir+name, pkg+":amd64")
			t.Log(objdump.Compare(t, x86.Backend{}, testenv.AMD64, path, notOurFault), "instructions agree")
		})
	}
}

func TestDecodeAgreesWithObjdumpOnLinux(t *testing.T) {
	if !testenv.Full() {
		t.Skip("takes a while: set KTEXT_FULL")
	}
	for _, k := range testkernel.Wanted() {
		if k.Toolchain() == testenv.AMD64 {
			t.Run(k.String(), func(t *testing.T) {
				t.Log(objdump.Compare(t, x86.Backend{}, testenv.AMD64, k.Vmlinux(t), notOurFault), "instructions agree")
			})
		}
	}
}
