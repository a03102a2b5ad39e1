// Has a function of each kind: plain, inlined, cloned, recursive, and in a library that loads late.
#include <dlfcn.h>
#include <stdio.h>

struct item {
	char code[4];
	const char *name;
	int stock : 5;
	short sizes[2];
	struct item *next;
};

static struct item hat = {"h1", "hat", 3, {5, 6}, NULL}, coat = {"c2", "coat", -4, {7, 8}, &hat};
volatile long sink;

__attribute__((noipa)) long sell(struct item *item, int count, const char *note, double rate) {
	item->stock -= count;
	return note ? count * rate : -1;
}

static inline __attribute__((always_inline)) void weigh(long grams) { sink = grams, sink += 2; }

__attribute__((noipa)) void pack(long grams) { sink = 0, weigh(grams); }
__attribute__((noipa)) void ship(long grams) { sink = 1, weigh(grams); }

// GCC makes a clone that has one parameter left.
static __attribute__((noinline)) long tax(long rate, long price) { return sink += rate * price; }

__attribute__((noipa)) long stack(int depth) {
	if (depth == 0) return 0;
	long below = stack(depth - 1);
	return sink = below + 10;
}

int main(int argc, char **argv) {
	sell(&coat, 2, "gift", 1.5), sell(&hat, 1, NULL, 1);
	pack(100), ship(200);
	sink = 4, tax(7, sink), tax(7, sink);
	stack(2);
	for (int round = 0; argc > 1 && round < 2; round++) {
		void *library = dlopen(argv[1], RTLD_NOW);
		((int (*)(int))dlsym(library, "discount"))(50 + round);
		dlclose(library);
	}
	return 0;
}
