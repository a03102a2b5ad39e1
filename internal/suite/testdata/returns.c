// Calls that end oddly, and code that looks at return addresses.
#include "check.h"
#include <execinfo.h>
#include <setjmp.h>
#include <stdarg.h>

static jmp_buf back;

PROBED long p_jumps(long depth) {
	if (depth == 0)
		longjmp(back, 1);
	return depth < 0 ? 0 : KEEP(p_jumps(depth - 1)) + 1;
}

PROBED long p_catches(long depth) {
	if (setjmp(back))
		return -1;
	return KEEP(p_jumps(depth));
}

CASE(plain, long_jumps) {
	CHECK(p_catches(3) == -1 && p_catches(-1) == 0 && p_catches(3) == -1);
	EXPECT(p_catches, 3, 3);
	EXPECT(p_jumps, 9, 1);
}

static ucontext_t scheduler, coroutines[2];
static int current;

PROBED long p_yields(long x) {
	CHECK(swapcontext(&coroutines[current], &scheduler) == 0);
	return x + 1;
}

static void coroutine(void) {
	for (long i = 100 * current;; i++)
		CHECK(p_yields(i) == i + 1);
}

CASE(plain, coroutines_take_turns) {
	for (int i = 0; i < 2; i++) {
		CHECK(getcontext(&coroutines[i]) == 0);
		coroutines[i].uc_stack = (stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
		makecontext(&coroutines[i], coroutine, 0);
	}
	for (int i = 0; i < 8; i++)
		CHECK(swapcontext(&scheduler, &coroutines[current = i % 2]) == 0);
	EXPECT(p_yields, 8, 6);
}

static void *callers[2];

PROBED long p_inner(void) {
	void *frames[8];
	callers[0] = __builtin_return_address(0);
	return backtrace(frames, 8) >= 4 && frames[1] == callers[0] && frames[2] == callers[1];
}

PROBED long p_outer(void) {
	callers[1] = __builtin_return_address(0);
	return KEEP(p_inner());
}

CASE(plain, backtraces) {
	CHECK(p_outer());
	CHECK((uintptr_t)callers[0] - CODE(p_outer) < 200);
	EXPECT(p_outer, 1, 1);
	EXPECT(p_inner, 1, 1);
}

long p_odd(long);
PROBED long p_even(long n) { return n == 0 ? 1 : p_odd(n - 1); }
PROBED long p_odd(long n) { return n == 0 ? 0 : p_even(n - 1); }
PROBED long p_by_pointer(long (*f)(long), long x) { return f(x); }
PROBED long p_into_libc(const char *s) { return strtol(s, NULL, 10); }
PROBED int p_compares(const void *a, const void *b) { return strcmp(a, b); }

CASE(plain, tail_calls) {
	char words[2][2] = {"b", "a"};
	CHECK(p_even(60) == 1 && p_by_pointer(p_leaf, 2) == 7 && p_by_pointer(labs, -3) == 3 && p_into_libc("12") == 12);
	qsort(words, 2, 2, p_compares); // it returns into a library
	CHECK(words[0][0] == 'a');
	EXPECT(p_even, 31, 31);
	EXPECT(p_odd, 30, 30);
	EXPECT(p_by_pointer, 2, 2);
	EXPECT(p_leaf, 1, 1);
	EXPECT(p_into_libc, 1, 1);
	EXPECT(p_compares, 1, 1);
}

PROBED long p_deep(long n) { return n == 0 ? 0 : KEEP(p_deep(n - 1)) + 1; }

CASE(deep, recursion) {
	long n = atol(getenv("MANY"));
	CHECK(p_deep(n) == n && p_even(2 * n) == 1);
	EXPECT(p_deep, n + 1, n + 1);
	EXPECT(p_even, n + 1, n + 1);
	EXPECT(p_odd, n, n);
}

PROBED double p_variadic(int n, ...) {
	va_list args;
	double sum = 0;
	va_start(args, n);
	while (n--)
		sum += va_arg(args, long) * va_arg(args, double);
	va_end(args);
	return sum;
}

CASE(plain, arguments_everywhere) {
	CHECK(p_variadic(9, 1L, .5, 2L, .5, 3L, .5, 4L, .5, 5L, .5, 6L, .5, 7L, .5, 8L, .5, 9L, 2.) == 36);
	EXPECT(p_variadic, 1, 1);
}

PROBED void p_exits(void) {
	puts("passed");
	exit(0);
}

CASE(last, never_returns) {
	EXPECT(p_exits, 1, 0);
	p_exits();
}
