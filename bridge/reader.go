package bridge

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/bridge/internal/cluster"
	"github.com/mq/mq/internal/record"
)

const (
	// A reader stops adding pulls to one commit at either of these sizes. The
	// bytes are those of the inflated bodies, which is what takes the time.
	gatherMessages, gatherBytes = 1024, 1 << 20

	// confirmGrace is how long a reader that is stopped waits to confirm what it has stored.
	confirmGrace = time.Second
)

// reader mirrors one of the cluster's queues, in order. It pulls, stores and
// confirms, and pulls nothing further in the meantime.
type reader struct {
	*mirror
	queue   cluster.Queue
	outage  *outage // The readers of one topic and broker share it, and it logs.
	trouble outage  // This is the reader's own, which sets its pauses.
	next    int64   // This is the offset to pull next.
	held    int64   // This is the reader's part of the mirror's room.

	connection int // The place holds only on this one of the connections to the broker.
}

// storeError is a failure of the store, which waiting does not cure.
type storeError struct{ error }

// run starts over after each failure of the cluster, until ctx ends or the store fails.
func (r *reader) run(ctx context.Context) {
	for {
		err := r.follow(ctx)
		r.release()
		var fatal storeError
		if ctx.Err() != nil {
			return
		} else if errors.As(err, &fatal) {
			r.fail(fatal.error)
			return
		}
		r.outage.note(fmt.Errorf("broker %q, queue %d, offset %d: %w", r.queue.Broker, r.queue.ID, r.next, err))
		r.trouble.note(err)
		r.trouble.backOff(ctx)
	}
}

// follow copies messages until something fails.
func (r *reader) follow(ctx context.Context) error {
	confirmed, err := r.client.Offset(ctx, r.queue)
	if err != nil {
		return err
	}
	r.next, r.connection = confirmed, r.client.Connections(r.queue.Addr)
	if err := r.checkPlace(ctx); err != nil {
		return err
	}
	for first := true; ; first = false {
		if r.next != confirmed {
			if err := r.confirm(ctx); err != nil {
				return err
			}
			confirmed = r.next
		}
		arrivals, err := r.gather(ctx)
		if err != nil {
			return err
		}
		if first {
			r.outage.note(nil)
			r.trouble.note(nil)
		}
		if err := r.store(ctx, arrivals); err != nil {
			return storeError{err}
		}
		r.release()
		if r.next == confirmed {
			pause(ctx, minPause) // A broker may answer at once that it has nothing.
		}
	}
}

// checkPlace compares the queue with the bookmark. It moves on past what the store
// has already, or back if the queue has used offsets again for other messages.
func (r *reader) checkPlace(ctx context.Context) error {
	place, err := r.loadBookmark(ctx, r.queue)
	if err != nil {
		return storeError{err}
	} else if place.Offset < 0 {
		return nil
	}
	pulled, err := r.client.Pull(ctx, r.queue, place.Offset, false)
	if errors.Is(err, cluster.ErrDamaged) {
		return nil // It proves nothing either way.
	} else if err != nil {
		return err
	}
	found := bookmark{Offset: -1}
	if len(pulled.Records) > 0 {
		found = bookmarkOf(pulled.Records[0])
	}
	shrunk := r.next > pulled.End || place.Offset >= pulled.End
	replaced := found.Offset == place.Offset && found.Time != place.Time
	switch {
	case found == place && (place.Offset >= r.next || shrunk):
		r.next = place.Offset + 1
	case replaced && found.Time < place.Time: // The broker's clock has gone back, so times tell nothing.
		r.next = 0
	case replaced || shrunk:
		since, err := r.client.OffsetAt(ctx, r.queue, place.Time)
		if err != nil {
			return err
		}
		r.next = min(r.next, since)
	}
	return nil
}

// confirm tells the cluster what is on disk. It outlasts ctx a little, so that
// the machine that takes the queue over does not get those messages too.
func (r *reader) confirm(ctx context.Context) error {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(confirmGrace, cancel) })
	defer stop()
	return r.client.Commit(longer, r.queue, r.next)
}

// gather pulls the messages for one commit. An answer for which the mirror has
// no room is let go and pulled again later, so a reader that waits holds nothing.
func (r *reader) gather(ctx context.Context) (arrivals []arrival, err error) {
	var size int64
	for count, inflated := 0, 0; count < gatherMessages && inflated < gatherBytes; {
		pulled, err := r.pull(ctx, size == 0)
		if size > 0 && (err != nil || pulled.Next < r.next) {
			break // What has come is stored first, and the next pull meets the same.
		} else if err != nil {
			return nil, err
		}
		if pulled.Next < r.next { // The broker's advice may pass over new messages.
			err := r.checkPlace(ctx)
			r.next = min(r.next, pulled.Next)
			return nil, err
		}
		if needed := size + pulled.Size; !r.tryHold(needed) {
			if size > 0 {
				break
			}
			if err := r.hold(ctx, needed); err != nil {
				return nil, err
			}
			continue
		}
		for _, raw := range pulled.Records {
			if ctx.Err() != nil {
				return nil, ctx.Err()
			}
			r.inflating.Lock()
			decoded := decode(raw)
			entry, foreign := inbound(raw, decoded, r.origin, r.Group)
			inflated += len(decoded.Body)
			r.inflating.Unlock()
			if foreign {
				arrivals = append(arrivals, arrival{entry, bookmarkOf(raw)})
			}
		}
		r.next, count, size = pulled.Next, count+len(pulled.Records), size+pulled.Size
		if pulled.Next >= pulled.End || len(pulled.Records) == 0 {
			break
		}
	}
	return arrivals, nil
}

// pull fails on a new connection, since a broker that has started again may have
// other messages at the same offsets.
func (r *reader) pull(ctx context.Context, wait bool) (cluster.Pulled, error) {
	pulled, err := r.client.Pull(ctx, r.queue, r.next, wait)
	if err == nil && r.client.Connections(r.queue.Addr) != r.connection {
		return cluster.Pulled{}, fmt.Errorf("the connection to %s was broken", r.queue.Addr)
	}
	return pulled, err
}

// tryHold raises the reader's part of the room to size, if that takes no waiting.
func (r *reader) tryHold(size int64) bool {
	if size > r.held && !r.room.TryAcquire(size-r.held) {
		return false
	}
	r.held = max(r.held, size)
	return true
}

// hold waits until the reader's part of the room is size.
func (r *reader) hold(ctx context.Context, size int64) error {
	r.release()
	if err := r.room.Acquire(ctx, size); err != nil {
		return err
	}
	r.held = size
	return nil
}

func (r *reader) release() {
	r.room.Release(r.held)
	r.held = 0
}

// arrival is a message to store, and its place in the cluster's queue.
type arrival struct {
	entry mq.Entry
	place bookmark
}

// store puts messages on disk in order. If they do not go in together it halves
// them, until it is waiting for room for one, or has found the one at fault.
func (r *reader) store(ctx context.Context, arrivals []arrival) error {
	for len(arrivals) > 0 {
		err := r.commit(ctx, arrivals)
		switch half := len(arrivals) / 2; {
		case err == nil:
			r.full.note(nil)
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case half > 0:
			if err := r.store(ctx, arrivals[:half]); err != nil {
				return err
			}
			arrivals = arrivals[half:]
		case errors.Is(err, mq.ErrFull):
			r.full.note(err)
			r.full.backOff(ctx)
		default:
			bad := arrivals[0]
			return fmt.Errorf("bridge: storing message %q of topic %q (broker %q, queue %d, offset %d): %w",
				bad.entry.Property(record.PropID), r.queue.Topic, r.queue.Broker, r.queue.ID, bad.place.Offset, err)
		}
	}
	return nil
}

// commit stores messages together with the bookmark of the last.
func (r *reader) commit(ctx context.Context, arrivals []arrival) error {
	return r.broker.Update(ctx, func(tx *mq.Tx) error {
		for _, a := range arrivals {
			if err := r.log.AppendTx(tx, a.entry); err != nil {
				return err
			}
		}
		return r.saveBookmark(tx, r.queue, arrivals[len(arrivals)-1].place)
	})
}
