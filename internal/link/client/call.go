package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/mq/mq/internal/api"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/guard"
	"github.com/mq/mq/internal/link"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/remote"
)

const (
	// longestSilence is how long a request may go without a byte of its reply before it is made again.
	longestSilence = 10 * time.Second
	// slowestUpload adds to that for each byte of the request.
	slowestUpload = time.Second / (64 << 10)
	// grace is how long a caller whose context has ended still waits to learn the outcome of a change.
	grace = 250 * time.Millisecond
)

// caller makes the calls of one Client.
type caller struct {
	link.Greeting
	to       *api.Client
	retryFor time.Duration
	guard    *guard.Guard
	// life ends when the Client has closed, or has given up closing in good order.
	life   context.Context
	giveUp context.CancelFunc
	away   atomic.Bool // the last call has not reached the store
}

func (c *caller) stop() {
	c.giveUp()
	c.to.Transport.CloseIdleConnections()
}

// refusal is an error of the store that a caller talks to.
type refusal struct {
	error
	by *caller
}

func (r refusal) Unwrap() error { return r.error }

// errorOf returns nil for nil.
func (c *caller) errorOf(e *link.Error) error {
	if e == nil {
		return nil
	}
	return refusal{e, c}
}

// IsOwnFull implements remote.Leaser.
func (c *caller) IsOwnFull(err error) bool {
	var r refusal
	return errors.As(err, &r) && r.by == c && errors.Is(r, errs.Full)
}

// isTransient reports whether a call has found no store at work, as during a restart.
func isTransient(err error) bool {
	return errors.Is(err, api.ErrNoAnswer) || errors.Is(err, errs.Closed)
}

// isUnknown reports whether a call may have had its effect in spite of its error.
func isUnknown(err error) bool {
	return errors.Is(err, api.ErrNoAnswer) && !errors.Is(err, api.ErrNotSent)
}

// unreachable is the error of a call that has changed nothing. It hides the cause's
// identity, since the server's errs.Closed would say that the Client is closed.
func unreachable(cause error) error {
	return fmt.Errorf("%w: %s", remote.ErrUnreachable, cause.Error())
}

// call makes one request, and gives it up after a silence.
func call[Out, In any](ctx context.Context, c *caller, verb link.Verb, in In, records []record.Record, silence time.Duration) (out Out, _ []record.Record, _ error) {
	frame, err := link.Encode(in, records)
	if err != nil {
		return out, nil, err
	} else if c.MaxRequestBytes > 0 && int64(len(frame)) > c.MaxRequestBytes {
		return out, nil, errs.New(errs.TooLarge, "the request is %d bytes, and the server's MaxRequestBytes is %d", len(frame), c.MaxRequestBytes)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(silence+time.Duration(len(frame))*slowestUpload, func() { cancel(fmt.Errorf("nothing came for %v", silence)) })
	defer watchdog.Stop()
	var received bytes.Buffer
	err = c.to.Link(ctx, verb, frame, progress{&received, func() { watchdog.Reset(silence) }})
	if err != nil {
		return out, nil, err
	}
	var reply link.Reply[Out]
	records, err = link.Decode(received.Bytes(), &reply)
	if err != nil {
		return out, nil, fmt.Errorf("%w from %s that can be read", api.ErrNoAnswer, c.to.Name)
	}
	err = c.errorOf(reply.Err)
	if !isTransient(err) && c.away.Swap(false) {
		c.guard.Log(slog.LevelInfo, "the server is back", slog.String("server", c.to.Name))
	}
	return reply.Value, records, err
}

// progress is a Writer that tells of each write.
type progress struct {
	io.Writer
	made func()
}

func (p progress) Write(b []byte) (int, error) {
	p.made()
	return p.Writer.Write(b)
}

// pause waits before a call is repeated, the longer the more often it has failed. It reports false if ctx has ended.
func (c *caller) pause(ctx context.Context, failures int, cause error) bool {
	const first, longest = 5 * time.Millisecond, 500 * time.Millisecond
	if ctx.Err() != nil {
		return false
	} else if failures > 1 && !c.away.Swap(true) { // One failure may be only an idle connection that was closed.
		c.guard.Log(slog.LevelWarn, "the server cannot be reached; trying again", slog.Any("error", cause))
	}
	wait := min(first<<min(failures, 10), longest)
	timer := time.NewTimer(wait/2 + rand.N(wait/2))
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

// retry repeats a call for retryFor while its error is transient.
func retry[Out, In any](ctx context.Context, c *caller, verb link.Verb, in In) (out Out, err error) {
	calling, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.life, cancel)()
	var lost error // that of an Abort which may have had its effect
	for failures, start := 0, time.Now(); calling.Err() == nil && c.life.Err() == nil && (failures == 0 || !c.isOverdue(start)); failures++ {
		out, _, err = call[Out](calling, c, verb, in, nil, longestSilence)
		if !isTransient(err) && (lost == nil || err == nil || errors.As(err, new(refusal))) {
			return out, err
		} else if verb == link.Abort && isUnknown(err) {
			lost = err
		}
		c.pause(calling, failures, err)
	}
	switch {
	case lost != nil:
		return out, unknown(errors.Join(ctx.Err(), lost))
	case ctx.Err() != nil:
		return out, ctx.Err()
	case c.life.Err() != nil:
		return out, errs.Closed
	}
	return out, unreachable(err)
}

// isOverdue reports whether to stop repeating. It also asks the wall clock, since the other stands still while the machine sleeps.
func (c *caller) isOverdue(since time.Time) bool {
	return c.life.Err() != nil || max(time.Since(since), time.Since(since.Round(0))) >= c.retryFor
}

// unknown is the error of a change that may have been made.
func unknown(cause error) error { return errs.New(errs.Failed, "the outcome is not known: %w", cause) }

// withGrace returns a context that ends a moment after ctx does, so that a change under way can still show its outcome.
func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return longer, func() {
		stop()
		cancel()
	}
}
