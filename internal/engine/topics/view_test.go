package topics_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/engine/enginetest"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

func TestAViewAgreesWithAListAcrossBlocksAndMemory(t *testing.T) {
	r, random := newRig(t), rand.New(rand.NewPCG(1, 2))
	var sent []topics.Result
	for round := range 3 {
		var ds []topics.Draft
		for range 700 {
			d := draft("t", "body")
			d.Record.SetQueueID(int32(random.IntN(20) / 19)) // The second queue is sparse.
			ds = append(ds, d, draft("other", "between"))
		}
		for i, d := range r.Send(ds...) {
			if i%2 == 0 {
				sent = append(sent, d.Result)
			}
		}
		if round < 2 {
			r.commit((*topics.Tx).Checkpoint)
		}
	}
	const dropped = 100
	r.commit(func(tx *topics.Tx) { tx.RaiseFloor(tx.Topic("t"), sent[dropped].LogOffset) })
	sent = sent[dropped:]

	r.view("t", func(v *topics.View) {
		assert.EqualValues(t, len(sent), v.Messages())
		assert.Equal(t, sent[0].LogOffset, v.First(0))
		for _, i := range random.Perm(len(sent))[:300] {
			m := sent[i]
			assert.Equal(t, m.LogOffset, v.First(m.LogOffset-1))
			assert.EqualValues(t, len(sent)-i, v.CountFrom(m.LogOffset))
			assert.Equal(t, m.QueueOffset, v.QueueOffsetsAt(m.LogOffset)[m.QueueID])
			assert.Equal(t, m.LogOffset, v.LogOffsetOf(m.QueueID, m.QueueOffset))
			assert.Equal(t, m.LogOffset, v.LowestOf(v.QueueOffsetsAt(m.LogOffset)))
			assert.EqualValues(t, (len(sent)-i)*(len(v.Record(m.LogOffset))+topics.MessageOverhead), v.BytesFrom(m.LogOffset))
		}
	})
	var backwards []topics.Result
	for found, err := range r.Log.MessagesBefore(t.Context(), "t", topics.Position{Latest: true}) {
		require.NoError(t, err)
		backwards = append(backwards, topics.Result{QueueID: found.QueueID(), QueueOffset: found.QueueOffset(), LogOffset: found.LogOffset()})
	}
	slices.Reverse(backwards)
	assert.Equal(t, sent, backwards)
}

func TestAStateNeverChanges(t *testing.T) {
	r := newRig(t)
	r.Send(drafts("t", "a", "b", "c")...)
	before := r.Log.RuleFor("t")
	r.Send(draft("t", "d"))
	r.commit(func(tx *topics.Tx) {
		tx.RaiseFloor(tx.Topic("t"), 1)
		tx.Checkpoint()
	})
	r.Read(func(s *store.Snapshot) {
		old := topics.View{Snapshot: s, Rule: before}
		assert.Len(t, slices.Collect(old.Kept(0)), 3)
		assert.Equal(t, []int64{2, 1}, old.QueueEnds)
	})
}

func TestAListingEndsWhereTheTopicDidWhenItBegan(t *testing.T) {
	r := newRig(t)
	r.Send(drafts("t", slices.Repeat([]string{"old"}, 2*topics.PageRecords)...)...)
	listed := 0
	for _, err := range r.Log.Messages(t.Context(), "t", topics.Position{}) {
		require.NoError(t, err)
		if listed%100 == 0 {
			r.Send(draft("t", "new"))
		}
		listed++
	}
	assert.Equal(t, 2*topics.PageRecords, listed)
}

func TestATopicKeepsWhatARowHoldsBelowItsFloorAndNotWhatWasRemoved(t *testing.T) {
	const subscription = 99
	r := newRig(t)
	var ds []topics.Draft
	for _, body := range []string{"finished", "held", "removed", "ready"} {
		ds = append(ds, draft("t", body, record.PropExpireAt, "1"))
	}
	r.Send(ds...)
	r.Log.Hold("t", topics.Holder{ID: subscription})
	r.commit(func(tx *topics.Tx) {
		tx.PutRow(subscription, group.Row{Offset: ds[1].Result.LogOffset, Status: group.Ready})
		tx.Remove(tx.Topic("t"), ds[2].Result.LogOffset)
		tx.RaiseFloor(tx.Topic("t"), ds[2].Result.LogOffset)
	})
	for range 2 { // The count is the same before and after the stored one has followed the floor.
		assert.Equal(t, []string{"held", "ready"}, r.Bodies("t"))
		r.view("t", func(v *topics.View) { assert.EqualValues(t, 2, v.Messages()) })
		r.commit(func(tx *topics.Tx) { tx.CountHeld(tx.Topic("t"), 100) })
	}
	assert.Empty(t, r.Log.Uncounted())
	r.Log.Unhold("t", func(id int64) bool { return id == subscription })
	assert.Equal(t, []string{"ready"}, r.Bodies("t"))
}

func TestASearchByTimeIsNotMisledByARecordThatIsDatedAhead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		ahead := draft("t", "ahead")
		ahead.Record.SetStoreTime(time.Now().AddDate(1, 0, 0).UnixMilli())
		start := time.Now()
		var offsets []int64
		for _, d := range []topics.Draft{ahead, draft("t", "a"), draft("t", "b")} {
			offsets = append(offsets, r.send(d).LogOffset)
			time.Sleep(time.Minute)
		}
		r.view("t", func(v *topics.View) {
			assert.Equal(t, start.UnixMilli(), v.StoredAt(v.Record(0)))
			assert.Equal(t, offsets[2], v.First(v.OffsetOf(topics.Position{Timed: true, Time: start.Add(90 * time.Second)})))
			assert.Equal(t, v.End, v.OffsetOf(topics.Position{Timed: true, Time: start.Add(time.Hour)}))
		})
	})
}

func TestWaitEndsWithAStoredArrivalInItsQueueOrWithTheTopicOrTheLog(t *testing.T) {
	for want, end := range map[error]func(*rig){
		nil:           func(r *rig) { r.Send(drafts("t", "a", "b")...) },
		errs.NotFound: func(r *rig) { r.commit(func(tx *topics.Tx) { tx.Delete(tx.Topic("t")) }) },
		errs.Closed:   func(r *rig) { r.Log.Close() },
	} {
		synctest.Test(t, func(t *testing.T) {
			r, ended := newRig(t), make(chan error, 1)
			r.commit(func(tx *topics.Tx) { tx.Ensure("t", enginetest.Queues) })
			go func() { ended <- r.Log.Wait(t.Context(), "t", 1, 0) }()
			r.lose(func(tx *topics.Tx) { tx.AppendAll(drafts("t", "a", "b"), false) })
			r.Send(draft("t", "for the other queue"))
			synctest.Wait()
			require.Empty(t, ended)
			end(r)
			assert.ErrorIs(t, <-ended, want)
		})
	}
}
