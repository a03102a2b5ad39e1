package image

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	unxz "github.com/mikelolasagasti/xz"
	"github.com/ulikunitz/xz"
)

// maxUnpacked is the most that a compressed file may hold. The largest stock
// kernels hold a third of it.
const maxUnpacked = 256 << 20

var errTooLarge = fmt.Errorf("holds more than %d MiB when decompressed; if that is right, decompress it first", maxUnpacked>>20)

// packing is a compression format.
type packing struct {
	name, suffix, magic string
	reader              func(io.Reader) (io.ReadCloser, error)
	writer              func(io.Writer) (io.WriteCloser, error)
}

var gzipPacking = &packing{
	"gzip", ".gz", "\x1f\x8b",
	func(r io.Reader) (io.ReadCloser, error) { return gzip.NewReader(r) },
	func(w io.Writer) (io.WriteCloser, error) { return gzip.NewWriter(w), nil },
}

var packings = []*packing{
	gzipPacking,
	{
		"xz", ".xz", "\xfd7zXZ\x00",
		func(r io.Reader) (io.ReadCloser, error) {
			x, err := unxz.NewReader(r, 0) // the other package lacks the filter that x86 kernels use
			return io.NopCloser(x), err
		},
		// Linux's own decompressor knows no other check than CRC32.
		func(w io.Writer) (io.WriteCloser, error) {
			return xz.WriterConfig{CheckSum: xz.CRC32, DictCap: 1 << 20}.NewWriter(w)
		},
	},
	{
		"zstd", ".zst", "\x28\xb5\x2f\xfd",
		func(r io.Reader) (io.ReadCloser, error) {
			z, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxUnpacked))
			if err != nil {
				return nil, err
			}
			return z.IOReadCloser(), nil
		},
		func(w io.Writer) (io.WriteCloser, error) { return zstd.NewWriter(w) },
	},
}

func packingOf(data []byte) *packing {
	for _, p := range packings {
		if bytes.HasPrefix(data, []byte(p.magic)) {
			return p
		}
	}
	return nil
}

// unpack replaces a compressed file by what it holds.
func (f *File) unpack() (err error) {
	if f.packing = packingOf(f.raw); f.packing != nil {
		f.raw, err = f.packing.decompress(f.raw, 0)
	}
	return err
}

// decompress returns what data holds, which is thought to be size bytes.
func (p *packing) decompress(data []byte, size int) ([]byte, error) {
	r, err := p.reader(bytes.NewReader(data))
	if err != nil {
		return nil, damaged("%s: %v", p.name, err)
	}
	defer r.Close()
	out := bytes.NewBuffer(make([]byte, 0, min(max(size, 0), maxUnpacked, 32*len(data))+bytes.MinRead))
	// What is not even the right kind of file is refused by its start.
	_, err = out.ReadFrom(io.LimitReader(r, 4096))
	if start := out.Bytes(); err == nil && (bytes.HasPrefix(start, []byte(elf.ELFMAG)) || bytes.HasPrefix(start, []byte("MZ")) || isFlatKernel(start)) {
		_, err = out.ReadFrom(io.LimitReader(r, maxUnpacked))
	}
	if out.Len() > maxUnpacked || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return nil, errTooLarge
	} else if err != nil {
		return nil, damaged("%s: %v", p.name, err)
	}
	return out.Bytes(), nil
}
