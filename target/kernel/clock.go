package kernel

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

// Clock implements [target.Target]. Times are the guest's CLOCK_MONOTONIC,
// which stands still while we hold the guest. The point that it gives is about now.
func (k *Kernel) Clock() (target.Clock, error) {
	if k.clock.Hz == 0 {
		return k.clock, fmt.Errorf("the guest's counter: %w", errors.ErrUnsupported)
	}
	now := k.clock
	now.Ticks += uint64(k.link.runTime().Seconds() * now.Hz)
	now.Nanos = k.clock.Time(now.Ticks)
	return now, nil
}

func (k *Kernel) readClock(e *errand) error {
	emitter, ok := k.prober.(arch.Emitter)
	if !ok {
		return nil
	}
	region, err := k.space.Alloc(target.Request{Use: target.Executable, Size: granule})
	if err != nil {
		return err
	}
	env := arch.Env{Kernel: true}
	routine, err := emitter.Compile(region.Start, arch.Program{
		{Code: arch.OpClock}, {Code: arch.OpSet, Reg: k.abi.Result}, {Code: arch.OpReturn},
	}, env)
	if err != nil {
		return err
	}
	start := region.Start + uint64(len(routine.Code))
	code, err := emitter.AppendInvoke(routine.Code, start, region.Start, 0, env)
	if err != nil {
		return err
	}
	code = emitter.AppendLeave(code, 0, env)
	e.fail(k.space.Write(region.Start, code))

	sample := func() (ticks uint64, nanos int64) {
		e.enter(start)
		regs := e.until(e.onStack, region.Start+uint64(len(code)))
		return regs[k.abi.Result], int64(e.call(e.function("ktime_get")))
	}
	k.clock.Ticks, k.clock.Nanos = sample()
	if k.clock.Hz = k.counterRate(e.cpu); k.clock.Hz == 0 {
		// The guest failed to calibrate it.
		e.call(e.function("msleep"), 250)
		ticks, nanos := sample()
		k.clock.Hz = float64(ticks-k.clock.Ticks) * 1e9 / float64(max(nanos-k.clock.Nanos, 1))
	}
	k.link.startWatch()
	// Only the borrowed task has been in there.
	for _, p := range k.pools {
		p.used = slices.DeleteFunc(p.used, func(r arch.Range) bool { return r == region.Range })
	}
	return e.err
}

// counterRate returns zero if the guest does not know it.
func (k *Kernel) counterRate(c *cpu) float64 {
	m := k.machine
	if m.hzReg != "" {
		hz, _ := c.named(m.hzReg)
		return float64(hz)
	}
	return float64(k.reader().uint(k.symbol(m.hzVariable), uint64(m.hzSize)) * m.hzScale)
}
