package kernel

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/cursor"
	"github.com/ktext/ktext/patch"
)

// Each change of text is first noted in the guest's own memory, so that if we are
// killed, the next ktext can take it back. The journal is a magic word, the
// length of what follows, and for each change its distance from the one before,
// its length, the old bytes and the new.
const (
	journalMagic = "ktext-j1"
	journalHead  = 16
	// Hooks on every entry and exit of vmlinux take less than half of it.
	journalSize = 4 << 20
	// journalAnchor points to the journal. In the idle task, which is never
	// traced, Linux has no use for it.
	journalAnchor = "task_struct.ptrace_message"
	// changeGap keeps the bytes of one instruction together.
	changeGap = 3
)

// journal is our copy of what the guest has at addr, unless that is zero.
type journal struct {
	addr, last uint64
	log        []byte
}

type change struct {
	addr     uint64
	from, to []byte
}

func appendChanges(changes []change, old []byte, code arch.Code) []change {
	for _, run := range differences(old, code, changeGap) {
		changes = append(changes, change{run.Addr, old[run.Addr-code.Addr:][:len(run.Bytes)], run.Bytes})
	}
	return changes
}

func (j *journal) add(changes []change) {
	for _, c := range changes {
		j.log = binary.AppendUvarint(binary.AppendUvarint(j.log, c.addr-j.last), uint64(len(c.to)))
		j.log, j.last = append(append(j.log, c.from...), c.to...), c.addr
	}
}

func parseJournal(log []byte) (changes []change) {
	var addr uint64
	for c := cursor.At(log, 0, cursor.Little); c.More(); {
		addr += c.ULEB()
		n := c.ULEB()
		if from, to := c.Bytes(n), c.Bytes(n); !c.Bad && n > 0 {
			changes = append(changes, change{addr, from, to})
		}
	}
	return changes
}

func (k *Kernel) anchor() (uint64, error) {
	r := k.reader()
	idle, err := k.initTask()
	return idle + r.field(journalAnchor).offset, cmp.Or(err, r.err)
}

// setJournal starts a journal in zeroed memory at addr, or with zero, ends it.
func (k *Kernel) setJournal(addr uint64) error {
	anchor, err := k.anchor()
	if err != nil {
		return err
	}
	k.journal = journal{addr: addr}
	var word [8]byte
	k.prober.Info().ByteOrder.PutUint64(word[:], addr)
	return k.space.Write(anchor, word[:])
}

// note records that text is about to become code. The guest is held.
func (k *Kernel) note(code arch.Code) error {
	j, r := &k.journal, k.reader()
	if j.addr == 0 {
		return nil
	}
	old := r.bytes(code.Addr, uint64(len(code.Bytes)))
	if r.err != nil {
		return r.err
	}
	changes, written := appendChanges(nil, old, code), len(j.log)
	if j.add(changes); len(j.log) > journalSize-journalHead {
		// Start afresh with the changes that still stand.
		standing := k.standing(j.log[:written])
		*j, written = journal{addr: j.addr}, 0
		if j.add(append(standing, changes...)); len(j.log) > journalSize-journalHead {
			return k.setJournal(0)
		}
		r.fail(k.space.Write(j.addr, make([]byte, journalHead)))
	}
	head := binary.LittleEndian.AppendUint64([]byte(journalMagic), uint64(len(j.log)))
	return cmp.Or(r.err, k.space.Write(j.addr+journalHead+uint64(written), j.log[written:]), k.space.Write(j.addr, head))
}

// standing returns what a journal has done to the text as it now is. It passes
// over a change that was never made, or whose module has gone.
func (k *Kernel) standing(log []byte) (net []change) {
	type page struct{ now, original []byte }
	pages := map[uint64]page{}
	original := func(addr uint64) *byte {
		start := addr &^ (granule - 1)
		p, ok := pages[start]
		if !ok {
			p.now = k.reader().bytes(start, granule)
			p.original = bytes.Clone(p.now)
			pages[start] = p
		}
		if p.now == nil {
			return nil
		}
		return &p.original[addr-start]
	}
	for _, c := range slices.Backward(parseJournal(log)) {
		stands := true
		for i := 0; stands && i < len(c.to); i++ {
			b := original(c.addr + uint64(i))
			stands = b != nil && *b == c.to[i]
		}
		for i := 0; stands && i < len(c.from); i++ {
			*original(c.addr + uint64(i)) = c.from[i]
		}
	}
	for _, start := range slices.Sorted(maps.Keys(pages)) {
		net = appendChanges(net, pages[start].original, arch.Code{Addr: start, Bytes: pages[start].now})
	}
	return net
}

// undoLeftovers restores the text that a killed ktext left changed. Its memory
// stays, since a task may be inside. The guest is held, perhaps at the very start
// of its own patching.
func (k *Kernel) undoLeftovers() error {
	anchor, err := k.anchor()
	if err != nil {
		return nil //nolint:nilerr // It is still booting, so none has been here.
	}
	r := k.reader()
	addr := r.word(anchor)
	head := r.bytes(addr, journalHead)
	if !isKernel(addr) || !bytes.HasPrefix(head, []byte(journalMagic)) {
		return nil
	}
	changes := k.standing(r.bytes(addr+journalHead, min(binary.LittleEndian.Uint64(head[8:]), journalSize)))
	batch := patch.New(k.space, k.prober).Batch()
	for _, c := range changes {
		batch.Replace(c.addr, c.to, c.from)
	}
	// A CPU may be on a jump that lies in padding, or on the short one that leads there.
	for _, c := range k.link.cpus {
		for range 2 {
			var regs arch.Regs
			r.fail(c.Regs(&regs))
			if slices.ContainsFunc(changes, func(ch change) bool { return regs[k.abi.PC]-ch.addr < uint64(len(ch.to)) }) {
				_, err := c.Step()
				r.fail(err)
			}
		}
	}
	if err := cmp.Or(r.err, batch.Commit()); err != nil {
		return fmt.Errorf("taking out the hooks of a ktext that was killed: %w", err)
	}
	return k.setJournal(0)
}
