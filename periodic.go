package mq

import (
	"context"
	"errors"
	"time"

	"github.com/mq/mq/internal/engine"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

// Schedule gives the ticks of a periodic message. A schedule of robfig/cron is one.
type Schedule interface {
	// Next returns the first tick after t, or the zero time if there is none.
	Next(t time.Time) time.Time
}

// Every returns a Schedule with a tick at each multiple of an interval, counted from
// midnight UTC if the interval divides a day. It must be at least a millisecond.
func Every(interval time.Duration) Schedule { return every(interval) }

type every time.Duration

func (e every) Next(t time.Time) time.Time { return t.Truncate(time.Duration(e)).Add(time.Duration(e)) }

// Periodic describes a message that is sent on a schedule. All but CatchUp are required.
type Periodic struct {
	// Name is what the last tick is stored under. It has the characters of a topic's name.
	Name string
	// Schedule says when to send.
	Schedule Schedule
	// Message returns what to send for a tick.
	Message func(tick time.Time) Message
	// CatchUp sends a message for each tick that was missed, as while the program was
	// stopped, oldest first. By default, only the latest missed tick gets one.
	CatchUp bool
}

func (job Periodic) validate() error {
	if interval, ok := job.Schedule.(every); ok && time.Duration(interval) < time.Millisecond {
		return errs.New(ErrInvalid, "the interval is %v, the minimum is 1ms", time.Duration(interval))
	} else if job.Schedule == nil || job.Message == nil {
		return errs.New(ErrInvalid, "a Periodic needs a Schedule and a Message")
	}
	return validateName("Name", job.Name, record.MaxTopic)
}

// SendEvery sends a message for each tick of a schedule, and blocks meanwhile. A tick is
// stored in one commit with its message, so none is sent twice, whatever kills and restarts
// there are and however many calls share a Name. A new Name starts with its next tick.
//
// It returns nil when ctx or the schedule ends, and ErrClosed when the producer or the
// broker is closed. It waits out ErrFull, and returns any other error of a send.
func (p *Producer) SendEvery(ctx context.Context, job Periodic) error {
	if err := job.validate(); err != nil {
		return err
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(p.life, stop)()
	job.Name = record.Namespace(p.opts.Namespace).Wrap(job.Name)
	err := ticker{p, p.b.engine.Schedule(), job}.run(running)
	switch {
	case ctx.Err() != nil && errors.Is(err, ctx.Err()):
		return nil
	case p.life.Err() != nil:
		return ErrClosed
	}
	return err
}

// ticker is one call of SendEvery.
type ticker struct {
	producer *Producer
	schedule engine.Schedule
	Periodic
}

func (t ticker) run(ctx context.Context) error {
	var last time.Time
	for {
		var done time.Time
		var err error
		if last.IsZero() {
			done, err = t.schedule.Tick(ctx, t.Name, t.now(), &engine.Request{})
		} else {
			done, err = t.sendNext(ctx, last)
		}
		switch {
		case errors.Is(err, ErrFull):
			_ = awaitOutcome(ctx, nil, fullRetry) // The next call meets the end of ctx.
		case err != nil || done.IsZero():
			return err
		default:
			last = done
		}
	}
}

func (t ticker) now() time.Time { return t.producer.b.engine.Now() }

// sendNext waits for the tick after last, and returns the latest that has been sent, or
// the zero time if the schedule has ended.
func (t ticker) sendNext(ctx context.Context, last time.Time) (time.Time, error) {
	tick := t.Schedule.Next(last)
	if tick.IsZero() {
		return tick, nil
	} else if !tick.After(last) {
		return tick, errs.New(ErrInvalid, "the Schedule's next tick after %v is %v", last, tick)
	} else if err := t.schedule.SleepUntil(ctx, tick); err != nil {
		return tick, err
	}
	now := t.now()
	if !t.CatchUp {
		tick = latestTick(t.Schedule, tick, now)
	}
	s, m := &sending{producer: t.producer}, t.Message(tick)
	err := t.producer.add(ctx, s, &m, sendMode{waits: true, born: now})
	if err == nil {
		last, err = t.schedule.Tick(ctx, t.Name, tick, &s.request)
	}
	switch {
	case err != nil:
		return tick, s.fail(err)
	case len(s.request.Drafts) == 0:
		_ = s.fail(errTickSent) // Hooks learn that this copy was not stored.
	default:
		s.succeed()
	}
	return last, nil
}

var errTickSent = errs.New(ErrStale, "another call of SendEvery has sent this tick")

// latestTick returns the last tick up to now, given one that has come. It looks back
// from now over ever longer stretches, so that a long stop costs few calls of Next.
// A schedule that counts from whatever time it is given must be walked instead.
func latestTick(s Schedule, tick, now time.Time) time.Time {
	follows := func(next, t time.Time) bool { return next.After(t) && !next.After(now) }
	second := s.Next(tick)
	if !follows(second, tick) {
		return tick
	}
	hasFixedTicks := s.Next(second.Add(-time.Nanosecond)).Equal(second)
	for back := time.Millisecond; hasFixedTicks && back > 0 && now.Add(-back).After(tick); back *= 2 {
		if found := s.Next(now.Add(-back)); follows(found, tick) {
			tick = found
			break
		}
	}
	for next := s.Next(tick); follows(next, tick); next = s.Next(tick) {
		tick = next
	}
	return tick
}
