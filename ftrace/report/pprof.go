package report

import (
	"cmp"
	"io"

	"github.com/google/pprof/profile"

	"github.com/ktext/ktext/ftrace/tracefile"
	"github.com/ktext/ktext/internal/names"
)

// A profile has a sample for each distinct stack. Once its stacks have
// maxProfileFrames frames in all, calls on new stacks are put under a function
// named otherStacks, which keeps each function's own time and the memory bounded.
const (
	maxProfileFrames = 1 << 22
	otherStacks      = "[other stacks]"
)

// Pprof writes a profile for "go tool pprof", whose flame graph shows calls
// and self time by stack, or for a stack trace the bytes of each frame.
func Pprof(w io.Writer, r *tracefile.Reader) error {
	tree := newCallTree()
	var tracks []treeTrack
	err := each(r, func(b tracefile.Batch) error {
		if r.Mode == tracefile.Graph {
			tree.add(slot(&tracks, b.Slot), b.Events)
			return nil
		}
		for _, e := range b.Events {
			tree.nodes[tree.child(rootNode, e.Func)].calls++
		}
		return nil
	})
	for fn, calls := range r.Counts {
		if calls > 0 {
			tree.nodes[tree.child(rootNode, uint32(fn))].calls += calls
		}
	}
	at := uint32(rootNode)
	for _, frame := range r.Deepest {
		at = tree.child(at, frame.Func)
		tree.nodes[at].calls++
		tree.nodes[at].self += frame.Size
	}
	return cmp.Or(tree.profile(r).Write(w), err)
}

type callTree struct {
	nodes    []treeNode
	children map[uint64]uint32 // by parent<<32 | function
	frames   int
}

type treeNode struct {
	parent, fn, depth uint32
	calls, self       uint64
}

// The nodes that stand for no function.
const (
	rootNode = iota
	otherNode
)

type treeTrack struct {
	open []uint32
	last uint64
}

func newCallTree() *callTree {
	return &callTree{nodes: []treeNode{rootNode: {}, otherNode: {depth: 1}}, children: map[uint64]uint32{}}
}

func (t *callTree) child(parent, fn uint32) uint32 {
	key := uint64(parent)<<32 | uint64(fn)
	if n, ok := t.children[key]; ok {
		return n
	}
	if t.frames >= maxProfileFrames && parent > otherNode {
		return t.child(otherNode, fn)
	}
	n, depth := uint32(len(t.nodes)), t.nodes[parent].depth+1
	t.nodes = append(t.nodes, treeNode{parent: parent, fn: fn, depth: depth})
	t.children[key] = n
	t.frames += int(depth)
	return n
}

func (t *callTree) add(track *treeTrack, events []tracefile.Event) {
	for _, e := range events {
		top := uint32(rootNode)
		if len(track.open) > 0 {
			top = track.open[len(track.open)-1]
		}
		t.nodes[top].self += e.Time - track.last
		track.last = e.Time
		if e.Kind != tracefile.Enter {
			track.open = track.open[:len(track.open)-1]
			continue
		}
		n := t.child(top, e.Func)
		t.nodes[n].calls++
		track.open = append(track.open, n)
	}
}

func (t *callTree) profile(r *tracefile.Reader) *profile.Profile {
	p := &profile.Profile{SampleType: []*profile.ValueType{{Type: "calls", Unit: "count"}}}
	switch r.Mode {
	case tracefile.Graph:
		p.SampleType = append(p.SampleType, &profile.ValueType{Type: "time", Unit: "nanoseconds"})
	case tracefile.Stack:
		p.SampleType = append(p.SampleType, &profile.ValueType{Type: "stack", Unit: "bytes"})
	}
	mappings := map[string]*profile.Mapping{}
	locate := func(f tracefile.Func) *profile.Location {
		if mappings[f.Module] == nil {
			mappings[f.Module] = &profile.Mapping{ID: uint64(len(mappings) + 1), File: names.Printable(f.Module), HasFunctions: true}
			p.Mapping = append(p.Mapping, mappings[f.Module])
		}
		fn := &profile.Function{ID: uint64(len(p.Function) + 1), Name: displayName(f), SystemName: names.Printable(f.Name)}
		location := &profile.Location{ID: fn.ID, Mapping: mappings[f.Module], Line: []profile.Line{{Function: fn}}}
		p.Function, p.Location = append(p.Function, fn), append(p.Location, location)
		return location
	}
	for _, f := range r.Funcs {
		locate(f)
	}
	other := locate(tracefile.Func{Name: otherStacks})
	for _, node := range t.nodes[otherNode+1:] {
		stack := append(make([]*profile.Location, 0, node.depth), p.Location[node.fn])
		for n := node.parent; n != rootNode; n = t.nodes[n].parent {
			if n == otherNode {
				stack = append(stack, other)
			} else {
				stack = append(stack, p.Location[t.nodes[n].fn])
			}
		}
		values := []int64{int64(node.calls), int64(node.self)}
		p.Sample = append(p.Sample, &profile.Sample{Location: stack, Value: values[:len(p.SampleType)]})
	}
	return p
}
