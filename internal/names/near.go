package names

import (
	"cmp"
	"iter"
	"slices"
	"strings"
)

const (
	maxSuggestions = 3
	maxCompared    = 128 // longer names are not typed by hand
)

// Suggest returns "; did you mean a, b or c?" for the candidates that are
// nearest to name, or "" if none is near. A C++ or Rust function is named as in
// its source, unless that is name itself.
func Suggest(name string, candidates iter.Seq[string]) string {
	if name == "" || len(name) > maxCompared {
		return ""
	}
	type scored struct {
		name string
		cost int
	}
	var best []scored
	typed, name := name, strings.ToLower(name)
	limit := min(1+len(name)/4, 3)
	for symbol := range candidates {
		candidate := Short(symbol)
		lower := strings.ToLower(candidate)
		cost := distance(name, lower, limit)
		if cost > limit {
			if len(name) < 3 || !strings.Contains(lower, name) {
				continue
			}
			cost = limit + len(lower) - len(name)
		}
		if candidate == typed {
			// The caller has just refused that spelling. Clones such as .cold come last.
			candidate, cost = symbol, strings.Count(symbol, ".")
		}
		if s := (scored{candidate, cost}); !slices.Contains(best, s) {
			best = append(best, s)
			slices.SortStableFunc(best, func(a, b scored) int { return cmp.Compare(a.cost, b.cost) })
			best = best[:min(len(best), maxSuggestions)]
		}
	}
	if len(best) == 0 {
		return ""
	}
	text := "; did you mean " + Printable(best[0].name)
	for i, s := range best[1:] {
		if i == len(best)-2 {
			text += " or " + Printable(s.name)
		} else {
			text += ", " + Printable(s.name)
		}
	}
	return text + "?"
}

// distance returns the edit distance between a and b, or more than limit.
func distance(a, b string, limit int) int {
	if max(len(a)-len(b), len(b)-len(a)) > limit {
		return limit + 1
	}
	var space [maxCompared + 1]int
	row := space[:len(a)+1]
	for i := range row {
		row[i] = i
	}
	for j := range len(b) {
		diagonal := row[0]
		row[0] = j + 1
		for i := range len(a) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[i+1] = row[i+1], min(diagonal, row[i]+1, row[i+1]+1)
		}
		if slices.Min(row) > limit {
			return limit + 1
		}
	}
	return row[len(a)]
}
