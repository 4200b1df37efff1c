package delivery

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

// Status is where a message stands in one group.
type Status struct {
	// Pending has its flags only if the message has neither of the next two. Its Record is nil if that has been deleted.
	Pending
	Scheduled, Ended bool
	Reason           group.Reason
	ID               string
	Saved            []byte
}

// End names how the message has ended, in the words of package mq.
func (s *Status) End() string {
	switch s.Reason {
	case group.Abandoned:
		return group.Dead.String()
	case group.Damaged:
		return group.Dropped.String()
	default:
		return s.Reason.String()
	}
}

func (s *Status) isDead() bool { return s.Reason == group.Dead || s.Reason == group.Abandoned }

// statuses tells what has become of messages.
type statuses struct{ groups *Groups }

// Status returns where the message with an id or a unique key stands.
func (t statuses) Status(ctx context.Context, groupName, topic, name string) (Status, error) {
	return (&query{groups: t.groups, group: groupName, topic: topic, name: name}).run(ctx)
}

// Wait returns its Status once it has ended, and that is on disk.
func (t statuses) Wait(ctx context.Context, groupName, topic, name string) (Status, error) {
	g := t.groups
	q := &query{groups: g, group: groupName, topic: topic, name: name, watch: new(watch)}
	defer g.locked(func() { g.watches.removeLocked(q.watch) })
	for {
		status, err := q.run(ctx)
		if err == nil && !status.Ended {
			err = g.queue.Err()
		}
		if err != nil {
			return Status{}, err
		} else if status.Ended {
			return status, q.awaitStored(ctx)
		}
		select {
		case <-q.news:
		case <-ctx.Done():
			return Status{}, ctx.Err()
		}
	}
}

// query follows one message through its copies: those that wait, the one in its topic, and the group's dead letters and retries.
type query struct {
	groups             *Groups
	group, topic, name string

	// The query keeps the copies that it has found, by source, so that it stays with one message and needs no record to last.
	copies   [store.Sources]*topics.Found
	ledgerID int64 // 0 until it has met the group
	byQueues bool  // a client keeps queue offsets, and reads retries as a topic of their own
	unsaved  bool  // what it last saw may not be on disk

	watch *watch // nil unless the caller waits
	news  <-chan struct{}
}

// run asks again between two commits if it finds no clear answer, since a snapshot may be a commit ahead of its indexes.
func (q *query) run(ctx context.Context) (Status, error) {
	if err := ctx.Err(); err != nil {
		return Status{}, err
	}
	status, err := q.status()
	if errors.Is(err, errs.NotFound) || status.Ended && status.Reason == group.Unknown {
		again, answers := *q, make(chan func(), 1) // The writer may come to it after ctx has ended.
		again.watch = nil
		_ = q.groups.queue.Between(ctx, func() error { // Without commits, the first answer stands.
			s, e := again.status()
			answers <- func() { status, err, q.copies = s, e, again.copies }
			return nil
		})
		if len(answers) == 0 {
			return status, cmp.Or(ctx.Err(), err)
		}
		(<-answers)()
		if err == nil && !status.Ended && q.watch != nil {
			return q.run(ctx)
		}
	}
	return status, err
}

func (q *query) awaitStored(ctx context.Context) error {
	if !q.unsaved {
		return nil
	}
	// Like any answer, an end holds on a full disk, and Close stores it.
	if err := q.groups.queue.Flush(ctx); errors.Is(err, errs.Failed) || ctx.Err() != nil {
		return err
	}
	return nil
}

// find returns the message with a name in a topic, or nil. One of the group's own topics has copies from all that it reads.
func (q *query) find(topic, name string) (found *topics.Found, forAll group.Reason, _ error) {
	views, err := q.groups.log.ViewSome(topic)
	if err != nil {
		return nil, 0, err
	}
	err = views.Use(func(s *store.Snapshot) {
		if m, ok := views.Find(topic, q.topic, name, q.groups.clock.Now().Millis()); ok {
			m.Record = bytes.Clone(m.Record)
			found, forAll = &m, topics.EndForAll(s, m.Offset)
		}
	})
	return found, forAll, err
}

func (q *query) status() (Status, error) {
	if retry := q.copies[store.FromRetries]; retry != nil {
		status, _, err := q.look(store.FromRetries)
		if err != nil || !status.isDead() {
			return status, err
		}
		q.copies[store.FromRetries] = nil
	}
	status, err := q.statusInTopic()
	switch {
	case err != nil:
		return Status{}, err
	case status.ID == "": // Its dead letter or its retry may outlast it.
	case !status.Ended, !status.isDead() && status.Reason != group.Discarded && status.Reason != group.Unknown:
		return status, nil
	}
	status, err = q.afterDeath(status)
	if err == nil && status.ID == "" {
		err = errs.New(errs.NotFound, "topic %q has no message with the ID or UniqueKey %.64q", q.topic, q.name)
	}
	return status, err
}

// statusInTopic returns a Status without an ID if there is no such message.
func (q *query) statusInTopic() (Status, error) {
	for {
		if q.copies[store.FromTopic] == nil {
			found, _, err := q.find(q.topic, q.name)
			if found == nil {
				return Status{}, err
			}
			q.copies[store.FromTopic], q.name = found, found.ID
		}
		status, hasMoved, err := q.look(store.FromTopic)
		if !hasMoved {
			return status, err
		}
		q.copies[store.FromTopic] = nil
	}
}

// afterDeath returns the Status of the later of the message's last dead letter and its last retry. With neither, it returns first.
func (q *query) afterDeath(first Status) (Status, error) {
	letter, letterEnd, err := q.find(record.DeadPrefix+q.group, q.name)
	if err != nil {
		return Status{}, err
	}
	retry, _, err := q.find(record.RetryPrefix+q.group, q.name)
	switch {
	case err != nil:
		return Status{}, err
	case retry != nil && !retry.Waits && (letter == nil || letter.Offset < retry.Offset):
		q.copies[store.FromRetries], q.name = retry, retry.ID
		status, _, err := q.look(store.FromRetries)
		if q.byQueues {
			q.copies[store.FromRetries] = nil
			return first, err
		} else if status.isDead() && first.Reason == group.Discarded {
			status.Reason = group.Discarded
		}
		return status, err
	case letter == nil, !letter.Kept && letterEnd != group.Discarded:
		return first, nil
	}
	status := Status{Pending: Pending{Record: first.Record, Topic: q.topic, Attempts: first.Attempts}, Ended: true, Reason: cmp.Or(letterEnd, group.Dead), ID: letter.ID}
	if r := letter.Record; r != nil {
		status.Attempts, status.LastError = int(r.ReconsumeTimes()), r.Property(record.PropLastError)
		if status.Record == nil {
			status.Record = r
		}
	}
	return status, q.groups.read(func() ([]string, error) {
		if s := q.groups.byName[q.group][q.topic]; s != nil {
			q.ledgerID = s.ledger.ID
		}
		return []string{}, nil
	}, func(views *topics.Views) {
		status.Saved = store.Saved{Offset: letter.Offset, LedgerID: q.ledgerID}.Get(views.Snapshot).Bytes
	})
}

// look returns the Status of the copy from a source, and has the query's watch follow it from that same moment.
// hasMoved says that the copy has ended its wait, and gone on as a new record.
func (q *query) look(source int) (status Status, hasMoved bool, _ error) {
	g, m := q.groups, q.copies[source]
	var in *inquiry
	err := g.read(func() ([]string, error) {
		t, err := g.log.Find(q.topic, 0)
		if err != nil {
			return nil, err
		}
		s := g.byName[q.group][q.topic]
		if s == nil && (q.ledgerID != 0 || source != store.FromTopic || len(g.readers[t]) > 0 || t.State().HasLostGroup()) {
			return nil, noSubscription(q.group, q.topic)
		} else if s != nil {
			q.ledgerID, q.byQueues, q.unsaved = s.ledger.ID, s.Offsets != nil, s.unsaved || s.state.Unsaved() > 0 || s.ledger.isSaving
			asked, err := s.inquireLocked(m.Offset)
			if err != nil {
				return nil, err
			}
			in = &asked
		}
		if q.watch != nil {
			q.news = g.watches.followLocked(q.watch, t, reader{s, source}, m)
		}
		return []string{q.topic, record.RetryPrefix + q.group}, nil
	}, func(views *topics.Views) {
		v := views.ByName[q.topic]
		if source == store.FromRetries {
			v = views.ByName[record.RetryPrefix+q.group]
		}
		status = Status{Pending: Pending{Record: m.Record, Topic: q.topic}, ID: m.ID}
		switch skew := g.clock.Now().Skew; {
		case m.Outside:
			hasMoved = !status.ofWait(views.Snapshot, m, skew)
		case v == nil:
			status.Ended = true
		case in == nil:
			status.withoutGroup(v, m)
		default:
			status.inGroup(in, v, source, skew)
		}
	})
	return status, hasMoved, err
}

// ofWait reports false if the copy no longer waits, and yet has not ended.
func (s *Status) ofWait(snapshot *store.Snapshot, m *topics.Found, skew time.Duration) bool {
	w, waits := snapshot.WaitAt(m.Offset)
	s.Scheduled, s.Ended = waits, !waits
	if m.Record != nil {
		s.Record = m.Record.Released()
	}
	switch {
	case !waits:
		s.Reason = topics.EndForAll(snapshot, m.Offset)
	case w.Owner == store.WallDelays:
		s.Due = time.UnixMilli(w.Due)
	case w.Owner == store.SteadyDelays:
		s.Due = time.UnixMilli(w.Due).Add(-skew)
	}
	return waits || s.Reason != group.Unknown
}

// withoutGroup is for a topic that keeps its messages for its first group.
func (s *Status) withoutGroup(v *topics.View, m *topics.Found) {
	s.Ended = !v.Keeps(v.Snapshot, m.Offset)
	if !s.Ended {
		return
	}
	s.Reason = topics.EndForAll(v.Snapshot, m.Offset)
	if expiry := subjectAt(v, m.Offset, m.Record).expiry; v.Removed(m.Offset) || expiry != clock.Never && m.Offset < v.Swept {
		s.Reason = cmp.Or(s.Reason, group.Expired)
	}
	s.Reason = cmp.Or(s.Reason, group.Dropped)
}

func (s *Status) inGroup(in *inquiry, v *topics.View, source int, skew time.Duration) {
	saved := store.Saved{Offset: in.offset, LedgerID: in.ledgerID}.Get(v.Snapshot)
	end := in.answer(v, source, subjectAt(v, in.offset, s.Record))
	s.Reason, s.Ended, s.Attempts, s.LastError = end.Reason, end.ended, end.Attempts, end.Cause
	if in.row.Status != group.Done {
		pending := pendingRow{in.row, s.Topic}.pending(0, skew)
		pending.Record = s.Record
		s.Pending = pending
	}
	if in.row.Status == group.GivenUp || in.row.Status == group.Settled { // Its dead letter is on its way.
		s.Reason, s.Ended = cmp.Or(in.row.Reason, group.Dead), true
	}
	// A Seek has a message delivered anew, without what earlier attempts have saved.
	if saved.SubscriptionID == in.subscriptionID || s.Ended && saved.Round >= end.Round {
		s.Saved = saved.Bytes
	}
}
