package names

import (
	"iter"

	"github.com/ktext/ktext/target"
)

// UnnamedPrefix and an address in hex name a function that has no symbol.
const UnnamedPrefix = "sub_"

// OfFuncs yields the name of each function in some objects, without its aliases.
func OfFuncs(objects ...target.Object) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, o := range objects {
			for _, fn := range o.Funcs() {
				if !yield(fn.Name) {
					return
				}
			}
		}
	}
}
