package tapset

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/ktext/ktext/internal/names"
)

// route is one way from a spec, through aliases, to a point that names functions.
type route struct {
	point
	// alias is the outermost, and names the events.
	alias string
	// layers run in order. The last is the spec's own.
	layers []layer
}

// layer is what one list of points adds to a hit.
type layer struct {
	values []expr
	body   func(*Hit) bool
}

// missing marks the errors that "?" and "!" forgive.
type missing struct{ error }

func (m missing) Unwrap() error { return m.error }

func isMissing(err error) bool { return errors.As(err, new(missing)) }

func missingf(format string, args ...any) error { return missing{fmt.Errorf(format, args...)} }

// expander turns specs into routes, choosing among candidates by what is loaded.
type expander struct {
	*finder
	aliases map[string][]definition
	points  int
	// path is the aliases that are being expanded.
	path []string
}

func (x *expander) list(d definition) (routes []route, _ error) {
	// rejected is why the latest points, if they were candidates, did not do.
	var rejected []string
	elsewhere := 0
	for _, spec := range d.specs {
		for _, p := range spec.points {
			found, err := x.point(p)
			for i := range found {
				found[i].layers = append(slices.Clip(found[i].layers), layer{spec.values, d.body})
				found[i].optional = found[i].optional || p.optional
				if err == nil && p.sufficient {
					err = x.whole(found[i])
				}
			}
			switch {
			case err == nil && p.sufficient && len(found) > 0:
				return append(routes, found...), nil
			case err == nil:
				if routes = append(routes, found...); len(found) > 0 {
					rejected, elsewhere = nil, 0
				}
			case !isMissing(err) || !p.optional && !p.sufficient:
				return nil, err
			case p.sufficient:
				if errors.Is(err, errNotKernel) {
					elsewhere++
				}
				rejected = append(rejected, err.Error())
			}
		}
	}
	if elsewhere > 0 && elsewhere == len(rejected) {
		return nil, errNotKernel
	} else if len(rejected) > 0 {
		return nil, missingf("no candidate will do: %.1000s", strings.Join(rejected, "; "))
	}
	return routes, nil
}

func (x *expander) point(p point) (routes []route, _ error) {
	if x.points++; x.points > MaxPoints {
		return nil, fmt.Errorf("the probes expand to more than %d points", MaxPoints)
	}
	if p.scope != "" {
		if err := x.exists(p); err != nil {
			return nil, fmt.Errorf("%v: %w", p, err)
		}
		return []route{{point: p}}, nil
	}
	known := slices.Sorted(maps.Keys(x.aliases))
	matched := slices.DeleteFunc(slices.Clone(known), func(name string) bool {
		ok, _ := path.Match(p.glob, name) // the parser lets no bad pattern through
		return !ok || hidden(name) && !hidden(p.glob)
	})
	if len(matched) == 0 {
		hint := names.Suggest(p.glob, slices.Values(slices.DeleteFunc(known, hidden)))
		return nil, missingf("%.200s: no such alias%s", p.glob, cmp.Or(hint, `; a function is written process.function("NAME") or kernel.function("NAME")`))
	}
	for _, name := range matched {
		found, err := x.alias(name)
		if err != nil && (!p.optional || !isMissing(err)) {
			return nil, err
		}
		routes = append(routes, found...)
	}
	return routes, nil
}

func (x *expander) alias(name string) (routes []route, _ error) {
	if slices.Contains(x.path, name) {
		return nil, fmt.Errorf("%s is built on itself", name)
	} else if len(x.path) == MaxDepth {
		return nil, fmt.Errorf("more than %d aliases are built on each other", MaxDepth)
	}
	x.path = append(x.path, name)
	defer func() { x.path = x.path[:len(x.path)-1] }()
	for _, d := range x.aliases[name] {
		found, err := x.list(d)
		if err != nil && !hidden(name) {
			err = fmt.Errorf("%s: %w", name, err)
		}
		if err != nil {
			return nil, err
		}
		routes = append(routes, found...)
	}
	for i := range routes {
		routes[i].alias = name
	}
	return routes, nil
}

// whole checks that a candidate would miss no call, and lack no value.
func (x *expander) whole(r route) error {
	for _, o := range x.owners(r.point) {
		instances, err := x.instances(r.point, o)
		if err != nil {
			return err
		}
		for _, in := range instances {
			if in.refused != nil {
				return missingf("%v: %w", in, in.refused)
			}
			for v := range bind(r, in).values {
				if v.err != nil {
					return missing{v.err}
				}
			}
		}
	}
	return nil
}
