package receiving

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/bridge/internal/cluster"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/remote"
)

// progress is a queue's numbers in the cluster.
type progress struct {
	offset, retryMark, noteMark int64
	// retryOffset is the group's offset in the retry topic. Only the cluster's tools, and new queues, go by it.
	retryOffset int64
}

var unknownProgress = progress{-1, -1, -1, -1}

// restore reads where the group is in the queue. Nothing else uses the holding yet.
func (h *holding) restore(ctx context.Context) error {
	m := h.member
	if m.opts.Broadcast {
		m.mu.Lock()
		defer m.mu.Unlock()
		h.lanes[topicLane].next = m.positions[h.positionKey()]
		return nil
	}
	offset, offsetErr := m.client.Offset(ctx, h.source)
	retryMark, retryErr := m.client.Mark(ctx, h.source, cluster.RetryCursor)
	noteMark, markErr := m.client.Mark(ctx, h.source, cluster.LatestNote)
	n, noteErr := h.readNote(ctx, noteMark)
	if err := cmp.Or(offsetErr, retryErr, markErr, noteErr); err != nil {
		return err
	}
	h.saved = progress{offset, retryMark, noteMark, 0}
	h.lanes[topicLane].next, h.lanes[retryLane].next = offset, max(retryMark-1, 0)
	for i := range h.lanes {
		if l := &h.lanes[i]; l.next >= n[i].From {
			l.known = n[i]
		} else { // The group has been moved back, to get the messages again.
			h.noteOwed = noteNow
		}
	}
	return nil
}

func (h *holding) positionKey() cluster.Queue {
	key := h.source
	key.Addr = ""
	return key
}

func (h *holding) hasUnsavedLocked() bool { return h.noteOwed != noteNever || len(h.moves) > 0 }

// save tells the cluster what has changed. A message that cannot be moved holds back only the offset.
func (h *holding) save(ctx context.Context, last bool) error {
	moveErr := h.moveAll(ctx)
	m := h.member
	m.mu.Lock()
	now, saved, owed := h.progressLocked(), h.saved, h.noteOwed
	if m.opts.Broadcast {
		m.positions[h.positionKey()], h.noteOwed = now.offset, noteNever
		m.mu.Unlock()
		return nil
	}
	var n *note
	notes := saved.noteMark < 0 || owed == noteNow || owed == noteSoon && (last || time.Since(h.notedAt) >= noteInterval)
	if notes {
		n, h.noteOwed, h.notedAt = h.noteLocked(), noteNever, time.Now()
	}
	m.mu.Unlock()

	// The offsets go first, since a note counts only for a group that has reached its beginning.
	err := h.saveOffsets(ctx, saved, now)
	if err == nil && notes {
		now.noteMark, err = h.writeNote(ctx, n)
	}
	if err == nil && now.noteMark != saved.noteMark {
		err = m.client.SetMark(ctx, h.source, cluster.LatestNote, now.noteMark)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil {
		h.noteOwed = max(h.noteOwed, owed)
		return fmt.Errorf("storing the group's place: %w", err)
	}
	h.saved = now
	return moveErr
}

func (h *holding) progressLocked() progress {
	retries := &h.lanes[retryLane]
	p := progress{h.lanes[topicLane].first(), retries.first() + 1, h.saved.noteMark, retries.first()}
	for q := range h.member.queuesLocked {
		if q.held != nil && q.held.lanes[retryLane].from == retries.from {
			p.retryOffset = min(p.retryOffset, q.held.lanes[retryLane].first())
		}
	}
	return p
}

func (h *holding) saveOffsets(ctx context.Context, saved, now progress) (err error) {
	client := h.member.client
	if now.offset != saved.offset {
		err = client.Commit(ctx, h.source, now.offset)
	}
	if err == nil && now.retryMark != saved.retryMark {
		err = client.SetMark(ctx, h.source, cluster.RetryCursor, now.retryMark)
	}
	if err == nil && now.retryOffset != saved.retryOffset {
		err = client.Commit(ctx, h.lanes[retryLane].from, now.retryOffset)
	}
	return err
}

// moveLocked has the next save copy a message to the retry topic, or if it is given up to the dead letters.
func (h *holding) moveLocked(msg *message) {
	h.moves = append(h.moves, msg)
	h.changed()
}

// moveAll copies the messages that wait for that, and finishes each. A retry that cannot be copied is delivered from memory when it is due.
func (h *holding) moveAll(ctx context.Context) (failure error) {
	m := h.member
	m.mu.Lock()
	moves := h.moves
	h.moves = nil
	m.mu.Unlock()
	var away error
	for _, msg := range moves {
		err := away
		if err == nil {
			err = h.move(ctx, msg)
		}
		if err != nil && !errors.As(err, new(*cluster.Refusal)) {
			away = err
		}
		m.mu.Lock()
		switch {
		case err == nil:
			h.withdrawLocked(msg)
			h.finishLocked(msg)
		case msg.row.Status != remote.GivenUp && time.Until(time.UnixMilli(msg.row.Due)) < longestHold:
			h.holdLocked(msg)
			m.news.Wake()
		default:
			h.moves = append(h.moves, msg)
		}
		if err != nil {
			h.touchLocked(msg, noteNow)
			failure = fmt.Errorf("storing a retry or a dead letter: %w", err)
		}
		m.mu.Unlock()
	}
	return failure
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
