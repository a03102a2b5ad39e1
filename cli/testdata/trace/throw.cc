// Throws through destructors and the standard library.
#include <algorithm>
#include <cstdio>
#include <functional>
#include <map>
#include <memory>
#include <regex>
#include <stdexcept>
#include <string>

namespace app {
int unwound;

struct Guard {
	__attribute__((noinline)) ~Guard() { unwound++; }
};

__attribute__((noinline)) int descend(int depth, int n) {
	Guard guard;
	if (depth > 0) return descend(depth - 1, n) + 1;
	if (n % 10 == 0) throw std::runtime_error("n" + std::to_string(n % 3));
	return n;
}
}

int main() {
	std::map<std::string, int> seen;
	std::function<int(int)> call = [](int n) { return app::descend(3, n); };
	std::regex odd("[a-z]+[13579]");
	for (int n = 0; n < 100; n++) {
		try {
			seen["sum"] += call(n);
		} catch (const std::exception &e) {
			seen[std::regex_match(e.what(), odd) ? "odd" : e.what()]++;
		}
	}
	for (auto &[key, n] : seen) std::printf("%s=%d ", key.c_str(), n);
	std::printf("%d\n", app::unwound);
	return 7;
}
