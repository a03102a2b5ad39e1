// Calls an IFUNC once it has read a byte. The resolver picks chosen only if its
// arguments are as libc passes them.
#include <sys/auxv.h>
#include <unistd.h>
#ifdef __aarch64__
#include <sys/ifunc.h>
#endif

__attribute__((noipa)) static int chosen(int x) { return x + 1; }
__attribute__((noipa)) static int passed_over(int x) { return x + 2; }

// What libc passed, in the first call.
static unsigned long first[3];

static int (*pick(unsigned long caps, const unsigned long *more))(int) {
	unsigned long now[3] = {caps};
#ifdef __aarch64__
	if (caps & _IFUNC_ARG_HWCAP && more[0] >= sizeof now)
		now[1] = more[1], now[2] = more[2];
#endif
	static int called;
	if (!called++)
		first[0] = now[0], first[1] = now[1], first[2] = now[2];
	return now[0] == first[0] && now[1] == first[1] && now[2] == first[2] ? chosen : passed_over;
}

int picked(int) __attribute__((ifunc("pick")));

int main(void) {
	char c;
	return !getauxval(AT_HWCAP) || write(1, "ready\n", 6) != 6 || read(0, &c, 1) != 1 || picked(1) != 2;
}
