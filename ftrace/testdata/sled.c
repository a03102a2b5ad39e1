// Spends its time at the start of a function, or in a handler that interrupts it.
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

__asm__(".text\n .globl nothing\n .type nothing, @function\n nothing: ret\n .size nothing, 1\n .p2align 4\n");

__attribute__((noipa)) long step(long x) { return x + 1; }

static void linger(int sig) { usleep(100); }

static void *run(void *unused) {
	for (long i = 0;; i++)
		if (step(i) != i + 1) abort();
}

int main(void) {
	pthread_t thread;
	sigset_t all;
	char c;
	signal(SIGALRM, linger);
	for (int i = 0; i < 2; i++) pthread_create(&thread, NULL, run, NULL);
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
	return read(0, &c, 1);
}
