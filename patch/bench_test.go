package patch_test

import (
	"testing"
	"time"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/archtest"
	"github.com/ktext/ktext/internal/ports"
	"github.com/ktext/ktext/patch"
)

const benchSites = 50_000

// fill writes copies of a sample into text, and returns their sites, turned off.
func fill(t testing.TB, text patch.Text, b arch.Backend, sample archtest.Sample, base uint64, stride, n int) []arch.Site {
	t.Helper()
	code := arch.Code{Addr: base, Bytes: make([]byte, stride*n)}
	sites := make([]arch.Site, n)
	for i := range sites {
		at := base + uint64(i*stride)
		copy(code.From(at), sample.Code)
		var ok bool
		if sites[i], _, ok = b.Recognize(code, sample.Query(at)); !ok {
			t.Fatalf("no site in %s", sample.Name)
		}
		check(t, patch.New(patch.Bytes(code), b).InitNop(nil, sites[i]))
	}
	check(t, text.Write(base, code.Bytes))
	return sites
}

// toggle turns all the sites on, and then off, and reports the time for one change.
func toggle(b *testing.B, p *patch.Patcher, sites []arch.Site, tracer uint64) {
	b.ReportAllocs()
	best := time.Hour
	for b.Loop() {
		start := time.Now()
		batch := p.Batch()
		for _, s := range sites {
			batch.MakeCall(s, tracer)
		}
		check(b, batch.Commit())
		for _, s := range sites {
			batch.MakeNop(nil, s, tracer)
		}
		check(b, batch.Commit())
		best = min(best, time.Since(start))
	}
	b.ReportMetric(float64(best.Nanoseconds())/float64(2*len(sites)), "best-ns/site")
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(2*b.N*len(sites)), "ns/site")
}

// BenchmarkSegment verifies and changes 50,000 sites while threads may run. In
// "aligned" each starts a function; in "endbr64" each needs three phases.
func BenchmarkSegment(b *testing.B) {
	for _, c := range []struct {
		name    string
		port    ports.Port
		sample  int
		running bool
	}{
		{"amd64/aligned", ports.AMD64(), 0, true},
		{"amd64/endbr64", ports.AMD64(), 1, true},
		{"amd64/stopped", ports.AMD64(), 0, false},
		{"arm64", ports.ARM64(), 0, true},
		{"ppc64le", ports.PPC64LE(), 3, true},
	} {
		b.Run(c.name, func(b *testing.B) {
			const stride = 16
			seg := newSegment(b, stride*benchSites+64)
			base := seg.Range().Start
			sites := fill(b, seg, c.port.Backend, c.port.Samples[c.sample], base, stride, benchSites)
			seg.SetRunning(c.running)
			toggle(b, patch.New(seg, c.port.Backend), sites, base+1<<24)
		})
	}
}

func BenchmarkBytes(b *testing.B) {
	const base, stride = 0x40_0000, 64
	port := ports.AMD64()
	text := patch.Bytes{Addr: base, Bytes: make([]byte, stride*benchSites)}
	toggle(b, patch.New(text, port.Backend), fill(b, text, port.Backend, port.Samples[0], base, stride, benchSites), base-16)
}
