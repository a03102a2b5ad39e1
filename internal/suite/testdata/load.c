// Libraries that come and go.
#include "check.h"
#include <dlfcn.h>
#include <errno.h>

typedef long function(long);

static function *find(void *library, const char *name) {
	function *f = dlsym(library, name);
	CHECK(f);
	return f;
}

CASE(libraries, loaded_twice) {
	for (int i = 0; i < 2; i++) {
		void *library = dlopen("libplug.so", i ? RTLD_NOW : RTLD_LAZY);
		CHECK(library);
		CHECK(find(library, "p_plug")(1) == 102 && find(library, "p_plug_tail")(1) == 104);
		CHECK(find(library, "picked")(1) == 3 && find(library, "calls_picked")(2) == 5);
		function *old = dlvsym(library, "versioned", "OLD");
		CHECK(old && old(0) == 1 && find(library, "versioned")(0) == 2);
		CHECK(dlclose(library) == 0 && !dlopen("libplug.so", RTLD_NOW | RTLD_NOLOAD));
	}
	EXPECT(p_plug, 6, 6); // once each from its constructor
	EXPECT(p_plug_tail, 2, 2);
	EXPECT(picked, 4, 4);
	EXPECT(versioned, 4, 4);
}

// The test probes an IFUNC that has been resolved already.
CASE(met, loaded_early) {
	function *f = find(dlopen("libplug.so", RTLD_NOW), "picked");
	meet();
	CHECK(f(1) == 3);
	EXPECT(picked, 1, 1);
}

// dlsym takes its caller from the return address.
PROBED void *p_next(const char *name) { return (void *)KEEP((long)dlsym(RTLD_NEXT, name)); }

CASE(libraries, next_definition) {
	CHECK(p_next("getpid") == dlsym(RTLD_DEFAULT, "getpid") && !p_next("p_leaf"));
	EXPECT(p_next, 2, 2);
}

static void knows_where(int sig, siginfo_t *info, void *context) {
	Dl_info where;
	CHECK(dladdr((void *)PC(context), &where));
}

// An unwinder, as for pthread_cancel, starts from where a call was interrupted.
CASE(alone, interrupted_call) {
	sigset_t all, none;
	on_signal(SIGUSR1, knows_where, 0);
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &none);
	raise(SIGUSR1);
	CHECK(sigsuspend(&none) == -1 && errno == EINTR);
}

long scale = 2;
PROBED long replaced(long x) { return x * scale; }

// The test redirects replaced into the library.
CASE(alone, redirected) {
	printf("result %ld\n", replaced(5));
	void *library = dlopen("libplug.so", RTLD_NOW);
	CHECK(library);
	for (int i = 0; i < 2; i++)
		printf("result %ld\n", replaced(5) + scale++);
	CHECK(dlclose(library) == 0);
	printf("result %ld\n", replaced(5));
}
