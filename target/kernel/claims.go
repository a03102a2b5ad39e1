package kernel

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target"
)

// From the flags of struct dyn_ftrace. Their low bits count the site's users.
const (
	recordEnabled  = 1 << 31
	recordDisabled = 1 << 25
	recordUsers    = 1<<19 - 1
)

// record is the guest's ftrace's note of a site.
type record struct{ addr, flags uint64 }

// claims is the text that the guest's own ftrace and kprobes have taken.
type claims struct {
	kprobes []arch.Range
	// all is valid while known is set, and so is coming: the sites that ftrace
	// has taken but not yet turned on.
	coming []uint64
	all    []arch.Range
	known  bool
}

// records returns the records of the sites within a range, in order of address.
func (r *reader) records(within arch.Range) (records []record) {
	k := r.k
	if k.symbol("ftrace_modify_all_code") == 0 {
		return nil
	}
	first, err := k.variable("ftrace_pages_start", "ftrace_rec_iter_start", func(r *reader, addr uint64) bool {
		site := r.get(r.get(r.word(addr), "ftrace_page.records"), "dyn_ftrace.ip")
		// Other variables point to later pages.
		return site-k.vmlinux.loaded().Start < 1<<20
	})
	r.fail(err)
	size, ip, flags := r.field("dyn_ftrace").size, r.field("dyn_ftrace.ip").offset, r.field("dyn_ftrace.flags").offset
	order := k.prober.Info().ByteOrder
	seen := map[uint64]bool{}
	for page := r.word(first); page != 0 && !seen[page] && r.err == nil; page = r.get(page, "ftrace_page.next") {
		seen[page] = true
		at, n := r.get(page, "ftrace_page.records"), r.get(page, "ftrace_page.index")
		// Each page is sorted.
		if n == 0 || r.word(at+ip) >= within.End || r.word(at+(n-1)*size+ip) < within.Start {
			continue
		}
		for table := r.bytes(at, n*size); uint64(len(table)) >= max(size, ip+8, flags+8); table = table[size:] {
			if rec := (record{order.Uint64(table[ip:]), order.Uint64(table[flags:])}); within.Contains(rec.addr) {
				records = append(records, rec)
			}
		}
	}
	slices.SortFunc(records, func(a, b record) int { return cmp.Compare(a.addr, b.addr) })
	return records
}

func (s *space) Held() ([]arch.Range, error) {
	c := &s.k.claims
	if c.known {
		return c.all, nil
	}
	r := s.k.reader()
	held := slices.Clone(c.kprobes)
	c.coming = nil
	for _, rec := range r.records(arch.Range{End: ^uint64(0)}) {
		if rec.flags&(recordEnabled|recordUsers) != 0 {
			if o, site := s.k.siteAt(rec.addr); o != nil {
				held = append(held, site.Moved(o.bias).Window())
				if rec.flags&recordEnabled == 0 {
					c.coming = append(c.coming, rec.addr)
				}
			}
		}
	}
	c.all, c.known = merged(held), r.err == nil
	return c.all, r.err
}

// watchPatching has the observer told before the guest's ftrace compares a
// site, since a difference would shut it down, and before its kprobes copy an
// instruction, which might be our jump.
func (k *Kernel) watchPatching() error {
	for name, f := range map[string]func(*cpu) error{
		"ftrace_modify_all_code":               k.ftraceComes,
		"ftrace_arch_code_modify_post_process": func(*cpu) error { return k.claimsChanged() },
		"arch_prepare_kprobe":                  k.kprobeComes,
	} {
		if _, err := k.watch(name, f); err != nil {
			return err
		}
	}
	return k.findKprobes()
}

// findKprobes claims the places of those that were there before us. Without the
// table's symbol they are still safe: only a kernel that optimises none can lack
// it, and a trap instruction is never probed or moved.
func (k *Kernel) findKprobes() error {
	const buckets = 64
	r, table := k.reader(), k.symbol("kprobe_table")
	for i := uint64(0); table != 0 && i < buckets; i++ {
		// A kprobe starts with its link.
		for kprobe, n := r.word(table+8*i), 0; kprobe != 0 && n < maxList; kprobe, n = r.word(kprobe), n+1 {
			k.claimKprobe(r.get(kprobe, "kprobe.addr"))
		}
	}
	return r.err
}

func (k *Kernel) kprobeComes(c *cpu) error {
	kprobe, err := c.arg(0)
	r := k.reader()
	addr := r.get(kprobe, "kprobe.addr")
	if err := cmp.Or(err, r.err); err != nil {
		return err
	}
	k.claimKprobe(addr)
	return k.claimsChanged()
}

// claimKprobe leaves the place of a kprobe to the guest from now on, with all
// that an optimised probe may copy: whole instructions that cover a jump.
func (k *Kernel) claimKprobe(addr uint64) {
	place := arch.Range{Start: addr, End: addr}
	for _, o := range k.objects() {
		for o.loaded().Contains(place.End) && place.Len() < uint64(k.abi.Jump.Len) {
			place.End += o.insnLen(place.End - o.bias)
		}
	}
	k.claims.kprobes = merged(append(k.claims.kprobes, place))
}

func (k *Kernel) claimsChanged() error {
	before, known := k.claims.all, k.claims.known
	k.claims.known = false
	now, err := k.space.Held()
	if yielder, ok := k.observer.(target.Yielder); ok && err == nil && (!known || !slices.Equal(before, now)) {
		yielder.HeldChanged(k.space)
	}
	return err
}

// ftraceComes also turns off the sites that were written without the observer.
func (k *Kernel) ftraceComes(*cpu) error {
	if err := k.claimsChanged(); err != nil {
		return err
	}
	batch := patch.New(k.space, k.prober).Batch()
	for _, o := range k.objects() {
		// One long read is quicker than many short ones.
		sites := slices.DeleteFunc(slices.Clone(k.claims.coming), func(addr uint64) bool { return !o.loaded().Contains(addr) })
		if len(sites) == 0 {
			continue
		}
		r, size := k.reader(), k.abi.Jump.Len
		now := arch.Code{Addr: sites[0], Bytes: r.bytes(sites[0], sites[len(sites)-1]-sites[0]+uint64(size))}
		if r.err != nil {
			return r.err
		}
		for _, addr := range sites {
			if off, found := o.Text()[0].At(addr-o.bias, size), now.At(addr, size); !bytes.Equal(found, off) {
				batch.Replace(addr, found, off)
			}
		}
	}
	return batch.Commit()
}

// siteAt returns the site at a loaded address, as linked, and its object or nil.
func (k *Kernel) siteAt(addr uint64) (*Object, target.Site) {
	for _, o := range k.objects() {
		if o.loaded().Contains(addr) {
			sites, _ := o.Sites() // Without them, it has no hooks either.
			if i, ok := slices.BinarySearchFunc(sites, addr-o.bias, func(s target.Site, addr uint64) int { return cmp.Compare(s.Addr, addr) }); ok {
				return o, sites[i]
			}
		}
	}
	return nil, target.Site{}
}

// merged sorts ranges and joins those that overlap.
func merged(ranges []arch.Range) []arch.Range {
	slices.SortFunc(ranges, func(a, b arch.Range) int { return cmp.Compare(a.Start, b.Start) })
	out := ranges[:0]
	for _, r := range ranges {
		if n := len(out); n > 0 && r.Start < out[n-1].End {
			out[n-1].End = max(out[n-1].End, r.End)
		} else if r.End > r.Start {
			out = append(out, r)
		}
	}
	return out
}
