package x86_test

import (
	"strings"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/x86"
	"github.com/ktext/ktext/internal/objdump"
	"github.com/ktext/ktext/internal/testenv"
)

const libDir = "/usr/lib/x86_64-linux-gnu/"

// notOurFault excuses the places where objdump does not show what a CPU does.
func notOurFault(l objdump.Line, in arch.Insn) bool {
	last := l.Text[strings.LastIndexByte(l.Text, ' ')+1:]
	switch {
	case strings.HasPrefix(last, "rex"): // a prefix that has no effect gets a line of its own
		return true
	case int(in.Len) < l.Len && strings.HasPrefix(l.Text, "f"): // fwait is joined to what follows
		return in.Len == 1
	}
	return false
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
