package debuginfo

import (
	"debug/dwarf"

	"github.com/ktext/ktext/internal/cursor"
)

// This runs a line table's program (DWARF 5, 6.2) and skips its lists of files,
// whose counts debug/dwarf would allocate for unchecked.

type position struct{ line, column uint64 }

// statement is a row of a line table. view counts the rows before it at pc.
type statement struct {
	pc, view, file uint64
	position
}

// Standard opcodes, 6.2.5.2, and extended ones, 6.2.5.3.
const (
	lineExtended = iota
	lineCopy
	lineAdvancePC
	lineAdvanceLine
	lineSetFile
	lineSetColumn
	lineNegateStmt
	lineSetBasicBlock
	lineConstAddPC
	lineFixedAdvancePC

	lineEndSequence = 1
	lineSetAddress  = 2
)

// eachStatement visits the rows of the unit's table at which a statement starts.
func (u *unit) eachStatement(lines []byte, visit func(statement)) {
	list := u.entryAt(u.first).get(dwarf.AttrStmtList)
	c := cursor.At(lines, list.n, u.order)
	size, offsetSize := uint64(c.U32()), 4
	if size == 0xffffffff {
		size, offsetSize = c.Uint(8), 8
	}
	c = cursor.At(c.Bytes(size), 0, u.order)
	version := c.Uint(2)
	if version >= 5 {
		c.Skip(2) // the sizes of addresses and segments
	}
	head := cursor.At(c.Bytes(c.Uint(offsetSize)), 0, u.order)
	step := uint64(head.U8())
	if version >= 4 {
		head.Skip(1) // only VLIW machines have several operations in an instruction
	}
	startsAsStmt, lineBase, lineRange, firstSpecial := head.U8() != 0, uint64(head.Int(1)), head.U8(), head.U8()
	operands := head.Bytes(uint64(firstSpecial) - 1)
	if !list.present() || head.Bad || lineRange == 0 {
		return
	}

	start := statement{file: 1, position: position{line: 1}}
	row, isStmt := start, startsAsStmt
	advance := func(bytes uint64) {
		if bytes != 0 {
			row.pc, row.view = row.pc+bytes, 0
		}
	}
	emit := func() {
		if isStmt {
			visit(row)
		}
		row.view++
	}
	for c.More() {
		switch op := c.U8(); {
		case op >= firstSpecial:
			advance(step * uint64((op-firstSpecial)/lineRange))
			row.line += lineBase + uint64((op-firstSpecial)%lineRange)
			emit()
		case op == lineExtended:
			switch body := cursor.At(c.Bytes(c.ULEB()), 0, u.order); body.U8() {
			case lineEndSequence:
				row, isStmt = start, startsAsStmt
			case lineSetAddress:
				row.pc, row.view = body.Uint(8), 0
			}
		case op == lineCopy:
			emit()
		case op == lineAdvancePC:
			advance(step * c.ULEB())
		case op == lineAdvanceLine:
			row.line += uint64(c.SLEB())
		case op == lineSetFile:
			row.file = c.ULEB()
		case op == lineSetColumn:
			row.column = c.ULEB()
		case op == lineNegateStmt:
			isStmt = !isStmt
		case op == lineConstAddPC:
			advance(step * uint64((255-firstSpecial)/lineRange))
		case op == lineFixedAdvancePC:
			row.pc += c.Uint(2)
		default:
			for range operands[op-1] {
				c.ULEB()
			}
		}
	}
}
