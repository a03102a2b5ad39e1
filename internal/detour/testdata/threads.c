// Calls leaf N times on each of T threads, under a storm of signals whose
// handler calls it too if a third argument is given. Prints how often it did.
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>

static long n;
static atomic_long in_handler;

__attribute__((noipa)) long leaf(long x) {
	volatile long y = x;
	return y * 3 + 1;
}

static void tick(int sig) {
	if (leaf(sig) != 3 * sig + 1) abort();
	in_handler++;
}

static void *work(void *unused) {
	long sum = 0;
	for (long i = 0; i < n; i++) sum += leaf(i);
	if (sum != 3 * (n * (n - 1) / 2) + n) abort();
	return unused;
}

int main(int argc, char **argv) {
	n = atol(argv[1]);
	int count = atoi(argv[2]);
	pthread_t threads[count];
	sigset_t alarm;
	sigemptyset(&alarm);
	sigaddset(&alarm, SIGALRM);
	signal(SIGALRM, tick);
	if (argc > 3) setitimer(ITIMER_REAL, &(struct itimerval){{0, 300}, {0, 300}}, NULL);
	for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, work, NULL);
	pthread_sigmask(SIG_BLOCK, &alarm, NULL);
	for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
	printf("%ld\n", n * count + in_handler);
}
