package names

import (
	"slices"
	"testing"
)

func TestSuggest(t *testing.T) {
	symbols := []string{"parse", "pause", "_ZN3app4loadEi.cold", "_ZN3app4loadEi"}
	for name, want := range map[string]string{
		"parsr":     "; did you mean parse or pause?",
		"app::laod": "; did you mean app::load?",
		"app::load": "; did you mean _ZN3app4loadEi or _ZN3app4loadEi.cold?",
		"zzz":       "",
	} {
		if got := Suggest(name, slices.Values(symbols)); got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}
