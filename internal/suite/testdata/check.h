// What the self-checking programs share. The tests probe every function whose
// name starts with p_, and the program says how many hits there must be.
#define _GNU_SOURCE 1
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PROBED __attribute__((noipa, used))
#define CHECK(c) ((c) ? (void)0 : fail(__FILE__, __LINE__, #c))
// Keeps the compiler from making a loop or a tail call of what computes x.
#define KEEP(x) ({ long v_ = (x); __asm__ volatile("" : "+r"(v_)); v_; })

// A case runs if its group or its name is an argument.
#define CASE(group, name) \
	static void name(void); \
	__attribute__((constructor)) static void add_##name(void) { add_case(#group, #name, name); } \
	static void name(void)

// EXPECT adds to the calls of f, and to those that return.
#define EXPECT(f, calls, returns) expect(#f, calls, returns, 0)

// again is how often the first instruction runs without a new call.
void expect(const char *f, long calls, long returns, long again);
void add_case(const char *group, const char *name, void (*run)(void));
__attribute__((noreturn)) void fail(const char *file, int line, const char *what);
void on_signal(int sig, void (*handler)(int, siginfo_t *, void *), int flags);
// Sends SIGALRM every so many microseconds, or with 0 no more.
void tick(long microseconds);
// Says "ready", and waits for a line from the test.
void meet(void);

long p_leaf(long);
extern char *program;

#ifdef __cplusplus
}
#endif

#if defined __x86_64__
#define PC(context) ((ucontext_t *)(context))->uc_mcontext.gregs[REG_RIP]
#elif defined __aarch64__
#define PC(context) ((ucontext_t *)(context))->uc_mcontext.pc
#else
#define PC(context) ((ucontext_t *)(context))->uc_mcontext.gp_regs[32]
#endif

#if defined __powerpc64__ && _CALL_ELF != 2
#define CODE(f) (*(volatile uintptr_t *)KEEP((long)(f)))
#else
#define CODE(f) ((uintptr_t)(f))
#endif
