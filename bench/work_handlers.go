package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"

	"github.com/mq/mq"
)

// tally is a receipt that many handlers add to. It ends their run at a total.
type tally struct {
	count, bytes, total atomic.Int64
	keys                atomic.Uint64
	stop                context.CancelFunc
}

func (t *tally) add(r receipt) {
	t.bytes.Add(r.bytes)
	t.keys.Add(r.keys)
	if t.count.Add(r.count) == t.total.Load() {
		t.stop()
	}
}

// expect sets the total, which the handlers may have reached already.
func (t *tally) expect(total int64) {
	t.total.Store(total)
	if t.count.Load() == total {
		t.stop()
	}
}

// handling runs some handlers on the clock beside feed, until they have had as many messages as that leaves in t.count.
func handling(t *trial, q queue, handlers int, feed func() error) error {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	got, ended := &tally{stop: stop}, make(chan error, 1)
	err := t.timed(func() error {
		go func() { ended <- q.(runner).run(ctx, handlers, got.add) }()
		err := feed()
		if err != nil {
			stop()
		}
		got.expect(t.count)
		return errors.Join(err, <-ended)
	})
	if err != nil {
		return err
	}
	return errors.Join(receipt{got.count.Load(), got.bytes.Load(), got.keys.Load()}.check(t.count, small), expectHeld(q, 0))
}

// handles fills a backlog of n messages, and drains it with some handlers.
func handles(handlers int, n int64) work {
	return func(t *trial) error {
		return t.with(small, func(q queue) error {
			if err := fill(q, small, n); err != nil {
				return err
			}
			t.counted(n, small)
			return handling(t, q, handlers, func() error { return nil })
		})
	}
}

// runsJobs has 16 goroutines send while handlers run. The clock stops when those have caught up.
func runsJobs(t *trial) error {
	slots := small.slots(16)
	return t.with(small, func(q queue) error {
		return handling(t, q, t.sizes.crowd, func() error { return sendEach(t, q, slots, 0) })
	})
}

// readsTopics drains a backlog that is spread evenly over some topics, with one consumer.
func readsTopics(count int, n int64) work {
	names := make([]string, count)
	for i := range names {
		names[i] = topic + strconv.Itoa(i)
	}
	return func(t *trial) error {
		return t.with(small, func(q queue) (err error) {
			e, slot := q.(*engine), small.slots(1)[0]
			e.consumer, err = e.broker.NewConsumer(mq.ConsumerOptions{Group: group, Topics: names})
			for i := int64(0); i < n && err == nil; i++ {
				m := slot.number(i).native()
				m.Topic = names[i%int64(count)]
				err = e.producer.SendOneway(context.Background(), m)
			}
			if err := errors.Join(err, e.flush()); err != nil {
				return fmt.Errorf("filling: %w", err)
			}
			return timedDrain(t, e, small, n, 0)
		})
	}
}
