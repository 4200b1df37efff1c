package api

import (
	"context"
	"crypto/rand"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/errs"
)

// maxUnanswered is the number of unanswered deliveries at which receiving is refused.
const maxUnanswered = 100_000

// receipts are the deliveries that clients have yet to answer. The zero value has none.
type receipts struct {
	mu      sync.Mutex
	batches map[string]*leasedBatch // It has the batch of each receipt.
}

// leasedBatch is what one request has received. Closing its consumer would
// release the deliveries with no attempt spent, so that waits until the broker has
// let them lapse.
type leasedBatch struct {
	consumer   *mq.Consumer
	unanswered map[string]*mq.Delivery
	until      time.Time // No lease lasts longer.
	timer      *time.Timer
}

// afterLapse returns a time a little longer than a lease.
func afterLapse(lease time.Duration) time.Duration {
	return min(lease, math.MaxInt64-time.Second) + time.Second
}

func (r *receipts) checkRoom() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.batches) >= maxUnanswered {
		return errs.New(errBusy, "%d deliveries are unanswered, and the limit is %d; answer some first", len(r.batches), maxUnanswered)
	}
	return nil
}

// issue takes over a consumer, and returns a receipt for each of its deliveries.
func (r *receipts) issue(consumer *mq.Consumer, deliveries []*mq.Delivery, lease time.Duration) (*leasedBatch, []string) {
	b := &leasedBatch{consumer: consumer, unanswered: map[string]*mq.Delivery{}, until: time.Now().Add(lease)}
	issued := make([]string, len(deliveries))
	for i, d := range deliveries {
		issued[i] = rand.Text()
		b.unanswered[issued[i]] = d
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.batches == nil {
		r.batches = map[string]*leasedBatch{}
	}
	for _, receipt := range issued {
		r.batches[receipt] = b
	}
	b.timer = time.AfterFunc(afterLapse(lease), func() { r.withdraw(b) })
	return b, issued
}

// withdraw makes a batch's receipts stale. Leases that have not lapsed are released, with no attempt spent.
func (r *receipts) withdraw(b *leasedBatch) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for receipt := range b.unanswered {
		r.forgetLocked(b, receipt)
	}
}

func (r *receipts) forgetLocked(b *leasedBatch, receipt string) {
	delete(r.batches, receipt)
	delete(b.unanswered, receipt)
	if len(b.unanswered) == 0 {
		b.timer.Stop()
		_ = b.consumer.Close() // It never fails.
	}
}

// answer applies a reply. Only saving waits for the disk, and it does so without the mutex.
func (r *receipts) answer(ctx context.Context, reply Reply) error {
	if reply.Action != Save {
		return r.steer(reply)
	} else if d := r.deliveryOf(reply.Receipt); d != nil {
		return d.Save(ctx, reply.SavedBytes())
	}
	return mq.ErrStale
}

func (r *receipts) deliveryOf(receipt string) *mq.Delivery {
	r.mu.Lock()
	defer r.mu.Unlock()
	if b := r.batches[receipt]; b != nil {
		return b.unanswered[receipt]
	}
	return nil
}

func (r *receipts) steer(reply Reply) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	b := r.batches[reply.Receipt]
	if b == nil {
		return mq.ErrStale
	}
	err := reply.apply(b.unanswered[reply.Receipt])
	switch {
	case err == nil && reply.Action == Extend:
		b.extend(time.Duration(*reply.Delay))
	case err == nil, errors.Is(err, mq.ErrStale), errors.Is(err, mq.ErrClosed):
		r.forgetLocked(b, reply.Receipt)
	}
	return err
}

func (b *leasedBatch) extend(lease time.Duration) {
	if lease > time.Until(b.until) {
		b.until = time.Now().Add(lease)
		b.timer.Reset(afterLapse(lease))
	}
}
