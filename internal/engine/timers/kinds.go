package timers

import (
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/engine/space"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/record"
)

// Kinds returns the kinds of timer that every store has.
func Kinds(log *topics.Log, groups *delivery.Groups, dedupWindow time.Duration) []Kind {
	return []Kind{senders, {
		// Members skip expired messages by themselves, so these timers may fire a little late.
		Owners: []Owner{{ID: store.Expiries, Wall: true}}, Pause: 50 * time.Millisecond, Frees: true,
		Fire: func(b *commit.Batch, t store.Timer) bool { return expire(log.In(b), groups, t) },
	}, {
		// A commit forgets as many dedup keys as its sends can add, so that no traffic outruns this kind.
		Owners: []Owner{{ID: store.DedupKeys}}, After: dedupWindow, Pause: min(dedupWindow/16, time.Second), PerCommit: 4 * commit.JobRows, Frees: true,
		Fire: forgetDedupKey,
	}, {
		Owners: []Owner{{ID: store.Forgetting}}, After: topics.RememberFor, Pause: time.Second, PerCommit: 64, Frees: true,
		Fire: func(b *commit.Batch, t store.Timer) bool { return store.Forget(b.Batch, t) },
	}, {
		Owners: []Owner{{ID: store.WallDelays, Wall: true}, {ID: store.SteadyDelays}},
		Fire:   func(b *commit.Batch, t store.Timer) bool { return release(log.In(b), t) },
	}}
}

// expire takes a message out of its topic. While a handler has it, the timer stays,
// set to clock.Never, and package delivery makes it due again when the handler has answered.
func expire(tx *topics.Tx, groups *delivery.Groups, timer store.Timer) bool {
	tx.DeleteTimer(timer)
	t, counted := tx.ByID(timer.Data[0]), timer.Data[1] != 0
	if t == nil {
		return true
	}
	inTopic := tx.IsIn(t, timer.Offset)
	unfinished, inFlight := groups.Expire(tx.Batch, t, timer.Offset, tx.Record(timer.Offset), inTopic)
	if unfinished && !counted {
		tx.CountExpired(t)
	}
	if inTopic {
		tx.Remove(t, timer.Offset)
	}
	if inFlight {
		tx.PutTimer(store.ExpiryTimer(clock.Never, t.ID(), timer.Offset, counted || unfinished))
	}
	return true
}

func forgetDedupKey(b *commit.Batch, timer store.Timer) bool {
	b.DeleteTimer(timer)
	b.DeleteFirstSend(timer)
	return true
}

// release moves a delayed message into its topic.
func release(tx *topics.Tx, timer store.Timer) bool {
	w, ok := tx.WaitAt(timer.Offset)
	if !ok {
		store.Corrupt("the due index names log offset %d, where nothing waits", timer.Offset)
	}
	if tx.IsBusy() || !tx.Fits(space.Freeing, len(tx.Record(w.Offset))) {
		return false
	}
	released, ok := tx.EndWait(w)
	if !ok {
		return true
	}
	tx.AppendCopy(&released)
	tx.PassUniqueKey(w, &released)
	// A message from Log.Append has no id that leads to it, so its sender asks for it by the offset at which it waited.
	if w.Owner == store.WallDelays && !record.EndsIn(released.Indexed.ID, w.Offset) {
		tx.PutFired(store.Fired{Offset: w.Offset, Copy: released.Result.LogOffset, TopicID: w.TopicID})
	}
	return true
}
