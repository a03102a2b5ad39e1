// What a hook must leave alone.
#include "check.h"
#include <errno.h>
#include <sys/mman.h>

extern const uint64_t flag_mask, general_words, vector_bytes;
void through_registers(uint64_t *in, uint64_t *out), through_wide_registers(uint64_t *in, uint64_t *out);

static PROBED long p_twin(long x) { return x + 10; }
long twin(long x) { return p_twin(x); }

static void round_trip(void) {
	static uint64_t in[264], out[264], seed = 1;
	for (int i = 0; i < 264; i++)
		in[i] = seed = seed * 6364136223846793005 + 1442695040888963407;
	in[0] = (in[0] ^ in[0] >> 32) & flag_mask;
	through_registers(in, out);
	out[0] &= flag_mask;
	CHECK(!memcmp(in, out, 8 * general_words));
	CHECK(!memcmp(in + 64, out + 64, vector_bytes));
#ifdef __x86_64__
	if (__builtin_cpu_supports("avx512bw")) {
		through_wide_registers(in, out);
		CHECK(!memcmp(in, out, sizeof in));
		return;
	}
#endif
	through_registers(in, out);
}

CASE(plain, registers) {
	for (int i = 0; i < 8; i++)
		round_trip();
	EXPECT(p_live, 16, 16);
}

PROBED long p_aligned(void) {
	_Alignas(16) char local[16];
	return KEEP((long)local) % 16;
}

CASE(plain, errno_and_alignment) {
	*(volatile int *)&errno = 1234;
	CHECK(p_aligned() == 0 && *(volatile int *)&errno == 1234);
	EXPECT(p_aligned, 1, 1);
}

static long small_result;
static void on_small_stack(void) { small_result = p_leaf(2); }

CASE(plain, small_stack) {
	static ucontext_t here, there;
	long page = getpagesize();
	char *guard = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(mprotect(guard, page, PROT_NONE) == 0 && getcontext(&there) == 0);
	there.uc_stack = (stack_t){.ss_sp = guard + page, .ss_size = 1536};
	there.uc_link = &here;
	makecontext(&there, on_small_stack, 0);
	CHECK(swapcontext(&here, &there) == 0 && small_result == 7);
	EXPECT(p_leaf, 1, 1);
}

static volatile long ticks;

// Each tick sets the next, so that the program gets on however slow a hit is.
static volatile int due;
static void on_tick(int sig, siginfo_t *info, void *context) {
	CHECK(p_leaf(ticks) == 3 * ticks + 1);
	ticks++;
	due = 1;
}

static void storm(int flags) {
	long calls = 0;
	on_signal(SIGALRM, on_tick, flags | SA_RESTART);
	for (ticks = 0, due = 1; ticks < 40; calls++) {
		if (due) {
			due = 0;
			ualarm(50 + 7 * ticks, 0);
		}
		CHECK(p_leaf(calls) == 3 * calls + 1);
		round_trip();
	}
	tick(0);
	signal(SIGALRM, SIG_IGN);
	EXPECT(p_leaf, calls + ticks, calls + ticks);
	EXPECT(p_live, 2 * calls, 2 * calls);
}

CASE(signals, signal_inside_a_hook) { storm(0); }

CASE(signals, signal_on_another_stack) {
	stack_t stack = {.ss_sp = malloc(1 << 17), .ss_size = 1 << 17};
	CHECK(sigaltstack(&stack, NULL) == 0);
	storm(SA_ONSTACK);
}

extern char __executable_start[], etext[];
static volatile int met;

static void meet_if_in_a_hook(int sig, siginfo_t *info, void *context) {
	if (!met && ((char *)PC(context) < __executable_start || (char *)PC(context) >= etext) && ticks) {
		meet();
		met = 1;
	}
}

// The test takes its probes out while a signal frame points into their code.
CASE(met, parked_in_a_hook) {
	on_signal(SIGALRM, meet_if_in_a_hook, SA_RESTART);
	tick(20000);
	ticks = 1; // from here on, nothing outside the program is called
	for (long i = 0; !met; i++)
		CHECK(p_leaf(i) == 3 * i + 1);
	tick(0);
}
