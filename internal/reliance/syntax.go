package reliance

import (
	"debug/elf"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// registers is a set of those that a call may change. It leaves out the ones that
// carry both the first argument and the result: a function that returns its
// argument looks just like one that leaves it for its caller.
type registers uint64

const (
	all     = ^registers(0)
	vectors = all &^ (1<<32 - 1)

	rax, rcx, rdx, rsi, rdi, r11 registers = 1 << 0, 1 << 1, 1 << 2, 1 << 3, 1 << 4, 1 << 11
)

// use is the registers that an instruction surely reads, and those it may write.
type use struct{ reads, writes registers }

// syntax is how to tell a use from GNU assembly, which names every operand alike
// where the decoders do not.
type syntax struct {
	// register matches one, and bit gives its place in a set, or -1.
	register *regexp.Regexp
	bit      func(bank string, number int) int
	// resultLast is set if the destination is the last operand and not the first.
	resultLast bool
	// These match instructions that have no destination; that also read theirs;
	// that may write every register they name; and that read some operand only
	// for the form.
	noResult, updates, writesAll, blind *regexp.Regexp
	// implicit gives the registers that instructions may write without naming them.
	implicit map[*regexp.Regexp]registers
}

var (
	re    = regexp.MustCompile
	never = re(`^$`)
)

// within returns base + n if n is in one of some inclusive ranges, or else -1.
func within(n, base int, bounds ...int) int {
	for pair := range slices.Chunk(bounds, 2) {
		if pair[0] <= n && n <= pair[1] {
			return base + n
		}
	}
	return -1
}

// The registers are those of the psABI for x86-64, 3.2.1, and of AAPCS64, 6.1.1
// and 6.1.2. For ppc64 and riscv64, GCC makes no such callers.
var syntaxes = map[elf.Machine]*syntax{
	elf.EM_X86_64: {
		register: re(`%(?:([xyz]mm|r)(\d+)[bwd]?|[re]?([acd])[xlh]|[re]?([sd]i)l?)\b`),
		bit: func(bank string, n int) int {
			switch bank {
			case "r":
				return within(n, 0, 8, 11)
			case "xmm", "ymm", "zmm":
				return within(n, 32, 1, 31)
			}
			return slices.Index([]string{"a", "c", "d", "si", "di"}, bank)
		},
		resultLast: true,
		noResult:   re(`^(cmp[bwlq]?|test[bwlq]?|bt[wlq]?|push[wq]?|v?u?comis[sd]|v?ptest|callq?|jmpq?) `),
		updates:    re(`^(add|sub|and|or|xor|inc|dec|neg|not|sh[lr]|sar|ro[lr]|p(add|sub|and|or|xor)|mul[sp]|div[sp])`),
		writesAll:  re(`^(lock )?(xchg|xadd|mulx)|gather`),
		implicit: map[*regexp.Regexp]registers{
			re(`^(i?div[bwlq]? |mul[bwlq]? |imul[bwlq]? [^,]*(\(.*\))?$|(lock )?cmpxchg(8|16)b|xgetbv|rdtsc$|rdp)`): rax | rdx,
			re(`^(cbtw|cwtl|cltq|(lock )?cmpxchg|lahf|xlat|xbegin)`):                                                rax,
			re(`^(cwtd|cltd|cqto)`): rdx,
			re(`^(rep\w* (movs|stos|lods|scas|cmps)|loop|v?pcmp.stri)`): rcx,
			re(`\b(movs|cmps|lods)[bwlq]? .*%ds:`):                      rsi,
			re(`\b(movs|cmps|stos|scas)[bwlq]? .*%es:`):                 rdi,
			re(`^(cpuid|rdtscp)`):                                       rax | rcx | rdx,
			re(`^syscall`):                                              rax | rcx | r11,
			re(`^[fx]+rstor|^vzeroall`):                                 vectors,
		},
		blind: re(`nop|^push|^v(cvt|sqrt|round|rcp|rsqrt|pternlog|movs[sd]|movhlps)|^(or|and)[lq]? \$(-0x1|0x0|0xf{8,}),`),
	},
	elf.EM_AARCH64: {
		register: re(`\b([wxbhsdqv])(\d+)\b`),
		bit: func(bank string, n int) int {
			if bank == "w" || bank == "x" {
				return within(n, 0, 1, 15, 18, 18)
			}
			return within(n, 32, 1, 7, 16, 31)
		},
		noResult:  re(`^(st(u?r|n?p|lr)[bh]?|f?c?cmpe?|c?cmn|tst|[ct]bn?z|bl?r|prfm|msr|dc|ic) `),
		updates:   never,
		writesAll: re(`^ld(n|x|ax)?p|\]!|\], `),
		implicit:  map[*regexp.Regexp]registers{re(`^ld[1-4]`): vectors},
		blind:     never,
	},
}

// operand matches one, with any address or list in it.
var operand = re(`(?:[^,(\[{]|\(.*?\)|\[.*?\]|\{.*?\})+`)

// each visits the registers that some text names, as a set of one.
func (s *syntax) each(text string, visit func(r registers, name string)) {
	for _, m := range s.register.FindAllStringSubmatch(text, -1) {
		number, _ := strconv.Atoi(m[2]) // some have none
		if bit := s.bit(m[1]+strings.Join(m[3:], ""), number); bit >= 0 {
			visit(1<<bit, m[0])
		}
	}
}

func (s *syntax) in(operands ...string) (set registers) {
	s.each(strings.Join(operands, ","), func(r registers, _ string) { set |= r })
	return set
}

func (s *syntax) use(asm string) (u use) {
	if strings.HasPrefix(asm, ".") || strings.HasPrefix(asm, "(") {
		return use{writes: all}
	}
	_, rest, _ := strings.Cut(asm, " ")
	operands := operand.FindAllString(strings.ReplaceAll(rest, " ", ""), -1)
	if s.resultLast {
		slices.Reverse(operands)
	}
	sources := operands
	if len(operands) > 0 && !s.noResult.MatchString(asm) && !strings.ContainsAny(operands[0], "([") {
		if u.writes = s.in(operands[0]); !s.updates.MatchString(asm) {
			sources = operands[1:]
		}
		// An operation on a register and itself is how a constant is made.
		if n := len(operands); n > 1 && operands[n-1] == operands[n-2] && !strings.HasPrefix(asm, "add") {
			sources = nil
		}
	}
	if s.writesAll.MatchString(asm) {
		u.writes = s.in(operands...)
	} else if !s.blind.MatchString(asm) {
		u.reads = s.in(sources...)
	}
	for pattern, set := range s.implicit {
		if pattern.MatchString(asm) {
			u.writes |= set
		}
	}
	return u
}
