// Functions whose prologues differ, to be compiled with each kind of site.
#include <stdarg.h>

#define TRACED __attribute__((noinline, used))

TRACED long leaf(long a, long b) { return a + b; }

TRACED long busy(long a, long b, long c) {
	volatile char buffer[300];
	buffer[a] = b;
	return leaf(a, b) * leaf(b, c) + leaf(c, a) + buffer[a];
}

TRACED long variadic(int n, ...) {
	va_list args;
	va_start(args, n);
	long sum = 0;
	while (n--)
		sum += va_arg(args, long);
	va_end(args);
	return sum;
}

#ifdef OWN_PROFILER
// A profiler in the same file lets the linker relax calls through the GOT.
__asm__(".text; .globl mcount, __fentry__; mcount: __fentry__: ret");
#endif

int main(void) { return busy(1, 2, 3) + variadic(1, 1L) != 22; }
