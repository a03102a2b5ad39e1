// The replacements. Each uses this library's globals.
#include <execinfo.h>
#include <pthread.h>
#include <unistd.h>
#include <atomic>
#include <cstdarg>
#include "both.h"

static std::atomic<long> calls;
static volatile long bonus = 1000;

extern "C" {
long (*original_depth)(long);
long (*original_tail)(long);
}

FUNCTION long library_calls() { return calls; }

FUNCTION long call_back(long (*f)(long), long x) { return f(x) + bonus; }

FUNCTION long new_plain(long x) { return calls++, x + bonus; }

FUNCTION long new_stacked(TWELVE) { return a + b + c + d + e + f + g + h + 2 * i + 3 * j + 4 * k + 5 * l + bonus; }

FUNCTION double new_variadic(int n, ...) {
	va_list args;
	va_start(args, n);
	double sum = bonus;
	while (n--) {
		sum += va_arg(args, long);
		sum += va_arg(args, double);
	}
	va_end(args);
	return sum;
}

FUNCTION long new_depth(long n) { return original_depth(n) + bonus; }

// With no TOC to restore, this is a sibling call.
FUNCTION long new_tail(long x) { return original_tail(x + bonus); }

// This one is redirected the other way, into the program.
FUNCTION __attribute__((visibility("protected"))) long old_inner(long) { return -bonus; }
FUNCTION long new_outer(long x) { return old_inner(x + bonus); }
FUNCTION long call_inner(long x) { return old_inner(x) + bonus; }

FUNCTION long new_throwing(long x) {
	if (x % 2)
		throw Thrown{x + bonus};
	return x + bonus;
}

FUNCTION long new_exiting(long) { pthread_exit((void *)bonus); }

FUNCTION long new_traced(long address) {
	void *frames[16];
	for (int n = backtrace(frames, 16); n--;)
		if ((long)frames[n] == address)
			return bonus;
	return 0;
}

// The tests remove every redirect when a thread gets here, and then end its input.
FUNCTION long inside(long x) {
	char c;
	while (read(0, &c, 1) != 0) {}
	return x + bonus;
}

FUNCTION long new_leaving(long n) {
	extern long (*leave)(long);
	if (n == 0)
		throw Thrown{inside(0)};
	return leave(n) + bonus;
}
long (*leave)(long);
