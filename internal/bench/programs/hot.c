// hot N: calls one small function N times, and prints the time of a call.
// FIRST, if defined, is an instruction to start the function with.
#include <stdio.h>
#include <stdlib.h>

#include "clock.h"

__attribute__((noinline)) unsigned long leaf(unsigned long n) {
#ifdef FIRST
	__asm__ volatile(FIRST ::: "memory");
#endif
	volatile unsigned long kept = n;
	return 2 * kept + 1;
}

int main(int argc, char **argv) {
	unsigned long calls = strtoul(argv[argc - 1], NULL, 10), square = 0;
	double start = now();
	for (unsigned long n = 0; n < calls; n++) square += leaf(n);
	printf("ns=%f\n", (now() - start) / calls);
	return square != calls * calls;
}
