package store

import "iter"

// Gap stands for a run of a topic's messages that were removed out of turn and whose records are gone, in place
// of their index entries and their rows in RemovedFrom. It lies between two blocks of the index, and the later
// block's counts include it. So for all counting, its messages are at the offset of the entry before it.
type Gap struct {
	After, Before int64 // the offsets of the entries on either side
	Count         int64
}

func gapsOf(topicID int64) Set { return Set{kindGap, topicID} }

// PutGap stores one.
func (b *Batch) PutGap(topicID int64, g Gap) {
	b.put(tableState, gapsOf(topicID).key(g.Before), ints(g.Before-g.After, g.Count))
}

// deleteGap deletes the one before an entry, if there is one.
func (b *Batch) deleteGap(topicID, before int64) {
	if b.Contains(gapsOf(topicID), before) {
		b.Remove(gapsOf(topicID), before)
	}
}

// Gaps yields those of a topic that end after an offset.
func (s *Snapshot) Gaps(topicID, offset int64) iter.Seq[Gap] {
	return func(yield func(Gap) bool) {
		for key, payload := range s.scan(tableState, gapsOf(topicID).key(offset+1), 9) {
			f, before := fields(payload), stateNumber(key, 1)
			if !yield(Gap{before - f.int(), before, f.int()}) {
				return
			}
		}
	}
}

// WasRemoved reports whether a topic's message is in RemovedFrom or in a Gap. It suits a caller that asks in log order.
func (s *Snapshot) WasRemoved(topicID, offset int64) bool {
	if s.Has(RemovedFrom(topicID), offset) {
		return true
	}
	if s.Next(gapsOf(topicID), offset) != never {
		for g := range s.Gaps(topicID, offset) {
			return g.After < offset
		}
	}
	return false
}
