//go:build linux && amd64

package sequences

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/ktext/ktext/ftrace"
	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target/self"
)

// A script is operations of three bytes: a verb, and two operands.
const (
	opSize  = 3
	maxOps  = 40
	verbAdd = 0 // up to kinds: the kind; a function, and an instruction of it
)

const (
	verbEnable = verbAdd + byte(kinds) + iota // an item
	verbDisable
	verbRemove
	verbArm  // on or off
	verbMove // ops, and their new function
	verbs
)

// rig plays a script on a segment and on the model.
type rig struct {
	model
	t       *testing.T
	target  *self.Target
	base    uint64
	session *kprobes.Session
	tracer  *ftrace.Ftrace
	points  map[*item]counted
	handles map[*item]*ftrace.Handle
	seen    []event
	story   []string

	added, refused int
}

type counted interface {
	kprobes.Point
	Hits() uint64
	Missed() uint64
}

func (r *rig) failf(format string, args ...any) {
	r.t.Helper()
	r.t.Fatalf("%s\nafter:\n%s", fmt.Sprintf(format, args...), strings.Join(r.story, "\n"))
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.failf("%v", err)
	}
}

// did reports whether an operation took effect. A segment has no traps, so one
// may be refused for want of room, and must then have changed nothing.
func (r *rig) did(what string, it *item, err error) bool {
	r.story = append(r.story, fmt.Sprint(what, " ", it, ": ", err))
	return err == nil
}

func play(t *testing.T, script []byte) *rig {
	r := &rig{t: t, points: map[*item]counted{}, handles: map[*item]*ftrace.Handle{}}
	segment, err := patch.NewSegment(4096)
	r.must(err)
	defer segment.Close()
	r.target, err = self.New(segment)
	r.must(err)
	defer r.target.Close()

	text := bytes.Repeat([]byte{0xcc}, slotSize*len(functions))
	for i, f := range functions {
		copy(text[i*slotSize:], f.code)
	}
	r.base = segment.Range().Start
	r.must(errors.Join(segment.Write(r.base, text), segment.Sync()))
	for i, f := range functions {
		r.must(r.target.Define(f.name, r.addr(i), len(f.code)))
	}
	r.session, err = kprobes.New(r.target)
	r.must(err)
	r.tracer, err = ftrace.Attach(r.target, ftrace.Trampolines{})
	r.must(err)

	for op := range slices.Chunk(script[:min(len(script)/opSize, maxOps)*opSize], opSize) {
		r.do(op[0]%verbs, int(op[1]), int(op[2]))
		r.compare(uint64(op[2]%3 + 1))
	}

	r.must(errors.Join(r.session.Err(), r.session.Close()))
	r.items = slices.DeleteFunc(r.items, func(it *item) bool { return it.kind != ops })
	r.compare(2)
	r.must(r.tracer.Close())
	r.items = nil
	r.compare(2)
	left := make([]byte, len(text))
	if r.must(segment.Read(r.base, left)); !bytes.Equal(left, text) {
		r.failf("the text is left as %x", left)
	}
	return r
}

func (r *rig) addr(fn int) uint64 { return r.base + uint64(fn*slotSize) }

func (r *rig) do(verb byte, x, y int) {
	switch {
	case verb < verbEnable:
		r.add(kind(verb), x%len(functions), y)
	case verb == verbArm:
		if on := x%2 == 0; r.did(fmt.Sprint("arm ", on), nil, r.session.SetArmed(on)) {
			r.disarmed = !on
		}
	case len(r.items) > 0:
		r.change(verb, r.items[x%len(r.items)], y%len(functions))
	}
}

func (r *rig) change(verb byte, it *item, fn int) {
	point, handle := r.points[it], r.handles[it]
	switch {
	case verb == verbRemove:
		if r.did("remove", it, nil); handle != nil {
			r.must(handle.Close())
		} else {
			r.must(r.session.Unregister(point))
		}
		r.items = slices.DeleteFunc(r.items, func(other *item) bool { return other == it })
	case handle != nil:
		if r.did("move to "+functions[fn].name, it, handle.Set(r.ops(it, fn))) {
			it.fn = fn
		}
	case verb == verbEnable:
		it.enabled = r.did("enable", it, r.session.Enable(point)) || it.enabled
	case verb == verbDisable:
		r.did("disable", it, nil)
		r.must(r.session.Disable(point))
		it.enabled = false
	}
}

func (r *rig) see(it *item, what string, value uint64) {
	r.seen = append(r.seen, event{it.id, what, value})
}

func (r *rig) ops(it *item, fn int) ftrace.Ops {
	return ftrace.Ops{Filter: []string{functions[fn].name}, Func: func(c *ftrace.Call) { r.see(it, "entry", c.Arg(0)) }}
}

func (r *rig) add(k kind, fn, where int) {
	f := functions[fn]
	it := &item{id: len(r.story), kind: k, fn: fn, enabled: k == ops || where < 224}
	var err error
	switch k {
	case ops:
		r.handles[it], err = r.tracer.Register(r.ops(it, fn))
	case redirect:
		r.points[it] = &kprobes.Redirect{From: f.name, To: "triple", Disabled: !it.enabled}
	case returns:
		r.points[it] = &kprobes.ReturnProbe{
			Symbol: f.name, Disabled: !it.enabled,
			Entry:  func(h kprobes.Hit, _ kprobes.Call) bool { r.see(it, "entry", h.Arg(0)); return true },
			Return: func(h kprobes.Hit, _ kprobes.Call) { r.see(it, "return", h.Result()) },
		}
	default:
		it.offset = f.starts[where%len(f.starts)]
		p := &kprobes.Probe{Symbol: f.name, Offset: it.offset, Disabled: !it.enabled}
		if k != counter {
			p.Pre = func(h kprobes.Hit) kprobes.Verdict { r.see(it, "pre", h.PC()-r.addr(fn)); return kprobes.Continue }
		}
		if k == preAndPost {
			p.Post = func(kprobes.Hit) { r.see(it, "post", 0) }
		}
		r.points[it] = p
	}
	if k != ops {
		err = r.session.Register(r.points[it])
	}
	if !r.did(fmt.Sprint("add, enabled ", it.enabled), it, err) {
		r.refused++
		return
	}
	r.added++
	r.items = append(r.items, it)
}

// compare calls every function. The order of handlers is left to other tests.
func (r *rig) compare(x uint64) {
	order := func(a, b event) int {
		return cmp.Or(cmp.Compare(a.id, b.id), cmp.Compare(a.what, b.what), cmp.Compare(a.value, b.value))
	}
	for fn, f := range functions {
		r.events, r.seen, r.redirected = r.events[:0], r.seen[:0], false
		want := r.call(fn, x)
		got, err := r.target.Call(r.addr(fn), x)
		r.must(err)
		r.excuseMisses(fn)
		slices.SortFunc(r.events, order)
		if slices.SortFunc(r.seen, order); got != want || !slices.Equal(r.seen, r.events) {
			r.failf("%s(%d) is %d with the events %v; want %d with %v", f.name, x, got, r.seen, want, r.events)
		}
	}
	for _, it := range r.items {
		if it.kind >= redirect {
			continue
		}
		if p := r.points[it]; p.Hits() != it.hits-it.missed || p.Missed() != it.missed {
			r.failf("%v has %d hits and %d misses, want %d hits", it, p.Hits(), p.Missed(), it.hits)
		}
	}
}

// excuseMisses allows for the one return that cannot be followed: that of a
// replacement to Go, which has no place for a hook. It must be counted.
func (r *rig) excuseMisses(called int) {
	for _, it := range r.items {
		toGo := it.fn == called || called == tail && it.fn == calc
		if it.kind == returns && r.redirected && toGo && r.points[it].Missed() == it.missed+1 {
			it.missed++
			r.events = slices.DeleteFunc(r.events, func(e event) bool { return e.id == it.id && e.what == "return" })
		}
	}
}

func FuzzSequences(f *testing.F) {
	f.Add([]byte{byte(pre), calc, 1, byte(ops), calc, 0, byte(returns), tail, 0, verbDisable, 0, 0, verbArm, 1, 0, verbArm, 0, 0})
	f.Add([]byte{byte(ops), sited, 0, byte(redirect), sited, 0, byte(counter), loop, 3, verbMove, 0, outer, verbRemove, 1, 0})
	f.Add([]byte{byte(redirect), calc, 0, byte(returns), tail, 0, verbEnable, 0, 0, verbDisable, 0, 0, byte(returns), calc, 0, verbEnable, 0, 0})
	f.Fuzz(func(t *testing.T, script []byte) { play(t, script) })
}

func TestRandomSequences(t *testing.T) {
	source, script := rand.NewChaCha8([32]byte{}), make([]byte, opSize*maxOps)
	added, refused := 0, 0
	for i := range 100 {
		_, _ = source.Read(script)
		t.Run("", func(t *testing.T) {
			r := play(t, script[:opSize*(1+i%maxOps)])
			added, refused = added+r.added, refused+r.refused
		})
	}
	// The model allows any refusal, so see that they are the exception.
	if added < 4*refused {
		t.Errorf("%d items were added, and %d refused", added, refused)
	}
}
