package patch

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ktext/ktext/arch"
)

// resolve fills in the bytes of a change that may involve stubs.
func (c *commit) resolve(in *indirect, found []byte) error {
	if err := c.resolveFrom(in, found); err != nil {
		return err
	}
	s, to := in.site, in.to
	if to.Kind != arch.Calling || !c.p.needsStub(in.mod, s, to.Target) {
		err := c.p.backend.Encode(c.after(in.edit), s, c.direct(to))
		if err == nil {
			return nil
		}
		if to.Kind != arch.Calling || !errors.Is(err, arch.ErrReach) {
			return siteError(s, err)
		}
	}
	l, err := c.linker(in)
	if err != nil {
		return err
	}
	if l == nil {
		return siteError(s, fmt.Errorf("%#x is %w without a stub: add a module that has the site and room for one", to.Target, arch.ErrReach))
	}
	calls := func(stub uint64) bool {
		to.Target = stub
		return c.p.backend.Encode(c.after(in.edit), in.site, to) == nil
	}
	if ok, err := l.find(in.site, in.to.Target, calls); ok || err != nil {
		return err
	}
	return l.build(in.site, in.to.Target, calls)
}

// direct returns st as a call with no stub makes it. That skips a global entry,
// which would compute its TOC from a register that no site sets.
func (c *commit) direct(st arch.State) arch.State {
	if st.Kind != arch.Calling || c.p.localEntry == nil {
		return st
	}
	local, ok := c.locals[st.Target]
	if !ok {
		// A text need not hold the callees of its sites.
		if code := make([]byte, 8); c.p.text.Read(st.Target, code) == nil {
			local = c.p.localEntry(0, code)
		}
		store(&c.locals, st.Target, local)
	}
	st.Target += uint64(local)
	return st
}

// resolveFrom checks that found is the site in its from state, by any route.
func (c *commit) resolveFrom(in *indirect, found []byte) error {
	var expected []byte
	scratch := &c.scratch
	is := func(st arch.State) bool {
		want := c.before(in.edit)
		if c.p.backend.Encode(want, in.site, st) != nil {
			return false
		}
		ok := same(want, found)
		if !ok && expected == nil {
			expected = append(scratch[:0], want...)
		}
		return ok
	}
	from := in.from
	if direct := c.direct(from); is(direct) || direct != from && is(from) {
		return nil
	}
	if from.Kind != arch.Calling {
		return c.p.fail(ErrMismatch, in.addr, expected, found, nil)
	}
	if from.Target != 0 && from.Target == in.site.Profiler && is(arch.State{Kind: arch.Compiled}) {
		return nil
	}
	l, err := c.linker(in)
	if err != nil {
		return err
	}
	if l != nil {
		calls := func(stub uint64) bool {
			from.Target = stub
			return is(from)
		}
		// Whatever stub the site calls now, it may stop calling it.
		for _, saves := range []bool{false, true} {
			if slices.ContainsFunc(l.existing[route{in.from.Target, saves}], calls) {
				return nil
			}
		}
		if ok, err := l.find(in.site, in.from.Target, calls); ok || err != nil {
			return err
		}
	}
	return c.p.fail(ErrMismatch, in.addr, expected, found, fmt.Errorf("the site does not call %#x", in.from.Target))
}
