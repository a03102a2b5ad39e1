//go:build linux

package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// The commands of a subject, each of which it answers with one byte.
const (
	ping       = 'p'
	getBusy    = 'g'
	rest       = 'r' // answered once every activity has finished a step
	countCalls = 'c' // calls counted callsCounted times, and answers with what answer returns
	execAgain  = 'x' // only at rest; answered before the exec

	callsCounted = 10
)

// patience is how long anything may take before it counts as a hang.
const patience = time.Minute

// subject is a run of a program.
type subject struct {
	cmd               *exec.Cmd
	commands, answers *os.File
	theirs            []io.Closer
	printed           chan struct{} // closed when it and all its children have ended
}

func newSubject(p *program, stderr io.Writer) (*subject, error) {
	stdin, commands, err1 := os.Pipe()
	answers, stdout, err2 := os.Pipe()
	complaints, errout, err3 := os.Pipe()
	if err := errors.Join(err1, err2, err3); err != nil {
		return nil, err
	}
	s := &subject{exec.Command(p.Args[0], p.Args[1:]...), commands, answers, []io.Closer{stdin, stdout, errout}, make(chan struct{})}
	s.cmd.Stdin, s.cmd.Stdout, s.cmd.Stderr = stdin, stdout, errout
	s.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	go func() {
		defer close(s.printed)
		defer complaints.Close()
		_, _ = io.Copy(stderr, complaints) // a journal takes everything
	}()
	return s, nil
}

// started closes our copies of the subject's streams.
func (s *subject) started() {
	for _, f := range s.theirs {
		f.Close()
	}
}

func (s *subject) pid() int { return s.cmd.Process.Pid }

// ask gives commands one by one, and returns the last answer.
func (s *subject) ask(commands ...byte) (byte, error) {
	var answer [1]byte
	for _, command := range commands {
		_, err := s.commands.Write([]byte{command})
		if err = errors.Join(err, s.answers.SetReadDeadline(time.Now().Add(patience/4))); err == nil {
			_, err = s.answers.Read(answer[:])
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return 0, fmt.Errorf("the subject hangs on %q:\n%s", command, describeThreads(s.pid()))
		} else if err != nil {
			return 0, fmt.Errorf("%w before it answered %q", errDied, command)
		}
	}
	return answer[0], nil
}

var errDied = errors.New("the subject died")

// end waits for the subject and its children, which end when their input does.
func (s *subject) end(wait func() (syscall.WaitStatus, error)) (status syscall.WaitStatus, err error) {
	s.commands.Close()
	defer s.answers.Close()
	select {
	case <-s.printed:
	case <-time.After(patience / 4):
		err = errors.Join(errors.New("the subject or a child of it does not end"), syscall.Kill(-s.pid(), syscall.SIGKILL))
	}
	status, waitErr := wait()
	return status, errors.Join(err, waitErr)
}

// wait is for a subject that we started ourselves.
func (s *subject) wait() (syscall.WaitStatus, error) {
	err := s.cmd.Wait()
	if state := s.cmd.ProcessState; state != nil {
		return state.Sys().(syscall.WaitStatus), nil
	}
	return 0, errors.Join(err, s.cmd.Process.Release())
}
