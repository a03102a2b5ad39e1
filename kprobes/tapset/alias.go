package tapset

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/kprobes/events"
	"github.com/ktext/ktext/target"
)

// Alias is a name for some probe points.
type Alias struct {
	// Name is words joined by dots. Wildcards pass over one that starts with "_".
	// Several aliases may share a name, which then means them all.
	Name string
	// Arch, unless empty, lists the backends for which the alias exists.
	Arch []string
	// Points are specs, as for [Parse], and may name other aliases. Their values
	// become the variables of a hit; those that start with "_" are not shown.
	//
	// A point that ends in "?" may be missing. One that ends in "!" is a
	// candidate: if all its functions can be probed and all its values located,
	// the rest of the list is left out, and if not, it is.
	Points []string
	// Body, unless nil, runs at each hit, after the bodies of the aliases that
	// this is built on. It may change the variables, and skips the hit by
	// returning false. Bodies run one at a time, and must not block.
	Body func(*Hit) bool
}

// definition is an alias, parsed.
type definition struct {
	specs []*Spec
	body  func(*Hit) bool
}

// define returns the aliases that exist on an architecture, by name.
func define(aliases []Alias, arch string) (map[string][]definition, error) {
	defined := map[string][]definition{}
	for _, a := range aliases {
		specs, err := Parse(a.Points...)
		switch {
		case !aliasName.MatchString(a.Name):
			err = errors.New("a name is letters, digits and underscores, joined by dots")
		case len(a.Points) == 0:
			err = errors.New("it has no points")
		}
		if err != nil {
			return nil, fmt.Errorf("alias %.80q: %w", a.Name, err)
		}
		if len(a.Arch) == 0 || slices.Contains(a.Arch, arch) {
			defined[a.Name] = append(defined[a.Name], definition{specs, a.Body})
		}
	}
	return defined, nil
}

// Hit is what the body of an alias sees. It is valid until the body returns.
type Hit struct {
	kprobes.Hit
	// Function is the name of the function that was hit.
	Function string

	row       *row
	variables variables
	// task is the context, which is read once for all the events of a hit.
	task    target.Task
	hasTask bool
}

// Task returns the thread's IDs and command name.
func (h *Hit) Task() target.Task {
	if !h.hasTask {
		h.task, h.hasTask = h.Hit.Task(), true
	}
	return h.task
}

// Get returns a variable, which is unavailable if nothing has set it.
func (h *Hit) Get(name string) events.Value { return h.variables.get(name) }

type variables []events.Arg

func (all variables) get(name string) events.Value {
	for _, v := range all {
		if v.Name == name {
			return v.Value
		}
	}
	return events.Value{Text: "there is no variable " + name}
}

// Set adds a variable, or changes one.
func (h *Hit) Set(name string, v events.Value) {
	for i := range h.variables {
		if h.variables[i].Name == name {
			h.variables[i].Value = v
			return
		}
	}
	h.variables = append(h.variables, events.Arg{Name: name, Value: v})
}

// note names what one thread has been told to remember.
type note struct {
	thread uint64
	name   string
}

func (h *Hit) note(name string) note {
	if _, ok := h.Space().(target.Guest); ok {
		return note{h.Task().Addr, name} // a TID may change in an exec
	}
	return note{uint64(h.TID()), name}
}

// Remember keeps a value for a later hit of the same event by the same thread.
func (h *Hit) Remember(name string, v events.Value) {
	if h.row.notes == nil {
		h.row.notes = map[note]events.Value{}
	}
	h.row.notes[h.note(name)] = v
}

// Recall returns a value that was remembered, and forgets it.
func (h *Hit) Recall(name string) (v events.Value, ok bool) {
	key := h.note(name)
	v, ok = h.row.notes[key]
	delete(h.row.notes, key)
	return v, ok
}

// The endings of the variables that a value of type task brings with it.
const (
	taskPID  = "_pid"
	taskTID  = "_tid"
	taskComm = "_comm"
)

// setTask adds the IDs and command name of the task that a variable points to.
func (h *Hit) setTask(name string) {
	pointer := h.Get(name)
	pid, tid, comm := pointer, pointer, pointer
	if pointer.Kind != events.Unavailable {
		var task target.Task
		err := errors.New("only a kernel has tasks")
		if guest, ok := h.Space().(target.Guest); ok {
			task, err = guest.TaskAt(pointer.Number)
		}
		pid, tid, comm = signed(task.PID), signed(task.TID), events.Value{Kind: events.Text, Text: task.Comm}
		if err != nil {
			pid, tid, comm = unavailable(err), unavailable(err), unavailable(err)
		}
	}
	h.Set(name+taskPID, pid)
	h.Set(name+taskTID, tid)
	h.Set(name+taskComm, comm)
}

func signed(n int) events.Value { return events.Value{Kind: events.Signed, Number: uint64(n)} }

func boolean(b bool) events.Value {
	if b {
		return events.Value{Kind: events.Bool, Number: 1}
	}
	return events.Value{Kind: events.Bool}
}

func hidden(name string) bool { return strings.HasPrefix(name, "_") }
