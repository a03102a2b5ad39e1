// floor clock|line|trap: prints the time of something that no tracer can avoid.
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>
#include <x86intrin.h>

#include "clock.h"

static void readClock(void) {
	for (int i = 0; i < 8; i++) __rdtsc();
}

// One cache line goes to a spinning thread and back.
static _Alignas(128) atomic_int posted;

static void *answer(void *unused) {
	for (;;)
		if (posted) atomic_store_explicit(&posted, 0, memory_order_release);
	return unused;
}

static void ask(void) {
	atomic_store_explicit(&posted, 1, memory_order_release);
	while (posted) continue;
}

// A child stops at a trap, and is resumed with nothing done.
static pid_t child;

static void resume(void) {
	waitpid(child, NULL, 0);
	ptrace(PTRACE_CONT, child, 0, 0);
}

static double repeat(void (*step)(void)) {
	double start = now(), took;
	long steps = 0;
	for (int burst = 1; (took = now() - start) < 5e7; burst += burst < 64)
		for (int i = 0; i < burst; i++, steps++) step();
	return took / steps;
}

int main(int argc, char **argv) {
	const char *what = argv[argc - 1];
	if (!strcmp(what, "clock")) {
		printf("ns=%f\n", repeat(readClock) / 8);
	} else if (!strcmp(what, "line")) {
		pthread_t thread;
		if (pthread_create(&thread, NULL, answer, NULL)) return 1;
		repeat(ask); // The scheduler needs a moment to part the threads.
		printf("ns=%f\n", repeat(ask));
	} else {
		if ((child = fork()) < 0) return 1;
		if (!child)
			for (ptrace(PTRACE_TRACEME, 0, 0, 0);;) __asm__ volatile("int3");
		printf("ns=%f\n", repeat(resume));
		kill(child, SIGKILL);
	}
	return 0;
}
