package receiving

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/mq/mq/bridge/internal/cluster"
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
	moveErr := h.moveSome(ctx)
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
