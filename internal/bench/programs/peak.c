// peak COMMAND...: runs a command without its output, and prints its peak
// resident memory. A child of Go's would report its parent's, which it starts in.
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
	pid_t child = fork();
	if (child == 0 && argc > 1 && freopen("/dev/null", "w", stdout)) execvp(argv[1], argv + 1);
	int status;
	struct rusage used;
	if (child <= 0 || wait4(child, &status, 0, &used) < 0) return 1;
	printf("bytes=%ld\n", used.ru_maxrss * 1024);
	return status != 0;
}
