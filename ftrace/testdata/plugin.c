long plugged(long x) { return x + 1; }
