//go:build linux && (amd64 || arm64 || ppc64le)

package process_test

import (
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"

	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/process"
)

// diesAtSignal stops all the other threads when one has a signal, and dies.
type diesAtSignal struct{ *recorder }

func (o diesAtSignal) Signal(target.Thread, bool) {
	sure(o.p.Stop(func([]target.Space) error { return syscall.Kill(os.Getpid(), syscall.SIGKILL) }))
}

func TestSignalOutlivesUsInAStop(t *testing.T) {
	const pidEnv = "KTEXT_TEST_SIGNAL_PID"
	if pid, err := strconv.Atoi(os.Getenv(pidEnv)); err == nil {
		p := get(process.Attach(pid))
		p.Observe(diesAtSignal{&recorder{p: p}})
		must(t, syscall.Kill(pid, syscall.SIGTERM))
		<-p.Done()
	}
	r := start(t, subject(t, "subject"), "block", "0").expect("ready")
	tracer := exec.Command(get(os.Executable()), "-test.run=^"+t.Name()+"$")
	tracer.Env = append(os.Environ(), pidEnv+"="+strconv.Itoa(r.cmd.Process.Pid))
	if out, err := tracer.CombinedOutput(); err == nil || tracer.ProcessState.Exited() {
		t.Fatalf("the tracer was not killed: %v\n%s", err, out)
	}
	r.in.Close()
	if err := r.cmd.Wait(); r.cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGTERM {
		t.Errorf("the program never got its signal: %v", err)
	}
}
