// threads T N: shares N calls of one small function among T threads that are all
// alive at once, and prints the time of a call.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "clock.h"

__attribute__((noinline)) long leaf(long n) {
	volatile long kept = n;
	return kept;
}

static pthread_barrier_t together;
static long each;

static void *work(void *unused) {
	pthread_barrier_wait(&together);
	for (long n = 0; n < each; n++) leaf(n);
	pthread_barrier_wait(&together);
	return unused;
}

int main(int argc, char **argv) {
	long count = atol(argv[1]), calls = atol(argv[argc - 1]);
	pthread_t threads[count];
	each = calls / count;
	pthread_barrier_init(&together, NULL, count);
	double start = now();
	for (long i = 0; i < count; i++)
		if (pthread_create(&threads[i], NULL, work, NULL)) return 1;
	for (long i = 0; i < count; i++) pthread_join(threads[i], NULL);
	printf("ns=%f\n", (now() - start) / calls);
	return 0;
}
