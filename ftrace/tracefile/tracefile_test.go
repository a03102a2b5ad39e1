package tracefile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/target"
)

var nanoClock = target.Clock{Hz: 1e9}

// readAll returns the events of each track, and checks that they nest.
func readAll(t testing.TB, file []byte) (*Reader, map[Track][]Event, error) {
	r, err := NewReader(bytes.NewReader(file))
	if err != nil {
		return nil, nil, err
	}
	tracks, depths := map[Track][]Event{}, map[int]int{}
	for {
		b, err := r.Next()
		if err != nil {
			for slot, depth := range depths {
				if depth != 0 && r.Mode == Graph {
					t.Fatalf("track %d ends at depth %d", slot, depth)
				}
			}
			return r, tracks, err
		}
		for _, e := range b.Events {
			if e.Kind == Enter {
				depths[b.Slot]++
				_ = r.Funcs[e.Func]
			} else if depths[b.Slot]--; depths[b.Slot] < 0 {
				t.Fatal("an exit has no entry")
			}
		}
		tracks[b.Track] = append(tracks[b.Track], b.Events...)
	}
}

func randomTrace(t *testing.T, seed uint64, rounds int) ([]byte, map[Track][]Event) {
	rng := rand.New(rand.NewPCG(seed, 0))
	var file bytes.Buffer
	w := NewWriter(&file, Graph, nanoClock)
	want := map[Track][]Event{}
	var now uint64
	var slots, depths [3]int
	for i := range slots {
		slots[i] = w.AddTrack(Track{PID: 1, TID: i})
	}
	add := func(i int, events []Event) {
		w.Events(slots[i], events)
		want[Track{PID: 1, TID: i}] = append(want[Track{PID: 1, TID: i}], events...)
	}
	for range rounds {
		funcs := w.AddFunc(Func{Name: "f", Module: "m"}) + 1
		i := rng.IntN(len(slots))
		events := make([]Event, rng.IntN(300))
		for j := range events {
			now += rng.Uint64N(1 << rng.IntN(40))
			if depths[i] == 0 || rng.IntN(2) == 0 {
				events[j] = Event{Time: now, Func: rng.Uint32N(funcs)}
				depths[i]++
			} else {
				events[j] = Event{Time: now, Kind: Exit + Kind(rng.IntN(2))}
				depths[i]--
			}
		}
		add(i, events)
	}
	for i, depth := range depths {
		add(i, slices.Repeat([]Event{{Time: now, Kind: Exit}}, depth))
	}
	if err := w.Close(0); err != nil {
		t.Fatal(err)
	}
	return file.Bytes(), want
}

func TestRoundTrip(t *testing.T) {
	for seed := range uint64(4) {
		file, want := randomTrace(t, seed, 1500)
		if _, got, err := readAll(t, file); !errors.Is(err, io.EOF) || !reflect.DeepEqual(got, want) {
			t.Fatalf("seed %d: events differ, or error %v", seed, err)
		}
	}
}

func TestCutOrDamagedTraceKeepsItsWholeBlocks(t *testing.T) {
	file, want := randomTrace(t, 1, 1500)
	for _, at := range []int{len(file) / 2, len(file) - 1} {
		damaged := slices.Clone(file)
		damaged[at] ^= 4
		for _, broken := range [][]byte{file[:at], damaged} {
			_, got, err := readAll(t, broken)
			if !errors.Is(err, ErrIncomplete) {
				t.Fatalf("error is %v", err)
			}
			for track, all := range want {
				events := got[track]
				for len(events) > 0 && events[len(events)-1].Kind == EstimatedExit {
					events = events[:len(events)-1]
				}
				if len(events) < len(all)/5 || !slices.Equal(events, all[:len(events)]) {
					t.Fatalf("broken at %d: %d events are not a good start of %d", at, len(events), len(all))
				}
			}
		}
	}
}

func TestForeignFiles(t *testing.T) {
	for file, want := range map[string]string{
		"":                          "empty",
		"\x7fELF\x02\x01\x01456789": "ktext trace",
		magic + "\x02\x00\x00\x00":  "newer ktext",
	} {
		if _, err := NewReader(strings.NewReader(file)); !errors.Is(err, ErrFormat) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", file, err)
		}
	}
}

// writeSample uses every kind of record.
func writeSample(out io.Writer) error {
	w := NewWriter(out, Graph, target.Clock{Ticks: 1000, Nanos: 5e9, Hz: 2e9})
	main := w.AddFunc(Func{"main", "demo", 0x1040})
	thread := w.AddTrack(Track{PID: 7, TID: 8})
	w.Events(thread, []Event{{1200, main, Enter}})
	work := w.AddFunc(Func{"_Z4worki", "libwork.so", 0x2000})
	goroutine := w.AddTrack(Track{PID: 7, Goroutine: 1})
	w.Events(goroutine, []Event{{1400, work, Enter}, {1300, 0, EstimatedExit}})
	w.EndTrack(goroutine)
	_ = w.Flush()
	w.Events(thread, []Event{{1600, work, Enter}, {1000 + 1<<40, 0, Exit}})
	w.Count(work, 300)
	w.Stack(Track{PID: 7, TID: 8}, []Frame{{main, 48}, {work, 0}}, 0)
	return w.Close(2)
}

// The sample never changes: every later reader must read it like this.
func TestVersion1Sample(t *testing.T) {
	file, err := os.ReadFile("testdata/v1.ktext")
	if err != nil {
		t.Fatal(err)
	}
	r, tracks, err := readAll(t, file)
	if !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	got := []any{r.Mode, r.Start, r.Funcs, r.Counts, r.Deepest, r.DeepestTrack, r.Lost, tracks}
	want := []any{
		Graph, int64(5e9), []Func{{"main", "demo", 0x1040}, {"_Z4worki", "libwork.so", 0x2000}}, []uint64{0, 300},
		[]Frame{{0, 48}, {1, 0}}, Track{PID: 7, TID: 8}, uint64(2),
		map[Track][]Event{
			{PID: 7, TID: 8}:       {{100, 0, Enter}, {300, 1, Enter}, {1 << 39, 0, Exit}, {1 << 39, 0, EstimatedExit}},
			{PID: 7, Goroutine: 1}: {{200, 1, Enter}, {200, 0, EstimatedExit}},
		},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
	var again bytes.Buffer
	if err := writeSample(&again); err != nil || !bytes.Equal(again.Bytes(), file) {
		t.Errorf("the writer no longer writes the sample (%v): a new format needs a new version", err)
	}
}

func TestCreate(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "t.ktext")
	if err := os.WriteFile(path, []byte("old"), 0o644); err != nil {
		t.Fatal(err)
	}
	for _, content := range []string{"old", "new"} {
		out, err := Create(path)
		if err != nil {
			t.Fatal(err)
		}
		if content == "new" {
			_, err = io.WriteString(out, content)
		}
		if err := errors.Join(err, out.Close()); err != nil {
			t.Fatal(err)
		}
		got, _ := os.ReadFile(path)
		if files, _ := os.ReadDir(dir); string(got) != content || len(files) != 1 {
			t.Errorf("want only %q, got %q among %v", content, got, files)
		}
	}
	if info, _ := os.Stat(path); info.Mode().Perm() != 0o600 && runtime.GOOS != "windows" {
		t.Errorf("mode is %v", info.Mode())
	}
}

// FuzzReader mends the checksum, so that its input reaches the records.
func FuzzReader(f *testing.F) {
	var sample bytes.Buffer
	if err := writeSample(&sample); err != nil {
		f.Fatal(err)
	}
	head, blocks := sample.Bytes()[:len(magic)+4], sample.Bytes()[len(magic)+4:]
	split := blockHeader + binary.LittleEndian.Uint32(blocks)
	f.Add(slices.Concat(blocks[blockHeader:split], blocks[split+blockHeader:]))
	f.Add(blocks)
	f.Fuzz(func(t *testing.T, body []byte) {
		testenv.CapMemory(t, 64<<20)
		_, _, _ = readAll(t, slices.Concat(head, body))
		file := binary.LittleEndian.AppendUint32(slices.Clone(head), uint32(len(body)))
		file = binary.LittleEndian.AppendUint32(file, crc32.Checksum(body, castagnoli))
		_, _, _ = readAll(t, append(file, body...))
	})
}
