package archtest

import (
	"bytes"
	"errors"
	"slices"

	"github.com/ktext/ktext/patch"
)

// checkPatcher takes a site through Linux's operations and its three errors.
func (c *checker) checkPatcher(pl placed) {
	const roomSize = 512
	base, s := pl.text.Addr, pl.site
	room := base + uint64(len(pl.Code)+63)&^63
	mem := patch.Bytes{Addr: base, Bytes: make([]byte, room-base+roomSize)}
	copy(mem.Bytes, pl.Code)
	text := &FaultyText{Text: mem}
	p := patch.New(text, c.Backend)
	mod := c.module(mem, room)
	c.Add("AddModule", p.AddModule(mod))

	near, far := base+0x4000, base+1<<35
	for _, op := range []struct {
		name string
		do   func() error
	}{
		{"InitNop", func() error { return p.InitNop(mod, s) }},
		{"MakeCall", func() error { return p.MakeCall(s, near) }},
		{"ModifyCall to a distant target", func() error { return p.ModifyCall(s, near, far) }},
		{"MakeNop", func() error { return p.MakeNop(mod, s, far) }},
	} {
		before := slices.Clone(mem.Bytes)
		fails := func(want error) {
			if err := op.do(); !errors.Is(err, want) || !bytes.Equal(mem.Bytes, before) {
				c.Addf("%s: %s must fail with %q and change nothing, but gives the error %v", pl.Name, op.name, want.Error(), err)
			}
			*text = FaultyText{Text: mem}
		}
		text.Reads = Fault{At: 1, Stuck: true}
		fails(patch.ErrRead)
		if op.name == "InitNop" && !p.NeedInitNop(s) {
			continue
		}
		text.Writes = Fault{At: 1}
		fails(patch.ErrWrite)
		if err := op.do(); err != nil {
			c.Addf("%s: %s fails: %w", pl.Name, op.name, err)
			return
		}
		before = slices.Clone(mem.Bytes)
		fails(patch.ErrMismatch)
	}
}
