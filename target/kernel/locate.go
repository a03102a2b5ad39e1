package kernel

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/rsp"
)

const (
	// slideStep divides every KASLR offset, and areaStep those within a textArea.
	slideStep = 64 << 10
	areaStep  = 2 << 20
	// locateTime is how long we look while no CPU is in a kernel's half of memory.
	locateTime = 5 * time.Second
	// locateTries is how often we look in vain while one sees a whole kernel.
	locateTries = 8
)

// fingerprint returns bytes that only this build of the kernel has: its build
// ID, or else its banner, which has the time at which it was built.
func (k *Kernel) fingerprint() (arch.Code, bool) {
	runs := append(k.file.Data(), k.file.Text()...)
	if id := k.file.BuildID(); len(id) > 0 {
		note := append([]byte("GNU\x00"), id...)
		for _, run := range runs {
			if i := bytes.Index(run.Bytes, note); i >= 0 {
				return arch.Code{Addr: run.Addr + uint64(i), Bytes: note}, true
			}
		}
	}
	for _, run := range runs {
		// The linker keeps a placeholder without a date before the real one.
		if i := bytes.LastIndex(run.Bytes, []byte("Linux version ")); i >= 0 {
			banner, _, _ := bytes.Cut(run.Bytes[i:min(i+512, len(run.Bytes))], []byte{0})
			return arch.Code{Addr: run.Addr + uint64(i), Bytes: banner}, true
		}
	}
	return arch.Code{}, false
}

// locate finds where the kernel is loaded, which also proves it to be the
// image's. It runs before the link is served, and writes no memory.
func (k *Kernel) locate() error {
	mark, ok := k.fingerprint()
	text := k.linked("_stext", "_etext")
	if !ok || text.Len() == 0 {
		return k.lacks("build ID or symbols")
	}
	l := k.link
	got := make([]byte, len(mark.Bytes))
	for start, limit, tries := time.Now(), locateTime, 0; tries < locateTries && time.Since(start) < limit; {
		inKernel := false
		for _, c := range l.cpus {
			if err := c.load(); err != nil {
				return err
			}
			if err := l.enterView(c); err != nil {
				return err
			}
			if isKernel(c.regs[k.abi.PC]) {
				inKernel, limit = inKernel || k.seesData(c), patience
			}
			slides := k.slides(c, text)
			if err := l.client.Select(c.thread); err != nil {
				return err
			}
			for _, slide := range slides {
				if l.client.Read(mark.Addr+slide, got) == nil && bytes.Equal(got, mark.Bytes) {
					k.slide, k.mark = slide, arch.Code{Addr: mark.Addr + slide, Bytes: mark.Bytes}
					k.anyData = k.symbol("init_task", "_stext")
					_, err := l.settle(rsp.Stop{})
					return err
				}
			}
		}
		if _, err := l.nudge(); err != nil {
			return err
		}
		if inKernel {
			tries++
		}
	}
	return fmt.Errorf("%s is not the kernel that the guest runs: give the image that it booted, once it has booted", k.file.Path())
}

// seesData reports whether a CPU sees the kernel's data. With page-table isolation
// it does not in the code that enters and leaves, where a busy guest often stops.
func (k *Kernel) seesData(c *cpu) bool {
	return slices.ContainsFunc(k.machine.taskRegs, func(name string) bool {
		addr, err := k.link.regs.Get(c.thread, name)
		return err == nil && isKernel(addr) && k.link.client.Read(addr, make([]byte, 1)) == nil
	})
}

// slides returns the offsets that would explain what a CPU's registers hold.
func (k *Kernel) slides(c *cpu, text arch.Range) []uint64 {
	slides := []uint64{0}
	if area := k.machine.textArea; area.Len() > 0 {
		for at := area.Start; at < area.End; at += areaStep {
			slides = append(slides, at-text.Start&^(areaStep-1))
		}
		return slides
	}
	hints := []uint64{c.regs[k.abi.PC]}
	for _, name := range k.machine.textRegs {
		if value, err := k.link.regs.Get(c.thread, name); err == nil {
			hints = append(hints, value)
		}
	}
	for _, hint := range hints {
		for back := uint64(0); isKernel(hint) && back < text.Len()+slideStep; back += slideStep {
			slides = append(slides, (hint-text.Start)&^(slideStep-1)-back)
		}
	}
	return slides
}

// awaitBoot waits until the kernel has finished patching itself and has freed
// its init text.
func (k *Kernel) awaitBoot() error {
	const running = 3 // in enum system_states
	state, err := k.variable("system_state", "core_kernel_text", func(_ *reader, addr uint64) bool {
		return addr > k.symbol("_einittext")
	})
	for start := time.Now(); err == nil; time.Sleep(20 * time.Millisecond) {
		r := k.reader()
		if now := r.uint(state, 4); r.err != nil || now >= running {
			return r.err
		}
		if time.Since(start) > patience {
			err = fmt.Errorf("the guest has not finished booting within %v", patience)
		}
	}
	return err
}
