package rsp

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/testenv"
)

// script is a stub that has said all it will say, whatever it is asked.
type script struct {
	net.Conn
	replies io.Reader
	heard   bytes.Buffer
}

func (s *script) Read(p []byte) (int, error)  { return s.replies.Read(p) }
func (s *script) Write(p []byte) (int, error) { return s.heard.Write(p) }
func (*script) SetDeadline(time.Time) error   { return nil }
func (*script) Close() error                  { return nil }

func play(replies ...string) *script {
	var stream []byte
	for _, r := range replies {
		stream = appendPacket(append(stream, '+'), []byte(r))
	}
	return &script{replies: bytes.NewReader(stream)}
}

func connect(t *testing.T, features string, replies ...string) (*Client, *script) {
	t.Helper()
	s := play(append([]string{features, ""}, replies...)...)
	c, err := New(s)
	if err != nil {
		t.Fatal(err)
	}
	return c, s
}

var toyABI = &arch.ABI{PC: 1, Regs: []arch.RegInfo{
	{Names: []string{"a"}, GDB: 0, GDBSize: 4},
	{Names: []string{"pc"}, GDB: 5, GDBSize: 8},
}}

const toyXML = `l<target><architecture>toy</architecture><reg name="pc" bitsize="64" regnum="9"/><reg name="a" bitsize="32" regnum="2"/></target>`

func TestReadJoinsShortRepliesAndRuns(t *testing.T) {
	c, s := connect(t, "", "0102", "0* ff")
	got := make([]byte, 5)
	if err := c.Read(0x10, got); err != nil || !bytes.Equal(got, []byte{1, 2, 0, 0, 0xff}) {
		t.Errorf("read %x, %v", got, err)
	}
	if !strings.Contains(s.heard.String(), "$m12,3#") {
		t.Errorf("the rest was not asked for: %s", &s.heard)
	}
}

func TestRefusalLeavesClientUsable(t *testing.T) {
	c, _ := connect(t, "", "E14", "", "E1")
	var refusal *RequestError
	p := make([]byte, 1)
	if err := c.Read(0, p); !errors.As(err, &refusal) || errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("E14 gave %v", err)
	}
	if err := c.SetBreak(1, 0); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("an empty reply gave %v", err)
	}
	if err := c.Read(0, p); err != nil || p[0] != 0xe1 {
		t.Errorf("read %x, %v", p, err)
	}
}

func TestRegisters(t *testing.T) {
	for name, replies := range map[string][]string{
		"described": {"qXfer:features:read+", toyXML, "000000070000000000001234"},
		"usual":     {"", "00000007ffff", "0000000000001234"},
	} {
		c, _ := connect(t, replies[0], replies[1:]...)
		r, err := c.Registers(toyABI, binary.BigEndian)
		if err != nil {
			t.Fatal(name, err)
		}
		var regs arch.Regs
		if err := r.Read(Thread{}, &regs); err != nil || regs != (arch.Regs{7, 0x1234}) {
			t.Errorf("%s: got %x, %v", name, regs[:2], err)
		}
	}
}

func TestWriteFallsBackOnAllRegisters(t *testing.T) {
	c, s := connect(t, "qXfer:features:read+", toyXML, "", "000000070000000000001234", "OK")
	r, err := c.Registers(toyABI, binary.BigEndian)
	if err == nil {
		err = r.Write(Thread{}, &arch.Regs{7, 0x1234}, &arch.Regs{8, 0x1234})
	}
	if err != nil || !strings.Contains(s.heard.String(), "$G000000080000000000001234#") {
		t.Errorf("%v after %s", err, &s.heard)
	}
}

func TestStops(t *testing.T) {
	for reply, want := range map[string]Stop{
		"S0b":                        {Signal: 11},
		"T05swbreak:;thread:p2a.2b;": {Signal: SigTrap, Thread: Thread{42, 43}},
		"W3;process:1":               {Kind: Exited, Status: 3},
		"X09":                        {Kind: Killed, Signal: 9},
	} {
		c, _ := connect(t, "", "O6869", reply)
		if got, err := c.Wait(); err != nil || got != want {
			t.Errorf("%s: got %+v, %v", reply, got, err)
		}
	}
}

func TestBadPeers(t *testing.T) {
	for stream, want := range map[string]error{
		"":                                     ErrClosed,
		"+$OK":                                 ErrClosed,
		"+$OK#00":                              ErrMalformed,
		"+$*x#a2":                              ErrMalformed,
		"SSH-2.0\x1b[2J\r\n":                   ErrMalformed,
		"$" + strings.Repeat("x", 2*maxPacket): ErrMalformed,
	} {
		_, err := New(&script{replies: strings.NewReader(stream)})
		if !errors.Is(err, want) || strings.ContainsAny(err.Error(), "\x1b\n") {
			t.Errorf("%.20q: got %q, want %v", stream, err, want)
		}
	}
	ours, theirs := net.Pipe()
	defer theirs.Close()
	if _, err := newClient(ours, time.Millisecond); !errors.Is(err, ErrSilent) {
		t.Errorf("a silent peer gave %v", err)
	}
	if _, err := Dial(filepath.Join(t.TempDir(), "none")); err == nil || !strings.Contains(err.Error(), "no GDB stub") {
		t.Errorf("a missing socket gave %v", err)
	}
}

func FuzzPacket(f *testing.F) {
	f.Add([]byte("+$0* #7a"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		testenv.CapMemory(t, 64<<20)
		if body, _ := readPacket(bufio.NewReader(bytes.NewReader(stream)), nil); len(body) > 2*maxPacket {
			t.Errorf("a packet of %d bytes", len(body))
		}
	})
}

// FuzzSession takes each line as the reply to the next request.
func FuzzSession(f *testing.F) {
	f.Add("qXfer:features:read+;PacketSize=100\nPhyMemMode\n" + toyXML + "\n070000003412000000000000\nOK\nm1,2\nl\n0011\nT05thread:1;")
	f.Fuzz(func(t *testing.T, replies string) {
		testenv.CapMemory(t, 64<<20)
		c, err := New(play(strings.Split(replies, "\n")...))
		if err != nil {
			return
		}
		var errs []error
		if r, err := c.Registers(toyABI, binary.LittleEndian); err == nil {
			var regs arch.Regs
			errs = append(errs, r.Read(Thread{}, &regs), r.Write(Thread{}, &regs, &arch.Regs{1}))
		}
		_, errThreads := c.Threads()
		errRead := c.Read(0, make([]byte, 2))
		_, errWait := c.Wait()
		for _, err := range append(errs, errThreads, errRead, errWait, c.Detach()) {
			if err != nil && strings.ContainsAny(err.Error(), "\x1b\n") {
				t.Errorf("the stub's text is not quoted: %q", err)
			}
		}
	})
}
