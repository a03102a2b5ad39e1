// Ends calls in every way but a plain return, and in other processes.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define FUNC __attribute__((noipa))

static volatile int sink;
static jmp_buf out;
static ucontext_t home, away;

FUNC void leaf(void) { sink++; }
FUNC void second(void) { sink++; leaf(); }
FUNC void first(void) { sink++; second(); }
FUNC void tail_calls(void) { first(); sink++; }

FUNC void jumper(void) { longjmp(out, 1); }
FUNC void middle(void) { jumper(); sink++; }
FUNC void long_jump(void) {
	if (!setjmp(out)) middle();
	leaf();
	sink++;
}

FUNC void coroutine(void) {
	leaf();
	swapcontext(&away, &home);
	leaf();
	sink++;
}
FUNC void resume(void) { swapcontext(&home, &away); sink++; }
FUNC void swap_stacks(void) {
	getcontext(&away);
	// The low halves of its addresses are those of a caller's frame on this stack.
	char *twin = (char *)(((long)__builtin_frame_address(0) & -(1L << 16)) - (4L << 32));
	twin = mmap(twin, 1 << 17, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	away.uc_stack = (stack_t){.ss_sp = twin, .ss_size = 1 << 17};
	away.uc_link = &home;
	makecontext(&away, coroutine, 0);
	resume();
	resume();
	sink++;
}

FUNC void handler(int signal) { leaf(); sink += signal; }
FUNC void other_stack(void) {
	sigaltstack(&(stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, NULL);
	sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
	raise(SIGUSR1);
	sink++;
}

FUNC void quit(void) { pthread_exit(NULL); }
FUNC void *thread(void *arg) { quit(); return arg; }

FUNC void nap(void) { usleep(10000); }

FUNC long frame(int depth) {
	volatile char room[1000];
	room[0] = 1;
	return (depth ? frame(depth - 1) : 0) + room[0];
}

FUNC void forked(void) { sink++; }
FUNC void execed(void) { sink++; }

static long now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000000000L + t.tv_nsec;
}

int main(int argc, char **argv) {
	if (argc == 1) {
		execed();
		return 0;
	}
	tail_calls();
	long_jump();
	swap_stacks();
	other_stack();
	frame(20);

	pthread_t id;
	pthread_create(&id, NULL, thread, NULL);
	pthread_join(id, NULL);
	if (fork() == 0) {
		forked();
		execl(argv[0], argv[0], NULL);
	}
	wait(NULL);
	((long (*)(long))dlsym(dlopen(argv[1], RTLD_NOW), "plugged"))(1);

	long before = now();
	nap();
	printf("%ld\n", now() - before);
	return 0;
}
