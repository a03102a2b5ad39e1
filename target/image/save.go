package image

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/cursor"
	"github.com/ktext/ktext/target"
)

// listSection is a site table that Save adds to a program that has none, since
// a changed site may no longer be told from other code.
const listSection = ".ktext.sites"

// Save writes the private copy to path, all at once or not at all, with the
// permissions of the original. It is compressed if path ends in .gz, .xz or
// .zst. The notes say, for people, how else it differs from the original.
//
// Linux checks each site that it knows of, so those that have changed leave a
// kernel's or module's table. A module's relocations follow its text.
func (f *File) Save(path string) (notes []string, err error) {
	f.edits.linking.Lock()
	defer f.edits.linking.Unlock()
	f.edits.RLock()
	defer f.edits.RUnlock()
	out := newOutput(f)
	if err := f.guard(out.prepare); err != nil {
		return nil, err
	}
	if f.mode&(fs.ModeSetuid|fs.ModeSetgid) != 0 {
		out.notef("the copy is not set-user-ID or set-group-ID, since its owner may differ")
	}
	if f.wrapped {
		out.notef("the copy is the kernel alone, without the decompressor that %s has around it", filepath.Base(f.path))
	}
	err = replaceFile(path, f.mode.Perm(), func(w io.Writer) error {
		i := slices.IndexFunc(packings, func(p *packing) bool { return strings.HasSuffix(path, p.suffix) })
		if i < 0 {
			return out.writeTo(w)
		}
		z, err := packings[i].writer(w)
		if err != nil {
			return err
		}
		return errors.Join(out.writeTo(z), z.Close())
	})
	if err != nil {
		return nil, err
	}
	return out.notes, nil
}

// replaceFile makes path a file that write has filled, or leaves it as it was.
func replaceFile(path string, mode fs.FileMode, write func(io.Writer) error) (err error) {
	defer func() {
		if err == nil {
			return
		}
		if cause := (*fs.PathError)(nil); errors.As(err, &cause) {
			err = cause.Err // it names the temporary file
		}
		err = fmt.Errorf("cannot write %s: %w", path, err)
	}()
	final := path
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		final = resolved
	}
	if st, err := os.Stat(final); err == nil && !st.Mode().IsRegular() {
		return errors.New("it is not a regular file; name one")
	}
	temp, err := os.CreateTemp(filepath.Dir(final), ".ktext-*")
	if err != nil {
		return err
	}
	for _, step := range []func() error{
		func() error { return write(temp) },
		func() error { return temp.Chmod(mode) },
		temp.Sync,
		temp.Close,
		func() error { return os.Rename(temp.Name(), final) },
	} {
		if err := step(); err != nil {
			_, _ = temp.Close(), os.Remove(temp.Name())
			return err
		}
	}
	return nil
}

// prepare works out how the output differs from the file.
func (o *output) prepare() error {
	sites, err := o.Sites()
	if err != nil {
		return err
	}
	all := slices.SortedFunc(slices.Values(slices.Concat(sites, o.Orphans())), compareSites)
	for s, data := range o.edits.sections {
		if !bytes.Equal(s.data, data) {
			o.contents[s] = data
		}
	}
	if len(o.contents) == 0 {
		return o.layOut()
	}
	o.dropSignature()
	switch o.kind {
	case Module:
		err = o.relink(all)
	case Kernel:
		err = o.unlistKernelSites(all)
	default:
		o.listSites(sites)
	}
	if err != nil {
		return err
	}
	return o.layOut()
}

// changed reports whether any of the addresses in r, of one section, were changed.
func (o *output) changed(r arch.Range) bool {
	s := o.SectionAt(r.Start)
	if s == nil {
		return false
	}
	now := arch.Code{Addr: s.Addr, Bytes: o.edits.current(s)}
	return !bytes.Equal(now.At(r.Start, int(r.Len())), s.code().At(r.Start, int(r.Len())))
}

// changedSite returns the site of a table's entry, if it has been changed.
func (o *output) changedSite(sites []target.Site, entry uint64) (target.Site, bool) {
	i, _ := slices.BinarySearchFunc(sites, target.Site{Site: arch.Site{Addr: entry}}, compareSites)
	if i == len(sites) || sites[i].Addr-entry > maxLeadIn+maxSiteOffset {
		return target.Site{}, false
	}
	return sites[i], o.changed(sites[i].Window())
}

// noEntry returns what to put in a table for Linux to skip, in place of a site's
// entry. It skips zero, but old releases first add the way from entry to site.
// Entries before their function came later than those.
func noEntry(entry uint64, s target.Site) uint64 {
	if entry < s.Func {
		return 0
	}
	return entry - s.Addr
}

// isNoEntry recognises that, as well as the zeros that linkers leave.
func isNoEntry(entry uint64) bool { return -entry <= maxSiteOffset }

// edit returns the output's bytes of a section, for changing.
func (o *output) edit(s *Section) []byte {
	if !o.owned[s] {
		data, ok := o.contents[s]
		if !ok {
			data = s.data
		}
		o.contents[s], o.owned[s] = bytes.Clone(data), true
	}
	return o.contents[s]
}

// keepRelocs rewrites a section of relocations without those that keep refuses,
// and returns it.
func (o *output) keepRelocs(rela *Section, keep func(r reloc) bool) []byte {
	kept := make([]byte, 0, len(rela.data))
	for off, r := range o.relocs(rela) {
		if keep(r) {
			kept = append(kept, rela.data[off:off+relaSize]...)
		}
	}
	return kept
}

func (o *output) unlistKernelSites(sites []target.Site) error {
	dropped := map[uint64]bool{}
	for _, t := range o.siteTables() {
		for i, entry := range o.Words(t) {
			if site, ok := o.changedSite(sites, entry); ok {
				place := t.Start + uint64(i)*wordSize
				s := o.SectionAt(place)
				o.info.ByteOrder.PutUint64(o.edit(s)[place-s.Addr:], noEntry(entry, site))
				dropped[place] = true
			}
		}
	}
	if len(dropped) == 0 {
		return nil
	}
	if o.Section(".relr.dyn") != nil || o.flat && o.Section(".rela.dyn") == nil {
		return errors.New("its site table has packed relocations, from which entries cannot be taken; build it without CONFIG_RELR")
	}
	if rela := o.Section(".rela.dyn"); rela != nil {
		kept := o.keepRelocs(rela, func(r reloc) bool { return !dropped[r.place] })
		o.contents[rela] = kept[:len(rela.data)] // the zeros at the end are R_*_NONE
	}
	return nil
}

func (o *output) listSites(sites []target.Site) {
	if o.siteTables() != nil || o.Section(listSection) != nil {
		return
	}
	list := make([]byte, wordSize*len(sites))
	for i, s := range sites {
		entry := s.Addr
		q := arch.Query{Entry: entry, Func: o.Owner(s).Range}
		if found, _, _ := o.backend.Recognize(o.textAt(entry).code(), q); found.Addr != s.Addr {
			entry = s.Window().Start
		}
		o.info.ByteOrder.PutUint64(list[i*wordSize:], entry)
	}
	o.contents[&Section{SectionHeader: elf.SectionHeader{Name: listSection, Type: elf.SHT_PROGBITS, Addralign: wordSize}}] = list
}

// dropSignature leaves out a signature, which no longer holds.
func (o *output) dropSignature() {
	// Linux's sign-file appends it, then 12 bytes that end in its size, then this.
	const marker, fields = "~Module signature appended~\n", 12
	size := uint64(len(o.raw))
	if n := len(o.raw) - len(marker) - fields; n > 0 && bytes.HasSuffix(o.raw, []byte(marker)) {
		o.size = uint64(n) - min(uint64(n), uint64(cursor.Big.U32(o.raw[n+fields-4:])))
	} else if o.flat && string(o.raw[:2]) == "MZ" {
		// In PE32+, the fifth data directory gives the offset of the certificates.
		const directory = 24 + 112 + 4*8
		at := uint64(le.Uint32(o.raw[0x3c:])) + directory
		c := cursor.At(o.raw, at, cursor.Little)
		if start, length := uint64(c.U32()), uint64(c.U32()); length != 0 && start+length == size {
			o.size = start
			if head := o.SectionAt(o.entry + at); head != nil && head.code().At(o.entry+at, 8) != nil {
				clear(o.edit(head)[o.entry+at-head.Addr:][:8])
			}
		}
	}
	if o.size != size {
		o.notef("removed the signature, which no longer held; sign the copy if your kernel or firmware demands one")
	}
}
