package remoting

import (
	"context"

	"github.com/mq/mq/internal/rocketmq/frame"
)

// A lane is a bounded set of goroutines. No lane waits for another.
type lane int

const (
	pulls   lane = iota // These may be held for a message.
	queries             // These read the store.
	updates             // These wait for a commit.
	relays              // These wait for another client.
	delays              // These wait for the end of an injected delay.
	lanes
)

const (
	// A request costs one slot of its lane for each slotBytes that it holds, or part of them.
	slotBytes   = 4 << 10
	serverSlots = 16384
	// One connection may fill a quarter of a lane.
	connShare = 4

	// Only so many requests of a lane, and of a connection, build a large frame at once.
	laneReaders = 8
	connReaders = 2
)

// run makes h run in the lane. A full lane refuses, since a reader that waited
// could not take the very frames that the lane is waiting for.
func (l lane) run(h handler) handler {
	return func(c *conn, r *request) (*frame.Command, error) {
		cost := int64(r.memory+slotBytes-1) / slotBytes
		if !c.share[l].take(cost) {
			return nil, tooBusy("this connection", c.share[l].limit)
		}
		if !c.load[l].take(cost) {
			c.share[l].give(cost)
			return nil, tooBusy("the server", c.load[l].limit)
		}
		go c.handle(r, func(c *conn, r *request) (*frame.Command, error) {
			defer c.share[l].give(cost)
			defer c.load[l].give(cost)
			return h(c, r)
		})
		return nil, errLater
	}
}

func tooBusy(who string, limit int64) error {
	return refuse(codeBusy, "%s has too many such requests in progress; the limit is %d, and each counts once for every %d bytes", who, limit, slotBytes)
}

// query makes h run in the lane of queries, once there is room for its response.
func query(h handler) handler {
	return queries.run(func(c *conn, r *request) (*frame.Command, error) {
		if err := r.beginRead(c.ctx, c, queries); err != nil {
			return nil, err
		}
		return h(c, r)
	})
}

// awaitTurn waits until the caller may build a large frame for the client, so
// that clients which ask and never read hold little memory. The caller posts
// the frame and then calls end.
func (c *conn) awaitTurn(ctx context.Context, l lane) (end func(), err error) {
	if err := acquire(ctx, c.readers); err != nil {
		return nil, err
	}
	if err := c.awaitLaneReader(ctx, c.laneReaders[l]); err != nil {
		<-c.readers
		return nil, err
	}
	return func() {
		<-c.laneReaders[l]
		<-c.readers
	}, nil
}

// awaitLaneReader takes one of a lane's slots at a moment when both the server and the
// connection have room. It never holds the slot while it waits for its own client.
func (c *conn) awaitLaneReader(ctx context.Context, slots chan struct{}) error {
	for {
		if err := c.out.awaitRoom(ctx); err != nil {
			return err
		}
		if err := acquire(ctx, slots); err != nil {
			return err
		}
		err := c.output.awaitRoom(ctx)
		if err == nil && c.out.hasRoom() {
			return nil
		}
		<-slots
		if err != nil {
			return err
		}
	}
}

// whenRoom runs post, which builds and posts a request of the server's, in its turn.
func (c *conn) whenRoom(ctx context.Context, post func() error) error {
	end, err := c.awaitTurn(ctx, relays)
	if err != nil {
		return err
	}
	defer end()
	return post()
}

// acquire takes a slot. It prefers a free one to a context that is done.
func acquire(ctx context.Context, slots chan<- struct{}) error {
	select {
	case slots <- struct{}{}:
		return nil
	default:
	}
	select {
	case slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
