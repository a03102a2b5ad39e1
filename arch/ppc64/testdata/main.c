// Calls the traced functions, and says what they gave and what the tracer saw.
// With "ADDRESS WORD", the tracer stores that instruction from within its first call.
#include <stdio.h>
#include <stdlib.h>

typedef long pair __attribute__((vector_size(16)));
long leaf(long a, double x, pair p), global(long a, double x);
void tracer_describe(void), tracer_report(void), tracer_arm(unsigned long addr, unsigned word);

static volatile long total;
long offset(void) { return total & 7; }

// A profiler in the program itself, which calls reach with no stub.
#if defined LOCAL_MCOUNT
void _mcount(void) {}
#elif defined KERNEL_MCOUNT
__attribute__((used)) static void holder(void) {
	__asm__(".globl _mcount; .type _mcount,@function; _mcount: mflr 12; mtctr 12; mtlr 0; bctr; .size _mcount,16");
}
#endif

__asm__(".text; .p2align 4; .globl room; room: .space 4096");

// Leaves rubbish in the TOC slots of the frames to come.
__attribute__((noipa)) static void soil(void) {
	volatile long junk[128];
	for (int i = 0; i < 128; i++)
		junk[i] = -1;
}

int main(int argc, char **argv) {
	tracer_describe();
	if (argc == 3)
		tracer_arm(strtoul(argv[1], 0, 0), strtoul(argv[2], 0, 0));
	for (long i = 0; i < 10; i++) {
		soil();
		total += global(i, 2.5 * i);
		total += leaf(i, 1.5 * i, (pair){1, 100 * i});
	}
	printf("total %ld\n", total);
	tracer_report();
}
