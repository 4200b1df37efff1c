package suite_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// sendModes each send one message and wait until it is stored. The producer needs a Group.
var sendModes = map[string]func(context.Context, *rig, *mq.Producer, mq.Message) error{
	"Send": func(ctx context.Context, _ *rig, p *mq.Producer, m mq.Message) error {
		_, err := p.Send(ctx, m)
		return err
	},
	"SendAsync": func(ctx context.Context, _ *rig, p *mq.Producer, m mq.Message) error {
		outcome := make(chan error)
		if err := p.SendAsync(ctx, m, func(_ mq.SendResult, err error) { outcome <- err }); err != nil {
			return err
		}
		return <-outcome
	},
	"SendOneway": func(ctx context.Context, r *rig, p *mq.Producer, m mq.Message) error {
		return errors.Join(p.SendOneway(ctx, m), r.Flush(context.Background()))
	},
	"SendBatch": func(ctx context.Context, _ *rig, p *mq.Producer, m mq.Message) error {
		_, err := p.SendBatch(ctx, []mq.Message{m})
		return err
	},
	"SendInTransaction": func(ctx context.Context, _ *rig, p *mq.Producer, m mq.Message) error {
		_, err := p.SendInTransaction(ctx, m, func(context.Context, mq.Record) (bool, error) { return true, nil })
		return err
	},
	"SendTx": func(ctx context.Context, r *rig, p *mq.Producer, m mq.Message) error {
		return r.Update(ctx, func(tx *mq.Tx) error { return p.SendTx(tx, m) })
	},
}

// inEachSendMode runs a test in a bubble of its own for each mode.
func inEachSendMode(t *testing.T, test func(t *testing.T, r *rig, send func(context.Context, *mq.Producer, mq.Message) error)) {
	for mode, send := range sendModes {
		t.Run(mode, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t)
				test(t, r, func(ctx context.Context, p *mq.Producer, m mq.Message) error {
					defer synctest.Wait()
					return send(ctx, r, p, m)
				})
			})
		})
	}
}

func queueNumber(n int32) *int32 { return &n }

func textMessage(body string) mq.Message { return mq.Message{Topic: "t", Body: []byte(body)} }

func (r *rig) recordsOf(topic string) []mq.Record {
	r.t.Helper()
	return collect(r.t, r.Messages(context.Background(), topic, mq.Earliest))
}

// stallWriter keeps the writer inside a commit until resume is called. It is for a bubble.
func (r *rig) stallWriter() (resume func()) {
	r.t.Helper()
	var stalled atomic.Bool
	gate := make(chan struct{})
	require.NoError(r.t, wrapCommits(r.Broker, func(commit func() error) error {
		if stalled.Load() {
			<-gate
		}
		return commit()
	}))
	stalled.Store(true)
	require.NoError(r.t, r.p.SendOneway(r.t.Context(), mq.Message{Topic: "stall", Body: []byte("x")}))
	synctest.Wait()
	resume = sync.OnceFunc(func() { close(gate) })
	r.t.Cleanup(resume)
	return resume
}

func TestEveryFieldOfAMessageIsStoredAndTheCallersIsUnchanged(t *testing.T) {
	inEachSendMode(t, func(t *testing.T, r *rig, send func(context.Context, *mq.Producer, mq.Message) error) {
		message := func() mq.Message {
			return mq.Message{
				Topic: "orders", Body: proseBody(5000), Tag: "paid in full", Keys: []string{"b", "a"}, Flag: -7, OrderKey: "客户",
				Properties: map[string]string{"region": " eu\n", "tags": "\xff"},
			}
		}
		m := message()
		require.NoError(t, send(t.Context(), r.producer(mq.ProducerOptions{Group: "g"}), m))
		require.Equal(t, message(), m)

		r.reopen()
		records := r.recordsOf("orders")
		require.Len(t, records, 1)
		require.Equal(t, message(), records[0].Message)
		require.Regexp(t, "^[0-9A-F]{32}$", records[0].ID)
		require.WithinDuration(t, time.Now(), records[0].BornTime, 0)
		require.WithinDuration(t, time.Now(), records[0].StoreTime, 0)
	})
}

func TestAnAcceptedMessageDoesNotDependOnTheCallers(t *testing.T) {
	for _, hooks := range [][]mq.SendHook{nil, {{}}} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t)
			p := r.producer(mq.ProducerOptions{Hooks: hooks})
			message := func() mq.Message {
				return mq.Message{Topic: "t", Body: []byte("body"), Keys: []string{"key"}, Properties: map[string]string{"a": "b"}}
			}
			sendAndSpoil := func(send func(mq.Message) error) error {
				m := message()
				m.Queue = queueNumber(1)
				err := send(m)
				m.Body[0], m.Keys[0], m.Properties["a"], *m.Queue = 'X', "X", "X", 2
				return err
			}
			resume := r.stallWriter()
			require.NoError(t, sendAndSpoil(func(m mq.Message) error { return p.SendOneway(t.Context(), m) }))
			resume()
			require.NoError(t, r.Update(t.Context(), func(tx *mq.Tx) error {
				return sendAndSpoil(func(m mq.Message) error { return p.SendTx(tx, m) })
			}))
			records := r.recordsOf("t")
			require.Len(t, records, 2)
			for _, record := range records {
				require.Equal(t, message(), record.Message)
				require.EqualValues(t, 1, record.QueueID)
			}
		})
	}
}

func TestStoredRecordsHoldTheirTrueOffsets(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var mu sync.Mutex
	var senders sync.WaitGroup
	results := map[int64]mq.SendResult{}
	for i := range 8 {
		senders.Go(func() {
			for n := range 50 {
				result, err := r.p.Send(t.Context(), mq.Message{Topic: fmt.Sprint("t", n%3), Body: proseBody(1 + 997*i + n)})
				assert.NoError(t, err)
				mu.Lock()
				results[result.CommitLogOffset] = result
				mu.Unlock()
			}
		})
	}
	senders.Wait()

	r.reopen()
	records := collect(t, r.Log().Scan(t.Context(), 0))
	require.Len(t, records, 400)
	var log []byte
	next := map[string]int64{}
	for _, raw := range records {
		queue, offset := fmt.Sprint(raw.Topic, "/", raw.QueueID), int64(len(log))
		want := mq.SendResult{ID: raw.Property("UNIQ_KEY"), QueueID: raw.QueueID, QueueOffset: next[queue], CommitLogOffset: offset}
		require.Equal(t, want, results[offset])
		require.Equal(t, []int64{offset, next[queue]}, []int64{raw.CommitLogOffset, raw.QueueOffset})
		require.False(t, raw.V2)
		next[queue]++
		var err error
		log, err = raw.AppendBinary(log)
		require.NoError(t, err)
	}
}

func TestIDsDifferThoughTheClockStandsStill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ids := map[string]bool{}
		for range 2 {
			r := newRig(t)
			for range 2 {
				ids[r.send(textMessage("a")).ID], ids[r.send(textMessage("a")).ID] = true, true
				r.reopen()
			}
		}
		require.Len(t, ids, 8)
	})
}

func TestQueuesAreChosenInTurnByOrderKeyOrByName(t *testing.T) {
	r := newRig(t, mq.Options{Queues: 3, UnsafeNoSync: true})
	var queues []int32
	for range 6 {
		queues = append(queues, r.send(textMessage("x")).QueueID)
	}
	require.Equal(t, []int32{0, 1, 2, 0, 1, 2}, queues)

	byKey := func() (queues []int32) {
		for key := range 20 {
			queues = append(queues, r.send(mq.Message{Topic: "t", Body: []byte("x"), OrderKey: strconv.Itoa(key)}).QueueID)
		}
		return queues
	}
	queues = byKey()
	require.Subset(t, queues, []int32{0, 1, 2})
	r.reopen()
	require.Equal(t, queues, byKey())

	for queue := range int32(3) {
		require.Equal(t, queue, r.send(mq.Message{Topic: "t", Body: []byte("x"), OrderKey: "k", Queue: &queue}).QueueID)
	}
	_, err := r.p.Send(t.Context(), mq.Message{Topic: "new", Body: []byte("x"), Queue: queueNumber(3)})
	require.ErrorIs(t, err, mq.ErrInvalid)
	require.ErrorContains(t, err, `queue is 3, but topic "new" has 3 queues`)
	require.Len(t, r.stats().Topics, 1)
}

func TestADelayedMessageEntersTheQueueItWasGiven(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		sent := r.send(mq.Message{Topic: "t", Body: []byte("x"), Queue: queueNumber(3), Delay: time.Minute})
		d := r.receive(r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t"}))
		require.Equal(t, []int32{3, 3}, []int32{sent.QueueID, d.QueueID})
		require.Equal(t, sent.ID, d.ID)
		require.Equal(t, textMessage("x"), d.Message)
	})
}

func TestAnEndedContextOrAClosedProducerSendsNothing(t *testing.T) {
	inEachSendMode(t, func(t *testing.T, r *rig, send func(context.Context, *mq.Producer, mq.Message) error) {
		p := r.producer(mq.ProducerOptions{Group: "g"})
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, send(ended, p, textMessage("x")), context.Canceled)

		require.NoError(t, p.Close())
		require.NoError(t, p.Close())
		require.ErrorIs(t, send(t.Context(), p, textMessage("x")), mq.ErrClosed)

		p = r.producer(mq.ProducerOptions{Group: "g"})
		require.NoError(t, r.Close())
		require.ErrorIs(t, send(t.Context(), p, textMessage("x")), mq.ErrClosed)
		require.NoError(t, p.Close())
		r.open()
		require.Empty(t, r.stats().Topics)
	})
}

func TestTheContextCountsOnlyUntilTheWriterTakesTheMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		require.NoError(t, wrapCommits(r.Broker, func(commit func() error) error {
			time.Sleep(time.Minute)
			return commit()
		}))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var taken sync.WaitGroup
		taken.Go(func() {
			_, err := r.p.Send(ctx, textMessage("taken"))
			assert.NoError(t, err)
		})
		synctest.Wait()
		require.NoError(t, r.p.SendOneway(ctx, textMessage("accepted")))

		start := time.Now()
		_, err := r.p.Send(ctx, textMessage("too late"))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Equal(t, time.Second, time.Since(start))
		taken.Wait()
		r.reopen()
		require.Equal(t, []string{"taken", "accepted"}, r.bodies("t"))
	})
}

func TestASendRacingItsCancellationIsStoredExactlyIfItSaysSo(t *testing.T) {
	r := newRig(t)
	var mu sync.Mutex
	var senders sync.WaitGroup
	confirmed := []string{"first"}
	r.sendText("t", "first")
	for i := range 8 {
		senders.Go(func() {
			for n := range 100 {
				body := fmt.Sprint(i, "/", n)
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(n*n)*100*time.Nanosecond)
				_, err := r.p.Send(ctx, textMessage(body))
				cancel()
				mu.Lock()
				if err == nil {
					confirmed = append(confirmed, body)
				} else {
					assert.ErrorIs(t, err, context.DeadlineExceeded)
				}
				mu.Unlock()
			}
		})
	}
	senders.Wait()
	r.reopen()
	require.ElementsMatch(t, confirmed, r.bodies("t"))
}

func TestNobodySeesAMessageBeforeItsCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "stall"})
		resume := r.stallWriter()
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		_, err := c.Receive(ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Empty(t, r.bodies("stall"))
		resume()
		require.Equal(t, "x", string(r.receive(c).Body))
	})
}

func TestWaitingSendsShareOneCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		var commits atomic.Int32
		require.NoError(t, wrapCommits(r.Broker, func(commit func() error) error {
			commits.Add(1)
			time.Sleep(time.Millisecond)
			return commit()
		}))
		commits.Store(0)
		var senders sync.WaitGroup
		for range 256 {
			senders.Go(func() { assert.NoError(t, sendModes["Send"](t.Context(), r, r.p, textMessage("x"))) })
		}
		senders.Wait()
		require.LessOrEqual(t, commits.Load(), int32(2))
		require.Len(t, r.bodies("t"), 256)
	})
}

func TestAsyncCallbacksComeInSendOrderFailuresIncluded(t *testing.T) {
	r := newRig(t)
	const count = 3000
	var called, stored []string
	finished := make(chan struct{})
	for i := range count {
		m := textMessage(strconv.Itoa(i))
		if i%7 == 0 {
			m.Queue = queueNumber(99) // only the writer can tell that there is none
		}
		require.NoError(t, r.p.SendAsync(t.Context(), m, func(_ mq.SendResult, err error) {
			assert.Equal(t, i, len(called))
			called = append(called, string(m.Body))
			if m.Queue != nil {
				assert.ErrorIs(t, err, mq.ErrInvalid)
			} else if assert.NoError(t, err) {
				stored = append(stored, string(m.Body))
			}
			if len(called) == count {
				close(finished)
			}
		}))
	}
	<-finished
	require.Equal(t, stored, r.bodies("t"))
}

func TestAsyncSendsBlockAt16MiB(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		p := r.producer(mq.ProducerOptions{Compression: mq.NoCompression})
		m := mq.Message{Topic: "t", Body: make([]byte, 1<<20-4096)}
		resume := r.stallWriter()
		for range 16 {
			require.NoError(t, p.SendOneway(t.Context(), m))
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		err := p.SendAsync(ctx, m, func(mq.SendResult, error) { t.Error("a refused send was called back") })
		require.ErrorIs(t, err, context.DeadlineExceeded)

		time.AfterFunc(time.Minute, resume)
		start := time.Now()
		require.NoError(t, p.SendOneway(t.Context(), m))
		require.Equal(t, time.Minute, time.Since(start))
		require.NoError(t, p.Close())
		require.Len(t, r.recordsOf("t"), 17)
	})
}

func TestOneAsyncSendMayExceedTheBound(t *testing.T) {
	t.Parallel()
	r := newRig(t, mq.Options{MaxMessageSize: 17 << 20, UnsafeNoSync: true})
	p := r.producer(mq.ProducerOptions{Compression: mq.NoCompression})
	require.NoError(t, sendModes["SendAsync"](t.Context(), r, p, mq.Message{Topic: "t", Body: make([]byte, 17<<20)}))
}

func TestCloseStoresWhatWasAcceptedAndWaitsForNoCallback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		outcomes := make(chan error)
		for range 100 {
			require.NoError(t, r.p.SendAsync(t.Context(), textMessage("x"), func(_ mq.SendResult, err error) { outcomes <- err }))
		}
		r.reopen()
		require.Len(t, r.bodies("t"), 100)
		for range 100 {
			require.NoError(t, <-outcomes)
		}
	})
}

func TestACallbackMaySendAndClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		outcome := make(chan error)
		require.NoError(t, r.p.SendAsync(t.Context(), textMessage("first"), func(_ mq.SendResult, err error) {
			_, sendErr := r.p.Send(t.Context(), textMessage("second"))
			outcome <- errors.Join(err, sendErr, r.p.SendOneway(t.Context(), textMessage("third")), r.p.Close(), r.Close())
		}))
		require.NoError(t, <-outcome)
		r.reopen()
		require.Equal(t, []string{"first", "second", "third"}, r.bodies("t"))
	})
}

func TestBatchesAreConsecutiveInOneQueue(t *testing.T) {
	r := newRig(t)
	var senders sync.WaitGroup
	for range 8 {
		senders.Go(func() {
			results, err := r.p.SendBatch(t.Context(), slices.Repeat([]mq.Message{textMessage("x")}, 50))
			assert.NoError(t, err)
			assert.Len(t, results, 50)
			for i, result := range results {
				assert.Equal(t, results[0].QueueID, result.QueueID)
				assert.Equal(t, results[0].QueueOffset+int64(i), result.QueueOffset)
			}
		})
	}
	senders.Wait()
	for queue := range int32(4) {
		_, next, err := r.Log().Bounds("t", queue)
		require.NoError(t, err)
		require.EqualValues(t, 100, next)
	}
}

func TestABatchThatBreaksARuleStoresNothing(t *testing.T) {
	r, x := newRig(t), []byte("x")
	for want, batch := range map[string][]mq.Message{
		"the batch is empty":                     nil,
		"one topic":                              {textMessage("x"), {Topic: "u", Body: x}},
		"message 1 of the batch has a delay":     {textMessage("x"), {Topic: "t", Body: x, Delay: time.Second}},
		"message 0 of the batch has a delay":     {{Topic: "t", Body: x, DeliverAt: time.Now().Add(time.Hour)}},
		"message 1 has another OrderKey":         {textMessage("x"), {Topic: "t", Body: x, OrderKey: "k"}},
		"one queue":                              {{Topic: "t", Body: x, Queue: queueNumber(0)}, {Topic: "t", Body: x, Queue: queueNumber(1)}},
		"has 4 queues":                           {{Topic: "t", Body: x, Queue: queueNumber(4)}},
		"body is empty (message 2 of the batch)": {textMessage("x"), textMessage("x"), textMessage("")},
	} {
		results, err := r.p.SendBatch(t.Context(), batch)
		assert.ErrorIs(t, err, mq.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
		assert.Nil(t, results)
	}
	require.Empty(t, r.stats().Topics)
}

func TestABatchMustFitTheLimitAsRocketMQEncodesIt(t *testing.T) {
	r := newRig(t)
	const framing, id = 22, len("UNIQ_KEY\x01\x02") + 32
	body := bytes.Repeat([]byte("x"), 1<<20-framing-id)
	batch := slices.Repeat([]mq.Message{{Topic: "t", Body: body}}, 4)
	_, err := r.p.SendBatch(t.Context(), batch)
	require.NoError(t, err)

	batch[3].Body = append(body, 'x')
	_, err = r.p.SendBatch(t.Context(), batch)
	require.ErrorIs(t, err, mq.ErrTooLarge)
	require.ErrorContains(t, err, "4194305 bytes, the limit is 4194304")
	require.Len(t, r.recordsOf("t"), 4)
}
