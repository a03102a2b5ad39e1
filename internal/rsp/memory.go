package rsp

import (
	"encoding/hex"
	"fmt"
	"strconv"

	"github.com/ktext/ktext/arch"
)

// Read fills p from addr, as the selected thread sees memory.
func (c *Client) Read(addr uint64, p []byte) error {
	return c.ReadRuns([]arch.Code{{Addr: addr, Bytes: p}})
}

// Write stores p at addr. If it fails, any part may have been stored.
func (c *Client) Write(addr uint64, p []byte) error {
	return c.WriteRuns([]arch.Code{{Addr: addr, Bytes: p}})
}

// ReadRuns fills several runs, with fewer round trips than a Read for each.
func (c *Client) ReadRuns(runs []arch.Code) error {
	for parts := split(runs, c.packetSize/2); len(parts) > 0; {
		var rest []arch.Code // A stub may give less than was asked for.
		err := c.batch(len(parts), func(dst []byte, i int) []byte {
			return appendRange(append(dst, 'm'), parts[i].Addr, len(parts[i].Bytes))
		}, func(i int, reply []byte) error {
			part := parts[i]
			if isError(reply) {
				return refused(appendRange([]byte{'m'}, part.Addr, len(part.Bytes)), reply)
			}
			if len(reply) > 2*len(part.Bytes) {
				return malformed("too much memory", reply)
			}
			n, err := hex.Decode(part.Bytes, reply)
			if err != nil {
				return malformed("bad digits", reply)
			}
			if n < len(part.Bytes) {
				rest = append(rest, arch.Code{Addr: part.Addr + uint64(n), Bytes: part.Bytes[n:]})
			}
			return nil
		})
		if err != nil {
			return fmt.Errorf("reading memory: %w", err)
		}
		parts = rest
	}
	return nil
}

// WriteRuns stores several runs in order.
func (c *Client) WriteRuns(runs []arch.Code) error {
	const header = len("$Mffffffffffffffff,fffff:#00")
	parts := split(runs, (c.packetSize-header)/2)
	err := c.commands(len(parts), func(dst []byte, i int) []byte {
		dst = appendRange(append(dst, 'M'), parts[i].Addr, len(parts[i].Bytes))
		return hex.AppendEncode(append(dst, ':'), parts[i].Bytes)
	})
	if err != nil {
		return fmt.Errorf("writing memory: %w", err)
	}
	return nil
}

// SetBreak sets a breakpoint at each address. size is that of the trap instruction.
func (c *Client) SetBreak(size int, addrs ...uint64) error { return c.breaks("Z0,", size, addrs) }

// ClearBreak undoes SetBreak.
func (c *Client) ClearBreak(size int, addrs ...uint64) error { return c.breaks("z0,", size, addrs) }

func (c *Client) breaks(verb string, size int, addrs []uint64) error {
	return c.commands(len(addrs), func(dst []byte, i int) []byte {
		return appendRange(append(dst, verb...), addrs[i], size)
	})
}

func appendRange(dst []byte, addr uint64, n int) []byte {
	return strconv.AppendInt(append(strconv.AppendUint(dst, addr, 16), ','), int64(n), 16)
}

func split(runs []arch.Code, size int) []arch.Code {
	parts := make([]arch.Code, 0, len(runs))
	for _, run := range runs {
		for off := 0; off < len(run.Bytes); off += size {
			parts = append(parts, arch.Code{Addr: run.Addr + uint64(off), Bytes: run.Bytes[off:min(off+size, len(run.Bytes))]})
		}
	}
	return parts
}
