package kprobes

import "github.com/ktext/ktext/target"

// kin keeps the calls under way in step with the processes that they are in.
type kin struct{ *Session }

// Forked lets the calls of the thread that forked return in the child too.
func (k kin) Forked(parent, child target.Thread) {
	pid := child.Space().PID()
	k.eachCall(parent.Space(), func(f *follower, slot int) {
		from := &f.table.calls[slot]
		if from.tid.Load() != int32(parent.ID()) {
			return
		}
		defer from.handOver()
		key := mix(f.processKey(uint64(from.salt), pid), from.sp)
		if from.depth > 0 {
			key = mix(key, uint64(from.depth))
		}
		slot = f.claim(key, uint64(from.salt), pid, child.ID(), from.sp)
		if slot < 0 || from.flags&unfollowed != 0 {
			f.missed.Add(1)
		}
		if slot >= 0 {
			to := &f.table.calls[slot]
			to.returnAddr, to.stacked, to.depth, to.flags = from.returnAddr, from.stacked, from.depth, from.flags
			copy(f.view(to).Data, f.view(from).Data)
			to.handOver()
		}
	})
}

// Ended frees the calls that a process ended in.
func (k kin) Ended(s target.Space) { k.eachCall(s, (*follower).end) }

func (k kin) eachCall(s target.Space, visit func(f *follower, slot int)) {
	owners, tables := map[uint32]*follower{}, map[*callTable]bool{}
	for _, p := range k.points {
		if f := p.follower; f != nil && f.active.Load() > 0 {
			owners[f.number.Load()], tables[f.table] = f, true
		}
	}
	for table := range tables {
		for _, slot := range table.taken() {
			// The owner is written last, and a call of s cannot change now.
			call := &table.calls[slot]
			if f := owners[call.owner.Load()]; f != nil && call.pid.Load() == int32(s.PID()) {
				visit(f, slot)
			}
		}
	}
}
