package engine

import (
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/engine/health"
	"github.com/mq/mq/internal/engine/space"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

// shortage is what has lately come of a lack of room. The writer notes it, and Stats reads it.
type shortage struct {
	mu        sync.Mutex // Its holder takes no other lock.
	refusals  health.Refusals
	evictedAt int64 // when DropOldest last took messages
}

// overQuota is an errs.Full that MaxBytes has caused, and not the disk.
type overQuota struct{ error }

func (e overQuota) Unwrap() error { return e.error }

// noteFailure follows a send or an Update of some size that has failed. It is for the writer.
func (r *room) noteFailure(err error, bytes int64) {
	if !errors.Is(err, errs.Full) {
		return
	}
	r.shortage.mu.Lock()
	defer r.shortage.mu.Unlock()
	refusals := &r.shortage.refusals
	refusals.Add(r.clock.Now().Millis(), 1)
	refusals.Error, refusals.Bytes = err.Error(), bytes
	refusals.Held, refusals.ByDisk = health.Room(r.survey.parts).Held(), !errors.As(err, new(overQuota))
}

func (s *shortage) noteEviction(now int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.evictedAt = now
}

func (s *shortage) addTo(f *health.Facts) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f.Refusals = s.refusals
	for i := range f.Drops {
		f.Drops[i].ForRoom = s.evictedAt >= f.Drops[i].First
	}
}

// factsOf returns what a census knows of the store's health.
func factsOf(e *Engine, c *delivery.Census) health.Facts {
	f := health.Facts{Now: c.Now.Millis(), ReadOnly: e.opts.ReadOnly, Subscriptions: c.Facts, DeadLetters: map[string]int64{}}
	f.Damaged, f.OpenHalves, f.Drops = c.Damaged, c.Head().OpenHalves, c.Drops
	if e.opts.ReadOnly {
		f.Now = c.Head().Time
	}
	if e.opts.MaxBytes != space.Unlimited {
		f.MaxBytes = e.opts.MaxBytes
	}
	for topic, n := range c.Messages {
		if name, ok := strings.CutPrefix(topic, record.DeadPrefix); ok && n > 0 {
			f.DeadLetters[name] = n
		}
	}
	for _, g := range c.Groups {
		if g.Dead > 0 { // This counts those that are on their way, too.
			f.DeadLetters[g.Group] = g.Dead
		}
	}
	if w, ok := store.OldHalf(c.Snapshot); ok {
		for name, v := range c.ByName {
			if v.ID == w.TopicID {
				f.HalfTopic, f.HalfSince = name, c.Now.SteadyOf(v.StoredAt(c.Record(w.Offset)))
			}
		}
	}
	return f
}

// Concern is what mq.Concern is made from.
type Concern struct {
	health.Concern
	Since, Next time.Time
}

// concernsOf completes the facts of a census, and assesses them.
func concernsOf(e *Engine, f health.Facts) (all []Concern) {
	e.room.shortage.addTo(&f)
	if err := e.Err(); errors.Is(err, errs.Failed) || errors.Is(err, errs.Corrupt) {
		f.Failure = err.Error()
	}
	skew := e.clock.Now().Skew
	wall := func(steady int64) time.Time {
		if steady == 0 {
			return time.Time{}
		}
		return time.UnixMilli(steady).Add(-skew).UTC()
	}
	for _, c := range health.Assess(f) {
		all = append(all, Concern{c, wall(c.Since), wall(c.Next)})
	}
	return all
}
