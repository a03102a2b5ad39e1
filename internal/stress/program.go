//go:build linux

package main

import (
	"embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

//go:embed testdata
var sources embed.FS

// program is a subject that has been built.
type program struct {
	Name string
	Args []string
	// Prefix comes before the names of its own functions, which are Own.
	Prefix string
	Own    []string
	// Others are busy functions that it did not define, as module:symbol.
	Others []string
}

func (p *program) isGo() bool { return p.Prefix != "" }

// build returns two builds of the C subject, and the Go subject.
func build(dir string) ([]*program, error) {
	if err := os.CopyFS(dir, sources); err != nil {
		return nil, err
	}
	for _, args := range [][]string{
		{"gcc", "-O2", "-shared", "-fPIC", "-o", "libplugin.so", "testdata/plugin.c"},
		{"gcc", "-O2", "-pthread", "-o", "plain", "testdata/subject.c", "-ldl"},
		{"gcc", "-O1", "-pthread", "-no-pie", "-fpatchable-function-entry=5", "-o", "sites", "testdata/subject.c", "-ldl"},
		{"go", "build", "-ldflags=-w", "-o", "go", "testdata/subject.go"},
	} {
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			return nil, fmt.Errorf("%s: %w\n%s", cmd, err, out)
		}
	}
	c := func(name string) *program {
		return &program{
			Name: name, Args: []string{filepath.Join(dir, name), filepath.Join(dir, "libplugin.so")},
			Own: []string{"mix", "tail", "fib", "load", "series", "choose", "work", "on_signal", "forking", "run"},
			Others: []string{
				"libplugin:plugged", "libc:malloc", "libc:free", "libc:fork", "libc:execve", "libc:read", "libc:waitpid",
				"libc:usleep", "libc:sem_wait", "libc:pthread_create", "libc:dlopen", "libc:strlen", "libc:_exit",
			},
		}
	}
	return []*program{c("plain"), c("sites"), {
		Name: "go", Args: []string{filepath.Join(dir, "go"), filepath.Join(dir, "plain")},
		Prefix: "main.", Own: []string{"mix", "fib", "series", "deep", "work", "growing"},
		Others: []string{
			":runtime.mallocgc", ":runtime.newstack", ":runtime.copystack", ":runtime.schedule", ":runtime.sighandler",
			":runtime.asyncPreempt2", ":runtime.chansend", ":runtime.gcStart", ":syscall.forkExec",
		},
	}}, nil
}
