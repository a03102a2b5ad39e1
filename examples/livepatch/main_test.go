//go:build linux && (amd64 || arm64 || ppc64le)

package main

import (
	"regexp"
	"strings"
	"testing"
)

func TestOnlyTheCallDoubles(t *testing.T) {
	var out strings.Builder
	if err := run(&out); err != nil {
		t.Fatal(err)
	}
	want := regexp.MustCompile(`^compiled +f\(21\) = 21 .*\nInitNop +f\(21\) = 21 .*\nMakeCall +f\(21\) = 42 .*\nMakeNop +f\(21\) = 21 .*\n$`)
	if !want.MatchString(out.String()) {
		t.Errorf("got\n%s", &out)
	}
}
