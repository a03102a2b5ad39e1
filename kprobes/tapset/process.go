package tapset

import (
	"strconv"
	"strings"

	"github.com/ktext/ktext/kprobes/events"
)

// processAliases are the process events. Each lists its candidates, best first.
var processAliases = []Alias{
	{Name: "process.create", Points: []string{
		`_create.copied!`,
		`kernel.function("wake_up_new_task")! task=$p:task`,
	}},
	{Name: "_create.copied", Points: []string{`kernel.function("copy_process").return task=$return:task`}, Body: func(h *Hit) bool {
		const maxErrno = 4095 // the last addresses stand for errors
		return h.Get("task").Number < 1<<64-maxErrno
	}},

	{Name: "process.start", Points: []string{`kernel.function("schedule_tail")!`}},

	// The caller's own copy of the name will not do: its page may not be in memory yet.
	{Name: "process.exec", Points: []string{`_exec.direct!`, `_exec.pieced!`}},
	{Name: "_exec.direct", Points: []string{
		`kernel.function("do_execveat_common") filename=$filename->name:string`,
		`kernel.function("kernel_execve")? filename=$kernel_filename:string`,
	}},
	// BTF cannot locate the parameters of do_execveat_common, which is usually a
	// clone. Its callee has the name too, but an attempt may fail before that.
	{Name: "_exec.pieced", Points: []string{`_exec.begun`, `_exec.named`, `_exec.unnamed`}},
	{Name: "_exec.begun", Points: []string{`_exec.call`}, Body: func(h *Hit) bool {
		h.Recall("reported") // of an attempt that was under way when probing began
		return false
	}},
	{Name: "_exec.named", Points: []string{`kernel.function("alloc_bprm") filename=$filename->name:string`}, Body: func(h *Hit) bool {
		h.Remember("reported", boolean(true))
		return true
	}},
	{Name: "_exec.unnamed", Points: []string{`_exec.return`}, Body: func(h *Hit) bool {
		h.Set("filename", events.Value{Text: "the attempt failed before the kernel used the name"})
		_, reported := h.Recall("reported")
		return !reported
	}},

	// Every caller passes these results on, so a clone still has its own.
	{Name: "process.exec.complete", Points: []string{`_exec.return errno=returnval():s32`}, Body: func(h *Hit) bool {
		h.Set("success", boolean(int64(h.Get("errno").Number) >= 0))
		return true
	}},

	{Name: "_exec.call", Points: []string{`kernel.function("kernel_execve")?, kernel.function("do_execveat_common")!, _syscall.exec!`}},
	{Name: "_exec.return", Points: []string{
		`kernel.function("kernel_execve").return?, kernel.function("do_execveat_common").return!, _syscall.exec.return!`,
	}},
	{Name: "_syscall.exec", Arch: []string{"amd64"}, Points: []string{
		`kernel.function("__x64_*sys_execve*"), kernel.function("__ia32_*sys_execve*")?`,
	}},
	{Name: "_syscall.exec.return", Arch: []string{"amd64"}, Points: []string{
		`kernel.function("__x64_*sys_execve*").return, kernel.function("__ia32_*sys_execve*").return?`,
	}},
	{Name: "_syscall.exec", Arch: []string{"arm64"}, Points: []string{`kernel.function("__arm64_*sys_execve*")`}},
	{Name: "_syscall.exec.return", Arch: []string{"arm64"}, Points: []string{`kernel.function("__arm64_*sys_execve*").return`}},
	{Name: "_syscall.exec", Arch: []string{"ppc64le"}, Points: []string{`kernel.function("sys_execve*"), kernel.function("compat_sys_execve*")?`}},
	{Name: "_syscall.exec.return", Arch: []string{"ppc64le"}, Points: []string{
		`kernel.function("sys_execve*").return, kernel.function("compat_sys_execve*").return?`,
	}},

	{Name: "process.exit", Points: []string{`kernel.function("do_exit")! code=$code`}},

	// One call of release_task may also release a thread's leader, which only its callees see.
	{Name: "process.release", Points: []string{
		`kernel.function("cgroup_release")! task=$task:task`,
		`kernel.function("release_task")! task=$p:task`,
	}},

	// Only prepare_signal knows whether a signal is ignored, and only its callers
	// whether it is shared. complete_signal passes over one that is pending already.
	{Name: "process.signal.send", Body: nameSignal, Points: []string{`_send.prepared!`, `_send.completed!`}},
	{Name: "_send.prepared", Points: []string{`_send.begun`, `_send.accepted`}},
	{Name: "_send.begun", Points: []string{
		`_send.plain`,
		`kernel.function("send_sigqueue") _type=$type`,
	}, Body: func(h *Hit) bool {
		h.Remember("shared", isShared(h))
		return false
	}},
	{Name: "_send.plain", Points: []string{`kernel.function("__send_signal_locked")!, kernel.function("__send_signal")! _type=$type`}},
	{Name: "_send.accepted", Points: []string{
		`kernel.function("prepare_signal").return signal=$sig task=$p:task _wanted=$return`,
	}, Body: func(h *Hit) bool {
		shared, ok := h.Recall("shared")
		h.Set("shared", shared)
		return ok && h.Get("_wanted").Number != 0
	}},
	{Name: "_send.completed", Points: []string{`kernel.function("complete_signal") signal=$sig task=$p:task _type=$type`}, Body: func(h *Hit) bool {
		h.Set("shared", isShared(h))
		return true
	}},

	{Name: "process.signal.handle", Body: nameSignal, Points: []string{
		`_handle.ready!`,
		`kernel.function("handle_signal")!, kernel.function("handle_rt_signal*")! signal=$ksig->sig`,
	}},
	{Name: "_handle.ready", Points: []string{`kernel.function("signal_setup_done") signal=$ksig->sig _failed=$failed`}, Body: func(h *Hit) bool {
		return h.Get("_failed").Number == 0
	}},
}

// isShared tells a signal for a whole process from one for a thread, whose
// pid_type is the first, PIDTYPE_PID.
func isShared(h *Hit) events.Value { return boolean(h.Get("_type").Number != 0) }

// signalNames has the numbering of every architecture that Linux gave no older one.
var signalNames = strings.Fields(`HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT
	CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS RTMIN`)

func nameSignal(h *Hit) bool {
	name := h.Get("signal")
	switch n := int(name.Number); {
	case name.Kind == events.Unavailable:
	case n > len(signalNames):
		name = events.Value{Kind: events.Text, Text: "SIGRTMIN+" + strconv.Itoa(n-len(signalNames))}
	case n > 0:
		name = events.Value{Kind: events.Text, Text: "SIG" + signalNames[n-1]}
	default:
		return false
	}
	h.Set("signal_name", name)
	return true
}
