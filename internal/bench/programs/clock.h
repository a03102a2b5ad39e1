#include <time.h>

// now returns nanoseconds. It is inlined, so that no tracer sees it.
static inline __attribute__((always_inline)) double now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1e9 + t.tv_nsec;
}
