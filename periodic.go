package mq

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/mq/mq/internal/engine"
	"github.com/mq/mq/internal/engine/timers"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/remote"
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
	// Message returns what to send for a tick. It is called again if the send is tried again,
	// and by [Broker.SendNow]. The calls for one SendEvery never overlap.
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
// The store remembers each Name for good. Sent ticks repeat only if the clock is set back by more than a week.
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
	} else if p.conn.openTicker == nil {
		return p.conn.needBroker("SendEvery")
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(p.life, stop)()
	job.Name = record.Namespace(p.opts.Namespace).Wrap(job.Name)
	t := &ticker{Periodic: job, producer: p, state: p.conn.openTicker(running, job.Name), life: running, turn: make(chan struct{}, 1)}
	defer t.state.Close()
	t.started = t.now()
	t.turn <- struct{}{}
	defer p.conn.tickers.add(t)()
	err := t.run(running)
	switch {
	case errors.Is(err, errScheduleEnded), ctx.Err() != nil && errors.Is(err, ctx.Err()):
		return nil
	case p.life.Err() != nil:
		return ErrClosed
	}
	return err
}

// PeriodicStatus is how a periodic message stands.
type PeriodicStatus struct {
	// Name is that of its [Periodic], with any namespace.
	Name string
	// Last is the tick for which it was last sent, or zero. SendNow does not count.
	Last time.Time
	// Next is the tick to come, or zero if the schedule has ended. One in the past is
	// overdue, as when nothing is Running.
	Next time.Time
	// Running says that this Broker has a call of SendEvery for it.
	Running bool
}

// runningTickers is the calls of SendEvery on one Broker.
type runningTickers struct {
	mu  sync.Mutex // Its holder takes no other lock.
	all []*ticker
}

func (r *runningTickers) add(t *ticker) (remove func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.all = append(r.all, t)
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.all = slices.DeleteFunc(r.all, func(other *ticker) bool { return other == t })
	}
}

// find returns the newest ticker with a name, or nil.
func (r *runningTickers) find(name string) *ticker {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, t := range slices.Backward(r.all) {
		if t.Name == name && t.life.Err() == nil {
			return t
		}
	}
	return nil
}

func errNotRunning(name string) error {
	return errs.New(ErrNotFound, "no periodic message %.200q is running; only the program that calls SendEvery knows what to send", name)
}

type tickKey struct{}

// TickFrom tells a [SendHook] whether its send is one of [Producer.SendEvery] or [Broker.SendNow],
// and for which tick. The other values of such a context are shared by all ticks, so a tracer should start afresh.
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
	state    remote.Ticker // the stored ticks, and the clock to sleep by
	started  time.Time
	life     context.Context // ends with the call, and has the values of its context
	// turn is a lock on the user's Schedule and Message. The call has it except while it sleeps, when SendNow may.
	turn chan struct{}

	// next is the Schedule's tick after last. It is kept because a Schedule with jitter answers differently each time.
	last, next time.Time
}

// saveTicks replaces the stored ticks, with no message.
func (t *ticker) saveTicks(ctx context.Context, old, next ticks.History) error {
	return t.producer.conn.appender.Append(ctx, &engine.Request{With: &timers.TickChange{Name: t.Name, Old: old, Next: next}})
}

// sleep is [timers.Ticker.Sleep] without the turn.
func (t *ticker) sleep(ctx context.Context, from, until time.Time) error {
	<-t.turn
	defer func() { t.turn <- struct{}{} }()
	return t.state.Sleep(ctx, from, until)
}

// sendNow sends the message for the present time, which it gives in the zone of the Schedule's ticks.
func (t *ticker) sendNow(ctx context.Context) (SendResult, error) {
	select {
	case t.turn <- struct{}{}:
		defer func() { <-t.turn }()
	case <-t.life.Done():
		return SendResult{}, errNotRunning(t.Name)
	case <-ctx.Done():
		return SendResult{}, ctx.Err()
	}
	sending, cancel := context.WithCancel(context.WithoutCancel(t.life))
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	now := t.now().In(t.next.Location())
	result, err := t.producer.Send(context.WithValue(sending, tickKey{}, now), t.Message(now))
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		err = ctx.Err()
	}
	return result, err
}

func (t *ticker) now() time.Time { return t.producer.conn.appender.Now() }

func (t *ticker) run(ctx context.Context) error {
	for ctx.Err() == nil {
		err := t.step(ctx)
		if t.isWaitedOut(err) {
			now := t.now()
			err = t.sleep(ctx, now, now.Add(fullRetry))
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
			if err := t.saveTicks(ctx, stored, place.History); err != nil {
				return err
			}
		}
		return t.sleep(ctx, now, t.next)
	}
	tick := t.next
	if !t.CatchUp {
		tick = ticks.Latest(t.Schedule.Next, tick, now)
	}
	t.setLast(tick)
	done := place.Done(ticks.Nanos(tick)).Expect(t.due()).History
	return t.sendOrSkip(ctx, tick, stored, done)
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
func (t *ticker) sendOrSkip(ctx context.Context, tick time.Time, stored, done ticks.History) error {
	start, patience := t.now(), lateTickPatience
	if !t.next.IsZero() {
		patience = max(t.next.Sub(start), min(t.next.Sub(tick), patience))
	}
	for pause := firstTickRetry; ; pause = min(2*pause, longestTickRetry) {
		err := t.send(ctx, tick, stored, done)
		if !t.isRefusal(ctx, err) {
			return err
		}
		now := t.now()
		left := patience - now.Sub(start)
		if left <= 0 || errors.Is(err, ErrInvalid) || errors.Is(err, ErrTooLarge) {
			t.log(slog.LevelError, "a periodic message was refused, and its tick is skipped", tick, err)
			return t.saveTicks(ctx, stored, done)
		}
		t.log(slog.LevelWarn, "a periodic message was refused, and will be tried again", tick, err)
		err = t.sleep(ctx, now, now.Add(min(pause, left)))
		if err != nil || t.now().Before(start) { // A clock that is set back needs a new plan.
			return err
		}
	}
}

// isRefusal reports whether an error is about one message, and not about the call or the store.
func (t *ticker) isRefusal(ctx context.Context, err error) bool {
	if err == nil || t.isWaitedOut(err) || errors.Is(err, timers.ErrTickTaken) {
		return false
	}
	b := t.producer.conn.broker
	return ctx.Err() == nil && t.producer.life.Err() == nil && (b == nil || b.Err() == nil)
}

// isWaitedOut reports whether the store is full or, being in another process, is away. The stored ticks then tell whether a send has succeeded.
func (t *ticker) isWaitedOut(err error) bool {
	return errors.Is(err, ErrFull) || t.producer.conn.broker == nil && (errors.Is(err, remote.ErrUnreachable) || errors.Is(err, ErrFailed))
}

func (t *ticker) send(ctx context.Context, tick time.Time, stored, done ticks.History) error {
	s, m := &sending{producer: t.producer}, t.Message(tick)
	err := t.producer.add(context.WithValue(ctx, tickKey{}, tick), s, &m, sendMode{waits: true, born: t.now()})
	if err == nil {
		s.request.With = &timers.TickChange{Name: t.Name, Old: stored, Next: done, Sent: ticks.Nanos(tick)}
		err = t.producer.conn.appender.Append(ctx, &s.request)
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
