// Callers that keep values across calls. Each function named kept_* has one that
// -fipa-ra lets it keep in a register which a call may change.
#include <stdio.h>

#define APART __attribute__((noinline, noclone))

volatile long sink;
volatile double real;

APART long kept_in_a_loop(long n) { return n * 3 + sink; }
APART long kept_for_a_float(long n) { return n * 5 + sink; }
APART long kept_through_a_call(long n) { return n * 7 + sink; }
APART long kept_through_a_jump(long n) { return n * 9 + sink; }
APART long kept_past_a_division(long n) { return sink / (n + 1); }
__attribute__((noipa)) long opaque(long n) { return n * 11 + sink; }

APART long calls(long n) { return kept_through_a_call(n) + 1; }
APART long jumps(long n) { return kept_through_a_jump(n + 1); }

#define LOOP(name, f, type, out)                         \
	__attribute__((noipa)) void name(long n, type k) { \
		for (long i = 0; i < n; i++) out = f(i) * k; \
	}
LOOP(one, kept_in_a_loop, long, sink)
LOOP(three, calls, long, sink)
LOOP(four, jumps, long, sink)
LOOP(six, kept_past_a_division, long, sink)
LOOP(five, opaque, long, sink)

__attribute__((noipa)) void two(double a, double b, double c, double d) {
	kept_for_a_float(sink);
	real = c * d;
}

long noisy(long n) { return printf("%ld\n", n); }

int main(int argc, char **argv) {
	one(argc, 2), two(1, 2, 3, 4), three(argc, 2), four(argc, 2), five(argc, 2);
	return noisy(argc) < 0;
}
