// A program that checks its own results while it is traced. Its first argument
// picks what it does; it exits with 0 if all was as it would be untraced.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define check(c) ((c) ? (void)0 : (fprintf(stderr, "line %d: %s (errno %d)\n", __LINE__, #c, errno), _exit(99)))
#define each(i, n) for (long i = 0; i < (n); i++)

extern char **environ;
static char *self;
volatile long constructed, quit, handled, slot;
void *volatile relocated = (void *)puts;

__attribute__((constructor)) static void construct(void) { constructed = 1; }

// The tests put a trap on leaf, and do its work for it.
__attribute__((noipa)) long leaf(long n) { return n + 1; }
__attribute__((noipa)) long mix(long a, long b) {
	volatile double x = a;
	return (long)(x * 1.5) + b;
}
#ifdef __x86_64__
// Needs the whole x87 stack, and returns 8.
__attribute__((noipa)) long eight(void) {
	long n;
	__asm__ volatile(".rept 8; fld1; .endr; .rept 7; faddp; .endr; fistpq %0" : "=m"(n));
	return n;
}
#endif
__attribute__((noipa)) long crash(void) { return *(volatile long *)8; }
__attribute__((noipa)) pthread_t me(void) { return pthread_self(); }

static void say(const char *s) { check(write(1, s, strlen(s)) > 0); }
static void await_input(void) {
	char c;
	check(read(0, &c, 1) >= 0);
}
static void reap(pid_t pid, int code) {
	int status;
	check(waitpid(pid, &status, 0) == pid && WIFEXITED(status) && WEXITSTATUS(status) == code);
}
static void *calls(void *n) {
	each(i, (long)n) check(leaf(i) == i + 1);
	return 0;
}
static void *spin(void *unused) {
	double sum = 0;
	errno = 1234;
	for (long i = 0; !quit; i++, sum += 0.5) {
		check(leaf(i) == i + 1 && sum == i * 0.5 && errno == 1234);
		if (i % 4096 == 0) sched_yield();
	}
	return 0;
}
static void *exec_again(void *mode) {
	execl(self, self, mode, "3", NULL);
	check(0);
	return 0;
}
static void *outlive(void *unused) {
	say("ready\n");
	await_input();
	calls((void *)1);
	exit(0);
}
static void *fork_on_input(void *unused) {
	await_input();
	if (!fork()) calls((void *)1), say("child\n"), _exit(0);
	return 0;
}
static void count(int sig) { handled++; }
static void in_handler(int sig) {
	say("ready\n");
	await_input();
}
static void nest(int sig, siginfo_t *info, void *context) {
	mcontext_t *m = &((ucontext_t *)context)->uc_mcontext;
#if defined __x86_64__
	slot = ~m->gregs[REG_RIP];
#elif defined __aarch64__
	slot = ~m->pc;
#elif defined __riscv
	slot = ~m->__gregs[0];
#else
	slot = ~m->gp_regs[32];
#endif
	sigset_t none;
	sigemptyset(&none);
	kill(getpid(), SIGUSR2);
	sigsuspend(&none);
}
static void queued(int sig, siginfo_t *info, void *context) { handled += info->si_value.sival_int; }
static void *by_poll(void *unused) {
	struct pollfd in = {0, POLLIN};
	check(poll(&in, 1, 600000) == 1);
	return 0;
}
static void *by_epoll(void *unused) {
	struct epoll_event in = {EPOLLIN};
	int fd = epoll_create1(0);
	check(epoll_ctl(fd, EPOLL_CTL_ADD, 0, &in) == 0 && epoll_wait(fd, &in, 1, -1) == 1);
	return 0;
}

int main(int argc, char **argv) {
	self = argv[0];
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); // under Yama, a sibling may then attach
	long n = argc > 2 ? atol(argv[2]) : 0;
	pthread_t t[8];
	pid_t pid;
#define mode(name) (!strcmp(argv[1], name))
	if (mode("calls")) {
		calls((void *)n);
	} else if (mode("exit")) {
		say("out\n");
		return n;
	} else if (mode("descriptors")) {
		DIR *d = opendir("/proc/self/fd");
		while (readdir(d)) n++;
		printf("%ld\n", n);
		sigset_t pending;
		check(!sigpending(&pending) && sigisemptyset(&pending));
	} else if (mode("threads")) {
		each(round, n) {
			each(i, 8) check(!pthread_create(&t[i], 0, calls, (void *)10));
			each(i, 8) pthread_join(t[i], 0);
		}
	} else if (mode("family")) {
		if (!(pid = fork())) _exit(leaf(1));
		reap(pid, 2);
		if (!(pid = vfork())) _exit(leaf(2));
		reap(pid, 3);
		check(!posix_spawn(&pid, self, 0, 0, (char *[]){self, "calls", "5", 0}, environ));
		reap(pid, 0);
	} else if (mode("exec")) {
		each(i, 3) check(!pthread_create(&t[i], 0, by_poll, 0));
		check(!pthread_create(&t[3], 0, exec_again, "calls"));
		pause();
	} else if (mode("reexec")) { // until there is input
		if (poll(&(struct pollfd){0, POLLIN}, 1, 0)) return 0;
		each(i, 3) check(!pthread_create(&t[i], 0, by_poll, 0));
		if (!(pid = fork())) _exit(leaf(1));
		reap(pid, 2);
		check(!pthread_create(&t[3], 0, exec_again, "reexec"));
		pause();
	} else if (mode("run")) {
		execv(argv[2], argv + 2);
		check(0);
	} else if (mode("euid")) {
		return geteuid() != n;
	} else if (mode("daemon")) {
		if (fork()) return 0;
		await_input();
		calls((void *)1);
		say("done\n");
	} else if (mode("orphan")) {
		check(!pthread_create(&t[0], 0, fork_on_input, 0));
		usleep(50000);
		calls((void *)1);
		pause();
	} else if (mode("leaderless")) {
		check(!pthread_create(&t[0], 0, outlive, 0));
		syscall(SYS_exit, 0);
	} else if (mode("spin")) {
		each(i, n) check(!pthread_create(&t[i], 0, spin, 0));
		say("ready\n");
		await_input();
		quit = 1;
		each(i, n) pthread_join(t[i], 0);
		say("done\n");
#ifdef __x86_64__
	} else if (mode("x87")) { // waits for input with a value on that stack
		__asm__ volatile("fld1");
		say("ready\n");
		await_input();
		__asm__ volatile("fistpq %0" : "=m"(n));
		check(n == 1);
#endif
	} else if (mode("busy")) {
		say("ready\n");
		spin(0);
	} else if (mode("restless")) { // sleeps, works and checks its signal mask until there is input
		sigset_t mask;
		say("ready\n");
		while (n = poll(&(struct pollfd){0, POLLIN}, 1, 1), check(n >= 0), !n) {
			calls((void *)100000);
			check(!sigprocmask(SIG_BLOCK, 0, &mask) && !sigismember(&mask, SIGUSR1));
		}
	} else if (mode("wait")) {
		say("ready\n");
		await_input();
		calls((void *)1);
	} else if (mode("block")) {
		check(!pthread_create(&t[0], 0, by_poll, 0));
		check(!pthread_create(&t[1], 0, by_epoll, 0));
		say("ready\n");
		await_input();
		each(i, 2) pthread_join(t[i], 0);
	} else if (mode("interrupted")) {
		struct epoll_event in = {EPOLLIN};
		int fd = epoll_create1(0);
		check(!epoll_ctl(fd, EPOLL_CTL_ADD, 0, &in));
		signal(SIGUSR1, count);
		for (say("ready\n"); epoll_wait(fd, &in, 1, -1) != 1; say("interrupted\n"))
			check(errno == EINTR && handled == ++n);
	} else if (mode("sleep")) {
		say("ready\n");
		check(!nanosleep(&(struct timespec){0, 300000000}, 0));
	} else if (mode("sigtrap")) {
		signal(SIGTRAP, count);
		calls((void *)1);
		raise(SIGTRAP);
#ifdef __x86_64__
		__asm__ volatile("int3; .byte 0xcd, 3");
		handled -= 2;
#endif
		check(handled == 1);
	} else if (mode("signals")) {
		sigaction(SIGRTMIN, &(struct sigaction){.sa_sigaction = queued, .sa_flags = SA_SIGINFO}, 0);
		each(i, n) {
			check(!sigqueue(getpid(), SIGRTMIN, (union sigval){3}));
			check(handled == 3 * (i + 1));
		}
	} else if (mode("crash")) {
		crash();
	} else if (mode("altstack")) {
		check(!sigaltstack(&(stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, 0));
		struct sigaction first = {.sa_sigaction = nest, .sa_flags = SA_SIGINFO};
		sigaddset(&first.sa_mask, SIGUSR2);
		sigaction(SIGUSR1, &first, 0);
		sigaction(SIGUSR2, &(struct sigaction){.sa_handler = in_handler, .sa_flags = SA_ONSTACK}, 0);
		raise(SIGUSR1);
	} else if (mode("seccomp")) {
		struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
		check(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
		check(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){1, &allow}));
		say("ready\n");
		await_input();
	} else if (mode("dlopen")) {
		void *lib = dlopen("libm.so.6", RTLD_NOW);
		check(lib);
		calls((void *)1);
		dlclose(lib);
		calls((void *)1);
	} else if (mode("hide")) { // runs from a mount namespace in which its folder is empty
		check(!unshare(CLONE_NEWNS) && !mount(0, "/", 0, MS_REC | MS_PRIVATE, 0) && !mount("none", argv[2], "tmpfs", 0, 0));
		say("ready\n");
		await_input();
	} else if (mode("memory")) { // slot points to shared memory, and handled to private
		long *shared = (long *)slot, *private = (long *)handled;
		*private = 5;
		if (!(pid = fork())) _exit((*shared += 1, *private));
		reap(pid, 0);
		check(*private == 5);
		check(sbrk(64 << 20) != (void *)-1);
	} else {
		check(0);
	}
	return 0;
}
