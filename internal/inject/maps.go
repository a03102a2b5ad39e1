package inject

import (
	"sort"
	"strconv"
	"strings"

	"github.com/ktext/ktext/arch"
)

// Mapping is a line of /proc/PID/maps; see proc_pid_maps(5).
type Mapping struct {
	arch.Range
	Read, Write, Exec, Shared bool
	Offset, Inode             uint64
	Device                    string
	// Path is a file's, or a name such as "[stack]", or empty.
	Path string
}

// ParseMaps returns the mappings that a maps file lists. It leaves out any
// line that is malformed or out of order.
func ParseMaps(text []byte) []Mapping {
	var maps []Mapping
	var end uint64
	for line := range strings.Lines(string(text)) {
		f := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 6)
		if len(f) < 5 || len(f[1]) != 4 {
			continue
		}
		ok := true
		number := func(s string, base int) uint64 {
			n, err := strconv.ParseUint(s, base, 64)
			ok = ok && err == nil
			return n
		}
		from, to, _ := strings.Cut(f[0], "-")
		m := Mapping{
			Range: arch.Range{Start: number(from, 16), End: number(to, 16)},
			Read:  f[1][0] == 'r', Write: f[1][1] == 'w', Exec: f[1][2] == 'x', Shared: f[1][3] == 's',
			Offset: number(f[2], 16), Device: f[3], Inode: number(f[4], 10),
		}
		if len(f) == 6 {
			m.Path = strings.TrimLeft(f[5], " ")
		}
		if ok && end <= m.Start && m.Start < m.End {
			maps, end = append(maps, m), m.End
		}
	}
	return maps
}

// MappingAt returns the mapping that contains addr.
func MappingAt(maps []Mapping, addr uint64) (Mapping, bool) {
	i := sort.Search(len(maps), func(i int) bool { return maps[i].End > addr })
	if i < len(maps) && maps[i].Contains(addr) {
		return maps[i], true
	}
	return Mapping{}, false
}
