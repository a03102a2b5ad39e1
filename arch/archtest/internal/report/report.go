// Package report gathers the rules that a backend breaks.
package report

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
)

// perRule is how many breaches of one rule are worth reading.
const perRule = 2

// Report is a list of faults. Its zero value is empty.
type Report struct {
	faults []error
	count  map[string]int
}

// Addf adds a fault. Faults with the same format break the same rule.
func (r *Report) Addf(format string, args ...any) {
	r.Add(format, fmt.Errorf(format, args...))
}

// Add adds a fault, unless err is nil or the rule has been broken often enough.
func (r *Report) Add(rule string, err error) {
	if err == nil {
		return
	}
	if r.count == nil {
		r.count = map[string]int{}
	}
	if r.count[rule]++; r.count[rule] <= perRule {
		r.faults = append(r.faults, err)
	}
}

// Guard runs a check, and turns a panic into a fault.
func (r *Report) Guard(what string, check func()) {
	defer func() {
		if v := recover(); v != nil {
			at := culprit()
			r.Add(at, fmt.Errorf("%s: panic in %s: %v; a backend must accept any bytes and addresses", what, at, v))
		}
	}()
	check()
}

// culprit names the innermost function outside the standard library.
func culprit() string {
	pcs := make([]uintptr, 32)
	for frames := runtime.CallersFrames(pcs[:runtime.Callers(3, pcs)]); ; {
		f, more := frames.Next()
		if root, _, _ := strings.Cut(f.Function, "."); !more || root != "runtime" && root != "encoding/binary" {
			return fmt.Sprintf("%s (%s:%d)", f.Function, f.File, f.Line)
		}
	}
}

// Err returns the faults, one a line, or nil.
func (r *Report) Err() error { return errors.Join(r.faults...) }

// Fail fails a test with err, unless that is nil.
func Fail(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Errorf("the backend breaks these rules:\n%v", err)
	}
}
