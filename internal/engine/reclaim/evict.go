package reclaim

import (
	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
)

// Evict gives up, before their time, what has been consumed and then what has not.
type Evict struct {
	Log    *topics.Log
	Groups *delivery.Groups
}

// HasHistory reports whether some topic has consumed messages, or some deleted ones are remembered.
func (e Evict) HasHistory() bool {
	has := len(e.withHistory()) > 0
	// The next commit meets any error again, and reports it.
	_ = e.Log.Read(func(s *store.Snapshot) { has = has || s.FirstDue(store.Forgetting, 0) != clock.Never })
	return has
}

// Measure returns the bytes of the topics' messages, and stops once it has enough. A census
// only estimates them, and is far off where a few retries are unlike the rest of their topic.
func (e Evict) Measure(enough int64) (bytes int64) {
	// The next commit meets any error again, and reports it.
	_ = e.Log.ReadAll(func(all *topics.Views) {
		for _, v := range all.ByName {
			for offset := range v.Kept(0) {
				if r := v.Record(offset); r != nil {
					bytes += topics.IndexedSize(r)
				}
				if bytes >= enough {
					return
				}
			}
		}
	})
	return bytes
}

// Remains forgets about a stretch of the oldest deleted messages that are remembered, and reports whether it has found any.
// It does nothing while the rows of all history take no more than spare bytes.
func (Evict) Remains(b *commit.Batch, stretch, spare int64) bool {
	const atOnce = 32
	if b.FirstDue(store.Forgetting, 0) == clock.Never || spare > 0 && b.StateSizes().History <= spare {
		return false
	}
	start, seen := b.Mark(), 0
	for timer := range b.Timers(store.Forgetting, 0) {
		seen++
		if !store.Forget(b.Batch, timer) || seen == atOnce || !b.HasRoom() || -b.GrowthSince(start) >= stretch {
			break
		}
	}
	return true
}

// withHistory returns each topic that has consumed messages, with where they end.
func (e Evict) withHistory() map[*topics.Topic]int64 {
	ends := map[*topics.Topic]int64{}
	for t := range e.Log.All() {
		if finished := e.Groups.Finished(t, t.State()); t.State().Floor < finished {
			ends[t] = finished
		}
	}
	return ends
}

// History gives up the oldest stretch of consumed messages, and reports whether there was any.
func (e Evict) History(b *commit.Batch, stretch int64) bool {
	e.Groups.PlaceCursors(b)
	tx, ends, oldest := e.Log.In(b), e.withHistory(), int64(topics.NoOffset)
	for t := range ends {
		oldest = min(oldest, tx.View(t).First(0))
	}
	for t, end := range ends {
		tx.RaiseFloor(t, min(oldest+stretch, end))
	}
	return len(ends) > 0
}

// Messages drops the oldest stretch of messages, and reports whether there was any.
func (e Evict) Messages(b *commit.Batch, stretch int64) bool {
	tx, oldest := e.Log.In(b), int64(topics.NoOffset)
	var candidates []*topics.Topic
	for t := range e.Log.All() {
		if offset, ok := tx.View(t).FirstKept(0); ok {
			oldest, candidates = min(oldest, offset), append(candidates, t)
		}
	}
	// It steps past rows that cannot be dropped, because they are being committed.
	evicted := false
	for before := oldest; before < b.Head.End && !evicted; {
		before += stretch
		for _, t := range candidates {
			rows, _ := e.Groups.DropBefore(b, t, before)
			evicted = evicted || rows > 0 || tx.State(t).Floor > t.State().Floor
		}
	}
	return evicted
}
