package detour

import "github.com/ktext/ktext/target"

// observer is the engine as its target sees it.
type observer struct{ *Engine }

func (o observer) Trap(t target.Thread, addr uint64) bool {
	s := o.space(t.Space())
	if s == nil {
		return false
	}
	ours, err := s.trap(t, addr)
	o.note(err)
	return ours
}

func (o observer) Signal(t target.Thread, fault bool) {
	if s := o.space(t.Space()); s != nil {
		o.note(s.signal(t, fault))
	}
}

func (o observer) ThreadStarted(t, creator target.Thread) {
	if f, ok := o.space(t.Space()).follower(); ok {
		f.ThreadStarted(t, creator)
	}
	if creator != nil && creator.Space() != t.Space() {
		for _, k := range o.kin {
			k.Forked(creator, t)
		}
	}
}

func (o observer) ThreadEnded(s target.Space, id int) {
	if f, ok := o.space(s).follower(); ok {
		f.ThreadEnded(s, id)
	}
}

func (o observer) SpaceStarted(s, parent target.Space) {
	if known := o.space(parent); known != nil {
		known.fork(s)
	} else if !o.closed {
		o.note(o.Do(func() error { return o.addSpace(s) }))
	}
}

func (o observer) SpaceEnded(s target.Space) {
	if known := o.space(s); known != nil {
		known.end()
	}
	for _, k := range o.kin {
		k.Ended(s)
	}
}

func (o observer) ModulesChanged(s target.Space) {
	if known := o.space(s); known != nil && !o.closed {
		o.note(o.Do(known.refresh))
	}
}

func (o observer) Closing() error { return o.shutdown() }
