// Checks that its functions have been redirected, and that its own globals are
// within reach after each call.
#include <pthread.h>
#include <cstdio>
#include <cstdlib>
#include "both.h"

static volatile long seven = 7;
static volatile long destroyed;

#define CHECK(got, want)                                          \
	do {                                                      \
		long value = (got);                               \
		if (value + seven != (want) + 7) {                \
			printf("%s is %ld\n", #got, value);       \
			exit(1);                                  \
		}                                                 \
	} while (0)

FUNCTION long old_plain(long) { return -1; } // needs no TOC
FUNCTION long old_stacked(TWELVE) { return -seven * l; }
FUNCTION double old_variadic(int, ...) { return -seven; }
FUNCTION long old_depth(long n) { return n ? old_depth(n - 1) * (seven - 6) + seven : 0; }
FUNCTION long old_tail(long x) { return x * seven; }
FUNCTION long old_outer(long) { return -seven; }
FUNCTION long new_inner(long x) { return x + seven; }
FUNCTION long old_traced(long) { return -seven; }
// These make a call, or the compiler would count on them not to throw.
FUNCTION long old_throwing(long) { return -library_calls(); }
FUNCTION long old_exiting(long) { return -library_calls(); }
FUNCTION long old_leaving(long) { return -library_calls(); }

// A neighbour with no TOC returns with the r2 that its last call left.
FUNCTION long old_near(long) { return -seven; }
#ifdef MIXED
FUNCTION __attribute__((target("cpu=power10,prefixed,pcrel"))) long new_near(long x);
#endif
FUNCTION long new_near(long x) { return library_calls() * 0 + x; }

struct Guard {
	~Guard() { destroyed = destroyed + seven; }
};

FUNCTION long sibling(long x) { return old_plain(x + 1); }

FUNCTION long guarded(long x) {
	Guard guard;
	return old_throwing(x) + seven;
}

// r2 is saved once, before the loop, for all the calls through f.
FUNCTION long hoisted(long (*f)(), long n) {
	long sum = 0;
	for (long i = 0; i < n; i++) {
		try {
			sum += old_throwing(i);
		} catch (Thrown &t) {
			sum += t.value;
		}
		f();
		sum += old_plain(0);
		f();
		sum += seven;
	}
	return sum;
}

FUNCTION long caught(long (*f)(long), long x) {
	try {
		return f(x);
	} catch (Thrown &t) {
		return t.value * seven;
	}
}

FUNCTION long traced() { return old_traced((long)__builtin_return_address(0)) + seven; }

// Has one call to return from, and one to throw out of, when the redirects go.
FUNCTION long leaving(long n) {
	try {
		return old_leaving(n - 1);
	} catch (Thrown &t) {
		return t.value + seven;
	}
}
extern long (*leave)(long);

static void *worker(void *) {
	for (long i = 0; i < 2000; i++) {
		CHECK(old_plain(i), i + 1000);
		if (i % 100 == 0)
			CHECK(caught([](long x) { return old_throwing(x) + seven; }, 1), 7007);
	}
	return 0;
}

static void *exiting(void *) {
	Guard guard;
	return (void *)(old_exiting(0) + seven);
}

static void check_threads() {
	pthread_t threads[16];
	void *result;
	pthread_create(threads, 0, exiting, 0);
	pthread_join(threads[0], &result);
	CHECK((long)result, 1000);
	CHECK(destroyed, 14);

	long before = library_calls();
	for (auto &t : threads)
		pthread_create(&t, 0, worker, 0);
	for (auto &t : threads)
		pthread_join(t, 0);
	CHECK(library_calls() - before, 16 * 2000);
}

static void check_removal() {
	leave = leaving;
	CHECK(old_leaving(1), 2007);
	CHECK(old_plain(1), -1);
	CHECK(old_depth(2), 14);
}

int main() {
	CHECK(old_plain(1), 1001);
	CHECK(old_stacked(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12), 1188);
	CHECK(old_variadic(6, 1L, .5, 2L, .5, 3L, .5, 4L, .5, 5L, .5, 6L, .5), 1024);
	CHECK(old_depth(100), 101 * 1000 + 700);
	CHECK(old_tail(1), 7007);
	CHECK(old_near(5), 5);

	CHECK(sibling(1), 1002);
	CHECK(call_back(sibling, 1), 2002); // the TOC slot holds the library's
	CHECK(call_back(old_plain, 1), 2001);
	CHECK(call_inner(1), 1008);
	CHECK(old_outer(1), 1008);

	CHECK(caught(guarded, 1), 7007);
	CHECK(destroyed, 7);
	CHECK(hoisted(library_calls, 4), 6 + 4 * 2007);
#ifndef LLVM // backtrace uses libgcc, which cannot work beside another unwinder
	CHECK(traced(), 1007);
#endif

	// Not both: qemu-user cannot stop a program that has had threads.
	if (getenv("THREADS"))
		check_threads();
	else
		check_removal();
	puts("ok");
}
