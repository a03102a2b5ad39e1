// leaf CALLS THREADS calls one function from each thread and checks the results.
// With CALLS of 0 it says "ready" and goes on until its input ends. A third
// argument makes it write noise over all the shared memory that it finds.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

static long calls;
static volatile int finished;

__attribute__((noinline)) long leaf(long x) {
	volatile long y = x;
	return y * 3 + 1;
}

static void *work(void *unused) {
	for (long i = 0; calls ? i < calls : !finished; i++)
		if (leaf(i) != i * 3 + 1) abort();
	return unused;
}

static void scribble(void) {
	char line[512], mode[8];
	unsigned long start, end;
	FILE *maps = fopen("/proc/self/maps", "r");
	while (fgets(line, sizeof line, maps))
		if (sscanf(line, "%lx-%lx %7s", &start, &end, mode) == 3 && !strcmp(mode, "rw-s"))
			for (unsigned long at = start; at < end && at < start + (16 << 20); at += 8)
				*(long *)at = rand() % 4 ? rand() % 64 : (long)rand() << 33 | rand();
	fclose(maps);
}

int main(int argc, char **argv) {
	pthread_t threads[64];
	int count = atoi(argv[2]);
	calls = atol(argv[1]);
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); // under Yama, a tracer need not be our parent
	for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, work, NULL);
	if (argc > 3) scribble();
	if (!calls) {
		puts("ready");
		fflush(stdout);
		while (getchar() != EOF) {}
		finished = 1;
	}
	for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
	puts("right");
	return 0;
}
