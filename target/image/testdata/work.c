// Computes with arguments in every kind of register, and says how often hook ran.
#include <stdio.h>

#define KEPT __attribute__((noinline))

void hook(unsigned long site, unsigned long return_address);
void raw_hook(void);
extern unsigned long hits, last_site, last_return;

volatile long one = 1;
void *called_from;

KEPT long work_ints(long a, long b, long c, long d, long e, long f, long g, long h, long i) {
	return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h + 9 * i + one;
}

KEPT double work_floats(double a, double b, double c) { return a * b + c * one; }

KEPT long work_deep(long n) { return n < 2 ? n : work_deep(n - one) * one + work_deep(n - 2) * one; }

KEPT void work_last(void) { called_from = __builtin_return_address(0); }

int main(void) {
	hook(0, 0);
	raw_hook();
	hits = 0;
	long n = one;
	long ints = work_ints(n, n + 1, n + 2, n + 3, n + 4, n + 5, n + 6, n + 7, n + 8);
	double floats = work_floats(1.5 * n, 2.5 * n, 0.25 * n);
	long deep = work_deep(5 * n);
	work_last();
	printf("%ld %g %ld hits %lu return %d\n", ints, floats, deep, hits, last_return == (unsigned long)called_from);
	return 0;
}
