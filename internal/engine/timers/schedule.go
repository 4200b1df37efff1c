package timers

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/record"
)

// dueDelay is a delay's place in time.
type dueDelay struct{ at, offset int64 }

func (a dueDelay) compare(b dueDelay) int {
	return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.offset, b.offset))
}

// Scheduled is a delay, as it will be in its topic but with the offsets at which it waits.
type Scheduled struct {
	Record record.Record
	Due    time.Time
}

// List yields a topic's delays in the order in which they end, from after a wall
// time and log offset on. Errors are as for topics.Log.Messages.
func List(ctx context.Context, log *topics.Log, now *clock.Clock, topic string, afterDue time.Time, afterOffset int64) iter.Seq2[Scheduled, error] {
	return func(yield func(Scheduled, error) bool) {
		from := dueDelay{clock.Ceil(afterDue), max(afterOffset, -1) + 1}
		var listed []dueDelay
		log.YieldPages(ctx, func(r record.Record, err error) bool {
			var item Scheduled
			if len(listed) > 0 {
				item.Due, listed = time.UnixMilli(listed[0].at), listed[1:]
			}
			if err == nil {
				item.Record = r.Released()
			}
			return yield(item, err)
		}, func(p *topics.Page) error {
			skew := now.Now().Skew.Milliseconds()
			return log.ReadTopic(topic, 0, func(_ *topics.Topic, v *topics.View) {
				found := firstScheduled(v, from, skew)
				for _, delay := range found {
					listed, from = append(listed, delay), dueDelay{delay.at, delay.offset + 1}
					if !p.Add(v.Record(delay.offset), delay.offset) {
						return
					}
				}
				p.More = len(found) == topics.ListingPage
			})
		})
	}
}

// DueAt returns the wall time at which the delay at a log offset ends, as List gives it, if there is such a delay.
func DueAt(log *topics.Log, now *clock.Clock, offset int64) (due time.Time, found bool) {
	_ = log.Read(func(s *store.Snapshot) { // The caller meets any error again as it reads the record.
		w, waits := s.WaitAt(offset)
		if w.Owner == store.SteadyDelays {
			w.Due -= now.Now().Skew.Milliseconds()
		}
		due, found = time.UnixMilli(w.Due), waits && !w.IsHalf()
	})
	return due, found
}

// firstScheduled returns a page of a topic's delays from one on, with their wall times.
func firstScheduled(v *topics.View, from dueDelay, skew int64) (found []dueDelay) {
	for owner, toWall := range map[int64]int64{store.WallDelays: 0, store.SteadyDelays: -skew} {
		limit := len(found) + topics.ListingPage
		for at, offset := range v.Scheduled(v.ID, owner, max(from.at-toWall, 0), from.offset) {
			if len(found) == limit {
				break
			}
			found = append(found, dueDelay{at + toWall, offset})
		}
	}
	slices.SortFunc(found, dueDelay.compare)
	return found[:min(len(found), topics.ListingPage)]
}
