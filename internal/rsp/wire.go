package rsp

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
)

// Errors of the connection. After any of them the client is of no further use.
var (
	ErrClosed    = errors.New("the GDB stub closed the connection")
	ErrSilent    = errors.New("the GDB stub does not answer; is another debugger attached?")
	ErrMalformed = errors.New("the peer does not speak the GDB remote protocol")
)

// maxPacket bounds a reply, before and after its runs are expanded.
const maxPacket = 4 << 20

// RequestError is a request that the stub refused. If the stub does not know
// the request at all, it matches [errors.ErrUnsupported].
type RequestError struct{ Request, Reply string }

func (e *RequestError) Error() string {
	if e.Reply == "" {
		return fmt.Sprintf("the GDB stub does not support %.40q", e.Request)
	}
	return fmt.Sprintf("the GDB stub answered %.40q to %.40q", e.Reply, e.Request)
}

// Is implements [errors.Is].
func (e *RequestError) Is(err error) bool { return e.Reply == "" && err == errors.ErrUnsupported }

func refused(request, reply []byte) error {
	return &RequestError{string(request[:min(len(request), 40)]), string(reply[:min(len(reply), 40)])}
}

// isError tells "Enn" and "E.text" from data, which has an even length.
func isError(reply []byte) bool {
	return len(reply) == 0 || reply[0] == 'E' && (len(reply) == 3 || bytes.HasPrefix(reply, []byte("E.")))
}

func malformed(what string, text []byte) error {
	return fmt.Errorf("%w: %s in %.40q", ErrMalformed, what, text)
}

func checksum(body []byte) (sum byte) {
	for _, b := range body {
		sum += b
	}
	return sum
}

func appendPacket(dst, body []byte) []byte {
	const digits = "0123456789abcdef"
	sum := checksum(body)
	dst = append(append(dst, '$'), body...)
	return append(dst, '#', digits[sum>>4], digits[sum&15])
}

// readPacket returns the next packet's body, using buf for room. The transport
// is reliable, so a bad checksum is not worth a retransmission.
func readPacket(r *bufio.Reader, buf []byte) ([]byte, error) {
	for acks := 0; ; acks++ {
		b, err := r.ReadByte()
		if err != nil {
			return nil, transportError(err)
		}
		if b == '$' {
			break
		}
		if b != '+' || acks > maxPacket {
			rest, _ := r.Peek(r.Buffered())
			return nil, malformed("no packet", append([]byte{b}, rest...))
		}
	}
	body := buf[:0]
	for {
		part, err := r.ReadSlice('#')
		if body = append(body, part...); len(body) > maxPacket {
			return nil, malformed("no end", body)
		}
		if err == nil {
			break
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return nil, transportError(err)
		}
	}
	body = body[:len(body)-1]
	digits, err := r.Peek(2)
	if err != nil {
		return nil, transportError(err)
	}
	if sum, err := strconv.ParseUint(string(digits), 16, 8); err != nil || byte(sum) != checksum(body) {
		return nil, malformed("a bad checksum", body)
	}
	_, _ = r.Discard(2) // They are buffered.
	if bytes.IndexByte(body, '*') >= 0 {
		return expandRuns(body)
	}
	return body, nil
}

// expandRuns undoes run-length encoding: "x*n" is x and n-29 more of it.
func expandRuns(body []byte) ([]byte, error) {
	var out []byte
	for i := 0; i < len(body); i++ {
		if body[i] != '*' {
			out = append(out, body[i])
			continue
		}
		if i++; len(out) == 0 || i == len(body) || body[i] < 29 || len(out) > maxPacket {
			return nil, malformed("a bad run", body)
		}
		for range body[i] - 29 {
			out = append(out, out[len(out)-1])
		}
	}
	return out, nil
}

// appendUnescaped adds binary data, in which "}x" stands for x^0x20.
func appendUnescaped(dst, data []byte) ([]byte, error) {
	for i := 0; i < len(data); i++ {
		b := data[i]
		if b == '}' {
			if i++; i == len(data) {
				return nil, malformed("a cut escape", data)
			}
			b = data[i] ^ 0x20
		}
		dst = append(dst, b)
	}
	return dst, nil
}

func transportError(err error) error {
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return ErrSilent
	case errors.Is(err, io.EOF):
		return ErrClosed
	default:
		return fmt.Errorf("%w: %w", ErrClosed, err)
	}
}
