//go:build linux && (amd64 || arm64 || ppc64le)

package process

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/all"
	"github.com/ktext/ktext/target"
)

func hostBackend(backends []arch.Backend) (arch.Prober, error) {
	if len(backends) == 0 {
		backends = all.Backends()
	}
	for _, b := range backends {
		if prober, ok := b.(arch.Prober); ok && b.Info().Name == runtime.GOARCH {
			return prober, nil
		}
	}
	return nil, fmt.Errorf("no backend can probe %s: %w", runtime.GOARCH, errors.ErrUnsupported)
}

func launch(cmd *exec.Cmd, backends []arch.Backend) (*Process, error) {
	return newTracer(cmd, backends, func(p *tracer) error {
		if cmd.Err != nil {
			return cmd.Err
		}
		path := cmd.Path
		if !filepath.IsAbs(path) {
			path = filepath.Join(cmd.Dir, path)
		}
		if err := p.checkProgram(path, cmd.Path); err != nil {
			return err
		}
		if gainsPrivilege(path) {
			return fmt.Errorf("%s is setuid, setgid or has file capabilities, and would lose them if traced; "+
				"trace it as root, or trace a plain copy: %w", cmd.Path, errors.ErrUnsupported)
		}
		var attr syscall.SysProcAttr
		if cmd.SysProcAttr != nil {
			attr = *cmd.SysProcAttr
		}
		attr.Ptrace = true
		cmd.SysProcAttr = &attr
		if err := cmd.Start(); errors.Is(err, unix.EPERM) {
			return fmt.Errorf("cannot trace %s: %w; %s", cmd.Path, unix.EPERM, ptraceAdvice())
		} else if err != nil {
			return err
		}
		p.door.unblock()
		p.pid, p.held = cmd.Process.Pid, true
		err := p.adopt()
		if err == nil {
			return nil
		}
		ended := p.ended
		if errors.Is(err, target.ErrGone) && !ended {
			err = fmt.Errorf("%w; see that it runs untraced", err)
		}
		_ = cmd.Process.Kill() // it may have ended by itself
		p.collectWhile(func() bool { return !p.ended })
		_, _ = cmd.Wait(), cmd.Process.Release() // only to free what cmd holds
		if ended {
			return fmt.Errorf("%s ended before its libraries were loaded (%s); see that it runs untraced", cmd.Path, describe(p.status))
		}
		return fmt.Errorf("start %s: %w", cmd.Path, err)
	})
}

func describe(status syscall.WaitStatus) string {
	if status.Signaled() {
		return "signal: " + status.Signal().String()
	}
	return fmt.Sprintf("exit status %d", status.ExitStatus())
}

// adopt takes a child that PTRACE_TRACEME has stopped after its exec. That
// kind of tracing cannot interrupt, so the child is let go with a SIGSTOP and
// seized, and never sees the SIGCONT that undoes that.
func (p *tracer) adopt() error {
	if _, err := waitSurely(p.pid, unix.WNOWAIT); err != nil {
		return err
	}
	if err := ptrace(unix.PTRACE_DETACH, p.pid, 0, uintptr(unix.SIGSTOP)); err != nil {
		return err
	}
	if _, err := waitSurely(p.pid, unix.WSTOPPED|unix.WNOWAIT); err != nil {
		return err
	}
	if err := ptrace(unix.PTRACE_SEIZE, p.pid, 0, options); err != nil {
		return fmt.Errorf("%w; %s", err, ptraceAdvice())
	}
	t := p.newThread(p.pid, p.pid, p.newSpace(p.pid))
	t.setRunning(true)
	if err := t.await(); err != nil {
		return err
	}
	err := t.lend(signalBit(unix.SIGCONT), func() error {
		err := unix.Kill(p.pid, unix.SIGCONT)
		for err == nil && t.signal != unix.SIGCONT {
			t.proceed(unix.PTRACE_CONT)
			err = t.await()
		}
		t.signal, t.unheard = 0, false
		return err
	})
	if err = cmp.Or(err, t.checkShadowStack(true)); err == nil {
		err = t.runToStart()
	}
	if err == nil {
		p.spaces = append(p.spaces, t.space)
	}
	p.collectWhile(func() bool { return t.gone && !p.ended })
	return err
}

func ptraceAdvice() string {
	switch scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope"); strings.TrimSpace(string(scope)) {
	case "1":
		return "kernel.yama.ptrace_scope is 1, so launch the program from ktext, or run as root"
	case "2":
		return "kernel.yama.ptrace_scope is 2, so run as root"
	case "3":
		return "kernel.yama.ptrace_scope is 3, which forbids ptrace until the machine is restarted"
	}
	return "run as its user or as root, with no other debugger; in a container, add the capability SYS_PTRACE"
}

// checkProgram says why the file at path, which users know as name, cannot be
// traced on this machine.
func (p *tracer) checkProgram(path, name string) error {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return &os.PathError{Op: "cannot read", Path: name, Err: errors.Unwrap(err)}
	}
	defer f.Close()
	head := make([]byte, 128)
	n, _ := io.ReadFull(f, head) // a short file matches nothing below
	const machineOffset = 18
	info := p.backend.Info()
	var problem string
	switch line, isScript := bytes.CutPrefix(head[:n], []byte("#!")); {
	case isScript:
		line, _, _ = bytes.Cut(line, []byte("\n"))
		problem = fmt.Sprintf("is a script; trace the program that it runs, or name its interpreter (%q) before it", bytes.TrimSpace(line))
	case !bytes.HasPrefix(head, []byte(elf.ELFMAG)):
		problem = "is not an ELF program; name a compiled program"
	case elf.Class(head[elf.EI_CLASS]) != elf.ELFCLASS64:
		problem = "is a 32-bit program; build it for 64 bits"
	case elf.Machine(info.ByteOrder.Uint16(head[machineOffset:])) != info.Machine:
		problem = "is for another architecture; run it under qemu-user with -g, and use its GDB stub"
	default:
		return nil
	}
	return fmt.Errorf("%s %s: %w", name, problem, errors.ErrUnsupported)
}

// gainsPrivilege reports whether running the file would give privileges that
// the kernel withholds from a process that we trace.
func gainsPrivilege(path string) bool {
	var st unix.Stat_t
	var fs unix.Statfs_t
	if os.Geteuid() == 0 || unix.Stat(path, &st) != nil || unix.Statfs(path, &fs) != nil || fs.Flags&unix.ST_NOSUID != 0 {
		return false
	}
	_, noCaps := unix.Getxattr(path, "security.capability", nil)
	return noCaps == nil ||
		st.Mode&unix.S_ISUID != 0 && int(st.Uid) != os.Geteuid() ||
		st.Mode&unix.S_ISGID != 0 && int(st.Gid) != os.Getegid()
}
