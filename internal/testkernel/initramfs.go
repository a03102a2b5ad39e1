package testkernel

import (
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/ulikunitz/xz"
)

// initScript runs the test's script, and then each line from the console.
const initScript = `#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/bin
mkdir -p /proc /sys /dev /tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t tracefs tracefs /sys/kernel/tracing
mount -t debugfs debugfs /sys/kernel/debug
stty -echo
echo "` + endMark + `$?"
sh /script
echo "` + endMark + `$?"
while read -r line; do
	(eval "$line")
	echo "` + endMark + `$?"
done
poweroff -f
`

// initramfs returns the guest's files as a cpio archive in the "newc" format.
func (k Kernel) initramfs(t testing.TB, o Options) []byte {
	t.Helper()
	files := map[string][]byte{
		"init":        []byte(initScript),
		"script":      []byte(o.Script),
		"bin/busybox": contents(t, k.find(t, false, "bin/busybox")),
		"dummy.ko":    contents(t, k.Module(t, "drivers/net/dummy")),
	}
	for name, from := range o.Files {
		files[path.Clean("/" + name)[1:]] = contents(t, from)
	}
	folders := map[string]bool{}
	for name := range files {
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			folders[dir] = true
		}
	}
	var out []byte
	add := func(name string, mode int, data []byte) {
		// Inode, mode, owner, group, links, time, size, four device numbers, name size, checksum.
		out = fmt.Appendf(out, "070701%08x%08x%016x%08x%08x%08x%032x%08x%08x%s\x00", 0, mode, 0, 1, 0, len(data), 0, len(name)+1, 0, name)
		out = append(append(out, make([]byte, -len(out)&3)...), data...)
		out = append(out, make([]byte, -len(out)&3)...)
	}
	for _, name := range slices.Sorted(maps.Keys(folders)) {
		add(name, 0o40755, nil)
	}
	for name, data := range files {
		add(name, 0o100755, data)
	}
	add("TRAILER!!!", 0, nil)
	return out
}

// contents reads a file, and decompresses it if it is a .ko.xz.
func contents(t testing.TB, name string) []byte {
	t.Helper()
	f, err := os.Open(name)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	var r io.Reader = f
	if strings.HasSuffix(name, ".ko.xz") {
		if r, err = xz.NewReader(f); err != nil {
			t.Fatal(err)
		}
	}
	data, err := io.ReadAll(r)
	if err != nil {
		t.Fatal(err)
	}
	return data
}
