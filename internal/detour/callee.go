package detour

import (
	"errors"
	"sync/atomic"

	"github.com/ktext/ktext/arch"
)

// callee is a hook with a handler, in one loaded module.
type callee struct {
	hook *Hook
	bias uint64
	env  arch.Env
	// number is the argument of its routine: its index among the callees, plus
	// maxCallees for each that has had that index before. So a thread that is
	// still in an old stub does not run the handler of a newer hook.
	number uint32
}

const maxCallees = 1 << 22

// callees finds handlers by number. Only find may be called while the target runs.
type callees struct {
	table atomic.Pointer[[]atomic.Pointer[callee]]
	used  int
	free  []uint32 // the next numbers of vacant indexes, oldest first
}

func (c *callees) find(number uint32) *callee {
	if table := c.table.Load(); table != nil && int(number%maxCallees) < len(*table) {
		if found := (*table)[number%maxCallees].Load(); found != nil && found.number == number {
			return found
		}
	}
	return nil
}

// number returns the number of a hook in a module, and gives it one if need be.
func (c *callees) number(h *Hook, bias uint64, env arch.Env) (uint32, error) {
	if known := c.find(h.number); known != nil && known.hook == h && known.bias == bias {
		return h.number, nil
	}
	switch {
	case len(c.free) > 0:
		h.number, c.free = c.free[0], c.free[1:]
	case c.used == maxCallees:
		return 0, errors.New("too many handlers in one program")
	default:
		h.number = uint32(c.used)
		c.used++
		c.grow()
	}
	(*c.table.Load())[h.number%maxCallees].Store(&callee{h, bias, env, h.number})
	return h.number, nil
}

func (c *callees) grow() {
	old := c.table.Load()
	if old != nil && c.used <= len(*old) {
		return
	}
	table := make([]atomic.Pointer[callee], 2*c.used)
	for i := range c.used - 1 {
		table[i].Store((*old)[i].Load())
	}
	c.table.Store(&table)
}

// sweep frees the numbers of hooks whose stubs have been retired.
func (c *callees) sweep() {
	for i := range c.used {
		entry := &(*c.table.Load())[i]
		if old := entry.Load(); old != nil && !old.hook.live.Load() {
			entry.Store(nil)
			c.free = append(c.free, (old.number+maxCallees)%postArg)
		}
	}
}
