// A library, which has a TOC of its own.
#include <stdio.h>
#include <sys/mman.h>

static volatile unsigned long calls, last_site, last_parent;
static unsigned *volatile armed;
static unsigned replacement;

void tracer_arm(unsigned long addr, unsigned word) { armed = (unsigned *)addr, replacement = word; }

// Touches so few registers that a site may call it directly.
void tracer_raw(void) { calls++; }

void tracer_wrapped(unsigned long site, unsigned long parent) {
	calls++, last_site = site, last_parent = parent;
	if (armed) {
		mprotect((void *)((unsigned long)armed & -4096), 4096, PROT_READ | PROT_WRITE | PROT_EXEC);
		*armed = replacement;
		__builtin___clear_cache((char *)armed, (char *)(armed + 1));
		armed = 0;
	}
	__asm__ volatile("li 0,0; li 3,0; li 4,0; li 5,0; li 6,0; fsub 1,1,1; vxor 2,2,2"
			 ::: "r0", "r3", "r4", "r5", "r6", "fr1", "v2");
}

static unsigned long code(void *function) {
#if _CALL_ELF == 2
	return (unsigned long)function;
#else
	return *(unsigned long *)function;
#endif
}

void tracer_describe(void) {
	unsigned long toc;
	__asm__ volatile("mr %0,2" : "=r"(toc));
	printf("raw %lu wrapped %lu toc %lu\n", code(tracer_raw), code(tracer_wrapped), toc);
}

void tracer_report(void) { printf("calls %lu site %lu parent %lu\n", calls, last_site, last_parent); }
