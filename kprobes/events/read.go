package events

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/target"
)

// reader fetches arguments in a handler.
type reader struct {
	target target.Target
	abi    *arch.ABI
	order  binary.ByteOrder

	mu      sync.Mutex
	modules map[target.Space][]target.Module
}

// read fetches an argument. entry holds the arguments of a call that returns.
func (r *reader) read(h kprobes.Hit, a *argument, entry []byte) Value {
	var n uint64
	var err error
	switch a.source {
	case fromText:
		return Value{Kind: Text, Text: a.fetch.name}
	case fromComm:
		return Value{Kind: Text, Text: h.Task().Comm}
	case fromConst:
		n = a.n
	case fromReg:
		reg, _ := r.abi.Reg(a.fetch.name) // checked when the probe was added
		n = h.Regs()[reg]
	case fromArg:
		if entry != nil {
			n = binary.NativeEndian.Uint64(entry[8*a.n:])
		} else {
			n = h.Arg(int(a.n))
		}
	case fromResult:
		n = h.Result()
	case fromSP:
		n = h.SP()
	case fromSymbol:
		n, err = r.address(h.Space(), a.fetch.name)
	}
	for i, offset := range a.offsets {
		if i > 0 && err == nil {
			n, err = h.Word(n)
		}
		n += uint64(offset)
	}
	if err != nil {
		return unavailable(err)
	}
	return r.interpret(h, a, n)
}

func unavailable(err error) Value { return Value{Text: err.Error()} }

// interpret takes an argument's bits, or its address if it lies in memory.
func (r *reader) interpret(h kprobes.Hit, a *argument, n uint64) Value {
	if len(a.offsets) == 0 || a.kind == Text && !a.symbol && a.count == 0 {
		return r.scalar(h, a.format, n)
	}
	raw := make([]byte, a.size*max(a.count, 1))
	if err := h.Space().Read(n, raw); err != nil {
		return unavailable(err)
	}
	list := Value{Kind: List}
	for ; len(raw) > 0; raw = raw[a.size:] {
		var word [8]byte
		if r.order == binary.BigEndian {
			copy(word[8-a.size:], raw)
		} else {
			copy(word[:a.size], raw)
		}
		list.List = append(list.List, r.scalar(h, a.format, r.order.Uint64(word[:])))
	}
	if a.count == 0 {
		return list.List[0]
	}
	return list
}

var stringBuffers = sync.Pool{New: func() any { return new([MaxString]byte) }}

func (r *reader) scalar(h kprobes.Hit, t format, n uint64) Value {
	switch {
	case t.symbol:
		return Value{Kind: Text, Text: r.describe(h.Space(), n)}
	case t.kind != Text:
		return t.number(n)
	}
	buf := stringBuffers.Get().(*[MaxString]byte)
	defer stringBuffers.Put(buf)
	text, err := h.CString(n, buf[:])
	if err != nil {
		return unavailable(err)
	}
	return Value{Kind: Text, Text: string(text)}
}

// search tries each module of a space. If none will do, the list may be out of
// date, and it tries again with a new one.
func (r *reader) search(space target.Space, found func(target.Module) bool) bool {
	r.mu.Lock()
	modules := r.modules[space]
	r.mu.Unlock()
	if slices.ContainsFunc(modules, found) {
		return true
	}
	if r.target.Stop(func([]target.Space) (err error) {
		modules, err = space.Modules()
		return err
	}) != nil {
		return false
	}
	r.mu.Lock()
	if len(r.modules) > 1024 { // most of those spaces have ended
		clear(r.modules)
	}
	r.modules[space] = modules
	r.mu.Unlock()
	return slices.ContainsFunc(modules, found)
}

func (r *reader) address(space target.Space, symbol string) (addr uint64, err error) {
	if !r.search(space, func(m target.Module) bool {
		symbols := m.Object.Lookup(symbol)
		if len(symbols) > 0 {
			addr = m.Bias + symbols[0].Addr
		}
		return len(symbols) > 0
	}) {
		return 0, errors.New("no such symbol: " + symbol)
	}
	return addr, nil
}

// describe names the function that has an address.
func (r *reader) describe(space target.Space, addr uint64) string {
	name := fmt.Sprintf("%#x", addr)
	r.search(space, func(m target.Module) bool {
		if !m.Contains(addr) {
			return false
		}
		funcs := m.Object.Funcs()
		if i := target.FuncAt(funcs, addr-m.Bias); i >= 0 {
			name = fmt.Sprintf("%s+%#x", funcs[i].Name, addr-m.Bias-funcs[i].Start)
		}
		return true
	})
	return name
}
