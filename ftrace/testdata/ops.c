// Prints what its functions return, before and after it loads a library.
#include <dlfcn.h>
#include <stdio.h>

__attribute__((noipa)) long twice(long x) { return 2 * x; }
__attribute__((noipa)) long thrice(long x) { return 3 * x; }
__attribute__((noipa)) long negate(long x) { return -x; }

long tallied;

// A trampoline that a site can call, and a loop that starts its function.
__asm__(".text\n"
	".globl tally\n .type tally, @function\n"
	"tally: incq tallied(%rip)\n ret\n .size tally, .-tally\n"
	".p2align 4\n .globl spin\n .type spin, @function\n"
	"spin: sub $1, %rdi\n nopl 0(%rax)\n jnz spin\n ret\n .size spin, .-spin\n .p2align 4\n");
void spin(long);

int main(int argc, char **argv) {
	spin(100);
	long sum = twice(10) + negate(1);
	for (int round = 0; round < 2 && argc > 1; round++) {
		void *library = dlopen(argv[1], RTLD_NOW);
		long (*plugged)(long) = dlsym(library, "plugged");
		sum += plugged(100);
		dlclose(library);
	}
	printf("%ld %ld\n", sum, tallied);
	return 0;
}
