package process_test

import (
	"fmt"
	"os/exec"

	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/process"
)

// A program is held at its start, where its modules can be examined or probed.
func ExampleLaunch() {
	p, err := process.Launch(exec.Command("true"))
	if err != nil {
		fmt.Println(err)
		return
	}
	defer p.Close()

	err = p.Stop(func(spaces []target.Space) error {
		modules, err := spaces[0].Modules()
		for _, m := range modules {
			fmt.Printf("%s is at %#x\n", m.Object.Name(), m.Start)
		}
		return err
	})
	if err == nil {
		err = p.Resume()
	}
	if err != nil {
		fmt.Println(err)
		return
	}
	status, err := p.Wait()
	fmt.Println(status.ExitStatus(), err)
}
