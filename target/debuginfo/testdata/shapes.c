// Calls functions of each kind with known arguments, for a debugger to stop in.
#include <stddef.h>
#include <stdio.h>

#define KEPT __attribute__((noinline))

enum colour { RED = -2, GREEN = 7, BLUE = 200 };
typedef struct { unsigned value; } id;
struct hidden;

struct inner { short pad; signed char small; long wide; };

struct shape {
	int count;
	unsigned low : 3;
	int negative : 5;
	unsigned long across : 40;
	union {
		struct { char pad; unsigned short deep; };
		long other;
	};
	struct inner inner, *next;
	const char *label;
	char name[8];
	int grid[2][3];
	id owner;
	enum colour colour;
	struct hidden *hidden;
};

struct inner next = {0, -3, 1234567890123};
struct shape shape = {
	-5, 6, -9, 0xabcdef0123, {{0, 4242}}, {0, -1, 77}, &next, "square", "abcdefgh", {{1, 2, 3}, {4, 5, 6}}, {1000}, RED, 0,
};
volatile long sink, one = 1;

KEPT int plain(struct shape *s, int negative, unsigned char byte) {
	sink = s->count + negative + byte;
	return sink;
}

KEPT long many(long a, long b, long c, long d, long e, long f, long g, long h, int i, long j) {
	return sink = a + b + c + d + e + f + g + h + i + j;
}

KEPT void after_float(double x, long n) { sink = x + n; }

static KEPT long cloned(long unused, long constant, long kept) { return sink = constant * kept + one; }

static inline __attribute__((always_inline)) void inlined(struct inner *p, long n) {
	printf("%ld %ld\n", p->wide, n);
	printf("%p %ld\n", (void *)p, n);
}

int main(void) {
	plain(&shape, -7 * one, 200 * one);
	long n = one;
	many(n, n + 1, n + 2, n + 3, n + 4, n + 5, n + 6, n + 7, -9 * n, n + 9);
	after_float(1.5 * n, 11 * n);
	sink = cloned(n, 5, 12 * n) + cloned(n, 5, 13 * n);
	struct inner local = {0, 0, 55 * one};
	printf("%p\n", (void *)&local);
	inlined(&local, 21);
	return 0;
}
