package suite_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// These tests are for places where two features meet.

func TestARetirementThatFindsTheDiskFullCanBeRepeated(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*rig) error
		groups int
	}{
		"DeleteTopic": {func(r *rig) error { return r.DeleteTopic(r.t.Context(), "t") }, 0},
		"DeleteGroup": {func(r *rig) error { return r.DeleteGroup(r.t.Context(), "g") }, 0},
		"Seek":        {func(r *rig) error { return r.Seek(r.t.Context(), "g", "t", mq.Latest) }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
				r.sendText("t", "a")
				consumer := r.worker(mq.ConsumerOptions{})
				require.Len(t, r.ackReady(consumer), 1)
				require.NoError(t, errors.Join(consumer.Close(), r.Flush(t.Context()), r.Flush(t.Context())))
				commitFaults[0].inject(t, r.Broker, 1)
				require.ErrorIs(t, c.change(r), mq.ErrFull)
				require.NoError(t, c.change(r))

				r.reopen()
				require.Len(t, r.stats().Groups, c.groups)
				consumer = r.worker(mq.ConsumerOptions{})
				r.sendText("t", "b")
				require.Equal(t, []string{"b"}, r.ackReady(consumer))
				require.NoError(t, r.Flush(t.Context()))
				require.Empty(t, r.bodies("t"), "no forgotten subscription holds it")
			})
		})
	}
}

func TestACopyFollowsACompactThatRunsBesideIt(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	r := newRig(t)
	r.sendMany(7000, func(i int, m *mq.Message) {
		*m = numbered("junk", i, 8000)
		if i%50 == 0 {
			m.Topic = "kept"
		}
	})
	var backup bytes.Buffer
	compacted := false
	require.NoError(t, r.Backup(mq.WithProgress(t.Context(), func(done, _ int64) {
		if !compacted && done > 50<<20 {
			compacted = true
			require.NoError(t, r.DeleteTopic(t.Context(), "junk"))
			require.NoError(t, r.Compact(t.Context()))
		}
	}), &backup))
	require.True(t, compacted)

	restored := &rig{t: t, path: storeOf(t, backup.Bytes()), opts: r.opts}
	restored.open()
	defer restored.Close()
	require.NoError(t, restored.Verify(t.Context()))
	require.Len(t, restored.keptNumbers("kept"), 140)
	require.Less(t, restored.stats().UsedBytes, int64(4<<20))
}

func TestLogCommitRefusesWhileAnUpdateHoldsAnAck(t *testing.T) {
	inBubble(t, mq.Options{Queues: 1}, func(t *testing.T, r *rig) {
		r.sendMany(2, func(_ int, m *mq.Message) { m.OrderKey = "key" })
		c := r.worker(mq.ConsumerOptions{Ordered: true})
		d := r.receive(c)
		err := r.Update(t.Context(), func(tx *mq.Tx) error {
			require.NoError(t, errors.Join(d.AckTx(tx), c.Close()))
			return r.Log().Commit("g", "t", 0, 0)
		})
		require.ErrorIs(t, err, mq.ErrInvalid)
		require.Equal(t, []string{"0", "1"}, r.ackReady(r.worker(mq.ConsumerOptions{Ordered: true})))
	})
}

func TestAStoreOnceUsedADayAheadCountsTheTimeThatItIsClosed(t *testing.T) {
	r := &rig{t: t, path: t.TempDir() + "/queue.db", opts: mq.Options{UnsafeNoSync: true}}
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(24 * time.Hour)
		r.t = t
		r.open()
		require.NoError(t, r.Close())
	})
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		r.t = t
		r.open()
		r.send(mq.Message{Topic: "t", Body: []byte("x"), Delay: 30 * time.Hour})
		require.NoError(t, r.Close())
		time.Sleep(25 * time.Hour)
		r.open()
		defer r.Close()
		r.receive(r.worker(mq.ConsumerOptions{}))
		require.Equal(t, 30*time.Hour, time.Since(start))
	})
}

// Compact takes another way when there is too much garbage to free in place.
func TestCompactLeavesALargeBacklogOfGarbageBehind(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
		const total = 4000
		r.sendMany(total, func(i int, m *mq.Message) {
			*m = numbered("t", i, 20_000)
			m.Keys = []string{fmt.Sprint("key", i)}
		})
		c := r.worker(mq.ConsumerOptions{Backoff: []time.Duration{time.Hour}})
		var held []int
		r.answerAll(c, func(d *mq.Delivery) error {
			if d.Flag%100 != 0 {
				return d.Ack()
			}
			held = append(held, int(d.Flag))
			return d.Nack(nil)
		})
		var replacements int
		file, err := os.Stat(r.path)
		require.NoError(t, err)
		require.NoError(t, r.Compact(mq.WithProgress(t.Context(), func(int64, int64) {
			r.sendText("meanwhile", "x")
			now, err := os.Stat(r.path)
			require.NoError(t, err)
			if !os.SameFile(file, now) {
				file, replacements = now, replacements+1
			}
		})))
		require.Equal(t, 2, replacements)
		require.Less(t, r.sizeOnDisk(), int64(2<<20))
		require.NoError(t, r.Verify(t.Context()))
		require.Equal(t, held, r.keptNumbers("t"))
		require.Len(t, collect(t, r.Lookup(t.Context(), "t", "key3900")), 1)
		time.Sleep(time.Hour)
		require.Equal(t, held, r.ackAll(c))
	})
}

func TestAGroupWithManyRetriesTurnsToOffsetsAndBackWithoutLoss(t *testing.T) {
	const total, acked = 1500, 7
	for _, retention := range []time.Duration{time.Hour, -1} {
		inBubble(t, mq.Options{Retention: retention, Queues: 2}, func(t *testing.T, r *rig) {
			r.sendMany(total, func(i int, m *mq.Message) { m.Flag = int32(i) })
			c := r.worker(mq.ConsumerOptions{Backoff: []time.Duration{time.Minute}})
			r.answerAll(c, func(d *mq.Delivery) error {
				if d.Flag < acked {
					return d.Ack()
				}
				return d.Nack(nil)
			})
			require.NoError(t, c.Close())

			require.NoError(t, r.Log().Commit("g", "t", 0, total/2))
			r.reopen()
			for queue, want := range []int64{total / 2, acked / 2} {
				offset, err := r.Log().Offset("g", "t", int32(queue))
				require.NoError(t, err)
				require.Equal(t, want, offset)
			}
			time.Sleep(time.Minute)
			delivered := r.ackAll(r.worker(mq.ConsumerOptions{}))
			require.IsIncreasing(t, delivered)
			for n := acked; n < total; n += 2 { // These are in the other queue.
				require.Contains(t, delivered, n)
			}
		})
	}
}
