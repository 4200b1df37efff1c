package suite_test

import (
	"context"
	"log/slog"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// withEachMisdeed runs a test for each way in which user code can fail to return.
// A hang lasts until the test ends.
func withEachMisdeed(t *testing.T, names []string, test func(t *testing.T, misbehave func())) {
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				test(t, map[string]func(){
					"panic": func() { panic("a mistake") }, "Goexit": runtime.Goexit, "hang": func() { <-t.Context().Done() },
				}[name])
			})
		})
	}
}

var abruptEnds, allMisdeeds = []string{"panic", "Goexit"}, []string{"panic", "Goexit", "hang"}

func TestCallbacksGoOnInOrderAfterOnesThatEndAbruptly(t *testing.T) {
	withEachMisdeed(t, abruptEnds, func(t *testing.T, misbehave func()) {
		r := newRig(t)
		log := r.Log()
		var sent, appended []int
		for n := range 20 {
			note := func(calls *[]int) {
				*calls = append(*calls, n)
				if n%3 != 2 {
					misbehave()
				}
			}
			require.NoError(t, r.p.SendAsync(t.Context(), textMessage("x"), func(mq.SendResult, error) { note(&sent) }))
			require.NoError(t, log.AppendAsync(t.Context(), []mq.Entry{logEntry(0, "x")}, func([]mq.SendResult, error) { note(&appended) }))
			if n == 10 {
				synctest.Wait()
			}
		}
		synctest.Wait()
		require.Equal(t, numbersBetween(0, 20), sent)
		require.Equal(t, numbersBetween(0, 20), appended)
	})
}

func TestAnAfterHookThatEndsAbruptlySilencesNoOtherHookOrCallback(t *testing.T) {
	withEachMisdeed(t, abruptEnds, func(t *testing.T, misbehave func()) {
		var calls []string
		p := newRig(t).producer(mq.ProducerOptions{Hooks: []mq.SendHook{
			{After: func(context.Context, mq.Message, mq.SendResult, error) { misbehave() }},
			{After: func(context.Context, mq.Message, mq.SendResult, error) { calls = append(calls, "hook") }},
		}})
		for range 2 {
			require.NoError(t, p.SendAsync(t.Context(), textMessage("x"), func(mq.SendResult, error) { calls = append(calls, "done") }))
		}
		synctest.Wait()
		require.Equal(t, []string{"hook", "done", "hook", "done"}, calls)
	})
}

func TestACheckThatDoesNotReturnHoldsUpNoOtherHalf(t *testing.T) {
	withEachMisdeed(t, allMisdeeds, func(t *testing.T, misbehave func()) {
		r := newRig(t)
		for _, body := range []string{"bad", "a", "bad", "b"} {
			r.leaveHalf(textMessage(body))
		}
		r.producer(mq.ProducerOptions{Group: "p", Check: func(_ context.Context, half mq.Record) (bool, error) {
			if string(half.Body) == "bad" {
				misbehave()
				return false, assert.AnError
			}
			return true, nil
		}})
		time.Sleep(33 * time.Second)
		require.Equal(t, []string{"a", "b"}, r.bodies("t"))
		require.EqualValues(t, 2, r.stats().Halves)
	})
}

func TestALocalFunctionThatEndsAbruptlyLeavesItsHalfToCheck(t *testing.T) {
	withEachMisdeed(t, abruptEnds, func(t *testing.T, misbehave func()) {
		r := newRig(t)
		p := r.producer(mq.ProducerOptions{Group: "p", Check: answering(true, nil)})
		go func() {
			_, _ = p.SendInTransaction(t.Context(), textMessage("a"), func(context.Context, mq.Record) (bool, error) {
				misbehave()
				return false, nil
			})
		}()
		time.Sleep(31 * time.Second)
		require.Equal(t, []string{"a"}, r.bodies("t"))
		require.NoError(t, r.Shutdown(t.Context()))
	})
}

func TestAHandlerThatDoesNotReturnHoldsUpNoOtherMessage(t *testing.T) {
	withEachMisdeed(t, allMisdeeds, func(t *testing.T, misbehave func()) {
		r := newRig(t)
		r.sendText("t", "bad", "a", "b", "c")
		var handled atomic.Int32
		startConsume(t.Context(), r.worker(mq.ConsumerOptions{Concurrency: 2}), func(_ context.Context, d *mq.Delivery) error {
			if string(d.Body) == "bad" {
				misbehave()
			}
			handled.Add(1)
			return nil
		})
		require.EqualValues(t, 3, handled.Load())
	})
}

// callingHandler calls a function for each line of a log.
type callingHandler struct {
	slog.Handler
	call func()
}

func (callingHandler) Enabled(context.Context, slog.Level) bool { return true }

func (h callingHandler) Handle(context.Context, slog.Record) error {
	h.call()
	return nil
}

func TestALoggerThatDoesNotReturnHoldsUpNothing(t *testing.T) {
	withEachMisdeed(t, allMisdeeds, func(t *testing.T, misbehave func()) {
		r := newRig(t, mq.Options{UnsafeNoSync: true, Logger: slog.New(callingHandler{slog.DiscardHandler, misbehave})})
		require.ErrorIs(t, r.offerMany(3, func(_ int, m *mq.Message) { m.Queue = queueNumber(99) }), mq.ErrInvalid)
		require.EqualValues(t, 3, r.stats().OnewayLost)

		var calls atomic.Int32
		for range 2 {
			require.NoError(t, r.p.SendAsync(t.Context(), textMessage("x"), func(mq.SendResult, error) {
				calls.Add(1)
				panic("a mistake")
			}))
		}
		startConsume(t.Context(), r.worker(mq.ConsumerOptions{}), func(context.Context, *mq.Delivery) error { panic("a mistake") })
		time.Sleep(5 * time.Second)
		assert.EqualValues(t, 2, calls.Load())
		assert.EqualValues(t, 2, r.stats().Groups[0].Retrying)
	})
}

// sendUntilBlocked repeats an asynchronous call until it waits for a second, and returns how many did not.
func sendUntilBlocked(t *testing.T, limit int, send func(context.Context) error) int {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	for n := range limit {
		if err := send(ctx); err != nil {
			require.ErrorIs(t, err, context.DeadlineExceeded)
			return n
		}
		if n%16 == 0 {
			synctest.Wait()
		}
	}
	require.FailNow(t, "nothing bounds the calls")
	return 0
}

func TestLaggingCallbacksBlockSendersButNotACallbackThatSends(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		// A hook has each callback hold its message, and a repeat costs no time to store.
		p := r.producer(mq.ProducerOptions{Compression: mq.NoCompression, Hooks: []mq.SendHook{{}}})
		m := numbered("t", 0, 64<<10)
		m.DedupKey = "k"
		gate, called, nested := make(chan struct{}), 0, 0
		accepted := sendUntilBlocked(t, 300, func(ctx context.Context) error {
			return p.SendAsync(ctx, m, func(mq.SendResult, error) {
				<-gate
				called++
				assert.NoError(t, p.SendAsync(t.Context(), m, func(mq.SendResult, error) { nested++ }))
			})
		})
		require.Greater(t, accepted, 200)
		r.sendText("t", "other producers go on")
		require.NoError(t, errorOnly(p.Send(t.Context(), m)))

		blocked := make(chan error, 1)
		go func() { blocked <- p.SendAsync(t.Context(), m, nil) }()
		synctest.Wait()
		require.Empty(t, blocked)
		close(gate)
		require.NoError(t, <-blocked)
		synctest.Wait()
		require.Equal(t, accepted, called)
		require.Equal(t, accepted, nested)
	})
}

func TestLaggingCallbacksBlockAppendAsyncUntilClose(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		// Each result of a repeat holds the first's id.
		first := logEntry(0, "x")
		first.DedupKey = "k"
		first.SetProperty("UNIQ_KEY", strings.Repeat("A", 30_000))
		r.appendEntries(first)
		repeat := logEntry(0, "x")
		repeat.DedupKey = "k"
		log, gate := r.Log(), make(chan struct{})
		defer close(gate)
		appendOne := func(ctx context.Context) error {
			return log.AppendAsync(ctx, []mq.Entry{repeat}, func([]mq.SendResult, error) { <-gate })
		}
		require.Greater(t, sendUntilBlocked(t, 600, appendOne), 500)

		blocked := make(chan error, 1)
		go func() { blocked <- appendOne(t.Context()) }()
		synctest.Wait()
		require.NoError(t, r.Close())
		require.ErrorIs(t, <-blocked, mq.ErrClosed)
	})
}

func TestTracingWaitsForNothingAndCountsWhatItDrops(t *testing.T) {
	inBubble(t, mq.Options{MaxMessageSize: 32 << 20}, func(t *testing.T, r *rig) {
		r.sendText("t", "a")
		c, p := r.worker(mq.ConsumerOptions{Trace: true}), r.plainProducer()
		require.NoError(t, r.worker(mq.ConsumerOptions{}).Close())
		resume := r.stallWriter()
		// These fill the budget to within less than a trace record, and are refused later.
		for size := 8 << 20; size > 0; size /= 2 {
			sendUntilBlocked(t, 100, func(ctx context.Context) error {
				return p.SendOneway(ctx, mq.Message{Topic: "t", Queue: queueNumber(99), Body: make([]byte, size)})
			})
		}
		require.NoError(t, r.expect(c, "a", 1).Ack())
		require.EqualValues(t, 2, r.stats().TraceLost)
		resume()
		require.ErrorIs(t, r.Flush(t.Context()), mq.ErrInvalid)
	})
}

func TestATraceRecordThatFindsNoRoomIsCounted(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 256 << 10}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{Trace: true})
		require.ErrorIs(t, r.offerMany(3000, nil), mq.ErrFull)
		lost := r.stats().OnewayLost
		r.sendUntilFull("t", 0, 1)
		r.expect(c, "0", 1)
		synctest.Wait()
		require.EqualValues(t, 1, r.stats().TraceLost)
		require.Equal(t, lost, r.stats().OnewayLost)
	})
}

func TestShutdownWaitsForALocalFunctionButNotForAReceiver(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "held")
		r.expect(r.worker(mq.ConsumerOptions{}), "held", 1)
		p, start := r.producer(mq.ProducerOptions{Group: "p"}), time.Now()
		sent := make(chan error, 1)
		go func() {
			sent <- errorOnly(p.SendInTransaction(t.Context(), textMessage("a"), func(context.Context, mq.Record) (bool, error) {
				time.Sleep(5 * time.Second)
				return true, nil
			}))
		}()
		synctest.Wait()
		require.NoError(t, r.Shutdown(t.Context()))
		require.Equal(t, 5*time.Second, time.Since(start))
		require.NoError(t, <-sent)
		r.open()
		require.Equal(t, []string{"held", "a"}, r.bodies("t"))
	})
}
