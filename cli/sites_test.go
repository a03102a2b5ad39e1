package cli_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ktext/ktext/cli"
	"github.com/ktext/ktext/internal/testelf"
)

func TestSitesAndPatch(t *testing.T) {
	t.Chdir(t.TempDir())
	hostile := testelf.Program()
	copy(hostile.Section(".strtab").Data[1:], "\x1b[\"\n")
	for name, f := range map[string]*testelf.File{"prog": testelf.Program(), "tiny.ko": testelf.Module(), "hostile": hostile} {
		if err := os.WriteFile(name, f.Bytes(), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct {
		args           string
		status         int
		stdout, stderr string
	}{
		{"sites prog", 0, "0000000000401000 compiled first\n0000000000401010 compiled second\n", ""},
		{"sites prog -f s* --format json", 0, `{"address":"0x401010","function":"second","state":"compiled","form":"patchable"}` + "\n", ""},
		{"sites tiny.ko -f *:mod:tiny -f !first", 0, "0000000000000010 .text          compiled second\n", ""},
		{"sites hostile -f 1", 0, `0000000000401000 compiled \x1b["\nt` + "\n", ""},
		{"sites prog -f frist", 1, "", "first"},
		{"sites prog -f third", 1, "", "third"},
		{"sites absent", 1, "", "absent"},

		{"patch prog -o off --nop -f first", 0, "", "patched 1 of 1 sites"},
		{"patch off -o off --call third --raw -f second", 0, "", "patched 1 of 1 sites"},
		{"sites off", 0, "0000000000401000 off      first\n0000000000401010 calling  second -> third\n", ""},
		{"patch tiny.ko -o out.ko.xz --call third -f first", 0, "", "patched 1 of 1 sites"},
		{"sites out.ko.xz", 0, "0000000000000010 .text          compiled second\n", ""},

		{"patch prog -o never", 2, "", "either --nop or --call"},
		{"patch prog -o never --nop --call third", 2, "", "either --nop or --call"},
		{"patch prog -o never --nop --raw", 2, "", "--raw goes with --call"},
		{"patch prog --nop", 2, "", "-o OUT"},
		{"patch prog -o never --call fourth", 1, "", "neither defines nor imports fourth"},
		{"patch prog -o never --nop -f !*", 1, "", "leaves none"},
	} {
		var stdout, stderr bytes.Buffer
		status := cli.Run(t.Context(), strings.Fields(c.args), &stdout, &stderr)
		if status != c.status || stdout.String() != c.stdout || !strings.Contains(stderr.String(), c.stderr) || strings.Count(stderr.String(), "\n") > 1 {
			t.Errorf("ktext %s: status %d, output %q, message %q", c.args, status, &stdout, &stderr)
		}
	}
	if left, _ := filepath.Glob("[.n]*"); len(left) != 0 {
		t.Errorf("failures left %q", left)
	}
}
