package detour

import "github.com/ktext/ktext/patch"

// AfterEachEdit has f called after every write to the program's own text.
func (e *Engine) AfterEachEdit(f func()) {
	for _, s := range e.spaces {
		s.patcher = patch.New(watchedText{s, f}, e.prober)
	}
}

type watchedText struct {
	patch.Text
	wrote func()
}

func (w watchedText) Write(addr uint64, p []byte) error {
	defer w.wrote()
	return w.Text.Write(addr, p)
}
