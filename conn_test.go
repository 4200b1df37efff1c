package mq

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

	"github.com/mq/mq/internal/engine"
	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/guard"
	"github.com/mq/mq/internal/record"
)

// memory is an Appender and a Leaser with no engine: one topic and one group, in which a retry is due at once.
type memory struct {
	ready  chan int // indexes of records
	closed func()

	mu       sync.Mutex
	records  []record.Record
	attempts []int
	leased   map[string]int // index by receipt
	causes   []string
}

func openMemory(t *testing.T) (*conn, *memory) {
	m := &memory{ready: make(chan int, 100), leased: map[string]int{}}
	opts := Options{Logger: slog.New(slog.DiscardHandler)}
	require.NoError(t, opts.fill())
	return newConn(m, func(member delivery.MemberOptions) (engine.Leaser, error) {
		m.closed = member.Closed
		return m, nil
	}, opts, guard.New(opts.Logger)), m
}

func (m *memory) Append(_ context.Context, r *engine.Request) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.ready)+len(r.Drafts) > cap(m.ready) {
		return ErrFull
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

func (m *memory) AppendAsync(ctx context.Context, r *engine.Request) error {
	r.Listener.Ended(m.Append(ctx, r))
	return nil
}

func (m *memory) TryAppendAsync(r *engine.Request) bool {
	return m.AppendAsync(context.Background(), r) == nil
}

func (m *memory) Next(ctx context.Context, take delivery.Take, lease *engine.Lease) (engine.Leased, error) {
	if take.ForBatch && len(m.ready) == 0 {
		return engine.Leased{}, nil
	}
	select {
	case <-ctx.Done():
		return engine.Leased{}, ctx.Err()
	case index := <-m.ready:
		m.mu.Lock()
		defer m.mu.Unlock()
		m.attempts[index]++
		lease.Receipt = strconv.Itoa(index) + "/" + strconv.Itoa(m.attempts[index])
		m.leased[lease.Receipt] = index
		return engine.Leased{Record: bytes.Clone(m.records[index]), Attempt: m.attempts[index]}, nil
	}
}

// end ends a lease, and then calls a function with its record's index.
func (m *memory) end(lease *engine.Lease, then func(index int)) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	index, ok := m.leased[lease.Receipt]
	if !ok {
		return ErrStale
	}
	delete(m.leased, lease.Receipt)
	then(index)
	return nil
}

func (m *memory) Ack(lease *engine.Lease) error { return m.end(lease, func(int) {}) }

func (m *memory) Release(lease *engine.Lease) error {
	return m.end(lease, func(index int) { m.ready <- index })
}

func (m *memory) Fail(lease *engine.Lease, f delivery.Failure) (bool, error) {
	givenUp := f.Kind == delivery.Permanent
	return givenUp, m.end(lease, func(index int) {
		m.causes = append(m.causes, f.Cause)
		if !givenUp {
			m.ready <- index
		}
	})
}

func (m *memory) Close()                                             { m.closed() }
func (*memory) Now() time.Time                                       { return time.Now() }
func (*memory) DueAfter(d time.Duration) engine.Due                  { return topics.DueAt(time.Now().Add(d)) }
func (*memory) AwaitAccepted() error                                 { return nil }
func (*memory) After(time.Duration) delivery.Deadline                { return 0 }
func (*memory) Charge(*engine.Lease, int)                            {}
func (*memory) HandOut(context.Context, []*engine.Lease, bool) error { return nil }
func (*memory) Extend(*engine.Lease, time.Duration) error            { return nil }
func (*memory) HandlerReturned(*engine.Lease)                        {}
func (*memory) IsOwnFull(error) bool                                 { return false }
func (*memory) AddHandlers(int)                                      {}

func TestAProducerNeedsOnlyAnAppender(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		to, store := openMemory(t)
		p, err := newProducer(to, ProducerOptions{Hooks: []SendHook{{Before: func(ctx context.Context, m *Message) (context.Context, error) {
			m.Tag = "hooked"
			return ctx, nil
		}}}})
		require.NoError(t, err)
		ctx, m := t.Context(), Message{Topic: "t", Body: bytes.Repeat([]byte("x"), 10_000)}

		_, err = p.Send(ctx, Message{Topic: "t"})
		require.ErrorIs(t, err, ErrInvalid)
		first, err := p.Send(ctx, m)
		require.NoError(t, err)
		results, err := p.SendBatch(ctx, slices.Repeat([]Message{m}, 98))
		require.NoError(t, err)
		last := make(chan SendResult)
		require.NoError(t, p.SendAsync(ctx, m, func(result SendResult, _ error) { last <- result }))
		results = slices.Concat([]SendResult{first}, results, []SendResult{<-last})
		require.NoError(t, p.SendOneway(ctx, m))
		require.ErrorIs(t, p.Close(), ErrFull)

		c, err := newConsumer(to, ConsumerOptions{Group: "g", Topic: "t"})
		require.NoError(t, err)
		batch, err := c.ReceiveBatch(ctx, 1000)
		require.NoError(t, err)
		require.Len(t, batch, len(results))
		for i, d := range batch {
			assert.Less(t, len(store.records[i]), 1000, "compressed")
			assert.Equal(t, Message{Topic: "t", Body: m.Body, Tag: "hooked"}, d.Message)
			assert.Equal(t, results[i].ID, d.ID)
			assert.NoError(t, d.Ack())
			assert.ErrorIs(t, d.Ack(), ErrStale)
		}
	})
}

func TestAConsumerNeedsOnlyALeaser(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		to, store := openMemory(t)
		p, err := newProducer(to, ProducerOptions{})
		require.NoError(t, err)
		var outcomes []Outcome
		c, err := newConsumer(to, ConsumerOptions{
			Group: "g", Topic: "t", Timeout: time.Minute,
			Hooks: []DeliveryHook{{After: func(_ context.Context, _ *Delivery, o Outcome, _ error) { outcomes = append(outcomes, o) }}},
			Middleware: []func(Handler) Handler{func(next Handler) Handler {
				return func(ctx context.Context, d *Delivery) error {
					if string(d.Body) == "bad" {
						return Permanent(errors.New("refused by middleware"))
					}
					return next(ctx, d)
				}
			}},
		})
		require.NoError(t, err)
		_, err = p.SendBatch(t.Context(), []Message{{Topic: "t", Body: []byte("bad")}, {Topic: "t", Body: []byte("good")}})
		require.NoError(t, err)

		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		require.NoError(t, c.Consume(ctx, func(ctx context.Context, d *Delivery) error {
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
		assert.Equal(t, []Outcome{OutcomeDeadLettered, OutcomeFailed, OutcomeTimedOut, OutcomeReleased, OutcomeAcked}, outcomes)
		assert.Equal(t, []string{
			"refused by middleware", "panic: a mistake", "the handler ran past its Timeout of 1m0s: context deadline exceeded",
		}, store.causes)
		assert.Empty(t, store.leased)
		require.NoError(t, c.Close())
	})
}

func TestWhatNeedsABrokerIsRefusedByName(t *testing.T) {
	to, _ := openMemory(t)
	commit := func(context.Context, Record) (bool, error) { return true, nil }
	p, err := newProducer(to, ProducerOptions{Group: "p"})
	require.NoError(t, err)
	_, checkErr := newProducer(to, ProducerOptions{Group: "p", Check: commit})
	_, txErr := p.SendInTransaction(t.Context(), Message{}, commit)
	everyErr := p.SendEvery(t.Context(), Periodic{Name: "n", Schedule: Every(time.Hour), Message: func(time.Time) Message { return Message{} }})
	for name, err := range map[string]error{"Check": checkErr, "SendInTransaction": txErr, "SendEvery": everyErr} {
		assert.ErrorIs(t, err, errors.ErrUnsupported)
		assert.ErrorContains(t, err, name)
	}
}
