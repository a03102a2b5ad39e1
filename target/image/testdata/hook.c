// A hook that spoils as many registers as C may.
#include <stdio.h>

unsigned long hits, last_site, last_return;
static char text[128];
static volatile double seed = 3;

__attribute__((noinline)) void hook_helper(unsigned long n) {
	snprintf(text, sizeof text, "%lu %d %d %d %d %d %g %g %g", n, 1, 2, 3, 4, 5, seed, seed * 2, seed * 3);
}

void hook(unsigned long site, unsigned long return_address) {
	hook_helper(++hits);
	last_site = site;
	last_return = return_address;
}

// Fit for a raw call after the prologue of a function without arguments.
void raw_hook(void) { hits++; }
