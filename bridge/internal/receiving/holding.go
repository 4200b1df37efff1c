package receiving

import (
	"container/list"
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/bridge/internal/cluster"
	"github.com/mq/mq/bridge/internal/outage"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/remote"
)

const (
	// A lane reads ahead by at most aheadMessages, and the member's queues share aheadBytes.
	aheadMessages, aheadBytes = 1024, 32 << 20
	// A message that is due within longestHold waits in memory.
	longestHold = 5 * time.Second
)

// holding is what a member knows of a queue that it has locked. Member.mu guards it.
type holding struct {
	*queue
	state      *remote.State
	lanes      [2]lane
	messages   map[int64]*message // those in state, by their offset there
	lastOffset int64
	leased     int
	early      []*message // these have come before their time; sorted by that
	moves      []*message // these are to be copied to the retry topic or the dead letters
	lapses     *time.Timer

	saved    progress
	noteOwed noteUrgency
	notedAt  time.Time

	stop    context.CancelFunc
	pulling sync.WaitGroup
}

// These index holding.lanes.
const (
	topicLane = iota
	retryLane
)

// lane is where a queue's messages come from: the queue itself, or the retry topic.
type lane struct {
	from cluster.Queue
	next int64     // the offset to pull
	open list.List // the unfinished messages, by offset
	// known is what is to be noted, but for the messages in open. Its rows are an earlier owner's, not yet pulled.
	known laneNote
	// ahead and aheadBytes count the unfinished messages that are not leased.
	ahead, aheadBytes int
	behind            bool // a pull would bring more
	room              chan struct{}

	// Only the goroutine that pulls uses these.
	lastStored int64 // the store time of the record before next, or 0 if that is not known
	connection int   // the connection to the broker on which next is known to follow that record
}

// message is an unfinished message.
type message struct {
	lane   *lane
	place  *list.Element
	record mq.RawRecord
	// row is as of its last failure, or its arrival. Its Due is 0 unless it has had to wait.
	row    remote.Row
	keys   remote.Keys
	failed bool // row says more than the record does
}

var keySeed = maphash.MakeSeed()

func newHolding(q *queue) *holding {
	h := &holding{queue: q, state: remote.NewState(), messages: map[int64]*message{}}
	h.lanes[topicLane] = lane{from: q.source, behind: true, room: make(chan struct{}, 1)}
	h.lanes[retryLane] = lane{from: q.member.retriesAt(q.source), room: make(chan struct{}, 1)}
	h.lapses = time.AfterFunc(time.Hour, h.lapse)
	h.lapses.Stop()
	return h
}

// first returns the offset before which all is finished.
func (l *lane) first() int64 {
	if front := l.open.Front(); front != nil {
		return front.Value.(*message).record.QueueOffset
	}
	return l.next
}

// count adds a message to those that are read ahead, or with -1 takes it away.
func (l *lane) count(msg *message, n int) {
	l.ahead += n
	l.aheadBytes += n * (len(msg.record.Body) + len(msg.record.Properties))
	select {
	case l.room <- struct{}{}:
	default:
	}
}

func (h *holding) hasRoomLocked(l *lane) bool {
	queues := len(h.member.topics) * len(h.member.topics[h.topic].queues)
	return l.ahead == 0 || l.ahead < aheadMessages && l.aheadBytes < aheadBytes/queues
}

// isFetchingLocked reports whether more of the topic's messages are on their way.
func (h *holding) isFetchingLocked() bool {
	l := &h.lanes[topicLane]
	return l.behind && h.hasRoomLocked(l)
}

func (h *holding) startPulling() {
	ctx, stop := context.WithCancel(h.member.open)
	h.stop = stop
	h.pulling.Go(func() { h.pull(ctx, &h.lanes[topicLane]) })
	if !h.member.opts.Broadcast {
		h.pulling.Go(func() { h.pull(ctx, &h.lanes[retryLane]) })
	}
}

func (h *holding) stopPulling() {
	h.stop()
	h.pulling.Wait()
}

// pull reads ahead in a lane until ctx ends.
func (h *holding) pull(ctx context.Context, l *lane) {
	m, trouble := h.member, outage.Tracker{Log: h.outage.Log}
	for ctx.Err() == nil {
		m.mu.Lock()
		offset, hasRoom, wait := l.next, h.hasRoomLocked(l), !l.behind
		m.mu.Unlock()
		if !hasRoom {
			select {
			case <-l.room:
			case <-ctx.Done():
			}
			continue
		}
		pulled, err := h.fetch(ctx, l, offset, wait)
		if ctx.Err() != nil {
			return
		}
		m.mu.Lock()
		l.behind = err == nil && pulled.Next != offset && pulled.Next < pulled.End
		if err == nil {
			h.admitAllLocked(l, pulled)
		}
		m.news.Wake()
		m.mu.Unlock()
		switch {
		case err != nil:
			trouble.Note(fmt.Errorf("pulling %q from offset %d: %w", l.from.Topic, offset, err))
			outage.Pause(ctx, retryInterval)
			continue
		case offset > 0 && offset < pulled.First:
			trouble.Log.Warn("bridge: the broker has deleted messages that the group had not read", "of", l.from.Topic, "first", offset, "last", pulled.First-1)
		case pulled.Next == offset && wait:
			outage.Pause(ctx, outage.MinPause) // A broker may answer at once that it has nothing.
		}
		trouble.Note(nil)
	}
}

func (h *holding) admitAllLocked(l *lane, pulled cluster.Pulled) {
	if pulled.Next < l.next { // The broker has lost records, or the group was moved back, so later offsets mean nothing now.
		for l.open.Len() > 0 && l.open.Back().Value.(*message).record.QueueOffset >= pulled.Next {
			l.open.Remove(l.open.Back())
		}
		l.known.To, l.known.Open, h.noteOwed = min(l.known.To, pulled.Next), nil, noteNow
	}
	if pulled.Next != l.next {
		h.changed()
	}
	for _, r := range pulled.Records {
		h.admitLocked(l, r)
	}
	l.next = pulled.Next
}

// admitLocked takes a record in, unless it is finished or is not for this member.
func (h *holding) admitLocked(l *lane, r mq.RawRecord) {
	opts := &h.member.opts
	row, unfinished := l.known.take(r)
	if !unfinished {
		return
	}
	msg := &message{lane: l, record: r, row: remote.Row{Due: cluster.DueAt(r)}}
	if l == &h.lanes[retryLane] {
		var from int // What another kind of client has sent back counts as from queue 0.
		_, _ = fmt.Sscan(r.Property(cluster.PropRetry), &from, &msg.row.MaxBatch)
		if r.Property(record.PropOrigin) != h.source.Topic || from != h.source.ID {
			return
		}
		msg.row.Attempts, msg.row.Cause = int(min(max(r.ReconsumeTimes, 0), 1<<30)), r.Property(record.PropLastError)
		msg.record.Topic, msg.record.QueueID = h.source.Topic, int32(from)
	} else if tags, where := opts.Filter.Terms(); (len(tags) > 0 || where != "") && !opts.Filter.Matches(msg.encoded()) {
		return
	}
	msg.record.Properties = cluster.WithoutHistory(r.Properties)
	now := time.Now()
	if msg.hasExpired(now) && !row.GivenUp {
		return
	}
	if key := record.OrderKey(r.Properties); opts.Ordered && key != "" {
		msg.keys[remote.OrderLine] = max(maphash.String(keySeed, key), 1)
	}
	msg.place = l.open.PushBack(msg)
	l.count(msg, 1)
	if row.Failed {
		msg.row.Attempts, msg.row.Due, msg.row.MaxBatch, msg.failed = row.Attempts, row.Due, row.MaxBatch, true
	}
	h.enterDueLocked(now) // They go first, although no receiver has looked since their time came.
	switch wait := time.UnixMilli(msg.row.Due).Sub(now); {
	case row.GivenUp:
		msg.row.Status, msg.row.Cause = remote.GivenUp, row.Cause
		h.moveLocked(msg)
	case wait <= 0, msg.failed && h.waitsInPlace(msg):
		h.enterLocked(msg)
	case wait < longestHold, opts.Broadcast:
		h.holdLocked(msg)
	default:
		h.moveLocked(msg)
	}
}

// holdLocked has a message wait in memory. It takes its place among its key only when it is due, as in a store.
func (h *holding) holdLocked(msg *message) {
	i := sort.Search(len(h.early), func(i int) bool { return h.early[i].row.Due > msg.row.Due })
	h.early = slices.Insert(h.early, i, msg)
}

// enterDueLocked enters the messages that came early, and whose time has come.
func (h *holding) enterDueLocked(now time.Time) {
	for len(h.early) > 0 && h.early[0].row.Due <= now.UnixMilli() {
		h.enterLocked(h.early[0])
		h.early[0], h.early = nil, h.early[1:]
	}
}

// wakeLocked makes ready the messages whose wait has ended, and returns when the next does.
func (h *holding) wakeLocked(now time.Time) (next int64) {
	h.enterDueLocked(now)
	_ = h.state.Wake(&h.member.policy, now) // A State in memory does not fail.
	if len(h.early) > 0 {
		return min(h.state.NextReady(now), h.early[0].row.Due)
	}
	return h.state.NextReady(now)
}

// enterLocked makes a message one that can be leased.
func (h *holding) enterLocked(msg *message) {
	h.lastOffset++
	msg.row.Offset, h.messages[h.lastOffset] = h.lastOffset, msg
	row := msg.row
	if row.Due <= time.Now().UnixMilli() {
		row.Due = 0
	}
	_ = h.state.Readmit(row, msg.keys) // A State in memory does not fail.
}

// waitsInPlace reports whether a message that fails stays where it is, and is not copied to the retry topic.
// A copy would lose its place among its key, and a dead letter's would lose the topic that it came from.
func (h *holding) waitsInPlace(msg *message) bool {
	return msg.keys != remote.Keys{} || h.member.opts.Broadcast || record.IsDeadTopic(h.source.Topic)
}

// withdrawLocked takes a message out of the state, which passes its key on.
func (h *holding) withdrawLocked(msg *message) {
	if h.messages[msg.row.Offset] == msg {
		_, _ = h.state.End(msg.row.Offset, remote.Skipped) // A State in memory does not fail.
		delete(h.messages, msg.row.Offset)
	}
}

// finishLocked lets the group's offset pass a message that has left the state.
func (h *holding) finishLocked(msg *message) {
	l := msg.lane
	delete(h.messages, msg.row.Offset)
	l.open.Remove(msg.place)
	l.count(msg, -1)
	h.touchLocked(msg, noteSoon)
	h.member.news.Wake()
}

// encoded returns a copy of the message's record.
func (msg *message) encoded() record.Record {
	encoded, _ := msg.record.AppendBinary(nil) // It was decoded within the same limits.
	return encoded
}

// hasExpired is never true of a dead letter.
func (msg *message) hasExpired(at time.Time) bool {
	return !record.IsDeadTopic(msg.record.Topic) && record.Expiry(msg.record.Property(record.PropExpireAt)) <= at.UnixMilli()
}
