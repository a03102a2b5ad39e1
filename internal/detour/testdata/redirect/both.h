// The tests redirect each old_NAME to new_NAME, and set original_NAME if it exists.
#define FUNCTION extern "C" __attribute__((noipa))

#define TWELVE long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k, long l

struct Thrown { long value; };

extern "C" {
long library_calls();
long call_back(long (*f)(long), long x);
long call_inner(long x);
}
