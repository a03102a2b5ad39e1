package patch_test

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/ports"
	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target/self"
)

func TestMillionLiveChanges(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("its functions are x86-64 code")
	}
	const functions, stride, changes = 126, 32, 1_000_000
	port := ports.AMD64()
	seg := newSegment(t, 1<<16)
	start := seg.Range().Start
	runner, err := self.New(seg)
	check(t, err)
	defer runner.Close()

	// In state i, a function returns i.
	states := []arch.State{{Kind: arch.Off}, {Kind: arch.Calling, Target: start + 16}, {Kind: arch.Calling, Target: start + 0xf123}}
	for i, st := range states[1:] {
		check(t, seg.Write(st.Target, []byte{0xb8, byte(i + 1), 0, 0, 0, 0xc3})) // mov $n,%eax; ret
	}
	model, _, _ := port.Backend.Recognize(arch.Code{Addr: base, Bytes: port.Samples[5].Code}, port.Samples[5].Query(base))
	var sites []arch.Site
	for i := range uint64(functions) {
		s := arch.Site{Addr: start + 0x100 + i*stride + 8 + i%8, Form: model.Form}
		check(t, seg.Write(s.Addr-2, []byte{0x31, 0xc0, 0x0f, 0x1f, 0x44, 0, 0, 0xc3})) // xor %eax,%eax; nop; ret
		sites = append(sites, s)
	}
	check(t, seg.Sync())

	var (
		round, calls atomic.Uint64 // while round is r, the text goes from state r to r+1
		stop         atomic.Bool
		threads      sync.WaitGroup
	)
	defer threads.Wait()
	defer stop.Store(true)
	for thread := range 3 {
		threads.Go(func() {
			for i := thread; !stop.Load(); i++ {
				r := round.Load()
				got, err := runner.Call(sites[i%functions].Addr - 2)
				if err != nil || got > 2 || round.Load() == r && got != r%3 && got != (r+1)%3 {
					t.Errorf("in round %d a function returned %d, %v", r, got, err)
					stop.Store(true)
				}
				calls.Add(1)
			}
		})
	}
	for calls.Load() == 0 {
		runtime.Gosched()
	}
	b, backwards := patch.New(seg, port.Backend).Batch(), slices.Clone(sites)
	slices.Reverse(backwards)
	for r := 0; r*functions < changes && !stop.Load(); r++ {
		// In order, a batch is a sweep; backwards, it takes the general path.
		for _, s := range [][]arch.Site{sites, backwards}[r%2] {
			b.Set(s, states[r%3], states[(r+1)%3])
		}
		check(t, b.Commit())
		round.Add(1)
	}
	t.Logf("%d calls", calls.Load())
}

// TestSweepEqualsGeneralPath gives a Segment and a plain text the same batches.
func TestSweepEqualsGeneralPath(t *testing.T) {
	const n, stride = 200, 17
	port := ports.AMD64()
	seg := newSegment(t, n*stride)
	start := seg.Range().Start
	other := newSegment(t, n*stride)
	shifted := shift{other, other.Range().Start - start}
	off, one, two := arch.State{Kind: arch.Off}, arch.State{Kind: arch.Calling, Target: start + 0x44}, arch.State{Kind: arch.Calling, Target: start - 1<<30}
	tooFar := arch.State{Kind: arch.Calling, Target: start - 1<<31 + n*stride/2}
	for _, running := range []bool{true, false} {
		var sites []arch.Site
		for _, text := range []patch.Text{seg, shifted} {
			sites = fill(t, text, port.Backend, port.Samples[0], start, stride, n)
		}
		seg.SetRunning(running)
		other.SetRunning(running)
		for i, c := range []struct {
			from, to arch.State
			want     error
		}{
			{off, tooFar, arch.ErrReach}, {off, one, nil}, {off, two, patch.ErrMismatch}, {one, one, nil}, {one, off, nil},
			{off, two, nil}, {two, one, nil},
		} {
			var texts [2][]byte
			var errs [2]string
			for j, text := range []patch.Text{seg, shifted} {
				b := patch.New(text, port.Backend).Batch()
				for _, s := range sites {
					b.Set(s, c.from, c.to)
				}
				if b.Len() != n {
					t.Fatalf("the batch has %d changes", b.Len())
				}
				err := b.Commit()
				if !errors.Is(err, c.want) {
					t.Fatalf("change %d: got %v, want %v", i, err, c.want)
				}
				texts[j], errs[j] = make([]byte, n*stride), fmt.Sprint(err)
				check(t, text.Read(start, texts[j]))
			}
			if !bytes.Equal(texts[0], texts[1]) || errs[0] != errs[1] {
				t.Fatalf("change %d: the texts or the errors differ: %q", i, errs)
			}
		}
	}
}

// shift shows a segment at other addresses.
type shift struct {
	patch.LiveText
	by uint64
}

func (s shift) Read(addr uint64, p []byte) error  { return s.LiveText.Read(addr+s.by, p) }
func (s shift) Write(addr uint64, p []byte) error { return s.LiveText.Write(addr+s.by, p) }
