package mqwatermill

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/mq/mq"
)

// errNacked is a failed attempt's cause, since Watermill's Nack carries none.
var errNacked = errors.New("the Watermill handler nacked the message")

// subscription passes deliveries to one channel, and their answers back.
type subscription struct {
	life context.Context
	out  chan *message.Message
	// grace is how long an answer may still take once life has ended.
	grace time.Duration

	// sending is held to send on out, and exclusively to close it. A handler
	// that has run past its Timeout may still be running by then.
	sending sync.RWMutex
}

// close closes the channel. life must have ended.
func (s *subscription) close() {
	s.sending.Lock()
	defer s.sending.Unlock()
	close(s.out)
}

// send reports whether the channel's reader has taken msg before ctx ended.
func (s *subscription) send(ctx context.Context, msg *message.Message) bool {
	s.sending.RLock()
	defer s.sending.RUnlock()
	if s.life.Err() != nil {
		return false
	}
	select {
	case s.out <- msg:
		return true
	case <-ctx.Done():
		return false
	}
}

// deliver is an mq.Handler, so the lease lasts for as long as the answer takes.
func (s *subscription) deliver(leased context.Context, d *mq.Delivery) error {
	ctx, cancel := context.WithCancel(leased)
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()

	msg := decode(&d.Record)
	msg.SetContext(ctx)
	published := delayOf(msg)
	if s.send(ctx, msg) && !awaitAnswer(ctx, msg) {
		// A router that closes ends its subscriptions first, and then waits for its handlers.
		lastChance, stop := context.WithTimeout(leased, s.grace)
		defer stop()
		awaitAnswer(lastChance, msg)
	}

	// An ack counts even if the subscription has ended since. A nack may be due to that end.
	switch {
	case isClosed(msg.Acked()):
		return nil
	case s.life.Err() != nil:
		return d.Release()
	case isClosed(msg.Nacked()):
		return failure(published, delayOf(msg))
	}
	return context.Cause(ctx)
}

// awaitAnswer reports whether msg was acked or nacked before ctx ended.
func awaitAnswer(ctx context.Context, msg *message.Message) bool {
	select {
	case <-msg.Acked():
	case <-msg.Nacked():
	case <-ctx.Done():
		return false
	}
	return true
}

// failure lets a delay that the handler has set, as the middleware DelayOnError does, replace the Backoff.
func failure(published, nacked delayMetadata) error {
	wait, err := nacked.remaining()
	if nacked == published || wait == 0 || err != nil {
		return errNacked
	}
	return mq.RetryAfter(wait, errNacked)
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
