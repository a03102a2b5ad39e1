// A library that is loaded late.
#define PROBED __attribute__((noipa, used))

static long base = 100;

PROBED long p_plug(long x) { return x + base++; }
PROBED long p_plug_tail(long x) { return p_plug(x + 1); }
__attribute__((constructor)) static void start(void) { p_plug(0); }

static PROBED long passed_over(long x) { return x + 1; }
static PROBED long chosen(long x) { return x + 2; }
static long (*pick(unsigned long hwcap))(long) {
#ifdef __x86_64__
	hwcap = 1; // it is not passed here
#endif
	return hwcap ? chosen : passed_over;
}
long picked(long) __attribute__((ifunc("pick")));
PROBED long framed(long x) { return picked(x) + 3; }
static long (*volatile by_pointer)(long) = framed;
long calls_picked(long x) { return by_pointer(x) - 2; }

__attribute__((noipa, symver("versioned@OLD"))) long old_version(long x) { return x + 1; }
__attribute__((noipa, symver("versioned@@NEW"))) long new_version(long x) { return x + 2; }

long (*original)(long);
long replacement(long x) { return original(x + 1) + base; }
