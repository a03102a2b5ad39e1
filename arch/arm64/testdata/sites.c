// Functions whose sites the tests turn on. The program checks its own results,
// and prints how often the tracer was called with the right arguments.
#include <stdio.h>

#define TRACED __attribute__((noinline))
#define UNTRACED __attribute__((noinline, no_instrument_function, patchable_function_entry(0, 0)))

struct big { long a[4]; };

TRACED long traced_ints(long a, long b, long c, long d, long e, long f, long g, long h, long i) {
	return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h + 9 * i;
}

TRACED double traced_floats(double x, double y) { return x / y; }

// The result goes where x8 points.
TRACED struct big traced_struct(long n) { return (struct big){{n, n + 1, n + 2, n + 3}}; }

// With BTI this one has no landing pad. The tests leave it off.
TRACED static long traced_static(long n) { return n * n; }

int main(void);
static volatile long calls, one = 1;

UNTRACED void tracer(char *site, char *caller) {
	char *fns[] = {(char *)traced_ints, (char *)traced_floats, (char *)traced_struct};
	for (int i = 0; i < 3; i++)
		if (site >= fns[i] && site < fns[i] + 128 && caller > (char *)main && caller < (char *)main + 1024) {
			calls++;
			break;
		}
	__asm__ volatile("mov x0, 0; mov x1, 0; mov x7, 0; mov x8, 0; mov x9, 0; movi d0, 0; movi d1, 0"
			 ::: "x0", "x1", "x7", "x8", "x9", "v0", "v1");
}

// The tests put the wrapper here.
__asm__(".pushsection .text; .globl room; .balign 16; room: .skip 1024; .popsection");

UNTRACED int main(void) {
	long n = one;
	if (traced_ints(n, n, n, n, n, n, n, n, n) != 45 || traced_floats(6 * n, 2 * n) != 3 ||
	    traced_struct(n).a[3] != 4 || traced_static(n + 2) != 9)
		return 1;
	printf("%ld\n", calls);
	return 0;
}
