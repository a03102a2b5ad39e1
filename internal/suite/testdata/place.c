// Places where a patch is hard to fit, and instructions that are hard to move.
#include "check.h"
#include <setjmp.h>
#include <sys/auxv.h>
#include <sys/mman.h>

extern struct placed { const char *name; long (*run)(long); long again; } __start_placed[], __stop_placed[];
extern const long load_length, later_offset;
void p_tight_return(void);
long p_faults(long *), p_faults_later(long *), twin(long);

CASE(plain, hand_written) {
	for (struct placed *p = __start_placed; p < __stop_placed; p++) {
		for (int i = 0; i < 2; i++)
			if (p->run(5) != 42)
				fail(__FILE__, __LINE__, p->name);
		expect(p->name, 2, 2, 2 * p->again);
	}
	p_tight_return();
	EXPECT(p_tight_return, 1, 1);
#ifdef __x86_64__
	EXPECT(p_calls_first, 2, 2);
#endif
}

#ifdef __powerpc64__
long p_prefixed(long);

CASE(plain, prefixed) {
	if (getauxval(AT_HWCAP2) & PPC_FEATURE2_ARCH_3_1) {
		CHECK(p_prefixed(5) == 42);
		EXPECT(p_prefixed, 1, 1);
	}
}
#endif

static PROBED long p_twin(long x) { return x + 1; }
PROBED long p_aliased(long x) { return x + 2; }
long other_name(long) __attribute__((weak, alias("p_aliased")));

CASE(plain, names) {
	CHECK(p_twin(1) == 2 && twin(1) == 11 && p_aliased(1) == 3 && other_name(2) == 4);
	EXPECT(p_twin, 2, 2);
	EXPECT(p_aliased, 2, 2);
}

static long total;
static __attribute__((cold, noipa)) void rarely(long x) { total += x; }

PROBED long p_switch(long x, long y) {
	switch (x) {
	case 0: return y + 11;
	case 1: y *= 3; // fall through
	case 2: return y ^ 9;
	case 3: rarely(y); return total;
	case 4: return y << 4;
	case 5: return y / 3;
	case 6: return p_leaf(y);
	}
	return -1;
}

PROBED long p_threaded(const char *op) {
	static void *const labels[] = {&&stop, &&add, &&twice};
	long x = 0;
add:	x++;
	goto *labels[*op++ - '0'];
twice:	x *= 2;
	goto *labels[*op++ - '0'];
stop:	return x;
}

CASE(plain, tables) {
	static const long want[] = {17, 27, 15, 6, 96, 2, 19, -1};
	for (int i = 0; i < 8; i++)
		CHECK(p_switch(i, 6) == want[i]);
	CHECK(p_threaded("12210") == 9);
	EXPECT(p_switch, 8, 8);
	EXPECT(p_leaf, 1, 1);
	EXPECT(p_threaded, 1, 1);
}

static enum { LEAVE, SKIP, RETRY, MEET } remedy;
static uintptr_t fault_pc;
static long *page;
static sigjmp_buf out;

static void on_fault(int sig, siginfo_t *info, void *context) {
	CHECK(PC(context) == fault_pc && info->si_addr == page);
	if (remedy == LEAVE)
		siglongjmp(out, 1);
	if (remedy == MEET)
		meet();
	if (remedy == SKIP)
		PC(context) += load_length;
	else
		mprotect(page, 1, PROT_READ);
}

static void fault(long (*f)(long *), long offset, int how) {
	page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	on_signal(SIGSEGV, on_fault, SA_RESETHAND);
	fault_pc = CODE(f) + offset;
	remedy = how;
	if (!sigsetjmp(out, 1)) {
		long got = f(page);
		CHECK(how == SKIP || (how != LEAVE && got == 1));
	}
}

CASE(plain, faults) {
	for (int how = LEAVE; how <= RETRY; how++) {
		fault(p_faults, 0, how);
		fault(p_faults_later, later_offset, how);
	}
	EXPECT(p_faults, 4, 2); // a first instruction that is tried again fires again
	EXPECT(p_faults_later, 3, 2);
}

// The test probes the function while a signal frame points into it.
CASE(met, parked_in_text) {
	fault(p_faults_later, later_offset, MEET);
	CHECK(p_faults_later(page) == 1);
	EXPECT(p_faults_later, 1, 1);
}
