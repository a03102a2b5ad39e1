// The functions that get sites.
typedef long pair __attribute__((vector_size(16)));

long scale = 3;
long offset(void);

// Needs no TOC, so its caller counts on it to leave r2 alone.
__attribute__((noipa)) long leaf(long a, double x, pair p) { return a + (long)x + p[1]; }

#if defined ONE_NOP && _CALL_ELF == 2
// GCC 12 would put it between the two entries, which the assembler refuses.
__attribute__((patchable_function_entry(0)))
#endif
__attribute__((noipa)) long global(long a, double x) { return a * scale + (long)x + offset(); }
