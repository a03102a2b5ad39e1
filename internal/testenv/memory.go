package testenv

import (
	"runtime/metrics"
	"testing"
)

// CapMemory fails a test, such as one input of a fuzz target, if the process
// allocates more than limit bytes in all between now and its end.
func CapMemory(t testing.TB, limit uint64) {
	before := allocated()
	t.Cleanup(func() {
		if used := allocated() - before; used > limit {
			t.Errorf("%d bytes were allocated, and the cap is %d", used, limit)
		}
	})
}

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
