package x86

// The opcode maps (SDM volume 2, appendix A), reduced to what follows each opcode:
//
//	.  nothing         m  ModRM                 x  invalid, or not known here
//	b  8 bits          B  ModRM, 8 bits         p  prefix
//	z  16 or 32 bits   Z  ModRM, 16 or 32 bits  r  REX prefix
//	w  16 bits         g  ModRM, then for TEST an immediate
//	e  24 bits         c  ModRM that always names a register
//	v  16 to 64 bits   q  ModRM, then for EXTRQ and INSERTQ 16 bits
//	o  an address      J  a 32-bit displacement
//	0  another map     V  VEX or EVEX           X  XOP, or POP with ModRM
const (
	oneByteMap = "" +
		"mmmmbzxxmmmmbzx0" + // 00
		"mmmmbzxxmmmmbzxx" + // 10
		"mmmmbzpxmmmmbzpx" + // 20
		"mmmmbzpxmmmmbzpx" + // 30
		"rrrrrrrrrrrrrrrr" + // 40
		"................" + // 50
		"xxVmppppzZbB...." + // 60
		"bbbbbbbbbbbbbbbb" + // 70
		"BZxBmmmmmmmmmmmX" + // 80
		"..........x....." + // 90
		"oooo....bz......" + // a0
		"bbbbbbbbvvvvvvvv" + // b0
		"BBw.VVBZe.w..bx." + // c0
		"mmmmxxx.mmmmmmmm" + // d0
		"bbbbbbbbJJxb...." + // e0
		"p.pp..gg......mm" //   f0

	twoByteMap = "" +
		"mmmmx.....x.xm.B" + // 0f 00
		"mmmmmmmmmmmmmmmm" + // 0f 10
		"ccccxxxxmmmmmmmm" + // 0f 20
		"......x.0x0xxxxx" + // 0f 30
		"mmmmmmmmmmmmmmmm" + // 0f 40
		"mmmmmmmmmmmmmmmm" + // 0f 50
		"mmmmmmmmmmmmmmmm" + // 0f 60
		"BBBBmmm.qmxxmmmm" + // 0f 70
		"JJJJJJJJJJJJJJJJ" + // 0f 80
		"mmmmmmmmmmmmmmmm" + // 0f 90
		"...mBmcc...mBmmm" + // 0f a0
		"mmmmmmmmmmBmmmmm" + // 0f b0
		"mmBmBBBm........" + // 0f c0
		"mmmmmmmmmmmmmmmm" + // 0f d0
		"mmmmmmmmmmmmmmmm" + // 0f e0
		"mmmmmmmmmmmmmmmm" //   0f f0
)

// The bits of a REX prefix.
const (
	rexB = 1 << iota
	rexX
	rexR
	rexW
	rex = 0x40
)

// prefixes is a set of legacy prefixes.
type prefixes uint8

const (
	hasOperandSize prefixes = 1 << iota // 66
	hasAddressSize                      // 67
	hasRep                              // f3
	hasRepne                            // f2
	hasLock                             // f0
	hasSegment                          // 64 or 65; the other four mean nothing
)

var prefixBits = [256]prefixes{
	0x66: hasOperandSize, 0x67: hasAddressSize, 0xf3: hasRep, 0xf2: hasRepne,
	0xf0: hasLock, 0x64: hasSegment, 0x65: hasSegment,
}

// fields locates the parts of one instruction.
type fields struct {
	// op is the opcode, with the number of its map in the high byte: 0x184
	// for 0f 84, and 0x200 and 0x300 for 0f 38 and 0f 3a.
	op       uint16
	prefixes prefixes
	rex      byte
	// vex is the first byte of a VEX, EVEX or XOP prefix, or zero.
	vex        byte
	modrm, sib byte
	// The offsets of what follows the legacy and REX prefixes, of the ModRM
	// byte (zero if there is none), of the immediate, and of the end.
	opAt, modrmAt, immAt, length uint8
}

// ripRelative reports whether the operand is rel32(%rip).
func (f *fields) ripRelative() bool { return f.modrm&0xc7 == 0x05 }

// group returns the ModRM field that extends some opcodes.
func (f *fields) group() byte { return f.modrm >> 3 & 7 }

// scan splits the instruction that code starts with, and reports whether it is
// whole and has a known length.
func (f *fields) scan(code []byte) bool {
	// Reading ahead in a fixed array spares a check for every byte.
	const ahead = 32
	var b *[ahead]byte
	if len(code) >= ahead {
		b = (*[ahead]byte)(code)
	} else {
		b = new([ahead]byte)
		copy(b[:], code)
	}
	*f = fields{}
	i := uint8(0)
	op := b[0]
	shape := oneByteMap[op]
	for shape == 'r' || shape == 'p' {
		f.rex = op
		if shape == 'p' {
			f.rex = 0 // only a REX next to the opcode counts
			f.prefixes |= prefixBits[op]
		}
		if i++; i == maxLength {
			return false
		}
		op = b[i%ahead]
		shape = oneByteMap[op]
	}
	f.opAt, f.op = i, uint16(op)
	i++

	switch {
	case shape == '0':
		op = b[i%ahead]
		f.op, shape = 0x100|uint16(op), twoByteMap[op]
		i++
		if shape == '0' {
			f.op, shape = 0x200|uint16(b[i%ahead]), 'm'
			if op == 0x3a {
				f.op, shape = f.op+0x100, 'B'
			}
			i++
		}
	case shape == 'V' || shape == 'X' && b[i%ahead]&0x1f >= 8:
		i, shape = f.scanVector(b[:], i)
	}

	var imm uint8
	switch shape {
	case '.':
	case 'm', 'X':
		i = f.scanModRM(b, i)
	case 'b':
		imm = 1
	case 'B':
		i, imm = f.scanModRM(b, i), 1
	case 'J':
		if imm = f.immediateSize(); imm != 4 {
			return false // Intel and AMD disagree on its length
		}
	case 'z':
		imm = f.immediateSize()
	case 'Z':
		i, imm = f.scanModRM(b, i), f.immediateSize()
	case 'v':
		if imm = f.immediateSize(); f.rex&rexW != 0 {
			imm = 8
		}
	case 'w':
		imm = 2
	case 'e':
		imm = 3
	case 'o':
		if imm = 8; f.prefixes&hasAddressSize != 0 {
			imm = 4
		}
	case 'g':
		if i = f.scanModRM(b, i); f.group() < 2 {
			if imm = 1; op == 0xf7 {
				imm = f.immediateSize()
			}
		}
	case 'c':
		f.modrmAt, f.modrm = i, b[i%ahead]|0xc0
		i++
	case 'q':
		if i = f.scanModRM(b, i); f.prefixes&(hasOperandSize|hasRepne) != 0 {
			imm = 2
		}
	default:
		return false
	}
	f.immAt, f.length = i, i+imm
	return f.length <= maxLength && int(f.length) <= len(code)
}

func (f *fields) immediateSize() uint8 {
	if f.prefixes&hasOperandSize != 0 && f.rex&rexW == 0 {
		return 2
	}
	return 4
}

// operandSizes holds the length of each ModRM byte with its SIB byte and
// displacement (SDM volume 2, 2.1.5), but for a SIB byte without a base.
var operandSizes = func() (sizes [256]uint8) {
	for modrm := range sizes {
		mod, rm := modrm>>6, modrm&7
		sizes[modrm] = [4]uint8{1, 2, 5, 1}[mod]
		if mod != 3 && rm == 4 {
			sizes[modrm]++
		} else if mod == 0 && rm == 5 {
			sizes[modrm] += 4
		}
	}
	return sizes
}()

// scanModRM reads the operand at b[i] and returns its end.
func (f *fields) scanModRM(b *[32]byte, i uint8) uint8 {
	f.modrmAt, f.modrm, f.sib = i, b[i%32], b[(i+1)%32]
	if f.modrm&0xc7 == 0x04 && f.sib&7 == 5 {
		i += 4
	}
	return i + operandSizes[f.modrm]
}

// scanVector reads the rest of a VEX, EVEX or XOP prefix from b[i] on, and the
// opcode. It returns their end, and the shape of what follows.
func (f *fields) scanVector(b []byte, i uint8) (end uint8, shape byte) {
	if f.rex != 0 || f.prefixes&^(hasAddressSize|hasSegment) != 0 {
		return i, 'x'
	}
	f.vex = byte(f.op)
	var table byte
	switch f.vex {
	case 0xc5:
		table, i = 1, i+1
	case 0x62:
		table, i = b[i]&7, i+3
	default:
		table, i = b[i]&0x1f, i+2
	}
	op := b[i]
	f.op = uint16(table)<<8 | uint16(op)
	xop := f.vex == 0x8f
	switch {
	case f.op == 0x177: // vzeroupper, vzeroall
		shape = '.'
	case table == 1 && twoByteMap[op] == 'B', table == 3, xop && table == 8:
		shape = 'B'
	case table == 1, table == 2, xop && table == 9, f.vex == 0x62 && (table == 5 || table == 6):
		shape = 'm'
	case xop && table == 10:
		shape = 'Z'
	default:
		shape = 'x'
	}
	return i + 1, shape
}
