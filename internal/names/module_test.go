package names

import "testing"

func TestIsModule(t *testing.T) {
	for name, want := range map[string]bool{
		"libz": true, "libz.so": true, "libz.so.1": true, "/lib/libz.so.1.2": true,
		"lib": false, "libz.so.2": false, "libz.s": false,
	} {
		if IsModule("libz.so.1.2", name) != want {
			t.Errorf("%s: want %t", name, want)
		}
	}
}
