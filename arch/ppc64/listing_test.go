package ppc64

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/ktext/ktext/arch"
)

// origin is where the tests' code stands, unless they say otherwise.
const origin = 0x10000

func eachABI(t *testing.T, f func(*testing.T, *Backend)) {
	for _, b := range []*Backend{ELFv2, ELFv1} {
		t.Run(b.info.Name, func(t *testing.T) { f(t, b) })
	}
}

// listing assembles words in hex, parted by semicolons. What follows a word is
// for the reader.
func (b *Backend) listing(text string) []byte {
	a := b.assemble(nil, 0)
	for item := range strings.SplitSeq(text, ";") {
		if fields := strings.Fields(item); len(fields) > 0 {
			w, err := strconv.ParseUint(fields[0], 16, 32)
			if err != nil {
				panic(err)
			}
			a.emit(uint32(w))
		}
	}
	return a.buf
}

func (b *Backend) text(listing string) arch.Code {
	return arch.Code{Addr: origin, Bytes: b.listing(listing)}
}

// check compares what a method returned with a listing, or with an error.
func (b *Backend) check(t *testing.T, got []byte, err error, want string, wantErr error) {
	t.Helper()
	if errors.Is(err, wantErr) && bytes.Equal(got, b.listing(want)) {
		return
	}
	var listing strings.Builder
	for ; len(got) >= 4; got = got[4:] {
		text, _ := b.Disassemble(got, 0)
		fmt.Fprintf(&listing, "%08x %s; ", b.word(got), text)
	}
	t.Errorf("\n got %s%v\nwant %s; %v", &listing, err, want, wantErr)
}
