// Every way in which a C compiler jumps through a table or a pointer.
#include <stdlib.h>

volatile long sink;
__attribute__((noinline)) long work(long n) { return sink += n; }
__attribute__((noinline, cold)) void rare(long n) { sink -= n; }

#define CASES \
	case 0: x = work(x) + 3; break; \
	case 1: x = work(x * 5) ^ x; break; \
	case 2: x -= work(7); break; \
	case 3: rare(x); x = work(x) * 9; break; \
	case 4: x = work(x >> 2) | 1; break; \
	case 5: rare(2); x += work(x + 11); break; \
	case 6: x *= work(13); break; \
	case 7: x = ~work(x); break;

long table_checked(int n, long x) { switch (n) { CASES } return x; }
long table_in_memory(int *n, long x) { switch (*n) { CASES } return x; }
long table_masked(int n, long x) { switch (n & 7) { CASES } return x; }
long table_unchecked(int n, long x) { switch (n) { CASES default: __builtin_unreachable(); } return x; }

long table_in_loop(const unsigned char *p, long x) {
	while (*p != 255)
		switch (*p++) { CASES case 8: switch (*p++) { CASES } }
	return x;
}

long table_invariant(int n, long x) {
	while (sink)
		switch (n & 7) { CASES }
	return x;
}

long table_of_labels(const char *p, long x) {
	static void *const labels[] = {&&add, &&twice, &&end};
	goto *labels[*p++];
add:
	x += work(1);
	goto *labels[*p++];
twice:
	x *= work(2);
	goto *labels[*p++];
end:
	return x;
}

long table_of_differences(const char *p, long x) {
	static const int offsets[] = {&&add - &&add, &&twice - &&add, &&end - &&add};
	goto *(&&add + offsets[*p++]);
add:
	x += work(1);
	goto *(&&add + offsets[*p++]);
twice:
	x *= work(2);
	goto *(&&add + offsets[*p++]);
end:
	return x;
}

long (*const functions[])(long) = {work, labs, work};
long pointer_argument(long (*f)(long), long x) { return f(x); }
long pointer_saved(long (*f)(long), long x) { return f(work(x)); }
long pointer_virtual(long (***object)(void *)) { return (*object)[3](object); }
long pointer_indexed(long n) { return functions[n](n); }

int main(void) { return 0; }
