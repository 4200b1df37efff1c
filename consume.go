package mq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/errs"
)

// Handler processes one delivery. Returning nil acks it; an error or a panic is
// a Nack. It may also answer the Delivery itself, and then its result is ignored.
type Handler func(ctx context.Context, d *Delivery) error

// Consume runs h on each message, Concurrency at a time, inside the consumer's
// Middleware. A lease does not lapse while its handler runs, except by Timeout.
//
// When ctx ends, Consume stops fetching, waits for running handlers and returns nil.
// If the consumer or the broker is closed, it returns ErrClosed.
//
// A handler's context has ctx's values but does not end with it. It ends at Timeout,
// and with a [context.Cause] in these cases, after which an error spends no attempt:
//
//   - ErrClosed: the consumer or the broker is closed, or the deadline of Shutdown is near.
//   - ErrStale: Abandon or Seek has taken the message away.
//   - ErrAborted, which is an ErrStale: Abort has ended the message.
func (c *Consumer) Consume(ctx context.Context, h Handler) error {
	if h == nil {
		return errs.New(ErrInvalid, "the Handler is nil")
	}
	for i, wrap := range slices.Backward(c.opts.Middleware) {
		h = wrap(h)
		if h == nil {
			return errs.New(ErrInvalid, "Middleware %d returned a nil Handler", i)
		}
	}
	w := &workers{consumer: c, batchSize: 1, handler: func(_ context.Context, batch []*Delivery) error {
		return h(batch[0].ctx, batch[0])
	}}
	return w.work(ctx)
}

// ConsumeBatch is [Consumer.Consume] for batches of 1 to max deliveries, gathered as
// by ReceiveBatch. h may answer some of them itself. Returning nil acks the rest, and
// an error or a panic fails each. Timeout is for the whole call.
//
// Messages that fail together return in batches of half the size, so that one which is at
// fault ends up alone. Only a message that fails alone becomes a dead letter, but see
// [Delivery.Nack]. The context ends if any message of the batch is taken away.
//
// A batch that is being gathered when ctx ends or Shutdown begins is still handled.
// During an [Outage], each probe is a batch of one.
func (c *Consumer) ConsumeBatch(ctx context.Context, max int, h func(context.Context, []*Delivery) error) error {
	if err := validateBatchSize(max); err != nil {
		return err
	} else if h == nil {
		return errs.New(ErrInvalid, "the handler is nil")
	} else if len(c.opts.Middleware) > 0 {
		return errs.New(ErrInvalid, "Middleware wraps the Handler of Consume, and cannot wrap that of ConsumeBatch")
	}
	w := &workers{consumer: c, batchSize: max, handler: func(ctx context.Context, batch []*Delivery) error {
		return h(ctx, slices.Clone(batch)) // The handler may keep or change its slice.
	}}
	return w.work(ctx)
}

// workers is the goroutines of one Consume or ConsumeBatch.
type workers struct {
	consumer  *Consumer
	batchSize int
	handler   func(context.Context, []*Delivery) error

	fetchCtx, handlerCtx context.Context
	stop                 context.CancelCauseFunc
	turn                 chan struct{}  // a lock: one worker at a time waits for messages, so that a new one does not wake all
	places               sync.WaitGroup // A worker that user code has ended or has hung passes its place on.
}

// work runs the workers until ctx ends or the consumer fails.
func (w *workers) work(ctx context.Context) error {
	c := w.consumer
	handlerCtx, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cancel(nil)
	defer context.AfterFunc(c.life, func() { cancel(ErrClosed) })()
	defer context.AfterFunc(c.conn.handlersLife, func() { cancel(errShuttingDown) })()
	w.handlerCtx, w.turn = handlerCtx, make(chan struct{}, 1)
	w.fetchCtx, w.stop = context.WithCancelCause(ctx)
	defer w.stop(nil)

	// Workers are counted before they can get a lease, so that Shutdown cannot miss a handler.
	c.leaser.AddHandlers(c.opts.Concurrency)
	w.places.Add(c.opts.Concurrency)
	for range c.opts.Concurrency {
		go w.run()
	}
	w.places.Wait()
	if err := context.Cause(w.fetchCtx); ctx.Err() == nil || !errors.Is(err, context.Cause(ctx)) {
		return err
	}
	return nil
}

// worker is one of those goroutines.
type worker struct {
	*workers
	scope    handlerScope
	batch    []*Delivery
	watchdog *time.Timer // It runs while a handler with a Timeout does.
	replaced bool        // Its handler has run too far past Timeout, and another worker has its place.
}

func (w *workers) run() {
	me := &worker{workers: w, scope: newHandlerScope(w.handlerCtx)}
	var err error
	defer func() {
		switch {
		case me.replaced:
		case err == nil: // User code has called runtime.Goexit.
			go w.run()
		default:
			w.stop(err)
			w.consumer.leaser.AddHandlers(-1)
			w.places.Done()
		}
	}()
	for err == nil && !me.replaced {
		err = me.handleNext()
	}
}

// handlerScope is the context that one worker gives its handlers. It is reused until it is cancelled,
// and is not cancelled when a handler returns, since work that the handler started may go on.
type handlerScope struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
}

func newHandlerScope(parent context.Context) (s handlerScope) {
	s.ctx, s.cancel = context.WithCancelCause(parent)
	return s
}

// handlerCall is one call of a handler.
type handlerCall struct {
	handlerScope
	returned atomic.Bool
}

// interrupt cancels the handler, unless it has returned. It runs under the Leaser's mutex, which the
// worker takes between setting returned and checking its scope, so a late interrupt never hits the next call.
func (c *handlerCall) interrupt(cause error) {
	if !c.returned.Load() {
		c.cancel(cause)
	}
}

// isCancelled reports whether the broker has told the handler to stop. c may be nil.
func (c *handlerCall) isCancelled() bool { return c != nil && c.ctx.Err() != nil }

// handleNext gathers a batch, and runs the handler on the deliveries that are still leased.
func (w *worker) handleNext() error {
	clear(w.batch)
	batch, err := w.gatherInTurn(w.batch[:0])
	if err != nil {
		return err
	}
	if w.scope.ctx.Err() != nil {
		w.scope = newHandlerScope(w.handlerCtx)
	}
	call := &handlerCall{handlerScope: w.scope}
	defer call.returned.Store(true)
	w.batch, err = w.consumer.handOut(w.fetchCtx, batch, call)
	switch {
	case len(w.batch) == 0:
	case w.consumer.opts.Timeout == 0:
		w.handle(call.ctx)
	default:
		w.handleWithTimeout(call.ctx)
	}
	return err
}

func (w *workers) gatherInTurn(empty []*Delivery) ([]*Delivery, error) {
	if w.batchSize == 1 { // Passing the turn would cost a switch of goroutines for each message of a backlog.
		if d, _, _ := w.consumer.next(w.fetchCtx, delivery.Take{NoTimeout: true, ForBatch: true}); d != nil { // An error will come again.
			return append(empty, d), nil
		}
	}
	w.turn <- struct{}{}
	defer func() { <-w.turn }()
	return w.consumer.gather(w.fetchCtx, empty, w.batchSize)
}

// runHandler runs the Before hooks and the handler.
func (w *worker) runHandler(ctx context.Context) error {
	for _, d := range w.batch {
		d.begin(ctx)
	}
	return w.handler(ctx, w.batch)
}

func (w *worker) handle(ctx context.Context) {
	w.consumer.conn.guard.Run("handler", func() error { return w.runHandler(ctx) }, func(err error, _ bool) {
		answerAll(w.batch, verdict{err: err})
	})
}

func (w *worker) handleWithTimeout(ctx context.Context) {
	const shortestGrace, longestGrace = 100 * time.Millisecond, time.Second
	timeout := w.consumer.opts.Timeout
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	limit := max(timeout+min(max(timeout, shortestGrace), longestGrace), timeout) // The sum may overflow.
	if w.watchdog == nil {
		w.watchdog = time.AfterFunc(limit, w.replace)
	} else {
		w.watchdog.Reset(limit)
	}
	w.consumer.conn.guard.Run("handler", func() error { return w.runHandler(ctx) }, func(err error, _ bool) {
		w.replaced = !w.watchdog.Stop()
		switch {
		case w.replaced:
		case errors.Is(ctx.Err(), context.DeadlineExceeded):
			answerAll(w.batch, w.timedOut(err))
		default:
			answerAll(w.batch, verdict{err: err})
		}
	})
}

// replace answers for a handler that has not returned in time, and starts another worker.
func (w *worker) replace() {
	defer func() { go w.run() }()
	defer w.scope.cancel(nil) // Any sooner, and the failure would spend no attempt.
	answerAll(w.batch, w.timedOut(nil))
}

func (w *worker) timedOut(result error) verdict {
	return verdict{err: result, timedOut: fmt.Errorf("the handler ran past its Timeout of %v: %w", w.consumer.opts.Timeout, context.DeadlineExceeded)}
}

// answerAll gives a handler's result to the deliveries that it has not answered itself.
func answerAll(batch []*Delivery, result verdict) {
	defer func() {
		if len(batch) > 0 { // User code has called runtime.Goexit.
			answerAll(batch, result)
		}
	}()
	for len(batch) > 0 {
		d := batch[0]
		batch = batch[1:]
		var err error
		if result.err == nil && result.timedOut == nil {
			err = d.Ack()
		} else {
			err = d.fail(result)
		}
		if errors.Is(err, ErrStale) { // The handler has answered, or has left that to an Update.
			d.c.leaser.HandlerReturned(&d.lease)
		}
	}
}
