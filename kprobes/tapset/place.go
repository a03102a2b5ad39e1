package tapset

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/ktext/ktext/kprobes"
)

// placement gathers the sites of one batch, so that each is one probe.
type placement struct {
	*Set
	shared map[siteKey]*site
	fresh  []*site
}

type siteKey struct {
	object            *object
	addr              uint64
	returns, indirect bool
}

// attempt is what has come of one route in one batch.
type attempt struct {
	wish     *wish
	route    route
	bindings []*binding
}

func (a *attempt) blame(err error) error { return fmt.Errorf("%s: %w", a.wish.name, err) }

// refusal returns the first reason, if every instance was refused.
func (a *attempt) refusal() error {
	if a.route.optional || len(a.bindings) == 0 || slices.ContainsFunc(a.bindings, func(b *binding) bool { return b.instance.refused == nil }) {
		return nil
	}
	return a.bindings[0].refusal()
}

func (b *binding) refusal() error { return fmt.Errorf("%v: %w", b.instance, b.instance.refused) }

func (p *placement) add(a *attempt, objects []*object) error {
	r := a.route
	var bindings []*binding
	for _, o := range objects {
		if !o.answersTo(r.point) {
			continue
		}
		instances, err := p.instances(r.point, o)
		if p.places += len(instances); err != nil {
			return err
		} else if p.places > MaxPlaces {
			return fmt.Errorf("more than %d places match; narrow the pattern, or add .call", MaxPlaces)
		} else if len(instances) == 0 && o.late {
			a.wish.why = o.lacks(r.point)
		}
		for _, in := range instances {
			bindings = append(bindings, bind(r, in))
		}
	}
	if err := mistake(bindings); err != nil {
		return err
	}
	a.bindings = bindings
	for _, b := range bindings {
		if r.alias == "" && !b.chosen && p.options.Emit != nil {
			b.layers[0].values = parameters(b.instance, r.returns())
		}
		if b.row = a.wish.row(r, b); b.instance.refused == nil {
			p.join(b, r.returns())
		}
	}
	return nil
}

// mistake finds a value that makes sense in none of a route's instances.
func mistake(bindings []*binding) error {
	if len(bindings) == 0 {
		return nil
	}
	sensible := map[*expr]bool{}
	for _, b := range bindings {
		for v := range b.values {
			sensible[v.expr] = sensible[v.expr] || !v.isMistake()
		}
	}
	// A body may set any variable.
	defined, open := map[string]bool{}, bindings[0].skips()
	for v := range bindings[0].values {
		if !sensible[v.expr] {
			return v.err
		} else if v.isVariable() && !open && !defined[v.source] {
			return fmt.Errorf("there is no variable %s; a parameter is written $%[1]s", v.source)
		}
		if defined[v.name] = true; v.as.task {
			defined[v.name+taskPID], defined[v.name+taskTID], defined[v.name+taskComm] = true, true, true
		}
	}
	return nil
}

func (p *placement) join(b *binding, returns bool) {
	key := siteKey{b.instance.object, b.instance.Addr, returns, b.instance.indirect}
	if p.shared[key] == nil {
		p.shared[key] = &site{set: p.Set, returns: returns}
		p.fresh = append(p.fresh, p.shared[key])
	}
	b.site = p.shared[key]
	b.site.bindings = append(b.site.bindings, b)
}

// register puts in as many sites as can be. A batch fails whole, so it is halved
// after each refusal: many of them then do not cost a pass over all the rest each.
func (p *placement) register(sites []*site) {
	if len(sites) == 0 {
		return
	}
	err := p.session.Register(probesOf(sites)...)
	if err == nil {
		p.sites = append(p.sites, sites...)
		return
	}
	refused, rest := sites, []*site(nil)
	if bad, ok := errors.AsType[*kprobes.Error](err); ok {
		refused, rest, err = sites[bad.Index:][:1], slices.Concat(sites[:bad.Index], sites[bad.Index+1:]), bad.Err
	}
	for _, s := range refused {
		for _, b := range s.bindings {
			b.instance.refused = cmp.Or(b.instance.refused, err)
		}
	}
	p.register(rest[:len(rest)/2])
	p.register(rest[len(rest)/2:])
}
