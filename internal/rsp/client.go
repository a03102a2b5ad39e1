// Package rsp is a client of GDB's remote serial protocol, in all-stop mode.
//
// The target is stopped after [Dial]. It runs from [Client.Resume] until
// [Client.Wait] returns, and meanwhile takes only [Client.Interrupt]. That and
// [Client.Close] may be called from any goroutine; all else needs one at a time.
package rsp

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"
)

const (
	// timeout is how long a stopped target may take to answer.
	timeout = 20 * time.Second
	// window is how many requests go out before their replies are read. Either
	// the requests or the replies are small enough to wait in a socket's buffer.
	window  = 64
	maxXfer = 64 << 20
)

// Client is a connection to a stub.
type Client struct {
	conn    net.Conn
	in      *bufio.Reader
	timeout time.Duration
	broken  error

	features   map[string]string
	packetSize int
	noAck      bool
	pipelined  bool
	selected   Thread

	out, body, reply []byte
}

// Dial connects to host:port, or to the Unix socket at a path. An address with
// a slash or without a colon is a path.
func Dial(addr string) (*Client, error) {
	network := "unix"
	if strings.Contains(addr, ":") && !strings.ContainsAny(addr, `/\`) {
		network = "tcp"
	}
	if addr == "" || addr[0] == '@' || addr[0] == 0 {
		return nil, fmt.Errorf("%q is not the address of a GDB stub: give host:port or a socket's path", addr)
	}
	conn, err := net.DialTimeout(network, addr, timeout)
	if err != nil {
		return nil, fmt.Errorf("no GDB stub at %q: %w; start qemu-user with -g, or qemu-system with -gdb, at that address", addr, err)
	}
	return New(conn)
}

// New negotiates with the stub at the other end of conn, which it takes over.
func New(conn net.Conn) (*Client, error) { return newClient(conn, timeout) }

func newClient(conn net.Conn, timeout time.Duration) (*Client, error) {
	c := &Client{conn: conn, in: bufio.NewReaderSize(conn, 128<<10), timeout: timeout, packetSize: 400}
	if err := c.negotiate(); err != nil {
		conn.Close()
		return nil, err
	}
	return c, nil
}

func (c *Client) negotiate() error {
	reply, err := c.exchange([]byte("qSupported:multiprocess+;swbreak+;vContSupported+;xmlRegisters=i386"))
	// QEMU stops a running machine when we connect, and says so unasked.
	if err == nil && len(reply) > 0 && reply[0] == 'T' {
		// The request follows in the stream, so our acknowledgement came after it.
		reply, err = c.receive(true)
	}
	if err != nil {
		return err
	}
	c.features = map[string]string{}
	for f := range strings.SplitSeq(string(reply), ";") {
		if name, value, ok := strings.Cut(f, "="); ok {
			c.features[name] = value
		} else if name, ok := strings.CutSuffix(f, "+"); ok {
			c.features[name] = ""
		}
	}
	if size, err := strconv.ParseUint(c.features["PacketSize"], 16, 31); err == nil {
		c.packetSize = min(max(int(size), 64), maxPacket/4)
	}
	if c.Has("QStartNoAckMode") {
		c.noAck = c.Command("QStartNoAckMode") == nil
	}
	// QEMU's system emulator, which alone has PhyMemMode, takes requests from a
	// stream and lets a new one stand for an acknowledgement. Its user-mode
	// emulator would take the next request for a call to retransmit.
	if reply, err = c.exchange([]byte("qqemu.Supported")); bytes.Contains(reply, []byte("PhyMemMode")) {
		c.features["PhyMemMode"] = ""
	}
	c.pipelined = c.noAck || c.Has("PhyMemMode")
	return err
}

// Has reports whether the stub announced a feature, such as "qXfer:auxv:read".
// QEMU's system emulator has "PhyMemMode".
func (c *Client) Has(feature string) bool {
	_, ok := c.features[feature]
	return ok
}

// Err returns what broke the connection, if anything has.
func (c *Client) Err() error { return c.broken }

// Close drops the connection, without a word to the stub.
func (c *Client) Close() error { return c.conn.Close() }

func (c *Client) fail(err error) error {
	if c.broken == nil {
		c.broken = err
	}
	return c.broken
}

func (c *Client) send(p []byte) error {
	if c.broken != nil {
		return c.broken
	}
	// A connection that takes no deadline is closed, and the write says so.
	_ = c.conn.SetDeadline(time.Now().Add(c.timeout))
	if _, err := c.conn.Write(p); err != nil {
		return c.fail(transportError(err))
	}
	return nil
}

// receive returns the next packet, which is valid until the one after.
func (c *Client) receive(ack bool) ([]byte, error) {
	reply, err := readPacket(c.in, c.reply)
	if err != nil {
		return nil, c.fail(err)
	}
	c.reply = reply
	if ack && !c.noAck {
		// A stub may hang up after its last packet, which is good all the same.
		_, _ = c.conn.Write([]byte{'+'})
	}
	return reply, nil
}

func (c *Client) exchange(request []byte) ([]byte, error) {
	c.out = appendPacket(c.out[:0], request)
	if err := c.send(c.out); err != nil {
		return nil, err
	}
	return c.receive(!c.pipelined)
}

// batch makes n requests, several at a time if the stub allows. It stops at the
// first error, though some later requests may have been carried out.
func (c *Client) batch(n int, request func(dst []byte, i int) []byte, take func(i int, reply []byte) error) error {
	most := 1
	if c.pipelined {
		most = window
	}
	var first error
	for sent, taken := 0, 0; taken < sent || sent < n && first == nil; taken++ {
		// Topping up at half way keeps the stub busy while we decode.
		if sent-taken <= most/2 && sent < n && first == nil {
			for c.out = c.out[:0]; sent < min(taken+most, n); sent++ {
				c.body = request(c.body[:0], sent)
				c.out = appendPacket(c.out, c.body)
			}
			if err := c.send(c.out); err != nil {
				return err
			}
		}
		reply, err := c.receive(!c.pipelined)
		if err != nil {
			return err
		}
		if first == nil {
			first = take(taken, reply)
		}
	}
	return first
}

// commands makes n requests that the stub answers with OK.
func (c *Client) commands(n int, request func(dst []byte, i int) []byte) error {
	return c.batch(n, request, func(i int, reply []byte) error {
		if string(reply) != "OK" {
			return refused(request(nil, i), reply)
		}
		return nil
	})
}

// Command makes a request that the stub answers with OK.
func (c *Client) Command(request string) error {
	return c.commands(1, func(dst []byte, _ int) []byte { return append(dst, request...) })
}

// Query makes any request that has one reply, which is valid until the next
// call. An empty reply or an error number is a [RequestError].
func (c *Client) Query(request string) ([]byte, error) {
	reply, err := c.exchange([]byte(request))
	if err == nil && isError(reply) {
		return nil, refused([]byte(request), reply)
	}
	return reply, err
}

// Xfer reads a whole object, such as "auxv", or "features" with the annex "target.xml".
func (c *Client) Xfer(object, annex string) ([]byte, error) {
	if strings.ContainsAny(annex, "$#}*:") {
		return nil, malformed("a bad name", []byte(annex))
	}
	var data []byte
	for len(data) <= maxXfer {
		reply, err := c.Query(fmt.Sprintf("qXfer:%s:read:%s:%x,%x", object, annex, len(data), c.packetSize/2))
		if err != nil {
			return nil, err
		}
		if reply[0] != 'l' && (reply[0] != 'm' || len(reply) == 1) {
			return nil, malformed("no data", reply)
		}
		if data, err = appendUnescaped(data, reply[1:]); err != nil || reply[0] == 'l' {
			return data, err
		}
	}
	return nil, malformed("no end", data)
}

// Detach lets the target run on, and closes the connection.
func (c *Client) Detach() error {
	defer c.Close()
	request := "D"
	if c.Has("multiprocess") {
		threads, err := c.Threads()
		if err != nil {
			return err
		}
		if len(threads) > 0 && threads[0].PID != 0 {
			request = fmt.Sprintf("D;%x", threads[0].PID)
		}
	}
	if err := c.Command(request); !errors.Is(err, ErrClosed) {
		return err
	}
	return nil
}
