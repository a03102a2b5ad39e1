package kprobes

import "github.com/ktext/ktext/target"

// Watch calls f for each module that is loaded now, and until cancel or Close
// for each that is loaded later, before its code runs. The target is stopped
// meanwhile, and f may register probes. An object comes again with each exec.
func (s *Session) Watch(f func(target.Module)) (cancel func(), err error) {
	return s.engine.Watch(func(m target.Module, loaded bool) {
		if loaded && !s.closed {
			f(m)
		}
	})
}
