package kernel

import (
	"fmt"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

// maxStack is the size of the largest kernel stack that is searched.
const maxStack = 32 << 10

// taskDead is TASK_DEAD.
const taskDead = 0x80

func (k *Kernel) taskLayout() (l target.TaskLayout, err error) {
	r := k.reader()
	l.CPU = int(r.field("task_struct.thread_info.cpu").offset)
	l.PID, l.TID = int(r.field("task_struct.tgid").offset), int(r.field("task_struct.pid").offset)
	if k.machine.current != nil {
		offset, ok := k.machine.current(k)
		if !ok {
			return l, k.lacks("symbol for the current task")
		}
		l.Current = int64(offset)
	}
	if gate, ok := k.types.field(k.machine.gate); ok {
		var word [8]byte
		word[gate.offset%8] = 0xff
		l.Gate, l.GateMask = int64(gate.offset&^7), k.prober.Info().ByteOrder.Uint64(word[:])
	}
	return l, r.err
}

func (s *space) TaskLayout() target.TaskLayout { return s.k.layout }

func (s *space) Current(cpu int) (target.Task, error) {
	if cpu < 0 || cpu >= len(s.k.link.cpus) {
		return target.Task{}, fmt.Errorf("the guest has no CPU %d", cpu)
	}
	addr, err := s.k.link.cpus[cpu].Pointer()
	if err != nil {
		return target.Task{}, err
	}
	return s.TaskAt(addr)
}

func (s *space) TaskAt(addr uint64) (task target.Task, err error) {
	if !isKernel(addr) {
		return task, fmt.Errorf("%#x is not the address of a task", addr)
	}
	err = s.Pause(func() error {
		r := s.k.reader()
		task = target.Task{
			Addr: addr,
			PID:  int(int32(r.get(addr, "task_struct.tgid"))),
			TID:  int(int32(r.get(addr, "task_struct.pid"))),
			Comm: r.text(addr, "task_struct.comm"),
			Dead: r.get(addr, "task_struct.__state") == taskDead && r.get(addr, "task_struct.on_cpu") == 0,
		}
		return r.err
	})
	return task, err
}

// tasks returns every task_struct but those of the idle tasks.
func (r *reader) tasks() (tasks []uint64) {
	first, err := r.k.initTask()
	r.fail(err)
	for _, leader := range r.list(first+r.field("task_struct.tasks").offset, "task_struct.tasks") {
		head := r.get(leader, "task_struct.signal") + r.field("signal_struct.thread_head").offset
		tasks = append(tasks, r.list(head, "task_struct.thread_node")...)
	}
	return tasks
}

// initTask returns the task at which the list of processes starts.
func (k *Kernel) initTask() (uint64, error) {
	return k.variable("init_task", "show_state_filter", func(r *reader, addr uint64) bool {
		return r.text(addr, "task_struct.comm") == "swapper/0"
	})
}

// Parked searches the stacks on which an interrupt or preemption may have
// saved a program counter: those of the CPUs, and of the tasks that could run.
func (s *space) Parked(visit func(addr uint64)) bool { return s.k.searchTasks(false, visit) }

// searchTasks visits what the CPUs and the stacks of tasks hold.
func (k *Kernel) searchTasks(sleepers bool, visit func(addr uint64)) (complete bool) {
	r := k.reader()
	for _, c := range k.link.cpus {
		var regs arch.Regs
		r.fail(c.Regs(&regs))
		for _, value := range regs {
			if sleepers {
				visit(value)
			}
		}
		if sp := regs[k.abi.SP]; isKernel(sp) {
			k.searchStack(sp, visit)
			// It may be on an interrupt's stack, having left its task's. If it
			// does not know its task yet, it has only just come from a program.
			if task, err := c.Pointer(); err == nil {
				if base := r.get(task, "task_struct.stack"); sp-base >= maxStack {
					k.searchStack(base, visit)
				}
			}
		}
	}
	for _, task := range r.tasks() {
		if (sleepers || r.get(task, "task_struct.on_rq") != 0) && r.get(task, "task_struct.on_cpu") == 0 {
			k.searchStack(r.get(task, k.machine.savedSP), visit)
		}
	}
	return r.err == nil
}

// searchStack visits the words from sp up to the guard page, if there is one.
func (k *Kernel) searchStack(sp uint64, visit func(addr uint64)) {
	const page = 4096
	order := k.prober.Info().ByteOrder
	for at := sp &^ 7; at-sp&^7 < maxStack; at = at&^(page-1) + page {
		words := k.reader().bytes(at, page-at%page)
		if words == nil {
			return
		}
		for ; len(words) > 0; words = words[8:] {
			visit(order.Uint64(words))
		}
	}
}
