package patch

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/ktext/ktext/arch"
)

// Gapper is a Text that says how its reads and writes are best grouped. For any
// other, changes that are less than a page apart share a call.
type Gapper interface {
	// MaxGap returns the most bytes between two changes that it is quicker to
	// read, and write back as they were, than to make another call.
	MaxGap() int
}

// defaultGap is too small to hold a page that is not mapped.
const defaultGap = 4095

// run is one read of the text, which covers commit.edits[first:last].
type run struct {
	arch.Code
	first, last int
}

// commit is one attempt to make a batch.
type commit struct {
	p *Patcher
	*work
	gap     uint64
	live    LiveText // or nil
	running bool
	phases  uint // a bit for each phase that has steps

	sites []edit // verified, in order of address, and disjoint
	stubs []edit
	links map[*Module]*linker
	// locals has the offset of the local entry of each callee.
	locals map[uint64]int
	// next indexes the indirect change that is likely to be wanted next.
	next    int
	scratch [arch.MaxWindow]byte
}

// prepare reads and verifies the text, and works out every write.
func (c *commit) prepare() error {
	c.gap = defaultGap
	if g, ok := c.p.text.(Gapper); ok {
		c.gap = uint64(max(g.MaxGap(), 0))
	}
	if c.unordered {
		slices.SortFunc(c.edits, func(a, b edit) int {
			if a.addr != b.addr {
				return cmp.Compare(a.addr, b.addr)
			}
			return cmp.Compare(a.off, b.off)
		})
	}
	if err := c.read(); err != nil {
		return err
	}
	if err := c.verify(); err != nil {
		return err
	}
	if err := c.checkStubs(); err != nil {
		return err
	}
	if c.live, _ = c.p.text.(LiveText); c.live != nil {
		var offer arch.Live
		if offer, c.running = c.live.Live(); c.running {
			return c.planSteps(offer)
		}
	}
	return nil
}

// read fills c.runs.
func (c *commit) read() error {
	c.runs = c.runs[:0]
	if len(c.edits) == 0 {
		return nil
	}
	size := 0
	for i := 0; i < len(c.edits); {
		r, end := run{Code: arch.Code{Addr: c.edits[i].addr}, first: i}, c.edits[i].addr
		for _, e := range c.edits[i:] {
			if e.addr > end && e.addr-end > c.gap {
				break
			}
			end, i = max(end, e.end()), i+1
		}
		r.last = i
		n := int(end - r.Addr)
		if cap(c.buf)-size < n {
			// Earlier runs keep the old buffer, so nothing need be copied.
			c.buf, size = make([]byte, 2*cap(c.buf)+n), 0
		}
		r.Bytes = c.buf[size : size+n : size+n]
		size += n
		if err := c.p.text.Read(r.Addr, r.Bytes); err != nil {
			return c.readError(r, err)
		}
		c.runs = append(c.runs, r)
	}
	return nil
}

// readError blames the first change of r that cannot be read.
func (c *commit) readError(r run, err error) error {
	edits := c.edits[r.first:r.last]
	good := longest(uint64(len(edits)-1), func(n uint64) bool {
		return c.p.text.Read(r.Addr, r.Bytes[:edits[n-1].end()-r.Addr]) == nil
	})
	e := edits[good]
	if c.indirect(e) != nil {
		return c.p.fail(ErrRead, e.addr, nil, nil, err)
	}
	return c.p.fail(ErrRead, e.addr, c.before(e), nil, err)
}

// indirect returns what more is known of e, or nil.
func (c *commit) indirect(e edit) *indirect {
	i := c.next
	if i >= len(c.indirects) || c.indirects[i].off != e.off {
		i = sort.Search(len(c.indirects), func(i int) bool { return c.indirects[i].off >= e.off })
		if i == len(c.indirects) || c.indirects[i].off != e.off {
			return nil
		}
	}
	c.next = i + 1
	return &c.indirects[i]
}

// verify compares every edit with the text, and fills c.sites.
func (c *commit) verify() error {
	check := c.compare
	if c.sites = c.edits; c.unordered {
		c.sites, check = make([]edit, 0, len(c.edits)), c.chain
	}
	for _, r := range c.runs {
		for edits := c.edits[r.first:r.last]; len(edits) > 0; edits = edits[1:] {
			if !c.unordered {
				if edits = edits[c.matching(edits, r.Code):]; len(edits) == 0 {
					break
				}
			}
			if err := check(edits[0], r.At(edits[0].addr, int(edits[0].n))); err != nil {
				return err
			}
		}
	}
	return nil
}

// matching counts the edits, of an ordered batch, that come before the first
// that is indirect or does not match text.
func (c *commit) matching(edits []edit, text arch.Code) int {
	stop, data := ^uint32(0), c.data
	if c.next < len(c.indirects) {
		stop = c.indirects[c.next].off
	}
	for i, e := range edits {
		if e.off >= stop || !same(data[e.off:][:e.n], text.Bytes[e.addr-text.Addr:][:e.n]) {
			return i
		}
	}
	return len(edits)
}

// chain adds e to c.sites, or joins it to an earlier change of the same bytes.
func (c *commit) chain(e edit, found []byte) error {
	if len(c.sites) == 0 || c.sites[len(c.sites)-1].end() <= e.addr {
		c.sites = append(c.sites, e)
		return c.compare(e, found)
	}
	last := &c.sites[len(c.sites)-1]
	if last.addr != e.addr || last.n != e.n {
		return c.p.fail(ErrMismatch, e.addr, nil, nil, fmt.Errorf("the batch also changes %#x to %#x, which overlaps", last.addr, last.end()))
	}
	if err := c.compare(e, c.after(*last)); err != nil {
		return err
	}
	*last = c.reserve(e.addr, int(e.n))
	copy(c.before(*last), found)
	copy(c.after(*last), c.after(e))
	return nil
}

func (c *commit) compare(e edit, found []byte) error {
	if in := c.indirect(e); in != nil {
		return c.resolve(in, found)
	}
	if !bytes.Equal(found, c.before(e)) {
		return c.p.fail(ErrMismatch, e.addr, c.before(e), found, nil)
	}
	return nil
}

// checkStubs refuses a batch whose new stubs would land on its own changes.
func (c *commit) checkStubs() error {
	for _, stub := range c.stubs {
		i, _ := slices.BinarySearchFunc(c.sites, stub.addr+1, func(e edit, addr uint64) int { return cmp.Compare(e.end(), addr) })
		if i < len(c.sites) && c.sites[i].addr < stub.end() {
			return c.p.fail(ErrMismatch, c.sites[i].addr, nil, nil, errors.New("it lies in a module's room for stubs"))
		}
	}
	return nil
}
