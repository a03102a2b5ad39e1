package image

import (
	"bytes"
	"debug/elf"
	"encoding/hex"
	"hash/crc32"
	"path/filepath"

	"github.com/ktext/ktext/internal/cursor"
)

// recoverSymbols finds symbols for a file that was stripped of its own.
func (f *File) recoverSymbols() []symbolTable {
	if f.kind == Kernel {
		return f.readKallsyms()
	}
	if d := f.DebugFile(); d != nil {
		if tables := d.copySymbols(); tables != nil {
			return tables
		}
	}
	if s := f.Section(".gnu_debugdata"); s != nil { // a small compressed debug file
		if d, err := FromBytes(bytes.Clone(s.data), f.name, f.backend); err == nil {
			return d.copySymbols()
		}
	}
	if g := f.readGoTable(); g != nil {
		return []symbolTable{g.symbols()}
	}
	return nil
}

// copySymbols returns a debug file's full table, no longer tied to its mapping.
func (f *File) copySymbols() (tables []symbolTable) {
	f.try(func() {
		if own := f.ownSymbols(elf.SHT_SYMTAB); own != nil {
			own[0].records, own[0].versions, own[0].section = bytes.Clone(own[0].records), nil, 0
			tables = own
		}
	})
	return tables
}

// DebugFile returns the separate debug file, found by build ID or by
// .gnu_debuglink, or nil. It is closed with f.
func (f *File) DebugFile() *File { return f.debug.get(f, f.findDebugFile) }

func (f *File) findDebugFile() *File {
	var paths []string
	if id := hex.EncodeToString(f.buildID); len(id) > 2 {
		for _, dir := range f.DebugDirs {
			paths = append(paths, filepath.Join(dir, ".build-id", id[:2], id[2:]+".debug"))
		}
	}
	var checksum uint32
	if s := f.Section(".gnu_debuglink"); s != nil {
		c := cursor.At(s.data, 0, f.order)
		name := filepath.Base(string(c.CString()))
		c.Skip(uint64(-c.Pos & 3))
		checksum = c.U32()
		home, _ := filepath.Abs(f.path)
		if resolved, err := filepath.EvalSymlinks(home); err == nil {
			home = resolved
		}
		home = filepath.Dir(home)
		paths = append(paths, filepath.Join(home, name), filepath.Join(home, ".debug", name))
		for _, dir := range f.DebugDirs {
			paths = append(paths, filepath.Join(dir, home, name))
		}
	}
	for _, path := range paths {
		d, err := Open(path, f.backend)
		if err != nil {
			continue
		}
		d.DebugDirs = nil
		same := f.buildID != nil && bytes.Equal(d.buildID, f.buildID)
		if f.buildID == nil {
			d.try(func() { same = crc32.ChecksumIEEE(d.raw) == checksum })
		}
		if same && (d.Section(".symtab") != nil || d.Section(".debug_info") != nil) {
			return d
		}
		_ = d.Close()
	}
	return nil
}
