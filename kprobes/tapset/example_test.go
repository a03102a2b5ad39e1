package tapset_test

import (
	"fmt"
	"log"
	"os/exec"

	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/kprobes/events"
	"github.com/ktext/ktext/kprobes/tapset"
	"github.com/ktext/ktext/target/kernel"
	"github.com/ktext/ktext/target/process"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return v
}

// Define an event for the files that a program fails to open.
func Example() {
	failed := tapset.Alias{
		Name:   "open.failed",
		Points: []string{`process("libc").function("open64").return _fd=returnval():s32`},
		Body:   func(h *tapset.Hit) bool { return int64(h.Get("_fd").Number) < 0 },
	}
	program := must(process.Launch(exec.Command("cat", "/missing")))
	defer program.Close()
	session := must(kprobes.New(program))
	defer session.Close()
	must(tapset.Register(session, must(tapset.Parse("open.*")), tapset.Options{
		Aliases: []tapset.Alias{failed},
		Emit:    func(e *events.Event) { fmt.Println(e.Probe, "in process", e.PID) },
	}))
	if program.Resume() == nil {
		<-program.Done()
	}
}

// Follow the programs of a kernel that runs under qemu -s.
func ExampleWatchProcesses() {
	guest := must(kernel.Dial("localhost:1234", "vmlinuz"))
	defer guest.Close()
	session := must(kprobes.New(guest))
	defer session.Close()
	must(tapset.WatchProcesses(session, tapset.ProcessHandlers{
		Exec: func(e tapset.Exec) { fmt.Println(e.PID, e.Comm, "runs", e.Filename) },
		Exit: func(e tapset.Exit) { fmt.Println(e.PID, e.Comm, "ends with", e.Code>>8) },
	}))
	<-guest.Done()
}

func ExampleParse() {
	specs := must(tapset.Parse(`kernel.function( "vfs_read" ).return ?,process.exec   size=$count`))
	fmt.Println(specs[0])
	_, err := tapset.Parse(`kernel.function("vfs_read") $count:int`)
	fmt.Println(err)
	// Output:
	// kernel.function("vfs_read").return?, process.exec size=$count
	// probe "kernel.function(\"vfs_read\") $count:int": "$count:int": the types are u8 to u64, s8 to s64, x8 to x64, string and task
}
