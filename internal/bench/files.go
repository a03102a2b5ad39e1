//go:build linux && amd64

package main

import (
	"github.com/ktext/ktext/internal/ports"
	"github.com/ktext/ktext/internal/testkernel"
)

var linux = testkernel.Kernel{Arch: "amd64", Series: "6.12"}

func sitesRows(b *bench) []row {
	vmlinux := linux.Vmlinux(b)
	peer := measure("nm -n", func() float64 { return wallTime(b.tool("nm", "-n", vmlinux)) })
	ours := measure("", func() float64 { return wallTime(b.ktext("sites", vmlinux)) })
	memory := measure("", func() float64 { return b.peak(b.ktext("sites", vmlinux)) })
	b.interleave(peer, ours, memory)
	return []row{
		{work: "List a vmlinux's sites", peer: peer, ours: ours, share: 1},
		{work: "Its memory, mapped file included", ours: memory, unit: octets, limit: 100e6},
	}
}

// The seeds are the harness's slowest inputs: each goes through all four operations.
func harnessRows(b *bench) []row {
	inputs := b.size(50_000)
	var figures []*figure
	for _, p := range ports.All() {
		seeds := p.SiteSeeds()
		figures = append(figures, measure("", func() float64 {
			return timed(func() {
				for i := range inputs {
					check(p.CheckSite(seeds[i%len(seeds)]))
				}
			}) / float64(inputs)
		}))
	}
	b.interleave(figures...)
	var rows []row
	for i, p := range ports.All() {
		rows = append(rows, row{work: "An input of the site harness, " + p.Tools.Arch, ours: figures[i], limit: 1e9 / 100_000})
	}
	return rows
}
