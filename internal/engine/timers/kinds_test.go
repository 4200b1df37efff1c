package timers_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/enginetest"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/record"
)

func TestDelaysOfBothClocksEnterTheirTopicInOrderAndOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Send(at(3*time.Second, "third"), r.after(2*time.Second, "second"), at(time.Second, "first"))
		time.Sleep(time.Minute)
		r.Send(at(-time.Second, "overdue, but later than those"))
		r.Lose(r.timers.Run)
		assert.Empty(t, r.Bodies("t"))
		r.pass(0)
		assert.Equal(t, []string{"first", "second", "third", "overdue, but later than those"}, r.Bodies("t"))
		assert.Zero(t, r.Log.Named("t").State().Tally.Delayed)
		assert.Equal(t, never, r.dueIn())
	})
}

func TestLargeDelaysTakeACommitEach(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		large := strings.Repeat("x", 1<<20)
		r.Send(at(time.Second, large), at(time.Second, large))
		for fired := range 2 {
			r.pass(time.Second)
			assert.Len(t, r.Bodies("t"), fired+1)
		}
	})
}

func TestADelayThatLacksRoomHoldsBackLaterOnesButNoExpiry(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		large := strings.Repeat("x", 2000)
		r.Send(at(time.Second, large), at(2*time.Second, "small"), enginetest.Draft("t", "expires", record.PropExpireAt, millisIn(time.Minute)))
		r.Room.Refuses = func(need commit.Need) bool { return need.Bytes > 1000 }
		r.pass(time.Minute)
		assert.Empty(t, r.Bodies("t"))
		r.Room.Refuses = nil
		r.pass(0)
		assert.Equal(t, []string{large, "small"}, r.Bodies("t"))
	})
}

func TestAFiredDelayCanBeFoundByTheOffsetAtWhichItWaited(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		waited := r.Send(at(time.Second, "a"))[0].Result.LogOffset
		r.pass(time.Second)
		current, err := r.Log.Current(waited)
		require.NoError(t, err)
		assert.Equal(t, "t", string(current.Topic()))
	})
}

func TestADelayDoesNotReachANamesakeOfItsTopic(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Send(at(time.Second, "old"))
		r.Commit(func(b *commit.Batch) { assert.NoError(t, r.Groups.DeleteTopic(b, "t")) })
		r.Send(enginetest.Draft("t", "new"))
		r.pass(time.Second)
		assert.Equal(t, []string{"new"}, r.Bodies("t"))
		assert.Equal(t, never, r.dueIn())
	})
}

func TestAnExpiryIsCountedOnceThoughItsFirstCommitIsLost(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Commit(func(b *commit.Batch) { r.Groups.EnsureSubscription(b, "g", "t") })
		r.Send(enginetest.Draft("t", "expires", record.PropExpireAt, millisIn(time.Minute)), enginetest.Draft("t", "stays"))
		time.Sleep(r.dueIn())
		r.Lose(r.timers.Run)
		assert.Equal(t, []string{"expires", "stays"}, r.Bodies("t"))
		r.pass(0)
		assert.Equal(t, []string{"stays"}, r.Bodies("t"))
		assert.EqualValues(t, 1, r.Log.Named("t").State().Tally.Expired)
		assert.Equal(t, never, r.dueIn())
	})
}

func TestADedupKeyIsForgottenAWindowAfterItsLatestFirstSend(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		draft := func() topics.Draft {
			d := enginetest.Draft("t", "a")
			d.SetDedupKey("key")
			return d
		}
		isKnown := func() (known bool) {
			r.Read(func(s *store.Snapshot) { _, known = s.FirstSend(r.Log.Named("t").ID(), store.DigestOf("key")) })
			return known
		}
		r.Send(draft())
		time.Sleep(enginetest.DedupWindow)
		require.False(t, r.Send(draft())[0].Result.Duplicate, "the key is free although its timer has yet to fire")
		r.pass(enginetest.DedupWindow - time.Millisecond)
		assert.True(t, isKnown())
		r.pass(r.dueIn())
		assert.False(t, isKnown())
		assert.Equal(t, never, r.dueIn())
	})
}
