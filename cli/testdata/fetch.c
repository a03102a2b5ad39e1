// Gives probes something of every type to fetch, and a function to redirect.
#include <stdio.h>

struct item {
	short delta;
	unsigned char bits, list[3];
	const char *name;
	struct item *next;
};

long generation = 41;
static struct item last = {-2, 0, {0}, "la\033st", NULL}, first = {-7, 0x2c, {1, 2, 3}, "first", &last};

__attribute__((noipa)) long visit(struct item *item, long b, long c, long d, long e, long f, long g) {
	return item->delta + b + c + d + e + f + g;
}

__attribute__((noipa)) long price(long n) { return 10 * n; }

long (*real_price)(long);
long taxed(long n) { return real_price(n) + 1; }

int main(void) {
	long sum = visit(&first, 2, 3, 4, 5, 6, 7);
	for (long i = -5; i < 5; i++) sum += price(i);
	printf("%ld\n", sum);
	return 3;
}
