package delivery

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

// Pending is a message that a group has begun. At most one of its flags is set, and with none it is ready.
type Pending struct {
	Record                        record.Record
	Topic                         string // It is the one that the group reads, even if Record is a retry.
	InFlight, Retrying, BehindKey bool
	Attempts                      int
	LastError                     string
	Due                           time.Time // It is zero unless it is Retrying.
	DeliveredAt                   time.Time // It is zero unless it is InFlight.
}

// subscriptionsLocked returns a group's subscriptions.
func (g *Groups) subscriptionsLocked(groupName string) ([]*subscription, error) {
	if g.closed {
		return nil, errs.Closed
	} else if len(g.byName[groupName]) == 0 {
		return nil, NoGroup(groupName)
	}
	return slices.Collect(maps.Values(g.byName[groupName])), nil
}

// Pending yields a group's pending messages after a log offset, in log order. Errors are as for topics.Log.Messages.
func (g *Groups) Pending(ctx context.Context, groupName string, afterOffset int64) iter.Seq2[Pending, error] {
	return func(yield func(Pending, error) bool) {
		listing := &pendingListing{Groups: g, group: groupName, from: max(afterOffset, -1) + 1}
		g.log.YieldPages(ctx, func(r record.Record, err error) bool {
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
	*Groups
	group  string
	from   int64
	listed []Pending // These go with the records of the page.
}

type pendingRow struct {
	group.Row
	topic string
}

func (l *pendingListing) fill(p *topics.Page) error {
	begun := map[string]unfinished{}
	leasedAt := map[int64]int64{}
	skew := l.clock.Now().Skew
	return l.read(func() ([]string, error) {
		subscriptions, err := l.subscriptionsLocked(l.group)
		for _, s := range subscriptions {
			if s.state.Len() > 0 {
				begun[s.topic().Name()] = s.unfinishedLocked()
				maps.Insert(leasedAt, s.state.Leases())
			}
		}
		return []string{}, err
	}, func(views *topics.Views) {
		s := views.Snapshot
		rows := firstPending(s, begun, l.from)
		for _, row := range rows {
			l.from = row.Offset + 1
			r := s.Record(row.Offset)
			if r == nil { // It has been finished and deleted meanwhile, or its consumer will report the damage.
				continue
			}
			l.listed = append(l.listed, row.pending(leasedAt[row.Offset], skew))
			if !p.Add(r, row.Offset) {
				return
			}
		}
		p.More = len(rows) == topics.ListingPage
	})
}

// firstPending returns a page of the rows of some topics, from an offset on.
func firstPending(s *store.Snapshot, begun map[string]unfinished, from int64) (rows []pendingRow) {
	for topic, work := range begun {
		limit, last := len(rows)+topics.ListingPage, int64(topics.NoOffset)
		if len(rows) == topics.ListingPage {
			last = rows[topics.ListingPage-1].Offset
		}
		for row := range work.rows(s, from) {
			if len(rows) == limit || row.Offset > last {
				break
			} else if row.Status.Unfinished() {
				rows = append(rows, pendingRow{row, topic})
			}
		}
		slices.SortFunc(rows, func(a, b pendingRow) int { return cmp.Compare(a.Offset, b.Offset) })
		rows = rows[:min(len(rows), topics.ListingPage)]
	}
	return rows
}

func (row pendingRow) pending(leasedAt int64, skew time.Duration) Pending {
	p := Pending{
		Topic: row.topic, Attempts: row.Attempts, LastError: row.Cause,
		InFlight: row.Status == group.Leased, Retrying: row.Status == group.Waiting, BehindKey: row.Status == group.Parked,
	}
	if p.Retrying {
		p.Due = time.UnixMilli(row.Due).Add(-skew)
	} else if leasedAt != 0 {
		p.DeliveredAt = time.UnixMilli(leasedAt).Add(-skew)
	}
	return p
}

// RetryNow ends a message's wait for its next attempt.
func (g *Groups) RetryNow(ctx context.Context, groupName, id string) error {
	return g.steer(ctx, groupName, id, func(s *subscription, offset int64, status group.Status) error {
		switch status {
		case group.Leased:
			return errs.New(errs.Invalid, "message %s is in flight", id)
		case group.Parked:
			return errs.New(errs.Invalid, "message %s waits behind an earlier one with its OrderKey or UniqueKey", id)
		}
		return s.state.RetryNow(offset, g.clock.Now().Steady())
	})
}

// Abandon makes a pending message a dead letter.
func (g *Groups) Abandon(ctx context.Context, groupName, id string) error {
	return g.steer(ctx, groupName, id, func(s *subscription, offset int64, _ group.Status) error {
		if s.topic().Name() == record.DeadPrefix+groupName {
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
func (g *Groups) steer(ctx context.Context, groupName, id string, act func(*subscription, int64, group.Status) error) error {
	if err := errors.Join(ctx.Err(), g.queue.Err()); err != nil {
		return err
	}
	for offset, err := range g.copiesOf(ctx, groupName, id) {
		if err != nil {
			return err
		}
		acted, err := g.actOn(groupName, offset, act)
		if err != nil {
			return err
		} else if acted {
			return g.flushAnswer()
		}
	}
	return errs.New(errs.NotFound, "group %q has no pending message with the ID %.64q", groupName, id)
}

// flushAnswer follows an operator's answer. Like a consumer's, it holds even on a full disk, and is stored when there is room.
func (g *Groups) flushAnswer() error {
	if err := g.queue.Flush(context.Background()); !errors.Is(err, errs.Full) {
		return err
	}
	return nil
}

func (g *Groups) actOn(groupName string, offset int64, act func(*subscription, int64, group.Status) error) (bool, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, s := range g.byName[groupName] {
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
func (g *Groups) copiesOf(ctx context.Context, groupName, id string) iter.Seq2[int64, error] {
	hasID := func(r record.Record) bool { return r != nil && (r.ID() == id || strings.EqualFold(r.OffsetID(), id)) }
	return func(yield func(int64, error) bool) {
		names := []string{record.RetryPrefix + groupName}
		named, isNamed := record.OffsetIn(id)
		err := g.read(func() ([]string, error) {
			subscriptions, err := g.subscriptionsLocked(groupName)
			for _, s := range subscriptions {
				if s.state.Len() > 0 {
					names = append(names, s.topic().Name())
				}
			}
			return []string{}, err
		}, func(views *topics.Views) { isNamed = isNamed && hasID(views.Record(named)) })
		if (err != nil || isNamed) && (!yield(named, err) || err != nil) {
			return
		}
		for _, topic := range names {
			for r, err := range g.log.Lookup(ctx, topic, id, topics.Position{}) {
				if errors.Is(err, errs.NotFound) || errors.Is(err, topics.ErrDamagedRecord) || err == nil && !hasID(r) {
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
