package image

import (
	"cmp"
	"math/bits"
	"slices"
)

// keyed is an address and what is found there.
type keyed struct {
	addr uint64
	ref  uint32
	// extra is for the caller, in what would otherwise be padding.
	extra uint32
}

// sortKeyed sorts by address, and keeps the order of equals. A radix sort over
// the few bits that differ is several times as fast as comparing.
func sortKeyed(keys []keyed) []keyed {
	var differ uint64
	sorted := true
	for i := 1; i < len(keys); i++ {
		differ |= keys[i].addr ^ keys[0].addr
		sorted = sorted && keys[i-1].addr <= keys[i].addr
	}
	if sorted {
		return keys
	}
	if len(keys) < 256 {
		slices.SortStableFunc(keys, func(a, b keyed) int { return cmp.Compare(a.addr, b.addr) })
		return keys
	}
	const digitBits = 11
	const mask = 1<<digitBits - 1
	spare := make([]keyed, len(keys))
	for differ != 0 {
		shift := uint(bits.TrailingZeros64(differ)) % 64
		differ &^= mask << shift
		var starts [mask + 1]uint32
		for _, k := range keys {
			starts[k.addr>>shift&mask]++
		}
		var sum uint32
		for i, n := range &starts {
			starts[i], sum = sum, sum+n
		}
		for _, k := range keys {
			at := &starts[k.addr>>shift&mask]
			spare[*at] = k
			*at++
		}
		keys, spare = spare, keys
	}
	return keys
}
