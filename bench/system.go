package main

import (
	"context"
	"fmt"
	"iter"
)

// queue is an open store of any system. Its calls return with whatever
// durability the system states.
type queue interface {
	// send may be called by many goroutines at once.
	send(m *message) error
	sendBatch(ms []*message) error
	// held asks the system how many messages it has that are not acknowledged.
	held() (int64, error)
	close() error
}

// streamer can send without waiting for each message.
type streamer interface {
	queue
	// stream returns when the last of ms is stored.
	stream(ms iter.Seq[*message]) error
}

// broker can also deliver, to one goroutine.
type broker interface {
	queue
	subscribe() error
	// receive waits for the next message and acknowledges it.
	receive() (receipt, error)
	// flush returns when the system has dealt with every acknowledgement.
	flush() error
}

// processor can also consume a message, store a value and send another message in one transaction.
type processor interface {
	broker
	// process does that for the next message: it stores the body under the key, and sends it to outputTopic.
	process() (receipt, error)
	// outputs asks the system how many values and how many messages that has left.
	outputs() (values, messages int64, err error)
}

// runner can run handlers.
type runner interface {
	queue
	// run returns when ctx has ended and the system has dealt with every acknowledgement.
	run(ctx context.Context, handlers int, handle func(receipt)) error
}

// system is a contestant.
type system struct {
	name       string // -systems names it.
	variant    string // It tells the system from others of that name in one row.
	module     string // Its version is reported.
	durability string
	open       func(dir string, b bodies) (queue, error)
	missing    func() string // If it is set, it names what the system needs and this machine lacks, or nothing.
}

// lacks returns what keeps the system from running here, or "".
func (s system) lacks() string {
	if s.missing == nil {
		return ""
	}
	return s.missing()
}

// label is the system's name in tables and targets.
func (s system) label() string {
	if s.variant == "" {
		return s.name
	}
	return s.name + ", " + s.variant
}

func (s system) as(variant string) system {
	s.variant = variant
	return s
}

var systems = []system{ours, raw, rawOverwrite, plainBolt, jetStreamSynced, jetStream, diskQueueSynced, diskQueue, sqlite, riverOnSQLite, asynqOnRedis, client}

// expectHeld fails unless the system itself counts n messages.
func expectHeld(q queue, n int64) error {
	held, err := q.held()
	if err == nil && held != n {
		return fmt.Errorf("holds %d messages, not %d", held, n)
	}
	return err
}

// fill sends the first n messages, in batches.
func fill(q queue, b bodies, n int64) error {
	ms := b.slots(min(1000, max(1, 2<<20/b.size)))
	for sent := int64(0); sent < n; sent += int64(len(ms)) {
		ms = ms[:min(int64(len(ms)), n-sent)]
		if err := q.sendBatch(numbered(ms, sent)); err != nil {
			return err
		}
	}
	return expectHeld(q, n)
}

func numbered(ms []*message, from int64) []*message {
	for i, m := range ms {
		m.number(from + int64(i))
	}
	return ms
}
