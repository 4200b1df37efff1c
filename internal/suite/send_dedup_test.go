package suite_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func dedupMessage(key, body string) mq.Message {
	return mq.Message{Topic: "t", Body: []byte(body), DedupKey: key}
}

func TestARepeatWithinTheWindowGetsTheFirstResultAcrossRestarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.sendText("t", "other")
		want := r.send(dedupMessage("k", "first"))
		require.False(t, want.Duplicate)
		want.Duplicate = true
		require.Equal(t, want, r.send(dedupMessage("k", "repeat")))

		time.Sleep(10*time.Minute - time.Millisecond)
		r.reopen()
		require.Equal(t, want, r.send(dedupMessage("k", "repeat")))

		time.Sleep(time.Millisecond) // repeats have not prolonged the window
		require.False(t, r.send(dedupMessage("k", "anew")).Duplicate)
		time.Sleep(9 * time.Minute) // and clearing out the first entry spares the second
		r.sendText("u", "x")
		require.True(t, r.send(dedupMessage("k", "repeat")).Duplicate)
		require.Equal(t, []string{"other", "first", "anew"}, r.bodies("t"))
	})
}

func TestEverySendModeHonoursDedupKey(t *testing.T) {
	inEachSendMode(t, func(t *testing.T, r *rig, send func(context.Context, *mq.Producer, mq.Message) error) {
		p := r.producer(mq.ProducerOptions{Group: "g"})
		for _, m := range []mq.Message{dedupMessage("a", "1"), dedupMessage("a", "2"), dedupMessage("b", "3")} {
			require.NoError(t, send(t.Context(), p, m))
		}
		require.Equal(t, []string{"1", "3"}, r.bodies("t"))
		require.Empty(t, r.recordsOf("t")[0].DedupKey)
	})
}

func TestDedupKeysBelongToOneTopic(t *testing.T) {
	r := newRig(t)
	for _, pair := range [][2]string{{"a_b", "c"}, {"a", "b_c"}, {"a", "c"}, {"a", "\x00\x01\x02 "}} {
		require.False(t, r.send(mq.Message{Topic: pair[0], DedupKey: pair[1], Body: []byte("x")}).Duplicate)
	}
	require.NoError(t, r.DeleteTopic(t.Context(), "a"))
	require.False(t, r.send(mq.Message{Topic: "a", DedupKey: "c", Body: []byte("x")}).Duplicate)
}

func TestRepeatsInOneCommitAreStoredOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		results, err := r.p.SendBatch(t.Context(), []mq.Message{dedupMessage("a", "1"), dedupMessage("a", "2"), dedupMessage("b", "3")})
		require.NoError(t, err)
		require.Equal(t, []bool{false, true, false}, []bool{results[0].Duplicate, results[1].Duplicate, results[2].Duplicate})

		resume := r.stallWriter()
		var firsts atomic.Int32
		var senders sync.WaitGroup
		for range 20 {
			senders.Go(func() {
				if result, err := r.p.Send(t.Context(), dedupMessage("c", "4")); assert.NoError(t, err) && !result.Duplicate {
					firsts.Add(1)
				}
			})
		}
		synctest.Wait()
		resume()
		senders.Wait()
		require.EqualValues(t, 1, firsts.Load())
		require.Equal(t, []string{"1", "3", "4"}, r.bodies("t"))
	})
}

func TestADedupKeyOutlivesItsMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, mq.Options{Retention: -1, DedupWindow: time.Hour, UnsafeNoSync: true})
		c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t"})
		m := dedupMessage("k", "x")
		m.Delay = time.Minute
		first := r.send(m)
		require.True(t, r.send(m).Duplicate)
		require.NoError(t, r.receive(c).Ack())
		time.Sleep(30 * time.Minute)
		require.NoError(t, r.Compact(t.Context()))
		require.Empty(t, r.bodies("t"))

		first.Duplicate = true
		require.Equal(t, first, r.send(m))
	})
}

func TestASendThatIsNotStoredLeavesItsDedupKeyFree(t *testing.T) {
	r := newRig(t)
	refused := dedupMessage("k", "refused")
	refused.Queue = queueNumber(9)
	_, err := r.p.Send(t.Context(), refused)
	require.ErrorIs(t, err, mq.ErrInvalid)

	rollBack := func(context.Context, mq.Record) (bool, error) { return false, nil }
	_, err = r.producer(mq.ProducerOptions{Group: "g"}).SendInTransaction(t.Context(), dedupMessage("k", "rolled back"), rollBack)
	require.NoError(t, err)

	require.False(t, r.send(dedupMessage("k", "stored")).Duplicate)
	require.Equal(t, []string{"stored"}, r.bodies("t"))
}

func TestAnOpenHalfDoesNotSwallowAResendWithItsDedupKey(t *testing.T) {
	inEachSendMode(t, func(t *testing.T, r *rig, send func(context.Context, *mq.Producer, mq.Message) error) {
		half := r.leaveHalf(dedupMessage("k", "rolled back"))
		require.NoError(t, send(t.Context(), r.producer(mq.ProducerOptions{Group: "g"}), dedupMessage("k", "resent")))
		require.NoError(t, r.Log().Resolve(t.Context(), half.CommitLogOffset, false))
		require.Equal(t, []string{"resent"}, r.bodies("t"))
		require.True(t, r.send(dedupMessage("k", "repeat")).Duplicate)
	})
}

func TestOfHalvesWithOneDedupKeyTheFirstToCommitStartsTheWindow(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		early, late := r.leaveHalf(dedupMessage("k", "early")), r.leaveHalf(dedupMessage("k", "late"))
		time.Sleep(time.Hour)
		r.reopen()
		require.NoError(t, r.Log().Resolve(t.Context(), late.CommitLogOffset, true))
		require.NoError(t, r.Log().Resolve(t.Context(), early.CommitLogOffset, true))
		time.Sleep(9 * time.Minute)
		repeat := r.send(dedupMessage("k", "repeat"))
		require.True(t, repeat.Duplicate)
		require.Equal(t, late.ID, repeat.ID)
		require.Equal(t, []string{"late"}, r.bodies("t"))
		require.Zero(t, r.stats().Halves)
	})
}

func TestARepeatNeedsNoRoomAtTheQuota(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 256 << 10}, func(t *testing.T, r *rig) {
		m := mq.Message{Topic: "t", Body: noiseBody(20_000), DedupKey: "k"}
		want := r.send(m)
		r.sendUntilFull("t", 0, 3000)
		want.Duplicate = true
		require.Equal(t, want, r.send(m))

		m.DedupKey = "other"
		_, err := r.p.Send(t.Context(), m)
		require.ErrorIs(t, err, mq.ErrFull)
	})
}
