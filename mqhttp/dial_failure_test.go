package mqhttp_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqhttp"
)

func TestNoHandlerBeginsAfterAbortThoughItsMessageWasReadAhead(t *testing.T) {
	t.Parallel()
	const total, every = 1000, 100
	for _, remote := range []bool{false, true} {
		s := serve(t, mq.Options{})
		s.fill(total)
		client, _ := s.dial(mqhttp.DialOptions{})
		stored, abort := s.stored(), s.b().Abort
		if remote {
			abort = client.Abort
		}
		ctx, stop := context.WithCancel(s.ctx)
		require.NoError(t, s.join(client, mq.ConsumerOptions{}).Consume(ctx, func(ctx context.Context, d *mq.Delivery) error {
			n, _ := strconv.Atoi(string(d.Body))
			assert.NotEqual(t, every/2+1, n%every, "job %d was aborted", n)
			if n%every == every/2 {
				assert.NoError(t, abort(ctx, "t", stored[n+1].ID))
			} else if n == -1 {
				stop()
			}
			return nil
		}))
		stop()
	}
}

func TestADeadWorkerMakesNoDeadLetterOfAJobThatRanAmongOthers(t *testing.T) {
	t.Parallel()
	const total = 3
	s := serve(t, mq.Options{})
	s.fill(total)
	client, _ := s.dial(mqhttp.DialOptions{})
	opts, begun := mq.ConsumerOptions{AckTimeout: time.Second, MaxAttempts: 1, Concurrency: total}, make(chan struct{}, total)
	go s.join(client, opts).Consume(s.ctx, func(ctx context.Context, _ *mq.Delivery) error { //nolint:errcheck // It ends with the test.
		begun <- struct{}{}
		<-ctx.Done()
		return nil
	})
	for range total {
		await(s, begun)
	}
	s.cutOff()
	other := s.join(s.b(), opts)
	for n := range total {
		batch, err := other.ReceiveBatch(s.ctx, total)
		require.NoError(t, err)
		require.Len(t, batch, 1, "its last attempt is alone")
		assert.Equal(t, 1, batch[0].Attempt, n)
		require.NoError(t, batch[0].Ack())
	}
}

func TestABroadcastMissesAndRepeatsNothingAcrossARestart(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		opts          mq.ConsumerOptions
		before, after []string
	}{
		"keys take turns": {mq.ConsumerOptions{Topic: "t", KeyConcurrency: 1}, []string{"a1", "b1"}, []string{"a2"}},
		"an idle topic":   {mq.ConsumerOptions{Topics: []string{"idle", "t"}, Weights: []int{1, 0}}, []string{"a1", "a2"}, []string{"a3", "b1"}},
	} {
		s := serve(t, mq.Options{})
		client, p := s.dial(mqhttp.DialOptions{})
		for _, body := range []string{"a1", "a2", "a3", "b1"} {
			_, err := p.Send(s.ctx, mq.Message{Topic: "t", Body: []byte(body), OrderKey: body[:1]})
			require.NoError(t, err)
		}
		c.opts.Broadcast = true
		reader, err := client.NewConsumer(c.opts)
		require.NoError(t, err)
		expect := func(bodies []string) {
			for _, want := range bodies {
				d := s.receive(reader)
				require.Equal(t, want, string(d.Body), name)
				require.NoError(t, d.Ack())
			}
		}
		expect(c.before)
		s.restart()
		_, err = p.Send(s.ctx, job(0))
		require.NoError(t, err)
		expect(c.after)
	}
}

func TestNoHandlerBeginsAfterPause(t *testing.T) {
	t.Parallel()
	const total, every = 1000, 100
	s := serve(t, mq.Options{})
	s.fill(total)
	client, _ := s.dial(mqhttp.DialOptions{})
	c := s.join(client, mq.ConsumerOptions{})
	for n := range total {
		d := s.receive(c)
		require.Equal(t, job(n).Body, d.Body)
		if n%every == every-2 {
			require.NoError(t, s.b().Pause(s.ctx, "g"))
			brief, cancel := context.WithTimeout(s.ctx, 5*time.Millisecond)
			_, err := c.Receive(brief)
			cancel()
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.NoError(t, d.Extend(time.Minute), "one in flight goes on")
			require.NoError(t, s.b().Resume(s.ctx, "g"))
		}
		require.NoError(t, d.Ack())
	}
}

func TestAnAbortedDeliveryHoldsItsKeyUntilItIsAnswered(t *testing.T) {
	t.Parallel()
	s := serve(t, mq.Options{})
	client, p := s.dial(mqhttp.DialOptions{})
	c := s.join(client, mq.ConsumerOptions{Ordered: true})
	var ids [10]string
	for n := range ids {
		sent, err := p.Send(s.ctx, mq.Message{Topic: "t", Body: job(n).Body, OrderKey: "k"})
		require.NoError(t, err)
		ids[n] = sent.ID
	}
	for _, next := range ids[1:] {
		d := s.receive(c)
		require.NoError(t, s.b().Abort(s.ctx, "t", d.ID))
		require.ErrorIs(t, d.Extend(time.Minute), mq.ErrAborted)
		status, err := client.Status(s.ctx, "g", "t", next)
		require.NoError(t, err)
		require.NotEqual(t, mq.StateInFlight, status.State)
		require.NoError(t, d.Ack())
	}
}

func TestMaxInFlightBytesCountsBodiesAsTheyInflate(t *testing.T) {
	t.Parallel()
	const size, fit = 100_000, 5
	s := serve(t, mq.Options{})
	client, _ := s.dial(mqhttp.DialOptions{})
	p, err := client.NewProducer(mq.ProducerOptions{})
	require.NoError(t, err)
	for range 3 * fit {
		require.NoError(t, p.SendOneway(s.ctx, mq.Message{Topic: "t", Body: make([]byte, size)}))
	}
	require.NoError(t, p.Close())
	c := s.join(client, mq.ConsumerOptions{MaxInFlightBytes: fit * size})
	for left := 3 * fit; left > 0; {
		batch, err := c.ReceiveBatch(s.ctx, 100)
		require.NoError(t, err)
		require.LessOrEqual(t, len(batch), fit)
		left -= len(batch)
		for _, d := range batch {
			require.NoError(t, d.Ack())
		}
	}
}

func TestAPanicInInterceptRefusesOnlyItsMessage(t *testing.T) {
	t.Parallel()
	s := serve(t, mq.Options{Intercept: func(r mq.Record) error {
		if r.Tag != "" {
			panic("no tags")
		}
		return nil
	}})
	_, p := s.dial(mqhttp.DialOptions{RetryFor: 100 * time.Millisecond})
	errs := together(s, p, mq.Message{Topic: "t", Body: job(1).Body, Tag: "x"}, job(2))
	assert.ErrorContains(t, errs[0], "no tags")
	assert.NoError(t, errs[1])
}
