//go:build linux && amd64

package main

import (
	"cmp"
	"slices"
)

// figure is something that is measured several times.
type figure struct {
	name    string
	take    func() float64
	samples []float64
	// err is why it was not measured.
	err error
}

func measure(name string, take func() float64) *figure { return &figure{name: name, take: take} }

// measureBoth returns two figures that one run gives. Sample them in order.
func measureBoth(name string, take func() (float64, float64)) (first, second *figure) {
	var kept float64
	first = measure(name, func() (v float64) {
		v, kept = take()
		return v
	})
	return first, measure(name, func() float64 {
		check(first.err)
		return kept
	})
}

// once takes a single sample of figures that vary little.
func (b *bench) once(figures ...*figure) {
	for _, f := range figures {
		if f.err == nil {
			f.err = b.try(func() { f.samples = append(f.samples, f.take()) })
		}
	}
}

// interleave samples the figures in turn, so that they meet the same machine.
func (b *bench) interleave(figures ...*figure) {
	for range b.runs {
		b.once(figures...)
	}
}

func (f *figure) median() float64 { return slices.Sorted(slices.Values(f.samples))[len(f.samples)/2] }

// derive returns the figure that is op of the medians of f and g.
func (f *figure) derive(g *figure, op func(x, y float64) float64) *figure {
	d := &figure{name: f.name, err: cmp.Or(f.err, g.err)}
	if d.err == nil {
		d.samples = []float64{op(f.median(), g.median())}
	}
	return d
}

func (f *figure) minus(g *figure) *figure {
	return f.derive(g, func(x, y float64) float64 { return x - y })
}

func (f *figure) per(g *figure) *figure {
	return f.derive(g, func(x, y float64) float64 { return x / y })
}

func (f *figure) times(k float64) *figure {
	return f.derive(f, func(x, _ float64) float64 { return k * x })
}

// best returns the least sample of f, in place of the median.
func (f *figure) best() *figure {
	return f.derive(f, func(_, _ float64) float64 { return slices.Min(f.samples) })
}

// least returns the lowest of the figures that were measured.
func least(figures ...*figure) *figure {
	low := figures[0]
	for _, f := range figures {
		if f.err == nil && (low.err != nil || f.median() < low.median()) {
			low = f
		}
	}
	return low
}
