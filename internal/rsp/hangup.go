package rsp

import (
	"io"
	"time"
)

// HangUp closes the connection to a stopped target, after the stub has closed
// its own end. That is how to leave qemu-user, which keeps its socket after
// [Client.Detach], and dies of SIGPIPE when it next has a signal to report.
func (c *Client) HangUp() {
	defer c.Close()
	if half, ok := c.conn.(interface{ CloseWrite() error }); ok && c.broken == nil && half.CloseWrite() == nil {
		_ = c.conn.SetDeadline(time.Now().Add(c.timeout)) // If it is closed, the read ends.
		_, _ = io.Copy(io.Discard, c.in)                  // Any end will do.
	}
}
