//go:build linux && amd64

package sequences

import "fmt"

// function is x86-64 code of one argument, and what it does.
type function struct {
	name string
	code []byte
	// starts has the offset of each instruction.
	starts []uint64
	// run calls step for each instruction that runs, and call for each callee.
	run func(x uint64, step func(...uint64), call func(int, uint64) uint64) uint64
}

// Each function has a slot of the segment to itself, so branches are constants.
const (
	calc, sited, loop, outer, tail, triple = 0, 1, 2, 3, 4, 5
	slotSize                               = 32
)

var functions = []function{
	calc: {
		"calc", []byte{0x48, 0x89, 0xf8, 0x48, 0x01, 0xf8, 0x48, 0x83, 0xc0, 3, 0xc3}, []uint64{0, 3, 6, 10},
		func(x uint64, step func(...uint64), _ func(int, uint64) uint64) uint64 {
			step(0, 3, 6, 10) // mov %rdi,%rax; add %rdi,%rax; add $3,%rax; ret
			return 2*x + 3
		},
	},
	sited: {
		"sited", []byte{0x0f, 0x1f, 0x44, 0, 0, 0x48, 0x8d, 0x47, 7, 0xc3}, []uint64{0, 5, 9},
		func(x uint64, step func(...uint64), _ func(int, uint64) uint64) uint64 {
			step(0, 5, 9) // a site that is off; lea 7(%rdi),%rax; ret
			return x + 7
		},
	},
	loop: {
		"loop", []byte{0x31, 0xc0, 0x48, 0x89, 0xf9, 0x48, 0x01, 0xc8, 0x48, 0xff, 0xc9, 0x75, 0xf8, 0xc3}, []uint64{0, 2, 5, 8, 11, 13},
		func(x uint64, step func(...uint64), _ func(int, uint64) uint64) uint64 {
			step(0, 2) // xor %eax,%eax; mov %rdi,%rcx
			for range x {
				step(5, 8, 11) // add %rcx,%rax; dec %rcx; jne
			}
			step(13)
			return x * (x + 1) / 2
		},
	},
	outer: {
		"outer", []byte{0x53, 0xe8, (tail-outer)*slotSize - 6, 0, 0, 0, 0x48, 0xff, 0xc0, 0x5b, 0xc3}, []uint64{0, 1, 6, 9, 10},
		func(x uint64, step func(...uint64), call func(int, uint64) uint64) uint64 {
			step(0, 1, 6, 9, 10) // push %rbx; call tail; inc %rax; pop %rbx; ret
			return call(tail, x) + 1
		},
	},
	tail: {
		"tail", []byte{0x48, 0xff, 0xc7, 0xe9, 256 + (calc-tail)*slotSize - 8, 0xff, 0xff, 0xff}, []uint64{0, 3},
		func(x uint64, step func(...uint64), call func(int, uint64) uint64) uint64 {
			step(0, 3) // inc %rdi; jmp calc
			return call(calc, x+1)
		},
	},
	triple: {
		"triple", []byte{0x48, 0x8d, 0x04, 0x7f, 0xc3}, []uint64{0, 4},
		func(x uint64, step func(...uint64), _ func(int, uint64) uint64) uint64 {
			step(0, 4) // lea (%rdi,%rdi,2),%rax; ret
			return 3 * x
		},
	},
}

// kind is what a script can put in place.
type kind uint8

const (
	counter kind = iota
	pre
	preAndPost
	returns
	redirect // to triple
	ops
	kinds
)

// item is one such thing, as the model sees it.
type item struct {
	id      int
	kind    kind
	fn      int
	offset  uint64
	enabled bool
	// hits includes misses.
	hits, missed uint64
}

func (it *item) String() string {
	names := [kinds]string{"counter", "pre", "pre and post", "return probe", "redirect", "ops"}
	return fmt.Sprintf("#%d (%s at %s+%d)", it.id, names[it.kind], functions[it.fn].name, it.offset)
}

// event is one run of a handler, and the offset, argument or result that it saw.
type event struct {
	id    int
	what  string
	value uint64
}

// model says which handlers a call runs, and what it returns.
type model struct {
	items    []*item
	disarmed bool
	events   []event
	// redirected is set once a call has been sent elsewhere.
	redirected bool
}

func (m *model) active(fn int) (items []*item) {
	for _, it := range m.items {
		if it.fn == fn && it.enabled && (it.kind == ops || !m.disarmed) {
			items = append(items, it)
		}
	}
	return items
}

func (m *model) note(it *item, what string, value uint64) {
	m.events = append(m.events, event{it.id, what, value})
}

// step fires the probes of an instruction, which runs unless it is redirected.
func (m *model) step(fn int, offset uint64, runs bool) {
	for _, it := range m.active(fn) {
		if it.kind > preAndPost || it.offset != offset {
			continue
		}
		if it.hits++; it.kind != counter {
			m.note(it, "pre", offset)
		}
		if it.kind == preAndPost && runs {
			m.note(it, "post", 0)
		}
	}
}

func (m *model) call(fn int, x uint64) (result uint64) {
	redirected := false
	for _, it := range m.active(fn) {
		redirected = redirected || it.kind == redirect
		if it.kind == ops || it.kind == returns {
			m.note(it, "entry", x)
		}
	}
	if redirected {
		m.redirected = true
		m.step(fn, 0, false)
		result = m.call(triple, x)
	} else {
		result = functions[fn].run(x, func(offsets ...uint64) {
			for _, offset := range offsets {
				m.step(fn, offset, true)
			}
		}, m.call)
	}
	for _, it := range m.active(fn) {
		if it.kind == returns {
			it.hits++
			m.note(it, "return", result)
		}
	}
	return result
}
