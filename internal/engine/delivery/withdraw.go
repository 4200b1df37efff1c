package delivery

import (
	"log/slog"
	"slices"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/record"
)

// To withdraw a message is to abort or replace it. That takes two commits, and holds from the first:
//
//  1. The first takes the message out of its topic, and stores a store.Withdrawal. While it is under way, the
//     message is neither handed out nor acked, and if it fails nothing has changed.
//  2. Once it is stored, the message ends in each group's memory, and that is written behind like an answer.
//  3. The commit that stores those ends deletes the Withdrawal. If the process stops sooner, Open repeats step 2.

// withdrawals ends the messages that are aborted or replaced.
type withdrawals struct {
	groups *Groups
	// The writer changes staged under the mutex, and reads it without.
	staged  map[int64]*withdrawal // those of the commit under way, by log offset
	acks    Claims                // the acks that wait for its outcome; guarded by the mutex
	unsaved []store.Withdrawal    // the writer's: those between steps 2 and 3
}

type withdrawal struct {
	store.Withdrawal
	from []standing // the subscriptions for which it ends the message
}

// standing is how a subscription stood to a message when that was withdrawn.
type standing struct {
	reader
	why      group.Reason
	status   group.Status // Done if it had no row
	filtered bool         // it had yet to come to the message, which its filter rejects
}

func (w *withdrawal) ends(s *subscription) bool {
	return w != nil && slices.ContainsFunc(w.from, func(st standing) bool { return st.subscription == s })
}

// Withdraw implements topics.Groups. A topic without a group waits for its first one. A replacement needs
// some group that waits for the message and whose filter selects it.
func (ws *withdrawals) Withdraw(t *topics.Topic, m store.Withdrawal, r record.Record, notes *store.Notes) bool {
	g := ws.groups
	g.mu.Lock()
	defer g.mu.Unlock()
	from := ws.standingsLocked(t, m, r)
	isAbort := m.Reason == group.Aborted
	wantedLater := m.Waited || m.InTopic && len(g.readers[t]) == 0 && (isAbort || !t.IsPulled(m.Offset))
	if !wantedLater && !slices.ContainsFunc(from, func(st standing) bool { return isAbort || !st.filtered }) {
		return false
	}
	w := &withdrawal{m, from}
	if earlier := ws.staged[m.Offset]; earlier != nil { // It is being replaced, and a handler that was spared is now aborted.
		w.InTopic, w.from = earlier.InTopic, append(earlier.from, from...)
	} else if ws.staged == nil {
		ws.staged = map[int64]*withdrawal{}
	}
	ws.staged[m.Offset], g.repeated[m.Offset] = w, true
	for _, r := range g.readers[t] {
		if !w.ends(r.subscription) {
			notes.Spare(r.ledger.ID, r.ledger.Number)
		}
		if r.state.Len() > 0 {
			r.markUnsavedLocked() // Its row must be stored, to keep its record.
		}
	}
	return true
}

// standingsLocked returns the subscriptions for which a withdrawal ends its message. A replacement spares those that are running it. r may be nil.
func (ws *withdrawals) standingsLocked(t *topics.Topic, m store.Withdrawal, r record.Record) (from []standing) {
	for reader := range ws.groups.subscriptionsOf(t) {
		status, err := reader.state.Status(m.Offset)
		store.Check(err)
		st, running := standing{reader: reader, why: m.Reason, status: status}, false
		switch {
		case status == group.Settled, ws.staged[m.Offset].ends(reader.subscription):
			continue
		case reader.source == store.FromRetries && status == group.Done && m.Origin != reader.topic().Name():
			continue
		case status != group.Done:
			running = status == group.Leased || status == group.GivenUp
		case m.Waited, len(ws.inheritedLocked(reader.subscription, m.Offset)) > 0:
		case m.InTopic && reader.isAheadLocked(m.Offset, m.QueueID, m.QueueOffset):
			running = reader.Offsets != nil && t.IsPulled(m.Offset)
			st.filtered = r != nil && reader.source == store.FromTopic && reader.Offsets == nil && !reader.filter.matches(r)
		default:
			continue
		}
		if !running || m.Reason == group.Aborted {
			from = append(from, st)
		}
	}
	return from
}

// inheritedLocked returns the subscriptions that a Seek has retired in favour of one, and that still have a row for a message.
func (ws *withdrawals) inheritedLocked(heir *subscription, offset int64) (holders []*subscription) {
	if !heir.inheriting {
		return nil
	}
	for _, s := range ws.groups.retired {
		status, err := s.state.Status(offset)
		store.Check(err)
		if s.lastHeir() == heir && status.Unfinished() {
			holders = append(holders, s)
		}
	}
	return holders
}

// RetryTopics returns those of the groups that read a topic. It is for the writer.
func (ws *withdrawals) RetryTopics(t *topics.Topic) (retries []*topics.Topic) {
	for _, r := range ws.groups.readers[t] {
		if r.source == store.FromTopic && r.sources[store.FromRetries] != nil {
			retries = append(retries, r.sources[store.FromRetries])
		}
	}
	return retries
}

// deferAckLocked reports whether an ack has met the commit that aborts its message. It then counts only if that fails.
func (ws *withdrawals) deferAckLocked(l *Lease) bool {
	if len(ws.staged) == 0 || !ws.staged[l.lease.Offset].ends(l.sub) {
		return false
	}
	ws.acks = append(ws.acks, claim{l.lease.Claim(), l.sub})
	return true
}

// firstWithdrawing returns the lowest offset that the commit under way withdraws from a topic, or topics.NoOffset.
func (ws *withdrawals) firstWithdrawing(t *topics.Topic) int64 {
	first := int64(topics.NoOffset)
	for offset, w := range ws.staged {
		if w.TopicID == t.ID() && !w.Waited {
			first = min(first, offset)
		}
	}
	return first
}

// Withdrawn yields the topics from which the last commit has withdrawn messages. It is for the writer.
func (ws *withdrawals) Withdrawn(yield func(*topics.Topic) bool) {
	for _, w := range ws.unsaved {
		if t := ws.groups.log.ByID(w.TopicID); t != nil && !w.Waited && !yield(t) {
			return
		}
	}
}

func (ws *withdrawals) saveWithdrawals(b *commit.Batch) {
	for _, w := range ws.unsaved {
		w.Delete(b.Batch)
	}
	for _, w := range ws.staged {
		w.Put(b.Batch)
	}
}

func (ws *withdrawals) publishWithdrawalsLocked(stored bool) {
	if stored {
		ws.unsaved = nil
		for _, w := range ws.staged {
			if err := store.Guard(func() error { ws.endLocked(w); return nil }); err != nil {
				ws.groups.queue.Log(slog.LevelError, "a group cannot end a message", slog.Int64("offset", w.Offset), slog.Any("error", err))
			}
		}
	}
	for _, c := range ws.acks {
		c.finishLocked()
	}
	ws.staged, ws.acks = nil, nil
}

// restoreWithdrawals repeats step 2 for those that are stored.
func (ws *withdrawals) restoreWithdrawals(snapshot *store.Snapshot) {
	for m := range store.Withdrawals(snapshot) {
		ws.endLocked(&withdrawal{m, ws.standingsLocked(ws.groups.log.ByID(m.TopicID), m, nil)})
	}
}

// endLocked is step 2.
func (ws *withdrawals) endLocked(w *withdrawal) {
	ws.unsaved = append(ws.unsaved, w.Withdrawal)
	ws.groups.queue.CommitWithin(commit.SaveDelay)
	for _, st := range w.from {
		for _, s := range ws.inheritedLocked(st.subscription, w.Offset) {
			row, err := storedRows{ws.groups.queue.Store(), s.id}.Row(w.Offset)
			store.Check(err)
			s.state.Discard(row)
			s.saveLocked()
		}
		st.endLocked(w)
		st.changedLocked()
	}
}

func (st standing) endLocked(w *withdrawal) {
	status, err := st.state.Status(w.Offset)
	switch {
	case err != nil:
	case st.status == group.Leased:
		_, err = st.state.Abort(w.Offset)
	case status != group.Done: // A lease that has been taken meanwhile waits for this commit, so nobody is running it.
		_, err = st.state.End(w.Offset, st.why)
	case st.status == group.Done:
		st.ledger.Ended(&group.Row{Offset: w.Offset, Source: st.source}, st.why)
		if !w.Waited {
			st.ahead.leaveOut(w.Offset, st.filtered)
		}
	}
	store.Check(err)
}

// leaveOut keeps a message that may have been fetched from being admitted, or from being counted as filtered.
func (a *readAhead) leaveOut(offset int64, filtered bool) {
	isFetched := offset < max(a.current.end, a.following.end)
	switch {
	case filtered && isFetched:
		a.discard()
	case !filtered && (isFetched || a.fetching): // Discarding for each of a stream of replacements would let no fetch finish.
		if a.withdrawn == nil {
			a.withdrawn = map[int64]bool{}
		}
		a.withdrawn[offset] = true
	}
}
