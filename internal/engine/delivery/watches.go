package delivery

import (
	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
)

// watch is a caller who waits for a message to end. It is woken when the message may have ended or moved, and then looks again.
type watch struct {
	reader // Its subscription is nil while the topic has no group.
	topic  *topics.Topic
	// These say where the message is.
	offset, queueOffset int64
	queue               int32
	// unread says that a cursor or the floor may pass the message, which ends it without a word to the ledger.
	unread bool
	news   clock.Signal
}

// watches has them by log offset. The mutex guards it.
type watches struct {
	byOffset map[int64]map[*watch]struct{}
}

// followLocked moves a watch to a message, and returns its next news.
func (ws *watches) followLocked(w *watch, t *topics.Topic, r reader, m *topics.Found) <-chan struct{} {
	ws.removeLocked(w)
	*w = watch{reader: r, topic: t, offset: m.Offset}
	if m.Record != nil {
		w.queue, w.queueOffset = m.Record.QueueID(), m.Record.QueueOffset()
	}
	w.unread = !m.Waits && w.isUnreadLocked()
	if ws.byOffset == nil {
		ws.byOffset = map[int64]map[*watch]struct{}{}
	}
	if ws.byOffset[w.offset] == nil {
		ws.byOffset[w.offset] = map[*watch]struct{}{}
	}
	ws.byOffset[w.offset][w] = struct{}{}
	return w.news.Wait()
}

func (w *watch) isUnreadLocked() bool {
	if w.source == store.FromTopic && w.offset < w.topic.State().Floor {
		return false
	}
	return w.subscription == nil || w.isAheadLocked(w.offset, w.queue, w.queueOffset)
}

func (ws *watches) removeLocked(w *watch) {
	delete(ws.byOffset[w.offset], w)
	if len(ws.byOffset[w.offset]) == 0 {
		delete(ws.byOffset, w.offset)
	}
	if len(ws.byOffset) == 0 {
		ws.byOffset = nil // A map keeps the memory of its largest size.
	}
}

func (ws *watches) isEmptyLocked() bool { return ws.byOffset == nil }

func (ws *watches) wakeLocked(offset int64) {
	if !ws.isEmptyLocked() {
		for w := range ws.byOffset[offset] {
			w.news.Wake()
		}
	}
}

func (ws *watches) wakeAllLocked() {
	for offset := range ws.byOffset {
		ws.wakeLocked(offset)
	}
}

// publishLocked follows a commit, which has taken some messages out of their topics or waits, and may have changed groups.
func (ws *watches) publishLocked(departed []int64, regrouped bool) {
	if ws.isEmptyLocked() {
		return
	}
	for _, offset := range departed {
		ws.wakeLocked(offset)
	}
	for _, some := range ws.byOffset {
		for w := range some {
			if regrouped || w.unread && !w.isUnreadLocked() {
				w.news.Wake()
			}
		}
	}
}
