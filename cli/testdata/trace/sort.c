// Makes calls whose numbers depend on data: recursive, mutual and by pointer.
#include <stdio.h>
#include <stdlib.h>

#define FUNC __attribute__((noipa))

static volatile long steps;

FUNC int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }
FUNC int odd(int n);
FUNC int even(int n) { return n == 0 ? 1 : odd(n - 1); }
FUNC int odd(int n) { return n == 0 ? 0 : even(n - 1); }

FUNC void split(int n) {
	if (n > 1) {
		split(n / 2);
		split(n / 3);
	}
	steps++;
}

int main(void) {
	int numbers[500], evens = 0;
	for (int i = 0; i < 500; i++) numbers[i] = i * 7919 % 211;
	qsort(numbers, 500, sizeof *numbers, compare);
	for (int i = 0; i < 500; i++) {
		evens += even(numbers[i]);
		split(numbers[i]);
	}
	printf("%d %ld\n", evens, steps);
	return 0;
}
