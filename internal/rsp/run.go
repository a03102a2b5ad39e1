package rsp

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

const maxThreads = 1 << 20

// Thread names a thread, or a CPU of a machine. PID is zero if the stub does
// not name processes.
type Thread struct{ PID, TID int }

// String returns the thread as the protocol spells it.
func (t Thread) String() string {
	if t.PID == 0 {
		return fmt.Sprintf("%x", t.TID)
	}
	return fmt.Sprintf("p%x.%x", t.PID, t.TID)
}

func parseThread(s string) (Thread, error) {
	pid, tid := "0", s
	if rest, ok := strings.CutPrefix(s, "p"); ok {
		pid, tid, _ = strings.Cut(rest, ".")
	}
	p, errP := strconv.ParseUint(pid, 16, 31)
	t, errT := strconv.ParseUint(tid, 16, 31)
	if errP != nil || errT != nil {
		return Thread{}, malformed("a bad thread", []byte(s))
	}
	return Thread{int(p), int(t)}, nil
}

// Threads lists the threads.
func (c *Client) Threads() ([]Thread, error) {
	var threads []Thread
	for request := "qfThreadInfo"; len(threads) < maxThreads; request = "qsThreadInfo" {
		reply, err := c.Query(request)
		if err != nil || reply[0] == 'l' {
			return threads, err
		}
		for s := range strings.SplitSeq(string(reply[1:]), ",") {
			t, err := parseThread(s)
			if err != nil {
				return nil, err
			}
			threads = append(threads, t)
		}
	}
	return nil, fmt.Errorf("%w: its threads have no end", ErrMalformed)
}

// Select picks the thread through which memory is seen, until the target runs
// or another thread's registers are used. The zero Thread leaves it to the stub.
func (c *Client) Select(t Thread) error {
	if t == c.selected || t == (Thread{}) {
		return nil
	}
	err := c.Command("Hg" + t.String())
	if err == nil {
		c.selected = t
	}
	return err
}

// The signals that stubs use for their own stops. The protocol numbers signals
// as GDB does, which is not always as Linux does.
const (
	SigInt  = 2
	SigTrap = 5
)

// Action says how a thread goes on. The zero Action continues every thread that
// no earlier action names.
type Action struct {
	Thread Thread
	Step   bool
	// Signal, unless zero, is delivered.
	Signal int
}

// Resume starts the threads that the actions name, or with none, all of them.
func (c *Client) Resume(actions ...Action) error {
	if len(actions) == 0 {
		actions = []Action{{}}
	}
	c.body = append(c.body[:0], "vCont"...)
	for _, a := range actions {
		verb := byte('c')
		if a.Step {
			verb = 's'
		}
		if a.Signal != 0 {
			c.body = fmt.Appendf(c.body, ";%c%02x", verb-'a'+'A', a.Signal)
		} else {
			c.body = append(c.body, ';', verb)
		}
		if a.Thread != (Thread{}) {
			c.body = append(append(c.body, ':'), a.Thread.String()...)
		}
	}
	c.selected = Thread{}
	c.out = appendPacket(c.out[:0], c.body)
	if err := c.send(c.out); err != nil {
		return err
	}
	_ = c.conn.SetDeadline(time.Time{}) // If it is closed, Wait says so.
	return nil
}

// Interrupt asks a running target to stop. From then on Wait fails with
// [ErrSilent] if the stub ignores it. A target that has just stopped by itself
// reports only that stop. The call must not overlap Resume, or follow a request
// that came after Wait.
func (c *Client) Interrupt() error {
	_ = c.conn.SetDeadline(time.Now().Add(c.timeout)) // If it is closed, the write says so.
	if _, err := c.conn.Write([]byte{3}); err != nil {
		return transportError(err)
	}
	return nil
}

// StopKind is why a target no longer runs.
type StopKind uint8

// The kinds of stop.
const (
	Stopped StopKind = iota // by Signal
	Exited                  // with Status
	Killed                  // by Signal
)

// Stop is a stop reply.
type Stop struct {
	Kind           StopKind
	Signal, Status int
	// Thread is zero if the stub did not say.
	Thread Thread
}

// Wait returns when the target has stopped or ended.
func (c *Client) Wait() (Stop, error) {
	for c.broken == nil {
		reply, err := c.receive(!c.pipelined)
		switch {
		case err != nil:
		case isError(reply):
			return Stop{}, refused([]byte("vCont"), reply)
		case reply[0] != 'O': // That would be console output.
			return parseStop(reply)
		}
	}
	return Stop{}, c.broken
}

// Status says why the target is stopped. QEMU takes the question for the start
// of a session, and drops every breakpoint.
func (c *Client) Status() (Stop, error) {
	reply, err := c.Query("?")
	if err != nil {
		return Stop{}, err
	}
	return parseStop(reply)
}

func parseStop(reply []byte) (Stop, error) {
	s := string(reply)
	digits, fields := s[1:min(3, len(s))], s[min(3, len(s)):]
	if s[0] == 'W' || s[0] == 'X' {
		digits, _, _ = strings.Cut(s[1:], ";")
	}
	n, err := strconv.ParseUint(digits, 16, 8)
	switch {
	case err != nil || !strings.Contains("STWX", s[:1]):
		return Stop{}, malformed("no stop reply", reply)
	case s[0] == 'W':
		return Stop{Kind: Exited, Status: int(n)}, nil
	case s[0] == 'X':
		return Stop{Kind: Killed, Signal: int(n)}, nil
	}
	stop := Stop{Signal: int(n)}
	for field := range strings.SplitSeq(fields, ";") {
		if id, ok := strings.CutPrefix(field, "thread:"); ok {
			stop.Thread, err = parseThread(id)
		}
	}
	return stop, err
}

// Kill ends the target, and closes the connection.
func (c *Client) Kill() error {
	return errors.Join(c.send(appendPacket(nil, []byte("k"))), c.Close())
}
