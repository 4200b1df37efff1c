package bridge

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/mq/mq/bridge/internal/cluster"
	"github.com/mq/mq/bridge/internal/outage"
)

// A reader stops adding pulls to one commit at either of these sizes. The
// bytes are those of the inflated bodies, which is what takes the time.
const gatherMessages, gatherBytes = 1024, 1 << 20

// reader mirrors one of the cluster's queues, in order. It pulls, stores and
// confirms, and pulls nothing further in the meantime.
type reader struct {
	*mirror
	queue   cluster.Queue
	log     *slog.Logger
	outage  *outage.Tracker // The readers of one topic and broker share it, and it logs.
	trouble outage.Tracker  // This is the reader's own, which sets its pauses.
	held    int64           // This is the reader's part of the mirror's room.

	// locate sets the fields below.
	next       int64         // the offset to pull next
	place      bookmark      // as in the store
	claim      cluster.Claim // as in the cluster
	confirmed  int64         // the group's offset, as in the cluster
	since      int64         // where this store's unbroken run of offsets began
	newGroup   bool          // The group has yet to pull from the queue, so it has missed nothing.
	connection int           // The place holds only on this one of the connections to the broker.

	nextIdleCheck time.Time
}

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
		} else if !errors.Is(err, errPlaceLost) {
			r.outage.Note(fmt.Errorf("broker %q, queue %d, offset %d: %w", r.queue.Broker, r.queue.ID, r.next, err))
		}
		r.trouble.Note(err)
		r.trouble.BackOff(ctx)
	}
}

// follow copies messages until something fails.
func (r *reader) follow(ctx context.Context) error {
	if err := r.locate(ctx); err != nil {
		return err
	}
	for first := true; ; first = false {
		got, err := r.gather(ctx)
		if err == nil {
			err = r.verify(ctx)
		}
		if err != nil {
			return err
		}
		if first {
			r.outage.Note(nil)
			r.trouble.Note(nil)
		}
		if r.next == r.confirmed {
			outage.Pause(ctx, outage.MinPause) // A broker may answer at once that it has nothing.
			err = r.checkConfirmed(ctx)
		} else {
			err = r.keep(ctx, got)
		}
		if err != nil {
			return err
		}
		r.release()
		r.newGroup = false
	}
}

// keep stores and confirms all that comes before r.next.
func (r *reader) keep(ctx context.Context, got batch) (err error) {
	place := got.last
	if place.Host == "" || place.next() != r.next {
		place, err = r.mark(ctx)
		if err != nil {
			return err
		}
	}
	if missed := got.missed; missed.count > 0 && !r.newGroup {
		r.log.Warn("bridge: missed messages that the cluster has deleted or passed over",
			"first", missed.first, "last", missed.last, "count", missed.count)
	}
	if err := r.store(ctx, got.arrivals, place); err != nil {
		return err
	}
	r.place = place
	return r.confirm(ctx)
}

// batch is what some pulls in a row have brought.
type batch struct {
	arrivals []arrival
	last     bookmark // It is that of the last record, which may not be one to store.
	missed   gaps
}

// gaps sums up the offsets for which pulls have brought no record.
type gaps struct{ first, last, count int64 }

// add counts the offsets from first up to end, if there are any.
func (g *gaps) add(first, end int64) {
	if first >= end {
		return
	}
	if g.count == 0 {
		g.first = first
	}
	g.last, g.count = end-1, g.count+end-first
}

// gather pulls the messages for one commit. An answer for which the mirror has
// no room is let go and pulled again later, so a reader that waits holds nothing.
func (r *reader) gather(ctx context.Context) (got batch, err error) {
	var size int64
	for count, inflated := 0, 0; count < gatherMessages && inflated < gatherBytes; {
		pulled, err := r.pull(ctx, size == 0)
		if size > 0 && (err != nil || pulled.Next < r.next) {
			break // What has come is stored first, and the next pull meets the same.
		} else if err != nil {
			return batch{}, err
		}
		if needed := size + pulled.Size; !r.tryHold(needed) {
			if size > 0 {
				break
			}
			if err := r.hold(ctx, needed); err != nil {
				return batch{}, err
			}
			continue
		}
		for _, raw := range pulled.Records {
			if ctx.Err() != nil {
				return batch{}, ctx.Err()
			}
			r.inflating.Lock()
			decoded := decode(raw)
			entry, foreign := inbound(raw, decoded, r.origin, r.Group)
			inflated += len(decoded.Body)
			r.inflating.Unlock()
			got.missed.add(r.next, raw.QueueOffset)
			got.last, r.next = bookmarkOf(raw), raw.QueueOffset+1
			if foreign {
				got.arrivals = append(got.arrivals, arrival{entry, got.last})
			}
		}
		got.missed.add(r.next, pulled.Next)
		r.next, count, size = pulled.Next, count+len(pulled.Records), size+pulled.Size
		// At a queue's start, verify has no message by which to tell that two pulls came from one queue.
		if pulled.Next >= pulled.End || len(pulled.Records) == 0 || r.place.Offset < 0 {
			break
		}
	}
	return got, nil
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
