package suite_test

import (
	"context"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/testhook"
)

const (
	waitLength = 10 * time.Minute
	clockError = 24 * time.Hour
)

// engineWait is a wait of waitLength that the engine counts itself.
type engineWait struct {
	opts mq.Options
	// begin starts the wait.
	begin func(*rig)
	// watch returns a function that reports whether the wait is over. It may be
	// called on a later broker than begin.
	watch func(*rig) func() bool
	// endsWithBroker says that the wait does not outlive a Close.
	endsWithBroker bool
}

func watchForDelivery(r *rig) func() bool {
	return startReceive(r.t.Context(), r.worker(mq.ConsumerOptions{})).returned
}

func watchForEmptyTopic(r *rig) func() bool {
	return func() bool { return r.countsOf("t").Messages == 0 }
}

func sendAndAck(r *rig) mq.SendResult {
	c, sent := r.worker(mq.ConsumerOptions{}), r.send(textMessage("a"))
	require.NoError(r.t, r.expect(c, "a", 1).Ack())
	require.NoError(r.t, r.Flush(r.t.Context()))
	return sent
}

var engineWaits = map[string]engineWait{
	"Backoff": {watch: watchForDelivery, begin: func(r *rig) {
		r.sendText("t", "a")
		require.NoError(r.t, r.receive(r.worker(mq.ConsumerOptions{Backoff: []time.Duration{waitLength}})).Nack(nil))
	}},
	"AckTimeout": {watch: watchForDelivery, endsWithBroker: true, begin: func(r *rig) {
		r.sendText("t", "a")
		r.receive(r.worker(mq.ConsumerOptions{AckTimeout: waitLength, Backoff: []time.Duration{0}}))
	}},
	"Extend": {watch: watchForDelivery, endsWithBroker: true, begin: func(r *rig) {
		r.sendText("t", "a")
		require.NoError(r.t, r.receive(r.worker(mq.ConsumerOptions{Backoff: []time.Duration{0}})).Extend(waitLength))
	}},
	"Delay": {watch: watchForDelivery, begin: func(r *rig) {
		r.send(mq.Message{Topic: "t", Body: []byte("a"), Delay: waitLength})
	}},
	"SendBack": {watch: watchForDelivery, begin: func(r *rig) {
		require.NoError(r.t, r.Log().SendBack(r.t.Context(), "g", sendAndAck(r).CommitLogOffset, waitLength))
	}},
	"CheckInterval": {
		begin: func(r *rig) { r.leaveHalf(textMessage("a")) },
		watch: func(r *rig) func() bool {
			var checked atomic.Bool
			r.producer(mq.ProducerOptions{Group: "p", CheckInterval: waitLength, Check: func(context.Context, mq.Record) (bool, error) {
				checked.Store(true)
				return true, nil
			}})
			return checked.Load
		},
	},
	"DedupWindow": {
		opts:  mq.Options{DedupWindow: waitLength},
		begin: func(r *rig) { r.send(dedupMessage("k", "a")) },
		watch: func(r *rig) func() bool { return func() bool { return !r.send(dedupMessage("k", "a")).Duplicate } },
	},
	"Retention": {opts: mq.Options{Retention: waitLength}, watch: watchForEmptyTopic, begin: func(r *rig) { sendAndAck(r) }},
	"MaxAge": {watch: watchForEmptyTopic, begin: func(r *rig) {
		require.NoError(r.t, r.CreateTopic(r.t.Context(), "t", mq.TopicOptions{MaxAge: waitLength}))
		r.sendText("t", "a")
	}},
}

// requireEndsBetween lets time pass, and checks that a wait is over at the second time but not at the first.
func requireEndsBetween(t *testing.T, isOver func() bool, early, late time.Duration) {
	t.Helper()
	time.Sleep(early)
	synctest.Wait()
	require.False(t, isOver(), "it is over after %v", early)
	time.Sleep(late - early)
	synctest.Wait()
	require.True(t, isOver(), "it is not over after %v", late)
}

// steppableClock has a broker's sleepers look at the clock as they do outside a bubble.
func (r *rig) steppableClock() testhook.Controls {
	controls := testhook.Of(r.Broker)
	controls.StepClock(0)
	return controls
}

// acrossCorrection runs one function with the clock ahead, and then the others on
// the same store. Each bubble starts at the same time, so each reopen sets the clock back.
func acrossCorrection(t *testing.T, opts mq.Options, ahead func(*rig), corrected ...func(*testing.T, *rig)) {
	path := filepath.Join(t.TempDir(), "queue.db")
	opts.UnsafeNoSync = true
	session := func(after time.Duration, run func(*testing.T, *rig)) {
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(after)
			r := &rig{t: t, path: path, opts: opts}
			r.open()
			defer func() { assert.NoError(t, r.Close()) }()
			run(t, r)
			require.NoError(t, r.Verify(t.Context()))
		})
	}
	session(clockError, func(_ *testing.T, r *rig) { ahead(r) })
	for _, run := range corrected {
		session(0, run)
	}
}

func TestAWaitKeepsItsLengthWhenTheClockIsSetBack(t *testing.T) {
	for name, wait := range engineWaits {
		t.Run(name+" while open", func(t *testing.T) {
			inBubble(t, wait.opts, func(t *testing.T, r *rig) {
				clock := r.steppableClock()
				wait.begin(r)
				isOver := wait.watch(r)
				synctest.Wait()
				clock.StepClock(-clockError)
				// An age counts from when the broker notices the step, which may take a minute.
				requireEndsBetween(t, isOver, waitLength-time.Second, waitLength+time.Minute+time.Second)
			})
		})
		t.Run(name+" that begins afterwards", func(t *testing.T) {
			acrossCorrection(t, wait.opts, func(r *rig) { r.sendText("other", "x") }, func(t *testing.T, r *rig) {
				wait.begin(r)
				requireEndsBetween(t, wait.watch(r), waitLength-time.Second, waitLength+time.Second)
			})
		})
		if wait.endsWithBroker {
			continue
		}
		t.Run(name+" while closed", func(t *testing.T) {
			acrossCorrection(t, wait.opts, wait.begin, func(t *testing.T, r *rig) {
				requireEndsBetween(t, wait.watch(r), waitLength-time.Second, waitLength+time.Second)
			})
		})
		t.Run(name+" with a further reopen", func(t *testing.T) {
			acrossCorrection(t, wait.opts, wait.begin, func(t *testing.T, r *rig) {
				require.NoError(t, r.Close())
				time.Sleep(waitLength / 2)
				r.open()
				requireEndsBetween(t, wait.watch(r), waitLength/2-time.Second, waitLength/2+time.Second)
			})
		})
	}
}

func TestWhatIsDueAfterAForwardStepIsAtMostAMinuteLate(t *testing.T) {
	for name, wait := range engineWaits {
		t.Run(name, func(t *testing.T) {
			inBubble(t, wait.opts, func(t *testing.T, r *rig) {
				clock := r.steppableClock()
				wait.begin(r)
				isOver := wait.watch(r)
				time.Sleep(time.Second)
				require.False(t, isOver())
				clock.StepClock(clockError)
				time.Sleep(time.Minute)
				synctest.Wait()
				require.True(t, isOver())
			})
		})
	}
}

func TestAStepBackThatIsUndoneEndsNoWaitEarly(t *testing.T) {
	for name, wait := range engineWaits {
		t.Run(name, func(t *testing.T) {
			inBubble(t, wait.opts, func(t *testing.T, r *rig) {
				clock := r.steppableClock()
				wait.begin(r)
				isOver := wait.watch(r)
				clock.StepClock(-clockError)
				time.Sleep(waitLength / 2)
				clock.StepClock(clockError)
				requireEndsBetween(t, isOver, waitLength/2-time.Second, waitLength/2+time.Second)
			})
		})
	}
}

func TestDeliverAtKeepsToTheWallClock(t *testing.T) {
	sendForLater := func(r *rig) {
		r.send(mq.Message{Topic: "t", Body: []byte("a"), DeliverAt: time.Now().Add(time.Hour)})
	}
	for _, step := range []time.Duration{-2 * time.Hour, 30 * time.Minute} {
		inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
			clock := r.steppableClock()
			sendForLater(r)
			clock.StepClock(step)
			requireEndsBetween(t, watchForDelivery(r), time.Hour-step-time.Millisecond, time.Hour-step)
		})
	}
	acrossCorrection(t, mq.Options{}, sendForLater, func(t *testing.T, r *rig) {
		sendForLater(r)
		requireEndsBetween(t, watchForDelivery(r), time.Hour-time.Millisecond, time.Hour)
		isOver := func() bool { return r.countsOf("t").Delayed == 0 }
		requireEndsBetween(t, isOver, clockError-time.Millisecond, clockError)
	})
}

func TestRecordsAndStatsFollowTheCorrectedClock(t *testing.T) {
	acrossCorrection(t, mq.Options{}, func(r *rig) {
		r.worker(mq.ConsumerOptions{})
		r.sendText("t", "a")
	}, func(t *testing.T, r *rig) {
		r.sendText("t", "b")
		require.WithinDuration(t, time.Now(), r.recordsOf("t")[1].StoreTime, 0)
		require.Zero(t, r.stats().Groups[0].OldestAge)
	})
}

func TestAStoreOnceUsedADayAheadCountsTheTimeThatItIsClosed(t *testing.T) {
	r := &rig{t: t, path: t.TempDir() + "/queue.db", opts: mq.Options{UnsafeNoSync: true}}
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(24 * time.Hour)
		r.t = t
		r.open()
		require.NoError(t, r.Close())
	})
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		r.t = t
		r.open()
		r.send(mq.Message{Topic: "t", Body: []byte("x"), Delay: 30 * time.Hour})
		require.NoError(t, r.Close())
		time.Sleep(25 * time.Hour)
		r.open()
		defer r.Close()
		r.receive(r.worker(mq.ConsumerOptions{}))
		require.Equal(t, 30*time.Hour, time.Since(start))
	})
}
