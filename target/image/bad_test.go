package image_test

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/testelf"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/target/image"
)

var le = binary.LittleEndian

func edited(data []byte, at int, with ...byte) []byte {
	data = bytes.Clone(data)
	copy(data[at:], with)
	return data
}

func bzImage(payload []byte, size int) []byte {
	head := edited(make([]byte, 5*512), 0x202, []byte("HdrS")...)
	le.PutUint32(head[0x24c:], uint32(len(payload)+4))
	return le.AppendUint32(append(head, payload...), uint32(size))
}

func TestBadInput(t *testing.T) {
	good, z := testelf.Program().Bytes(), must(zstd.NewWriter(nil))
	table := func(entry uint64) []byte {
		f := testelf.Program()
		f.Section("__mcount_loc").Data = le.AppendUint64(nil, entry)
		return f.Bytes()
	}
	for name, c := range map[string]struct {
		data []byte
		want string
	}{
		"empty":             {nil, "empty"},
		"script":            {[]byte("#!/bin/sh\n"), "a script"},
		"text":              {[]byte("hello\n"), "not an ELF file"},
		"32-bit":            {edited(good, elf.EI_CLASS, byte(elf.ELFCLASS32)), "32-bit"},
		"foreign":           {edited(good, 18, byte(elf.EM_S390)), "EM_S390"},
		"object":            {edited(good, 16, byte(elf.ET_REL)), "link it first"},
		"core":              {edited(good, 16, byte(elf.ET_CORE)), "ET_CORE"},
		"half a header":     {good[:30], "truncated"},
		"half":              {good[:len(good)/2], "truncated"},
		"table outside":     {table(0x12345), "points to 0x12345, outside its text"},
		"table of no sites": {table(testelf.Text + 6), "none of the 1 entries"},
		"half compressed":   {z.EncodeAll(good, nil)[:60], "truncated"},
		"bomb":              {bytes.Repeat(z.EncodeAll(make([]byte, 1<<20), nil), 10000), "not an ELF file"},
		"ELF bomb":          {append(z.EncodeAll(good, nil), bytes.Repeat(z.EncodeAll(make([]byte, 1<<20), nil), 10000)...), "more than 256 MiB"},
		"half a bzImage":    {bzImage(z.EncodeAll(good, nil), len(good))[:2600], "truncated"},
		"lz4 bzImage":       {bzImage([]byte("\x02\x21\x4c\x18...."), 10), "neither gzip"},
		"bare Image":        {edited(make([]byte, 4096), 56, []byte("ARM\x64")...), "without symbols"},
	} {
		t.Run(name, func(t *testing.T) {
			path := write(t, "input", c.data)
			f, err := image.Open(path)
			if err == nil {
				defer f.Close()
				_, err = f.Sites()
			}
			if err == nil || !strings.HasPrefix(err.Error(), path+": ") || !strings.Contains(err.Error()[len(path):], c.want) || strings.Contains(err.Error(), "\n") {
				t.Errorf("error %q, want one line with %q", err, c.want)
			}
		})
	}
	if _, err := image.Open(t.TempDir()); err == nil || !strings.Contains(err.Error(), "not a regular file") {
		t.Errorf("a folder: %v", err)
	}
	if _, err := image.Open(filepath.Join(t.TempDir(), "absent")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file: %v", err)
	}
}

func TestFileThatGoesAway(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a mapped file cannot be truncated here")
	}
	for name, remove := range map[string]func(*image.File) error{
		"truncated": func(f *image.File) error { return os.Truncate(f.Path(), 0) },
		"closed":    (*image.File).Close,
	} {
		t.Run(name, func(t *testing.T) {
			path := write(t, "program", testelf.Program().Bytes())
			read, unread := open(t, path), open(t, path)
			funcs, text := read.Funcs(), read.Text()
			check(t, errors.Join(remove(read), remove(unread)))
			if funcs[0].Name != "first" || text[0].Bytes[0] != 0x90 {
				t.Error("what had been read is lost")
			}
			_, err := unread.Sites()
			if err == nil || unread.Err() == nil || unread.Read(testelf.Text, make([]byte, 1)) == nil {
				t.Errorf("the errors are %v and %v", err, unread.Err())
			}
			exercise(t, read)
			exercise(t, unread)
		})
	}
}

// exercise calls everything that reads a file.
func exercise(t *testing.T, f *image.File) {
	_, _, _, _ = f.Entries(), f.Data(), f.TOC(), f.Lookup("first")
	for name := range f.Symbols() {
		f.Lookup(name)
	}
	for _, fn := range f.Funcs() {
		f.FrameAddress(fn.End - 1)
	}
	for _, s := range f.Sections() {
		_, _ = f.Contents(s.Name)
		f.Words(arch.Range{Start: s.Addr, End: s.Addr + s.Size})
	}
	_, _ = f.Place(image.Placement{Sections: map[string]uint64{".text": 1 << 40}})
	sites, _ := f.Sites()
	if len(sites) > 0 && f.Nop(sites[:1]) == nil {
		_, _ = f.Call(sites[1:], f.Owner(sites[len(sites)-1]).Name)
		_, _ = f.Call(sites[1:], "third")
		_, _ = f.Save(filepath.Join(t.TempDir(), "out"))
	}
}

// TestDamagedFields puts extreme values into real files, more often into their
// headers and tables than fuzzing would.
func TestDamagedFields(t *testing.T) {
	rounds := 150
	if testenv.Full() {
		rounds = 1500
	}
	seeds := map[string]func(*testing.T) []byte{
		"program": func(*testing.T) []byte { return testelf.Program().Bytes() },
		"module":  func(*testing.T) []byte { return testelf.Module().Bytes() },
		"kernel":  func(*testing.T) []byte { return testelf.FlatKernel() },
	}
	for _, c := range toolchains {
		seeds[c.Arch] = func(t *testing.T) []byte {
			return must(os.ReadFile(c.Build(t, "kinds", "-pg", "-Wl,-z,max-page-size=16,-z,common-page-size=16,-z,norelro", "testdata/kinds.cc")))
		}
	}
	for name, seed := range seeds {
		t.Run(name, func(t *testing.T) {
			good, random := seed(t), rand.New(rand.NewPCG(1, 2))
			for range rounds {
				data := bytes.Clone(good)
				for range 1 + random.IntN(1+len(data)/400) {
					at := random.IntN(len(data)-8) &^ 3
					old := le.Uint64(data[at:])
					values := []uint64{0, 1, 1 << 63, ^uint64(0), ^uint64(7), old + 1, old - 1, old + 8, old ^ 1<<31, le.Uint64(data[random.IntN(len(data)-8)&^7:])}
					le.PutUint64(data[at:], values[random.IntN(len(values))])
				}
				if f, err := image.FromBytes(data, "input"); err == nil {
					checkFuncs(t, f)
					exercise(t, f)
				}
			}
		})
	}
}

func FuzzOpen(f *testing.F) {
	program := testelf.Program().Bytes()
	for _, seed := range [][]byte{
		program, testelf.Module().Bytes(), testelf.FlatKernel(),
		slices.Concat(program[:40], make([]byte, 8), program[48:60], make([]byte, 4), program[64:]),
		bzImage(must(zstd.NewWriter(nil)).EncodeAll(program, nil), len(program)),
	} {
		if _, err := image.FromBytes(seed, "seed"); err != nil {
			f.Fatal(err)
		}
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		testenv.CapMemory(t, 256<<20)
		if file, err := image.FromBytes(data, "input"); err == nil {
			checkFuncs(t, file)
			exercise(t, file)
		}
	})
}
