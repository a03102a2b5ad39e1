package kernel

import (
	"bytes"
	"fmt"
	"iter"
	"slices"
)

// Limits on what the guest's own counts and lists may make us read.
const (
	maxRead = 256 << 20
	maxList = 1 << 20
)

// reader reads the guest's data structures. After its first error, which it
// keeps, it gives zeros.
type reader struct {
	k   *Kernel
	err error
}

func (k *Kernel) reader() *reader { return &reader{k: k} }

func (r *reader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

func (r *reader) bytes(addr, n uint64) []byte {
	if n > maxRead {
		r.fail(fmt.Errorf("the guest has a table of %d bytes at %#x: is its memory damaged?", n, addr))
	}
	if r.err != nil {
		return nil
	}
	p := make([]byte, n)
	if r.err = r.k.space.Read(addr, p); r.err != nil {
		return nil
	}
	return p
}

func (r *reader) uint(addr, size uint64) uint64 {
	order := r.k.prober.Info().ByteOrder
	switch p := r.bytes(addr, size); len(p) {
	case 8:
		return order.Uint64(p)
	case 4:
		return uint64(order.Uint32(p))
	case 1:
		return uint64(p[0])
	default:
		r.fail(fmt.Errorf("the kernel's types give a number %d bytes", size))
		return 0
	}
}

func (r *reader) word(addr uint64) uint64 { return r.uint(addr, 8) }

// field returns the layout of a path such as "module.mem[2].base", or of a whole struct.
func (r *reader) field(path string) field {
	f, ok := r.k.types.field(path)
	if !ok || f.size == 0 {
		r.fail(r.k.lacks("type " + path))
		f.size = 8
	}
	return f
}

// has reports whether this kernel's configuration has a field.
func (r *reader) has(path string) bool {
	_, ok := r.k.types.field(path)
	return ok
}

// get returns a field of the struct at base.
func (r *reader) get(base uint64, path string) uint64 {
	f := r.field(path)
	return r.uint(base+f.offset, f.size)
}

// text returns a field that is an array of characters.
func (r *reader) text(base uint64, path string) string {
	f := r.field(path)
	return cString(r.bytes(base+f.offset, f.size))
}

// list returns the structs that are linked to head by the list_head at path.
func (r *reader) list(head uint64, path string) []uint64 {
	return slices.Collect(r.follow(head, r.field(path).offset, 0))
}

// newestFirst yields them from the tail.
func (r *reader) newestFirst(head uint64, path string) iter.Seq[uint64] {
	return r.follow(head, r.field(path).offset, 8)
}

// follow goes along the pointers at link in each node, which is at offset in its
// struct, until it is back at head.
func (r *reader) follow(head, offset, link uint64) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		seen := map[uint64]bool{}
		for at := r.word(head + link); at != head && r.err == nil; at = r.word(at + link) {
			if !isKernel(at) || seen[at] || len(seen) == maxList {
				r.fail(fmt.Errorf("the guest's list at %#x is broken", head))
				return
			}
			if seen[at] = true; !yield(at - offset) {
				return
			}
		}
	}
}

func cString(p []byte) string {
	p, _, _ = bytes.Cut(p, []byte{0})
	return string(p)
}
