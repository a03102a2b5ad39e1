package x86

import (
	"math/bits"

	"github.com/ktext/ktext/arch"
)

// The frame of an invocation, from the top down:
//
//	the red zone, where there is one
//	the argument
//	the return address
//	the registers that the routine changes, lowest first
//	the flags, if it changes them

func redZoneIn(env arch.Env) int32 {
	if env.Kernel || env.NoRedZone {
		return 0
	}
	return redZone
}

// AppendInvoke implements [arch.Emitter].
func (Backend) AppendInvoke(dst []byte, at, routine uint64, arg uint32, env arch.Env) ([]byte, error) {
	start := len(dst)
	if redZoneIn(env) != 0 {
		dst = append(dst, "\x48\x8d\x64\x24\x80"...) // lea -128(%rsp),%rsp
	}
	dst = le.AppendUint32(append(dst, 0x68), arg) // push
	d, ok := rel32(at+uint64(len(dst)-start)+5, routine)
	if !ok {
		return dst[:start], arch.OutOfReach(at, routine)
	}
	return le.AppendUint32(append(dst, opCall), d), nil
}

// AppendLeave implements [arch.Emitter].
func (Backend) AppendLeave(dst []byte, spDelta int32, env arch.Env) []byte {
	a := newAsm(dst, 0)
	size := 8 + redZoneIn(env)
	if spDelta+size < spDelta { // too much for one instruction
		a.moveSP(size)
		size = 0
	}
	a.moveSP(spDelta + size)
	return a.code
}

// flagSaving is how a routine keeps the flags, from the cheapest on.
type flagSaving uint8

const (
	flagsUntouched  flagSaving = iota
	flagsArithmetic            // lahf and seto
	flagsWhole                 // pushf
)

// frame is what a routine saves.
type frame struct {
	regs  uint16
	flags flagSaving
}

func (f frame) has(r reg) bool { return f.regs>>r&1 != 0 }

// slot returns where r is saved.
func (f frame) slot(r reg) address {
	words := bits.OnesCount16(f.regs >> r >> 1)
	if f.flags != flagsUntouched {
		words++
	}
	return rsp.plus(int32(8 * words))
}

// above returns the address that is offset bytes above the return address.
func (f frame) above(offset int32) address {
	m := f.slot(rax)
	m.disp += int32(8*(f.regs&1)) + offset
	return m
}

func (f frame) save(a *asm) {
	for r := range noReg {
		if f.has(r) {
			a.push(r)
		}
	}
	switch f.flags {
	case flagsArithmetic:
		a.raw("\x9f\x0f\x90\xc0") // lahf; seto %al
		a.push(rax)
	case flagsWhole:
		a.raw(pushFlags)
	}
}

func (f frame) restore(a *asm) {
	switch f.flags {
	case flagsArithmetic:
		a.pop(rax)
		a.raw("\x04\x7f\x9e") // add $127,%al, which overflows if it was 1; sahf
	case flagsWhole:
		a.raw(popFlags)
	}
	for i := range noReg {
		if r := r15 - i; f.has(r) {
			a.pop(r)
		}
	}
}
