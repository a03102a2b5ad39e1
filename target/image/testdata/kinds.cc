// Has one of each kind of function, and of each way into the middle of one.
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#define KEPT extern "C" __attribute__((noinline))

volatile int sink;

KEPT void thrower(int n) {
	if (n == 42) throw std::runtime_error("42");
	sink = n;
}

KEPT int catcher(int n) {
	try {
		thrower(n);
	} catch (const std::exception &) {
		return -1;
	}
	return n;
}

KEPT __attribute__((cold)) void complain(int n) { std::fprintf(stderr, "%d\n", n); }

KEPT int split(int n) {
	thrower(n);
	if (n > 1000) {
		complain(n);
		complain(n + 1);
		std::abort();
	}
	return sink + n;
}

KEPT int threaded(int n) {
	static void *const labels[] = {&&first, &&second};
	goto *labels[n & 1];
first:
	sink = 1;
second:
	return sink;
}

KEPT int __original(int n) { return 3 * n + sink; }
extern "C" int second_name(int) __attribute__((weak, alias("__original")));

extern "C" {
static int (*choose())(int) { return split; }
int chosen(int) __attribute__((ifunc("choose")));
}

int main(int argc, char **) { return catcher(argc) + split(argc) + threaded(argc) + second_name(argc) + chosen(argc) == 0; }
