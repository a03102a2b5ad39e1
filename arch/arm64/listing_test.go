package arm64

import (
	"bytes"
	"errors"
	"strconv"
	"strings"
	"testing"
)

// base is where the tests' code stands, unless they say otherwise.
const base = 0x10000

// listing returns the bytes of instructions that are parted by semicolons or
// newlines. Each is the word that GNU as gives, and then for the reader its source.
func listing(text string) []byte {
	var code []byte
	for _, line := range strings.FieldsFunc(text, func(r rune) bool { return r == ';' || r == '\n' }) {
		if fields := strings.Fields(line); len(fields) > 0 {
			w, err := strconv.ParseUint(fields[0], 16, 32)
			if err != nil {
				panic(err)
			}
			code = le.AppendUint32(code, uint32(w))
		}
	}
	return code
}

// checkCode compares what a method returned with a listing, or with an error.
func checkCode(t *testing.T, name string, got []byte, err error, want string, wantErr error) {
	t.Helper()
	if !errors.Is(err, wantErr) {
		t.Errorf("%s: error %v, want %v", name, err, wantErr)
	}
	if !bytes.Equal(got, listing(want)) {
		var words []string
		for i := 0; i+4 <= len(got); i += 4 {
			text, _ := Backend{}.Disassemble(got[i:], 0)
			words = append(words, strconv.FormatUint(uint64(le.Uint32(got[i:])), 16)+" "+text)
		}
		t.Errorf("%s:\n got %s\nwant %s", name, strings.Join(words, "; "), want)
	}
}
