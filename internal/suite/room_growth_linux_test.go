package suite_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func TestSpaceModelOnAFullDisk(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	if !inOwnMountNamespace(t) {
		return
	}
	eachSpaceSeed(t, diskLimit, 2, func(t *testing.T, shape spaceShape, total *spaceTotals) {
		d := newSmallDisk(t, "tmpfs", shape.room)
		synctest.Test(t, func(t *testing.T) { runSpaceModel(d.rig(t, shape.options), shape, total) })
	})
}

func TestWorkGoesOnInAStoreThatHasFilledItsDisk(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	if !inOwnMountNamespace(t) {
		return
	}
	run := func(name string, size int64, scenario func(*testing.T, *rig)) {
		t.Run(name, func(t *testing.T) {
			d := newSmallDisk(t, "tmpfs", size)
			synctest.Test(t, func(t *testing.T) { scenario(t, d.rig(t, mq.Options{})) })
		})
	}
	for _, size := range []int{2000, 40_000, 1000_000} {
		run(fmt.Sprint("Reschedule/", size), 8<<20, func(_ *testing.T, r *rig) { rescheduleAndFire(r, size, func() {}) })
	}
	run("Reschedule/each", 16<<20, func(t *testing.T, r *rig) {
		full := r.fillToTheBrim(namedDelays(10))
		for names := range slices.Chunk(numerals(full), 32) {
			var calls sync.WaitGroup
			for _, name := range names {
				calls.Go(func() { assert.NoError(t, r.Reschedule(t.Context(), "t", name, time.Now().Add(time.Minute))) })
			}
			calls.Wait()
			require.False(t, t.Failed())
		}
		time.Sleep(2 * time.Minute)
		require.Zero(t, r.countsOf("t").Delayed)
	})
	run("Redrive", 8<<20, func(_ *testing.T, r *rig) { redriveUnevenLetters(r, 500_000, 520_000) })
	run("Redrive/shared", 16<<20, func(_ *testing.T, r *rig) { redriveSharedLetters(r) })
	run("three pipelines", 8<<20, func(_ *testing.T, r *rig) { drainByPipelines(r, 3, 100_000, 30_000) })
	run("pipeline", 8<<20, func(_ *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{})
		r.pipeAll(c, r.fillToTheBrim(withRows("t", 20_000, rowKinds["ExpireAt"])), 19_999)
	})
	run("pipelines after retries", 16<<20, pipeAfterRetries)
	run("dead letters beside idle topics", 16<<20, giveUpBesideIdleTopics)
	run("Keys", 7_000_000, drainManyKeys)
	run("many topics/scattered rows", 16<<20, func(t *testing.T, r *rig) { retryInManyTopics(t, r, 200, 300, rowKinds["UniqueKey"]) })
	run("many topics/many retries", 16<<20, func(t *testing.T, r *rig) { retryInManyTopics(t, r, 1000, 1, rowKinds["plain"]) })
	for name, life := range map[string]time.Duration{"retries": time.Hour, "retries that expire": 5 * time.Second} {
		run(name, 8<<20, func(t *testing.T, r *rig) { pileUpRetries(t, r, life) })
	}
}

// No commit lies between the filling and the first answers, so they have only the room that was set aside before.
func TestABurstOfFailuresIsStoredOnADiskThatHasJustFilled(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	if !inOwnMountNamespace(t) {
		return
	}
	const messages = 50_000
	for name, burst := range map[string]struct{ topics, batch, errorBytes int }{
		"many topics": {1000, 256, 4}, "long errors": {100, 256, 500}, "all that may be in flight": {10, 10_000, 500},
	} {
		t.Run(name, func(t *testing.T) {
			d := newSmallDisk(t, "tmpfs", 64<<20)
			synctest.Test(t, func(t *testing.T) {
				r, topics := d.rig(t, mq.Options{}), numerals(burst.topics)
				c := r.consumer(mq.ConsumerOptions{Group: "g", Topics: topics, Backoff: []time.Duration{time.Minute}, MaxAttempts: -1})
				p := r.plainProducer()
				for n := range messages {
					require.NoError(t, p.SendOneway(t.Context(), numbered(topics[n%len(topics)], n, 1)))
				}
				require.NoError(t, r.Flush(t.Context()))
				time.Sleep(time.Minute)
				defer d.fill()()
				failure := errors.New(strings.Repeat("x", burst.errorBytes))
				r.answerInBatches(c, burst.batch, func(d *mq.Delivery) error { return d.Nack(failure) })
				require.NoError(t, r.Flush(t.Context()), "the answers are stored")
				time.Sleep(2 * time.Minute)
				require.Len(t, r.ackAll(c), messages)
				require.NoError(t, r.Flush(t.Context()))
			})
		})
	}
}

func TestDeadLettersOfManyTopicsFailNoCommitOnADiskThatHasJustFilled(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	if !inOwnMountNamespace(t) {
		return
	}
	const messages = 50_000
	failure := mq.Permanent(errors.New(strings.Repeat("x", 500)))
	giveUp := func(d *mq.Delivery) error { return d.Nack(failure) }
	t.Run("tmpfs", func(t *testing.T) {
		d := newSmallDisk(t, "tmpfs", 64<<20)
		synctest.Test(t, func(t *testing.T) {
			r, topics := d.rig(t, mq.Options{}), numerals(200)
			c, p := r.consumer(mq.ConsumerOptions{Group: "g", Topics: topics}), r.plainProducer()
			for n := range messages {
				require.NoError(t, p.SendOneway(t.Context(), numbered(topics[n%len(topics)], n, 1)))
			}
			require.NoError(t, r.Flush(t.Context()))
			time.Sleep(time.Minute)
			free := d.fill()
			r.answerAll(c, giveUp)
			err := r.Flush(t.Context())
			free()
			require.NoError(t, err, "the answers are stored")
			time.Sleep(time.Minute)
			r.answerAll(c, giveUp)
			require.NoError(t, r.Flush(t.Context()))
			require.Len(t, r.keptNumbers("%DLQ%g"), messages)
		})
	})
}

// giveUpBesideIdleTopics drains a full store, most of it into dead letters.
func giveUpBesideIdleTopics(t *testing.T, r *rig) {
	const letters = 18_000
	idle, p := numerals(600), r.plainProducer()
	for _, topic := range idle {
		require.NoError(t, p.SendOneway(t.Context(), numbered(topic, 0, 1)))
	}
	require.NoError(t, r.Flush(t.Context()))
	r.ackAll(r.consumer(mq.ConsumerOptions{Group: "idle", Topics: idle}))
	c := r.worker(mq.ConsumerOptions{Group: "g"})
	r.send(mq.Message{Topic: "alarms", Body: bulkNoise[:20_000], Delay: 30 * time.Second})
	full, got := r.fillToTheBrim(func(n int) mq.Message { return numbered("t", n, 300) }), 0
	for range 4 {
		got += len(r.answerAll(c, func(d *mq.Delivery) error {
			if d.Flag < letters {
				return d.Nack(mq.Permanent(errors.New("bad")))
			}
			return d.Ack()
		}))
		require.NoError(t, r.Flush(t.Context()))
		time.Sleep(15 * time.Second)
	}
	assert.Equal(t, full, got)
	assert.Equal(t, letters, len(r.keptNumbers("%DLQ%g")))
	assert.Zero(t, r.countsOf("alarms").Delayed)
}

// pipeAfterRetries has two groups fail until their rows have used up the disk's room, and then send on what they get.
func pipeAfterRetries(t *testing.T, r *rig) {
	p, consumers := r.plainProducer(), []*mq.Consumer{}
	for _, group := range numerals(2) {
		consumers = append(consumers, r.worker(mq.ConsumerOptions{Group: group, Backoff: []time.Duration{time.Minute}}))
	}
	r.fillToTheBrim(withRows("t", 8, rowKinds["plain"]))
	for _, c := range consumers {
		r.answerAll(c, func(d *mq.Delivery) error { return d.Nack(errors.New(strings.Repeat("down ", 8))) })
	}
	time.Sleep(2 * time.Minute)
	piped := 0
	for n := range 1000 {
		d := r.receive(consumers[n%2])
		err := r.Update(t.Context(), func(tx *mq.Tx) error { return errors.Join(d.AckTx(tx), p.SendTx(tx, numbered("out", n, 2))) })
		if err == nil {
			piped++
			continue
		}
		require.ErrorIs(t, err, mq.ErrFull)
		require.NoError(t, d.Nack(err))
	}
	require.Greater(t, piped, 500)
}

// drainManyKeys fills the disk with messages whose index entries, which wait in memory, outweigh them.
func drainManyKeys(t *testing.T, r *rig) {
	c := r.worker(mq.ConsumerOptions{})
	r.send(mq.Message{Topic: "alarms", Body: bulkNoise[:100_000], Delay: time.Minute})
	full := r.fillToTheBrim(withRows("t", 1, func(m *mq.Message) { m.Keys = numerals(40) }))
	time.Sleep(2 * time.Minute)
	require.Zero(t, r.countsOf("alarms").Delayed)
	require.Len(t, r.ackAll(c), full)
	require.NoError(t, r.Flush(t.Context()), "the answers are stored")
	r.sendNumbered("t", 0, 20, 50_000)
}

// retryInManyTopics has each commit on a full disk change rows on very many pages.
func retryInManyTopics(t *testing.T, r *rig, count, size int, addRows func(*mq.Message)) {
	topics := numerals(count)
	c := r.consumer(mq.ConsumerOptions{Group: "g", Topics: topics, Backoff: []time.Duration{time.Minute}, MaxAttempts: -1})
	full := r.fillToTheBrim(func(n int) mq.Message { return withRows(topics[n%count], size, addRows)(n) })
	for range 2 {
		r.answerAll(c, func(d *mq.Delivery) error { return d.Nack(errors.New("down")) })
		require.NoError(t, r.Flush(t.Context()), "the answers are stored")
		time.Sleep(2 * time.Minute)
	}
	require.Len(t, r.ackAll(c), full)
	require.NoError(t, r.Flush(t.Context()))
}

// pileUpRetries fails more messages than the disk has room to note.
func pileUpRetries(t *testing.T, r *rig, life time.Duration) {
	c := r.worker(mq.ConsumerOptions{Backoff: []time.Duration{time.Minute}})
	r.send(mq.Message{Topic: "alarms", Body: bulkNoise[:100_000], Delay: 30 * time.Second})
	full := r.fillToTheBrim(withRows("t", 10, func(m *mq.Message) { m.ExpireAt = time.Now().Add(life) }))
	r.answerAll(c, func(d *mq.Delivery) error { return d.Nack(errors.New(strings.Repeat("down ", 40))) })
	require.NoError(t, r.Flush(t.Context()), "the answers are stored")
	time.Sleep(40 * time.Second)
	require.Zero(t, r.countsOf("alarms").Delayed)
	acked := 0
	for range 3 {
		time.Sleep(time.Minute)
		acked += len(r.ackAll(c))
	}
	require.NoError(t, r.Err())
	require.EqualValues(t, full, int64(acked)+r.countsOf("t").Expired)
	r.sendNumbered("t", 0, 20, 50_000)
}
