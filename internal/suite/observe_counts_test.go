package suite_test

import (
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// The second message expires while the timers rest after the first, so a consumer gets to it before its timer.
func TestATopicCountsWhatAConsumerExpiredJustBeforeAClose(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t"})
		r.send(mq.Message{Topic: "t", Body: []byte("late"), ExpireAt: time.Now().Add(time.Second)})
		r.send(mq.Message{Topic: "t", Body: []byte("late"), ExpireAt: time.Now().Add(time.Second + 10*time.Millisecond)})
		time.Sleep(time.Second + 20*time.Millisecond)
		require.Nil(t, r.poll(c))
		require.EqualValues(t, 2, r.stats().Groups[0].Expired)
		require.EqualValues(t, 1, r.stats().Topics[0].Expired)
		r.reopen()
		time.Sleep(time.Second)
		assert.EqualValues(t, 2, r.stats().Groups[0].Expired)
		assert.EqualValues(t, 2, r.stats().Topics[0].Expired)
	})
}

func TestMessagesThatExpireOnAFullDiskCountOnceAcrossARestart(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		require.NoError(t, r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t"}).Close())
		r.send(mq.Message{Topic: "t", Body: []byte("first"), ExpireAt: time.Now().Add(time.Second)})
		r.sendText("t", "holds the cursor")
		r.send(mq.Message{Topic: "t", Body: []byte("late"), ExpireAt: time.Now().Add(time.Second)})
		var full atomic.Bool
		require.NoError(t, wrapCommits(r.Broker, func(commit func() error) error {
			if full.Load() {
				return syscall.ENOSPC
			}
			return commit()
		}))
		full.Store(true)
		time.Sleep(time.Second + time.Millisecond)
		synctest.Wait()
		full.Store(false)
		r.reopen()
		time.Sleep(time.Second)
		assert.EqualValues(t, 2, r.stats().Groups[0].Expired)
		assert.EqualValues(t, 2, r.stats().Topics[0].Expired)
	})
}

func TestWhatAReaderOfQueuesHasPassedIsNotCountedAsDropped(t *testing.T) {
	inBubble(t, mq.Options{Queues: 2}, func(t *testing.T, r *rig) {
		require.NoError(t, r.CreateTopic(t.Context(), "t", mq.TopicOptions{MaxAge: time.Minute}))
		r.sendText("t", numerals(20)...)
		require.NoError(t, r.Log().Commit("g", "t", 0, 1))
		require.NoError(t, r.Log().Commit("g", "t", 1, 10))
		require.NoError(t, r.Flush(t.Context()))
		require.EqualValues(t, 9, r.stats().Groups[0].Ready)
		time.Sleep(time.Hour)
		require.Zero(t, r.stats().Topics[0].Messages)
		assert.EqualValues(t, 9, r.stats().Groups[0].Dropped)
		assert.EqualValues(t, 9, r.stats().Topics[0].Dropped)
	})
}
