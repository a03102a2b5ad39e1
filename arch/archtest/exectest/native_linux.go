package exectest

import (
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ktext/ktext/arch"
)

// writeProgram holds off forks, since a child that still had the file open for
// writing would make running it fail with ETXTBSY.
func writeProgram(path string, file []byte) error {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return os.WriteFile(path, file, 0o700)
}

// hostVectors says where NT_PRFPREG has the floating-point arguments.
var hostVectors = map[string]struct{ offset, size, count int }{
	"amd64":   {160, 16, 8},
	"arm64":   {0, 16, 8},
	"ppc64le": {8, 8, 13},
	"ppc64":   {8, 8, 13},
	"riscv64": {80, 8, 8},
}[runtime.GOARCH]

// traced is a program under ptrace. The goroutine that starts it must be the
// one that uses and closes it.
type traced struct {
	process *os.Process
	mem     *os.File
	abi     *arch.ABI
	general [128]uint64
	float   [1024]byte
}

func runNatively(program string, b arch.Prober) (machine, error) {
	if name := b.Info().Name; name != runtime.GOARCH {
		return nil, fmt.Errorf("%w: this machine is not %s, so name an emulator", errors.ErrUnsupported, name)
	}
	runtime.LockOSThread()
	process, err := os.StartProcess(program, []string{program}, &os.ProcAttr{Sys: &syscall.SysProcAttr{Ptrace: true, Pdeathsig: syscall.SIGKILL}})
	if err != nil {
		runtime.UnlockOSThread()
		return nil, err
	}
	m := &traced{process: process, abi: b.ABI()}
	if _, err = m.wait(); err == nil {
		m.mem, err = os.OpenFile(fmt.Sprintf("/proc/%d/mem", process.Pid), os.O_RDWR, 0)
	}
	if err != nil {
		m.close()
		return nil, err
	}
	return m, nil
}

func (m *traced) Read(addr uint64, p []byte) error {
	_, err := m.mem.ReadAt(p, int64(addr))
	return err
}

func (m *traced) Write(addr uint64, p []byte) error {
	_, err := m.mem.WriteAt(p, int64(addr))
	return err
}

// transfer gets or sets both register sets. The kernel shortens each to its size.
func (m *traced) transfer(request uintptr) error {
	general := unsafe.Slice((*byte)(unsafe.Pointer(&m.general)), unsafe.Sizeof(m.general))
	for set, buf := range map[elf.NType][]byte{elf.NT_PRSTATUS: general, elf.NT_FPREGSET: m.float[:]} {
		iov := unix.Iovec{Base: &buf[0]}
		iov.SetLen(len(buf))
		if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, request, uintptr(m.pid()), uintptr(set), uintptr(unsafe.Pointer(&iov)), 0, 0); errno != 0 {
			return os.NewSyscallError("ptrace", errno)
		}
	}
	return nil
}

func (m *traced) vector(i int) []byte {
	return m.float[hostVectors.offset+i*hostVectors.size:][:hostVectors.size]
}

func (m *traced) get(c *cpu) error {
	err := m.transfer(unix.PTRACE_GETREGSET)
	for i, r := range m.abi.Regs {
		if r.Ptrace >= 0 {
			c.regs[i] = m.general[r.Ptrace]
		}
	}
	for i := range hostVectors.count {
		copy(c.vectors[i][:], m.vector(i))
	}
	return err
}

func (m *traced) set(c *cpu) error {
	for i, r := range m.abi.Regs {
		if r.Ptrace >= 0 {
			m.general[r.Ptrace] = c.regs[i]
		}
	}
	for i := range hostVectors.count {
		copy(m.vector(i), c.vectors[i][:])
	}
	return m.transfer(unix.PTRACE_SETREGSET)
}

func (m *traced) resume() (int, error) {
	if err := unix.PtraceCont(m.pid(), 0); err != nil {
		return 0, err
	}
	defer time.AfterFunc(patience, func() { _ = m.process.Kill() }).Stop()
	return m.wait()
}

func (m *traced) wait() (int, error) {
	var status unix.WaitStatus
	for {
		switch _, err := unix.Wait4(m.pid(), &status, 0, nil); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return 0, err
		case !status.Stopped():
			return 0, errors.New("the program has ended")
		default:
			return int(status.StopSignal()), nil
		}
	}
}

func (m *traced) vectorSizes() []int {
	return slices.Repeat([]int{hostVectors.size}, hostVectors.count)
}

func (m *traced) pid() int { return m.process.Pid }

func (m *traced) close() {
	// Either fails only if the program has ended already.
	_ = m.process.Kill()
	_, _ = m.process.Wait()
	if m.mem != nil {
		m.mem.Close()
	}
	runtime.UnlockOSThread()
}
