package mqhttp_test

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqhttp"
)

// drain has a consumer handle jobs from 0 to n-1, each once and in order.
func drain(s *served, c *mq.Consumer, n int) {
	ctx, stop := context.WithCancel(s.ctx)
	defer stop()
	handled := 0
	require.NoError(s.t, c.Consume(ctx, func(_ context.Context, d *mq.Delivery) error {
		assert.Equal(s.t, job(handled).Body, d.Body)
		assert.Equal(s.t, 1, d.Attempt)
		handled++
		if handled == n {
			stop()
		}
		return nil
	}))
	require.Equal(s.t, n, handled)
}

func TestAQuickConsumerSharesRequestsAndCloseStoresItsAcks(t *testing.T) {
	const total = 10_000
	s := serve(t, mq.Options{})
	s.fill(total)
	client, _ := s.dial(mqhttp.DialOptions{})
	drain(s, s.join(client, mq.ConsumerOptions{}), total)
	require.NoError(t, client.Close())
	assert.Less(t, s.count("talk"), total/2)
	stats, err := s.b().Stats(s.ctx)
	require.NoError(t, err)
	assert.Zero(t, stats.Groups[0].Ready+stats.Groups[0].InFlight)
}

func TestLostRepliesRepeatNoDeliveryAndNoAnswer(t *testing.T) {
	t.Parallel()
	const total = 300
	s := serve(t, mq.Options{})
	s.fill(total)
	client, _ := s.dial(mqhttp.DialOptions{})
	var requests atomic.Int32
	s.loseReplies(func(string) bool { return requests.Add(1)%4 == 1 })
	c := s.join(client, mq.ConsumerOptions{MaxAttempts: 1})
	for n := range 10 {
		d := s.receive(c)
		assert.Equal(t, job(n).Body, d.Body)
		require.NoError(t, d.Nack(mq.Snooze(time.Hour)), "a repeat would be stale")
	}
	seen := map[string]bool{}
	for range total - 10 {
		d := s.receive(c)
		assert.False(t, seen[d.ID])
		assert.Equal(t, 1, d.Attempt)
		seen[d.ID] = true
		require.NoError(t, d.Ack())
	}
}

func TestWhatIsReadAheadGoesToOthersUnspent(t *testing.T) {
	for name, stall := range map[string]func(*served){"a slow handler": func(*served) {}, "a dead worker": (*served).cutOff} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const total, stuckAt = 3000, 1000
			s := serve(t, mq.Options{})
			s.fill(total)
			client, _ := s.dial(mqhttp.DialOptions{})
			opts, stuck := mq.ConsumerOptions{AckTimeout: time.Second}, make(chan struct{})
			var handled atomic.Int32
			c := s.join(client, opts)
			go c.Consume(s.ctx, func(ctx context.Context, _ *mq.Delivery) error { //nolint:errcheck // It ends with the test.
				if handled.Add(1) == stuckAt {
					stall(s)
					close(stuck)
					<-s.ctx.Done()
				}
				return nil
			})
			await(s, stuck)
			other := s.join(s.b(), opts)
			for left := total - stuckAt; left > 0; {
				d := s.receive(other)
				if n, _ := strconv.Atoi(string(d.Body)); n >= stuckAt {
					require.Equal(t, 1, d.Attempt, "job %d", n)
					left--
				}
				require.NoError(t, d.Ack())
			}
			s.misbehave(nil)
		})
	}
}

func TestAWorkerThatIsCutOffLosesItsLeaseAndComesBack(t *testing.T) {
	t.Parallel()
	s := serve(t, mq.Options{})
	s.fill(1)
	client, _ := s.dial(mqhttp.DialOptions{})
	opts := mq.ConsumerOptions{AckTimeout: time.Second}
	c, attempts, causes := s.join(client, opts), make(chan int, 2), make(chan error, 2)
	go c.Consume(s.ctx, func(ctx context.Context, d *mq.Delivery) error { //nolint:errcheck // It ends with the test.
		attempts <- d.Attempt
		<-ctx.Done()
		causes <- context.Cause(ctx)
		return nil
	})
	assert.Equal(t, 1, await(s, attempts))
	s.cutOff()
	d := s.receive(s.join(s.b(), opts))
	assert.Equal(t, 2, d.Attempt)
	assert.ErrorIs(t, await(s, causes), mq.ErrStale)
	require.NoError(t, d.Nack(mq.RetryAfter(0, errors.New("yours"))))
	s.misbehave(nil)
	assert.Equal(t, 3, await(s, attempts))
}

func TestAHandlerIsCancelledAsItIsLocally(t *testing.T) {
	t.Parallel()
	for name, takeAway := range map[string]func(s *served, id string) error{
		"Abort":       func(s *served, id string) error { return s.b().Abort(s.ctx, "t", id) },
		"Abandon":     func(s *served, id string) error { return s.b().Abandon(s.ctx, "g", id) },
		"Seek":        func(s *served, _ string) error { return s.b().Seek(s.ctx, "g", "t", mq.Latest) },
		"DeleteGroup": func(s *served, _ string) error { return s.b().DeleteGroup(s.ctx, "g") },
	} {
		observe := func(remote bool) (cause string, _ mq.Outcome) {
			s := serve(t, mq.Options{})
			var conn mq.Conn = s.b()
			if remote {
				conn, _ = s.dial(mqhttp.DialOptions{})
			}
			s.fill(1)
			started, causes, outcomes := make(chan string, 1), make(chan error, 1), make(chan mq.Outcome, 1)
			c := s.join(conn, mq.ConsumerOptions{Hooks: []mq.DeliveryHook{{After: func(_ context.Context, _ *mq.Delivery, o mq.Outcome, _ error) { outcomes <- o }}}})
			go c.Consume(s.ctx, func(ctx context.Context, d *mq.Delivery) error { //nolint:errcheck // It ends with the test.
				started <- d.ID
				<-ctx.Done()
				causes <- context.Cause(ctx)
				return ctx.Err()
			})
			require.NoError(t, takeAway(s, await(s, started)))
			return await(s, causes).Error(), await(s, outcomes)
		}
		wantCause, wantOutcome := observe(false)
		cause, outcome := observe(true)
		assert.Equal(t, wantCause, cause, name)
		assert.Equal(t, wantOutcome, outcome, name)
	}
}

func TestStatusWaitSaveAndAbortCrossTheWire(t *testing.T) {
	t.Parallel()
	s := serve(t, mq.Options{})
	client, p := s.dial(mqhttp.DialOptions{})
	c := s.join(client, mq.ConsumerOptions{Backoff: []time.Duration{0}})
	m := mq.Message{Topic: "t", Body: []byte("old"), UniqueKey: "\xff", Properties: map[string]string{"p": "\xfe"}}
	old, err := p.Send(s.ctx, mq.Message{Topic: "t", Body: m.Body, UniqueKey: m.UniqueKey, Delay: time.Hour})
	require.NoError(t, err)
	m.Body, m.Replace = []byte("new"), true
	sent, err := p.Send(s.ctx, m)
	require.NoError(t, err)
	assert.Equal(t, old.ID, sent.Replaced)
	waited := make(chan mq.Status, 1)
	go func() {
		status, err := client.Wait(s.ctx, "g", "t", m.UniqueKey)
		assert.NoError(t, err)
		waited <- status
	}()

	d := s.receive(c)
	require.NoError(t, d.Save(s.ctx, []byte{0, 1}))
	require.NoError(t, d.Nack(errors.New("again")))
	assert.ErrorIs(t, d.Save(s.ctx, []byte{2}), mq.ErrStale)
	want, err := s.b().Status(s.ctx, "g", "t", sent.ID)
	require.NoError(t, err)
	got, err := client.Status(s.ctx, "g", "t", sent.ID)
	require.NoError(t, err)
	assert.Equal(t, want, got)
	assert.Equal(t, "new", string(got.Body))

	s.restart()
	var aborts atomic.Int32
	s.loseReplies(func(verb string) bool { return verb == "abort" && aborts.Add(1) == 1 })
	require.NoError(t, client.Abort(s.ctx, "t", m.UniqueKey))
	ended := await(s, waited)
	assert.Equal(t, mq.StateAborted, ended.State)
	assert.Equal(t, []byte{0, 1}, ended.Saved)
	_, err = client.Wait(s.ctx, "g", "t", "missing")
	assert.ErrorIs(t, err, mq.ErrNotFound)
	require.NoError(t, client.Close())
	_, err = client.Status(s.ctx, "g", "t", sent.ID)
	assert.ErrorIs(t, err, mq.ErrClosed)
}

func TestTheGroupsRulesHold(t *testing.T) {
	t.Parallel()
	s := serve(t, mq.Options{})
	client, p := s.dial(mqhttp.DialOptions{})
	require.NoError(t, s.join(s.b(), mq.ConsumerOptions{Tags: []string{"a"}}).Close())
	_, err := client.NewConsumer(mq.ConsumerOptions{Group: "g", Topic: "t", KeepFilter: true})
	assert.ErrorIs(t, err, mq.ErrOtherFilter)
	assert.ErrorIs(t, err, mq.ErrInvalid)

	c := s.join(client, mq.ConsumerOptions{KeyConcurrency: 2})
	for _, key := range []string{"a", "a", "a", "b"} {
		_, err := p.Send(s.ctx, mq.Message{Topic: "t", Body: []byte(key), OrderKey: key})
		require.NoError(t, err)
	}
	batch, err := c.ReceiveBatch(s.ctx, 10)
	require.NoError(t, err)
	assert.Len(t, batch, 3)
}

func TestABroadcastKeepsItsPlaceAcrossARestart(t *testing.T) {
	t.Parallel()
	s := serve(t, mq.Options{})
	s.fill(1)
	client, _ := s.dial(mqhttp.DialOptions{})
	reading, idle := s.join(client, mq.ConsumerOptions{Broadcast: true}), s.join(client, mq.ConsumerOptions{Broadcast: true, Start: mq.Latest})
	require.NoError(t, s.receive(reading).Ack())
	s.cutOff()
	s.restart()
	p, err := s.b().NewProducer(mq.ProducerOptions{})
	require.NoError(t, err)
	_, err = p.Send(s.ctx, job(7))
	require.NoError(t, err)
	s.misbehave(nil)
	assert.Equal(t, "7", string(s.receive(reading).Body))
	assert.Equal(t, "7", string(s.receive(idle).Body))
}

func TestATickOutlastsAnOutage(t *testing.T) {
	t.Parallel()
	s := serve(t, mq.Options{})
	_, p := s.dial(mqhttp.DialOptions{RetryFor: 20 * time.Millisecond})
	refused := make(chan struct{}, 1000)
	s.misbehave(func(_ string, _ func(http.ResponseWriter), w http.ResponseWriter) {
		refused <- struct{}{}
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	go p.SendEvery(s.ctx, mq.Periodic{Name: "n", Schedule: mq.Every(10 * time.Millisecond), Message: func(time.Time) mq.Message { return job(0) }}) //nolint:errcheck // It ends with the test.
	for range 8 {
		await(s, refused)
	}
	s.misbehave(nil)
	s.receive(s.join(s.b(), mq.ConsumerOptions{}))
}
