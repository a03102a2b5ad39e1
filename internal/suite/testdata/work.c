// A workload that runs through much of libc, and prints what it computes.
#include "check.h"
#include <fnmatch.h>
#include <inttypes.h>
#include <regex.h>
#include <search.h>
#include <time.h>
#include <wchar.h>

static int by_text(const void *a, const void *b) { return strcoll(a, b); }

CASE(alone, uses_libc) {
	char words[24][40], *text, *rest;
	size_t size;
	void *tree = NULL;
	regex_t pattern;
	regmatch_t match[3];
	FILE *out = open_memstream(&text, &size);
	CHECK(regcomp(&pattern, "([0-9]+)\\.([1-5]*|x{2,3})", REG_EXTENDED | REG_ICASE) == 0);
	setenv("TZ", "AAA3BBB,M3.2.0,M11.1.0", 1);
	srandom(7);
	for (int i = 0; i < 24; i++)
		snprintf(words[i], 40, "%.*f %#lx", i % 7, random() / 977., random());
	qsort(words, 24, 40, by_text);
	for (int i = 0; i < 24; i += 4) {
		char date[80];
		wchar_t wide[40];
		struct tm tm;
		double x;
		time_t when = strtoimax(strchr(words[i], ' '), NULL, 0);
		CHECK(sscanf(words[i], "%lf", &x) == 1 && tsearch(words[i], &tree, by_text));
		strftime(date, sizeof date, "%c %Z %V", localtime_r(&when, &tm));
		CHECK(mktime(&tm) == when && strptime(date, "%c", &tm));
		mbstowcs(wide, words[i], 40);
		fprintf(out, "%a %e %s %ls %d %d;", x, strtod(words[i], NULL), date, wide,
			regexec(&pattern, words[i], 3, match, 0) ? -1 : match[2].rm_eo, fnmatch("*[1-4].?*", words[i], 0));
	}
	regfree(&pattern);
	fclose(out);
	for (char *line = strtok_r(text, ";", &rest); line; line = strtok_r(NULL, ";", &rest))
		printf("result %s\n", line);
	free(text);
}
