package names

import "strings"

// IsModule reports whether the program, library or kernel module with a base
// name goes by name, which may have a folder and may leave off suffixes: libc,
// libc.so and /lib/libc.so.6 all name libc.so.6.
func IsModule(base, name string) bool {
	name = name[strings.LastIndexByte(name, '/')+1:]
	rest, ok := strings.CutPrefix(base, name)
	return ok && (rest == "" || strings.HasPrefix(rest, ".so") || rest[0] == '.' && strings.Contains(name, ".so"))
}
