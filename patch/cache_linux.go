//go:build arm64 || ppc64le || ppc64

package patch

const coherent = false

// flushCaches makes instruction fetches from start to end see earlier stores.
// Data caches behave as if physically addressed, so the executable addresses
// serve for stores through the other mapping too.
func flushCaches(start, end uint64)
