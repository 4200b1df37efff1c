package mq

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/mq/mq/internal/engine"
	"github.com/mq/mq/internal/engine/timers"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/ticks"
)

// Schedule gives the ticks of a periodic message. [Daily] and [Every] return one, and so does robfig/cron.
type Schedule interface {
	// Next returns the first tick after t, or the zero time if there is none.
	Next(t time.Time) time.Time
}

// Daily returns a Schedule with one tick on every date of a time zone, at an hour from
// 0 to 23 and a minute from 0 to 59. Its ticks are in that zone.
//
// If daylight saving time repeats that time, the tick is the first of the two. If it skips
// that time, the tick moves with the clock, as from 02:30 to 03:30, or as far the other way
// if it would leave its date.
func Daily(hour, minute int, in *time.Location) Schedule {
	return ticks.Daily{Hour: hour, Minute: minute, Zone: in}
}

// Every returns a Schedule with a tick at each multiple of an interval, counted from midnight
// UTC if the interval divides a day. It must be at least a millisecond. Its ticks are in UTC.
func Every(interval time.Duration) Schedule { return ticks.Every(interval) }

// Periodic describes a message that is sent on a schedule. All but CatchUp are required.
type Periodic struct {
	// Name is what the sent ticks are stored under. It has the characters of a topic's name.
	Name string
	// Schedule says when to send.
	Schedule Schedule
	// Message returns what to send for a tick. It is called again if the send is tried again.
	Message func(tick time.Time) Message
	// CatchUp sends a message for each tick that was missed, as while the program was
	// stopped, oldest first. By default, only the latest missed tick gets one.
	CatchUp bool
}

func (job Periodic) validate() error {
	if job.Schedule == nil || job.Message == nil {
		return errs.New(ErrInvalid, "a Periodic needs a Schedule and a Message")
	}
	var err error
	switch s := job.Schedule.(type) {
	case ticks.Daily:
		err = s.Validate()
	case ticks.Every:
		err = s.Validate()
	}
	return errors.Join(err, validateName("Name", job.Name, record.MaxTopic))
}

// SendEvery sends a message for each tick of a schedule, and blocks meanwhile. A tick is
// stored in one commit with its message, so none is sent twice, whatever kills and restarts
// there are and however many calls share a Name. A new Name starts with its next tick, and
// so does a changed Schedule, unless the program was stopped over a tick of the old one.
//
// A refused send does not end the schedule. ErrFull is waited out. Any other refusal is logged,
// and tried again until the next tick is due, unless it is ErrInvalid or ErrTooLarge.
//
// SendEvery returns nil when ctx ends or the schedule's last tick has been sent, and ErrInvalid
// for a schedule with no tick to come. Otherwise it returns only when the producer can send
// nothing more, with ErrClosed or the error of [Broker.Err].
func (p *Producer) SendEvery(ctx context.Context, job Periodic) error {
	if err := job.validate(); err != nil {
		return err
	} else if err := p.conn.needBroker("SendEvery"); err != nil {
		return err
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(p.life, stop)()
	job.Name = record.Namespace(p.opts.Namespace).Wrap(job.Name)
	t := &ticker{Periodic: job, producer: p, state: p.conn.broker.engine.Tickers().Open(job.Name)}
	defer t.state.Close()
	t.started = t.now()
	err := t.run(running)
	switch {
	case errors.Is(err, errScheduleEnded), ctx.Err() != nil && errors.Is(err, ctx.Err()):
		return nil
	case p.life.Err() != nil:
		return ErrClosed
	}
	return err
}

type tickKey struct{}

// TickFrom tells a [SendHook] whether its send is one of [Producer.SendEvery], and for which
// tick. The other values of such a context are shared by all ticks, so a tracer should start afresh.
func TickFrom(ctx context.Context) (tick time.Time, ok bool) {
	tick, ok = ctx.Value(tickKey{}).(time.Time)
	return tick, ok
}

const (
	// A refused tick is tried again after a pause that doubles between these two.
	firstTickRetry, longestTickRetry = time.Second, 5 * time.Minute
	// lateTickPatience is how long a refused tick is tried again if the next one is due already.
	lateTickPatience = 30 * time.Second
)

var errScheduleEnded = errors.New("the schedule has ended")

// ticker is one call of SendEvery.
type ticker struct {
	Periodic
	producer *Producer
	state    *timers.Ticker // the stored ticks, and the clock to sleep by
	started  time.Time

	// next is the Schedule's tick after last. It is kept because a Schedule with jitter answers differently each time.
	last, next time.Time
}

// save replaces the stored ticks, in one commit with a request's drafts.
func (t *ticker) save(ctx context.Context, old, next ticks.History, r *engine.Request) error {
	r.With = t.state.Replace(old, next)
	return t.producer.conn.appender.Append(ctx, r)
}

func (t *ticker) now() time.Time { return t.producer.conn.appender.Now() }

func (t *ticker) run(ctx context.Context) error {
	for ctx.Err() == nil {
		err := t.step(ctx)
		if errors.Is(err, ErrFull) {
			now := t.now()
			err = t.state.Sleep(ctx, now, now.Add(fullRetry))
		}
		if err != nil && !errors.Is(err, timers.ErrTickTaken) {
			return err
		}
	}
	return ctx.Err()
}

// step deals with one tick if one is due, and otherwise waits for it.
func (t *ticker) step(ctx context.Context) error {
	stored, err := t.state.History()
	if err != nil {
		return err
	}
	now := t.now()
	place, err := t.plan(stored, now)
	if err != nil {
		return err
	}
	if t.next.After(now) {
		if !slices.Equal(stored, place.History) {
			if err := t.save(ctx, stored, place.History, &engine.Request{}); err != nil {
				return err
			}
		}
		return t.state.Sleep(ctx, now, t.next)
	}
	tick := t.next
	if !t.CatchUp {
		tick = ticks.Latest(t.Schedule.Next, tick, now)
	}
	t.setLast(tick)
	done := place.Done(ticks.Nanos(tick)).Expect(t.due()).History
	return t.sendOrSkip(ctx, tick, func(r *engine.Request) error { return t.save(ctx, stored, done, r) })
}

// plan finds where now lies among the stored ticks, and sets next to the tick that follows there.
func (t *ticker) plan(stored ticks.History, now time.Time) (ticks.Place, error) {
	if ticks.Nanos(now) == ticks.Never {
		return ticks.Place{}, errs.New(ErrInvalid, "the clock shows %v, and no tick after April 2262 can be stored", now)
	}
	place := stored.Find(ticks.Nanos(now))
	run := place.Run()
	if last := time.Unix(0, run.Last); !last.Equal(t.last) {
		t.setLast(last)
		// run.Due is the tick that was to come next. Any before it come from a changed Schedule, and were not missed,
		// unless they have come during this call: then run.Due is that of another call with this Name.
		if unmissed := min(ticks.Nanos(now), ticks.Nanos(t.started), run.Due-1); unmissed > run.Last && t.due() <= unmissed {
			place = place.Extend(unmissed)
			t.setLast(time.Unix(0, unmissed))
		}
	}
	switch {
	case t.next.IsZero() && run.Due == ticks.Never:
		return place, errScheduleEnded
	case t.next.IsZero():
		return place, errs.New(ErrInvalid, "the Schedule has no tick after %v", t.last)
	case !t.next.After(t.last):
		return place, errs.New(ErrInvalid, "the Schedule's next tick after %v is %v", t.last, t.next)
	}
	return place.Expect(t.due()), nil
}

// setLast also asks the Schedule for next.
func (t *ticker) setLast(last time.Time) { t.last, t.next = last, t.Schedule.Next(last.Local()) }

// due returns next in nanoseconds, or ticks.Never.
func (t *ticker) due() int64 {
	if t.next.IsZero() {
		return ticks.Never
	}
	return ticks.Nanos(t.next)
}

// sendOrSkip saves a tick with its message or, if that stays refused, without.
func (t *ticker) sendOrSkip(ctx context.Context, tick time.Time, save func(*engine.Request) error) error {
	start, patience := t.now(), lateTickPatience
	if !t.next.IsZero() {
		patience = max(t.next.Sub(start), min(t.next.Sub(tick), patience))
	}
	for pause := firstTickRetry; ; pause = min(2*pause, longestTickRetry) {
		err := t.send(ctx, tick, save)
		if !t.isRefusal(ctx, err) {
			return err
		}
		now := t.now()
		left := patience - now.Sub(start)
		if left <= 0 || errors.Is(err, ErrInvalid) || errors.Is(err, ErrTooLarge) {
			t.log(slog.LevelError, "a periodic message was refused, and its tick is skipped", tick, err)
			return save(&engine.Request{})
		}
		t.log(slog.LevelWarn, "a periodic message was refused, and will be tried again", tick, err)
		err = t.state.Sleep(ctx, now, now.Add(min(pause, left)))
		if err != nil || t.now().Before(start) { // A clock that is set back needs a new plan.
			return err
		}
	}
}

// isRefusal reports whether an error is about one message, and not about the call or the store.
func (t *ticker) isRefusal(ctx context.Context, err error) bool {
	if err == nil || errors.Is(err, ErrFull) || errors.Is(err, timers.ErrTickTaken) {
		return false
	}
	return ctx.Err() == nil && t.producer.life.Err() == nil && t.producer.conn.broker.Err() == nil
}

func (t *ticker) send(ctx context.Context, tick time.Time, save func(*engine.Request) error) error {
	s, m := &sending{producer: t.producer}, t.Message(tick)
	err := t.producer.add(context.WithValue(ctx, tickKey{}, tick), s, &m, sendMode{waits: true, born: t.now()})
	if err == nil {
		err = save(&s.request)
	}
	if err != nil {
		return s.fail(err)
	}
	s.succeed()
	return nil
}

func (t *ticker) log(level slog.Level, message string, tick time.Time, err error) {
	t.producer.conn.guard.Log(level, message, slog.String("name", t.Name), slog.Time("tick", tick), slog.Any("error", err))
}
