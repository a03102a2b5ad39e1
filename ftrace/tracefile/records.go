package tracefile

import (
	"encoding/binary"
	"io"
	"math"
)

// The readers of fields set r.bad and return zero when a field is malformed.

func (r *Reader) number() uint64 {
	v, n := binary.Uvarint(r.block)
	if n <= 0 {
		r.bad = true
		return 0
	}
	r.block = r.block[n:]
	return v
}

// index reads a number that is less than limit.
func (r *Reader) index(limit int) int {
	v := r.number()
	if v >= uint64(limit) {
		r.bad = true
		return 0
	}
	return int(v)
}

func (r *Reader) text() string {
	n := r.index(MaxNameLen + 1)
	if n > len(r.block) {
		r.bad = true
		return ""
	}
	s := string(r.block[:n])
	r.block = r.block[n:]
	return s
}

func (r *Reader) track() Track {
	return Track{PID: int(r.number()), TID: int(r.number()), Goroutine: int(r.number())}
}

// openSlot reads the number of a track that has started and not ended.
func (r *Reader) openSlot() int {
	slot := r.index(len(r.tracks))
	r.bad = r.bad || !r.tracks[slot].open
	return slot
}

// recordType reads the two bytes that start a record, or returns -1.
func (r *Reader) recordType() int {
	if len(r.block) < 2 || r.block[0]&(1<<headBits-1) != byte(kindRecord)<<lengthBits|1 {
		return -1
	}
	head := binary.LittleEndian.Uint16(r.block)
	r.block = r.block[2:]
	return int(head >> headBits)
}

func (r *Reader) readHeader() bool {
	if r.recordType() != recordHeader {
		return false
	}
	r.Mode, r.Start = Mode(r.index(len(modeNames))), int64(r.number())
	hz := r.number()
	if hz != 0 {
		r.scale = uint64(math.Round(1e9 * (1 << 32) / float64(hz)))
	}
	return !r.bad
}

func (r *Reader) readRecord() {
	switch r.recordType() {
	case recordModule:
		r.modules = append(r.modules, r.text())
		r.bad = r.bad || len(r.modules) > MaxFuncs
	case recordFunc:
		module, addr, name := r.index(len(r.modules)), r.number(), r.text()
		if r.bad = r.bad || len(r.Funcs) == MaxFuncs; !r.bad {
			r.Funcs = append(r.Funcs, Func{Name: name, Module: r.modules[module], Addr: addr})
			r.Counts = append(r.Counts, 0)
		}
	case recordTrack:
		slot, track := r.index(min(len(r.tracks)+1, MaxTracks)), r.track()
		if slot == len(r.tracks) {
			r.tracks = append(r.tracks, trackState{})
		}
		if r.bad = r.bad || r.tracks[slot].open; !r.bad {
			r.tracks[slot] = trackState{Track: track, open: true}
		}
	case recordSwitch:
		r.current = r.openSlot()
	case recordTrackEnd:
		if slot := r.openSlot(); !r.bad {
			r.ending, r.current = append(r.ending, slot), -1
		}
	case recordSkip:
		ticks := r.number()
		if r.bad = r.bad || r.current < 0; !r.bad {
			r.tracks[r.current].ticks += ticks
		}
	case recordCount:
		if fn, calls := r.index(len(r.Funcs)), r.number(); !r.bad {
			r.Counts[fn] = calls
		}
	case recordStack:
		if track, kept := r.track(), r.index(len(r.Deepest)+1); !r.bad {
			r.DeepestTrack, r.Deepest = track, r.Deepest[:kept]
		}
	case recordFrame:
		frame := Frame{Func: uint32(r.index(len(r.Funcs))), Size: r.number()}
		if r.bad = r.bad || len(r.Deepest) == MaxDepth; !r.bad {
			r.Deepest = append(r.Deepest, frame)
		}
	case recordEnd:
		if r.Lost = r.number(); !r.bad {
			r.stop(io.EOF)
		}
	default:
		r.bad = true
	}
}
