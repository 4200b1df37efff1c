package receiving

import (
	"context"
	"errors"

	"github.com/mq/mq/bridge/internal/cluster"
)

// fetch pulls from a lane. A broker whose machine has failed loses its latest records, and gives their offsets to
// new ones. So after a new connection, or an order to go back, the answer may be only where those begin.
func (h *holding) fetch(ctx context.Context, l *lane, offset int64, wait bool) (cluster.Pulled, error) {
	client := h.member.client
	connection := client.Connections(l.from.Addr)
	pulled, err := client.Pull(ctx, l.from, offset, wait)
	if err != nil {
		return pulled, err
	}
	if client.Connections(l.from.Addr) != l.connection || pulled.Next < offset {
		unread, err := h.firstUnread(ctx, l, offset)
		if err != nil {
			return pulled, err
		} else if unread < offset {
			h.outage.Log.Warn("bridge: the topic has been made anew, or its broker has lost messages; going back", "of", l.from.Topic, "from", offset, "to", unread)
			return cluster.Pulled{Next: unread, End: pulled.End}, nil
		}
		l.connection = connection
	}
	if n := len(pulled.Records); n > 0 {
		l.lastStored = pulled.Records[n-1].StoreTimestamp
	} else if pulled.Next != offset {
		l.lastStored = 0
	}
	return pulled, nil
}

// firstUnread returns offset, or an earlier one if records before it were stored after the last that the lane has read.
func (h *holding) firstUnread(ctx context.Context, l *lane, offset int64) (int64, error) {
	if offset == 0 {
		return 0, nil
	}
	before, err := h.member.client.Peek(ctx, l.from, offset-1)
	found := len(before.Records) > 0
	switch {
	case errors.Is(err, cluster.ErrDamaged): // It proves nothing either way.
	case err != nil:
		return 0, err
	case l.lastStored == 0 && found:
		l.lastStored = before.Records[0].StoreTimestamp
	case l.lastStored == 0:
	case offset > before.End, found && before.Records[0].StoreTimestamp > l.lastStored:
		return h.member.offsetSince(ctx, l.from, l.lastStored+1)
	}
	return offset, nil
}
