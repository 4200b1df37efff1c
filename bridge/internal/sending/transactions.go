package sending

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/bridge/internal/cluster"
	"github.com/mq/mq/bridge/internal/outage"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/remote"
)

const (
	offerInterval = 5 * time.Second
	// A broker asks about all open halves at once, and asks again about those that find no room here.
	waitingChecks = 1024
)

// transactions ends halves, and takes the brokers' questions about open ones. RocketMQ's Go client does
// not serve for that: it does not wait to hear whether a commit was stored, and a producer of
// its own that has sent nothing since it started is asked nothing.
type transactions struct {
	opts   cluster.Options
	client *cluster.Client
	log    *slog.Logger

	mu sync.Mutex
	// deciding has, by id, the halves that this Conn is at work on. A broker delivers
	// a half once for each commit, so its questions about these are dropped.
	deciding map[string]cluster.Half
	checkers map[string][]*checker // by producer group
}

func (t *transactions) init(opts cluster.Options, log *slog.Logger) {
	opts.Check = t.asked
	t.opts, t.client, t.log = opts, cluster.New(opts), log
	t.deciding, t.checkers = map[string]cluster.Half{}, map[string][]*checker{}
}

func (t *transactions) hold(half *remote.Draft) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.deciding[half.Result.FirstID] = cluster.Half{}
}

func (t *transactions) noteStored(half *remote.Draft, stored cluster.Half) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, held := t.deciding[half.Result.FirstID]; held {
		t.deciding[half.Result.FirstID] = stored
		stored.Record.QueueID = half.Result.QueueID
		half.Stored = waitingCopy(stored)
	}
}

// waitingCopy returns a half as a store keeps it, or nil if its properties leave no room for that.
func waitingCopy(h cluster.Half) record.Record {
	r := h.Record
	r.QueueOffset, r.CommitLogOffset = h.QueueOffset, h.LogOffset
	r.Properties = record.WithDestination(cluster.WithoutHistory(r.Properties), r.Topic, r.QueueID)
	encoded, _ := r.AppendBinary(nil)
	return encoded
}

// ResolveHalf implements remote.Transactor. A broker does not say where it has delivered the message.
func (t *transactions) ResolveHalf(ctx context.Context, half *remote.Draft, deliver bool) (*remote.Draft, error) {
	return nil, t.resolve(ctx, half.Result.FirstID, deliver)
}

func (t *transactions) resolve(ctx context.Context, id string, deliver bool) error {
	t.mu.Lock()
	half := t.deciding[id]
	t.mu.Unlock()
	if err := t.client.EndTransaction(ctx, half, deliver); err != nil {
		return fmt.Errorf("%w: the broker has not confirmed the end of the transaction: %w", mq.ErrFailed, err)
	}
	return nil
}

// ReleaseHalf implements remote.Transactor.
func (t *transactions) ReleaseHalf(half *remote.Draft) { t.release(half.Result.FirstID) }

func (t *transactions) release(id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.deciding, id)
}

// asked passes a broker's question to a checker of the half's group.
func (t *transactions) asked(half cluster.Half) {
	t.mu.Lock()
	defer t.mu.Unlock()
	id, checkers := half.Record.Property(record.PropID), t.checkers[half.Record.Property(record.PropProducer)]
	if _, busy := t.deciding[id]; busy || len(checkers) == 0 {
		return
	}
	select {
	case checkers[0].due <- half:
		t.deciding[id] = half
	default:
	}
}

// checker implements remote.Checker. It has connections of its own, so that the brokers stop asking when it closes.
type checker struct {
	*transactions
	group string
	due   chan cluster.Half
	stop  context.CancelFunc

	// transactions.mu guards these. Log offsets repeat across brokers, so halves go by a number.
	ids        map[int64]string
	lastNumber int64
}

// NewChecker implements remote.Transactor. The brokers decide when and how often they ask.
func (t *transactions) NewChecker(group string, _ time.Duration, _ int) remote.Checker {
	ctx, stop := context.WithCancel(context.Background())
	c := &checker{transactions: t, group: group, due: make(chan cluster.Half, waitingChecks), stop: stop, ids: map[int64]string{}}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.checkers[group] = append(t.checkers[group], c)
	go c.offer(ctx)
	return c
}

// offer keeps the checker known to every broker, since any may have a half of an earlier process.
func (c *checker) offer(ctx context.Context) {
	opts := c.opts
	opts.ID = "mq@" + rand.Text()
	client, trouble := cluster.New(opts), outage.Tracker{Log: c.log.With("check", c.group)}
	defer client.Close()
	for {
		masters, err := client.Masters(ctx)
		for _, addr := range masters {
			if offerErr := client.OfferChecks(ctx, addr, c.group); offerErr != nil {
				err = offerErr
			}
		}
		if ctx.Err() != nil {
			return
		}
		trouble.Note(err)
		outage.Pause(ctx, offerInterval)
	}
}

func (c *checker) Next(ctx context.Context) (remote.DueHalf, error) {
	select {
	case <-ctx.Done():
		return remote.DueHalf{}, ctx.Err()
	case half := <-c.due:
		c.mu.Lock()
		defer c.mu.Unlock()
		c.lastNumber++
		c.ids[c.lastNumber] = half.Record.Property(record.PropID)
		checks, _ := strconv.Atoi(half.Record.Property(record.PropChecks))
		return remote.DueHalf{Offset: c.lastNumber, Record: waitingCopy(half), Check: max(checks, 1)}, nil
	}
}

// Resolve only logs an error, since the broker then asks again.
func (c *checker) Resolve(ctx context.Context, number int64, deliver bool) (*remote.Draft, error) {
	c.mu.Lock()
	id := c.ids[number]
	c.mu.Unlock()
	if err := c.resolve(ctx, id, deliver); err != nil {
		c.log.Warn("bridge: a half stays open although Check has answered", "id", id, "error", err)
	}
	return nil, nil
}

// CountUnknown has nothing to do: a broker counts its questions.
func (c *checker) CountUnknown(context.Context, int64) error { return nil }

func (c *checker) Release(number int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.deciding, c.ids[number])
	delete(c.ids, number)
}

func (c *checker) Close() {
	c.stop()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.checkers[c.group] = slices.DeleteFunc(c.checkers[c.group], func(other *checker) bool { return other == c })
	for len(c.due) > 0 {
		delete(c.deciding, (<-c.due).Record.Property(record.PropID))
	}
}
