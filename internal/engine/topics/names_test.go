package topics_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/mq/mq/internal/engine/enginetest"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/record"
)

func unique(body string, properties ...string) topics.Draft {
	d := draft("t", body, append(properties, record.PropUniqueKey, "key")...)
	d.Unique = true
	return d
}

func deduplicated(topic, body string) topics.Draft {
	d := draft(topic, body)
	d.SetDedupKey("key")
	return d
}

func delayed(d topics.Draft) topics.Draft {
	d.Due = topics.DueAt(time.Now().Add(24 * time.Hour))
	return d
}

// endWait ends the wait at an offset as firing does, or else as cancelling does.
func endWait(tx *topics.Tx, offset int64, fire bool) {
	w, _ := tx.WaitAt(offset)
	d, ok := tx.EndWait(w)
	if ok && fire {
		tx.AppendCopy(&d)
	}
	tx.PassUniqueKey(w, &d)
}

func TestADedupKeyHoldsInItsTopicForTheWindowFromItsFirstSend(t *testing.T) {
	r := newRig(t)
	r.lose(func(tx *topics.Tx) { tx.AppendAll([]topics.Draft{deduplicated("t", "lost")}, false) })
	sent := r.Send(deduplicated("other", "a"), deduplicated("t", "first"), deduplicated("t", "in the same commit"))
	want := sent[1].Result
	want.Duplicate, want.FirstID = true, sent[1].ID()
	assert.Equal(t, want, sent[2].Result)
	r.Clock.Advance(enginetest.DedupWindow / 2)
	assert.Equal(t, want, r.send(deduplicated("t", "within the window")))
	r.Clock.Advance(enginetest.DedupWindow / 2)
	r.Send(deduplicated("t", "after it"))
	assert.Equal(t, []string{"first", "after it"}, r.Bodies("t"))
}

func TestADuplicateOfALostDraftIsStoredWhenItIsAppendedAgain(t *testing.T) {
	for _, pair := range [][]topics.Draft{{unique("lost"), unique("second")}, {deduplicated("t", "lost"), deduplicated("t", "second")}} {
		r := newRig(t)
		r.lose(func(tx *topics.Tx) { tx.AppendAll(pair, false) })
		assert.True(t, pair[1].Result.Duplicate)
		assert.False(t, r.send(pair[1]).Duplicate)
		assert.Equal(t, []string{"second"}, r.Bodies("t"))
	}
}

func TestAUniqueKeyIsTakenWhileItsMessageWaits(t *testing.T) {
	inAnHour := millis(time.Now().Add(time.Hour))
	for name, test := range map[string]struct {
		first   topics.Draft
		then    func(*rig, *topics.Tx)
		isTaken bool
	}{
		"ready":     {unique("a"), func(*rig, *topics.Tx) {}, true},
		"delayed":   {delayed(unique("a")), func(*rig, *topics.Tx) {}, true},
		"fired":     {delayed(unique("a")), func(_ *rig, tx *topics.Tx) { endWait(tx, 0, true) }, true},
		"cancelled": {delayed(unique("a")), func(_ *rig, tx *topics.Tx) { endWait(tx, 0, false) }, false},
		"dropped":   {unique("a"), func(_ *rig, tx *topics.Tx) { tx.RaiseFloor(tx.Topic("t"), topics.NoOffset) }, false},
		"expired":   {unique("a", record.PropExpireAt, inAnHour), func(r *rig, _ *topics.Tx) { r.Clock.Advance(2 * time.Hour) }, false},
		"damaged":   {unique("a"), func(_ *rig, tx *topics.Tx) { _ = tx.SetAside(0) }, false},
		"damaged while delayed": {delayed(unique("a")), func(_ *rig, tx *topics.Tx) {
			w, _ := tx.WaitAt(0)
			tx.DeleteWait(w) // This is all that EndWait can do without the record, which has the key.
			_ = tx.SetAside(0)
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.Send(test.first)
			r.commit(func(tx *topics.Tx) { test.then(r, tx) })
			assert.Equal(t, test.isTaken, r.send(unique("b")).Duplicate)
		})
	}
}

func (r *rig) named(name store.Digest) (offset int64) {
	r.Read(func(s *store.Snapshot) {
		holder, ok := s.Named(r.Log.Named("t").ID(), name)
		offset = holder.LogOffset
		if !ok {
			offset = topics.NoOffset
		}
	})
	return offset
}

func TestANameGoesWithTheLatestRecordThatHasIt(t *testing.T) {
	r := newRig(t)
	imported := r.Send(draft("t", "a", record.PropUniqueKey, "key"), draft("t", "b", record.PropUniqueKey, "key"))
	r.commit(func(tx *topics.Tx) { tx.ForgetRecord(imported[0].Record) })
	assert.Equal(t, imported[1].Result.LogOffset, r.named(store.UniqueName("key")))
	r.commit(func(tx *topics.Tx) { tx.ForgetRecord(imported[1].Record) })
	assert.Equal(t, int64(topics.NoOffset), r.named(store.UniqueName("key")))
}

func TestAnImportLeavesAUniqueKeyToAScheduledMessage(t *testing.T) {
	r := newRig(t)
	r.Send(delayed(unique("scheduled")), draft("t", "imported", record.PropUniqueKey, "key"))
	assert.Zero(t, r.named(store.UniqueName("key")))
}

func TestAForeignIDLeadsToItsDelayWhileThatWaits(t *testing.T) {
	r := newRig(t)
	r.Send(draft("t", "before"))
	offset := r.send(delayed(draft("t", "a", record.PropID, "foreign"))).LogOffset
	assert.Equal(t, offset, r.named(store.IDName("foreign")))
	r.commit(func(tx *topics.Tx) { endWait(tx, offset, true) })
	assert.Equal(t, int64(topics.NoOffset), r.named(store.IDName("foreign")))
	assert.Zero(t, r.Log.Named("t").State().Tally.Delayed)
}
