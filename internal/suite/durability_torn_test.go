package suite_test

import (
	"bytes"
	"context"
	"iter"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/testhook"
)

const sectorSize = 512

type sector struct {
	at   int
	data []byte
}

// simulatedDisk records which sectors of a store are unsynced after each write,
// so that a test can build what a power cut at that moment might leave.
type simulatedDisk struct {
	t     *testing.T
	path  string
	facts *workFacts

	kinds commitSorter
	meet  chan chan struct{} // lets a fold commit now, and is told when it has

	mu       sync.Mutex // held for each write, so that a recording has whole ones
	file     os.FileInfo
	durable  []byte
	replaced bool   // The next write is the first to this file.
	syncs    bool   // The store has made one.
	kind     string // of the write under way
	beside   int    // frames so far that have found a fold under way
	swept    int64  // chunks that background folds have deleted or rewritten
	writes   []diskWrite
}

// diskWrite is one commit, at the moment before it is synced.
type diskWrite struct {
	before         []byte // It is the durable file. Until replay, only a file's first write has it.
	sectors        []sector
	size           int
	toBolt, synced bool
	kind           string
	facts          *workFacts
	now            time.Time
}

// newSimulatedDisk makes a store that reads as cached, although only durable has been synced.
func newSimulatedDisk(t *testing.T, durable, cached []byte, facts *workFacts) *simulatedDisk {
	path, err := filepath.EvalSymlinks(storeOf(t, cached))
	require.NoError(t, err)
	d := &simulatedDisk{t: t, path: path, facts: facts, durable: durable, replaced: true, kind: plainFrame, meet: make(chan chan struct{})}
	d.file, err = os.Stat(path)
	require.NoError(t, err)
	t.Cleanup(testhook.Attach(path, testhook.Disk{
		MaxJournal:  smallJournal,
		Commit:      d.commit,
		Fold:        d.fold,
		Synced:      func(toBolt bool) { d.record(toBolt, true) },
		JournalFull: d.kinds.noteFull,
	}))
	return d
}

func (d *simulatedDisk) read() []byte {
	data, err := os.ReadFile(d.path)
	assert.NoError(d.t, err)
	return data
}

func (d *simulatedDisk) commit(toBolt bool, commit func() error) error {
	kind := d.kinds.next(toBolt)
	d.mu.Lock()
	defer d.mu.Unlock()
	file, err := os.Stat(d.path)
	if assert.NoError(d.t, err) && !os.SameFile(file, d.file) { // Compact syncs a file before it puts it in place.
		d.file, d.durable, d.replaced = file, d.read(), true
	}
	d.kind = kind
	if d.kind == frameBesideFold {
		d.meetSomeFolds()
	}
	recorded := len(d.writes)
	err = commit()
	if len(d.writes) == recorded {
		d.record(toBolt, false)
	}
	return err
}

// meetSomeFolds now and then has the fold's sectors written together with a frame's.
func (d *simulatedDisk) meetSomeFolds() {
	d.beside++
	if d.beside%12 != 2 {
		return
	}
	committed := make(chan struct{})
	select {
	case d.meet <- committed:
		<-committed
		d.kind = frameWithFold
	default:
	}
}

func (d *simulatedDisk) fold(swept int64, commit func() error) error {
	defer d.kinds.noteFold()()
	select {
	case committed := <-d.meet:
		defer close(committed)
	case <-time.After(foldPause):
		d.mu.Lock()
		defer d.mu.Unlock()
		d.kind = backgroundFold
		defer d.record(true, d.syncs)
	}
	d.swept += swept
	return commit()
}

func (d *simulatedDisk) record(toBolt, synced bool) {
	cached := d.read()
	w := diskWrite{
		size: len(cached), toBolt: toBolt || d.kind == frameWithFold, synced: synced, kind: d.kind,
		facts: d.facts.clone(), now: time.Now(),
	}
	if d.replaced {
		w.before = d.durable
	}
	for at := 0; at < len(cached); at += sectorSize {
		old := zeroSector
		if at < len(d.durable) {
			old = d.durable[at:][:sectorSize]
		}
		if data := cached[at:][:sectorSize]; !bytes.Equal(old, data) {
			w.sectors = append(w.sectors, sector{at, bytes.Clone(data)})
		}
	}
	if synced {
		d.durable = cached
	}
	d.writes, d.replaced, d.syncs = append(d.writes, w), false, d.syncs || synced
}

var zeroSector = make([]byte, sectorSize)

// replay yields each write that changed something.
func (d *simulatedDisk) replay() iter.Seq[diskWrite] {
	return func(yield func(diskWrite) bool) {
		var durable []byte
		for _, w := range d.writes {
			if w.before == nil {
				w.before = durable
			}
			if len(w.sectors) > 0 && !yield(w) {
				return
			}
			durable = w.before
			if w.synced {
				durable = w.with(w.sectors)
			}
		}
	}
}

// with returns the file if only some of the sectors reach the disk.
func (w diskWrite) with(sectors []sector) []byte {
	image := make([]byte, w.size)
	copy(image, w.before)
	for _, s := range sectors {
		copy(image[s.at:], s.data)
	}
	return image
}

// tears returns files that a power cut during the write might leave, n for each sync.
func (w diskWrite) tears(random *rand.Rand, n int) (images [][]byte) {
	first, second := w.sectors, []sector(nil)
	if w.toBolt && w.synced {
		metas := 0
		for metas < len(first) && first[metas].at < 2*filePage {
			metas++
		}
		first, second = first[metas:], first[:metas]
	}
	for range n {
		images = append(images, w.with(someOf(random, first)))
		if len(second) > 0 {
			images = append(images, w.with(slices.Concat(first, someOf(random, second))))
		}
	}
	return images
}

// someOf picks those before a point, those after it, all but one, or each by chance.
func someOf(random *rand.Rand, sectors []sector) []sector {
	if len(sectors) == 0 {
		return nil
	}
	point := random.IntN(len(sectors))
	switch random.IntN(4) {
	case 0:
		return sectors[:point+1]
	case 1:
		return sectors[point:]
	case 2:
		return slices.Concat(sectors[:point], sectors[point+1:])
	}
	return slices.DeleteFunc(slices.Clone(sectors), func(sector) bool { return random.IntN(2) == 0 })
}

func (f *workFacts) clone() *workFacts {
	f.mu.Lock()
	defer f.mu.Unlock()
	cloned := &workFacts{names: map[string]map[string]bool{}}
	for fact, names := range f.names {
		cloned.names[fact] = maps.Clone(names)
	}
	return cloned
}

// runOnSimulatedDisk opens a store as a write leaves it, runs a workload, and closes it.
func runOnSimulatedDisk(t *testing.T, from diskWrite, cached []byte, noSync bool, script func(*workload)) (disk *simulatedDisk) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(from.now))
		disk = newSimulatedDisk(t, from.before, cached, from.facts.clone())
		b, err := mq.Open(disk.path, mq.Options{Retention: -1, UnsafeNoSync: noSync, Logger: silentLogger})
		require.NoError(t, err)
		defer b.Close()
		w, err := newWorkload(b, disk.facts.note, func(err error) { t.Error(err) })
		require.NoError(t, err)
		script(w)
		require.NoError(t, b.Close())
	})
	return disk
}

func runOnNewSimulatedDisk(t *testing.T, noSync bool, script func(*workload)) *simulatedDisk {
	r := newRig(t)
	require.NoError(t, r.Close())
	empty := contentsOf(t, r.path)
	return runOnSimulatedDisk(t, diskWrite{before: empty, facts: new(workFacts)}, empty, noSync, script)
}

// tearEachWrite stops at the first power cut that breaks a promise.
func (d *simulatedDisk) tearEachWrite(t *testing.T, random *rand.Rand, met *tally) (faults []string) {
	for w := range d.replay() {
		for _, torn := range w.tears(random, scaled(1, 6)) {
			met.add(w.kind)
			faults = auditImage(t, w.facts, torn, w.now)
			if len(faults) > 0 {
				return append(faults, "The power was cut during a write of this kind: "+w.kind)
			}
		}
	}
	return nil
}

// The mark is not synced, so it may reach the disk alone, late or in part, beside any part of the next write.
func TestTornMarkLosesNothingAndRefusesNothing(t *testing.T) {
	t.Parallel()
	disk := runOnNewSimulatedDisk(t, false, func(w *workload) {
		for n := range scaled(6, 60) {
			w.produce("slow", n)
			time.Sleep(time.Second)
		}
	})
	marks := 0
	for w := range disk.replay() {
		mark := w.sectors[0]
		if w.toBolt || mark.at >= 2*filePage {
			continue
		}
		marks++
		page := sector{mark.at / filePage * filePage, noiseFor("torn page", filePage)}
		half := sector{mark.at, mark.data[:10]}
		for _, written := range [][]sector{{mark}, {half}, {page}, w.sectors[1:]} {
			require.Empty(t, auditImage(t, w.facts, w.with(written), w.now))
		}
	}
	require.Positive(t, marks)
}

// The journal is made, fills and grows, is used again after a fold, and is made again after Compact.
func TestTornWritesLoseNothingConfirmed(t *testing.T) {
	t.Parallel()
	disk := runOnNewSimulatedDisk(t, false, func(w *workload) {
		w.traffic("first", scaled(50, 300))
		_, err := w.p.Send(context.Background(), mq.Message{Topic: "large", Body: noiseFor("large", 600_000)})
		w.check(err)
		w.traffic("second", 4)
		w.check(w.DeleteTopic(context.Background(), "large"))
		w.check(w.Compact(context.Background()))
		w.traffic("third", 4)
	})
	met := newTally(t)
	require.Empty(t, disk.tearEachWrite(t, rand.New(rand.NewPCG(8, 0)), met))
	for _, kind := range commitKinds(frameWithFold) {
		require.Contains(t, met.counts, kind)
	}
	framedAt, reused := map[int]bool{}, false
	for w := range disk.replay() {
		if at := w.sectors[len(w.sectors)-1].at / filePage; !w.toBolt {
			reused = reused || framedAt[at]
			framedAt[at] = true
		}
	}
	require.True(t, reused, "no frame was written over an old one")
}

// The first run leaves its messages indexed, so that the second sweeps those that it finishes.
func TestTornWritesOfASweepLoseNothingConfirmed(t *testing.T) {
	t.Parallel()
	first := runOnNewSimulatedDisk(t, false, func(w *workload) {
		for n := range scaled(12, 100) {
			w.produce("first", n)
		}
	})
	closed := first.writes[len(first.writes)-1]
	closed.before = first.durable
	disk := runOnSimulatedDisk(t, closed, closed.before, false, func(w *workload) {
		for w.answerExact(100 * time.Millisecond) {
			w.answerPlain(100 * time.Millisecond)
			synctest.Wait()
		}
		w.traffic("second", 6)
	})
	require.Empty(t, disk.tearEachWrite(t, rand.New(rand.NewPCG(10, 0)), newTally(t)))
	if mapsAhead {
		require.Positive(t, disk.swept)
	}
}

func TestTornWritesLoseWithoutSyncs(t *testing.T) {
	disk := runOnNewSimulatedDisk(t, true, func(w *workload) { w.traffic("first", 10) })
	require.NotEmpty(t, disk.tearEachWrite(t, rand.New(rand.NewPCG(8, 0)), newTally(t)))
}

// The first crash is a power cut, or a kill that leaves the last write in the
// kernel's cache. The second is a power cut at each write of the next run.
func TestTornWritesDuringRecoveryLoseNothingConfirmed(t *testing.T) {
	t.Parallel()
	random, met, seen := rand.New(rand.NewPCG(9, 0)), newTally(t), map[string]int{}
	script := func(w *workload) {
		for n := range 2 {
			w.produce("second", 3*n)
		}
	}
	for w := range runOnNewSimulatedDisk(t, false, func(w *workload) { w.traffic("first", 20) }).replay() {
		seen[w.kind]++
		chosen := map[string]int{plainFrame: 5, foldOfFullJournal: 1, otherFold: 2, frameBesideFold: 1, backgroundFold: 1}[w.kind]
		if seen[w.kind] != chosen && !*longRun {
			continue
		}
		cut, killed := w, w
		cut.before = w.tears(random, 1)[0]
		require.Empty(t, runOnSimulatedDisk(t, cut, cut.before, false, script).tearEachWrite(t, random, met), "after a cut in a %s", w.kind)
		if w.toBolt { // Only the meta page is still unsynced.
			killed.before = w.with(slices.DeleteFunc(slices.Clone(w.sectors), func(s sector) bool { return s.at < 2*filePage }))
		}
		require.Empty(t, runOnSimulatedDisk(t, killed, w.with(w.sectors), false, script).tearEachWrite(t, random, met), "after a kill in a %s", w.kind)
	}
	for _, kind := range commitKinds() {
		require.Contains(t, seen, kind)
	}
}
