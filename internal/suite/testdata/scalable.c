// Keeps arm64's scalable registers live across a call of p_spot, or across a
// loop, and prints which of them changed. Arguments: "call" or "loop", and then
// "streaming" for SME's mode, or "narrow" for that mode on a CPU without FA64.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>

#ifdef __aarch64__
#define EACH(list, insn) ".irp n," list "\n" insn "\n.endr\n"
#define LOW "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15"
#define ALL LOW ",16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"

struct state {
	long length, mode, fpsr, unused;
	unsigned char z[32 * 256], p[16 * 32], ffr[32];
};

// The tracer waits for looping, and ends the loop with SIGUSR1.
volatile long looping, quit;
static void end_loop(int sig) { quit = 1; }

void p_spot(void), loop(void);
void around(void (*f)(void), struct state *in, struct state *out, long streaming, long ffr);

#define FUNCTION(name, body) ".globl " name "\n.type " name ", %function\n" name ":\n" body ".size " name ", .-" name "\n"
__asm__(".arch armv9-a+sme\n.text\n"
	FUNCTION("p_spot", "mov x9, 1\n ret\n")
	FUNCTION("loop", "adrp x9, looping\n str x9, [x9, :lo12:looping]\n"
			 "1: adrp x9, quit\n ldr x9, [x9, :lo12:quit]\n cbz x9, 1b\n ret\n")
	FUNCTION("around", "stp x29, x30, [sp, -80]!\n stp d8, d9, [sp, 16]\n stp d10, d11, [sp, 32]\n stp d12, d13, [sp, 48]\n stp d14, d15, [sp, 64]\n"
		 "cbz x3, 1f\n smstart sm\n"
		 "1: rdvl x9, 1\n str x9, [x1]\n ldr x9, [x1, 16]\n msr fpsr, x9\n"
		 "add x5, x1, 32\n add x6, x5, 32*256\n add x7, x6, 16*32\n"
		 "cbz x4, 1f\n ldr p0, [x7]\n wrffr p0.b\n 1:\n"
		 EACH(ALL, "ldr z\\n, [x5, \\n, mul vl]") EACH(LOW, "ldr p\\n, [x6, \\n, mul vl]")
		 "blr x0\n"
		 "rdvl x9, 1\n str x9, [x2]\n mrs x9, fpsr\n str x9, [x2, 16]\n"
		 "add x5, x2, 32\n add x6, x5, 32*256\n add x7, x6, 16*32\n"
		 EACH(ALL, "str z\\n, [x5, \\n, mul vl]") EACH(LOW, "str p\\n, [x6, \\n, mul vl]")
		 "cbz x4, 1f\n rdffr p0.b\n str p0, [x7]\n"
		 "1: cbz x3, 1f\n mrs x9, svcr\n str x9, [x2, 8]\n smstop sm\n"
		 "1: ldp d8, d9, [sp, 16]\n ldp d10, d11, [sp, 32]\n ldp d12, d13, [sp, 48]\n ldp d14, d15, [sp, 64]\n ldp x29, x30, [sp], 80\n ret\n"));

// A function for the tracer to call.
long scramble(void) {
	__asm__ volatile("movi v0.16b, 0\n movi v31.16b, 0" ::: "v0", "v31");
	return 7;
}

static struct state in, out;
static long streaming, ffr;

static void *run(void *f) {
	around(f, &in, &out, streaming, ffr);
	return NULL;
}

int main(int argc, char **argv) {
	streaming = argc > 2, ffr = !streaming || strcmp(argv[2], "narrow");
	if (!(streaming ? getauxval(AT_HWCAP2) & 1 << 23 : getauxval(AT_HWCAP) & HWCAP_SVE)) {
		puts("result unsupported");
		return 0;
	}
	for (unsigned i = 0; i < sizeof in.z; i++)
		in.z[i] = in.p[i % sizeof in.p] = 2 + i % 251;
	in.mode = streaming, in.fpsr = 0x11, in.ffr[0] = ffr ? 0x1f : 0;
	signal(SIGUSR1, end_loop);
	pthread_t fresh; // has met no probe, not even the one in the loader
	if (!strcmp(argv[1], "loop"))
		run(loop);
	else if (pthread_create(&fresh, NULL, run, p_spot) || pthread_join(fresh, NULL))
		return 1;
	printf("result changed:%s%s%s%s%s\n",
	       in.length != out.length || in.mode != out.mode ? " mode" : "", in.fpsr != out.fpsr ? " fpsr" : "",
	       memcmp(in.z, out.z, 32 * in.length) ? " z" : "", memcmp(in.p, out.p, 2 * in.length) ? " p" : "",
	       memcmp(in.ffr, out.ffr, sizeof in.ffr) ? " ffr" : "");
}
#else
int main(void) {}
#endif
