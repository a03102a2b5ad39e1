//go:build linux

package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/ktext/ktext/kprobes"
)

// point is a registered point, and what we expect of it.
type point struct {
	kprobes.Point
	symbol   string
	disabled bool
}

// register adds a point of a random kind.
func (d *driver) register() error {
	module, symbol := "", d.program.Prefix+pick(d.rand, d.program.Own...)
	switch d.rand.IntN(8) {
	case 0, 1:
		symbol = d.program.Prefix + "counted"
	case 2:
		symbol = d.program.Prefix + "mix"
	case 3, 4:
		module, symbol, _ = strings.Cut(pick(d.rand, d.program.Others...), ":")
	}
	traps := kprobes.TrapsIfOwned
	if d.traps {
		traps = pick(d.rand, kprobes.TrapsIfNeeded, kprobes.TrapsIfNeeded, kprobes.TrapsIfNeeded, kprobes.TrapsAlways)
	}
	p := &point{symbol: strings.TrimPrefix(symbol, d.program.Prefix)}
	probe := &kprobes.Probe{Module: module, Symbol: symbol, Traps: traps}
	p.Point = probe
	kind := pick(d.rand, "count", "record", "handler", "post handler", "return probe", "return probe", "redirect", "inner", "inner")
	switch isMix := p.symbol == "mix"; {
	case kind == "record":
		probe.Values = []kprobes.Value{kprobes.Arg(0), kprobes.Arg(1)}
		probe.Record = func(e kprobes.Event) {
			if isMix {
				d.checkArgs(e.Values[0], e.Values[1])
			}
		}
	case kind == "handler":
		probe.Pre = func(h kprobes.Hit) kprobes.Verdict {
			if isMix {
				d.checkArgs(h.Arg(0), h.Arg(1))
			}
			return kprobes.Continue
		}
	case kind == "post handler" && d.traps:
		probe.Post = func(kprobes.Hit) {}
	case kind == "return probe":
		p.Point = d.returnProbe(probe, isMix)
	case kind == "redirect" && !d.program.isGo():
		r := pick(d.rand, &kprobes.Redirect{From: "mix", To: "twin"}, &kprobes.Redirect{From: "answer", To: "other"})
		if slices.ContainsFunc(d.points, func(p *point) bool { return p.symbol == "redirect "+r.From }) {
			return nil
		}
		r.Traps, p.Point, p.symbol = traps, r, "redirect "+r.From
	case kind == "inner":
		return d.registerInner(probe)
	default:
		kind = "count"
	}
	d.log.did(kind, module, p.symbol, traps)
	return d.add(p)
}

// add takes a refusal as an answer only where traps are ruled out.
func (d *driver) add(p *point) error {
	err := d.session.Register(p.Point)
	if err == nil {
		d.points = append(d.points, p)
	} else if !d.traps && errors.Is(err, syscall.EINVAL) {
		return nil
	}
	return err
}

// registerInner puts a counter on the first instruction at or after a random
// offset, if the function is that long.
func (d *driver) registerInner(probe *kprobes.Probe) error {
	probe.Offset = 1 + d.rand.Uint64N(8<<d.rand.IntN(5))
	d.log.did("inner probe", probe.Module, probe.Symbol, probe.Offset, probe.Traps)
	for range 8 {
		if err := d.add(&point{Point: probe}); !errors.Is(err, syscall.EINVAL) {
			return err
		}
		probe.Offset++
	}
	return nil
}

func (d *driver) returnProbe(at *kprobes.Probe, isMix bool) *kprobes.ReturnProbe {
	p := &kprobes.ReturnProbe{Module: at.Module, Symbol: at.Symbol, Traps: at.Traps, DataSize: 1}
	p.Entry = func(h kprobes.Hit, c kprobes.Call) bool {
		c.Data[0] = byte(h.Arg(0))
		return true
	}
	p.Return = func(h kprobes.Hit, c kprobes.Call) {
		if isMix && !d.program.isGo() && byte(h.Result()) != c.Data[0]*31-1 {
			d.saw(fmt.Errorf("a return handler saw mix(%#x) return %#x", c.Data[0], h.Result()))
		}
	}
	return p
}

// checkArgs checks the arguments of mix, where they are passed as in C.
func (d *driver) checkArgs(a, notA uint64) {
	if a != ^notA && !d.program.isGo() {
		d.saw(fmt.Errorf("a handler saw mix(%#x, %#x)", a, notA))
	}
}

func (d *driver) saw(wrong error) { d.wrong.CompareAndSwap(nil, &wrong) }

func (d *driver) unregister() error {
	if len(d.points) == 0 {
		return d.register()
	}
	i := d.rand.IntN(len(d.points))
	p := d.points[i]
	d.log.did("unregister", p.symbol)
	d.points = slices.Delete(d.points, i, i+1)
	return d.session.Unregister(p.Point)
}

func (d *driver) toggle() error {
	if len(d.points) == 0 {
		return d.register()
	}
	p := pick(d.rand, d.points...)
	if p.disabled = !p.disabled; p.disabled {
		d.log.did("disable", p.symbol)
		return d.session.Disable(p.Point)
	}
	d.log.did("enable", p.symbol)
	err := d.session.Enable(p.Point)
	// As in Linux, a probe cannot be enabled while its library is unloaded.
	if err != nil && errors.Is(err, syscall.EINVAL) && strings.Contains(err.Error(), "has gone") {
		p.disabled, err = true, nil
	}
	return err
}

// count has the subject make a known number of calls, which every live probe
// must count exactly, and no other at all.
func (d *driver) count() error {
	if d.subject == nil {
		return nil
	}
	d.log.did("check counts")
	var probes []kprobes.Point
	var want []uint64
	wantAnswer := byte('1')
	for _, p := range d.points {
		calls := uint64(callsCounted)
		if p.disabled || d.disarmed {
			calls = 0
		}
		if p.symbol == "counted" {
			probes, want = append(probes, p.Point), append(want, calls)
		} else if p.symbol == "redirect answer" && calls > 0 {
			wantAnswer = '2'
		}
	}
	before := kprobes.Counts(probes...)
	answer, err := d.subject.ask(countCalls)
	if err != nil {
		return err
	}
	if answer != wantAnswer {
		return fmt.Errorf("answer returned %c, not %c", answer, wantAnswer)
	}
	d.session.Flush()
	for i, after := range kprobes.Counts(probes...) {
		if got := after.Hits - before[i].Hits; got != want[i] {
			return fmt.Errorf("%+v counted %d calls, not %d: %+v", probes[i], got, want[i], after)
		}
	}
	return nil
}
