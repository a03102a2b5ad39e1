// The ./prog of the manual's commands.
#include <stdlib.h>
#include <string.h>

void on_entry(unsigned long site, unsigned long return_address) {}

int parse_word(const char *path) { return strlen(path); }
int parse_line(const char *path) { return parse_word(path); }
int parse(const char *path) { return parse_line(path); }

int main(int argc, char **argv) {
	free(malloc(parse(argv[0])));
	return 0;
}
