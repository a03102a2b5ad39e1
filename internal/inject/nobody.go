package inject

import "github.com/ktext/ktext/target"

// OrNobody returns o, or if that is nil, an observer that does nothing.
func OrNobody(o target.Observer) target.Observer {
	if o == nil {
		return nobody{}
	}
	return o
}

type nobody struct{}

func (nobody) Trap(target.Thread, uint64) bool  { return false }
func (nobody) Signal(target.Thread, bool)       {}
func (nobody) ThreadStarted(_, _ target.Thread) {}
func (nobody) ThreadEnded(target.Space, int)    {}
func (nobody) SpaceStarted(_, _ target.Space)   {}
func (nobody) SpaceEnded(target.Space)          {}
func (nobody) ModulesChanged(target.Space)      {}
func (nobody) Closing() error                   { return nil }
