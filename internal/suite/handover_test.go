package suite_test

import (
	"errors"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// failCommitsAfter lets so many commits through, and then breaks the disk.
func (r *rig) failCommitsAfter(n int32) {
	r.t.Helper()
	var left atomic.Int32
	left.Store(1000)
	require.NoError(r.t, wrapCommits(r.Broker, func(commit func() error) error {
		if left.Add(-1) < 0 {
			return syscall.EIO
		}
		return commit()
	}))
	synctest.Wait()
	left.Store(n)
}

// offsetAtRest closes a failed broker, and returns the group's offset as an export reads it.
func (r *rig) offsetAtRest(topic string) int64 {
	r.t.Helper()
	require.ErrorIs(r.t, r.Close(), mq.ErrFailed)
	reader, err := mq.Open(r.path, mq.Options{ReadOnly: true})
	require.NoError(r.t, err)
	defer reader.Close()
	offset, err := reader.Log().Offset("g", topic, 0)
	require.NoError(r.t, err)
	return offset
}

func TestAnOffsetAllowsForRetriesThatAreStillBeingHandedOver(t *testing.T) {
	for name, call := range map[string]func(*rig){
		"Seek":   func(r *rig) { _ = r.Seek(r.t.Context(), "g", "t", mq.Earliest) },
		"Commit": func(r *rig) { _ = r.Log().Commit("g", "t", 0, 1) },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{Queues: 1}, func(t *testing.T, r *rig) {
				c := r.leaveUnfinished(false)
				require.NoError(t, r.Log().SendBack(t.Context(), "g", 0, 0))
				require.NoError(t, r.receive(c).Nack(nil))
				require.NoError(t, c.Close())
				require.NoError(t, r.Flush(t.Context()))
				require.Zero(t, r.groupOffset("%RETRY%g", 0))

				r.failCommitsAfter(2)
				call(r)
				require.Zero(t, r.offsetAtRest("%RETRY%g"))
				r.open()
			})
		})
	}
}

func TestAnOffsetAllowsForHeldMessagesThatAreStillBeingHandedOver(t *testing.T) {
	inBubble(t, mq.Options{Queues: 2, Retention: -1}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{Backoff: []time.Duration{time.Hour}})
		r.sendMany(manyRows, func(n int, m *mq.Message) {
			m.Queue = new(int32)
			if n < manyRows-1 {
				*m.Queue = 1
			}
		})
		r.answerAll(c, func(d *mq.Delivery) error { return d.Nack(nil) })
		require.NoError(t, c.Close())
		r.letRetentionAct()

		r.failCommitsAfter(2)
		_ = r.Seek(t.Context(), "g", "t", mq.Earliest)
		require.Zero(t, r.offsetAtRest("t"))
		r.open()
	})
}

// The specimen is from the release that wrote format version 2. It had a negative Retention and had run leaveUnfinished
// for an ordered group. It was killed two commits after that of a Seek to Earliest.
func TestAnOlderReleasesSeekIsFinishedAfterTheUpgrade(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, path: storeOf(t, unpackSpecimen(t, "format-v2-seeking.db.gz")), opts: mq.Options{UnsafeNoSync: true, Retention: -1}}
		reader, err := mq.Open(r.path, mq.Options{ReadOnly: true})
		require.NoError(t, err)
		stats, err := reader.Stats(t.Context())
		require.NoError(t, errors.Join(err, reader.Verify(t.Context()), reader.Close()))
		require.Positive(t, stats.Groups[0].Ready)
		require.Less(t, stats.Groups[0].Ready, int64(manyRows), "the handover is under way")

		r.open()
		defer func() { require.NoError(t, r.Close()) }()
		r.requireDeliveredAfresh(r.worker(mq.ConsumerOptions{Ordered: true}))
		require.Equal(t, mq.EndStats{Acked: manyRows}, r.stats().Groups[0].Ended)
	})
}
