// The C subject keeps threads, forks, execs, libraries and signals going, and
// checks every result. subject.go has the commands that it takes.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))
#define CHECK(ok) ((ok) ? (void)0 : (dprintf(2, "subject %d, line %d: not %s\n", getpid(), __LINE__, #ok), _exit(3)))

typedef uint64_t u64;

KEPT u64 mix(u64 a, u64 not_a) { return a * 31 + (not_a ^ a); }
KEPT u64 twin(u64 a, u64 not_a) { return (a << 5) + not_a + (not_a ^ a) + 1; }
KEPT u64 tail(u64 a) { return mix(a + 1, ~(a + 1)); }
KEPT u64 fib(u64 n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
KEPT u64 load(volatile u64 *p) { return *p * 3 + 1; }
KEPT u64 counted(u64 a) { return a * 3 + 1; }
KEPT u64 answer(void) { return 1; }
KEPT u64 other(void) { return 2; }

KEPT double series(int n) {
	double sum = 0;
	for (int i = 1; i <= n; i++)
		sum += 0.5 * i;
	return sum;
}

KEPT u64 choose(u64 kind, u64 a) {
	switch (kind) {
	case 0: return a + 7;
	case 1: return a * a;
	case 2: return a ^ 0x55;
	case 3: return a << 3;
	case 4: return tail(a);
	case 5: return a / 3;
	}
	return 0;
}

KEPT void work(u64 a) {
	CHECK(mix(a, ~a) == a * 31 - 1);
	CHECK(fib(4) == 3);
	CHECK(series(8) == 18);
	u64 want[] = {a + 7, a * a, a ^ 0x55, a << 3, a * 31 + 30, a / 3, 0};
	CHECK(choose(a % 7, a) == want[a % 7]);
}

static char **args;
static sem_t heard;
static __thread sigjmp_buf recovery;
static __thread volatile int faulting;

static void on_signal(int sig) {
	int saved = errno;
	work(sig);
	if (sig == SIGRTMIN)
		sem_post(&heard);
	errno = saved;
}

static void on_fault(int sig) {
	CHECK(faulting);
	siglongjmp(recovery, 1);
}

static void take(sem_t *s) {
	while (sem_wait(s))
		CHECK(errno == EINTR);
}

static void reap(pid_t pid) {
	int status;
	CHECK(pid > 0 && waitpid(pid, &status, 0) == pid);
	if (status)
		dprintf(2, "child %d has the status %#x\n", pid, status);
	CHECK(status == 0);
}

static void computing(u64 n) {
	for (u64 i = 0; i < 8; i++)
		work(n + i);
}

static void forking(u64 n) {
	char *brief[] = {args[0], NULL};
	pid_t pid;
	if (n % 4 == 3) {
		CHECK(posix_spawn(&pid, brief[0], NULL, NULL, brief, environ) == 0);
	} else if ((pid = fork()) == 0) {
		computing(n);
		CHECK(n % 4 != 1 || execv(brief[0], brief) == 0);
		_exit(0);
	}
	reap(pid);
}

static void loading(u64 n) {
	void *library = dlopen(args[1], RTLD_NOW);
	CHECK(library);
	u64 (*plugged)(u64) = dlsym(library, "plugged");
	CHECK(plugged(n) == n * 5 + 2);
	CHECK(dlclose(library) == 0);
}

static void *briefly(void *n) {
	work((u64)n);
	return n;
}

static void threading(u64 n) {
	static char stack[256 << 10] __attribute__((aligned(64)));
	pthread_attr_t attr;
	pthread_t thread;
	void *result;
	pthread_attr_init(&attr);
	pthread_attr_setstack(&attr, stack, sizeof stack);
	// An exec in another thread makes this fail for a moment.
	if (pthread_create(&thread, &attr, briefly, (void *)n) == 0)
		CHECK(pthread_join(thread, &result) == 0 && result == (void *)n);
}

static void signalling(u64 n);

static struct activity {
	void (*step)(u64);
	int rest; // microseconds between steps
	pthread_t thread;
	sem_t go;
} activities[] = {{computing}, {computing, 50}, {signalling, 200}, {threading, 500}, {loading, 1500}, {forking, 1500}};
enum { ACTIVITIES = sizeof activities / sizeof *activities };

// signalling hangs if a signal is lost, and fails if one comes twice.
static void signalling(u64 n) {
	CHECK(pthread_kill(activities[n % 2].thread, SIGRTMIN) == 0);
	take(&heard);
	CHECK(sem_trywait(&heard) != 0);
	u64 word = n;
	CHECK(load(&word) == n * 3 + 1);
	if (!sigsetjmp(recovery, 1)) {
		faulting = 1;
		load(NULL);
		CHECK(!"reached");
	}
	faulting = 0;
}

static atomic_int resting = 1;
static sem_t rested;

static void *run(void *arg) {
	struct activity *a = arg;
	for (u64 n = getpid();;) {
		sem_post(&rested);
		take(&a->go);
		do {
			a->step(n++);
			if (a->rest)
				usleep(a->rest);
			else if (n % 64 == 0)
				usleep(1);
		} while (!resting);
	}
}

static void rest(void) {
	resting = 1;
	for (int i = 0; i < ACTIVITIES; i++)
		take(&rested);
}

static void go(void) {
	resting = 0;
	for (int i = 0; i < ACTIVITIES; i++)
		sem_post(&activities[i].go);
}

static void count(void) {
	for (u64 i = 0; i < 5; i++)
		CHECK(counted(i) == i * 3 + 1);
}

static void set_timer(int micros) { setitimer(ITIMER_REAL, &(struct itimerval){{0, micros}, {0, micros}}, NULL); }

static void *exec_again(void *unused) {
	CHECK(execv(args[0], args) == 0);
	return NULL;
}

int main(int argc, char **argv) {
	args = argv;
	computing(argc);
	if (argc == 1)
		return 0;
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); // under Yama, for a tracer that is our sibling
	mallopt(M_ARENA_MAX, 1); // keeps the mappings the same from run to run
	struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
	sigaction(SIGALRM, &action, NULL);
	sigaction(SIGRTMIN, &action, NULL);
	signal(SIGSEGV, on_fault);
	sem_init(&heard, 0, 0);
	sem_init(&rested, 0, 0);
	for (struct activity *a = activities; a < activities + ACTIVITIES; a++) {
		sem_init(&a->go, 0, 0);
		CHECK(pthread_create(&a->thread, NULL, run, a) == 0);
	}
	rest();
	set_timer(2000);
	pid_t pid;
	pthread_t thread;
	for (char command; read(0, &command, 1) == 1; CHECK(write(1, &command, 1) == 1)) {
		switch (command) {
		case 'g':
			go();
			break;
		case 'r':
			rest();
			break;
		case 'c':
			count();
			if ((pid = fork()) == 0)
				count(), _exit(0);
			reap(pid);
			command = '0' + answer();
			break;
		case 'x':
			set_timer(0);
			signal(SIGALRM, SIG_IGN); // drops one that is pending
			CHECK(write(1, &command, 1) == 1);
			if (getpid() % 2)
				exec_again(NULL);
			CHECK(pthread_create(&thread, NULL, exec_again, NULL) == 0);
			for (;;)
				pause();
		}
	}
	_exit(0);
}
