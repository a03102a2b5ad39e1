package events

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// fetch says where an argument is: a first value, and offsets at which to
// follow it as a pointer. With any offset, the argument lies in memory.
type fetch struct {
	source  source
	n       uint64 // a constant, or the number of an argument
	name    string // a register, a symbol or a text
	offsets []int64
}

type source uint8

const (
	fromConst source = iota
	fromText
	fromReg
	fromArg
	fromResult
	fromSP
	fromSymbol
	fromComm
)

var (
	derefSyntax    = regexp.MustCompile(`^([+-])u?(\w+)\((.*)\)$`)
	symbolSyntax   = regexp.MustCompile(`^@([^+-]+)([+-]\w+)?$`)
	variableSyntax = regexp.MustCompile(`^\$(arg|stack)(\d{1,4})$`)
)

func parseFetch(word string) (f fetch, err error) {
	var outer []int64
	for m := derefSyntax.FindStringSubmatch(word); m != nil; m = derefSyntax.FindStringSubmatch(word) {
		offset, err := strconv.ParseInt(m[1]+m[2], 0, 64)
		if err != nil {
			return f, fmt.Errorf("%q is not an offset", m[2])
		}
		if len(outer) == MaxDepth {
			return f, fmt.Errorf("it follows more than %d pointers", MaxDepth)
		}
		outer, word = append([]int64{offset}, outer...), m[3]
	}
	if f, err = parseSource(word); err == nil && len(outer) > 0 && (f.source == fromText || f.source == fromComm) {
		err = errors.New("a text is not a pointer")
	}
	f.offsets = append(f.offsets, outer...)
	return f, err
}

func parseSource(word string) (f fetch, err error) {
	variable, symbol := variableSyntax.FindStringSubmatch(word), symbolSyntax.FindStringSubmatch(word)
	switch {
	case word == "$retval":
		f.source = fromResult
	case word == "$comm":
		f.source = fromComm
	case word == "$stack":
		f.source = fromSP
	case variable != nil && variable[1] == "stack":
		slot, _ := strconv.ParseInt(variable[2], 10, 64) // it has four digits at most
		f.source, f.offsets = fromSP, []int64{8 * slot}
	case variable != nil:
		if f.n, _ = strconv.ParseUint(variable[2], 10, 64); f.n < 1 || f.n > MaxArgs {
			return f, fmt.Errorf("arguments are numbered from 1 to %d", MaxArgs)
		}
		f.source, f.n = fromArg, f.n-1
	case len(word) > 1 && word[0] == '%':
		f.source, f.name = fromReg, word[1:]
	case symbol != nil:
		f.offsets = []int64{0}
		if symbol[2] != "" {
			f.offsets[0], err = strconv.ParseInt(symbol[2], 0, 64)
		}
		if addr, notNumber := strconv.ParseUint(symbol[1], 0, 64); notNumber == nil {
			f.n = addr
		} else {
			f.source, f.name = fromSymbol, symbol[1]
		}
	case strings.HasPrefix(word, `\"`) && len(word) > 2 && strings.HasSuffix(word, `"`):
		f.source, f.name = fromText, word[2:len(word)-1]
	case strings.HasPrefix(word, `\`):
		f.n, err = parseNumber(word[1:])
	default:
		return f, errors.New(`it must be %REG, $argN, $retval, $stack, $stackN, $comm, @ADDR, @SYMBOL, \NUMBER or +OFFSET(…)`)
	}
	if err != nil {
		err = errors.New("it has a bad number")
	}
	return f, err
}

func parseNumber(word string) (uint64, error) {
	if n, err := strconv.ParseInt(word, 0, 64); err == nil {
		return uint64(n), nil
	}
	return strconv.ParseUint(word, 0, 64)
}

// format says how to read an argument, and what kind of value it gives.
type format struct {
	kind Kind
	size int // in bytes, of a number
	// A number is the width bits above the lowest shift.
	width, shift uint8
	symbol       bool
	// count is the length of an array, or zero.
	count int
}

var formatSyntax = regexp.MustCompile(`^(?:([usx])(8|16|32|64)|b(\d\d?)@(\d\d?)/(8|16|32|64)|(u?string)|(symbol|symstr))(?:\[(\d{1,3})\])?$`)

func parseFormat(word string, f fetch) (t format, err error) {
	isText := f.source == fromText || f.source == fromComm
	if word == "" {
		if word = "x64"; isText {
			word = "string"
		}
	}
	m := formatSyntax.FindStringSubmatch(word)
	if m == nil {
		return t, errors.New("its type must be u, s or x with 8, 16, 32 or 64, string, symbol, or bWIDTH@OFFSET/SIZE, with [N] for an array")
	}
	number := func(digits string) int {
		n, _ := strconv.Atoi(digits) // the syntax has made sure
		return n
	}
	switch {
	case m[1] != "":
		t = format{kind: map[string]Kind{"u": Unsigned, "s": Signed, "x": Hex}[m[1]], size: number(m[2]) / 8, width: uint8(number(m[2]))}
	case m[3] != "":
		t = format{kind: Unsigned, size: number(m[5]) / 8, width: uint8(number(m[3])), shift: uint8(number(m[4]))}
	default:
		t = format{kind: Text, size: 8, width: 64, symbol: m[7] != ""}
	}
	t.count = number(m[8])
	switch {
	case t.width == 0 || int(t.width+t.shift) > 8*t.size:
		return t, errors.New("its bit field does not fit")
	case m[8] != "" && (t.count < 1 || t.count > MaxArray):
		return t, fmt.Errorf("an array has from 1 to %d elements", MaxArray)
	case t.count > 0 && len(f.offsets) == 0:
		return t, errors.New("an array must be in memory, as with +0(…)")
	case isText && m[6] == "":
		return t, errors.New("its type must be string")
	}
	return t, nil
}

// number makes a value of the bits that were fetched.
func (t format) number(n uint64) Value {
	unused := 64 - t.width
	if n = n >> t.shift << unused; t.kind == Signed {
		return Value{Kind: Signed, Number: uint64(int64(n) >> unused)}
	}
	return Value{Kind: t.kind, Number: n >> unused}
}
