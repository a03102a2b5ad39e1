package debuginfo

import (
	"bytes"
	"fmt"
	"sync"

	"github.com/cilium/ebpf/btf"

	"github.com/ktext/ktext/target"
)

// Loaded returns the information of a module that the kernel of in has loaded,
// from the module's symbols and its BTF, which may be empty.
func (in *Info) Loaded(module target.Object, rawBTF []byte) *Info {
	own := &Info{file: in.file, symbols: module, abi: in.abi, kernel: in, source: noSource{}}
	if len(rawBTF) == 0 {
		return own
	}
	b := newBTF(own)
	b.spec = sync.OnceValues(func() (spec *btf.Spec, err error) {
		if base, ok := in.source.(*btfSource); ok {
			spec, err = base.spec()
		} else {
			spec, err = loadBTF(in.file, ".BTF", nil)
		}
		if err == nil {
			spec, err = btf.LoadSplitSpecFromReader(bytes.NewReader(rawBTF), spec)
		}
		if err != nil {
			return nil, fmt.Errorf("module %q: bad BTF: %w", module.Name(), err)
		}
		return spec, nil
	})
	own.format, own.source = BTF, b
	return own
}
