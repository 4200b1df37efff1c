package delivery

import (
	"maps"
	"slices"
	"sync"

	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/record"
)

// retryOrigins tells which topic each message of a retry topic came from, since a group's
// subscriptions share one. It reads each record once, when it is first asked about.
type retryOrigins struct {
	mu      sync.Mutex // Its holder starts no snapshot, so it may be taken inside one.
	byTopic map[int64]*origins
}

// origins is the offsets of one retry topic's records, up to end, by the topic that they came from.
type origins struct {
	end     int64
	offsets map[string][]int64
}

// between returns how many of a retry topic's messages from one offset up to another came from a topic, and the offset of the first.
func (r *retryOrigins) between(v *topics.View, origin string, from, to int64) (count, first int64) {
	from, to = max(from, v.Floor), min(to, v.End)
	if from >= to {
		return 0, topics.NoOffset
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	offsets := r.upToLocked(v, to).offsets[origin]
	start, _ := slices.BinarySearch(offsets, from)
	end, _ := slices.BinarySearch(offsets, to)
	offsets = offsets[start:end]
	count, first = int64(len(offsets)), topics.NoOffset
	if v.HasRemovals() {
		for removed := range v.Offsets(store.RemovedFrom(v.ID), from) {
			if removed >= to {
				break
			} else if _, found := slices.BinarySearch(offsets, removed); found {
				count--
			}
		}
	}
	if i := slices.IndexFunc(offsets, func(offset int64) bool { return !v.Removed(offset) }); i >= 0 {
		first = offsets[i]
	}
	return count, first
}

func (r *retryOrigins) upToLocked(v *topics.View, end int64) *origins {
	o := r.byTopic[v.ID]
	if o == nil {
		o = &origins{offsets: map[string][]int64{}}
		if r.byTopic == nil {
			r.byTopic = map[int64]*origins{}
		}
		r.byTopic[v.ID] = o
	}
	for e := range v.Entries(o.end) {
		if e.Offset >= end {
			break
		} else if rec := v.Record(e.Offset); rec != nil {
			origin := rec.Property(record.PropOrigin)
			o.offsets[origin] = append(o.offsets[origin], e.Offset)
		}
		o.end = e.Offset + 1
	}
	return o
}

// forgetOthers forgets what the topics no longer have.
func (r *retryOrigins) forgetOthers(all *topics.Views) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.byTopic) == 0 {
		return
	}
	kept := map[int64]*origins{}
	for _, v := range all.ByName {
		if o := r.byTopic[v.ID]; o != nil {
			kept[v.ID] = o
			for origin, offsets := range o.offsets {
				gone, _ := slices.BinarySearch(offsets, v.Floor)
				o.offsets[origin] = offsets[gone:]
			}
			maps.DeleteFunc(o.offsets, func(_ string, offsets []int64) bool { return len(offsets) == 0 })
		}
	}
	r.byTopic = kept
}
