package ftrace

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"syscall"

	"github.com/ktext/ktext/ftrace/filter"
	"github.com/ktext/ktext/ftrace/internal/recorder"
	"github.com/ktext/ktext/target"
)

// selection is the functions that a tracer chose in one object.
type selection struct {
	object  target.Object
	indexes []int // in object.Funcs()
	funcs   []recorder.Func
}

// loadedObjects returns the objects of a target, and which are main programs.
func loadedObjects(t target.Target) (objects []target.Object, mains map[target.Object]bool, err error) {
	mains = map[target.Object]bool{}
	err = t.Stop(func(spaces []target.Space) error {
		failure := target.ErrGone
		for _, s := range spaces {
			modules, err := s.Modules()
			if failure != nil {
				failure = err // one space may be dying while the others are fine
			}
			_, own := s.(target.Host) // whose every function is a module
			for i, m := range modules {
				if _, ok := mains[m.Object]; !ok {
					objects = append(objects, m.Object)
				}
				mains[m.Object] = mains[m.Object] || i == 0 || own
			}
		}
		return failure
	})
	return objects, mains, err
}

// readAhead has the main program's functions found while the engine starts.
func readAhead(t target.Target) (wait func()) {
	var reading sync.WaitGroup
	if objects, _, _ := loadedObjects(t); len(objects) > 0 { // a failure comes again later
		reading.Go(func() { objects[0].Funcs() })
	}
	return reading.Wait
}

// hookLoaded traces what is loaded now, and arranges to trace what comes later.
func (tr *Tracer) hookLoaded() error {
	objects, mains, err := loadedObjects(tr.target)
	if err != nil {
		return err
	}
	var selections []selection
	for _, o := range objects {
		s, err := tr.choose(o, mains[o])
		if err != nil {
			return err
		}
		selections = append(selections, s)
	}
	if err := cmp.Or(tr.filter.CheckLoaded(objects...), tr.under.CheckLoaded(objects...)); err != nil {
		return err
	}
	for _, s := range selections {
		if err := tr.hook(s); err != nil {
			return err
		}
	}
	switch c := tr.Coverage(); {
	case c.Traced > 0 || tr.filter.Waits():
	case len(c.Untraced) > 0:
		return cannotTrace(c.Untraced[0].Function, c.Untraced[0].Why)
	default:
		return refuse(syscall.EINVAL, "no function of %q is left to trace; widen the filter, or choose a library with '*:mod:NAME'", objects[0].Name())
	}
	tr.unwatch, err = tr.engine.Watch(tr.moduleChanged)
	return err
}

func cannotTrace(function string, why error) error {
	return fmt.Errorf("cannot trace %q: %w", function, why)
}

// moduleChanged hooks an object the first time it loads. Its hooks then come
// and go with it.
func (tr *Tracer) moduleChanged(m target.Module, loaded bool) {
	if !loaded || tr.seen[m.Object] {
		return
	}
	_, mains, _ := loadedObjects(tr.target) // it fails only if nothing is left to trace
	s, err := tr.choose(m.Object, mains[m.Object])
	if err == nil {
		err = tr.hook(s)
	}
	if err != nil {
		tr.cover(Coverage{Untraced: []Gap{{"*", m.Object.Name(), err}}})
	}
}

func (tr *Tracer) choose(o target.Object, main bool) (selection, error) {
	tr.seen[o] = true
	s, name := selection{object: o}, o.Name()
	byDefault := main && tr.filter.Subtracts()
	if !byDefault && !tr.filter.Touches(name) && !tr.under.Touches(name) {
		return s, nil
	}
	// A kernel function without a site was marked notrace for a reason.
	funcs, needsSite := o.Funcs(), tr.target.Caps().Kernel
	numbers := make([]int32, len(funcs))
	if needsSite || main && (tr.filter.Numbered() || tr.under.Numbered()) {
		sites, err := o.Sites()
		if err != nil {
			return s, err
		}
		for n, site := range sites {
			if i := target.FuncAt(funcs, site.Addr); i >= 0 {
				numbers[i] = int32(n + 1)
			}
		}
	}
	if byDefault {
		s.indexes, s.funcs = slices.Grow(s.indexes, len(funcs)), slices.Grow(s.funcs, len(funcs))
	}
	for i := range funcs {
		fn, number := &funcs[i], int(numbers[i])
		if fn.Traits&target.Fragment != 0 || needsSite && number == 0 {
			continue
		}
		if !main {
			number = 0
		}
		verdict, root := tr.filter.Judge(name, fn, number), tr.under.Judge(name, fn, number) == filter.Added
		if root || verdict == filter.Added || verdict == filter.Unmentioned && byDefault {
			s.indexes, s.funcs = append(s.indexes, i), append(s.funcs, recorder.Func{Func: fn, Module: name, Root: root})
		}
	}
	if len(s.funcs) > 0 {
		tr.modules++
	}
	return s, nil
}

func (tr *Tracer) cover(more Coverage) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	c := &tr.coverage
	c.Traced += more.Traced
	c.Untraced, c.Estimated = append(c.Untraced, more.Untraced...), append(c.Estimated, more.Estimated...)
}
