package remoting

import (
	"cmp"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/rocketmq/frame"
)

const (
	// A lease outlives its connection: a client that is cut off goes on consuming for up to 30 s.
	lockLease = 60 * time.Second
	maxLocks  = 1 << 16
)

var errManyLocks = refuse(codeBusy, "clients hold %d queue locks, which is the limit", maxLocks)

// queueLocks gives each queue to one orderly consumer of a group at a time.
type queueLocks struct {
	mu     sync.Mutex
	leases map[groupQueue]lease
	swept  time.Time
}

type groupQueue struct {
	group string
	queue queue
}

type lease struct {
	client string
	until  time.Time
}

// acquire takes or renews a lease. Renewing needs no room.
func (l *queueLocks) acquire(key groupQueue, client string, now time.Time) (granted bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.leases == nil {
		l.leases = map[groupQueue]lease{}
	}
	sinceSweep := now.Sub(l.swept)
	if sinceSweep > lockLease || sinceSweep > time.Second && len(l.leases) >= maxLocks {
		maps.DeleteFunc(l.leases, func(_ groupQueue, held lease) bool { return now.After(held.until) })
		l.swept = now
	}
	switch held, known := l.leases[key]; {
	case known && held.client != client && !now.After(held.until):
		return false, nil
	case !known && len(l.leases) >= maxLocks:
		return false, errManyLocks
	}
	l.leases[key] = lease{client, now.Add(lockLease)}
	return true, nil
}

func (l *queueLocks) release(key groupQueue, client string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.leases[key].client == client {
		delete(l.leases, key)
	}
}

type lockRequest struct {
	Group  string  `json:"consumerGroup"`
	Client string  `json:"clientId"`
	Queues []queue `json:"mqSet"`
}

func readLockRequest(c *conn, r *request) (body lockRequest, err error) {
	if err := decodeBody(c, r, &body); err != nil {
		return body, err
	}
	if err := checkClientID(body.Client); err != nil {
		return body, err
	}
	return body, checkName("group", body.Group, maxGroupName)
}

func handleLock(c *conn, r *request) (*frame.Command, error) {
	body, err := readLockRequest(c, r)
	if err != nil {
		return nil, err
	}
	granted := []queue{}
	var refused error
	for _, q := range body.Queues {
		n, err := c.queues(q.Topic)
		if errors.Is(err, mq.ErrClosed) {
			return nil, err
		}
		if q.Broker != brokerName || q.ID < 0 || q.ID >= n {
			continue
		}
		ok, err := c.locks.acquire(groupQueue{body.Group, q}, body.Client, time.Now())
		if ok {
			granted = append(granted, q)
		}
		refused = cmp.Or(refused, err)
	}
	if refused != nil {
		c.opts.Logger.Warn("queue lock refused", "client", c.remote, "group", body.Group, "error", refused)
		// An error would hide the leases that were renewed.
		if len(granted) == 0 {
			return nil, refused
		}
	}
	return jsonResponse(object{"lockOKMQSet": granted})
}

func handleUnlock(c *conn, r *request) (*frame.Command, error) {
	body, err := readLockRequest(c, r)
	if err != nil {
		return nil, err
	}
	for _, q := range body.Queues {
		c.locks.release(groupQueue{body.Group, q}, body.Client)
	}
	return nil, nil
}
