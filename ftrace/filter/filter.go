// Package filter chooses functions with the syntax of Linux's
// set_ftrace_filter.
//
//	name        that function
//	read*       a glob, with *, ? and […]
//	!pat        takes back what earlier patterns chose
//	pat:mod:m   only in the modules or libraries that the glob m matches
//	pat:mod:!m  everywhere else
//	7           the seventh site
//
// Later patterns override earlier ones. A C++ or Rust function answers to its
// symbol, to its demangled name, and to that without parameters and template
// arguments.
package filter

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/ktext/ktext/internal/names"
	"github.com/ktext/ktext/target"
)

// The limits of a filter. Every function is compared with every glob, while
// plain names are looked up.
const (
	MaxPatterns   = 1 << 20
	MaxGlobs      = 1 << 12
	MaxPatternLen = 1 << 14
)

// maxStems is how many searches of a name are quicker than demangling it.
const maxStems = 32

// Filter is a list of patterns. It remembers which of them have matched, and so
// is not safe for concurrent use.
type Filter struct {
	patterns []pattern
	// These hold indexes of patterns. A glob is in byName too, so that
	// operator[] and main.F[...] can be written as they are.
	byName  map[string][]int
	byIndex map[int][]int
	globs   []int
	// stems has the stem of each pattern, or just "" if they are many.
	stems []string
}

// New parses patterns.
func New(patterns ...string) (*Filter, error) {
	if len(patterns) > MaxPatterns {
		return nil, errorf("more than %d patterns; use globs", MaxPatterns)
	}
	f := &Filter{byName: map[string][]int{}, byIndex: map[int][]int{}}
	for i, text := range patterns {
		p, err := parsePattern(text)
		if err != nil {
			return nil, err
		}
		f.patterns = append(f.patterns, p)
		if p.index != 0 {
			f.byIndex[p.index] = append(f.byIndex[p.index], i)
			continue
		}
		if f.stems = append(f.stems, p.stem()); len(f.stems) > maxStems {
			f.stems = []string{""}
		}
		f.byName[p.name] = append(f.byName[p.name], i)
		if p.isGlob() {
			f.globs = append(f.globs, i)
		}
	}
	if len(f.globs) > MaxGlobs {
		return nil, errorf("more than %d patterns have wildcards; use plain names or wider globs", MaxGlobs)
	}
	return f, nil
}

// Verdict is what a filter says about a function.
type Verdict uint8

// The verdicts.
const (
	Unmentioned Verdict = iota
	Added
	Removed
)

// Judge returns what the last pattern that matches a function does with it.
// index is the number of its site, from 1, or 0 if it has none.
func (f *Filter) Judge(module string, fn *target.Func, index int) Verdict {
	if len(f.patterns) == 0 {
		return Unmentioned
	}
	last := -1
	hit := func(i int) {
		if p := &f.patterns[i]; p.inModule(module) {
			p.matched, last = true, max(last, i)
		}
	}
	try := func(name string) {
		for _, i := range f.byName[name] {
			hit(i)
		}
		for _, i := range f.globs {
			if p := &f.patterns[i]; (i > last || !p.matched) && glob(p.name, name) {
				hit(i)
			}
		}
	}
	trySpellings := func(name string) {
		try(name)
		// Demangling is slow, so it is left out where it cannot matter.
		if names.Mangled(name) && !f.settled(module, last) &&
			slices.ContainsFunc(f.stems, func(stem string) bool { return strings.Contains(name, stem) }) {
			try(names.Short(name))
			try(names.Demangle(name))
		}
	}
	for _, i := range f.byIndex[index] {
		hit(i)
	}
	trySpellings(fn.Name)
	for _, alias := range fn.Aliases {
		trySpellings(alias)
	}
	switch {
	case last < 0:
		return Unmentioned
	case f.patterns[last].remove:
		return Removed
	}
	return Added
}

// settled reports whether no match in a module could tell more than one of the
// pattern last. With many patterns it does not look.
func (f *Filter) settled(module string, last int) bool {
	if len(f.patterns) > maxStems {
		return false
	}
	for i := range f.patterns {
		if p := &f.patterns[i]; (i > last || !p.matched) && p.inModule(module) {
			return false
		}
	}
	return true
}

// Subtracts reports whether the filter is empty or starts with a !pat, and so
// starts from a default choice and not from nothing.
func (f *Filter) Subtracts() bool { return len(f.patterns) == 0 || f.patterns[0].remove }

// Match is [Filter.Judge] for a default choice of every function.
func (f *Filter) Match(module string, fn *target.Func, index int) bool {
	v := f.Judge(module, fn, index)
	return v == Added || v == Unmentioned && f.Subtracts()
}

// Touches reports whether any pattern applies in a module.
func (f *Filter) Touches(module string) bool {
	return slices.ContainsFunc(f.patterns, func(p pattern) bool { return p.inModule(module) })
}

// Numbered reports whether any pattern is the number of a site.
func (f *Filter) Numbered() bool { return len(f.byIndex) > 0 }

// Later returns the filter without the patterns that add functions of any module.
// In Linux those are expanded once, while the rest wait for modules to load.
func (f *Filter) Later() *Filter {
	var texts []string
	for _, p := range f.patterns {
		if p.module != "" || p.remove && p.index == 0 {
			texts = append(texts, p.text)
		}
	}
	later, _ := New(texts...) // they have been parsed before
	return later
}

// Waits reports whether a pattern that adds functions has yet to match any.
func (f *Filter) Waits() bool {
	return slices.ContainsFunc(f.patterns, func(p pattern) bool { return !p.remove && !p.matched })
}

// Check fails, suggesting near names, if a pattern has matched none of the
// functions that the filter has judged, which were those of objects.
func (f *Filter) Check(objects ...target.Object) error { return f.check(objects, false) }

// CheckLoaded is [Filter.Check] for a target that may load more modules: a
// pattern for a module that is not among objects waits for it.
func (f *Filter) CheckLoaded(objects ...target.Object) error { return f.check(objects, true) }

func (f *Filter) check(objects []target.Object, mayLoad bool) error {
	for _, p := range f.patterns {
		if p.matched {
			continue
		}
		within := slices.DeleteFunc(slices.Clone(objects), func(o target.Object) bool { return !p.inModule(o.Name()) })
		switch {
		case p.index != 0:
			return errorf("there is no site number %d", p.index)
		case len(within) == 0 && p.module != "" && mayLoad:
			continue
		case len(within) == 0 && p.module != "":
			var modules []string
			for _, o := range objects {
				modules = append(modules, o.Name())
			}
			return errorf("no module matches %q%s", p.text, names.Suggest(p.module, slices.Values(modules)))
		}
		for name := range funcNames(within) {
			if name == p.name {
				return errorf("%q has no call site of its own", p.name)
			}
		}
		return noMatch(p, within, mayLoad)
	}
	return nil
}

func noMatch(p pattern, within []target.Object, mayLoad bool) error {
	text := fmt.Sprintf("no function matches %q", p.text)
	if len(within) > 0 && isStripped(within[0]) {
		text += fmt.Sprintf(" (%s is stripped)", within[0].Name())
	}
	if mayLoad && p.module == "" {
		text += "; if a later exec or dlopen brings it, add :mod:FILE"
	}
	near := names.Suggest(strings.Trim(p.name, "*"), funcNames(within))
	return errorf("%s%s", text, cmp.Or(near, "; check the spelling, or use a glob such as '*name*'"))
}

// isStripped reports whether most functions are named only for their addresses.
func isStripped(o target.Object) bool {
	unnamed := 0
	for _, fn := range o.Funcs() {
		if strings.HasPrefix(fn.Name, names.UnnamedPrefix) {
			unnamed++
		}
	}
	return 2*unnamed > len(o.Funcs())
}

func funcNames(objects []target.Object) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, o := range objects {
			for _, fn := range o.Funcs() {
				if !yield(fn.Name) {
					return
				}
				for _, alias := range fn.Aliases {
					if !yield(alias) {
						return
					}
				}
			}
		}
	}
}
