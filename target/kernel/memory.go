package kernel

import (
	"bytes"
	"slices"
	"sort"

	"github.com/ktext/ktext/arch"
)

// The stub moves some tens of megabytes a second, and a kernel's text is read to
// be understood, read again to be verified, and written with a few bytes changed
// in every function. But memory cannot change while the guest stands still. So
// long reads are kept until it runs, and only what differs from them is written.
const (
	// leastKept is the shortest read that is kept.
	leastKept = 1 << 10
	// writeGap is how many bytes cost QEMU about as much as one more request.
	writeGap = 160
)

// kept returns the bytes that are known to be at addr, or nil.
func (l *link) kept(addr uint64, n int) []byte {
	if i := l.keptAfter(addr); i < len(l.known) {
		return l.known[i].At(addr, n)
	}
	return nil
}

// keptAfter returns the index of the first kept read that ends after addr.
func (l *link) keptAfter(addr uint64) int {
	return sort.Search(len(l.known), func(i int) bool { return l.known[i].End() > addr })
}

func (l *link) read(addr uint64, p []byte) error {
	if known := l.kept(addr, len(p)); known != nil {
		copy(p, known)
		return nil
	}
	err := l.client.Read(addr, p)
	if err == nil && len(p) >= leastKept && isKernel(addr) { // A program's differs from CPU to CPU.
		l.forget(addr, len(p))
		l.known = slices.Insert(l.known, l.keptAfter(addr), arch.Code{Addr: addr, Bytes: bytes.Clone(p)})
	}
	return err
}

func (l *link) write(addr uint64, p []byte) error {
	known := l.kept(addr, len(p))
	if known == nil {
		l.forget(addr, len(p))
		return l.client.Write(addr, p)
	}
	err := l.client.WriteRuns(differences(known, arch.Code{Addr: addr, Bytes: p}, writeGap))
	if copy(known, p); err != nil {
		l.known = nil
	}
	return err
}

// forget drops the kept reads that overlap some bytes.
func (l *link) forget(addr uint64, n int) {
	from := l.keptAfter(addr)
	to := from
	for to < len(l.known) && l.known[to].Addr < addr+uint64(n) {
		to++
	}
	l.known = slices.Delete(l.known, from, to)
}

// differences returns the parts of code in which it differs from old. Those
// that are at most gap bytes apart are one.
func differences(old []byte, code arch.Code, gap int) (runs []arch.Code) {
	p := code.Bytes
	for i := 0; i < len(p); {
		if i+8 <= len(p) && [8]byte(p[i:]) == [8]byte(old[i:]) {
			i += 8
			continue
		}
		start, end := i, i
		for ; i < len(p) && i-end <= gap; i++ {
			if p[i] != old[i] {
				if end == start {
					start = i
				}
				end = i + 1
			}
		}
		if end > start {
			runs = append(runs, arch.Code{Addr: code.Addr + uint64(start), Bytes: p[start:end]})
		}
	}
	return runs
}
