package suite_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// replacement takes the place of victim.
func replacement(body string) mq.Message {
	return mq.Message{Topic: "t", Body: []byte(body), OrderKey: victim.OrderKey, UniqueKey: victim.UniqueKey, Replace: true}
}

func TestReplaceEndsAWaitingMessageForGood(t *testing.T) {
	inEachWaitingState(t, func(r *rig, id string) {
		sent := r.send(replacement("new"))
		assert.Equal(r.t, id, sent.Replaced)
		assert.False(r.t, sent.Duplicate)
		assert.Equal(r.t, sent.ID, r.send(victim).ID, "it has taken the key")
	}, mq.EndStats{Replaced: 1}, "replaced", "new")
}

func TestReplaceWithADelayIsDebounce(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c, previous := r.worker(mq.ConsumerOptions{}), ""
		for _, body := range numerals(5) {
			m := replacement(body)
			m.Delay = time.Minute
			sent := r.send(m)
			assert.Equal(t, previous, sent.Replaced)
			previous = sent.ID
			time.Sleep(time.Minute - time.Millisecond)
			assert.Nil(t, r.poll(c))
		}
		assert.Len(t, collect(t, r.Scheduled(t.Context(), "t")), 1)
		time.Sleep(time.Millisecond)
		assert.Equal(t, []string{"4"}, r.ackReady(c))
		assert.Empty(t, r.send(replacement("again")).Replaced)
		assert.Equal(t, []string{"4", "again"}, r.bodies("t"))
	})
}

func TestReplaceFollowsInAGroupThatIsRunningTheMessage(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		busy := r.worker(mq.ConsumerOptions{Backoff: []time.Duration{time.Second}})
		old := r.send(victim).ID
		d := r.expect(busy, "victim", 1)
		second := r.send(replacement("second"))
		assert.Empty(t, second.Replaced)
		assert.Nil(t, r.poll(busy))
		require.NoError(t, d.Ack())
		d = r.expect(busy, "second", 1)

		idle := r.worker(mq.ConsumerOptions{Group: "idle"})
		assert.Equal(t, second.ID, r.send(replacement("third")).Replaced)
		assert.Equal(t, []string{"victim", "third"}, r.ackReady(idle))
		require.NoError(t, d.Extend(time.Second))
		require.NoError(t, d.Nack(errors.New("again")))
		assert.Nil(t, r.poll(busy))
		time.Sleep(2 * time.Second)
		assert.Equal(t, []string{"second", "third"}, r.ackReady(busy))
		assert.Equal(t, []string{"acked", "acked", "replaced"}, []string{r.stateIn("g", old), r.stateIn("g", second.ID), r.stateIn("idle", second.ID)})
		assert.Equal(t, mq.EndStats{Acked: 3}, r.statsOfGroup("g").Ended)
	})
}

func TestAbortEndsTheRunThatReplaceHasSpared(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		busy, _ := r.worker(mq.ConsumerOptions{}), r.worker(mq.ConsumerOptions{Group: "idle"})
		id := r.send(victim).ID
		d := r.expect(busy, "victim", 1)
		r.send(replacement("new"))
		r.abort(id)
		require.NoError(t, d.Ack())
		assert.Equal(t, []string{"aborted", "replaced"}, []string{r.stateIn("g", id), r.stateIn("idle", id)})
		assert.EqualValues(t, 1, r.stats().Topics[0].Messages)
	})
}

func TestReplaceKeepsWhatOnlyAFilterHasYetToSee(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c, _ := r.worker(mq.ConsumerOptions{}), r.worker(mq.ConsumerOptions{Group: "picky", Tags: []string{"other"}})
		r.send(victim)
		r.ackReady(c)
		assert.Empty(t, r.send(replacement("new")).Replaced)
		assert.Equal(t, []string{"victim", "new"}, r.bodies("t"))
	})
}

func TestOfSeveralReplacementsInOneCommitTheLastStays(t *testing.T) {
	all := []mq.Message{replacement("a"), replacement("b"), replacement("c")}
	for name, sendAll := range map[string]func(*rig){
		"batch": func(r *rig) {
			results, err := r.p.SendBatch(r.t.Context(), all)
			require.NoError(r.t, err)
			assert.Equal(r.t, []string{results[0].ID, results[1].ID}, []string{results[1].Replaced, results[2].Replaced})
		},
		"update": func(r *rig) {
			delayed := all[1]
			delayed.Delay = time.Second
			require.NoError(r.t, r.Update(r.t.Context(), func(tx *mq.Tx) error {
				return errors.Join(r.p.SendTx(tx, all[0]), r.p.SendTx(tx, delayed), r.p.SendTx(tx, all[2]))
			}))
		},
		"async": func(r *rig) {
			var results notes[mq.SendResult]
			for _, m := range all {
				require.NoError(r.t, r.p.SendAsync(r.t.Context(), m, func(result mq.SendResult, _ error) { results.add(result) }))
			}
			synctest.Wait()
			assert.Equal(r.t, results.peek()[1].ID, results.peek()[2].Replaced)
		},
	} {
		for then, restart := range afterwards {
			t.Run(name+"/"+then, func(t *testing.T) {
				inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
					r.worker(mq.ConsumerOptions{})
					r.send(victim)
					sendAll(r)
					restart(r)
					time.Sleep(time.Minute)
					assert.EqualValues(t, 1, r.statsOfGroup("g").Ready)
					assert.Equal(t, []string{"c"}, r.ackReady(r.worker(mq.ConsumerOptions{})))
					assert.Equal(t, mq.EndStats{Acked: 1, Replaced: 3}, r.statsOfGroup("g").Ended)
				})
			})
		}
	}
}

func TestADuplicateOrInvalidMessageReplacesNothing(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		m := replacement("first")
		m.DedupKey = "once"
		r.send(m)
		second := r.send(replacement("second"))
		repeat := r.send(m)
		assert.Equal(t, mq.SendResult{ID: second.Replaced, QueueID: repeat.QueueID, Duplicate: true}, repeat)
		_, err := r.p.Send(t.Context(), mq.Message{Topic: "t", Body: []byte("x"), Replace: true})
		require.ErrorIs(t, err, mq.ErrInvalid)
		require.ErrorContains(t, err, "UniqueKey")
		assert.Equal(t, []string{"second"}, r.bodies("t"))
	})
}

func TestAPeriodicMessageWithReplaceLeavesOnlyTheLatestTick(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		go r.p.SendEvery(t.Context(), mq.Periodic{Name: "n", Schedule: mq.Every(time.Hour), Message: func(tick time.Time) mq.Message { //nolint:errcheck // The test's end stops it.
			return replacement(tick.UTC().Format("15:04"))
		}})
		time.Sleep(5*time.Hour + time.Minute)
		assert.Equal(t, []string{"05:00"}, r.bodies("t"))
	})
}

func TestReplaceWorksOnAFullStore(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 1 << 20}, func(t *testing.T, r *rig) {
		r.worker(mq.ConsumerOptions{})
		ids := r.fillWithKeys()
		for i, id := range ids[:100] {
			key := strconv.Itoa(i)
			assert.Equal(t, id, r.send(mq.Message{Topic: "t", Body: noiseFor(key, 2000), UniqueKey: key, Replace: true}).Replaced)
		}
		_, err := r.p.Send(t.Context(), mq.Message{Topic: "t", Body: noiseFor("", 200_000), UniqueKey: "new", Replace: true})
		require.ErrorIs(t, err, mq.ErrFull)
	})
}

func TestEndlessReplacementsNeedNoMoreRoom(t *testing.T) {
	skipIfShort(t)
	for name, delay := range map[string]time.Duration{"ready": 0, "scheduled": time.Hour} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, mq.Options{UnsafeNoSync: true, MaxBytes: 2 << 20})
			r.worker(mq.ConsumerOptions{})
			n := scaled(20_000, 100_000)
			r.sendMany(n, func(_ int, m *mq.Message) { m.UniqueKey, m.Replace, m.Delay = "key", true, delay })
			stats := r.stats()
			assert.EqualValues(t, 1, stats.Topics[0].Messages+stats.Topics[0].Delayed)
			assert.EqualValues(t, n-1, stats.Groups[0].Ended.Replaced)
		})
	}
}

func TestDelaysThatNeverFireLeaveNoKeysBehind(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		keys := strings.Fields("a b c d e f g h i j k l m n o p")
		r.sendMany(2000, func(_ int, m *mq.Message) { m.UniqueKey, m.Keys, m.Replace, m.Delay = "key", keys, true, time.Hour })
		time.Sleep(12 * time.Minute)
		r.compact()
		require.Less(t, r.stats().UsedBytes, int64(128<<10))
		r.eachUpkeep(func() { require.Equal(t, []string{"1999"}, textsOf(collect(t, r.Lookup(t.Context(), "t", "p")))) })
	})
}

func TestAMessageIsNeverBothReplacedAndRunInARace(t *testing.T) {
	r := newRig(t)
	c := r.worker(mq.ConsumerOptions{Concurrency: 4})
	var ran, sent, replaced notes[string]
	done := make(chan error, 1)
	ctx, stop := context.WithCancel(t.Context())
	go func() {
		done <- c.Consume(ctx, func(_ context.Context, d *mq.Delivery) error {
			ran.add(d.ID)
			return nil
		})
	}()
	var senders sync.WaitGroup
	for range 3 {
		senders.Go(func() {
			for i := range 300 {
				result, err := r.p.Send(ctx, mq.Message{Topic: "t", Body: []byte("x"), UniqueKey: strconv.Itoa(i % 2), Replace: true})
				assert.NoError(t, err)
				sent.add(result.ID)
				if result.Replaced != "" {
					replaced.add(result.Replaced)
				}
			}
		})
	}
	senders.Wait()
	for _, id := range sent.peek() {
		_, err := r.Wait(ctx, "g", "t", id)
		require.NoError(t, err)
	}
	stop()
	require.NoError(t, <-done)
	assert.ElementsMatch(t, sent.peek(), append(ran.peek(), replaced.peek()...))
	assert.Equal(t, mq.EndStats{Acked: int64(len(ran.peek())), Replaced: int64(len(replaced.peek()))}, r.statsOfGroup("g").Ended)
}
