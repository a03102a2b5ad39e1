package image

import (
	"bytes"
	"debug/elf"
	"fmt"
	"io"

	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/cursor"
)

// maxSection is the most that a compressed section may hold.
const maxSection = 2 << 30

// View lets read look at sections without copying them, which suits DWARF. A
// section that is missing is nil; one that is compressed is decompressed, and a
// module's is relocated.
//
// The bytes must not be changed, and may be read only while a View of the file
// runs on the same goroutine. If the file is cut short, View fails.
func (f *File) View(read func(section func(name string) ([]byte, error)) error) error {
	return f.guard(func() error { return read(f.view) })
}

// Contents is a copy of what [File.View] shows of one section, such as ".BTF".
func (f *File) Contents(name string) (data []byte, err error) {
	err = f.guard(func() error {
		data, err = f.view(name)
		data = bytes.Clone(data)
		return err
	})
	return data, err
}

func (f *File) view(name string) (data []byte, err error) {
	s := f.Section(name)
	if s == nil {
		return nil, nil
	}
	if data = s.data; s.Flags&elf.SHF_COMPRESSED != 0 {
		if data, err = f.inflate(s); err != nil {
			return nil, damaged("section %q: %v", name, err)
		}
	}
	for i := range f.sections {
		if rela := &f.sections[i]; f.kind == Module && !s.allocated() && f.relocated(rela) == s {
			data = bytes.Clone(data)
			f.relocateOffsets(rela, data)
			return data, f.relocate(rela, arch.Code{Bytes: data})
		}
	}
	return data, nil
}

// relocateOffsets applies the relocations by which a module's debug sections
// refer to each other. Whatever their type is called, they add 32 bits.
func (f *File) relocateOffsets(rela *Section, data []byte) {
	symbols := &f.tables()[0]
	for _, r := range f.relocs(rela) {
		field := arch.Code{Bytes: data}.At(r.place, 4)
		if field == nil || r.kind == 0 || f.info.Relocs[r.kind].Kind != 0 || uint64(r.symbol) >= uint64(symbols.len()) {
			continue
		}
		if s := symbols.at(int(r.symbol)); int(s.section) < len(f.sections) && !f.sections[s.section].allocated() {
			f.info.ByteOrder.PutUint32(field, uint32(s.addr+r.addend))
		}
	}
}

func (f *File) inflate(s *Section) ([]byte, error) {
	c := cursor.At(s.data, 0, f.order)
	kind, _, size, _ := elf.CompressionType(c.U32()), c.U32(), c.Uint(8), c.Uint(8)
	// Debug information shrinks to a fifth or so, and never to a thousandth.
	if size > maxSection || size > 1000*uint64(len(s.data)) {
		return nil, fmt.Errorf("claims to hold %d bytes", size)
	}
	var r io.Reader
	switch packed := bytes.NewReader(s.data[c.Pos:]); kind {
	case elf.COMPRESS_ZLIB:
		z, err := zlib.NewReader(packed)
		if err != nil {
			return nil, err
		}
		r = z
	case elf.COMPRESS_ZSTD:
		z, err := zstd.NewReader(packed, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, err
		}
		defer z.Close()
		r = z
	default:
		return nil, fmt.Errorf("unknown compression %d", kind)
	}
	data := make([]byte, size)
	_, err := io.ReadFull(r, data)
	return data, err
}
