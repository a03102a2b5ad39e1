package kernel

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

// The guest's allocator needs the guest to run, which it must not do inside
// Stop. So memory is borrowed beforehand in pools, and Alloc shares those out.
const (
	dataPerCPU = 4 << 20
	// Hooks on every entry and exit of vmlinux take about half of kernelCode.
	kernelCode = 16 << 20
	// A module is given codePerText times its text, in pools of at least moduleCode.
	codePerText = 2
	moduleCode  = 2 << 20
	// granule is the unit of Alloc.
	granule = 4096
	// poolAlign is a multiple of every page size.
	poolAlign = 64 << 10
)

// pool is memory that the guest has lent us.
type pool struct {
	arch.Range
	executable bool
	// slack is set for padding in the kernel's image, which goes back as zeros.
	slack bool
	// used is the regions that are given out, in order of address. All from
	// fresh on is zero.
	used  []arch.Range
	fresh uint64
	// draining is those of them that have been freed.
	draining []arch.Range
	// promised is how much of it modules are counting on.
	promised uint64
}

func (s *space) Alloc(r target.Request) (target.Region, error) {
	size := (max(r.Size, 1) + granule - 1) &^ (granule - 1)
	within := r.Within
	if within.Len() == 0 {
		within = arch.Range{End: ^uint64(0)}
	}
	for _, p := range s.k.pools {
		if p.executable != (r.Use == target.Executable) || size > p.Len() || size < r.Size {
			continue
		}
		if region, ok := p.take(size, within); ok {
			var err error
			if region.Start < p.fresh {
				err = s.Write(region.Start, make([]byte, min(region.End, p.fresh)-region.Start))
			}
			p.fresh = max(p.fresh, region.End)
			return target.Region{Range: region}, err
		}
	}
	if r.Within.Len() > 0 {
		return target.Region{}, fmt.Errorf("%w: no room for %d bytes in the guest from %#x to %#x", arch.ErrReach, size, within.Start, within.End)
	}
	return target.Region{}, fmt.Errorf("no room for %d more bytes in the memory that the guest has lent", r.Size)
}

// take finds the first gap that fits.
func (p *pool) take(size uint64, within arch.Range) (arch.Range, bool) {
	if within.Start >= p.End {
		return arch.Range{}, false
	}
	at, i := (max(p.Start, within.Start)+granule-1)&^(granule-1), 0
	for ; i < len(p.used) && p.used[i].Start < at+size; i++ {
		at = max(at, p.used[i].End)
	}
	region := arch.Range{Start: at, End: at + size}
	if region.End > min(p.End, within.End) {
		return arch.Range{}, false
	}
	p.used = slices.Insert(p.used, i, region)
	return region, true
}

// reserve borrows the data pool with the journal after it, and code pools for what is loaded.
func (k *Kernel) reserve(e *errand) error {
	if k.machine.slack {
		if err := k.findSlack(); err != nil {
			return err
		}
	} else if err := k.borrowCode(e, kernelCode, k.vmlinux); err != nil {
		return err
	}
	for _, o := range k.objects()[1:] {
		if err := k.provideFor(e, o); err != nil {
			return err
		}
	}
	size := uint64(len(k.link.cpus)) * dataPerCPU
	addr := e.call(e.function("vzalloc", "vzalloc_noprof"), size+journalSize)
	if err := k.addPool(e, addr, size, false); err != nil {
		return err
	}
	return k.setJournal(addr + size)
}

// reach returns the addresses that a jump from anywhere in an object can get to.
func (k *Kernel) reach(o *Object) arch.Range {
	text, reach := o.loaded(), k.abi.Jump.Reach
	end := text.Start + reach
	if end < text.Start {
		end = ^uint64(0)
	}
	return arch.Range{Start: (text.End - reach + poolAlign) &^ (poolAlign - 1), End: end &^ (poolAlign - 1)}
}

// provideFor makes sure of a pool near a module.
func (k *Kernel) provideFor(e *errand, o *Object) error {
	need := (codePerText*o.bounds.Len() + poolAlign) &^ (poolAlign - 1)
	reach := k.reach(o)
	for try := range 2 {
		for _, p := range k.pools {
			if p.executable && reach.Start <= p.Start && p.End <= reach.End && p.promised+need <= p.Len()/2 {
				p.promised += need
				o.pool, o.promised = p, need
				return nil
			}
		}
		if try == 0 {
			// With no room nearby, it is the module's hooks that are refused.
			if err := k.borrowCode(e, max(2*need, moduleCode), o); err != nil && !errors.Is(err, errOutOfMemory) {
				return err
			}
		}
	}
	return nil
}

// borrowCode calls vzalloc, and on its way down changes the addresses that it
// may choose from and the protection of the pages. The allocator of modules
// would go too far afield, and set_memory_x takes seconds under emulation.
func (k *Kernel) borrowCode(e *errand, size uint64, near *Object) error {
	e.enter(e.function("vzalloc", "vzalloc_noprof"), size)
	regs, returned := e.result(k.entry("__vmalloc_node_range", "__vmalloc_node_range_noprof"))
	if returned {
		e.call(e.function("vfree"), regs[k.abi.Result])
		return cmp.Or(e.err, k.lacks("call of __vmalloc_node_range in vzalloc"))
	}
	const noWarning = 0x2000 // __GFP_NOWARN
	args := k.abi.Args
	start, end, flags, protection := &regs[args[2]], &regs[args[3]], &regs[args[4]], &regs[args[5]]
	// Modules may have an area of their own just below vmalloc's.
	area := cmp.Or(k.machine.codeArea, arch.Range{Start: min(*start, near.loaded().Start), End: *end})
	reach := k.reach(near)
	*start, *end = max(area.Start, reach.Start), min(area.End, reach.End)
	*flags, *protection = *flags|noWarning, k.machine.executable(*protection)
	e.fail(e.cpu.SetRegs(&regs))
	regs, _ = e.result(0)
	return k.addPool(e, regs[k.abi.Result], size, true)
}

func (k *Kernel) addPool(e *errand, addr, size uint64, executable bool) error {
	if e.err != nil || addr == 0 {
		return cmp.Or(e.err, errOutOfMemory)
	}
	k.pools = append(k.pools, &pool{Range: arch.Range{Start: addr, End: addr + size}, executable: executable})
	return nil
}

// findSlack takes the padding that aligns the init sections. A tracer that was
// killed may have left code at its start, which may still be in use.
func (k *Kernel) findSlack() error {
	end := k.symbol("_sinittext") - k.slide
	start := k.vmlinux.bounds.End
	for _, s := range k.file.Sections() {
		if s.Addr >= start && s.Addr < end {
			start = s.Addr + s.Size
		}
	}
	start = (start + poolAlign) &^ (poolAlign - 1)
	if start >= end || end-start > maxRead {
		return k.lacks("room for code beside its text")
	}
	r := k.reader()
	padding := r.bytes(start+k.slide, end-start)
	dirty := len(padding)
	for dirty > 0 && padding[dirty-1] == 0 {
		dirty--
	}
	start = (start + uint64(dirty) + poolAlign - 1) &^ (poolAlign - 1)
	if r.err == nil && start < end {
		k.pools = append(k.pools, &pool{Range: arch.Range{Start: start + k.slide, End: end + k.slide}, executable: true, slack: true})
	}
	return r.err
}
