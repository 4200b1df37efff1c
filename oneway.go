package mq

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
)

// SendOneway is SendAsync with no callback: nil means only that the message was
// accepted. If it then cannot be stored, as at MaxBytes, the next [Broker.Flush],
// [Producer.Close] or [Broker.Close] returns an error. The loss is also logged,
// and counted in Stats.OnewayLost.
func (p *Producer) SendOneway(ctx context.Context, m Message) error { return p.SendAsync(ctx, m, nil) }

// onewayLoss is a number of lost messages, with the topic and the error of one of them.
type onewayLoss struct {
	messages int64
	topic    string
	cause    error
}

func (l onewayLoss) plus(other onewayLoss) onewayLoss {
	if l.messages == 0 {
		return other
	}
	l.messages += other.messages
	return l
}

func (l onewayLoss) err() error {
	if l.messages == 0 {
		return nil
	}
	return fmt.Errorf("%w (one-way sends lost: %d, as to topic %q)", l.cause, l.messages, l.topic)
}

// onewayLosses keeps each loss until a call has reported it. It keeps them by
// producer, so that closing one does not use up the report of another.
type onewayLosses struct {
	guard *guard
	total atomic.Int64 // since Open, reported or not

	mu         sync.Mutex // Its holder takes no other lock.
	unreported map[*Producer]onewayLoss
}

// add notes messages that had no callback and were not stored. from is nil for those of a Log.
func (o *onewayLosses) add(from *Producer, loss onewayLoss) {
	o.guard.logLater(slog.LevelError, "a one-way send failed", slog.String("topic", loss.topic), slog.Any("error", loss.cause))
	o.total.Add(loss.messages)
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.unreported == nil {
		o.unreported = map[*Producer]onewayLoss{}
	}
	o.unreported[from] = o.unreported[from].plus(loss)
}

// reportOf returns the error for one producer's losses, and forgets them.
func (o *onewayLosses) reportOf(p *Producer) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	loss := o.unreported[p]
	delete(o.unreported, p)
	return loss.err()
}

// reportAll returns the error for all losses, and forgets them.
func (o *onewayLosses) reportAll() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	var all onewayLoss
	for _, loss := range o.unreported {
		all = all.plus(loss)
	}
	o.unreported = nil
	return all.err()
}
