//go:build !linux || !(amd64 || arm64 || ppc64le)

package process

import (
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"syscall"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

var errHost = fmt.Errorf("processes cannot be traced on %s/%s; run the program under qemu-user and use its GDB stub: %w",
	runtime.GOOS, runtime.GOARCH, errors.ErrUnsupported)

// tracer is never made here.
type tracer struct {
	pid     int
	backend arch.Prober
	cmd     *exec.Cmd
	done    chan struct{}
}

func launch(*exec.Cmd, []arch.Backend) (*Process, error) { return nil, errHost }
func attach(int, []arch.Backend) (*Process, error)       { return nil, errHost }
func clock() (target.Clock, error)                       { return target.Clock{}, errHost }

func (*tracer) stop(func([]target.Space) error) error        { return errHost }
func (*tracer) observe(target.Observer)                      {}
func (*tracer) start() error                                 { return errHost }
func (*tracer) failure() error                               { return errHost }
func (*tracer) close() error                                 { return errHost }
func (*tracer) wait() (status syscall.WaitStatus, err error) { return status, errHost }
