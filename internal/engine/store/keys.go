package store

import (
	"bytes"
	"iter"
	"math"
	"slices"
)

// A block of key entries is stored under its run's id and the highest place that
// it covers. It starts with the place at which the previous block ended, so that
// a missing block shows. An entry is hash(4) topic(4) offset(8).
const (
	// KeyEntrySize is the stored size of a KeyEntry.
	KeyEntrySize = 16
	// KeyBlockEntries is how many a block has, so that two blocks fill a page.
	KeyBlockEntries = 122
)

// KeyEntry says that the record at an offset may have a key with some hash.
type KeyEntry struct {
	Hash, Topic uint32
	Offset      int64
}

// OfDelay is set in the Topic of an entry whose record waits for that topic, and is not in it.
const OfDelay = 1 << 31

// Matches reports whether the entry has the hash and the topic of another.
func (e KeyEntry) Matches(want KeyEntry) bool {
	return e.Hash == want.Hash && (e.Topic^want.Topic)&^OfDelay == 0
}

// Less gives the order of entries within a run.
func (e KeyEntry) Less(other KeyEntry) bool {
	return e.Hash < other.Hash || e.Hash == other.Hash && e.Offset < other.Offset
}

// RunStart and RunEnd are the places before and after all entries of a run.
var (
	RunStart = KeyEntry{Offset: -1}
	RunEnd   = KeyEntry{Hash: math.MaxUint32, Offset: math.MaxInt64}
)

// RunStatus says what a KeyRun is for. The values are part of the file format.
type RunStatus int

// The statuses of a KeyRun.
const (
	RunLive     RunStatus = iota // Lookups read it. Live runs are listed in log order.
	RunBuilding                  // It is being merged from the live runs in its range, and takes over from them as it goes.
	RunRetired                   // It waits to be deleted.
)

// KeyRun describes the sorted key entries of one stretch of the log.
type KeyRun struct {
	ID       int64
	Status   RunStatus
	Level    int
	From, To int64
	// Of a Weight of entries, Dead are for records that have been deleted since.
	// Format version 1 weighed a run by its records.
	Weight, Dead int64
	Entries      int64
	// A run that is being built has the entries up to BuiltTo, and its inputs have only the others.
	BuiltTo KeyEntry
}

// PutRuns stores the list of runs.
func (b *Batch) PutRuns(runs []KeyRun) {
	f := ints()
	for _, r := range runs {
		f = f.ints(r.ID, int64(r.Status), int64(r.Level), r.From, r.To, r.Weight, r.Dead, r.Entries, int64(r.BuiltTo.Hash), r.BuiltTo.Offset)
	}
	b.putIfChanged(tableState, stateKey(kindRuns), f)
}

// Runs returns the list of runs.
func (s *Snapshot) Runs() (runs []KeyRun) {
	for f := fields(s.get(tableState, stateKey(kindRuns))); len(f) > 0; {
		runs = append(runs, KeyRun{
			ID: f.int(), Status: RunStatus(f.int()), Level: int(f.int()), From: f.int(), To: f.int(),
			Weight: f.int(), Dead: f.int(), Entries: f.int(), BuiltTo: KeyEntry{Hash: uint32(f.int()), Offset: f.int()},
		})
	}
	return runs
}

func keyBlockKey(runID int64, upTo KeyEntry) []byte {
	key := be.AppendUint64(make([]byte, 0, 20), uint64(runID))
	return be.AppendUint64(be.AppendUint32(key, upTo.Hash), uint64(upTo.Offset))
}

func appendKeyEntry(dst []byte, e KeyEntry) []byte {
	return be.AppendUint64(be.AppendUint32(be.AppendUint32(dst, e.Hash), e.Topic), uint64(e.Offset))
}

func parseKeyEntry(b []byte) KeyEntry {
	return KeyEntry{be.Uint32(b), be.Uint32(b[4:]), int64(be.Uint64(b[8:]))}
}

// PutKeys extends a run that ends at the place after, with sorted entries, to the place upTo.
func (b *Batch) PutKeys(runID int64, after KeyEntry, entries []KeyEntry, upTo KeyEntry) {
	for {
		n, end := len(entries), upTo
		if n > KeyBlockEntries {
			n, end = KeyBlockEntries, entries[KeyBlockEntries-1]
		}
		payload := appendKeyEntry(make([]byte, 0, (n+1)*KeyEntrySize+4), after)
		for _, e := range entries[:n] {
			payload = appendKeyEntry(payload, e)
		}
		b.put(tableKeys, keyBlockKey(runID, end), payload)
		after, entries = end, entries[n:]
		if len(entries) == 0 {
			return
		}
	}
}

// DeleteKeys deletes at most max of a run's blocks that end by a place, and returns how many.
func (b *Batch) DeleteKeys(runID int64, upTo KeyEntry, max int) (deleted int) {
	last := keyBlockKey(runID, upTo)
	for key := range b.scan(tableKeys, numberKey(runID), 8) {
		if deleted == max || bytes.Compare(key, last) > 0 {
			break
		}
		b.delete(tableKeys, slices.Clone(key))
		deleted++
	}
	return deleted
}

// KeyReader reads a run in order.
type KeyReader struct {
	snapshot *Snapshot
	runID    int64
	rest     []byte   // It is what is left of the current block.
	end      KeyEntry // The current block ends here.
	last     KeyEntry // The run ends here.
}

// KeysAfter returns a reader of a run's entries after a place.
func (s *Snapshot) KeysAfter(run KeyRun, place KeyEntry) *KeyReader {
	r := &KeyReader{snapshot: s, runID: run.ID, end: place, last: RunEnd}
	if run.Status == RunBuilding {
		r.last = run.BuiltTo
	}
	if r.load() {
		for len(r.rest) > 0 && !place.Less(parseKeyEntry(r.rest)) {
			r.rest = r.rest[KeyEntrySize:]
		}
	}
	return r
}

// Next returns the next entry, or RunEnd.
func (r *KeyReader) Next() KeyEntry {
	for len(r.rest) == 0 {
		if !r.load() {
			return RunEnd
		}
	}
	e := parseKeyEntry(r.rest)
	r.rest = r.rest[KeyEntrySize:]
	return e
}

func (r *KeyReader) load() bool {
	if !r.end.Less(r.last) {
		return false
	}
	for key, payload := range r.snapshot.scan(tableKeys, keyBlockKey(r.runID, KeyEntry{Hash: r.end.Hash, Offset: r.end.Offset + 1}), 8) {
		end := KeyEntry{Hash: be.Uint32(key[8:]), Offset: int64(be.Uint64(key[12:]))}
		if r.end.Less(parseKeyEntry(payload)) || !r.end.Less(end) {
			break
		}
		r.rest, r.end = payload[KeyEntrySize:], end
		return true
	}
	Corrupt("key run %d has no block for hash %08x", r.runID, r.end.Hash)
	return false
}

// IsInputOf reports whether another run is being built from this one.
func (r KeyRun) IsInputOf(merged KeyRun) bool {
	return r.Status == RunLive && merged.Status == RunBuilding && merged.From <= r.From && r.To <= merged.To
}

// KeyHits yields the offsets, from want's on and in order, that the runs have under want's hash and topic.
func (s *Snapshot) KeyHits(want KeyEntry) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		var building KeyRun // It is listed before its inputs.
		for _, run := range s.Runs() {
			after := KeyEntry{Hash: want.Hash, Offset: want.Offset - 1}
			switch {
			case run.Status == RunRetired || run.To <= want.Offset:
				continue
			case run.Status == RunBuilding:
				building = run
			case run.IsInputOf(building) && after.Less(building.BuiltTo):
				after = building.BuiltTo
			}
			r := s.KeysAfter(run, after)
			for e := r.Next(); e.Hash == want.Hash && e != RunEnd; e = r.Next() {
				if e.Matches(want) && !yield(e.Offset) {
					return
				}
			}
		}
	}
}
