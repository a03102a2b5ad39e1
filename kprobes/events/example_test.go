package events_test

import (
	"fmt"
	"log"
	"os/exec"

	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/kprobes/events"
	"github.com/ktext/ktext/target/process"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return v
}

// Print the files that a program opens.
func Example() {
	specs := must(events.Parse("p:open libc:open64 path=$arg1:string"))
	program := must(process.Launch(exec.Command("cat", "/etc/passwd")))
	defer program.Close()
	session := must(kprobes.New(program))
	defer session.Close()
	set := must(events.Register(session, specs, events.Options{Emit: func(e *events.Event) {
		fmt.Println(e.Probe, e.Args[0].Text)
	}}))
	defer set.Close()
	if program.Resume() == nil {
		<-program.Done()
	}
}

func ExampleEvent_AppendJSON() {
	e := events.Event{Probe: "open", Time: 5, PID: 7, TID: 8, Args: []events.Arg{
		{Name: "flags", Value: events.Value{Kind: events.Hex, Number: 64}},
		{Name: "path"},
	}}
	fmt.Printf("%s\n", e.AppendJSON(nil))
	// Output: {"probe":"open","time_ns":5,"pid":7,"tid":8,"args":{"flags":"0x40","path":null}}
}
