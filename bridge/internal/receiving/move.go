package receiving

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mq/mq"
	"github.com/mq/mq/bridge/internal/cluster"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/remote"
)

const (
	movesAtOnce = 32
	// A save begins no more copies after moveTime, so that a flood of failures does not delay its offsets and note.
	moveTime = 500 * time.Millisecond
)

// moveLocked has a save copy a message to the retry topic, or if it is given up to the dead letters.
func (h *holding) moveLocked(msg *message) {
	h.moves = append(h.moves, msg)
	h.changed()
}

// moveSome copies messages that wait for that, and finishes each. The note covers those that are left.
func (h *holding) moveSome(ctx context.Context) error {
	m := h.member
	for began := time.Now(); time.Since(began) < moveTime; {
		m.mu.Lock()
		n := min(len(h.moves), movesAtOnce)
		some := slices.Clone(h.moves[:n])
		h.moves = slices.Delete(h.moves, 0, n)
		m.mu.Unlock()
		var moving errgroup.Group
		for _, msg := range some {
			moving.Go(func() error { return h.afterMove(msg, h.move(ctx, msg)) })
		}
		if err := moving.Wait(); err != nil || n == 0 {
			return err
		}
	}
	return nil
}

// afterMove acts on the outcome of a copy. A retry that cannot be copied is delivered from memory when it is due.
func (h *holding) afterMove(msg *message, err error) error {
	h.member.mu.Lock()
	defer h.member.mu.Unlock()
	switch {
	case err == nil:
		h.withdrawLocked(msg)
		h.finishLocked(msg)
		return nil
	case msg.row.Status != remote.GivenUp && time.Until(time.UnixMilli(msg.row.Due)) < longestHold:
		h.holdLocked(msg)
		h.member.news.Wake()
	default:
		h.moves = append(h.moves, msg)
	}
	return fmt.Errorf("storing a retry or a dead letter: %w", err)
}

// move counts a copy that the broker could not flush or replicate as stored, since another would be no safer.
func (h *holding) move(ctx context.Context, msg *message) (err error) {
	client, retries, r := h.member.client, h.lanes[retryLane].from, msg.record
	id := cmp.Or(r.Property(record.PropID), record.OffsetID(r.StoreHost, r.CommitLogOffset))
	if h.member.opts.Broadcast {
		h.outage.Log.Warn("bridge: a Broadcast consumer has given up a message", "id", id, "error", msg.row.Cause)
		return nil
	}
	r.ReconsumeTimes = int32(msg.row.Attempts)
	r.SetProperty(record.PropID, id)
	r.SetProperty(record.PropOrigin, h.source.Topic)
	r.SetProperty(record.PropOriginID, cmp.Or(r.Property(record.PropOriginID), record.OffsetID(r.StoreHost, r.CommitLogOffset)))
	r.SetProperty(record.PropLastError, msg.row.Cause)
	if msg.row.Status == remote.GivenUp {
		_, err = client.SendDead(ctx, retries, r)
		return err
	}
	r.SetProperty(cluster.PropRetry, fmt.Sprint(h.source.ID, msg.row.MaxBatch))
	r.SetProperty(record.PropDueAt, strconv.FormatInt(msg.row.Due, 10))
	if level := levelWithin(time.Until(time.UnixMilli(msg.row.Due))); level > 0 {
		r.SetProperty(record.PropDelayLevel, strconv.Itoa(level))
	}
	_, err = client.Send(ctx, retries, r)
	return err
}

// levelWithin returns the longest of RocketMQ's delay levels that ends within a wait, or just after it.
// Unlike timers, levels work at every broker. It is 0 if there is none.
func levelWithin(wait time.Duration) int {
	const levels, slack = 18, 100 * time.Millisecond
	level := levels
	for level > 0 && mq.DelayLevel(level)-slack > wait {
		level--
	}
	return level
}
