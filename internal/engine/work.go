package engine

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/group"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/store"
)

// Work lists and steers what groups have begun and not finished.
type Work struct {
	engine   *Engine
	catalog  *catalog
	delivery *delivery
}

// Pending is a message that a group has begun. At most one of its flags is set, and with none it is ready.
type Pending struct {
	Record                        record.Record
	Topic                         string // It is the one that the group reads, even if Record is a retry.
	InFlight, Retrying, BehindKey bool
	Attempts                      int
	LastError                     string
	Due                           time.Time // It is zero unless it is Retrying.
}

// subscriptionsLocked returns a group's subscriptions.
func (w Work) subscriptionsLocked(groupName string) ([]*subscription, error) {
	if w.catalog.closed {
		return nil, errs.Closed
	} else if len(w.catalog.groups[groupName]) == 0 {
		return nil, noGroup(groupName)
	}
	return slices.Collect(maps.Values(w.catalog.groups[groupName])), nil
}

// List yields a group's pending messages after a log offset, in log order. Errors are as for Reader.Messages.
func (w Work) List(ctx context.Context, groupName string, afterOffset int64) iter.Seq2[Pending, error] {
	return func(yield func(Pending, error) bool) {
		listing := &pendingListing{Work: w, group: groupName, from: max(afterOffset, -1) + 1}
		Reader{w.catalog}.yieldPages(ctx, func(r record.Record, err error) bool {
			var item Pending
			if len(listing.listed) > 0 {
				item, listing.listed = listing.listed[0], listing.listed[1:]
			}
			item.Record = r
			return yield(item, err)
		}, listing.fill)
	}
}

// pendingListing goes through a group's rows a page at a time.
type pendingListing struct {
	Work
	group  string
	from   int64
	listed []Pending // These go with the records of the page.
}

type pendingRow struct {
	group.Row
	topic string
}

func (l *pendingListing) fill(p *page) error {
	begun := map[string]unfinished{}
	skew := l.catalog.clock.Now().Skew
	return l.catalog.read(func() error {
		subscriptions, err := l.subscriptionsLocked(l.group)
		for _, s := range subscriptions {
			if s.state.Len() > 0 {
				begun[s.topic().name] = s.unfinishedLocked()
			}
		}
		return err
	}, func(s *store.Snapshot) {
		rows := firstPending(s, begun, l.from)
		for _, row := range rows {
			l.from = row.Offset + 1
			r := s.Record(row.Offset)
			if r == nil { // It has been finished and deleted meanwhile, or its consumer will report the damage.
				continue
			}
			l.listed = append(l.listed, row.pending(skew))
			if !p.add(r, row.Offset) {
				return
			}
		}
		p.more = len(rows) == listingPage
	})
}

// firstPending returns a page of the rows of some topics, from an offset on.
func firstPending(s *store.Snapshot, begun map[string]unfinished, from int64) (rows []pendingRow) {
	for topic, work := range begun {
		limit, last := len(rows)+listingPage, int64(noOffset)
		if len(rows) == listingPage {
			last = rows[listingPage-1].Offset
		}
		for row := range work.rows(s, from) {
			if len(rows) == limit || row.Offset > last {
				break
			} else if row.Status.Unfinished() {
				rows = append(rows, pendingRow{row, topic})
			}
		}
		slices.SortFunc(rows, func(a, b pendingRow) int { return cmp.Compare(a.Offset, b.Offset) })
		rows = rows[:min(len(rows), listingPage)]
	}
	return rows
}

func (row pendingRow) pending(skew time.Duration) Pending {
	p := Pending{
		Topic: row.topic, Attempts: row.Attempts, LastError: row.Cause,
		InFlight: row.Status == group.Leased, Retrying: row.Status == group.Waiting, BehindKey: row.Status == group.Parked,
	}
	if p.Retrying {
		p.Due = time.UnixMilli(row.Due).Add(-skew)
	}
	return p
}

// RetryNow ends a message's wait for its next attempt.
func (w Work) RetryNow(ctx context.Context, groupName, id string) error {
	return w.steer(ctx, groupName, id, func(s *subscription, offset int64, status group.Status) error {
		switch status {
		case group.Leased:
			return errs.New(errs.Invalid, "message %s is in flight", id)
		case group.Parked:
			return errs.New(errs.Invalid, "message %s waits behind an earlier one with its OrderKey or UniqueKey", id)
		}
		return s.state.RetryNow(offset, w.delivery.clock.Now().Steady())
	})
}

// Abandon makes a pending message a dead letter.
func (w Work) Abandon(ctx context.Context, groupName, id string) error {
	return w.steer(ctx, groupName, id, func(s *subscription, offset int64, _ group.Status) error {
		if s.topic().name == record.DeadPrefix+groupName {
			return errs.New(errs.Invalid, "message %s is one of the group's dead letters already", id)
		}
		ok, err := s.state.GiveUp(offset)
		if err == nil && !ok {
			return errs.New(errs.Invalid, "message %s is being acked by an Update", id)
		}
		return err
	})
}

// steer runs act, under the mutex, on a group's pending message with an id, and waits for the disk.
func (w Work) steer(ctx context.Context, groupName, id string, act func(*subscription, int64, group.Status) error) error {
	if err := errors.Join(ctx.Err(), w.engine.Err()); err != nil {
		return err
	}
	for offset, err := range w.copiesOf(ctx, groupName, id) {
		if err != nil {
			return err
		}
		acted, err := w.actOn(groupName, offset, act)
		if err != nil {
			return err
		} else if acted {
			return w.flush()
		}
	}
	return errs.New(errs.NotFound, "group %q has no pending message with the ID %.64q", groupName, id)
}

// flush follows a change that is written behind, and so holds whatever becomes of the commit.
func (w Work) flush() error {
	return holdsIfFull(w.engine.Flush(context.Background()))
}

func (w Work) actOn(groupName string, offset int64, act func(*subscription, int64, group.Status) error) (bool, error) {
	w.delivery.mu.Lock()
	defer w.delivery.mu.Unlock()
	for _, s := range w.catalog.groups[groupName] {
		if s.state.Len() == 0 {
			continue
		}
		status, err := s.state.Status(offset)
		if err != nil {
			return false, err
		} else if status.Unfinished() {
			defer s.changedLocked()
			return true, act(s, offset, status)
		}
	}
	return false, nil
}

// copiesOf yields the log offsets at which the topics that a group reads have a message
// with an id. It starts with the one that the id names, which mostly spares it the index.
func (w Work) copiesOf(ctx context.Context, groupName, id string) iter.Seq2[int64, error] {
	hasID := func(r record.Record) bool { return r != nil && (r.ID() == id || strings.EqualFold(r.OffsetID(), id)) }
	return func(yield func(int64, error) bool) {
		topics := []string{record.RetryPrefix + groupName}
		named, isNamed := record.OffsetIn(id)
		err := w.catalog.read(func() error {
			subscriptions, err := w.subscriptionsLocked(groupName)
			for _, s := range subscriptions {
				if s.state.Len() > 0 {
					topics = append(topics, s.topic().name)
				}
			}
			return err
		}, func(s *store.Snapshot) { isNamed = isNamed && hasID(s.Record(named)) })
		if (err != nil || isNamed) && (!yield(named, err) || err != nil) {
			return
		}
		for _, topic := range topics {
			for r, err := range w.engine.Reader().Lookup(ctx, topic, id, Position{}) {
				if errors.Is(err, errs.NotFound) || errors.Is(err, ErrDamagedRecord) || err == nil && !hasID(r) {
					continue
				} else if err != nil {
					yield(0, err)
					return
				} else if !yield(r.LogOffset(), nil) {
					return
				}
			}
		}
	}
}

// SetPaused stops or resumes a group's deliveries.
func (w Work) SetPaused(ctx context.Context, groupName string, paused bool) error {
	return w.engine.reconfigure(ctx, func(*commit) error {
		w.delivery.mu.Lock()
		defer w.delivery.mu.Unlock()
		subscriptions, err := w.subscriptionsLocked(groupName)
		for _, s := range subscriptions {
			s.paused = paused
			s.changedLocked()
		}
		w.delivery.resumed.wake()
		return err
	})
}

// AwaitResumed returns once a group is not paused. If it is not now, ctx does not count.
func (w Work) AwaitResumed(ctx context.Context, groupName string) error {
	for {
		var resumed <-chan struct{}
		w.delivery.locked(func() {
			if w.delivery.isPausedLocked(groupName) && !w.delivery.closed {
				resumed = w.delivery.resumed.wait()
			}
		})
		if resumed == nil {
			return nil
		}
		select {
		case <-resumed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
