package delivery_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/engine/enginetest"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/record"
)

// rig has one topic, "t", and one group, "g". Its writer runs no job, so a test steps those itself.
type rig struct {
	*enginetest.Rig
	t       *testing.T
	offsets []int64
}

func newRig(t *testing.T, tags ...string) *rig {
	r := &rig{Rig: enginetest.New(t, enginetest.Groups), t: t}
	r.Start()
	var drafts []topics.Draft
	for _, tag := range tags {
		drafts = append(drafts, enginetest.Draft("t", tag, record.PropTag, tag))
	}
	r.send(drafts)
	return r
}

func (r *rig) send(drafts []topics.Draft) {
	for _, sent := range r.Send(drafts...) {
		r.offsets = append(r.offsets, sent.Result.LogOffset)
	}
}

// kill opens the file again as it is.
func (r *rig) kill() {
	r.DiskFull.Store(true)
	r.Rig = r.Reopen()
	r.Start()
}

func (r *rig) save() { r.Commit(func(*commit.Batch) {}) }

func (r *rig) join(start int, tags ...string) *delivery.Member {
	filter, err := delivery.NewFilter(tags, "")
	require.NoError(r.t, err)
	m, err := r.Groups.Join(delivery.MemberOptions{
		Group: "g", Topics: []string{"t"}, Filter: filter, Start: topics.Position{Offset: r.offsets[start]},
		AckTimeout: time.Hour, MaxAttempts: 1, MaxInFlight: 1 << 20, MaxInFlightBytes: 1 << 30, Closed: func() {},
	})
	require.NoError(r.t, err)
	return m
}

func (r *rig) take(m *delivery.Member) *delivery.Lease {
	lease := new(delivery.Lease)
	_, err := m.Next(r.t.Context(), delivery.Take{}, lease)
	require.NoError(r.t, err)
	return lease
}

func (r *rig) ack(m *delivery.Member, n int) {
	for range n {
		require.NoError(r.t, r.take(m).Ack())
	}
}

func (r *rig) giveUp(m *delivery.Member) {
	_, err := r.take(m).Fail(delivery.Failure{Kind: delivery.Permanent})
	require.NoError(r.t, err)
	r.Commit(r.Groups.DeadLetters().Run)
}

func (r *rig) seek(to int) func(*commit.Batch) {
	return func(b *commit.Batch) {
		assert.NoError(r.t, r.Groups.Seek(b, "g", "t", topics.Position{Offset: r.offsets[to]}))
	}
}

func (r *rig) purge() {
	for range 3 {
		r.Commit(r.Groups.Purge().Run)
	}
}

// endings has "-" for a message that has not ended.
func (r *rig) endings() string {
	var names []string
	for _, offset := range r.offsets {
		why, ended, err := r.Groups.Ending("g", "t", offset)
		require.NoError(r.t, err)
		names = append(names, map[bool]string{true: why.String(), false: "-"}[ended])
	}
	return strings.Join(names, " ")
}

func (r *rig) counts() (counts delivery.EndStats) {
	require.NoError(r.t, r.Groups.TakeCensus(func(c *delivery.Census) { counts = c.Groups[0].Ended }))
	return counts
}

func (r *rig) historyBytes() (size int64) {
	r.Read(func(s *store.Snapshot) { size = s.StateSizes().History + s.StateSizes().Stretches })
	return size
}

// requireForGood checks memory, then what a lost commit leaves, and then the file.
func (r *rig) requireForGood(endings string, counts delivery.EndStats) {
	r.t.Helper()
	for _, step := range []func(){func() {}, func() { r.Lose(func(*commit.Batch) {}) }, r.save, r.kill} {
		step()
		require.Equal(r.t, endings, r.endings())
		require.Equal(r.t, counts, r.counts())
	}
}

func TestEachEndIsCountedAndTold(t *testing.T) {
	r := newRig(t, "a", "a", "b", "a", "a", "a")
	m := r.join(1, "a")
	r.ack(m, 1)
	r.giveUp(m)
	r.take(m)
	r.requireForGood("skipped acked filtered dead - -", delivery.EndStats{Skipped: 1, Acked: 1, Filtered: 1, Dead: 1})
	r.Commit(func(b *commit.Batch) { r.Groups.DropBefore(b, r.Log.Named("t"), topics.NoOffset) })
	r.requireForGood("skipped acked filtered dead dropped dropped", delivery.EndStats{Skipped: 1, Acked: 1, Filtered: 1, Dead: 1, Dropped: 2})
}

func TestAcksAndAFilterStoreNoNotes(t *testing.T) {
	const pairs = 500
	r := newRig(t, strings.Fields(strings.Repeat("b a ", pairs))...)
	m := r.join(0, "a")
	for range pairs / 10 {
		r.ack(m, 10)
		r.save()
	}
	require.Zero(t, r.historyBytes())
	r.requireForGood(strings.TrimSpace(strings.Repeat("filtered acked ", pairs)), delivery.EndStats{Acked: pairs, Filtered: pairs})
}

func TestAMessageIsJudgedByTheFilterThatReadIt(t *testing.T) {
	r := newRig(t, "b", "a", "a", "b", "a", "b")
	m := r.join(0, "a")
	r.ack(m, 1)
	m.Close()
	r.ack(r.join(0, "b"), 2)
	r.requireForGood("filtered acked filtered acked filtered acked", delivery.EndStats{Acked: 3, Filtered: 3})
}

func TestASeekBackOutdatesHowMessagesHadEnded(t *testing.T) {
	r := newRig(t, "a", "a", "a", "a")
	m := r.join(0)
	for range 3 {
		r.giveUp(m)
	}
	r.Commit(r.seek(1))
	r.purge()
	require.Equal(t, "dead - - -", r.endings())
	r.ack(m, 1)
	r.Commit(r.seek(3))
	r.purge()
	r.requireForGood("dead acked skipped -", delivery.EndStats{Dead: 3, Acked: 1, Skipped: 1})
}

func TestASeekThatIsNotStoredEndsNothing(t *testing.T) {
	r := newRig(t, "a", "a", "a", "a")
	m := r.join(0)
	held := r.take(m)
	r.Lose(r.seek(3))
	require.NoError(t, held.Ack())
	r.ack(m, 1)
	r.requireForGood("acked acked - -", delivery.EndStats{Acked: 2})
}

func TestAnAckDuringASeeksCommitCountsOnce(t *testing.T) {
	r := newRig(t, "a", "a", "a", "a", "a")
	m := r.join(0)
	beforeSave, afterSave := r.take(m), r.take(m)
	r.take(m)
	r.Commit(func(b *commit.Batch) {
		r.seek(4)(b)
		assert.NoError(t, beforeSave.Ack())
		r.OnSave = func(b *commit.Batch) {
			r.Groups.Save(b)
			assert.NoError(t, afterSave.Ack())
			r.OnSave = nil
		}
	})
	r.purge()
	r.requireForGood("acked acked skipped skipped -", delivery.EndStats{Acked: 2, Skipped: 2})
}

func TestSeeksThatOvertakeEachOtherCountEachRowOnce(t *testing.T) {
	for _, killed := range []bool{false, true} {
		t.Run(fmt.Sprint("killed=", killed), func(t *testing.T) {
			r := newRig(t, "a", "a", "a", "a")
			m := r.join(0)
			r.take(m)
			r.take(m)
			r.Commit(r.seek(3))
			r.Commit(r.seek(1))
			if killed {
				r.kill()
			}
			r.purge()
			r.ack(r.join(0), 1)
			r.requireForGood("skipped acked - -", delivery.EndStats{Acked: 1, Skipped: 3})
		})
	}
}

func TestAnOffsetIsNoAck(t *testing.T) {
	r := newRig(t, "a", "a", "a", "a")
	require.NoError(t, r.Groups.Subscribe("g", "t"))
	for queue := range int32(enginetest.Queues) {
		require.NoError(t, r.Groups.SetOffset("g", "t", queue, 1))
	}
	r.requireForGood("ended ended - -", delivery.EndStats{})
	r.ack(r.join(0), 1)
	r.requireForGood("ended ended acked -", delivery.EndStats{Acked: 1})
}

func TestStretchesGoWithTheirGroup(t *testing.T) {
	r := newRig(t, "a", "a", "a")
	r.ack(r.join(1), 1)
	r.Commit(r.seek(2))
	require.Positive(t, r.historyBytes())
	r.Commit(func(b *commit.Batch) { assert.NoError(t, r.Groups.DeleteGroup(b, "g")) })
	r.purge()
	require.Zero(t, r.historyBytes())
}

func TestASavedValueIsForOneGroupAndGoesWithItsRecord(t *testing.T) {
	r := newRig(t, "a", "a")
	first, second := r.offsets[0], r.offsets[1]
	values := map[store.Saved]string{{Offset: first, LedgerID: 1}: "one", {Offset: first, LedgerID: 2}: "two", {Offset: second, LedgerID: 1}: "three"}
	r.Commit(func(b *commit.Batch) {
		for place, value := range values {
			place.Put(b.Batch, store.SavedValue{Bytes: make([]byte, 5000)})
			place.Put(b.Batch, store.SavedValue{Bytes: []byte(value)})
		}
	})
	r.kill()
	for _, forgotten := range []int64{first, second} {
		r.Read(func(s *store.Snapshot) {
			for place, value := range values {
				assert.Equal(t, map[bool]string{true: value}[place.Offset >= forgotten], string(place.Get(s).Bytes))
			}
			assert.True(t, topics.MayHaveRows(s, nil, s.Record(forgotten), 0))
		})
		r.Commit(func(b *commit.Batch) { r.Log.In(b).ForgetRecord(b.Record(forgotten)) })
	}
	require.Zero(t, r.historyBytes())
}

func TestNotesGiveWayOnAFullDisk(t *testing.T) {
	const n = 1000
	r := newRig(t, "a")
	expiry := fmt.Sprint(time.Now().Add(time.Hour).UnixMilli())
	var drafts []topics.Draft
	for range n {
		drafts = append(drafts, enginetest.Draft("t", "a", record.PropExpireAt, expiry))
	}
	r.send(append(drafts, enginetest.Draft("t", "a")))
	m := r.join(0)
	r.Clock.Advance(2 * time.Hour)
	r.DiskFull.Store(true)
	r.ack(m, 2)
	r.Lose(func(*commit.Batch) {})
	r.requireForGood("acked "+strings.Repeat("ended ", n)+"acked", delivery.EndStats{Acked: 2, Expired: n})
	require.Less(t, r.historyBytes(), int64(500))
}
