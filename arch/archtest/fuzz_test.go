package archtest_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ktext/ktext/arch/archtest"
	"github.com/ktext/ktext/internal/ports"
)

func FuzzSitesAMD64(f *testing.F)   { archtest.FuzzSites(f, ports.AMD64().Port) }
func FuzzSitesARM64(f *testing.F)   { archtest.FuzzSites(f, ports.ARM64().Port) }
func FuzzSitesRISCV64(f *testing.F) { archtest.FuzzSites(f, ports.RISCV64().Port) }
func FuzzSitesPPC64LE(f *testing.F) { archtest.FuzzSites(f, ports.PPC64LE().Port) }
func FuzzSitesPPC64BE(f *testing.F) { archtest.FuzzSites(f, ports.PPC64().Port) }

func FuzzMovesAMD64(f *testing.F)   { archtest.FuzzMoves(f, ports.AMD64().Port) }
func FuzzMovesARM64(f *testing.F)   { archtest.FuzzMoves(f, ports.ARM64().Port) }
func FuzzMovesRISCV64(f *testing.F) { archtest.FuzzMoves(f, ports.RISCV64().Port) }
func FuzzMovesPPC64LE(f *testing.F) { archtest.FuzzMoves(f, ports.PPC64LE().Port) }

func FuzzBatchesAMD64(f *testing.F)   { archtest.FuzzBatches(f, ports.AMD64().Port) }
func FuzzBatchesARM64(f *testing.F)   { archtest.FuzzBatches(f, ports.ARM64().Port) }
func FuzzBatchesRISCV64(f *testing.F) { archtest.FuzzBatches(f, ports.RISCV64().Port) }
func FuzzBatchesPPC64LE(f *testing.F) { archtest.FuzzBatches(f, ports.PPC64LE().Port) }

func TestRandomInputs(t *testing.T) {
	for _, p := range ports.All() {
		t.Run(p.Tools.Arch, func(t *testing.T) {
			source := rand.NewChaCha8([32]byte{})
			random, script, seeds := rand.New(source), make([]byte, 200), p.SiteSeeds()
			for range 300 {
				_, _ = source.Read(script)
				if err := p.CheckBatches(script); err != nil {
					t.Fatalf("script %x: %v", script, err)
				}
			}
			for range 20_000 {
				in := seeds[random.IntN(len(seeds))]
				in.Code = slices.Clone(in.Code)
				in.Code[random.IntN(len(in.Code))] ^= 1 << random.IntN(16)
				in.Addr += random.Uint64() >> random.IntN(100)
				in.First, in.Second = int64(random.Uint64())>>random.IntN(64)&^3, int64(random.Uint64())>>random.IntN(64)
				if err := p.CheckSite(in); err != nil {
					t.Fatalf("%#v: %v", in, err)
				}
			}
		})
	}
}

// BenchmarkCheckSite runs the seeds, which are the slowest kind of input: each
// has a site that goes through all four operations, and half need a stub.
func BenchmarkCheckSite(b *testing.B) {
	for _, p := range ports.All() {
		b.Run(p.Tools.Arch, func(b *testing.B) {
			seeds := p.SiteSeeds()
			for i := 0; b.Loop(); i++ {
				if err := p.CheckSite(seeds[i%len(seeds)]); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "inputs/s")
		})
	}
}
