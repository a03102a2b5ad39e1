package testkernel

import (
	"bytes"
	"cmp"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ktext/ktext/internal/testenv"
)

// endMark and an exit status follow the output of each command.
const endMark = "@@status "

// Options adjust a guest. By default it has two CPUs, 1 GB, KASLR where the
// kernel has it, busybox, /dummy.ko to load, and never a network.
type Options struct {
	// Script is a shell script that has ended by the time that Boot returns.
	Script string
	// Files maps paths in the guest to files here. All are executable, and a
	// .ko.xz is decompressed.
	Files map[string]string
	// Image is a kernel to boot in place of the stock one.
	Image string
	// Append is more for the kernel's command line, such as "nokaslr".
	Append string
	// GDB opens a GDB stub at [Guest.GDB].
	GDB  bool
	CPUs int
	// QEMU is more arguments for the emulator.
	QEMU []string
	// Timeout bounds each wait for the guest. The default is three minutes.
	Timeout time.Duration
}

// Guest is a running kernel with a root shell on its console.
type Guest struct {
	// GDB is the path of its stub's socket.
	GDB string
	// Output is what the script printed.
	Output string

	t       testing.TB
	cmd     *exec.Cmd
	stdin   io.Writer
	timeout time.Duration
	ended   chan struct{}
	console console
}

// console gathers what the guest prints.
type console struct {
	mu   sync.Mutex
	text []byte
	// read is how much of text has been returned.
	read int
	more chan struct{}
}

func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.text = append(c.text, bytes.ReplaceAll(p, []byte("\r"), nil)...)
	select {
	case c.more <- struct{}{}:
	default:
	}
	return len(p), nil
}

// take consumes the text up to and including mark, and returns what came before it.
func (c *console) take(mark string) (string, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before, _, ok := bytes.Cut(c.text[c.read:], []byte(mark))
	if !ok {
		return "", false
	}
	c.read += len(before) + len(mark)
	return string(before), true
}

func (c *console) tail() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return string(c.text[max(0, len(c.text)-8<<10):])
}

// Boot starts a guest, which ends with the test, and runs the script, which must succeed.
func (k Kernel) Boot(t testing.TB, o Options) *Guest {
	t.Helper()
	m := machines[k.Arch]
	qemu := testenv.Tool(t, m.qemu, m.pkg)
	image, files := cmp.Or(o.Image, k.Image(t)), k.initramfs(t, o)
	// The folder of a test can be too long a path for a socket.
	dir, err := os.MkdirTemp("", "guest")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	initrd := filepath.Join(dir, "initrd")
	if err := os.WriteFile(initrd, files, 0o600); err != nil {
		t.Fatal(err)
	}
	g := &Guest{t: t, timeout: cmp.Or(o.Timeout, 3*time.Minute), ended: make(chan struct{})}
	g.console.more = make(chan struct{}, 1)
	args := []string{
		// With a host thread for each CPU, QEMU 7.2 now and then runs stale
		// code after a guest has patched itself.
		"-accel", "tcg,thread=single", "-M", m.board + m.firmware, "-cpu", m.cpu,
		"-smp", strconv.Itoa(cmp.Or(o.CPUs, 2)), "-m", "1G",
		"-nodefaults", "-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot",
		"-kernel", image, "-initrd", initrd, "-append", "console=" + m.console + " quiet panic=-1 " + o.Append,
	}
	if o.GDB {
		g.GDB = filepath.Join(dir, "gdb")
		args = append(args, "-gdb", "unix:"+g.GDB+",server=on,wait=off")
	}
	g.cmd = exec.Command(qemu, append(args, o.QEMU...)...)
	g.cmd.Stdout, g.cmd.Stderr = &g.console, &g.console
	dieWithUs(g.cmd)
	if g.stdin, err = g.cmd.StdinPipe(); err == nil {
		err = g.cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = g.cmd.Wait() // Its console says more than its status.
		close(g.ended)
	}()
	t.Cleanup(g.Kill)
	g.succeed("booting")
	g.Output = g.succeed("the script")
	return g
}

// Kill ends the guest at once.
func (g *Guest) Kill() {
	_ = g.cmd.Process.Kill() // It may have ended.
	<-g.ended
}

// For returns the guest, which from now on reports failures to t, a subtest.
func (g *Guest) For(t testing.TB) *Guest {
	outer := g.t
	g.t = t
	t.Cleanup(func() { g.t = outer })
	return g
}

// Run runs one line of shell, which must succeed, and returns what it printed.
func (g *Guest) Run(command string) string {
	g.t.Helper()
	g.Send(command)
	return g.succeed(command)
}

// Send types a line: a command to [Guest.Wait] for, or input for one that runs.
func (g *Guest) Send(line string) {
	g.t.Helper()
	if _, err := io.WriteString(g.stdin, line+"\n"); err != nil {
		g.t.Fatalf("the guest has ended:\n%s", g.console.tail())
	}
}

// Wait returns the output and exit status of the command that was sent.
func (g *Guest) Wait() (output string, status int) {
	g.t.Helper()
	output = g.Expect(endMark)
	line := g.Expect("\n")
	status, err := strconv.Atoi(strings.TrimSpace(line))
	if err != nil {
		g.t.Fatalf("the guest printed %q for a status:\n%s", line, g.console.tail())
	}
	return output, status
}

func (g *Guest) succeed(what string) string {
	g.t.Helper()
	output, status := g.Wait()
	if status != 0 {
		g.t.Fatalf("in the guest, %s ended with status %d:\n%s", what, status, output)
	}
	return output
}

// Expect waits until the guest prints text, and returns what it printed before.
func (g *Guest) Expect(text string) string {
	g.t.Helper()
	deadline := time.After(g.timeout)
	for ended := false; ; {
		if before, ok := g.console.take(text); ok {
			return before
		}
		if ended {
			g.t.Fatalf("the guest ended before it printed %q:\n%s", text, g.console.tail())
		}
		select {
		case <-g.console.more:
		case <-g.ended:
			ended = true
		case <-deadline:
			g.t.Fatalf("the guest did not print %q within %v:\n%s", text, g.timeout, g.console.tail())
		}
	}
}
