// The library that the C subject loads and unloads.
unsigned long plugged(unsigned long n) { return n * 5 + 2; }
