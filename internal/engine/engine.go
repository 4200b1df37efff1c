// Package engine wires together the parts of an open store, and has the operations that span
// several. Package mq hands it encoded records and gets them back; it runs no code of the user's.
//
// Each part is a package, which imports only those before it in this list:
//
//   - group: the rules of leases, retries and keys.
//   - space: the rule for what fits.
//   - health: the rules for what should concern an operator.
//   - store: the file.
//   - commit: the one path by which the file changes.
//   - topics: the log, its topics, their indexes and names.
//   - delivery: groups, their members and their leases.
//   - timers: what falls due.
//   - reclaim: retention, eviction and sweeping.
//   - repair: Verify, Compact, Backup and Salvage.
//
// docs/architecture.md says how they work together.
package engine

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"sync"
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/engine/reclaim"
	"github.com/mq/mq/internal/engine/repair"
	"github.com/mq/mq/internal/engine/space"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/timers"
	"github.com/mq/mq/internal/engine/topics"
)

// Options are those of mq.Options that the engine needs, whose defaults the caller fills in.
type Options struct {
	Queues      int
	Retention   time.Duration
	MaxBytes    int64
	DropOldest  bool
	Shrink      bool
	DedupWindow time.Duration
	ReadOnly    bool
	NoSync      bool
	Log         commit.Log
	// Timers are kinds of timer besides timers.Kinds.
	Timers []timers.Kind
}

// Engine is an open store at work.
type Engine struct {
	opts  Options
	store *store.Store
	clock *clock.Clock
	queue *commit.Queue

	log       *topics.Log
	groups    *delivery.Groups
	timers    *timers.Timers
	halves    *timers.Halves
	tickers   *timers.Tickers
	retention *reclaim.Retention
	counter   *reclaim.Counter
	passer    *reclaim.Passer
	sweeper   *reclaim.Sweeper
	shrinker  *repair.Shrinker // nil unless the file is to shrink by itself
	room      *room
	values    *values

	closeOnce sync.Once
	closeErr  error
}

// Open opens the store at path, creating it if there is none.
func Open(path string, opts Options) (*Engine, error) {
	s, err := store.Open(path, store.Options{ReadOnly: opts.ReadOnly, NoSync: opts.NoSync, MaxBytes: opts.MaxBytes})
	if err != nil {
		return nil, err
	}
	e, err := assemble(s, opts)
	if err == nil {
		err = e.start()
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return e, nil
}

// assemble builds an engine's memory from a store. Its writer has not started.
func assemble(s *store.Store, opts Options) (*Engine, error) {
	head := s.Head()
	e := &Engine{opts: opts, store: s, clock: clock.New(head.Time, time.Duration(head.Skew)*time.Millisecond), values: newValues()}
	e.queue = commit.New(s, e.clock, opts.Log)
	err := s.Read(func(snapshot *store.Snapshot) {
		e.log = topics.Restore(e.queue, snapshot, opts.Queues, opts.DedupWindow)
		e.groups = delivery.Restore(e.queue, e.log, snapshot)
		e.timers = timers.Restore(snapshot, append(timers.Kinds(e.log, e.groups, opts.DedupWindow), opts.Timers...)...)
	})
	if err != nil {
		return nil, err
	}
	e.halves, e.tickers = timers.NewHalves(e.queue, e.log), timers.NewTickers(e.log, e.clock)
	e.retention, e.counter = reclaim.NewRetention(e.log, e.groups, opts.Retention), reclaim.NewCounter(e.log, e.groups)
	e.passer, e.sweeper = reclaim.NewPasser(e.log, e.groups), reclaim.NewSweeper(e.log, s)
	e.room = &room{Engine: e, evict: reclaim.Evict{Log: e.log, Groups: e.groups}}
	e.queue.Connect((*parts)(e), e.room,
		e.groups.Purge(), e.retention, e.counter, reclaim.Orphans(e.log), repair.Conversion(e.log),
		e.timers, e.passer, e.groups.DeadLetters())
	return e, nil
}

func (e *Engine) start() error {
	if e.opts.ReadOnly {
		e.queue.StartReadOnly()
		return nil
	}
	if e.opts.Shrink {
		e.shrinker = e.Repair().NewShrinker(func() (int64, error) {
			stats, err := e.count()
			return stats.UsedBytes - stats.dead(), err
		})
	}
	if err := e.queue.Start(e.room.keepSlack); err != nil {
		return err
	}
	if e.shrinker != nil {
		e.shrinker.Start()
	}
	return nil
}

// parts is an Engine in the role of commit.Parts.
type parts Engine

// Save goes in this order because each step reads what those before it have staged.
func (p *parts) Save(b *commit.Batch) {
	tx := p.log.In(b)
	p.room.noteGrowth(tx)
	p.passer.Save(b)
	p.retention.Save(b, p.groups.Save(b))
	if b.Purpose == commit.Closing && p.room.Fits(commit.Need{}) {
		tx.MustIndex()
	}
	tx.IndexIfDue(p.opts.MaxBytes / 8)
	p.sweeper.Sweep(b)
	tx.Save()
}

func (p *parts) Publish(b *commit.Batch, err error) {
	p.room.noteCommit(err, p.groups.IsChanging())
	p.groups.Publish(b, err, p.room.forAnswers)
	if err != nil {
		return
	}
	p.timers.NoteStored(b)
	if p.shrinker != nil {
		p.shrinker.NoteCommit()
	}
}

func (p *parts) Failed(err error) { p.groups.Failed(err) }

// Close stores all that was accepted, and releases the file. It may be called again.
func (e *Engine) Close() error {
	e.groups.Close()
	e.log.Close()
	if e.shrinker != nil {
		e.shrinker.Stop()
	}
	err := e.queue.Close()
	e.closeOnce.Do(func() { e.closeErr = errors.Join(err, e.store.Close()) })
	return e.closeErr
}

// Salvage is repair.Salvage. A topic of which only records are left gets some queues.
func Salvage(ctx context.Context, from, to string, queues int, report Progress) (records int64, lost []string, err error) {
	return repair.Salvage(ctx, from, to, func(s *store.Store) (repair.Parts, error) {
		e, err := assemble(s, Options{Queues: queues, Retention: math.MaxInt64, MaxBytes: space.Unlimited, Log: func(slog.Level, string, ...slog.Attr) {}})
		if err != nil {
			return repair.Parts{}, err
		}
		return e.Repair(), nil
	}, report)
}
