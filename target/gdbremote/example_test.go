package gdbremote_test

import (
	"fmt"

	"github.com/ktext/ktext/target/gdbremote"
)

// The program was started with: qemu-aarch64 -g /tmp/stub ./program
func ExampleDial() {
	p, err := gdbremote.Dial("/tmp/stub", "./program")
	if err != nil {
		fmt.Println(err)
		return
	}
	defer p.Close()

	// Probes are registered here, while the program is held.
	if err := p.Resume(); err != nil {
		fmt.Println(err)
		return
	}
	status, err := p.Wait()
	fmt.Println(p.Backend().Info().Name, status.ExitStatus(), err)
}
