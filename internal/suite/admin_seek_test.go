package suite_test

import (
	"errors"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/testhook"
)

// failCommitsAfter lets so many commits through, and then breaks the disk.
func (r *rig) failCommitsAfter(n int32) {
	r.t.Helper()
	var left atomic.Int32
	left.Store(1000)
	require.NoError(r.t, wrapCommits(r.Broker, func(commit func() error) error {
		if left.Add(-1) < 0 {
			return syscall.EIO
		}
		return commit()
	}))
	synctest.Wait()
	left.Store(n)
}

// offsetAtRest closes a failed broker, and returns the group's offset as an export reads it.
func (r *rig) offsetAtRest(topic string) int64 {
	r.t.Helper()
	require.ErrorIs(r.t, r.Close(), mq.ErrFailed)
	reader, err := mq.Open(r.path, mq.Options{ReadOnly: true})
	require.NoError(r.t, err)
	defer reader.Close()
	offset, err := reader.Log().Offset("g", topic, 0)
	require.NoError(r.t, err)
	return offset
}

func TestAnOffsetAllowsForRetriesThatAreStillBeingHandedOver(t *testing.T) {
	for name, call := range map[string]func(*rig){
		"Seek":   func(r *rig) { _ = r.Seek(r.t.Context(), "g", "t", mq.Earliest) },
		"Commit": func(r *rig) { _ = r.Log().Commit("g", "t", 0, 1) },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{Queues: 1}, func(t *testing.T, r *rig) {
				c := r.leaveUnfinished(false)
				require.NoError(t, r.Log().SendBack(t.Context(), "g", 0, 0))
				require.NoError(t, r.receive(c).Nack(nil))
				require.NoError(t, c.Close())
				require.NoError(t, r.Flush(t.Context()))
				require.Zero(t, r.groupOffset("%RETRY%g", 0))

				r.failCommitsAfter(2)
				call(r)
				require.Zero(t, r.offsetAtRest("%RETRY%g"))
				r.open()
			})
		})
	}
}

func TestAnOffsetAllowsForHeldMessagesThatAreStillBeingHandedOver(t *testing.T) {
	inBubble(t, mq.Options{Queues: 2, Retention: -1}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{Backoff: []time.Duration{time.Hour}})
		r.sendMany(manyRows, func(n int, m *mq.Message) {
			m.Queue = new(int32)
			if n < manyRows-1 {
				*m.Queue = 1
			}
		})
		r.answerAll(c, func(d *mq.Delivery) error { return d.Nack(nil) })
		require.NoError(t, c.Close())
		r.letRetentionAct()

		r.failCommitsAfter(2)
		_ = r.Seek(t.Context(), "g", "t", mq.Earliest)
		require.Zero(t, r.offsetAtRest("t"))
		r.open()
	})
}

// The specimen is from the release that wrote format version 2. It had a negative Retention and had run leaveUnfinished
// for an ordered group. It was killed two commits after that of a Seek to Earliest.
func TestAnOlderReleasesSeekIsFinishedAfterTheUpgrade(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, path: storeOf(t, unpackSpecimen(t, "format-v2-seeking.db.gz")), opts: mq.Options{UnsafeNoSync: true, Retention: -1}}
		reader, err := mq.Open(r.path, mq.Options{ReadOnly: true})
		require.NoError(t, err)
		stats, err := reader.Stats(t.Context())
		require.NoError(t, errors.Join(err, reader.Verify(t.Context()), reader.Close()))
		require.Positive(t, stats.Groups[0].Ready)
		require.Less(t, stats.Groups[0].Ready, int64(manyRows), "the handover is under way")

		r.open()
		defer func() { require.NoError(t, r.Close()) }()
		r.requireDeliveredAfresh(r.worker(mq.ConsumerOptions{Ordered: true}))
		require.Equal(t, mq.EndStats{Acked: manyRows}, r.stats().Groups[0].Ended)
	})
}

// duringSeek has a group with 3,000 retries seek, and calls step, on the writer, before
// each commit that hands them over or deletes them. The last has shape applied to it.
func duringSeek(r *rig, to mq.Position, shape func(*mq.Message), step func(commit int32)) {
	const n = 3000
	c := r.worker(mq.ConsumerOptions{Backoff: []time.Duration{24 * time.Hour}})
	r.sendMany(n, func(i int, m *mq.Message) {
		if i == n-1 {
			shape(m)
		}
	})
	for range n {
		require.NoError(r.t, r.receive(c).Nack(nil))
	}
	r.send(reminder("done", 0))
	require.NoError(r.t, r.receive(c).Ack())
	require.NoError(r.t, c.Close())
	time.Sleep(5 * time.Second)
	var commits atomic.Int32
	require.NoError(r.t, wrapCommits(r.Broker, func(commit func() error) error {
		step(commits.Load())
		commits.Add(1)
		return commit()
	}))
	require.NoError(r.t, r.Seek(r.t.Context(), "g", "t", to))
	synctest.Wait()
}

func TestASeekUnderWayHoldsOnlyTheKeysThatItHandsOver(t *testing.T) {
	for to, retention := range map[mq.Position]time.Duration{mq.Earliest: -1, mq.Latest: 0} {
		inBubble(t, mq.Options{Retention: retention}, func(t *testing.T, r *rig) {
			duplicates := make(chan bool, 2)
			duringSeek(r, to, func(m *mq.Message) { m.UniqueKey = "retrying" }, func(commit int32) {
				if commit != 1 {
					return
				}
				for _, key := range []string{"done", "retrying"} {
					assert.NoError(t, r.p.SendAsync(t.Context(), reminder(key, 0), func(sent mq.SendResult, _ error) { duplicates <- sent.Duplicate }))
				}
			})
			assert.Equal(t, [2]bool{false, to == mq.Earliest}, [2]bool{<-duplicates, <-duplicates})
		})
	}
}

func TestAMessageExpiresWhileASeekHandsItOver(t *testing.T) {
	inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
		duringSeek(r, mq.Earliest, func(m *mq.Message) { m.ExpireAt = time.Now().Add(time.Hour) }, func(commit int32) {
			if commit == 1 {
				testhook.Of(r.Broker).StepClock(2 * time.Hour)
			}
		})
		time.Sleep(time.Minute)
		r.requireExpired(1, 2999)
	})
}

func TestAPositionInTheFutureSkipsWhatIsStoredUntilThen(t *testing.T) {
	// Each returns the way to get the consumer once the time has come.
	for name, begin := range map[string]func(r *rig, at mq.Position) func() *mq.Consumer{
		"Start": func(r *rig, at mq.Position) func() *mq.Consumer {
			c := r.worker(mq.ConsumerOptions{Start: at})
			require.Nil(r.t, r.poll(c))
			return func() *mq.Consumer { return c }
		},
		"Broadcast": func(r *rig, at mq.Position) func() *mq.Consumer {
			c := r.consumer(mq.ConsumerOptions{Topic: "t", Broadcast: true, Start: at})
			return func() *mq.Consumer { return c }
		},
		"Seek": func(r *rig, at mq.Position) func() *mq.Consumer {
			c := r.worker(mq.ConsumerOptions{})
			require.NoError(r.t, r.receive(c).Nack(nil))
			require.NoError(r.t, r.Seek(r.t.Context(), "g", "t", at))
			return func() *mq.Consumer { return c }
		},
		"Start and a reopen": func(r *rig, at mq.Position) func() *mq.Consumer {
			c := r.worker(mq.ConsumerOptions{Start: at})
			r.sendText("t", "skipped")
			require.Nil(r.t, r.poll(c))
			r.reopen()
			return func() *mq.Consumer { return r.worker(mq.ConsumerOptions{}) }
		},
		"Seek and a kill": func(r *rig, at mq.Position) func() *mq.Consumer {
			r.worker(mq.ConsumerOptions{})
			require.NoError(r.t, r.Seek(r.t.Context(), "g", "t", at))
			r.reopenAsKilled()
			return func() *mq.Consumer { return r.worker(mq.ConsumerOptions{}) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				r.sendText("t", "past")
				consumer := begin(r, mq.At(time.Now().Add(time.Hour)))
				r.send(mq.Message{Topic: "t", Body: []byte("delayed"), Delay: time.Hour + time.Second})
				time.Sleep(time.Hour - time.Millisecond)
				r.sendText("t", "early")
				time.Sleep(time.Millisecond)
				r.sendText("t", "on time")
				time.Sleep(time.Second)
				require.Equal(t, []string{"on time", "delayed"}, r.ackReady(consumer()))
			})
		})
	}
}

func TestSeekingBackForgetsAFutureStart(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{Start: mq.At(time.Now().Add(time.Hour))})
		r.sendText("t", "a")
		require.Nil(t, r.poll(c))
		require.NoError(t, r.Seek(t.Context(), "g", "t", mq.Earliest))
		require.Equal(t, []string{"a"}, r.ackReady(c))
	})
}
