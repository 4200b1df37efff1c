package remote_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/remote"
)

// memory is an Appender and a Leaser with no engine: one topic and one group, in which a retry is due at once.
type memory struct {
	remote.LocalClock
	ready  chan int // indexes of records
	closed func()

	mu       sync.Mutex
	records  []record.Record
	attempts []int
	leased   map[string]int // index by receipt
	causes   []string
}

// memoryStore is a memory in the role of a remote.Store, whose Close differs from a Leaser's.
type memoryStore struct{ *memory }

func (m memoryStore) Join(opts remote.MemberOptions) (remote.Leaser, error) {
	m.closed = opts.Closed
	return m.memory, nil
}

func (memoryStore) Drain(context.Context) error { return nil }
func (memoryStore) Close() error                { return nil }

func openMemory(t *testing.T, lacks ...string) (mq.Conn, *memory) {
	m := &memory{ready: make(chan int, 100), leased: map[string]int{}}
	conn, err := remote.Connect(new(mq.Broker), memoryStore{m}, remote.Options{Name: "memory", Lacks: lacks, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	return conn, m
}

func (m *memory) Append(_ context.Context, r *remote.Request) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.ready)+len(r.Drafts) > cap(m.ready) {
		return mq.ErrFull
	}
	for i := range r.Drafts {
		d, index := &r.Drafts[i], len(m.records)
		d.Result.LogOffset = int64(index)
		record.PutOffset(d.Indexed.ID, d.Result.LogOffset)
		m.records, m.attempts = append(m.records, bytes.Clone(d.Record)), append(m.attempts, 0)
		m.ready <- index
	}
	return nil
}

func (m *memory) AppendAsync(ctx context.Context, r *remote.Request) error {
	r.Listener.Ended(m.Append(ctx, r))
	return nil
}

func (m *memory) TryAppendAsync(r *remote.Request) bool {
	return m.AppendAsync(context.Background(), r) == nil
}

func (m *memory) Next(ctx context.Context, take remote.Take, lease *remote.Lease) (remote.Leased, error) {
	if take.ForBatch && len(m.ready) == 0 {
		return remote.Leased{}, nil
	}
	select {
	case <-ctx.Done():
		return remote.Leased{}, ctx.Err()
	case index := <-m.ready:
		m.mu.Lock()
		defer m.mu.Unlock()
		m.attempts[index]++
		lease.Receipt = strconv.Itoa(index) + "/" + strconv.Itoa(m.attempts[index])
		m.leased[lease.Receipt] = index
		return remote.Leased{Record: bytes.Clone(m.records[index]), Attempt: m.attempts[index]}, nil
	}
}

// end ends a lease, and then calls a function with its record's index.
func (m *memory) end(lease *remote.Lease, then func(index int)) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	index, ok := m.leased[lease.Receipt]
	if !ok {
		return mq.ErrStale
	}
	delete(m.leased, lease.Receipt)
	then(index)
	return nil
}

func (m *memory) Ack(lease *remote.Lease) error { return m.end(lease, func(int) {}) }

func (m *memory) Release(lease *remote.Lease) error {
	return m.end(lease, func(index int) { m.ready <- index })
}

func (m *memory) Fail(lease *remote.Lease, f remote.Failure) (bool, error) {
	givenUp := f.Kind == remote.Permanent
	return givenUp, m.end(lease, func(index int) {
		m.causes = append(m.causes, f.Cause)
		if !givenUp {
			m.ready <- index
		}
	})
}

func (m *memory) Close()                                             { m.closed() }
func (*memory) AwaitAccepted() error                                 { return nil }
func (*memory) Charge(*remote.Lease, int)                            {}
func (*memory) HandOut(context.Context, []*remote.Lease, bool) error { return nil }
func (*memory) Extend(*remote.Lease, time.Duration) error            { return nil }
func (*memory) Save(context.Context, *remote.Lease, []byte) error    { return nil }
func (*memory) HandlerReturned(*remote.Lease)                        {}
func (*memory) IsOwnFull(error) bool                                 { return false }
func (*memory) AddHandlers(int)                                      {}

func TestAProducerNeedsOnlyAnAppender(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		to, store := openMemory(t)
		p, err := to.NewProducer(mq.ProducerOptions{Hooks: []mq.SendHook{{Before: func(ctx context.Context, m *mq.Message) (context.Context, error) {
			m.Tag = "hooked"
			return ctx, nil
		}}}})
		require.NoError(t, err)
		ctx, m := t.Context(), mq.Message{Topic: "t", Body: bytes.Repeat([]byte("x"), 10_000)}

		_, err = p.Send(ctx, mq.Message{Topic: "t"})
		require.ErrorIs(t, err, mq.ErrInvalid)
		first, err := p.Send(ctx, m)
		require.NoError(t, err)
		results, err := p.SendBatch(ctx, slices.Repeat([]mq.Message{m}, 98))
		require.NoError(t, err)
		last := make(chan mq.SendResult)
		require.NoError(t, p.SendAsync(ctx, m, func(result mq.SendResult, _ error) { last <- result }))
		results = slices.Concat([]mq.SendResult{first}, results, []mq.SendResult{<-last})
		require.NoError(t, p.SendOneway(ctx, m))
		require.ErrorIs(t, p.Close(), mq.ErrFull)

		c, err := to.NewConsumer(mq.ConsumerOptions{Group: "g", Topic: "t"})
		require.NoError(t, err)
		batch, err := c.ReceiveBatch(ctx, 1000)
		require.NoError(t, err)
		require.Len(t, batch, len(results))
		for i, d := range batch {
			assert.Less(t, len(store.records[i]), 1000, "compressed")
			assert.Equal(t, mq.Message{Topic: "t", Body: m.Body, Tag: "hooked"}, d.Message)
			assert.Equal(t, results[i].ID, d.ID)
			assert.NoError(t, d.Ack())
			assert.ErrorIs(t, d.Ack(), mq.ErrStale)
		}
	})
}

func TestAConsumerNeedsOnlyALeaser(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		to, store := openMemory(t)
		p, err := to.NewProducer(mq.ProducerOptions{})
		require.NoError(t, err)
		var outcomes []mq.Outcome
		c, err := to.NewConsumer(mq.ConsumerOptions{
			Group: "g", Topic: "t", Timeout: time.Minute,
			Hooks: []mq.DeliveryHook{{After: func(_ context.Context, _ *mq.Delivery, o mq.Outcome, _ error) { outcomes = append(outcomes, o) }}},
			Middleware: []func(mq.Handler) mq.Handler{func(next mq.Handler) mq.Handler {
				return func(ctx context.Context, d *mq.Delivery) error {
					if string(d.Body) == "bad" {
						return mq.Permanent(errors.New("refused by middleware"))
					}
					return next(ctx, d)
				}
			}},
		})
		require.NoError(t, err)
		_, err = p.SendBatch(t.Context(), []mq.Message{{Topic: "t", Body: []byte("bad")}, {Topic: "t", Body: []byte("good")}})
		require.NoError(t, err)

		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		require.NoError(t, c.Consume(ctx, func(ctx context.Context, d *mq.Delivery) error {
			switch d.Attempt {
			case 1:
				panic("a mistake")
			case 2:
				<-ctx.Done()
			case 3:
				return d.Release()
			}
			return nil
		}))
		assert.Equal(t, []mq.Outcome{mq.OutcomeDeadLettered, mq.OutcomeFailed, mq.OutcomeTimedOut, mq.OutcomeReleased, mq.OutcomeAcked}, outcomes)
		assert.Equal(t, []string{
			"refused by middleware", "panic: a mistake", "the handler ran past its Timeout of 1m0s: context deadline exceeded",
		}, store.causes)
		assert.Empty(t, store.leased)
		require.NoError(t, c.Close())
	})
}

func TestWhatNeedsABrokerIsRefusedByName(t *testing.T) {
	to, _ := openMemory(t)
	commit := func(context.Context, mq.Record) (bool, error) { return true, nil }
	p, err := to.NewProducer(mq.ProducerOptions{Group: "p"})
	require.NoError(t, err)
	_, checkErr := to.NewProducer(mq.ProducerOptions{Group: "p", Check: commit})
	_, txErr := p.SendInTransaction(t.Context(), mq.Message{}, commit)
	everyErr := p.SendEvery(t.Context(), mq.Periodic{Name: "n", Schedule: mq.Every(time.Hour), Message: func(time.Time) mq.Message { return mq.Message{} }})
	for name, err := range map[string]error{"Check": checkErr, "SendInTransaction": txErr, "SendEvery": everyErr} {
		assert.ErrorIs(t, err, errors.ErrUnsupported)
		assert.ErrorContains(t, err, name)
	}
}

func TestALackedFieldIsRefusedByName(t *testing.T) {
	to, store := openMemory(t, "Message.DedupKey", "Message.Keys", "ProducerOptions.Trace", "ConsumerOptions.Weights")
	p, err := to.NewProducer(mq.ProducerOptions{Hooks: []mq.SendHook{{Before: func(ctx context.Context, m *mq.Message) (context.Context, error) {
		m.DedupKey = m.Tag
		return ctx, nil
	}}}})
	require.NoError(t, err)
	_, err = p.Send(t.Context(), mq.Message{Topic: "t", Body: []byte("x"), Keys: []string{}})
	require.NoError(t, err)
	_, sendErr := p.Send(t.Context(), mq.Message{Topic: "t", Body: []byte("x"), Tag: "set by a hook"})
	_, producerErr := to.NewProducer(mq.ProducerOptions{Trace: true})
	_, consumerErr := to.NewConsumer(mq.ConsumerOptions{Group: "g", Topics: []string{"t"}, Weights: []int{1}})
	for name, err := range map[string]error{"Message.DedupKey": sendErr, "ProducerOptions.Trace": producerErr, "ConsumerOptions.Weights": consumerErr} {
		assert.ErrorIs(t, err, errors.ErrUnsupported)
		assert.ErrorContains(t, err, name+" is not available with memory")
	}
	assert.Len(t, store.records, 1)
	assert.Panics(t, func() { openMemory(t, "Message.Missing") })
}
