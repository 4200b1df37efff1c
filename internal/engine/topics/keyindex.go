package topics

import (
	"bytes"
	"math"
	"slices"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/record"
)

// The key index maps a hash of topic and key to log offsets. Each checkpoint
// writes one sorted run. mergeFanIn runs of a level are merged into one of the
// next, and a mostly dead run is rewritten alone. Merges advance at the pace of
// writes, and resume after a restart. They delete their inputs as they go, so
// that they need no room for a copy.
const mergeFanIn = 8

const fnv32Start = 2166136261

// fnv32 is FNV-1a. hash/fnv would allocate for each key.
func fnv32(hash uint32, key []byte) uint32 {
	for _, b := range key {
		hash = (hash ^ uint32(b)) * 16777619
	}
	return hash
}

func keyEntryOf(topicID int64, key []byte, offset int64) store.KeyEntry {
	return store.KeyEntry{Hash: fnv32(fnv32Start+uint32(topicID), key), Topic: uint32(topicID), Offset: offset}
}

// AppendKeyEntries indexes a record. An id that ends in the record's offset needs no entry.
func AppendKeyEntries(entries []store.KeyEntry, topicID, offset int64, indexed record.Indexed[[]byte]) []store.KeyEntry {
	if len(indexed.ID) > 0 && !record.EndsIn(indexed.ID, offset) {
		entries = append(entries, keyEntryOf(topicID, indexed.ID, offset))
	}
	if len(indexed.UniqueKey) > 0 {
		entries = append(entries, keyEntryOf(topicID, indexed.UniqueKey, offset))
	}
	for keys := indexed.Keys; len(keys) > 0; {
		var key []byte
		key, keys, _ = bytes.Cut(keys, []byte{' '})
		if len(key) > 0 {
			entries = append(entries, keyEntryOf(topicID, key, offset))
		}
	}
	return entries
}

// appendDelayEntries indexes a delay under the topic that it waits for. A name leads to it from its id.
func appendDelayEntries(entries []store.KeyEntry, topicID, offset int64, indexed record.Indexed[[]byte]) []store.KeyEntry {
	indexed.ID = nil
	all := AppendKeyEntries(entries, topicID, offset, indexed)
	for i := len(entries); i < len(all); i++ {
		all[i].Topic |= store.OfDelay
	}
	return all
}

// KeyCandidates returns the first max offsets, or all if that is negative, from want's on, that have want's hash.
func (v *Views) KeyCandidates(want store.KeyEntry, max int) (offsets []int64) {
	h := &v.head
	for offset := range v.KeyHits(want) {
		if offset >= h.Indexed { // The snapshot is newer than the head.
			break
		}
		offsets = append(offsets, offset)
		if len(offsets) == max {
			return offsets
		}
	}
	for _, e := range h.keys {
		if e.Matches(want) && e.Offset >= want.Offset {
			offsets = append(offsets, e.Offset)
			if len(offsets) == max {
				break
			}
		}
	}
	return offsets
}

func (tx *Tx) setRuns(runs []store.KeyRun) {
	tx.head.runs = runs
	tx.PutRuns(runs)
}

func (tx *Tx) writeKeyRun() {
	if len(tx.head.keys) == 0 {
		return
	}
	entries := slices.Compact(sortedByHash(tx.head.keys))
	run := store.KeyRun{ID: tx.NewID(), From: tx.Head.Indexed, To: tx.Head.End, Weight: int64(len(entries)), Entries: int64(len(entries))}
	tx.PutKeys(run.ID, store.RunStart, entries, store.RunEnd)
	tx.setRuns(append(slices.Clone(tx.head.runs), run))
}

// sortedByHash returns a sorted copy of entries that are in log order, which it keeps within a hash.
func sortedByHash(entries []store.KeyEntry) []store.KeyEntry {
	places, sorted := make([]uint64, len(entries)), make([]store.KeyEntry, len(entries))
	for i, e := range entries {
		places[i] = uint64(e.Hash)<<32 | uint64(i)
	}
	slices.Sort(places)
	for i, place := range places {
		sorted[i] = entries[uint32(place)]
	}
	return sorted
}

// KeyEntriesOf returns how many entries a stored record has in the key index.
func KeyEntriesOf(r record.Record) int64 {
	indexed := record.IndexedIn(r.Properties())
	var few [4]store.KeyEntry
	switch string(r.Topic()) {
	case record.HalfTopic:
		return 0
	case record.ScheduleTopic:
		return int64(len(appendDelayEntries(few[:0], 0, r.LogOffset(), indexed)))
	}
	return int64(len(AppendKeyEntries(few[:0], 0, r.LogOffset(), indexed)))
}

// DeadKeys is how many entries of the run that covers a log offset were for deleted records.
type DeadKeys struct{ Offset, Count int64 }

// AppendDeadKeys counts the entries of some deleted records, which are in log order.
func (v *Views) AppendDeadKeys(list []DeadKeys, dead []record.Record) []DeadKeys {
	return appendDeadKeys(list, v.head.runs, dead)
}

// AppendDeadKeys is Views.AppendDeadKeys for the writer.
func (tx *Tx) AppendDeadKeys(list []DeadKeys, dead []record.Record) []DeadKeys {
	return appendDeadKeys(list, tx.head.runs, dead)
}

// appendDeadKeys makes one item for each run, since a chunk of survivors may span several.
func appendDeadKeys(list []DeadKeys, runs []store.KeyRun, dead []record.Record) []DeadKeys {
	for _, run := range runs {
		keys := DeadKeys{}
		for ; run.Status == store.RunLive && len(dead) > 0 && dead[0].LogOffset() < run.To; dead = dead[1:] {
			keys = DeadKeys{dead[0].LogOffset(), keys.Count + KeyEntriesOf(dead[0])}
		}
		if keys.Count > 0 {
			list = append(list, keys)
		}
	}
	return list
}

// NoteDeadKeys counts dead entries against the runs that cover them.
func (tx *Tx) NoteDeadKeys(dead []DeadKeys) {
	if len(dead) == 0 {
		return
	}
	runs := slices.Clone(tx.head.runs)
	for i := range runs {
		for _, keys := range dead {
			if r := &runs[i]; r.From <= keys.Offset && keys.Offset < r.To {
				r.Dead += keys.Count
			}
		}
	}
	tx.setRuns(runs)
}

// runCost is what a step of merging costs besides its entries.
const runCost = store.KeyBlockEntries

// MergeKeys advances the merges by what the writes since its last call have paid for, or by a large step if room is wanted now.
func (tx *Tx) MergeKeys() {
	const largeStep = 128 << 10
	l, runs := tx.log, len(tx.head.runs)
	if tx.Purpose == commit.Reclaiming {
		l.mergeCredit += largeStep
	}
	l.mergeCredit += (4 + runs/2) * max(int(tx.Unfolded()/200), l.keysAdded+tx.keyEntries)
	l.keysAdded, tx.keyEntries = 0, 0
	if runs > len(l.head.runs) { // However small a new run is, it pays for its own merging.
		l.mergeCredit += 4 * runCost
	}
	if l.mergeCredit >= 16*store.KeyBlockEntries { // Small commits save up for a step that fills its blocks.
		tx.Progress = tx.merge(l.mergeCredit) || tx.Progress
		l.mergeCredit = 0
	}
}

// merge merges about budget entries, and reports whether there was such work.
func (tx *Tx) merge(budget int) (worked bool) {
	for budget > 0 && (!worked || tx.HasRoom()) {
		spent := tx.mergeStep(int(min(int64(budget), tx.log.store.Spare()/store.KeyEntrySize/2)))
		if spent == 0 {
			break
		}
		budget, worked = budget-spent, true
	}
	return worked
}

// mergeStep works on one run: it deletes some of a retired one, or else builds
// some of the next. It returns how much of the budget that took.
func (tx *Tx) mergeStep(budget int) (spent int) {
	runs := slices.Clone(tx.head.runs)
	withStatus := func(status store.RunStatus) int {
		return slices.IndexFunc(runs, func(r store.KeyRun) bool { return r.Status == status })
	}
	if i := withStatus(store.RunRetired); i >= 0 {
		const blockCost = store.KeyBlockEntries / 4 // Deleting is far cheaper than merging.
		blocks := 1 + budget/blockCost
		deleted := tx.DeleteKeys(runs[i].ID, store.RunEnd, blocks)
		if deleted < blocks {
			tx.setRuns(slices.Delete(runs, i, i+1))
		}
		return runCost + deleted*blockCost
	}
	i := withStatus(store.RunBuilding)
	if i < 0 {
		var merged store.KeyRun
		i, merged = planMerge(runs, tx.Purpose == commit.Reclaiming)
		if i < 0 {
			return 0
		}
		merged.ID = tx.NewID()
		runs = slices.Insert(runs, i, merged)
	}
	spent = tx.advanceMerge(runs, &runs[i], budget)
	tx.setRuns(runs)
	return runCost + spent
}

// planMerge returns the next run to build and the index of its first input, or -1. All runs are live.
func planMerge(runs []store.KeyRun, roomIsShort bool) (int, store.KeyRun) {
	share := int64(2)
	if roomIsShort {
		share = 4
	}
	for i, first := range runs {
		inputs, level := runs[i:i+1], first.Level
		if last := i + mergeFanIn - 1; last < len(runs) && runs[last].Level == level {
			inputs, level = runs[i:last+1], level+1
		} else if share*first.Dead <= first.Weight {
			continue
		}
		merged := store.KeyRun{Status: store.RunBuilding, Level: level, From: first.From, To: inputs[len(inputs)-1].To, BuiltTo: store.RunStart}
		return i, merged
	}
	return -1, store.KeyRun{}
}

// needsEntry reports whether an entry of a topic may still be asked for. Offsets come in no order here, so it
// does not use Rule.Keeps, which would pass again and again over all the removals that the sweeper has just deleted.
func (tx *Tx) needsEntry(rule Rule, e store.KeyEntry) bool {
	if rule.State == nil {
		return false
	} else if e.Topic&store.OfDelay != 0 {
		return rule.Tally.Delayed > 0 && tx.Contains(store.Waits, e.Offset)
	}
	isRemoved := func() bool { return tx.Contains(store.RemovedFrom(rule.ID), e.Offset) || tx.InGap(rule.ID, e.Offset) }
	if e.Offset >= rule.Floor && (!rule.HasRemovals() || !isRemoved()) || rule.HasRow(tx.Snapshot, e.Offset) {
		return true
	}
	// Remains have names in their place. An entry kept for a deleted record would never be counted as dead again.
	return rule.Remembers(e.Offset, tx.Head.Time) && store.HasRecord(tx.Snapshot, e.Offset)
}

// advanceMerge returns how many entries it has read.
func (tx *Tx) advanceMerge(runs []store.KeyRun, merged *store.KeyRun, budget int) (read int) {
	var readers []*store.KeyReader
	var heads []store.KeyEntry
	entries := 0
	for i := range runs {
		if runs[i].IsInputOf(*merged) {
			r := tx.KeysAfter(runs[i], merged.BuiltTo)
			readers, heads = append(readers, r), append(heads, r.Next())
			entries += int(min(runs[i].Entries, int64(budget)))
		}
	}
	kept, end := make([]store.KeyEntry, 0, min(budget, entries)), merged.BuiltTo
	var rule Rule
	for ; read < budget && end != store.RunEnd; read++ {
		least := 0
		for i := range heads {
			if heads[i].Less(heads[least]) {
				least = i
			}
		}
		end, heads[least] = heads[least], readers[least].Next()
		if id := int64(end.Topic &^ store.OfDelay); rule.State == nil || rule.ID != id {
			rule = Rule{}
			if t := tx.ByID(id); t != nil {
				rule = tx.rule(t)
			}
		}
		if tx.needsEntry(rule, end) {
			kept = append(kept, end)
		}
	}
	tx.PutKeys(merged.ID, merged.BuiltTo, kept, end)
	merged.BuiltTo, merged.Entries = end, merged.Entries+int64(len(kept))
	merged.Weight = merged.Entries
	for i := range runs {
		if !runs[i].IsInputOf(*merged) {
			continue
		}
		tx.DeleteKeys(runs[i].ID, end, math.MaxInt)
		if end == store.RunEnd {
			runs[i].Status = store.RunRetired
		}
	}
	if end != store.RunEnd {
		return read
	}
	merged.Status = store.RunLive
	if merged.Entries == 0 {
		merged.Status = store.RunRetired
	}
	return read
}
