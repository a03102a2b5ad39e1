package exectest

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/archtest"
	"github.com/ktext/ktext/internal/rsp"
)

// emulated is a program under the GDB stub of a QEMU user emulator.
type emulated struct {
	*rsp.Client
	cmd     *exec.Cmd
	ended   chan struct{}
	regs    *rsp.Registers
	last    arch.Regs
	vectors []int    // their numbers
	values  [][]byte // and what they last held
}

func emulate(emulator []string, program string, p archtest.Port) (machine, error) {
	socket := filepath.Join(filepath.Dir(program), "gdb")
	m := &emulated{cmd: exec.Command(emulator[0], slices.Concat(emulator[1:], []string{"-g", socket, program})...), ended: make(chan struct{})}
	var stderr bytes.Buffer
	m.cmd.Dir, m.cmd.Stderr = filepath.Dir(program), &stderr
	if err := m.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = m.cmd.Wait() // it is killed in the end
		close(m.ended)
	}()
	if err := m.connect(socket, p); err != nil {
		m.close()
		return nil, fmt.Errorf("%s: %w %s", emulator[0], err, bytes.TrimSpace(stderr.Bytes()))
	}
	return m, nil
}

func (m *emulated) connect(socket string, p archtest.Port) (err error) {
	// QEMU does not say when it listens.
	for limit := time.After(patience); ; {
		if m.Client, err = rsp.Dial(socket); err == nil {
			break
		}
		select {
		case <-m.ended:
			return errors.New("it ended at once")
		case <-limit:
			return err
		case <-time.After(2 * time.Millisecond):
		}
	}
	if m.regs, err = m.Registers(p.Backend.(arch.Prober).ABI(), p.Backend.Info().ByteOrder); err != nil {
		return err
	}
	for _, name := range p.Vectors {
		if n, ok := m.regs.Number(name); ok && len(m.vectors) < len(cpu{}.vectors) {
			m.vectors = append(m.vectors, n)
		}
	}
	if len(p.Vectors) > 0 && len(m.vectors) == 0 {
		return errors.New("its GDB stub has none of the Port's Vectors")
	}
	m.values = make([][]byte, len(m.vectors))
	return nil
}

func (m *emulated) get(c *cpu) error {
	if err := m.regs.Read(rsp.Thread{}, &c.regs); err != nil {
		return err
	}
	m.last = c.regs
	for i, n := range m.vectors {
		digits, err := m.Query(fmt.Sprintf("p%x", n))
		if err == nil {
			m.values[i], err = hex.AppendDecode(m.values[i][:0], digits)
		}
		if err != nil {
			return err
		}
		copy(c.vectors[i][:], m.values[i])
	}
	return nil
}

func (m *emulated) set(c *cpu) error {
	for i, n := range m.vectors {
		if size := min(len(m.values[i]), len(c.vectors[i])); bytes.Equal(m.values[i][:size], c.vectors[i][:size]) {
			continue
		}
		copy(m.values[i], c.vectors[i][:])
		if err := m.Command(fmt.Sprintf("P%x=%x", n, m.values[i])); err != nil {
			return err
		}
	}
	return m.regs.Write(rsp.Thread{}, &m.last, &c.regs)
}

func (m *emulated) resume() (int, error) {
	if err := m.Resume(); err != nil {
		return 0, err
	}
	// A user emulator cannot be interrupted.
	defer time.AfterFunc(patience, func() { _ = m.cmd.Process.Kill() }).Stop()
	stop, err := m.Wait()
	if err == nil && stop.Kind != rsp.Stopped {
		err = errors.New("the program has ended")
	}
	return stop.Signal, err
}

func (m *emulated) vectorSizes() (sizes []int) {
	for _, v := range m.values {
		sizes = append(sizes, len(v))
	}
	return sizes
}

func (m *emulated) pid() int { return m.cmd.Process.Pid }

func (m *emulated) close() {
	_ = m.cmd.Process.Kill() // it may have ended already
	<-m.ended
	if m.Client != nil {
		m.Close()
	}
}
