// Programs that have their own use for SIGTRAP.
#include "check.h"
#include <pthread.h>
#include <sys/resource.h>
#include <sys/wait.h>

static void trap(void) {
#if defined __x86_64__
	__asm__ volatile("int3");
#elif defined __aarch64__
	__asm__ volatile("brk 0");
#else
	__asm__ volatile("trap");
#endif
}

// Changes the mask, and returns whether it had SIGTRAP.
static int mask_trap(int how) {
	sigset_t set, old;
	sigemptyset(&set);
	sigaddset(&set, SIGTRAP);
	CHECK(pthread_sigmask(how < 0 ? SIG_BLOCK : how, how < 0 ? NULL : &set, &old) == 0);
	return sigismember(&old, SIGTRAP);
}

static int blocked(void) { return mask_trap(-1); }

static int action_is(void *handler) {
	struct sigaction action;
	return sigaction(SIGTRAP, NULL, &action) == 0 && (void *)action.sa_handler == handler;
}

static _Atomic long traps;
static int probed_handler = 1;

// SIGTRAP is blocked in here.
static void on_trap(int sig, siginfo_t *info, void *context) {
	CHECK((!probed_handler || p_leaf(1) == 4) && blocked());
	traps++;
#ifndef __x86_64__
	if (info->si_code > 0)
		PC(context) += 4;
#endif
}

static void *raises(void *arg) {
	for (int i = 0; i < 3; i++) {
		CHECK(p_leaf(1) == 4 && !blocked() && action_is(on_trap));
		raise(SIGTRAP);
		trap();
	}
	return NULL;
}

static void take_traps(int probed) {
	traps = 0;
	probed_handler = probed;
	on_signal(SIGTRAP, on_trap, 0);
	raises(NULL);
	CHECK(traps == 6);
	EXPECT(p_leaf, 3 + 6 * probed, 3 + 6 * probed);
	probed_handler = 1;
}

CASE(traps, own_trap_handler) { take_traps(0); }

CASE(masks, probe_in_a_trap_handler) { take_traps(1); }

CASE(masks, trap_blocked_and_pending) {
	traps = 0;
	on_signal(SIGTRAP, on_trap, SA_RESETHAND);
	mask_trap(SIG_BLOCK);
	CHECK(p_leaf(1) == 4 && blocked() && action_is(on_trap));
	raise(SIGTRAP);
	CHECK(p_leaf(1) == 4 && p_leaf(2) == 7 && traps == 0);
	CHECK(mask_trap(SIG_UNBLOCK) && traps == 1 && action_is(SIG_DFL));
	EXPECT(p_leaf, 4, 4);
}

CASE(masks, trap_ignored) {
	signal(SIGTRAP, SIG_IGN);
	CHECK(p_leaf(1) == 4 && raise(SIGTRAP) == 0 && action_is(SIG_IGN));
	signal(SIGTRAP, SIG_DFL);
	EXPECT(p_leaf, 1, 1);
}

CASE(clones, threads_take_traps) {
	pthread_t threads[3];
	traps = 0;
	on_signal(SIGTRAP, on_trap, 0);
	for (int i = 0; i < 3; i++)
		CHECK(pthread_create(&threads[i], NULL, raises, NULL) == 0);
	for (int i = 0; i < 3; i++)
		CHECK(pthread_join(threads[i], NULL) == 0);
	CHECK(traps == 18);
	EXPECT(p_leaf, 27, 27);
}

CASE(forks, own_trap_is_fatal_if_blocked) {
	int status;
	on_signal(SIGTRAP, on_trap, 0);
	mask_trap(SIG_BLOCK);
	if (fork() == 0) {
		setrlimit(RLIMIT_CORE, &(struct rlimit){0});
		CHECK(p_leaf(1) == 4 && blocked() && action_is(on_trap));
		trap();
		_exit(0);
	}
	CHECK(wait(&status) > 0 && WIFSIGNALED(status) && WTERMSIG(status) == SIGTRAP);
	mask_trap(SIG_UNBLOCK);
	EXPECT(p_leaf, 1, 1);
}

// The test sets its probes while it waits.
CASE(met, trap_blocked_before) {
	on_signal(SIGTRAP, on_trap, 0);
	mask_trap(SIG_BLOCK);
	meet();
	CHECK(p_leaf(1) == 4 && blocked() && action_is(on_trap));
	EXPECT(p_leaf, 1, 1);
}
