package suite_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// ledger is what many callers have been told, and what has been delivered, by the messages' tags.
type ledger struct {
	*rig
	mu                  sync.Mutex
	promised, delivered map[string]int
	updates, pastQuota  atomic.Int64
}

func (l *ledger) add(counts map[string]int, tag string, n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	counts[tag] += n
	if counts[tag] == 0 {
		delete(counts, tag)
	}
}

// took notes that a call has added n copies of a message, unless it was refused.
func (l *ledger) took(err error, tag string, n int) bool {
	switch {
	case err == nil:
		l.add(l.promised, tag, n)
	case !errors.Is(err, mq.ErrFull):
		assert.ErrorIs(l.t, err, mq.ErrNotFound, "only a delay that has fired may be missing")
	case strings.Contains(err.Error(), "MaxBytes"):
		l.pastQuota.Add(1)
		time.Sleep(100 * time.Millisecond)
	default:
		time.Sleep(time.Second) // Only then is the disk asked for room again.
	}
	return err == nil
}

func numberAt(tx *mq.Tx, key string) (int64, error) {
	value, err := tx.Get(key)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(string(value), 10, 64)
}

// call makes one call that may add a message, and perhaps another that changes it.
func (l *ledger) call(random *rand.Rand, tag string) {
	ctx, m := l.t.Context(), mq.Message{Topic: "t", Tag: tag, Body: make([]byte, 1+random.IntN(16<<10))}
	switch random.IntN(5) {
	case 0:
		_, err := l.p.SendBatch(ctx, []mq.Message{m, m})
		l.took(err, tag, 2)
	case 1:
		m.DedupKey = strconv.Itoa(random.IntN(100))
		if sent, err := l.p.Send(ctx, m); !sent.Duplicate {
			l.took(err, tag, 1)
		}
	case 2:
		m.UniqueKey = strconv.Itoa(random.IntN(4))
		if sent, err := l.p.Send(ctx, m); !sent.Duplicate {
			l.took(err, tag, 1)
		}
	case 3:
		m.Delay = 20 * time.Millisecond
		sent, err := l.p.Send(ctx, m)
		if l.took(err, tag, 1) {
			l.took(l.Reschedule(ctx, "t", sent.ID, time.Now().Add(m.Delay/2)), tag, 0)
			if random.IntN(2) == 0 {
				l.took(l.Cancel(ctx, "t", sent.ID), tag, -1)
			}
		}
	default:
		if l.took(l.Update(ctx, func(tx *mq.Tx) error {
			n, err := numberAt(tx, "a")
			next := strconv.AppendInt(nil, n+1, 10)
			return errors.Join(err, tx.Put("a", next), tx.Put("b", next), l.p.SendTx(tx, m))
		}), tag, 1) {
			l.updates.Add(1)
		}
	}
}

// checkView returns how many Updates a View shows, which must show each whole and no fewer than were confirmed.
func (l *ledger) checkView() (a int64) {
	confirmed := l.updates.Load()
	assert.NoError(l.t, l.View(l.t.Context(), func(tx *mq.Tx) (err error) {
		a, err = numberAt(tx, "a")
		time.Sleep(time.Millisecond)
		b, errOfB := numberAt(tx, "b")
		assert.Equal(l.t, a, b)
		assert.GreaterOrEqual(l.t, a, confirmed)
		return errors.Join(err, errOfB)
	}))
	return a
}

// The quota has batches dropped, halved and applied again, and the disk fails some of those that it admits.
func TestCallsThatShareCommitsTakeEffectExactlyIfTheySaySo(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 512 << 10}, func(t *testing.T, r *rig) {
		l := &ledger{rig: r, promised: map[string]int{}, delivered: map[string]int{}}
		r.p = r.producer(mq.ProducerOptions{Compression: mq.NoCompression})
		c := r.worker(mq.ConsumerOptions{Concurrency: 1})
		require.NoError(t, r.Update(t.Context(), func(tx *mq.Tx) error { return errors.Join(tx.Put("a", []byte("0")), tx.Put("b", []byte("0"))) }))
		var commits atomic.Int64
		require.NoError(t, wrapCommits(r.Broker, func(commit func() error) error {
			time.Sleep(5 * time.Millisecond) // Callers gather meanwhile.
			if commits.Add(1)%40 == 0 {
				return syscall.ENOSPC
			}
			return commit()
		}))
		consumed := startConsume(t.Context(), c, func(ctx context.Context, d *mq.Delivery) error {
			time.Sleep(30 * time.Millisecond)
			l.add(l.delivered, d.Tag, 1)
			if len(d.Body)%2 == 0 { // If this is refused, returning acks the message.
				l.took(r.Update(ctx, func(tx *mq.Tx) error { return errors.Join(d.AckTx(tx), tx.Put("last", d.Body)) }), d.Tag, 0)
			}
			return nil
		})
		var callers sync.WaitGroup
		for caller := range uint64(8) {
			callers.Go(func() {
				random := rand.New(rand.NewPCG(caller, 0))
				for i := range 100 {
					l.call(random, fmt.Sprintf("%d-%d", caller, i))
					l.checkView()
					time.Sleep(time.Duration(random.IntN(3)) * 4 * time.Millisecond)
				}
			})
		}
		callers.Wait()
		require.NoError(t, wrapCommits(r.Broker, func(commit func() error) error { return commit() }))
		time.Sleep(time.Minute)
		assert.Equal(t, l.updates.Load(), l.checkView())
		require.NoError(t, c.Close())
		<-consumed
		assert.Equal(t, l.promised, l.delivered)
		assert.Greater(t, len(l.promised), 20)
		assert.Greater(t, l.pastQuota.Load(), int64(20))
	})
}
