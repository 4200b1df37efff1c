package reclaim

import (
	"slices"

	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/record"
)

// A chunk is rewritten when one part in deadShare is dead, or one in
// leastDeadShare when room is wanted now and there is no other.
const deadShare, leastDeadShare = 4, 64

// verdict is a chunk's records, sorted into those that are kept and the others.
type verdict struct {
	survivors, dead []record.Record
	size, deadBytes int
	held            int  // so many survivors were looked up, since they lie below their topics' floors
	whole           bool // its size is that of its records, all of them intact
	damaged         bool
}

// isWorthRewriting reports whether one part in share of the chunk is dead. A
// damaged record goes with the last of its neighbours, and not before.
func (v *verdict) isWorthRewriting(share int) bool {
	return v.whole && int64(v.deadBytes)*int64(share) >= int64(v.size) || v.damaged && len(v.survivors) == 0
}

func judge(s *store.Snapshot, chunk *store.Chunk, ruleFor func(topic string) topics.Rule) (v verdict) {
	var liveBytes int
	var topic string
	var rule topics.Rule
	own := *chunk // A write may replace the snapshot's.
	for offset, r := range own.Records() {
		if r == nil {
			v.damaged = true
			continue
		}
		if name := r.Topic(); string(name) != topic {
			topic = string(name)
			rule = ruleFor(topic)
		}
		if topics.IsKept(s, topic, rule, offset) {
			v.survivors, liveBytes = append(v.survivors, r), liveBytes+len(r)
			if rule.State != nil && offset < rule.Floor {
				v.held++
			}
		} else {
			v.dead, v.deadBytes = append(v.dead, r), v.deadBytes+len(r)+store.RecordOverhead
		}
	}
	v.size = own.Size()
	v.whole = store.SizeFor(len(v.survivors), liveBytes)+v.deadBytes == v.size
	return v
}

// Filter leaves dead records out of a copy of the store, beside the writer. The zero value has left out none.
type Filter struct {
	// DeadKeys is the entries of the key index that were for those records.
	DeadKeys []topics.DeadKeys
	// Remains is those of the records whose messages are remembered.
	Remains store.RemainsList
}

// In returns the filter for the chunks of one moment.
func (f *Filter) In(all *topics.Views) store.ChunkFilter {
	filters := delivery.NewPastFilters(all.Snapshot)
	return func(chunk *store.Chunk) ([]record.Record, bool) {
		if chunk.Key >= all.Head().Indexed { // Open replays that part of the log, so it can have no gaps.
			return nil, false
		}
		v := judge(all.Snapshot, chunk, all.RuleFor)
		// Only the sweeper deletes the rows that go with a record, and it finds them by the record.
		now, ruleOf := all.Head().Time, func(r record.Record) topics.Rule { return all.RuleFor(string(r.Topic())) }
		hasRows := func(r record.Record) bool { return topics.MayHaveRows(all.Snapshot, ruleOf(r).State, r, now) }
		if !v.isWorthRewriting(deadShare) || slices.ContainsFunc(v.dead, hasRows) {
			return nil, false
		}
		f.DeadKeys = all.AppendDeadKeys(f.DeadKeys, v.dead)
		for _, r := range v.dead {
			ruleOf(r).AddRemains(&f.Remains, r, filters, now)
		}
		return v.survivors, true
	}
}
