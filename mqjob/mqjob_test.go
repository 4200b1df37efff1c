package mqjob_test

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqjob"
	"github.com/mq/mq/mqtest"
)

var (
	root   = mqjob.Kind[float64, float64]{Name: "root", Topic: "jobs"}
	repeat = mqjob.Kind[int, string]{Name: "repeat", Topic: "jobs"}
	greet  = mqjob.Kind[string, mqjob.None]{Name: "greet", Topic: "jobs"}

	takeRoots = root.Handle(func(_ context.Context, _ *mq.Delivery, x float64) (float64, error) { return math.Sqrt(x), nil })
	repeats   = repeat.Handle(func(_ context.Context, _ *mq.Delivery, n int) (string, error) { return strings.Repeat("x", n), nil })
	greets    = greet.Handle(func(_ context.Context, _ *mq.Delivery, name string) (mqjob.None, error) {
		if name == "nobody" {
			return mqjob.None{}, errors.New("nobody is there")
		}
		return mqjob.None{}, nil
	})
)

func inBubble(t *testing.T, opts mq.Options, test func(*testing.T, *mq.Broker, *mq.Producer)) {
	synctest.Test(t, func(t *testing.T) {
		b := mqtest.New(t, opts)
		test(t, b, must(b.NewProducer(mq.ProducerOptions{})))
	})
}

var workers = mq.ConsumerOptions{Group: "workers", Topic: "jobs", MaxAttempts: 2}

func TestWaitGetsTheResultOrTheEnd(t *testing.T) {
	for _, retention := range []time.Duration{time.Hour, -1} {
		inBubble(t, mq.Options{Retention: retention}, func(t *testing.T, b *mq.Broker, p *mq.Producer) {
			ctx := t.Context()
			defer work(b, workers, takeRoots, repeats, greets)()
			id := must(root.Send(ctx, p, 9, mq.Message{Delay: time.Hour})).ID
			assert.Equal(t, 3.0, must(root.Wait(ctx, b, "workers", id)))
			_, err := repeat.Wait(ctx, b, "workers", id)
			assert.Error(t, err, "it is of another kind")
			_, err = greet.Wait(ctx, b, "workers", must(greet.Send(ctx, p, "ada", mq.Message{})).ID)
			assert.NoError(t, err)

			_, failed := greet.Wait(ctx, b, "workers", must(greet.Send(ctx, p, "nobody", mq.Message{})).ID)
			_, notJSON := root.Wait(ctx, b, "workers", must(root.Send(ctx, p, -1, mq.Message{})).ID)
			_, huge := repeat.Wait(ctx, b, "workers", must(repeat.Send(ctx, p, mq.MaxSaved, mq.Message{})).ID)
			_, unreadable := root.Wait(ctx, b, "workers", must(p.Send(ctx, mq.Message{Topic: "jobs", Tag: "root", Body: []byte(`"9"`)})).ID)
			for cause, err := range map[string]error{"nobody is there": failed, "NaN": notJSON, "the limit is": huge, "cannot unmarshal": unreadable} {
				var end *mqjob.EndError
				require.ErrorAs(t, err, &end, cause)
				assert.Equal(t, mq.StateDead, end.State)
				assert.Equal(t, errors.Is(err, failed), end.Attempts == 2, cause)
				assert.ErrorContains(t, err, cause)
			}
		})
	}
}

func TestKindsShareNoKeys(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, b *mq.Broker, p *mq.Producer) {
		ctx := t.Context()
		for _, with := range []mq.Message{{DedupKey: "k", Delay: time.Hour}, {UniqueKey: "k"}} {
			assert.False(t, must(root.Send(ctx, p, 4, with)).Duplicate)
			assert.False(t, must(repeat.Send(ctx, p, 2, with)).Duplicate)
			assert.True(t, must(repeat.Send(ctx, p, 3, with)).Duplicate)
		}
		assert.Equal(t, []int{2, 2}, mqtest.Jobs(t, b, repeat))
		assert.Empty(t, mqtest.Jobs(t, b, greet))
		defer work(b, workers, takeRoots, repeats)()
		assert.Equal(t, 2.0, must(root.Wait(ctx, b, "workers", root.Key("k"))))
		assert.Equal(t, "xx", must(repeat.Wait(ctx, b, "workers", repeat.Key("k"))))
	})
}

func TestAnUnknownKindWaitsForABuildThatKnowsIt(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, b *mq.Broker, p *mq.Producer) {
		ctx := t.Context()
		id := must(root.Send(ctx, p, 16, mq.Message{})).ID
		must(root.Send(ctx, p, 25, mq.Message{}))
		var log strings.Builder
		old := must(mqjob.NewHandler(slog.New(slog.NewTextHandler(&log, nil)), repeats))
		running, stop := context.WithTimeout(ctx, time.Hour-time.Second)
		defer stop()
		must(repeat.Send(ctx, p, 1, mq.Message{UniqueKey: "later"}))
		require.NoError(t, must(b.NewConsumer(workers)).Consume(running, old))

		assert.Equal(t, "x", must(repeat.Wait(ctx, b, "workers", repeat.Key("later"))))
		assert.Equal(t, 60, strings.Count(log.String(), "kind=root"))
		assert.ErrorIs(t, mqtest.Deliveries(t, b, "workers")[0].Err, mqjob.ErrUnknownKind)
		status := must(b.Status(ctx, "workers", "jobs", id))
		assert.Equal(t, mq.StateRetrying, status.State)
		assert.Zero(t, status.Attempts)
		assert.Contains(t, status.LastError, `unknown kind "root"`)

		defer work(b, workers, takeRoots)()
		assert.Equal(t, 4.0, must(root.Wait(ctx, b, "workers", id)))
	})
}

func TestAJobThatHasItsResultDoesNotRunAgain(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, b *mq.Broker, p *mq.Producer) {
		runs, opts := 0, workers
		opts.Middleware = append(opts.Middleware, func(next mq.Handler) mq.Handler {
			return func(ctx context.Context, d *mq.Delivery) error {
				if err := next(ctx, d); err != nil || d.Attempt > 1 {
					return err
				}
				return errors.New("the ack is lost")
			}
		})
		defer work(b, opts, root.Handle(func(context.Context, *mq.Delivery, float64) (float64, error) {
			runs++
			return float64(runs), nil
		}))()
		assert.Equal(t, 1.0, must(root.Wait(t.Context(), b, "workers", must(root.Send(t.Context(), p, 0, mq.Message{})).ID)))
		assert.Len(t, mqtest.Deliveries(t, b, "workers"), 2)
	})
}

func TestProgressIsNeverTakenForTheResult(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, b *mq.Broker, p *mq.Producer) {
		defer work(b, workers, root.Handle(func(ctx context.Context, d *mq.Delivery, _ float64) (float64, error) {
			return 1, errors.Join(d.Save(ctx, []byte("50")), d.Ack())
		}))()
		_, err := root.Wait(t.Context(), b, "workers", must(root.Send(t.Context(), p, 0, mq.Message{})).ID)
		assert.ErrorContains(t, err, "has no result, and is acked")
	})
}

func TestJobsInAnUpdateAndANamespace(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, b *mq.Broker, _ *mq.Producer) {
		ctx, p, opts := t.Context(), must(b.NewProducer(mq.ProducerOptions{Namespace: "ns"})), workers
		opts.Namespace = "ns"
		defer work(b, opts, greets, root.Handle(func(ctx context.Context, d *mq.Delivery, x float64) (float64, error) {
			return 0, b.Update(ctx, func(tx *mq.Tx) error {
				return errors.Join(root.AckTx(tx, d, x+1), greet.SendTx(tx, p, "ada", mq.Message{}))
			})
		}))()
		id := must(root.Send(ctx, p, 6, mq.Message{})).ID
		assert.Equal(t, 7.0, must(root.On("ns%jobs").Wait(ctx, b, "ns%workers", id)))
		assert.Equal(t, []string{"ada"}, mqtest.Jobs(t, b, greet.On("ns%jobs")))
	})
}

func TestABroadcastConsumerDropsResults(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, b *mq.Broker, p *mq.Producer) {
		defer work(b, mq.ConsumerOptions{Broadcast: true, Topic: "jobs"}, takeRoots)()
		must(root.Send(t.Context(), p, 1, mq.Message{}))
		assert.Equal(t, mqtest.Acked, mqtest.WaitDeliveries(t, b, "", 1, time.Second)[0].Outcome)
	})
}

func TestMistakesAreRefused(t *testing.T) {
	for _, with := range []mq.Message{{Topic: "other"}, {Tag: "other"}, {Body: []byte("1")}} {
		_, err := root.Message(1, with)
		assert.ErrorIs(t, err, mq.ErrInvalid)
	}
	_, err := root.Message(math.NaN(), mq.Message{})
	assert.ErrorIs(t, err, mq.ErrInvalid)
	for _, name := range []string{"", "a:b", `a"`, strings.Repeat("a", 65)} {
		_, err := mqjob.Kind[int, int]{Name: name, Topic: "jobs"}.Message(1, mq.Message{})
		assert.ErrorIs(t, err, mq.ErrInvalid, name)
	}
	for _, routes := range [][]mqjob.Route{{{}}, {root.Handle(nil)}, {takeRoots, repeats, takeRoots}} {
		_, err := mqjob.NewHandler(nil, routes...)
		assert.ErrorIs(t, err, mq.ErrInvalid)
	}
	_, err = repeat.Args(must(root.Message(1, mq.Message{})))
	assert.ErrorIs(t, err, mq.ErrInvalid)
}

func TestAFullStoreDrainsThoughItHasNoRoomForResults(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 512 << 10}, func(t *testing.T, b *mq.Broker, p *mq.Producer) {
		ctx, bulky := t.Context(), mq.Message{Properties: map[string]string{"filler": strings.Repeat("x", 20_000)}}
		var ids []string
		for {
			sent, err := repeat.Send(ctx, p, 200_000, bulky)
			if err != nil {
				require.ErrorIs(t, err, mq.ErrFull)
				break
			}
			ids = append(ids, sent.ID)
		}
		var log strings.Builder
		var runs int
		handler := must(mqjob.NewHandler(slog.New(slog.NewTextHandler(&log, nil)), repeat.Handle(func(_ context.Context, _ *mq.Delivery, n int) (string, error) {
			runs++
			return strings.Repeat("x", n), nil
		})))
		go must(b.NewConsumer(workers)).Consume(ctx, handler) //nolint:errcheck // It returns when the test ends.
		time.Sleep(5 * time.Second)
		synctest.Wait()
		require.EqualValues(t, len(ids), must(b.Stats(ctx)).Groups[0].Ended.Acked)
		assert.Equal(t, len(ids), runs)
		assert.Equal(t, 1, strings.Count(log.String(), "no room"))
		assert.Len(t, must(repeat.Wait(ctx, b, "workers", ids[len(ids)-1])), 200_000, "by then there is room")
	})
}
