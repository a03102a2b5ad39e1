package kernel_test

import (
	"io"
	"testing"
	"time"

	"github.com/ktext/ktext/ftrace"
	"github.com/ktext/ktext/ftrace/tracefile"
	"github.com/ktext/ktext/internal/testkernel"
	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/target/kernel"
)

func eachGuest(b *testing.B, f func(b *testing.B, s session)) {
	for _, build := range testkernel.Wanted() {
		b.Run(build.String(), func(b *testing.B) { f(b, boot(b, build)) })
	}
}

func timed(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

// BenchmarkHit compares a counted hit with a breakpoint that is stepped over,
// which is the least that gdb does for one.
func BenchmarkHit(b *testing.B) {
	eachGuest(b, func(b *testing.B, s session) {
		k := dial(b, s.g, s.image)
		// cost returns the nanoseconds that each hit adds to the best of some runs.
		cost := func(n, probes int, traps kprobes.Traps) float64 {
			best := func() time.Duration {
				run := func() { s.g.Run(copies(n)) }
				return min(timed(run), timed(run), timed(run))
			}
			var points []kprobes.Point
			for range probes {
				points = append(points, &kprobes.Probe{Symbol: "read_zero", Traps: traps})
			}
			without := best()
			session := probe(b, k, points...)
			defer session.Close()
			return float64(best()-without) / float64(2*n*probes)
		}
		for b.Loop() {
			// One counter would be lost in the noise of the system call.
			counted, trapped := cost(20000, 100, kprobes.TrapsIfOwned), cost(50, 1, kprobes.TrapsAlways)
			b.ReportMetric(counted, "ns/count")
			b.ReportMetric(trapped, "ns/trap")
			b.ReportMetric(trapped/counted, "ratio")
		}
	})
}

// BenchmarkAllSites turns every site on, with the kernel's own ftrace and with
// ours. The stub's limit is the time that it takes to read the text and write it.
func BenchmarkAllSites(b *testing.B) {
	eachGuest(b, func(b *testing.B, s session) {
		for b.Loop() {
			linux := timed(func() { s.g.Run(tracing + "echo function >current_tracer") })
			s.g.Run(tracing + "echo nop >current_tracer")
			k := dial(b, s.g, s.image)
			m := modules(b, k)[0]
			stub := timed(func() {
				check(b, k.Guest().Pause(func() error {
					text := make([]byte, m.Len())
					check(b, k.Guest().Read(m.Start, text))
					return k.Guest().Write(m.Start, text)
				}))
			})
			b.ReportMetric(stub.Seconds(), "s/stub")
			var tracer *ftrace.Tracer
			var err error
			ours := timed(func() { tracer, err = ftrace.Trace(k, io.Discard, ftrace.Options{Mode: tracefile.Count}) })
			check(b, err)
			check(b, tracer.Close())
			check(b, k.Close())
			b.ReportMetric(linux.Seconds(), "s/linux")
			b.ReportMetric(ours.Seconds(), "s/tracer")
		}
	})
}

// BenchmarkFirstEvent takes the time from Dial to the first recorded hit.
func BenchmarkFirstEvent(b *testing.B) {
	eachGuest(b, func(b *testing.B, s session) {
		defer s.load("dd if=/dev/zero of=/dev/null count=1 2>/tmp/dd; usleep 10000")()
		for name, image := range map[string]func(testing.TB) string{"stock": func(b testing.TB) string { return imageFor(b, s.build) }, "dwarf": s.build.Vmlinux} {
			b.Run(name, func(b *testing.B) {
				for b.Loop() {
					k, err := kernel.Dial(s.g.GDB, image(b))
					check(b, err)
					hit := make(chan struct{}, 1)
					probe(b, k, &kprobes.Probe{Symbol: "vfs_read", Record: func(kprobes.Event) {
						select {
						case hit <- struct{}{}:
						default:
						}
					}})
					<-hit
					b.StopTimer()
					check(b, k.Close())
					b.StartTimer()
				}
			})
		}
	})
}
