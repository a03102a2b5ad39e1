//go:build linux && amd64

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"
)

// bench is one run of the benchmark. It is as much of a [testing.TB] as testenv
// and testkernel use: failing or skipping ends the innermost [bench.try].
type bench struct {
	testing.TB
	runs  int
	quick bool
	// dir has the sources, the command and the traces.
	dir      string
	cleanups []func()
}

type failure struct{ error }

// try runs f and then its cleanups, and returns why it failed.
func (b *bench) try(f func()) (err error) {
	outer := b.cleanups
	b.cleanups = nil
	defer func() {
		for _, cleanup := range slices.Backward(b.cleanups) {
			cleanup()
		}
		b.cleanups = outer
		switch cause := recover().(type) {
		case nil:
		case failure:
			err = cause.error
		default:
			panic(cause)
		}
	}()
	f()
	return nil
}

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func (*bench) Helper()                            {}
func (*bench) Context() context.Context           { return context.Background() }
func (*bench) Fatal(args ...any)                  { check(errors.New(fmt.Sprint(args...))) }
func (*bench) Fatalf(format string, args ...any)  { check(fmt.Errorf(format, args...)) }
func (b *bench) Skipf(format string, args ...any) { b.Fatalf(format, args...) }
func (b *bench) Cleanup(f func())                 { b.cleanups = append(b.cleanups, f) }

func (b *bench) TempDir() string {
	dir := must(os.MkdirTemp("", "ktext-bench"))
	b.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

// size returns the size of an input.
func (b *bench) size(full int) int {
	if b.quick {
		return max(full/500, 10)
	}
	return full
}

// expect fails a figure whose tracer did not see what it should have.
func (b *bench) expect(what string, got, want int) {
	if got != want {
		b.Fatalf("%d %s, not %d", got, what, want)
	}
}

// timed returns the nanoseconds that f takes.
func timed(f func()) float64 {
	start := time.Now()
	f()
	return float64(time.Since(start))
}
