package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/group"
	"github.com/mq/mq/internal/store"
)

// reconfigure makes a change to topics or groups, which holds from the moment
// that it is made in memory.
func (e *Engine) reconfigure(ctx context.Context, change func(*commit) error) error {
	var made bool
	err := e.writer.administer(ctx, func(c *commit) error {
		err := change(c)
		made = err == nil
		return err
	})
	if made {
		return holdsIfFull(err)
	}
	return err
}

// holdsIfFull explains the outcome of the commit after a change that is written behind.
func holdsIfFull(err error) error {
	if errors.Is(err, errs.Full) {
		return fmt.Errorf("%w (the change holds, and is stored when there is room)", err)
	}
	return err
}

// retire is reconfigure for a change that retires subscriptions. It also waits
// for their rows to go, which takes further commits if there are many.
func (e *Engine) retire(ctx context.Context, change func(*commit) error) error {
	e.awaitDeadLetters(ctx)
	var last *subscription
	err := e.reconfigure(ctx, func(c *commit) error {
		if err := change(c); err != nil {
			return err
		}
		if n := len(e.delivery.retired); n > 0 {
			last = e.delivery.retired[n-1]
		}
		e.writer.chores.purge.run(c)
		return nil
	})
	for err == nil && last != nil {
		var purged bool
		e.shared.locked(func() { purged = last.purged })
		// The change is on disk, and the chore finishes it if nobody waits.
		if purged || e.Flush(ctx) != nil {
			break
		}
	}
	return err
}

// CreateTopic creates a topic, or sets the options of one that exists. With 0
// for either, it has the default or keeps its own. A negative maxAge is none.
func (e *Engine) CreateTopic(ctx context.Context, name string, queues int, maxAge time.Duration) error {
	return e.reconfigure(ctx, func(c *commit) error {
		if queues == 0 {
			queues = e.catalog.queuesFor(name)
		}
		if err := c.room.admitTopic(name, queues); err != nil {
			return err
		}
		tp := e.catalog.topics[name]
		if tp == nil {
			tp = e.catalog.createTopic(name, queues)
		}
		if queues < len(tp.next) {
			return errs.New(errs.Invalid, "Queues is %d, but topic %q already has %d", queues, name, len(tp.next))
		}
		e.shared.locked(func() { tp.next, tp.maxAge = store.Padded(tp.next, queues), max(cmp.Or(maxAge, tp.maxAge), 0) })
		e.catalog.changed.add(tp)
		if maxAge > 0 {
			c.firstAged = 0
		}
		return nil
	})
}

// TopicOptions returns what CreateTopic has set.
func (e *Engine) TopicOptions(name string) (queues int, maxAge time.Duration, err error) {
	e.shared.mu.Lock()
	defer e.shared.mu.Unlock()
	tp, err := e.catalog.queueLocked(name, 0)
	if err != nil {
		return 0, 0, err
	}
	return len(tp.next), tp.maxAge, nil
}

// EnsureTopic creates a topic unless it exists, and returns how many queues it has.
func (e *Engine) EnsureTopic(ctx context.Context, name string, queues int) (has int, err error) {
	err = e.reconfigure(ctx, func(c *commit) error {
		if e.catalog.topics[name] == nil {
			queues = cmp.Or(queues, e.catalog.queuesFor(name))
			if err := c.room.admitTopic(name, queues); err != nil {
				return err
			}
			e.catalog.createTopic(name, queues)
		}
		has = e.catalog.queuesFor(name)
		return nil
	})
	return has, err
}

// DeleteTopic deletes a topic with its messages, its waits and its subscriptions.
func (e *Engine) DeleteTopic(ctx context.Context, name string) error {
	return e.retire(ctx, func(c *commit) error {
		tp := e.catalog.topics[name]
		if tp == nil {
			return noTopic(name)
		}
		e.deleteTopic(c, tp)
		return nil
	})
}

func (e *Engine) deleteTopic(c *commit, tp *topic) {
	var own, retrying []*subscription
	for _, r := range tp.readers {
		if r.source == store.FromTopic {
			own = append(own, r.subscription)
		} else {
			retrying = append(retrying, r.subscription)
		}
	}
	e.shared.locked(func() {
		for _, s := range slices.Clone(tp.broadcasts) {
			s.closeMembersLocked()
		}
		e.delivery.retireLocked(own...)
		for _, s := range retrying {
			s.moveCursorLocked(store.FromRetries, tp.end)
			s.sources[store.FromRetries] = nil
		}
		tp.readers, tp.holders = nil, nil
		e.catalog.deleteTopicLocked(tp)
	})
	for _, s := range retrying {
		dropRetries(c, s)
	}
	if tp.counts.Delayed > 0 || c.head.OpenHalves > 0 {
		e.writer.chores.orphans.search(c)
	}
}

// dropRetries finishes the messages that came from a subscription's deleted retry topic, and no others.
func dropRetries(c *commit, s *subscription) {
	var work unfinished
	s.delivery.locked(func() {
		work = s.unfinishedLocked()
		s.changedLocked()
	})
	var rows []group.Row
	for row := range work.rows(c.Snapshot, 0) {
		if row.Source == store.FromRetries {
			rows = append(rows, row)
		}
	}
	dropRows(s, rows)
}

// DeleteGroup deletes a group's subscriptions and its retry topic.
func (e *Engine) DeleteGroup(ctx context.Context, groupName string) error {
	return e.retire(ctx, func(c *commit) error {
		subscriptions := slices.Collect(maps.Values(e.catalog.groups[groupName]))
		if len(subscriptions) == 0 {
			return noGroup(groupName)
		}
		retries := subscriptions[0].sources[store.FromRetries]
		e.shared.locked(func() { e.delivery.retireLocked(subscriptions...) })
		if retries != nil {
			e.deleteTopic(c, retries)
		}
		return nil
	})
}

// Seek moves a group within a topic. What lies before the position counts as
// finished, and what the topic has after it is delivered anew.
func (e *Engine) Seek(ctx context.Context, groupName, topic string, to Position) error {
	return e.retire(ctx, func(c *commit) error {
		s := e.catalog.groups[groupName][topic]
		if s == nil {
			return errs.New(errs.NotFound, "there is no group %q on topic %q", groupName, topic)
		}
		at := c.view(s.topic()).positionAt(to, c.now.Wall)
		// No cursor would meet again a row below the floor, nor any row of a retry.
		rows := store.Handover{From: at.Cursors, To: store.Cursors{s.topic().floor}}
		if retries := s.sources[store.FromRetries]; retries != nil {
			rows.From[store.FromRetries] = max(c.view(retries).offsetOf(to), retries.born)
			rows.To[store.FromRetries] = noOffset
		}
		e.shared.locked(func() {
			at.Dropped = s.Dropped
			at.Cursors[store.FromRetries] = max(s.Cursors[store.FromRetries], rows.From[store.FromRetries])
			e.delivery.replaceLocked(s, at, rows)
		})
		return nil
	})
}
