// Threads, children and other things that processes do.
#include "check.h"
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static void *calls_leaf(void *times) {
	for (long i = 0; i < (long)times; i++)
		CHECK(p_leaf(i) == 3 * i + 1);
	return NULL;
}

static void in_threads(int n, void *(*f)(void *), long arg) {
	pthread_t threads[n];
	for (int i = 0; i < n; i++)
		CHECK(pthread_create(&threads[i], NULL, f, (void *)arg) == 0);
	for (int i = 0; i < n; i++)
		CHECK(pthread_join(threads[i], NULL) == 0);
}

CASE(threads, short_threads) {
	long rounds = atol(getenv("MANY")) / 8;
	for (int i = 0; i < rounds; i++)
		in_threads(8, calls_leaf, 2);
	EXPECT(p_leaf, 16 * rounds, 16 * rounds);
}

// No two have the same thread pointer.
CASE(alone, threads_on_fresh_stacks) {
	enum { THREADS = 1200, STACK = 256 << 10 };
	char *stacks = malloc((long)THREADS * STACK);
	for (long i = 0; i < THREADS; i++) {
		pthread_attr_t attr;
		pthread_t thread;
		CHECK(!pthread_attr_init(&attr) && !pthread_attr_setstack(&attr, stacks + i * STACK, STACK));
		CHECK(!pthread_create(&thread, &attr, calls_leaf, (void *)2) && !pthread_join(thread, NULL));
	}
	EXPECT(p_leaf, 2 * THREADS, 2 * THREADS);
}

CASE(alone, thousands) { setenv("MANY", "2000", 1); }

static pthread_barrier_t everyone;

PROBED long p_sleeps(long x) {
	pthread_barrier_wait(&everyone);
	return x + 1;
}

static void *sleeper(void *arg) {
	CHECK(p_sleeps(1) == 2);
	return NULL;
}

CASE(threads, sleeping_calls) {
	pthread_barrier_init(&everyone, NULL, 12);
	in_threads(12, sleeper, 0);
	EXPECT(p_sleeps, 12, 12);
}

static int bare_thread(void *times) { return calls_leaf(times) != NULL; }

// They have their creator's thread pointer.
CASE(clones, threads_without_tls) {
	enum { SHARED = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM };
	static volatile pid_t alive[3] = {1, 1, 1};
	for (int i = 0; i < 3; i++)
		CHECK(clone(bare_thread, (char *)malloc(1 << 16) + (1 << 16), SHARED | CLONE_CHILD_CLEARTID, (void *)50, NULL, NULL, &alive[i]) > 0);
	calls_leaf((void *)50);
	while (alive[0] || alive[1] || alive[2])
		sched_yield();
	EXPECT(p_leaf, 200, 200);
}

static void reap(pid_t child) {
	int status;
	CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

CASE(child, execed) {
	calls_leaf((void *)3);
	EXPECT(p_leaf, 3, 3);
	_exit(0);
}

static void *execs(void *arg) {
	execl(program, program, "execed", NULL);
	_exit(1);
}

CASE(forks, forked) {
	pid_t child = fork();
	calls_leaf((void *)20);
	if (child == 0)
		_exit(0);
	reap(child);
	EXPECT(p_leaf, 40, 40);
}

PROBED pid_t p_forks(void) { return KEEP(fork()); }

CASE(forks, returns_in_both) {
	pid_t child = p_forks();
	if (child == 0)
		_exit(0);
	reap(child);
	EXPECT(p_forks, 1, 2);
}

PROBED void p_ends(int now) {
	if (now)
		_exit(0);
}

CASE(forks, children_end_in_a_call) {
	for (int i = 0; i < 4; i++) {
		pid_t child = fork();
		if (child == 0)
			p_ends(1);
		reap(child);
	}
	p_ends(0);
	EXPECT(p_ends, 5, 1);
}

CASE(forks, vforked) {
	pid_t child = vfork();
	if (child == 0) {
		p_leaf(1);
		execs(NULL);
	}
	reap(child);
	calls_leaf((void *)1);
	EXPECT(p_leaf, 2, 2);
}

CASE(forks, spawned) {
	pid_t child;
	CHECK(posix_spawn(&child, program, NULL, NULL, (char *[]){program, "execed", NULL}, environ) == 0);
	reap(child);
}

CASE(forks, exec_from_a_thread) {
	pid_t child = fork();
	if (child == 0)
		in_threads(1, execs, 0);
	reap(child);
}

CASE(forks, daemon_closes_everything) {
	pid_t child = fork();
	if (child == 0) {
		setsid();
		for (int fd = 0; fd < 256; fd++)
			close(fd);
		for (int fd = 0; fd < 8; fd++)
			CHECK(open("/dev/null", O_RDWR) == fd);
		calls_leaf((void *)10);
		_exit(0);
	}
	reap(child);
	EXPECT(p_leaf, 10, 10);
}

CASE(forks, job_control) {
	int status;
	pid_t child = fork();
	if (child == 0) {
		calls_leaf((void *)2);
		raise(SIGSTOP);
		calls_leaf((void *)2);
		_exit(0);
	}
	CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status) && kill(child, SIGCONT) == 0);
	reap(child);
	EXPECT(p_leaf, 4, 4);
}

CASE(last, becomes_the_shell) { execl("/bin/sh", "sh", "-c", "echo passed", NULL); }

CASE(last, replaces_itself) {
	execl(program, program, "names", NULL);
}

long p_steps(long), p_switch(long, long), p_even(long);
static volatile int finished;
static long rounds;

static void *works(void *arg) {
	for (long i = 0; !finished || i < 100; i++) {
		CHECK(p_leaf(i) == 3 * i + 1 && p_steps(i) == i + 7 && p_switch(4, i) == i << 4 && p_even(1) == 0);
		__atomic_fetch_add(&rounds, 1, __ATOMIC_RELAXED);
		if (i % 64 == 0)
			usleep(100); // the tests may have only one CPU
	}
	return NULL;
}

static void expect_rounds(void) {
	EXPECT(p_leaf, rounds, rounds);
	EXPECT(p_steps, rounds, rounds);
	EXPECT(p_switch, rounds, rounds);
	EXPECT(p_even, rounds, rounds);
	EXPECT(p_odd, rounds, rounds);
}

// Threads work until the test sends a line, which the first waits for in read.
CASE(met, busy) {
	pthread_t threads[2];
	for (int i = 0; i < 2; i++)
		CHECK(pthread_create(&threads[i], NULL, works, NULL) == 0);
	meet();
	finished = 1;
	for (int i = 0; i < 2; i++)
		CHECK(pthread_join(threads[i], NULL) == 0);
	expect_rounds();
}

CASE(met, waits) { meet(); }

CASE(alone, works_alone) {
	finished = 1;
	rounds = 0;
	works(NULL);
	expect_rounds();
}

PROBED long p_ten(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j) {
	return a + b + c + d + e + f + g + h + i + 1000 * j;
}

// Handlers change these results, so the test checks them.
CASE(alone, results) {
	for (long i = -2; i < 3; i++)
		printf("result %ld %ld %ld %ld\n", p_leaf(i), p_steps(i), p_even(i + 2), p_ten(0, 0, 0, 0, 0, 0, 0, 0, 0, i));
}
