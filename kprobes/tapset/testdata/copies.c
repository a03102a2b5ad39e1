// Inlined functions in shapes that tempt a compiler to duplicate or move their
// starts. Built without optimisation, it shows how often each is called.
#define INLINE static inline __attribute__((always_inline))
#define APART __attribute__((noinline))

volatile int sink, input = 7;
APART void use(int n) { sink += n; }
APART int odd(int n) { use(0); return n & 1; }

INLINE void in_threaded(int flag, int n)
{
	if (flag)
		use(n);
	else
		sink = n;
	use(1);
}

APART void threaded(int n)
{
	int flag = 0;
	if (odd(n)) {
		use(2);
		flag = 1;
	}
	in_threaded(flag, n);
}

INLINE void in_spinning(void)
{
	while (--sink > 0)
		;
}

APART void spinning(void)
{
	sink = 5;
	in_spinning();
	use(3);
}

INLINE void in_unrolled(int n)
{
	use(n * n);
}

APART void unrolled(void)
{
#pragma GCC unroll 4
	for (int i = 0; i < 4; i++)
		in_unrolled(i);
}

INLINE void in_hoisted(int a, int b)
{
	use(a * a / 3 + b);
}

APART void hoisted(int a, int n)
{
	for (int i = 0; i < n; i++)
		in_hoisted(a, i);
}

INLINE int in_tested(int n)
{
	return odd(n) || n < 3;
}

APART void tested(int n)
{
	while (in_tested(n) && n > 0)
		use(n--);
}

INLINE void in_plain(int n)
{
	sink = n;
	use(n);
}

int main(void)
{
	for (int i = 0; i < input; i++) {
		threaded(i);
		spinning();
		unrolled();
		hoisted(input, i);
		tested(i);
	}
	in_plain(input);
	return 0;
}
