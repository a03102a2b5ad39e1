// Package objdump checks a backend's decoder against GNU objdump, in tests.
package objdump

import (
	"bufio"
	"debug/elf"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/testenv"
)

// Line is one instruction as objdump sees it.
type Line struct {
	Addr uint64
	Len  int
	// Text is the mnemonic and operands, with single spaces.
	Text string
	// Target is the address that objdump resolves for it, or zero.
	Target uint64
}

// Understood reports whether objdump took the bytes for an instruction.
func (l Line) Understood() bool {
	return !strings.HasPrefix(l.Text, ".") && !strings.Contains(l.Text, "(bad)")
}

// resolved matches an address that objdump follows with a symbol.
var resolved = regexp.MustCompile(`([0-9a-f]+) <`)

// Each calls f for every instruction in the executable sections of a file.
// args are more options for objdump, such as --stop-address.
func Each(t testing.TB, c testenv.Toolchain, path string, f func(Line), args ...string) {
	t.Helper()
	args = append([]string{"-d", "--wide", "--insn-width=16", path}, args...)
	cmd := exec.CommandContext(t.Context(), c.Tool(t, "objdump"), args...)
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	lines := bufio.NewScanner(out)
	for lines.Scan() {
		if l, ok := parse(lines.Text()); ok {
			f(l)
		}
	}
	if err := lines.Err(); err != nil {
		t.Fatal(err)
	}
	if err := cmd.Wait(); err != nil {
		t.Fatalf("%s: %v", cmd, err)
	}
}

// parse reads "address:<tab>bytes<tab>text".
func parse(s string) (l Line, ok bool) {
	addr, rest, _ := strings.Cut(s, ":\t")
	bytes, text, ok := strings.Cut(rest, "\t")
	var err error
	if l.Addr, err = strconv.ParseUint(strings.TrimSpace(addr), 16, 64); !ok || err != nil {
		return l, false
	}
	l.Len = (len(bytes) - strings.Count(bytes, " ")) / 2
	l.Text = strings.Join(strings.Fields(text), " ")
	if i := strings.Index(l.Text, " <"); i >= 0 {
		if m := resolved.FindStringSubmatch(l.Text[max(0, i-16) : i+2]); m != nil {
			l.Target, _ = strconv.ParseUint(m[1], 16, 64)
		}
	}
	return l, true
}

// Compare decodes every instruction of a file that objdump understands, and
// fails the test where p finds another length, or another address relative to
// the program counter. excuse, unless nil, is asked about each difference, and
// gets the zero Insn if p could not decode. Compare returns how many agreed.
func Compare(t testing.TB, p arch.Prober, c testenv.Toolchain, path string, excuse func(Line, arch.Insn) bool, args ...string) int {
	t.Helper()
	text := Text(t, path)
	agreed, differed := 0, 0
	Each(t, c, path, func(l Line) {
		if !l.Understood() {
			return
		}
		var in arch.Insn
		for _, run := range text {
			if code := run.From(l.Addr); code != nil {
				if decoded, ok := p.Decode(code, l.Addr); ok {
					in = decoded
				}
			}
		}
		switch {
		case int(in.Len) == l.Len && max(in.Target, in.Ref) == l.Target:
			agreed++
		case excuse != nil && excuse(l, in):
		default:
			if differed++; differed <= 20 {
				t.Errorf("%#x: objdump has %q in %d bytes, and we have %+x", l.Addr, l.Text, l.Len, in)
			}
		}
	}, args...)
	if differed > 0 || agreed == 0 {
		t.Errorf("%s: %d instructions agree, and %d differ", path, agreed, differed)
	}
	return agreed
}

// Text returns the executable sections of a file.
func Text(t testing.TB, path string) (text []arch.Code) {
	t.Helper()
	f, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	for _, s := range f.Sections {
		if s.Flags&elf.SHF_EXECINSTR != 0 && s.Type == elf.SHT_PROGBITS {
			data, err := s.Data()
			if err != nil {
				t.Fatal(err)
			}
			text = append(text, arch.Code{Addr: s.Addr, Bytes: data})
		}
	}
	return text
}
