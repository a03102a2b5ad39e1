// Livepatch patches a function in this process while it could be running, and
// shows its bytes and its result at each step.
package main

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"runtime"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target/self"
)

// programs has, for each machine, a function that starts with the nops of
// -fpatchable-function-entry and returns its argument, and a hook for its call
// site that doubles that argument.
var programs = map[string]struct{ identity, doubler string }{
	"amd64":   {"9090909090" + "4889f8" + "c3", "4801ff" + "c3"},
	"arm64":   {"1f2003d5" + "1f2003d5" + "c0035fd6", "0000008b" + "ea031eaa" + "fe0309aa" + "40015fd6"},
	"ppc64le": {"00000060" + "00000060" + "2000804e", "141a637c" + "a602887d" + "a603897d" + "a603087c" + "2004804e"},
}

func main() {
	log.SetFlags(0)
	if err := run(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer) error {
	segment, err := patch.NewSegment(4096)
	if err != nil {
		return err
	}
	defer segment.Close()
	t, err := self.New(segment)
	if err != nil {
		return err
	}
	defer t.Close()

	load := func(name, text string) (addr uint64) {
		code, hexErr := hex.DecodeString(text)
		addr, loadErr := t.Load(name, code)
		err = errors.Join(err, hexErr, loadErr)
		return addr
	}
	program := programs[runtime.GOARCH]
	identity, doubler := load("identity", program.identity), load("doubler", program.doubler)
	p := patch.New(segment, t.Backend())
	site, _, siteErr := p.Recognize(arch.Query{Entry: identity})
	if err = errors.Join(err, siteErr); err != nil {
		return err
	}

	for _, step := range []struct {
		name    string
		running bool
		do      func() error
	}{
		{"compiled", false, func() error { return nil }},
		// A thread could be among the compiler's nops, so this step needs a stop.
		{"InitNop", false, func() error { return p.InitNop(nil, site) }},
		{"MakeCall", true, func() error { return p.MakeCall(site, doubler) }},
		{"MakeNop", true, func() error { return p.MakeNop(nil, site, doubler) }},
	} {
		segment.SetRunning(step.running)
		if err := step.do(); err != nil {
			return err
		}
		window := site.Window()
		code := make([]byte, window.Len())
		result, err := t.Call(identity, 21)
		if err = errors.Join(err, segment.Read(window.Start, code)); err != nil {
			return err
		}
		fmt.Fprintf(out, "%-8s  f(21) = %d  % x  %s\n", step.name, result, code, patch.Disassemble(t.Backend(), window.Start, code))
	}
	return nil
}
