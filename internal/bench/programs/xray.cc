// Linked into a program built for XRay: if XRAY_ON is set, patches every sled to
// call an empty handler. It prints the time for a sled, at first and once again.
#include <cstdio>
#include <cstdlib>
#include <xray/xray_interface.h>

#include "clock.h"

#define UNTRACED [[clang::xray_never_instrument]]

extern "C" char __start_xray_instr_map[], __stop_xray_instr_map[];

UNTRACED static void ignore(int32_t, XRayEntryType) {}

UNTRACED static double patchAll() {
	const int bytesPerSled = 32;
	double start = now();
	if (__xray_patch() != SUCCESS) abort();
	return (now() - start) / ((__stop_xray_instr_map - __start_xray_instr_map) / bytesPerSled);
}

UNTRACED __attribute__((constructor)) static void start() {
	if (!getenv("XRAY_ON")) return;
	__xray_init();
	__xray_set_handler(ignore);
	printf("first=%f\n", patchAll());
	__xray_unpatch();
	printf("again=%f\n", patchAll());
}
