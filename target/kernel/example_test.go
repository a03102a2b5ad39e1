package kernel_test

import (
	"fmt"
	"time"

	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/target/kernel"
)

// This counts the reads of a guest that QEMU runs with
// "-gdb unix:/tmp/guest.gdb,server=on,wait=off", and names each task that exits.
func Example() {
	k, err := kernel.Dial("/tmp/guest.gdb", "vmlinuz")
	if err != nil {
		fmt.Println(err)
		return
	}
	defer k.Close()

	reads := &kprobes.Probe{Symbol: "vfs_read"}
	exits := &kprobes.Probe{Symbol: "do_exit", Pre: func(hit kprobes.Hit) kprobes.Verdict {
		fmt.Println(hit.Task().Comm, "exits with status", hit.Arg(0))
		return kprobes.Continue
	}}
	session, err := kprobes.New(k)
	if err == nil {
		err = session.Register(reads, exits)
	}
	if err != nil {
		fmt.Println(err)
		return
	}
	time.Sleep(10 * time.Second)
	fmt.Println(reads.Hits(), "reads")
}
