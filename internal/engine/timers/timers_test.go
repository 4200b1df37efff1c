package timers_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/timers"
)

const steadyOwner, wallOwner, otherOwner = -100, -101, -102

// firings is the offsets of the timers that have fired in commits that were stored.
type firings []int64

// kind completes a Kind with both clocks' owners, unless it has its own, and with a Fire that notes each timer.
func (f *firings) kind(k timers.Kind) timers.Kind {
	if k.Owners == nil {
		k.Owners = []timers.Owner{{ID: steadyOwner}, {ID: wallOwner, Wall: true}}
	}
	if k.PerCommit == 0 {
		k.PerCommit = commit.JobRows
	}
	k.Fire = func(b *commit.Batch, t store.Timer) bool {
		b.DeleteTimer(t)
		b.OnPublish(func(stored bool) {
			if stored {
				*f = append(*f, t.Offset)
			}
		})
		return true
	}
	return k
}

func timer(owner int64, in time.Duration, offset int64) store.Timer {
	return store.Timer{Owner: owner, At: time.Now().Add(in).UnixMilli(), Offset: offset}
}

func (r *rig) set(all ...store.Timer) {
	r.Commit(func(b *commit.Batch) {
		for _, t := range all {
			b.PutTimer(t)
		}
	})
}

func TestAKindFiresInOrderOfTimeAndOffsetAndAFewAtATime(t *testing.T) {
	var fired firings
	inBubble(t, func(t *testing.T, r *rig) {
		assert.Equal(t, never, r.dueIn())
		r.set(timer(steadyOwner, 3*time.Second, 1), timer(steadyOwner, 2*time.Second, 4), timer(wallOwner, 2*time.Second, 3),
			timer(steadyOwner, 2*time.Second, 2), timer(wallOwner, time.Second, 5), timer(wallOwner, time.Hour, 6))
		assert.Equal(t, time.Second, r.dueIn())
		r.pass(time.Second - time.Millisecond)
		assert.Empty(t, fired)
		r.pass(time.Minute)
		assert.Equal(t, firings{5, 2, 3}, fired)
		r.pass(0)
		assert.Equal(t, firings{5, 2, 3, 4, 1}, fired)
		r.pass(r.dueIn())
		assert.Equal(t, firings{5, 2, 3, 4, 1, 6}, fired)
		assert.Equal(t, never, r.dueIn())
	}, fired.kind(timers.Kind{PerCommit: 3}))
}

func TestAKindRestsOnlyOnceItHasCaughtUp(t *testing.T) {
	var fired firings
	inBubble(t, func(t *testing.T, r *rig) {
		r.set(timer(steadyOwner, 0, 1), timer(steadyOwner, 0, 2), timer(steadyOwner, time.Second, 3))
		assert.Equal(t, time.Hour, r.dueIn())
		r.pass(time.Hour)
		assert.Zero(t, r.dueIn())
		r.pass(0)
		assert.Equal(t, time.Minute, r.dueIn())
		r.pass(time.Minute - time.Millisecond)
		assert.Equal(t, firings{1, 2}, fired)
		r.pass(time.Millisecond)
		assert.Equal(t, firings{1, 2, 3}, fired)
		assert.Equal(t, never, r.dueIn())
	}, fired.kind(timers.Kind{PerCommit: 1, After: time.Hour, Pause: time.Minute}))
}

func TestOnlyKindsThatFreeRoomFireWhenRoomIsWantedAndEvenAtRest(t *testing.T) {
	var fired firings
	inBubble(t, func(t *testing.T, r *rig) {
		r.set(timer(steadyOwner, 0, 1))
		r.pass(0)
		r.set(timer(steadyOwner, 0, 2), timer(otherOwner, 0, 3))
		r.RunJobs(commit.Opening)
		r.RunJobs(commit.Closing)
		assert.Equal(t, firings{1}, fired)
		assert.True(t, r.RunJobs(commit.Reclaiming))
		assert.False(t, r.RunJobs(commit.Reclaiming))
		assert.Equal(t, firings{1, 2}, fired)
	}, fired.kind(timers.Kind{Frees: true, Pause: time.Hour}), fired.kind(timers.Kind{Owners: []timers.Owner{{ID: otherOwner}}}))
}

func TestALostBatchNeitherFiresNorSetsATimer(t *testing.T) {
	var fired firings
	inBubble(t, func(t *testing.T, r *rig) {
		r.Lose(func(b *commit.Batch) { b.PutTimer(timer(steadyOwner, 0, 1)) })
		assert.Equal(t, never, r.dueIn())
		r.set(timer(steadyOwner, 0, 2))
		r.Lose(r.timers.Run)
		assert.Zero(t, r.dueIn())
		r.pass(0)
		assert.Equal(t, firings{2}, fired)
	}, fired.kind(timers.Kind{Pause: time.Hour}))
}

func TestATimerThatIsSetAfterOthersHaveFiredInItsCommitIsNotMissed(t *testing.T) {
	var fired firings
	inBubble(t, func(t *testing.T, r *rig) {
		r.set(timer(steadyOwner, 0, 1), timer(steadyOwner, time.Hour, 2))
		r.Commit(func(b *commit.Batch) {
			r.timers.Run(b)
			b.PutTimer(timer(steadyOwner, -time.Second, 3))
		})
		r.pass(0)
		assert.Equal(t, firings{1, 3}, fired)
	}, fired.kind(timers.Kind{}))
}

func TestAClockThatIsSetBackPutsOffOnlyTimersOnTheWall(t *testing.T) {
	var fired firings
	inBubble(t, func(t *testing.T, r *rig) {
		r.set(timer(wallOwner, time.Second, 1), timer(steadyOwner, time.Minute, 2))
		r.Clock.Step(-time.Hour)
		r.pass(time.Minute)
		assert.Equal(t, firings{2}, fired)
		assert.Equal(t, time.Hour+time.Second-time.Minute, r.dueIn())
	}, fired.kind(timers.Kind{}))
}

func TestTimersOutliveTheProcess(t *testing.T) {
	var fired firings
	kind := fired.kind(timers.Kind{})
	inBubble(t, func(t *testing.T, r *rig) {
		r.set(timer(wallOwner, 0, 1), timer(wallOwner, time.Minute, 2))
		r.pass(0)
		r.Rig = r.Reopen()
		r.connect(kind)
		assert.Equal(t, time.Minute, r.dueIn())
		r.pass(time.Minute)
		assert.Equal(t, firings{1, 2}, fired)
	}, kind)
}
