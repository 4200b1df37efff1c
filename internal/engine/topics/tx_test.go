package topics_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/enginetest"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

var draft, drafts = enginetest.Draft, enginetest.Drafts

// rig is a Log without groups, whose writer is the test.
type rig struct {
	*enginetest.Rig
	t *testing.T
}

func newRig(t *testing.T) *rig { return &rig{enginetest.New(t, enginetest.Log), t} }

func (r *rig) commit(fn func(*topics.Tx)) { r.Commit(func(b *commit.Batch) { fn(r.Log.In(b)) }) }

func (r *rig) lose(fn func(*topics.Tx)) { r.Lose(func(b *commit.Batch) { fn(r.Log.In(b)) }) }

func (r *rig) send(d topics.Draft) topics.Result { return r.Send(d)[0].Result }

func (r *rig) view(topic string, fn func(*topics.View)) {
	r.t.Helper()
	require.NoError(r.t, r.Log.ReadTopic(topic, 0, func(_ *topics.Topic, v *topics.View) { fn(v) }))
}

func (r *rig) lookup(topic, key string) (bodies []string) {
	r.t.Helper()
	for found, err := range r.Log.Lookup(r.t.Context(), topic, key, topics.Position{}) {
		require.NoError(r.t, err)
		bodies = append(bodies, string(found.Body()))
	}
	return bodies
}

func millis(t time.Time) string { return strconv.FormatInt(t.UnixMilli(), 10) }

func TestNobodySeesWhatACommitStagesBeforeItIsStored(t *testing.T) {
	r := newRig(t)
	r.Send(draft("old", "first"))
	r.commit(func(tx *topics.Tx) {
		tx.AppendAll([]topics.Draft{draft("old", "second"), draft("new", "first")}, false)
		assert.EqualValues(t, 2, tx.State(tx.Topic("old")).Total())
		assert.Same(t, tx.Topic("new"), tx.ByID(tx.Topic("new").ID()))
		assert.EqualValues(t, 1, r.Log.Named("old").State().Total())
		assert.Nil(t, r.Log.Named("new"))
	})
	assert.Equal(t, []string{"first", "second"}, r.Bodies("old"))
	assert.Equal(t, []string{"first"}, r.Bodies("new"))
}

func TestALostBatchLeavesNoTrace(t *testing.T) {
	for name, change := range map[string]func(*topics.Tx, *topics.Topic){
		"append": func(tx *topics.Tx, _ *topics.Topic) {
			tx.AppendAll([]topics.Draft{draft("t", "lost", record.PropKeys, "k", record.PropExpireAt, "1")}, false)
		},
		"delay": func(tx *topics.Tx, _ *topics.Topic) {
			tx.AppendAll([]topics.Draft{delayed(draft("t", "lost"))}, false)
		},
		"create":     func(tx *topics.Tx, _ *topics.Topic) { tx.Ensure("other", 0) },
		"configure":  func(tx *topics.Tx, _ *topics.Topic) { assert.NoError(t, tx.Configure("t", 9, time.Hour)) },
		"remove":     func(tx *topics.Tx, t *topics.Topic) { tx.Remove(t, 0) },
		"raise":      func(tx *topics.Tx, t *topics.Topic) { tx.RaiseFloor(t, topics.NoOffset) },
		"delete":     func(tx *topics.Tx, t *topics.Topic) { tx.Delete(t) },
		"checkpoint": func(tx *topics.Tx, _ *topics.Topic) { tx.Checkpoint() },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.Send(draft("t", "first", record.PropKeys, "k"))
			topic, head := r.Log.Named("t"), *r.Log.Head()
			state := *topic.State()
			state.QueueEnds = store.Padded(state.QueueEnds, 0)

			r.lose(func(tx *topics.Tx) { change(tx, topic) })
			assert.Equal(t, state, *topic.State())
			assert.Equal(t, head, *r.Log.Head())
			assert.Equal(t, 1, r.Log.Len())
			assert.Empty(t, r.Log.Unswept())

			assert.Equal(t, head.End, r.send(draft("t", "second", record.PropKeys, "k")).LogOffset)
			assert.Zero(t, r.Log.Head().Indexed, "a checkpoint needs room, which a full disk may have for a frame alone")
			assert.Equal(t, []string{"first", "second"}, r.Bodies("t"))
			assert.Equal(t, []string{"first", "second"}, r.lookup("t", "k"))
		})
	}
}

func TestADraftOfALostBatchTakesItsNewPlaceAndTime(t *testing.T) {
	r := newRig(t)
	again := []topics.Draft{draft("t", "again", record.PropID, "0123456789ABCDEF0000000000000000")}
	again[0].NewID = true
	r.lose(func(tx *topics.Tx) { tx.AppendAll(again, false) })
	r.Send(drafts("t", "a", "b")...)
	r.Clock.Advance(time.Hour)
	end, now := r.Log.Head().End, r.Clock.Now().Wall
	r.Send(again...)

	stored, err := r.Log.At(end)
	require.NoError(t, err)
	assert.Equal(t, topics.Result{QueueID: stored.QueueID(), QueueOffset: 1, LogOffset: end}, again[0].Result)
	assert.True(t, record.EndsIn([]byte(stored.ID()), end))
	assert.Equal(t, stored.ID(), again[0].ID())
	assert.GreaterOrEqual(t, stored.StoreTime(), now.UnixMilli())
}

func TestDraftsTakeQueuesInTurnUnlessTheyNameOneOrHaveAKey(t *testing.T) {
	r := newRig(t)
	queuesOf := func(oneQueue bool, ds ...topics.Draft) (queues []int32) {
		r.commit(func(tx *topics.Tx) { tx.AppendAll(ds, oneQueue) })
		for _, d := range ds {
			queues = append(queues, d.Result.QueueID)
		}
		return queues
	}
	assert.Equal(t, []int32{0, 1, 0}, queuesOf(false, drafts("t", "a", "b", "c")...))
	assert.Equal(t, []int32{1, 1, 1}, queuesOf(true, drafts("t", "a", "b", "c")...))
	keyed := queuesOf(false, draft("t", "a", record.PropOrderKey, "k"), draft("t", "b", record.PropOrderKey, "k"))
	assert.Equal(t, keyed[0], keyed[1])

	named := draft("t", "a")
	named.Record.SetQueueID(enginetest.Queues)
	r.commit(func(tx *topics.Tx) {
		assert.ErrorIs(t, tx.Check([]topics.Draft{named}), errs.Invalid)
		assert.NoError(t, tx.Configure("t", enginetest.Queues+1, 0))
		assert.NoError(t, tx.Check([]topics.Draft{named}))
		assert.ErrorIs(t, tx.Configure("t", enginetest.Queues, time.Hour), errs.Invalid)
	})
	assert.Equal(t, []int32{enginetest.Queues}, queuesOf(false, named))
	assert.Zero(t, r.Log.Named("t").State().MaxAge, "a refusal changes nothing")
}

func TestANamesakeHasNothingOfADeletedTopic(t *testing.T) {
	r := newRig(t)
	r.Send(unique("old", record.PropKeys, "k"))
	old := r.Log.Named("t")
	r.commit(func(tx *topics.Tx) { tx.Delete(old) })
	assert.Equal(t, r.Log.Head().End, r.Log.Head().Indexed, "the sweeper finds its records by the stored index")
	assert.Contains(t, r.Log.Unswept(), old)
	_, err := r.Log.View(old)
	require.ErrorIs(t, err, errs.NotFound)

	assert.Zero(t, r.send(unique("new", record.PropKeys, "k")).QueueOffset)
	r.Rig = r.Reopen()
	assert.NotEqual(t, old.ID(), r.Log.Named("t").ID())
	assert.Equal(t, []string{"new"}, r.Bodies("t"))
	assert.Equal(t, []string{"new"}, r.lookup("t", "k"))
	_, err = r.Log.At(0)
	assert.ErrorIs(t, err, errs.NotFound)
}

func TestTheFloorNeitherFallsNorPassesWhatItsOwnCommitAdds(t *testing.T) {
	r := newRig(t)
	r.Send(draft("t", "old"))
	r.commit(func(tx *topics.Tx) {
		tx.AppendAll(drafts("t", "new"), false)
		tx.RaiseFloor(tx.Topic("t"), topics.NoOffset)
		tx.RaiseFloor(tx.Topic("t"), 0)
		assert.Zero(t, tx.SweepLimit(tx.Topic("t")), "a reader may still go by the floor before")
	})
	assert.Equal(t, []string{"new"}, r.Bodies("t"))
}

func TestRestoreRebuildsTheIndexesSinceTheCheckpoint(t *testing.T) {
	r := newRig(t)
	r.Send(draft("t", "indexed", record.PropKeys, "k"), draft("other", "indexed"))
	r.commit((*topics.Tx).Checkpoint)
	r.Send(draft("other", "replayed", record.PropKeys, "k"), delayed(draft("t", "waits")), draft("t", "replayed", record.PropKeys, "j k"))
	before, used := r.Log.Named("t").State(), r.Log.UsedNow()-r.Store.Used()
	r.Rig = r.Reopen()
	after := r.Log.Named("t").State()
	assert.Equal(t, []any{before.End, before.QueueEnds, before.Tally}, []any{after.End, after.QueueEnds, after.Tally})
	assert.Equal(t, used, r.Log.UsedNow()-r.Store.Used())
	assert.Equal(t, []string{"indexed", "replayed"}, r.lookup("t", "k"))
}

func TestDamageIsStoredByTheFirstCommitThatSucceeds(t *testing.T) {
	r := newRig(t)
	require.ErrorIs(t, r.Log.SetAside(7), topics.ErrDamagedRecord)
	r.lose(func(*topics.Tx) {})
	r.commit(func(*topics.Tx) {})
	r.Rig = r.Reopen()
	require.ErrorIs(t, r.Log.SetAside(7), topics.ErrDamagedRecord)
	require.NoError(t, r.Log.ReadAll(func(all *topics.Views) {
		assert.EqualValues(t, 1, all.Damaged)
		assert.True(t, all.Contains(store.Damaged, 7))
	}))
}

func TestAnExpiryGoesWithItsRecordUnlessItHasYetToBeCounted(t *testing.T) {
	r := newRig(t)
	now := r.Clock.Now().Wall
	sent := r.Send(draft("t", "due", record.PropExpireAt, millis(now)), draft("t", "later", record.PropExpireAt, millis(now.Add(time.Hour))))
	r.commit(func(tx *topics.Tx) {
		tx.ForgetRecord(sent[0].Record)
		tx.ForgetRecord(sent[1].Record)
	})
	var left []int64
	r.Read(func(s *store.Snapshot) {
		for timer := range s.Timers(store.Expiries, 0) {
			left = append(left, timer.Offset)
		}
	})
	assert.Equal(t, []int64{sent[0].Result.LogOffset}, left)
}
