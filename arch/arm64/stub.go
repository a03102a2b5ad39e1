package arm64

import "github.com/ktext/ktext/arch"

const (
	brX16 = opBR | x16<<5
	brX17 = opBR | x17<<5
	// loadNext is ldr x16, .+8.
	loadNext = opLoadLiteral | 2<<5 | x16
)

var (
	pageToX16 = class{0x9f00001f, opADRP | x16}
	addToX16  = class{0xffc003ff, opAddImm | x16<<5 | x16}
	slotToX17 = class{0xffc003ff, opLDR | x16<<5 | x17}
)

// AppendStub implements [arch.Backend]. Within 4 GiB the stub is an entry of a
// Linux module's PLT, and beyond that it holds the address:
//
//	adrp x16, to              ldr   x16, .+8
//	add  x16, x16, :lo12:to   br    x16
//	br   x16                  .quad to
func (Backend) AppendStub(dst []byte, at uint64, _ arch.Site, _ uint64, to arch.Callee) ([]byte, error) {
	a := assemble(dst, at)
	a.fail(checkAligned(to.Addr))
	if page, near := adrp(x16, at, to.Addr); near {
		a.emit(page, addToX16.value|uint32(to.Addr&0xfff)<<10, brX16)
	} else {
		a.emit(loadNext, brX16, uint32(to.Addr), uint32(to.Addr>>32))
	}
	return a.finish()
}

// Follow implements [arch.Backend].
func (Backend) Follow(text arch.Code, addr, _ uint64) (arch.Lead, bool) {
	at := addr
	if wordAt(text, at) == btiC {
		at += 4
	}
	var w [6]uint32
	for i := range w {
		w[i] = wordAt(text, at+4*uint64(i))
	}
	page, imm12 := adrTarget(w[0], at), uint64(w[1]>>10&0xfff)

	var lead arch.Lead
	switch {
	case pageToX16.has(w[0]) && addToX16.has(w[1]) && w[2] == brX16:
		lead = arch.Lead{Addr: page + imm12, Size: 12}
	case w[0] == loadNext && w[1] == brX16:
		lead = arch.Lead{Addr: uint64(w[3])<<32 | uint64(w[2]), Size: 16}
	case [4]uint32(w[:]) == [4]uint32{0x58000090, 0x10000011, 0x8b110210, brX16}:
		// GNU ld's long veneer: ldr x16, .+16; adr x17, .; add x16, x16, x17.
		lead = arch.Lead{Addr: at + 4 + (uint64(w[5])<<32 | uint64(w[4])), Size: 24}
	case !pageToX16.has(w[0]) || !slotToX17.has(w[1]) || !addToX16.has(w[2]):
		return arch.Lead{}, false
	case w[3] == brX17:
		lead = arch.Lead{Addr: page + 8*imm12, Slot: true, Size: 16}
	case w[3] == autia1716 && w[4] == brX17:
		lead = arch.Lead{Addr: page + 8*imm12, Slot: true, Size: 20}
	default:
		return arch.Lead{}, false
	}
	lead.Size += int(at - addr)
	if addr%4 != 0 || text.At(addr, lead.Size) == nil {
		return arch.Lead{}, false
	}
	return lead, true
}
