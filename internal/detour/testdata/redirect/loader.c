// Runs the main of a library, so that libgcc arrives with it.
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
	void *library = dlopen(argv[1], RTLD_NOW);
	if (!library)
		return puts(dlerror());
	return ((int (*)(void))dlsym(library, "main"))();
}
