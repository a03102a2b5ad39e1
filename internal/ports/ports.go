// Package ports describes ktext's own backends to package archtest. Its samples
// are written after what GCC and Clang emit, and its decoders are x/arch's.
package ports

import (
	"encoding/binary"
	"encoding/hex"
	"strconv"
	"strings"

	"github.com/ktext/ktext/arch/archtest"
	"github.com/ktext/ktext/internal/testenv"
)

// Port is a backend's description, and the tools that run its code.
type Port struct {
	archtest.Port
	Tools testenv.Toolchain
}

// All returns a port for each backend.
func All() []Port { return []Port{AMD64(), ARM64(), PPC64LE(), PPC64(), RISCV64()} }

// profiler is the offset at which samples find their profiler.
const profiler = 0x2000

// unhex returns the bytes that s spells, with any spaces.
func unhex(s string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

func words(order binary.AppendByteOrder, ws ...uint32) (b []byte) {
	for _, w := range ws {
		b = order.AppendUint32(b, w)
	}
	return b
}

func eachWord(order binary.AppendByteOrder, ws ...uint32) (insns [][]byte) {
	for _, w := range ws {
		insns = append(insns, words(order, w))
	}
	return insns
}

// numbered returns the names from prefix+first to prefix+last.
func numbered(prefix string, first, last int) (names []string) {
	for i := first; i <= last; i++ {
		names = append(names, prefix+strconv.Itoa(i))
	}
	return names
}
