package suite_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// scheduleWithOneID schedules messages with the ID "shared" and their bodies
// as UniqueKeys, an hour apart, and returns their offset ids.
func (r *rig) scheduleWithOneID(bodies ...string) (offsetIDs []string) {
	r.t.Helper()
	for i, body := range bodies {
		e := logEntry(0, body)
		e.DeliverAt = time.Now().Add(time.Duration(i+1) * time.Hour)
		e.SetProperty("UNIQ_KEY", "shared")
		e.SetProperty("__MQ_UNIQUE_KEY", body)
		r.appendEntries(e)
	}
	for _, s := range collect(r.t, r.Scheduled(r.t.Context(), "t")) {
		offsetIDs = append(offsetIDs, s.OffsetID())
	}
	return offsetIDs
}

func TestAnUpdateChangesTheMessageThatItNamesAmongSeveralWithOneID(t *testing.T) {
	later := func() time.Time { return time.Now().Add(24 * time.Hour) }
	for name, test := range map[string]struct {
		change func(tx *mq.Tx, offsetIDs []string) error
		left   []string
	}{
		"Cancel by offset id":     {func(tx *mq.Tx, ids []string) error { return tx.Cancel("t", ids[0]) }, []string{"b", "c"}},
		"Cancel by UniqueKey":     {func(tx *mq.Tx, _ []string) error { return tx.Cancel("t", "b") }, []string{"a", "c"}},
		"Cancel by ID":            {func(tx *mq.Tx, _ []string) error { return tx.Cancel("t", "shared") }, []string{"a", "b"}},
		"Reschedule by offset id": {func(tx *mq.Tx, ids []string) error { return tx.Reschedule("t", ids[0], later()) }, []string{"b", "c", "a"}},
		"Reschedule by UniqueKey": {func(tx *mq.Tx, _ []string) error { return tx.Reschedule("t", "b", later()) }, []string{"a", "c", "b"}},
		"all three": {func(tx *mq.Tx, ids []string) error {
			return errors.Join(tx.Reschedule("t", ids[0], later()), tx.Cancel("t", "shared"), tx.Cancel("t", ids[1]))
		}, []string{"a"}},
		"one by two names": {func(tx *mq.Tx, ids []string) error {
			return errors.Join(tx.Reschedule("t", "a", later()), tx.Cancel("t", ids[0]))
		}, []string{"b", "c"}},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				ids := r.scheduleWithOneID("a", "b", "c")
				require.NoError(t, r.Update(t.Context(), func(tx *mq.Tx) error { return test.change(tx, ids) }))
				require.Equal(t, test.left, r.scheduled("t"))
			})
		})
	}
}

func TestAnUpdateKeepsToTheMessageThatItFound(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.scheduleWithOneID("a", "b")
		moveMeanwhile := func(key string) error { return r.Reschedule(t.Context(), "t", key, time.Now().Add(time.Minute)) }
		require.NoError(t, r.Update(t.Context(), func(tx *mq.Tx) error {
			return errors.Join(tx.Cancel("t", "shared"), moveMeanwhile("a")) // The move makes "a" the latest with the ID.
		}))
		require.Equal(t, []string{"a"}, r.scheduled("t"))

		require.ErrorIs(t, r.Update(t.Context(), func(tx *mq.Tx) error {
			require.NoError(t, errors.Join(tx.Cancel("t", "a"), moveMeanwhile("a"), tx.Cancel("t", "a")))
			return nil
		}), mq.ErrNotFound, "a message cannot be cancelled twice")
		require.NoError(t, r.Update(t.Context(), func(tx *mq.Tx) error { return errors.Join(tx.Cancel("t", "a"), moveMeanwhile("a")) }))
		require.Empty(t, r.scheduled("t"))
	})
}

func TestAnOffsetIDNamesOneOfSeveralPendingMessagesWithOneID(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.scheduleWithOneID("a", "b", "c")
		c := r.worker(mq.ConsumerOptions{})
		var ids []string
		for range 3 {
			d := r.receive(c)
			ids = append(ids, d.OffsetID())
			require.NoError(t, d.Nack(mq.RetryAfter(24*time.Hour, nil)))
		}
		require.NoError(t, errors.Join(r.RetryNow(t.Context(), "g", ids[1]), r.Abandon(t.Context(), "g", ids[2])))
		require.Equal(t, []string{"b"}, r.ackReady(c))
		require.Equal(t, []string{"c"}, r.bodies("%DLQ%g"))
	})
}
