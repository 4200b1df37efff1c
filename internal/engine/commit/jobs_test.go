package commit_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/engine/commit"
)

// pass lets time pass, and returns how many routine batches the writer has begun meanwhile.
func (r *rig) pass(d time.Duration) int64 {
	synctest.Wait()
	before := r.routine.Load()
	time.Sleep(d)
	synctest.Wait()
	return r.routine.Load() - before
}

func TestTheWriterSleepsUntilAJobIsDue(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Connect(&job{rig: r, name: "job", due: r.Clock.Now().After(time.Hour)})
		r.Start()
		assert.Zero(t, r.pass(time.Hour-time.Millisecond))
		assert.EqualValues(t, 1, r.pass(time.Millisecond))
		assert.Equal(t, []string{"job"}, r.stored())
		assert.Zero(t, r.pass(1000*time.Hour))
	})
}

func TestALoneCallerWakesTheWriterForAJobThatItHasMadeDueSooner(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		j := &job{rig: r, name: "job", due: r.Clock.Now().After(time.Hour)}
		r.Connect(j)
		r.Start()
		synctest.Wait()
		r.Commit(func(b *commit.Batch) { j.due = b.Now.After(time.Second) })
		r.pass(time.Second)
		assert.Equal(t, []string{"job"}, r.stored())
	})
}

func TestCommitWithinGoesByTheEarliestWishAndIsMetByAnyCommit(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Start()
		for _, d := range []time.Duration{time.Minute, time.Second, time.Hour} {
			r.Queue.CommitWithin(d)
		}
		assert.Zero(t, r.pass(time.Second-time.Millisecond))
		assert.EqualValues(t, 1, r.pass(time.Millisecond))
		r.Queue.CommitWithin(time.Second)
		require.NoError(t, r.Queue.Flush(t.Context()))
		assert.Zero(t, r.pass(2*time.Hour))
	})
}

func TestCatchUpReturnsWhenAllThatBecameDueIsDone(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Connect(&job{rig: r, name: "due", due: r.Clock.Now().After(time.Hour)}, &job{rig: r, name: "later", due: r.Clock.Now().After(time.Hour + time.Second)})
		r.Start()
		r.Clock.Advance(time.Hour)
		require.NoError(t, r.Queue.CatchUp(t.Context()))
		assert.Equal(t, []string{"due"}, r.stored())
		r.pass(time.Second)
		assert.Equal(t, []string{"due", "later"}, r.stored())
	})
}

func TestAJobWhoseCommitFindsTheDiskFullIsTriedAfterEachPause(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Connect(&job{rig: r, name: "job"})
		r.DiskFull.Store(true)
		r.Start()
		assert.EqualValues(t, 5, r.pass(5*commit.FullPause))
		r.DiskFull.Store(false)
		assert.EqualValues(t, 1, r.pass(time.Hour))
		assert.Equal(t, []string{"job"}, r.stored())
	})
}

// startBlocked starts the writer with a job that finds no room until the result is cleared.
func (r *rig) startBlocked(others ...commit.Job) *atomic.Bool {
	full := new(atomic.Bool)
	full.Store(true)
	r.Room.Refuses = func(need commit.Need) bool { return need.Bytes >= 1000 && full.Load() }
	r.Connect(append(others, &job{rig: r, name: "job", size: 1000})...)
	r.Start()
	return full
}

func TestRoomIsMadeForAJobAtOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Room.Free = func(commit.Need) { r.Room.Refuses = nil }
		r.startBlocked()
		synctest.Wait()
		assert.Equal(t, []string{"job"}, r.stored())
	})
}

func TestAJobThatWaitsForTheDiskLooksAgainAfterEachPause(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Room.OnDisk = true
		full := r.startBlocked()
		assert.EqualValues(t, 5, r.pass(5*commit.FullPause))
		full.Store(false)
		r.pass(commit.FullPause)
		assert.Equal(t, []string{"job"}, r.stored())
	})
}

func TestAJobThatWaitsForTheQuotaHasNoTimerAndHoldsUpNoOther(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		full := r.startBlocked(&job{rig: r, name: "other", due: r.Clock.Now().After(time.Hour)})
		assert.Zero(t, r.pass(time.Hour-time.Millisecond))
		r.pass(time.Minute)
		assert.Equal(t, []string{"other"}, r.stored())
		assert.Zero(t, r.pass(time.Hour))
		r.Commit(func(b *commit.Batch) {
			r.write(b, "frees room", 1)
			full.Store(false)
		})
		r.pass(commit.FullPause)
		assert.Equal(t, []string{"frees room", "job", "other"}, r.stored())
	})
}

func TestRequestsThatAreAloneDoNotStarveTheJobs(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Connect(&job{rig: r, name: "job", due: r.Clock.Now().After(5 * time.Second)})
		r.Start()
		var callers sync.WaitGroup
		for range 2 {
			callers.Go(func() {
				for range 100 {
					r.Commit(func(*commit.Batch) { time.Sleep(time.Second) })
				}
			})
		}
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"job"}, r.stored())
		callers.Wait()
	})
}
