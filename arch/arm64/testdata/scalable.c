// A function with a site, and a hook that changes vector and predicate
// registers as C may. The program prints how many of them reached the function
// changed, and how often the hook ran.
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>

#define EACH_VECTOR(insn) ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23\n" insn "\n.endr\n"
#define EACH_PREDICATE(insn) ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n" insn "\n.endr\n"
#define VECTORS "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23"
#define CALL_CHANGES VECTORS, "v8", "v9", "v10", "v11", "v12", "v13", "v14", "v15", "x9", "x16", "x17", "x30", "memory"

__asm__(".arch armv8-a+sve");

static int sve, calls;

__attribute__((used, patchable_function_entry(2))) void traced(void) {}

void hook(void) {
	calls++;
	__asm__ volatile(EACH_VECTOR("mov v\\n\\().8b, v\\n\\().8b") ::: VECTORS);
	if (sve)
		__asm__ volatile(EACH_PREDICATE("pfalse p\\n\\().b"));
}

// Room for the longest vectors: 24 of them, and then the predicates.
static unsigned char before[26 * 256], after[sizeof before];

int main(void) {
	long length = 16, wrong = 0;
	if ((sve = getauxval(AT_HWCAP) & HWCAP_SVE))
		__asm__ volatile("rdvl %0, 1" : "=r"(length));
	for (unsigned i = 0; i < sizeof before; i++)
		before[i] = 1 + i % 251;
	for (int round = 0; round < 2; round++) {
		memset(after, 0, sizeof after);
		if (sve)
			__asm__ volatile(EACH_VECTOR("ldr z\\n, [%0, \\n, mul vl]") EACH_PREDICATE("ldr p\\n, [%0, 192+\\n, mul vl]")
					 "bl traced\n"
					 EACH_VECTOR("str z\\n, [%1, \\n, mul vl]") EACH_PREDICATE("str p\\n, [%1, 192+\\n, mul vl]")
					 :: "r"(before), "r"(after) : CALL_CHANGES);
		else
			__asm__ volatile(EACH_VECTOR("ldr q\\n, [%0, 16*\\n]") "bl traced\n" EACH_VECTOR("str q\\n, [%1, 16*\\n]")
					 :: "r"(before), "r"(after) : CALL_CHANGES);
		for (int i = 0; i < (sve ? 26 : 24); i++)
			wrong += memcmp(before + i * length, after + i * length, length) != 0;
	}
	printf("length %ld, %ld wrong, %d calls\n", length, wrong, calls);
}
