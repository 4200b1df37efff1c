package reclaim_test

import (
	"slices"
	"sort"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/engine/enginetest"
	"github.com/mq/mq/internal/engine/reclaim"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/record"
)

// rig has the package's jobs, wired as the engine wires them.
type rig struct {
	*enginetest.Rig
	t         *testing.T
	retention *reclaim.Retention
	evict     reclaim.Evict
}

func inBubble(t *testing.T, keep time.Duration, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) { test(t, wire(t, enginetest.New(t, enginetest.Groups), keep)) })
}

func wire(t *testing.T, parts *enginetest.Rig, keep time.Duration) *rig {
	r := &rig{parts, t, reclaim.NewRetention(parts.Log, parts.Groups, keep), reclaim.Evict{Log: parts.Log, Groups: parts.Groups}}
	passer, sweeper := reclaim.NewPasser(r.Log, r.Groups), reclaim.NewSweeper(r.Log, r.Store)
	r.Connect(r.Groups.Purge(), r.retention, reclaim.NewCounter(r.Log, r.Groups), reclaim.Orphans(r.Log), passer)
	r.OnSave = func(b *commit.Batch) {
		passer.Save(b)
		r.retention.Save(b, r.Groups.Save(b))
		r.Log.In(b).IndexIfDue(topics.CheckpointBytes)
		sweeper.Sweep(b)
	}
	return r
}

func (r *rig) subscribe(group, topic string) {
	r.Commit(func(b *commit.Batch) { r.Groups.EnsureSubscription(b, group, topic) })
}

// finish has a group finish all that a topic has.
func (r *rig) finish(group, topic string) {
	r.Commit(func(b *commit.Batch) {
		assert.NoError(r.t, r.Groups.Seek(b, group, topic, topics.Position{Latest: true}))
	})
	r.after(0)
}

func (r *rig) after(d time.Duration) {
	time.Sleep(d)
	r.RunJobs(commit.Routine)
}

// reclaimAll returns how many commits that took.
func (r *rig) reclaimAll() (commits int) {
	for ; r.RunJobs(commit.Reclaiming); commits++ {
		require.Less(r.t, commits, 100, "reclaiming does not end")
	}
	return commits
}

func (r *rig) remove(topic string, drafts ...topics.Draft) {
	r.Commit(func(b *commit.Batch) {
		for _, d := range drafts {
			r.Log.In(b).Remove(r.Log.Named(topic), d.Result.LogOffset)
		}
	})
}

// present counts the drafts whose records are still in the file.
func (r *rig) present(drafts []topics.Draft) (n int) {
	r.Read(func(s *store.Snapshot) {
		for _, d := range drafts {
			if s.Record(d.Result.LogOffset) != nil {
				n++
			}
		}
	})
	return n
}

// interleaved returns messages of one size, for some topics in turn.
func interleaved(count, size int, names ...string) (drafts []topics.Draft) {
	for n := range count {
		drafts = append(drafts, enginetest.Draft(names[n%len(names)], strings.Repeat("x", size)))
	}
	return drafts
}

func TestRetentionRunsFromWhenTheLastGroupHasFinished(t *testing.T) {
	inBubble(t, time.Hour, func(t *testing.T, r *rig) {
		r.subscribe("quick", "t")
		r.subscribe("slow", "t")
		r.Send(append(enginetest.Drafts("t", "a"), enginetest.Draft("no group", "b"))...)
		r.finish("quick", "t")
		r.after(2 * time.Hour)
		require.EqualValues(t, int64(clock.Never), r.retention.Due(r.Clock.Now()))
		r.finish("slow", "t")
		require.Equal(t, r.Clock.Now().After(time.Hour), r.retention.Due(r.Clock.Now()))
		r.after(time.Hour - time.Second)
		require.Equal(t, []string{"a"}, r.Bodies("t"))

		r = wire(t, r.Reopen(), time.Hour)
		r.after(time.Second)
		require.Empty(t, r.Bodies("t"))
		require.Equal(t, []string{"b"}, r.Bodies("no group"))
	})
}

func TestRetentionTriesAgainAfterALostCommit(t *testing.T) {
	inBubble(t, time.Minute, func(t *testing.T, r *rig) {
		r.subscribe("g", "t")
		r.Send(enginetest.Draft("t", "a"))
		r.finish("g", "t")
		time.Sleep(time.Minute)
		r.Lose(r.retention.Run)
		require.Len(t, r.Bodies("t"), 1)
		r.after(0)
		require.Empty(t, r.Bodies("t"))
	})
}

func TestAMaximumAgeDropsAndCountsWhatIsUnfinished(t *testing.T) {
	inBubble(t, time.Hour, func(t *testing.T, r *rig) {
		r.Commit(func(b *commit.Batch) { assert.NoError(t, r.Log.In(b).Configure("t", 0, time.Minute)) })
		r.Send(enginetest.Drafts("t", "old", "as old")...)
		r.after(30 * time.Second)
		r.Send(enginetest.Draft("t", "young"))
		r.after(31 * time.Second)
		require.Equal(t, []string{"young"}, r.Bodies("t"))
		require.EqualValues(t, 2, r.Log.Named("t").State().Dropped)
	})
}

func TestEvictionTakesTheOldestFirstAndHistoryOnlyWhenAskedForThat(t *testing.T) {
	inBubble(t, time.Hour, func(t *testing.T, r *rig) {
		step := func(evict func(*commit.Batch, int64) bool) (evicted bool) {
			r.Commit(func(b *commit.Batch) { evicted = evict(b, 1) })
			return evicted
		}
		kept := func() []string { return slices.Concat(r.Bodies("waits"), r.Bodies("a"), r.Bodies("b")) }
		r.subscribe("g", "a")
		r.subscribe("g", "b")
		r.Send(enginetest.Draft("waits", "0"), enginetest.Draft("b", "1"), enginetest.Draft("a", "2"))
		require.False(t, r.evict.HasHistory())
		r.finish("g", "a")
		r.finish("g", "b")
		r.Send(enginetest.Draft("a", "3"))
		require.True(t, r.evict.HasHistory())

		require.True(t, step(r.evict.History))
		require.Equal(t, []string{"0", "2", "3"}, kept())
		for step(r.evict.History) {
			require.Equal(t, []string{"0", "3"}, kept())
		}
		require.True(t, step(r.evict.Messages))
		require.Equal(t, []string{"3"}, kept())
		require.True(t, step(r.evict.Messages))
		require.False(t, step(r.evict.Messages))
		require.EqualValues(t, 1, r.Log.Named("a").State().Dropped, "history does not count")
	})
}

func TestSweepingFreesDeadRecordsFromBetweenLiveOnes(t *testing.T) {
	for name, names := range map[string][]string{
		"half are dead": {"dead", "live"},
		"few are dead":  append(slices.Repeat([]string{"live"}, 19), "dead"),
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, -1, func(t *testing.T, r *rig) {
				r.subscribe("g", "dead")
				sent := r.Send(interleaved(1000, 1000, names...)...)
				live := len(r.Bodies("live"))
				r.finish("g", "dead")
				r.reclaimAll()
				require.Equal(t, live, r.present(sent))
				require.Len(t, r.Bodies("live"), live)
				require.Empty(t, r.Log.Unswept())
				require.Zero(t, r.reclaimAll(), "nothing is left to do")
			})
		})
	}
}

func TestSweepingGoesInStepsAndOnFromWhatIsStored(t *testing.T) {
	inBubble(t, time.Minute, func(t *testing.T, r *rig) {
		r.subscribe("g", "t")
		sent := r.Send(interleaved(30, reclaim.Step/10, "t")...)
		r.finish("g", "t")
		time.Sleep(time.Minute)
		for r.present(sent) == len(sent) {
			require.True(t, r.RunJobs(commit.Reclaiming))
		}
		require.Greater(t, r.present(sent), len(sent)/2)

		r = wire(t, r.Reopen(), time.Minute)
		r.DiskFull.Store(true)
		_, err := r.Queue.CommitNow(commit.Reclaiming, nil)
		require.Error(t, err)
		r.DiskFull.Store(false)
		r.reclaimAll()
		require.Zero(t, r.present(sent))
		require.Less(t, r.Store.Used(), int64(1<<20))
	})
}

func TestSweepingPastHeldRecordsGoesInStepsHoweverSmallTheyAre(t *testing.T) {
	inBubble(t, -1, func(t *testing.T, r *rig) {
		const count = 10_000
		r.subscribe("g", "t")
		held := r.Send(interleaved(count, 1, "t")...)
		r.Start()
		m, err := r.Groups.Join(delivery.MemberOptions{
			Group: "g", Topics: []string{"t"}, AckTimeout: time.Hour, MaxAttempts: 2, Backoff: []time.Duration{time.Hour},
			MaxInFlight: count, MaxInFlightBytes: 1 << 30, Closed: func() {},
		})
		require.NoError(t, err)
		for range count {
			var lease delivery.Lease
			_, err := m.Next(t.Context(), delivery.Take{}, &lease)
			require.NoError(t, err)
			_, err = lease.Fail(delivery.Failure{})
			require.NoError(t, err)
		}
		require.NoError(t, r.Queue.Flush(t.Context()))

		r = wire(t, r.Reopen(), -1)
		swept := func() int {
			at := r.Log.Named("t").State().Swept
			return sort.Search(count, func(i int) bool { return held[i].Result.LogOffset >= at })
		}
		require.Less(t, swept(), count/4)
		for before := swept(); before < count; before = swept() {
			require.True(t, r.RunJobs(commit.Reclaiming))
			require.Less(t, swept()-before, count*2/3, "looked up in one commit")
		}
		require.Equal(t, count, r.present(held))
	})
}

func TestRowsGoWithTheRemainsOfTheirRecords(t *testing.T) {
	inBubble(t, -1, func(t *testing.T, r *rig) {
		r.subscribe("g", "t")
		var drafts []topics.Draft
		for n := range 500 {
			drafts = append(drafts, enginetest.Draft("t", "x", record.PropUniqueKey, strconv.Itoa(n)))
		}
		names := func() (size int64) {
			r.reclaimAll()
			r.Read(func(s *store.Snapshot) { size = s.StateSizes().Names })
			return size
		}
		r.Send(drafts...)
		require.Positive(t, names())
		r.finish("g", "t")
		require.Positive(t, names())
		for more := true; more; {
			r.Commit(func(b *commit.Batch) { more = r.evict.Remains(b, 1<<20, 0) })
		}
		require.Zero(t, names())
	})
}

func TestTheFloorPassesRemovedMessagesThatNobodyReads(t *testing.T) {
	inBubble(t, time.Hour, func(t *testing.T, r *rig) {
		const letters = record.DeadPrefix + "g"
		sent := r.Send(enginetest.Drafts(letters, "a", "b", "c")...)
		r.remove(letters, sent[1])
		require.LessOrEqual(t, r.Log.Named(letters).State().Floor, sent[0].Result.LogOffset)
		r.remove(letters, sent[0])
		require.Greater(t, r.Log.Named(letters).State().Floor, sent[1].Result.LogOffset)
		r.reclaimAll()
		require.Equal(t, 1, r.present(sent))
		require.Equal(t, []string{"c"}, r.Bodies(letters))
	})
}

func TestTheDelaysOfADeletedTopicGoInSteps(t *testing.T) {
	inBubble(t, time.Hour, func(t *testing.T, r *rig) {
		const each = 2 * commit.JobRows
		drafts := interleaved(2*each, 1, "deleted", "kept")
		for i := range drafts {
			drafts[i].Due = topics.DueAfter(r.Clock.Now(), time.Hour)
		}
		r.Send(drafts...)
		waits := func() (n int) {
			r.Read(func(s *store.Snapshot) { n = len(slices.Collect(s.WaitsFrom(0))) })
			return n
		}
		require.EqualValues(t, 2*each, r.Log.Delays())
		r.Commit(func(b *commit.Batch) { assert.NoError(t, r.Groups.DeleteTopic(b, "deleted")) })
		require.EqualValues(t, each, r.Log.Delays())
		r.after(0)
		require.Greater(t, waits(), each)
		r.reclaimAll()
		require.Equal(t, each, waits())
		require.False(t, r.Log.Head().Orphans)
	})
}
