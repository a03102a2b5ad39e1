// Calls functions that are awkward to hook until its input ends, and checks them.
#include <pthread.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#define FUNC(name, body) ".globl " #name "; .type " #name ", @function; " #name ": " body "; .size " #name ", . - " #name ";"

asm(".text; .p2align 6;"
    // Its thread is nearly always among the bytes that a jump at its entry takes.
    FUNC(dawdle, "nop; pause; pause; lea 1(%rdi), %rax; ret")
    ".p2align 6; .rept 200; ret; .endr;"
    // It has two bytes before its loop, and no padding is near: so a short jump,
    // whose pad must lie behind another jump.
    FUNC(tight, "xor %eax, %eax; 1: inc %rax; dec %rdi; jnz 1b; add $100, %rax; add $100, %rax; add $100, %rax; add $100, %rax; ret")
    ".rept 200; ret; .endr;");

long dawdle(long), tight(long);

static void *dawdling(void *unused) {
	for (long i = 0;; i++)
		if (dawdle(i) != i + 1) abort();
}

static void *looping(void *unused) {
	for (;;)
		if (tight(3) != 403) abort();
}

int main(void) {
	pthread_t thread;
	char c;
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); // under Yama, for a tracer that is our sibling
	for (int i = 0; i < 3; i++) pthread_create(&thread, NULL, dawdling, NULL);
	pthread_create(&thread, NULL, looping, NULL);
	usleep(20000);
	if (write(1, "\n", 1) != 1 || read(0, &c, 1) != 0) return 1;
	usleep(20000);
	return dawdle(1) + tight(1) != 403;
}
