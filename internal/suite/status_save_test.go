package suite_test

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func TestASavedValueIsProgressCheckpointAndResult(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		ctx, opts := t.Context(), mq.ConsumerOptions{Group: "g", Topic: "t"}
		id := r.send(mq.Message{Topic: "t", Body: []byte("job")}).ID
		// attempt expects the last value, and saves the next.
		last := []byte(nil)
		attempt := func(next []byte) *mq.Delivery {
			t.Helper()
			d := r.receive(r.consumer(opts))
			require.Equal(t, last, d.Saved)
			last = bytes.Clone(next)
			require.NoError(t, d.Save(ctx, next))
			clear(next)
			require.Equal(t, last, r.requireState(id, mq.StateInFlight).Saved)
			return d
		}
		require.NoError(t, attempt(bytes.Repeat([]byte("big."), mq.MaxSaved/4)).Nack(errors.New("again")))
		require.NoError(t, attempt([]byte("released")).Release())
		attempt([]byte("lapsed"))
		attempt(nil)
		attempt([]byte("closed"))
		r.reopen()
		require.NoError(t, attempt([]byte("dead")).Nack(mq.Permanent(nil)))
		r.eachUpkeep(func() { require.Equal(t, last, r.requireState(id, mq.StateDead).Saved) })
		_, err := r.Redrive(ctx, "g", nil)
		require.NoError(t, err)
		require.NoError(t, attempt([]byte("result")).Ack())
		r.eachUpkeep(func() { require.Equal(t, last, r.requireState(id, mq.StateAcked).Saved) })
		require.Nil(t, r.receive(r.consumer(mq.ConsumerOptions{Group: "other", Topic: "t"})).Saved)
	})
}

func TestASeekDeliversAMessageWithoutItsSavedValue(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		ctx, c := t.Context(), r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t"})
		r.sendText("t", "job")
		d := r.receive(c)
		require.NoError(t, errors.Join(d.Save(ctx, []byte("result")), d.Ack(), r.Seek(ctx, "g", "t", mq.Latest)))
		require.Equal(t, "result", string(r.requireState(d.ID, mq.StateAcked).Saved), "this Seek has not delivered it again")
		require.NoError(t, r.Seek(ctx, "g", "t", mq.Earliest))
		require.Nil(t, r.requireState(d.ID, mq.StateReady).Saved)
		require.NoError(t, r.receive(c).Release())
		d = r.receive(c)
		require.Nil(t, d.Saved)
		require.NoError(t, d.Ack())
		require.Nil(t, r.requireState(d.ID, mq.StateAcked).Saved)
	})
}

func TestSaveRefusesWhatItCannotKeep(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		ctx, c := t.Context(), r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t", AckTimeout: time.Minute})
		broadcast := r.consumer(mq.ConsumerOptions{Topic: "t", Broadcast: true})
		r.sendText("t", "job")
		require.ErrorIs(t, r.receive(broadcast).Save(ctx, []byte("x")), mq.ErrInvalid)
		require.ErrorIs(t, new(mq.Delivery).Save(ctx, []byte("x")), mq.ErrInvalid)
		lapsed := r.receive(c)
		require.ErrorIs(t, lapsed.Save(ctx, make([]byte, mq.MaxSaved+1)), mq.ErrTooLarge)
		require.ErrorIs(t, lapsed.SaveTx(nil, nil), mq.ErrInvalid)
		require.ErrorIs(t, r.Update(ctx, func(tx *mq.Tx) error {
			err := errors.Join(lapsed.SaveTx(tx, []byte("late")), tx.Put("key", nil))
			time.Sleep(time.Hour)
			return err
		}), mq.ErrStale)
		d := r.receive(c)
		require.ErrorIs(t, lapsed.Save(ctx, []byte("late")), mq.ErrStale)
		require.NoError(t, d.Ack())
		require.ErrorIs(t, d.Save(ctx, []byte("late")), mq.ErrStale)
		require.Nil(t, r.statusOf(d.ID).Saved)
		require.Zero(t, r.stats().Room.Keys)
	})
}

func TestSaveTxCommitsWithItsUpdate(t *testing.T) {
	inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
		r.sendText("t", "job")
		d, failure := r.receive(r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t"})), errors.New("given up")
		finish := func(err error) error {
			return r.Update(t.Context(), func(tx *mq.Tx) error {
				return errors.Join(d.SaveTx(tx, []byte("before")), d.AckTx(tx), d.SaveTx(tx, []byte("after")), err)
			})
		}
		require.ErrorIs(t, finish(failure), failure)
		require.Nil(t, r.requireState(d.ID, mq.StateInFlight).Saved)
		require.NoError(t, finish(nil))
		r.eachUpkeep(func() { require.Equal(t, "after", string(r.requireState(d.ID, mq.StateAcked).Saved)) })
	})
}

func TestResultsGiveWayToNewMessagesAndThenGo(t *testing.T) {
	inBubble(t, mq.Options{Retention: -1, MaxBytes: 2 << 20, UnsafeNoSync: true}, func(t *testing.T, r *rig) {
		c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t"})
		var ids []string
		for i := range 200 {
			r.send(mq.Message{Topic: "t", Body: []byte("job")})
			d := r.receive(c)
			require.NoError(t, errors.Join(d.Save(t.Context(), make([]byte, 40_000)), d.Ack()), i)
			ids = append(ids, d.ID)
			require.Len(t, r.statusOf(ids[max(i-1, 0)]).Saved, 40_000, i)
		}
		r.requireUnknown("g", "t", ids[0])
		r.compact()
		time.Sleep(11 * time.Minute)
		require.Less(t, r.stats().Room.History, int64(200))
	})
}
