// Puts tasks through their lives in lockstep, so that the events have one order.
// It prints the ID of each task that it makes, and runs children on another CPU.
#define _GNU_SOURCE
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(x) ((x) ? (void)0 : (dprintf(1, "line %d failed\n", __LINE__), _exit(99)))

static char *arguments[] = {"other", "3", NULL};
static volatile sig_atomic_t caught, thread_id;

static void on_signal(int sig) { caught = sig; }
static void announce(const char *name) { dprintf(1, "%s %d\n", name, gettid()); }

static void run_on(int cpu) {
	cpu_set_t set;
	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	CHECK(sched_setaffinity(0, sizeof set, &set) == 0);
}

static void mask(int how, int sig) {
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, sig);
	sigprocmask(how, &set, NULL);
}

static int child(const char *name) {
	int pid = fork();
	CHECK(pid >= 0);
	if (pid == 0) run_on(1), announce(name);
	return pid;
}

static void reap(int pid, int want) {
	int status;
	CHECK(waitpid(pid, &status, 0) == pid && status == want);
}

static int file(const char *path, const void *data, size_t size, int mode) {
	int fd = open(path, O_RDWR | O_CREAT | O_TRUNC, mode);
	CHECK(write(fd, data, size) == (ssize_t)size);
	return fd;
}

static void forks(void) {
	int pid = child("plain");
	if (pid == 0) _exit(7);
	reap(pid, 7 << 8);
	CHECK(syscall(SYS_clone, CLONE_THREAD, 0, 0, 0, 0) == -1 && errno == EINVAL);
}

static void execs(void) {
	CHECK(execv("/missing", arguments) == -1 && errno == ENOENT);
	// This name is in a page that nothing has touched.
	char *name = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, file("/tmp/text", "/tmp/text", 10, 0644), 0);
	CHECK(execv(name, arguments) == -1 && errno == EACCES);
	CHECK(syscall(SYS_execve, 1L, arguments, NULL) == -1 && errno == EFAULT);
	int pid = child("execer");
	if (pid == 0) syscall(SYS_execveat, AT_FDCWD, "/other", arguments, NULL, 0);
	reap(pid, 3 << 8);
}

// Runs a 32-bit program that tries to exec "/no32" and exits with 5.
static void exec32(void) {
#if defined __x86_64__ || defined __aarch64__
	enum { BASE = 0x10000, NAME = BASE + sizeof(Elf32_Ehdr) + sizeof(Elf32_Phdr), CODE = NAME + 8 };
	struct {
		Elf32_Ehdr file;
		Elf32_Phdr text;
		char name[8];
#ifdef __x86_64__
		unsigned char code[32];
#else
		unsigned code[8];
#endif
	} p = {
		.file = {{0x7f, 'E', 'L', 'F', ELFCLASS32, ELFDATA2LSB, EV_CURRENT}, .e_type = ET_EXEC, .e_version = EV_CURRENT,
		         .e_entry = CODE, .e_phoff = sizeof p.file, .e_phentsize = sizeof p.text, .e_phnum = 1},
		.text = {.p_type = PT_LOAD, .p_vaddr = BASE, .p_filesz = sizeof p, .p_memsz = sizeof p, .p_flags = PF_R | PF_X},
		.name = "/no32",
#ifdef __x86_64__
		// ebx = NAME; ecx = edx = 0; eax = 11; int 0x80; ebx = 5; eax = 1; int 0x80
		.code = {0xbb, NAME & 0xff, 0, 1, 0, 0x31, 0xc9, 0x31, 0xd2, 0x6a, 11, 0x58, 0xcd, 0x80, 0x6a, 5, 0x5b, 0x6a, 1, 0x58, 0xcd, 0x80},
	};
	p.file.e_machine = EM_386;
#else
		// r0 = pc - 16; r1 = r2 = 0; r7 = 11; svc 0; r0 = 5; r7 = 1; svc 0
		.code = {0xe24f0010, 0xe3a01000, 0xe3a02000, 0xe3a0700b, 0xef000000, 0xe3a00005, 0xe3a07001, 0xef000000},
	};
	p.file.e_machine = EM_ARM, p.file.e_flags = EF_ARM_EABI_VER5;
#endif
	close(file("/tmp/small", &p, sizeof p, 0755));
	int pid = child("narrow");
	if (pid == 0) execv("/tmp/small", arguments), _exit(98);
	reap(pid, 5 << 8);
#endif
}

static void zombie(void) {
	siginfo_t info;
	int pid = child("zombie");
	if (pid == 0) _exit(1);
	CHECK(waitid(P_PID, pid, &info, WEXITED | WNOWAIT) == 0);
	kill(getpid(), SIGUSR1); // comes between the exit and the release
	reap(pid, 1 << 8);
}

static void *receiver(void *unused) {
	run_on(1), announce("thread");
	for (thread_id = gettid(); caught != SIGHUP;) usleep(1000);
	return unused;
}

static void signals(void) {
	signal(SIGUSR2, SIG_IGN);
	kill(getpid(), SIGUSR2);
	kill(getpid(), SIGURG); // ignored by default

	mask(SIG_BLOCK, SIGINT);
	kill(getpid(), SIGINT), kill(getpid(), SIGINT); // both are sent, and one is handled
	mask(SIG_UNBLOCK, SIGINT);

	pthread_t thread;
	CHECK(pthread_create(&thread, NULL, receiver, NULL) == 0);
	while (!thread_id) usleep(1000);
	tgkill(getpid(), thread_id, SIGHUP);
	while (tgkill(getpid(), thread_id, 0) == 0) usleep(1000);

	// A timer's signal has a way of its own, and this clock only runs out in this task.
	timer_t timer;
	CHECK(timer_create(CLOCK_THREAD_CPUTIME_ID, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = 40}, &timer) == 0);
	timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1000000}, NULL);
	while (caught != 40) {}
}

static void killed(void) {
	int ready[2];
	char byte = 0;
	sigset_t none;
	sigemptyset(&none);
	signal(SIGCHLD, on_signal);
	mask(SIG_BLOCK, SIGCHLD);
	CHECK(pipe(ready) == 0);
	int pid = child("victim");
	if (pid == 0 && write(ready[1], &byte, 1) == 1) pause();
	CHECK(read(ready[0], &byte, 1) == 1);
	kill(pid, SIGTERM);
	sigsuspend(&none);
	reap(pid, SIGTERM);
}

static void *outlive_leader(void *unused) {
	announce("last");
	thread_id = 1;
	for (char stat[256] = ""; !strstr(stat, ") Z"); usleep(1000)) {
		int fd = open("/proc/self/stat", O_RDONLY);
		CHECK(read(fd, stat, sizeof stat - 1) > 0);
		close(fd);
	}
	syscall(SYS_exit, 0);
	return unused;
}

// Nobody waits for this child, so its last thread releases its leader too.
static void orphaned_leader(void) {
	signal(SIGCHLD, SIG_IGN);
	int pid = child("leader");
	if (pid == 0) {
		pthread_t thread;
		thread_id = 0;
		CHECK(pthread_create(&thread, NULL, outlive_leader, NULL) == 0);
		while (!thread_id) usleep(1000);
		syscall(SYS_exit, 0);
	}
	while (kill(pid, 0) == 0) usleep(1000);
}

int main(int argc, char **argv) {
	if (argc > 1) return atoi(argv[1]);
	run_on(0), announce("main");
	signal(SIGUSR1, on_signal), signal(SIGINT, on_signal), signal(SIGHUP, on_signal), signal(40, on_signal);
	forks(), execs(), exec32(), zombie(), signals(), killed(), orphaned_leader();
	return 0;
}
