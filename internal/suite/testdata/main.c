#include "check.h"
#include <errno.h>
#include <sys/time.h>

char *program;
static const char *running;
static struct { const char *group, *name; void (*run)(void); } cases[100];
static int count;

void add_case(const char *group, const char *name, void (*run)(void)) {
	cases[count].group = group;
	cases[count].name = name;
	cases[count++].run = run;
}

void expect(const char *f, long calls, long returns, long again) {
	printf("expect %s %ld %ld %ld\n", f, calls, returns, again);
}

void fail(const char *file, int line, const char *what) {
	printf("FAIL in %s at %s:%d: %s\n", running, file, line, what);
	_exit(1);
}

void on_signal(int sig, void (*handler)(int, siginfo_t *, void *), int flags) {
	struct sigaction action = {.sa_sigaction = handler, .sa_flags = flags | SA_SIGINFO};
	CHECK(sigaction(sig, &action, NULL) == 0);
}

void tick(long microseconds) {
	struct itimerval timer = {{0, microseconds}, {0, microseconds}};
	CHECK(setitimer(ITIMER_REAL, &timer, NULL) == 0);
}

void meet(void) {
	char c;
	CHECK(write(1, "ready\n", 6) == 6);
	CHECK(read(0, &c, 1) == 1);
}

PROBED long p_leaf(long x) { return 3 * x + 1; }

int main(int argc, char **argv) {
	program = argv[0];
	setvbuf(stdout, NULL, _IOLBF, 0);
	for (int arg = 1; arg < argc; arg++) {
		running = NULL;
		for (int i = 0; i < count; i++) {
			if (!strcmp(argv[arg], cases[i].group) || !strcmp(argv[arg], cases[i].name)) {
				printf("case %s\n", running = cases[i].name);
				cases[i].run();
			}
		}
		CHECK(running);
	}
	puts("passed");
}
