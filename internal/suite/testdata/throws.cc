// Unwinding through probed code. It is built with -fnon-call-exceptions.
#include "check.h"
#include <pthread.h>

static int destroyed;
struct Guard {
	~Guard() { destroyed++; }
};

extern "C" {

PROBED long p_throws(long depth) {
	Guard guard;
	if (depth == 0)
		throw 7L;
	return depth < 0 ? 0 : p_throws(depth - 1) + 1;
}

PROBED long p_passes_on(long depth) { return p_throws(depth); }

PROBED long p_rethrows(long depth) {
	try {
		return p_passes_on(depth);
	} catch (long n) {
		throw int(n + 1);
	}
}

PROBED long p_lands(long depth) {
	try {
		return p_rethrows(depth);
	} catch (int n) {
		return n;
	}
}

PROBED long p_loads(volatile long *p) {
	try {
		return *p;
	} catch (int n) {
		return n;
	}
}

PROBED long p_blocks(pthread_barrier_t *started) {
	Guard guard;
	pthread_barrier_wait(started);
	for (;;)
		pause();
}
}

CASE(exceptions, thrown) {
	CHECK(p_lands(2) == 8 && p_lands(-1) == 0 && p_lands(2) == 8 && destroyed == 7);
	EXPECT(p_lands, 3, 3);
	EXPECT(p_rethrows, 3, 1);
	EXPECT(p_passes_on, 3, 1);
	EXPECT(p_throws, 7, 1);
}

// Under qemu-ppc64, unwinding through a signal frame fails even without probes.
#if !defined __powerpc64__ || _CALL_ELF == 2
CASE(exceptions, thrown_by_a_fault) {
	on_signal(SIGSEGV, [](int, siginfo_t *, void *) { throw 9; }, SA_NODEFER);
	CHECK(p_loads(nullptr) == 9 && p_loads(nullptr) == 9);
	EXPECT(p_loads, 2, 2);
}

CASE(cancel, cancelled) {
	pthread_t thread;
	pthread_barrier_t started;
	void *result;
	destroyed = 0;
	pthread_barrier_init(&started, nullptr, 2);
	CHECK(pthread_create(&thread, nullptr, [](void *b) { return (void *)KEEP(p_blocks((pthread_barrier_t *)b)); }, &started) == 0);
	pthread_barrier_wait(&started);
	CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0);
	CHECK(result == PTHREAD_CANCELED && destroyed == 1);
	EXPECT(p_blocks, 1, 0);
}
#endif
