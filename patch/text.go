package patch

import "github.com/ktext/ktext/arch"

// Text is machine code that can be read and written.
type Text interface {
	// Read fills p with the bytes at addr, or fails.
	Read(addr uint64, p []byte) error
	// Write stores p at addr. If it fails, part of p may have been stored.
	Write(addr uint64, p []byte) error
}

// LiveText is a Text in which threads may be running. Any other is stopped.
type LiveText interface {
	Text
	// Live says what the text offers, and whether threads may run in it now.
	Live() (live arch.Live, running bool)
	// Sync returns once every core will fetch what has been written.
	Sync() error
}
