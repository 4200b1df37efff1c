package suite_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// pending describes each of the group "g"'s pending messages in a line.
func (r *rig) pending() (lines []string) {
	r.t.Helper()
	for _, p := range collect(r.t, r.Pending(context.Background(), "g")) {
		lines = append(lines, strings.TrimSpace(fmt.Sprintln(p.Topic, string(p.Body), p.State, p.Attempts, p.LastError)))
	}
	return lines
}

func TestPendingSaysWhatIsStuckAndWhy(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c, other := r.worker(ordered), r.worker(mq.ConsumerOptions{Topic: "u"})
		r.send(lasting("failed"))
		r.sendText("u", "held")
		r.send(lasting("behind"))
		r.sendText("t", "released", "untouched")
		require.NoError(t, r.expect(c, "failed", 1).Nack(errors.New("no route")))
		r.expect(other, "held", 1)
		require.NoError(t, r.expect(c, "released", 1).Release())
		want := []string{"t failed retrying 1 no route", "u held in-flight 1", "t behind behind-key 0", "t released ready 0"}
		require.Equal(t, want, r.pending())
		all := collect(t, r.Pending(t.Context(), "g"))
		assert.True(t, all[0].Due.Equal(time.Now().Add(24*time.Hour)))
		assert.Zero(t, all[1].Due)

		r.reopen()
		want[1] = "u held ready 0"
		require.Equal(t, want, r.pending())
		assert.ErrorIs(t, firstErrorOf(r.Pending(t.Context(), "none")), mq.ErrNotFound)
		require.NoError(t, r.Close())
		reader := openReadOnly(t, r.path)
		assert.Equal(t, want, reader.pending())
		assert.ErrorIs(t, reader.RetryNow(t.Context(), "g", all[0].ID), mq.ErrInvalid)
		assert.ErrorIs(t, reader.Pause(t.Context(), "g"), mq.ErrInvalid)
		require.NoError(t, reader.Close())
	})
}

func TestPendingPagesAcrossTopics(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		const n = 900
		topicOf := func(i int) string { return "t" + strconv.Itoa(i%7%3) }
		r.sendMany(n, func(i int, m *mq.Message) { m.Topic = topicOf(i) })
		c := r.consumer(mq.ConsumerOptions{Group: "g", Topics: []string{"t0", "t1", "t2"}})
		var want []string
		for i := range n {
			if d := r.receive(c); i%2 == 0 {
				require.NoError(t, d.Nack(errors.New(strings.Repeat("é", 400))))
			}
			want = append(want, strconv.Itoa(i))
		}
		all := collect(t, r.Pending(t.Context(), "g"))
		var got []string
		for _, p := range all {
			got = append(got, string(p.Body))
		}
		require.Equal(t, want, got)
		assert.Equal(t, strings.Repeat("é", 256), all[0].LastError)
		assert.Equal(t, all[401:], collect(t, r.PendingAfter(t.Context(), "g", all[400].CommitLogOffset)))
	})
}

func TestRetryNow(t *testing.T) {
	for name, send := range map[string]func(*rig, *mq.Consumer){
		"plain": func(r *rig, _ *mq.Consumer) { r.send(lasting("job")) },
		"delayed": func(r *rig, _ *mq.Consumer) {
			r.send(mq.Message{Topic: "t", Body: []byte("job"), OrderKey: "k", Delay: time.Second})
			time.Sleep(time.Minute)
		},
		"redriven": func(r *rig, c *mq.Consumer) {
			r.send(lasting("job"))
			require.NoError(r.t, r.expect(c, "job", 1).Nack(mq.Permanent(nil)))
			require.NoError(r.t, errorOnly(r.Redrive(r.t.Context(), "g", nil)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
				c := r.worker(ordered)
				send(r, c)
				d := r.expect(c, "job", 1)
				behind := r.send(lasting("behind"))
				require.ErrorIs(t, r.RetryNow(t.Context(), "g", behind.ID), mq.ErrNotFound, "the group has not come to it")
				require.ErrorContains(t, r.RetryNow(t.Context(), "g", d.ID), "in flight")
				require.NoError(t, d.Nack(errors.New("failed")))
				require.Nil(t, r.poll(c))
				require.ErrorContains(t, r.RetryNow(t.Context(), "g", behind.ID), "OrderKey")
				r.reopen()

				waiting := startReceive(t.Context(), r.worker(ordered))
				require.False(t, waiting.returned())
				require.NoError(t, r.RetryNow(t.Context(), "g", d.ID))
				require.True(t, waiting.returned())
				assert.Equal(t, []string{"t job in-flight 2 failed", "t behind behind-key 0"}, r.pendingOnceStored())
				require.NoError(t, waiting.Ack())
				assert.ErrorIs(t, r.RetryNow(t.Context(), "g", d.ID), mq.ErrNotFound)
				assert.ErrorIs(t, r.RetryNow(t.Context(), "none", d.ID), mq.ErrNotFound)
			})
		})
	}
}

func (r *rig) pendingOnceStored() []string {
	require.NoError(r.t, r.Flush(r.t.Context()))
	return r.pending()
}

func TestAbandonFromAnyPlaceInALine(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(ordered)
		ids := map[string]string{}
		for _, body := range numerals(6) {
			ids[body] = r.send(lasting(body)).ID
		}
		require.NoError(t, r.expect(c, "0", 1).Nack(errors.New("failed")))
		require.Nil(t, r.poll(c))
		r.reopen()
		c = r.worker(ordered)
		for _, body := range []string{"2", "5", "0"} {
			require.NoError(t, r.Abandon(t.Context(), "g", ids[body]))
		}
		inFlight := r.expect(c, "1", 1)
		require.NoError(t, r.Update(t.Context(), func(tx *mq.Tx) error {
			require.NoError(t, inFlight.AckTx(tx))
			require.ErrorIs(t, r.Abandon(t.Context(), "g", ids["1"]), mq.ErrInvalid)
			return nil
		}))
		inFlight = r.expect(c, "3", 1)
		require.NoError(t, r.Abandon(t.Context(), "g", ids["3"]))
		assert.ErrorIs(t, inFlight.Ack(), mq.ErrStale)
		assert.ErrorIs(t, r.Abandon(t.Context(), "g", ids["3"]), mq.ErrNotFound)
		r.send(lasting("6"))
		assert.Equal(t, []string{"4", "6"}, r.ackReady(c))
		var letters []string
		for _, letter := range collect(t, r.DeadLetters(t.Context(), "g")) {
			letters = append(letters, fmt.Sprint(string(letter.Body), " ", letter.LastError))
		}
		assert.Equal(t, []string{"2 abandoned", "5 abandoned", "0 failed", "3 abandoned"}, letters)
	})
}

func TestPauseOutlastsARestartAndASeek(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		require.ErrorIs(t, r.Pause(t.Context(), "g"), mq.ErrNotFound)
		c := r.worker(mq.ConsumerOptions{})
		r.sendText("t", "running", "failing", "waiting")
		running := r.expect(c, "running", 1)
		require.NoError(t, r.expect(c, "failing", 1).Nack(nil))
		require.NoError(t, r.Pause(t.Context(), "g"))
		require.NoError(t, running.Ack())
		waiting := startReceive(t.Context(), c)
		time.Sleep(time.Hour)
		require.False(t, waiting.returned())
		assert.Len(t, r.ackReady(r.worker(mq.ConsumerOptions{Group: "other"})), 3)

		r.reopen()
		require.NoError(t, r.Seek(t.Context(), "g", "t", mq.Earliest))
		r.sendText("u", "elsewhere")
		var received []*pendingReceive
		for _, topic := range []string{"t", "u"} {
			received = append(received, startReceive(t.Context(), r.worker(mq.ConsumerOptions{Topic: topic})))
		}
		resumed := make(chan error, 1)
		go func() { resumed <- r.Log().WaitResumed(t.Context(), "g") }()
		for i, g := range r.stats().Groups {
			require.Equal(t, g.Group == "g", g.Paused)
			require.False(t, received[i%2].returned())
		}
		require.Empty(t, resumed)
		require.NoError(t, r.Resume(t.Context(), "g"))
		require.NoError(t, <-resumed)
		for _, p := range received {
			require.True(t, p.returned())
			require.NoError(t, p.err)
		}
		assert.False(t, r.stats().Groups[0].Paused)
	})
}

func TestPauseTakesBackABatchThatIsFilling(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{BatchWait: time.Hour})
		r.sendText("t", "taken")
		batches := make(chan []*mq.Delivery, 1)
		go func() {
			batch, _ := c.ReceiveBatch(t.Context(), 10)
			batches <- batch
		}()
		synctest.Wait()
		require.NoError(t, r.Pause(t.Context(), "g"))
		time.Sleep(2 * time.Hour)
		require.Empty(t, batches)
		require.Zero(t, r.stats().Groups[0].InFlight)
		require.NoError(t, r.Resume(t.Context(), "g"))
		batch := <-batches
		require.Len(t, batch, 1)
		assert.Equal(t, 1, batch[0].Attempt)
	})
}

func TestTopicOptionsAndErr(t *testing.T) {
	r := newRig(t)
	want := mq.TopicOptions{Queues: 7, MaxAge: time.Hour}
	require.ErrorIs(t, errorOnly(r.TopicOptions(t.Context(), "t")), mq.ErrNotFound)
	require.NoError(t, r.CreateTopic(t.Context(), "t", want))
	r.reopen()
	got, err := r.TopicOptions(t.Context(), "t")
	require.NoError(t, errors.Join(err, r.Err()))
	assert.Equal(t, want, got)
	require.NoError(t, r.Close())
	assert.ErrorIs(t, r.Err(), mq.ErrClosed)
}

func TestOpenWaitsForTheLock(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		start := time.Now()
		require.ErrorIs(t, errorOnly(mq.Open(r.path, mq.Options{LockWait: 3 * time.Second})), mq.ErrLocked)
		require.InDelta(t, 3, time.Since(start).Seconds(), 0.5)
		old := r.Broker
		time.AfterFunc(5*time.Second, func() {
			r.sendText("t", "last words")
			assert.NoError(t, old.Close())
		})
		b, err := mq.Open(r.path, mq.Options{LockWait: time.Minute})
		require.NoError(t, err)
		assert.Len(t, collect(t, b.Messages(t.Context(), "t", mq.Earliest)), 1)
		require.NoError(t, b.Close())
	})
}

// BenchmarkSteering reports each call's time with a million waiting messages over its time with a tenth of that, and with a thousand.
//
// Run it with: go test -run '^$' -bench Steering -benchtime 200x
func BenchmarkSteering(b *testing.B) {
	small, tenth, large := newSteeredBacklog(b, 1000), newSteeredBacklog(b, million/10), newSteeredBacklog(b, million)
	for _, name := range []string{"Scheduled", "Pending", "Cancel", "RetryNow"} {
		b.Run(name, func(b *testing.B) {
			var smallTime, tenthTime, largeTime time.Duration
			for b.Loop() {
				smallTime += small.time(name)
				tenthTime += tenth.time(name)
				largeTime += large.time(name)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(inMillis(largeTime)/float64(b.N), "ms")
			b.ReportMetric(float64(largeTime)/float64(tenthTime), "x-growth")
			b.ReportMetric(float64(largeTime)/float64(smallTime), "million/thousand")
		})
	}
}

// steeredBacklog is a store with as many delays in the topic "later" as retries of the group "g".
type steeredBacklog struct {
	*rig
	retries []string // These are the ids of a thousand of them.
	size    int
	turn    int
}

func newSteeredBacklog(b *testing.B, n int) *steeredBacklog {
	s := &steeredBacklog{rig: newRig(b), size: n}
	s.sendMany(n, func(i int, m *mq.Message) { *m = s.delay(i) })
	s.sendMany(n, nil)
	c := s.worker(scaleConsumer)
	for i := range n {
		d := s.receive(c)
		require.NoError(b, d.Nack(errors.New("failed")))
		if i%(n/1000) == 0 {
			s.retries = append(s.retries, d.ID)
		}
	}
	s.opts.UnsafeNoSync = false
	s.reopen()
	return s
}

func (s *steeredBacklog) delay(i int) mq.Message {
	return mq.Message{Topic: "later", Body: []byte("x"), UniqueKey: strconv.Itoa(i), Delay: 24*time.Hour + time.Duration(i*7919%86_400)*time.Second}
}

func (s *steeredBacklog) time(call string) time.Duration {
	const page = 50
	ctx, start, seen := context.Background(), time.Now(), 0
	s.turn++
	switch call {
	case "Scheduled":
		s.Scheduled(ctx, "later")(func(_ mq.Scheduled, err error) bool { seen++; return err == nil && seen < page })
		require.Equal(s.t, page, seen)
	case "Pending":
		s.Pending(ctx, "g")(func(_ mq.Pending, err error) bool { seen++; return err == nil && seen < page })
		require.Equal(s.t, page, seen)
	case "Cancel":
		i := s.turn * 7907 % s.size
		require.NoError(s.t, s.Cancel(ctx, "later", strconv.Itoa(i)))
		defer s.send(s.delay(i))
	case "RetryNow":
		require.NoError(s.t, s.RetryNow(ctx, "g", s.retries[s.turn*7907%len(s.retries)]))
	}
	return time.Since(start)
}

func TestALetterThatItsOwnGroupReadsCannotBeAbandoned(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.send(lasting("bad"))
		require.NoError(t, r.receive(r.worker(mq.ConsumerOptions{MaxAttempts: 1})).Nack(nil))
		d := r.receive(r.worker(mq.ConsumerOptions{Topic: "%DLQ%g"}))
		require.NoError(t, d.Nack(nil))
		assert.ErrorIs(t, r.Abandon(t.Context(), "g", d.ID), mq.ErrInvalid)
		assert.Len(t, collect(t, r.DeadLetters(t.Context(), "g")), 1)
	})
}
