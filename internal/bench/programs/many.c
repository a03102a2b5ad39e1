// Calls each of the functions in "list.h" once. With an argument, it first says
// that it is ready and waits for its input to end.
#include <unistd.h>

#define FUNCTION(n) \
	long f##n(long x) { volatile long kept = x; return kept ^ n; }
#include "list.h"
#undef FUNCTION

#define FUNCTION(n) f##n,
long (*volatile functions[])(long) = {
#include "list.h"
};

// A trampoline for the sites.
__asm__(".text; .globl hook; .type hook, @function; hook: ret; .size hook, . - hook");

int main(int argc, char **argv) {
	char c;
	if (argc > 1 && (write(1, "\n", 1) != 1 || read(0, &c, 1) != 0)) return 1;
	long count = sizeof functions / sizeof *functions;
	for (long n = 0; n < count; n++)
		if (functions[n](n) != 0) return 1;
	return 0;
}
