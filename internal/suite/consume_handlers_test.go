package suite_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// startConsumeBatch runs ConsumeBatch on a goroutine until it is at rest.
func startConsumeBatch(ctx context.Context, c *mq.Consumer, max int, h func(context.Context, []*mq.Delivery) error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- c.ConsumeBatch(ctx, max, h) }()
	synctest.Wait()
	return done
}

func bodiesOfBatch(batch []*mq.Delivery) (joined string) {
	for _, d := range batch {
		joined += string(d.Body)
	}
	return joined
}

func TestABatchsResultAnswersWhatItsHandlerHasNot(t *testing.T) {
	for name, test := range map[string]struct {
		result func() error
		again  []string
	}{
		"nil":   {func() error { return nil }, []string{"1"}},
		"error": {func() error { return errDownstream }, []string{"134"}},
		"panic": {func() error { panic("broken") }, []string{"134"}},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				r.sendMany(5, nil)
				var retried notes[string]
				c := r.worker(mq.ConsumerOptions{BatchWait: time.Second})
				startConsumeBatch(t.Context(), c, 5, func(ctx context.Context, batch []*mq.Delivery) error {
					if batch[0].Attempt > 1 {
						retried.add(bodiesOfBatch(batch))
						return nil
					}
					assert.NoError(t, errors.Join(batch[0].Ack(), batch[1].Nack(errDownstream), r.Update(ctx, batch[2].AckTx)))
					clear(batch)
					return test.result()
				})
				time.Sleep(time.Hour)
				require.Equal(t, test.again, retried.take())
				require.Equal(t, mq.GroupStats{Group: "g", Topic: "t", Consumers: 1}, r.work()[0])
			})
		})
	}
}

func TestBatchesFillOneAtATimeAndKeepTheirLeases(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		var batches notes[string]
		c := r.worker(mq.ConsumerOptions{Concurrency: 2, BatchWait: time.Minute, AckTimeout: time.Second})
		done := startConsumeBatch(t.Context(), c, 3, func(_ context.Context, batch []*mq.Delivery) error {
			batches.add(bodiesOfBatch(batch))
			time.Sleep(time.Hour)
			return nil
		})
		r.sendText("t", "a", "b", "c", "d")
		require.Equal(t, []string{"abc"}, batches.take())
		time.Sleep(time.Minute)
		require.Equal(t, []string{"d"}, batches.take())
		r.sendText("t", "e", "f")
		time.Sleep(59*time.Minute + time.Second)
		require.Empty(t, batches.take())

		start := time.Now()
		require.NoError(t, r.Shutdown(t.Context()))
		require.Equal(t, time.Hour, time.Since(start))
		require.Equal(t, []string{"ef"}, batches.take(), "the batch that was being gathered")
		require.ErrorIs(t, <-done, mq.ErrClosed)
		r.open()
		require.Empty(t, r.ackReady(r.worker(mq.ConsumerOptions{})))
	})
}

func TestABatchBeingGatheredIsHandledOnCancelAndReleasedOnClose(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		var batches notes[string]
		handler := func(_ context.Context, batch []*mq.Delivery) error {
			batches.add(bodiesOfBatch(batch))
			return nil
		}
		c := r.worker(mq.ConsumerOptions{BatchWait: time.Hour})
		ctx, stop := context.WithCancel(t.Context())
		r.sendText("t", "a", "b")
		done := startConsumeBatch(ctx, c, 3, handler)
		stop()
		require.NoError(t, <-done)

		r.sendText("t", "c")
		done = startConsumeBatch(t.Context(), c, 3, handler)
		require.NoError(t, c.Close())
		require.ErrorIs(t, <-done, mq.ErrClosed)
		require.Equal(t, []string{"ab"}, batches.take())
		r.expect(r.worker(mq.ConsumerOptions{}), "c", 1)
	})
}

func TestAnOrderedBatchHasOneMessageOfEachKeyAndProbesAlone(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendMany(6, func(i int, m *mq.Message) { m.OrderKey = string(rune('a' + i%3)) })
		var batches notes[string]
		online := time.Now().Add(2 * time.Second)
		startConsumeBatch(t.Context(), r.worker(mq.ConsumerOptions{Ordered: true}), 10, func(_ context.Context, batch []*mq.Delivery) error {
			batches.add(bodiesOfBatch(batch))
			if time.Now().Before(online) {
				return mq.Outage(errDownstream)
			}
			return nil
		})
		time.Sleep(3 * time.Second)
		require.Equal(t, []string{"012", "0", "0", "123", "45"}, batches.take())
	})
}

// timeoutGrace is how long a handler has to return after a Timeout of a second or more.
const timeoutGrace = time.Second

func TestTimeoutFailsTheAttemptOfAHandlerThatIgnoresIt(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.send(mq.Message{Topic: "t", Body: []byte("hangs"), OrderKey: "k"})
		r.send(mq.Message{Topic: "t", Body: []byte("behind"), OrderKey: "k"})
		r.sendText("t", "beside")
		var started notes[string]
		var ended notes[ending]
		var late notes[error]
		wake := make(chan struct{})
		c := r.worker(mq.ConsumerOptions{Ordered: true, Timeout: time.Minute, MaxAttempts: 2, Hooks: endingsHook(&ended)})
		ctx, stop := context.WithCancel(t.Context())
		done := startConsume(ctx, c, func(ctx context.Context, d *mq.Delivery) error {
			started.add(string(d.Body))
			if string(d.Body) == "hangs" {
				<-wake
				assert.ErrorIs(t, ctx.Err(), context.DeadlineExceeded)
				late.add(r.Update(context.WithoutCancel(ctx), d.AckTx))
			}
			return nil
		})
		time.Sleep(time.Minute + timeoutGrace - time.Millisecond)
		require.Equal(t, []string{"hangs"}, started.take())
		time.Sleep(time.Millisecond)
		require.Equal(t, []string{"beside"}, started.take(), "it no longer counts against Concurrency")
		require.Equal(t, mq.OutcomeTimedOut, ended.take()[0].outcome)
		time.Sleep(10*time.Second + time.Minute + timeoutGrace)
		require.Equal(t, []string{"hangs", "behind"}, started.take())
		require.Equal(t, mq.OutcomeDeadLettered, ended.take()[0].outcome)
		letters := collect(t, r.DeadLetters(t.Context(), "g"))
		require.Equal(t, "the handler ran past its Timeout of 1m0s: context deadline exceeded", letters[0].LastError)

		stop()
		require.NoError(t, <-done, "Consume does not wait for it")
		close(wake)
		answers := late.take()
		require.Len(t, answers, 2)
		for _, err := range answers {
			require.ErrorIs(t, err, mq.ErrStale)
		}
		require.Empty(t, ended.take())
	})
}

func TestWhatAHandlerReturnsAtItsTimeoutIsIgnored(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendMany(60, nil)
		var ended notes[ending]
		c := r.worker(mq.ConsumerOptions{Timeout: time.Second, Concurrency: 30, Hooks: endingsHook(&ended)})
		startConsumeBatch(t.Context(), c, 2, func(ctx context.Context, _ []*mq.Delivery) error {
			<-ctx.Done()
			return nil
		})
		time.Sleep(time.Second)
		got := ended.take()
		require.Len(t, got, 60)
		for _, e := range got {
			require.Equal(t, mq.OutcomeTimedOut, e.outcome)
		}
	})
}

func TestAHandlerThatReturnsAsItIsLeftBehindSpendsItsAttempt(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendMany(2, nil)
		var outcomes notes[mq.Outcome]
		slow := mq.DeliveryHook{After: func(_ context.Context, _ *mq.Delivery, outcome mq.Outcome, _ error) {
			outcomes.add(outcome)
			time.Sleep(2 * time.Millisecond)
		}}
		startConsumeBatch(t.Context(), r.worker(mq.ConsumerOptions{Timeout: time.Second, Hooks: []mq.DeliveryHook{slow}}), 2, func(context.Context, []*mq.Delivery) error {
			time.Sleep(time.Second + timeoutGrace + time.Millisecond)
			return nil
		})
		time.Sleep(9 * time.Second)
		require.Equal(t, []mq.Outcome{mq.OutcomeTimedOut, mq.OutcomeTimedOut}, outcomes.take())
	})
}

func TestShutdownWaitsForAHungHandlerOnlyUntilItsTimeout(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "x")
		startConsume(t.Context(), r.worker(mq.ConsumerOptions{Timeout: time.Minute}), func(context.Context, *mq.Delivery) error {
			<-t.Context().Done()
			return nil
		})
		start := time.Now()
		require.NoError(t, r.Shutdown(t.Context()))
		require.Equal(t, time.Minute+timeoutGrace, time.Since(start))
		r.open()
		time.Sleep(10 * time.Second)
		r.expect(r.worker(mq.ConsumerOptions{}), "x", 2)
	})
}

func TestContradictoryConsumerOptionsAreRefused(t *testing.T) {
	r := newRig(t)
	two := []string{"a", "b"}
	for want, opts := range map[string]mq.ConsumerOptions{
		"Topic and Topics are both set":      {Topic: "a", Topics: two},
		`Topics has "ns%a" twice`:            {Namespace: "ns", Topics: []string{"a", "b", "a"}},
		"topic is empty":                     {Topics: []string{"a", ""}},
		"Topics has 1025 names":              {Topics: numerals(1025)},
		"own dead letters":                   {Topics: []string{"a", "%DLQ%g"}},
		"is reserved":                        {Topics: []string{"a", "%RETRY%g"}},
		"Weights has 1 numbers for 0 Topics": {Topic: "a", Weights: []int{1}},
		"Weights has 1 numbers for 2 Topics": {Topics: two, Weights: []int{1}},
		"Weights go from -1 to 1":            {Topics: two, Weights: []int{1, -1}},
		"from 0 to 1000000":                  {Topics: two, Weights: []int{1, math.MaxInt32}},
		"Weights are all 0":                  {Topics: two, Weights: []int{0, 0}},
		"Timeout is -1s":                     {Topic: "a", Timeout: -time.Second},
		"Jitter is -0.1":                     {Topic: "a", Jitter: -0.1},
		"Jitter is 20":                       {Topic: "a", Jitter: 20},
		"Jitter is NaN":                      {Topic: "a", Jitter: math.NaN()},
		"Middleware has a nil function":      {Topic: "a", Middleware: []func(mq.Handler) mq.Handler{nil}},
	} {
		opts.Group = "g"
		_, err := r.NewConsumer(opts)
		require.ErrorIs(t, err, mq.ErrInvalid, want)
		require.ErrorContains(t, err, want)
	}
	require.Empty(t, r.stats().Topics)

	handleBatch := func(context.Context, []*mq.Delivery) error { return nil }
	plain := r.worker(mq.ConsumerOptions{})
	wrapped := r.worker(mq.ConsumerOptions{Middleware: []func(mq.Handler) mq.Handler{func(mq.Handler) mq.Handler { return nil }}})
	for want, err := range map[string]error{
		"max is 0":                         plain.ConsumeBatch(t.Context(), 0, handleBatch),
		"the handler is nil":               plain.ConsumeBatch(t.Context(), 1, nil),
		"cannot wrap that of ConsumeBatch": wrapped.ConsumeBatch(t.Context(), 1, handleBatch),
		"returned a nil Handler":           wrapped.Consume(t.Context(), func(context.Context, *mq.Delivery) error { return nil }),
	} {
		require.ErrorIs(t, err, mq.ErrInvalid, want)
		require.ErrorContains(t, err, want)
	}
}

func TestABatchLeavesOutWhatWasTakenFromItWhileItFilled(t *testing.T) {
	type ids = []string
	for name, test := range map[string]struct {
		meanwhile func(*rig, ids) error
		want      string
		expired   int64
	}{
		"Abandon":        {func(r *rig, id ids) error { return r.Abandon(r.t.Context(), "g", id[0]) }, "bc", 0},
		"Seek back":      {func(r *rig, _ ids) error { return r.Seek(r.t.Context(), "g", "t", mq.Earliest) }, "abc", 0},
		"Seek past all":  {func(r *rig, _ ids) error { return r.Seek(r.t.Context(), "g", "t", mq.Latest) }, "c", 0},
		"ExpireAt comes": {func(*rig, ids) error { time.Sleep(45 * time.Second); return nil }, "ac", 1},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				b := mq.Message{Topic: "t", Body: []byte("b"), OrderKey: "b"}
				if test.expired > 0 {
					b.ExpireAt = time.Now().Add(30 * time.Second)
				}
				sent := ids{r.send(mq.Message{Topic: "t", Body: []byte("a"), OrderKey: "a"}).ID, r.send(b).ID}
				var batches notes[string]
				var outcomes notes[mq.Outcome]
				hook := mq.DeliveryHook{After: func(_ context.Context, _ *mq.Delivery, outcome mq.Outcome, _ error) { outcomes.add(outcome) }}
				c := r.worker(mq.ConsumerOptions{Ordered: true, BatchWait: time.Minute, Hooks: []mq.DeliveryHook{hook}})
				startConsumeBatch(t.Context(), c, 10, func(_ context.Context, batch []*mq.Delivery) error {
					batches.add(bodiesOfBatch(batch))
					return nil
				})
				require.NoError(t, test.meanwhile(r, sent))
				if test.want == "c" { // The first batch ends with nothing in it.
					time.Sleep(time.Hour)
				}
				r.sendText("t", "c")
				time.Sleep(time.Hour)
				require.Equal(t, []string{test.want}, batches.take())
				require.Equal(t, slices.Repeat([]mq.Outcome{mq.OutcomeAcked}, len(test.want)), outcomes.take())
				require.Equal(t, test.expired, r.stats().Groups[0].Expired)
				require.Equal(t, test.expired, r.stats().Topics[0].Expired)
				require.Zero(t, r.stats().Groups[0].InFlight)
			})
		})
	}
}

func TestReceiveBatchReturnsNothingThatCloseHasReleased(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "a")
		c := r.worker(mq.ConsumerOptions{BatchWait: time.Minute})
		time.AfterFunc(time.Second, func() { _ = c.Close() })
		_, err := c.ReceiveBatch(t.Context(), 10)
		require.ErrorIs(t, err, mq.ErrClosed)
	})
}

func TestABatchAtAnInFlightBoundReturnsAtOnce(t *testing.T) {
	for _, opts := range []mq.ConsumerOptions{{MaxInFlight: 2}, {MaxInFlightBytes: 2}} {
		inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
			r.sendText("t", "a", "b", "c")
			opts.BatchWait = time.Minute
			start := time.Now()
			batch, err := r.worker(opts).ReceiveBatch(t.Context(), 10)
			require.NoError(t, err)
			require.Len(t, batch, 2)
			require.Zero(t, time.Since(start))
		})
	}
}
