package suite_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// scanned returns "key=value" for each key with a prefix.
func scanned(t *testing.T, tx *mq.Tx, prefix string) (pairs []string) {
	assert.NoError(t, tx.Scan(prefix, func(key string, value []byte) error {
		pairs = append(pairs, key+"="+string(value))
		return nil
	}))
	return pairs
}

func (r *rig) storedPairs(t *testing.T) (pairs []string) {
	require.NoError(t, r.View(t.Context(), func(tx *mq.Tx) error { pairs = scanned(t, tx, ""); return nil }))
	return pairs
}

func addToKey(tx *mq.Tx, key string, n int) error {
	value, err := tx.Get(key)
	if err != nil && !errors.Is(err, mq.ErrNotFound) {
		return err
	}
	old, _ := strconv.Atoi(string(value))
	return tx.Put(key, []byte(strconv.Itoa(old+n)))
}

func TestUpdateCommitsSendsAcksAndKeysTogetherOrNotAtAll(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "in")
		d, runs := r.receive(r.worker(mq.ConsumerOptions{})), 0
		update := func(last func(*mq.Tx) error) error {
			return r.Update(t.Context(), func(tx *mq.Tx) error {
				runs++
				return errors.Join(d.AckTx(tx), addToKey(tx, "count", 1), r.p.SendTx(tx, mq.Message{Topic: "out", Body: d.Body}), last(tx))
			})
		}
		assert.ErrorIs(t, update(func(*mq.Tx) error { return assert.AnError }), assert.AnError)
		assert.Panics(t, func() { _ = update(func(*mq.Tx) error { panic("boom") }) })
		assert.ErrorIs(t, update(func(tx *mq.Tx) error {
			missing := int32(99) // only the writer can tell
			return r.p.SendTx(tx, mq.Message{Topic: "t", Body: d.Body, Queue: &missing})
		}), mq.ErrInvalid)
		assert.Empty(t, r.storedPairs(t))

		require.NoError(t, update(func(*mq.Tx) error { return nil }))
		assert.Equal(t, 4, runs)
		r.reopen()
		assert.Equal(t, []string{"count=1"}, r.storedPairs(t))
		assert.Equal(t, []string{"in"}, r.bodies("out"))
		assert.Nil(t, r.poll(r.worker(mq.ConsumerOptions{})))
	})
}

func TestAStaleAckTxFailsTheUpdateEvenIfIgnored(t *testing.T) {
	for name, spoil := range map[string]func(*rig, *mq.Delivery) error{
		"answered": func(_ *rig, d *mq.Delivery) error { return d.Ack() },
		"lapsed":   func(*rig, *mq.Delivery) error { time.Sleep(time.Minute); return nil },
		"sought":   func(r *rig, _ *mq.Delivery) error { return r.Seek(context.Background(), "g", "t", mq.Earliest) },
		"deleted":  func(r *rig, _ *mq.Delivery) error { return r.DeleteGroup(context.Background(), "g") },
		"reopened": func(r *rig, _ *mq.Delivery) error { r.reopen(); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				r.sendText("t", "a")
				d := r.receive(r.worker(mq.ConsumerOptions{}))
				require.NoError(t, spoil(r, d))
				synctest.Wait()
				err := r.Update(t.Context(), func(tx *mq.Tx) error {
					_ = d.AckTx(tx)
					return tx.Put("key", nil)
				})
				assert.ErrorIs(t, err, mq.ErrStale)
				assert.Empty(t, r.storedPairs(t))
			})
		})
	}
}

func TestAckTxHoldsTheLeaseAndTheKeyUntilTheUpdateEnds(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendKeyed("a1", "a2")
		c := r.worker(mq.ConsumerOptions{Ordered: true})
		for attempt, outcome := range []error{assert.AnError, nil} {
			d := r.expect(c, "a1", attempt+1)
			err := r.Update(t.Context(), func(tx *mq.Tx) error {
				require.NoError(t, d.AckTx(tx))
				time.Sleep(time.Hour)
				assert.Nil(t, r.poll(c))
				return outcome
			})
			require.ErrorIs(t, err, outcome)
		}
		r.expect(c, "a2", 1)
	})
}

func TestAnUpdateThatOutlivesItsGroupsPositionHarmsNoOtherDelivery(t *testing.T) {
	var log loggedText
	inBubble(t, mq.Options{Logger: log.logger()}, func(t *testing.T, r *rig) {
		r.sendKeyed("a1", "a2")
		c := r.worker(mq.ConsumerOptions{Ordered: true})
		d := r.receive(c)
		require.Nil(t, r.poll(c))
		require.NoError(t, r.Flush(t.Context()))
		_ = r.Update(t.Context(), func(tx *mq.Tx) error {
			return errors.Join(d.AckTx(tx), r.Seek(t.Context(), "g", "t", mq.Earliest))
		})
		assert.Equal(t, []string{"a1", "a2"}, r.ackReady(c))
		assert.Empty(t, log.String())
	})
}

// slowCommits makes each commit take fake time, as on a disk, and counts them.
func (r *rig) slowCommits() *atomic.Int32 {
	commits := new(atomic.Int32)
	require.NoError(r.t, wrapCommits(r.Broker, func(commit func() error) error {
		commits.Add(1)
		time.Sleep(time.Millisecond)
		return commit()
	}))
	return commits
}

func TestConcurrentUpdatesSeeEachOtherAndShareACommit(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		commits := r.slowCommits()
		var updates sync.WaitGroup
		for range 100 {
			updates.Go(func() {
				assert.NoError(t, r.Update(t.Context(), func(tx *mq.Tx) error { return addToKey(tx, "count", 1) }))
			})
		}
		updates.Wait()
		assert.LessOrEqual(t, commits.Load(), int32(3))
		assert.Equal(t, []string{"count=100"}, r.storedPairs(t))
	})
}

func TestAnUpdateFailsWithTheOneWhoseWritesItRead(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.slowCommits()
		require.NoError(t, r.p.SendOneway(t.Context(), mq.Message{Topic: "t", Body: []byte("keeps the writer busy")}))
		synctest.Wait()
		go func() {
			missing := int32(99)
			assert.ErrorIs(t, r.Update(t.Context(), func(tx *mq.Tx) error {
				return errors.Join(addToKey(tx, "count", 10), r.p.SendTx(tx, mq.Message{Topic: "t", Body: []byte("a"), Queue: &missing}))
			}), mq.ErrInvalid)
		}()
		synctest.Wait()
		assert.Error(t, r.Update(t.Context(), func(tx *mq.Tx) error { return addToKey(tx, "count", 1) }))
		assert.Empty(t, r.storedPairs(t))
	})
}

func TestScanAgreesWithAMapAndAViewKeepsItsSnapshot(t *testing.T) {
	t.Parallel()
	r, random := newRig(t), rand.New(rand.NewPCG(1, 2))
	model := map[string]string{}
	pairsOf := func(prefix string) (pairs []string) {
		for _, key := range slices.Sorted(maps.Keys(model)) {
			if strings.HasPrefix(key, prefix) {
				pairs = append(pairs, key+"="+model[key])
			}
		}
		return pairs
	}
	prefixes := []string{"", "a", "a\x00", "a\xff", "\xff", "b1"}
	change := func(tx *mq.Tx) error {
		for range 1500 {
			key, value := fmt.Sprint(prefixes[random.IntN(len(prefixes))], random.IntN(400)), strings.Repeat("v", random.IntN(3))
			model[key] = value
			if random.IntN(3) > 0 {
				require.NoError(t, tx.Put(key, []byte(value)))
			} else {
				delete(model, key)
				require.NoError(t, tx.Delete(key))
			}
		}
		for _, prefix := range prefixes {
			require.Equal(t, pairsOf(prefix), scanned(t, tx, prefix), "%q", prefix)
		}
		return nil
	}
	for range 4 {
		before := pairsOf("")
		require.NoError(t, r.View(t.Context(), func(view *mq.Tx) error {
			require.NoError(t, r.Update(t.Context(), change))
			require.NoError(t, r.Compact(t.Context()))
			assert.Equal(t, before, scanned(t, view, ""))
			for _, pair := range before {
				key, want, _ := strings.Cut(pair, "=")
				value, err := view.Get(key)
				require.NoError(t, err)
				require.Equal(t, want, string(value))
			}
			return nil
		}))
		r.reopen()
		assert.Equal(t, pairsOf(""), r.storedPairs(t))
	}
}

func TestValuesAreCopiesAndScanMayWriteOrStop(t *testing.T) {
	r := newRig(t)
	require.NoError(t, r.Update(t.Context(), func(tx *mq.Tx) error {
		value := []byte("1")
		require.NoError(t, errors.Join(tx.Put("a", value), tx.Put("b", value), tx.Put("c", value)))
		got, err := tx.Get("a")
		require.NoError(t, err)
		value[0], got[0] = '!', '!'
		assert.ErrorIs(t, tx.Scan("", func(key string, value []byte) error {
			if key == "c" {
				return assert.AnError
			}
			return errors.Join(tx.Delete(key), tx.Put(key+"x", value))
		}), assert.AnError)
		return nil
	}))
	assert.Equal(t, []string{"ax=1", "bx=1", "c=1"}, r.storedPairs(t))
}

func TestATxRefusesWhatItCannotDo(t *testing.T) {
	r := newRig(t)
	m := mq.Message{Topic: "t", Body: []byte("a")}
	var ended *mq.Tx
	require.NoError(t, r.Update(t.Context(), func(tx *mq.Tx) error {
		ended = tx
		assert.ErrorIs(t, tx.Put("", nil), mq.ErrInvalid)
		assert.ErrorIs(t, tx.Put(strings.Repeat("k", 4097), nil), mq.ErrTooLarge)
		assert.ErrorIs(t, tx.Put("k", make([]byte, 4<<20+1)), mq.ErrTooLarge)
		assert.ErrorIs(t, newRig(t).p.SendTx(tx, m), mq.ErrInvalid)
		return tx.Put(strings.Repeat("k", 4096), make([]byte, 4<<20))
	}))
	_, err := ended.Get("k")
	for _, err := range []error{err, ended.Put("k", nil), ended.Scan("", nil), r.p.SendTx(ended, m)} {
		assert.ErrorIs(t, err, mq.ErrClosed)
	}
	require.NoError(t, r.View(t.Context(), func(tx *mq.Tx) error {
		for _, err := range []error{tx.Put("k", nil), tx.Delete("k"), r.p.SendTx(tx, m)} {
			assert.ErrorIs(t, err, mq.ErrInvalid)
		}
		return nil
	}))
}

func TestAnUpdatesFunctionMaySendAndClose(t *testing.T) {
	r := newRig(t)
	err := r.Update(t.Context(), func(tx *mq.Tx) error {
		r.sendText("t", "outside")
		return errors.Join(tx.Put("key", nil), r.Close())
	})
	assert.ErrorIs(t, err, mq.ErrClosed)
	r.open()
	assert.Equal(t, []string{"outside"}, r.bodies("t"))
	assert.Empty(t, r.storedPairs(t))
}

func TestAnUpdateThatOutlivesItsHandlerDecidesTheAttempt(t *testing.T) {
	for _, handlerErr := range []error{nil, assert.AnError} {
		for _, updateErr := range []error{nil, assert.AnError} {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				r.sendText("t", "a")
				var attempts []int
				startConsume(t.Context(), r.worker(mq.ConsumerOptions{}), func(ctx context.Context, d *mq.Delivery) error {
					attempts = append(attempts, d.Attempt)
					if d.Attempt > 1 {
						return nil
					}
					claimed := make(chan struct{})
					go func() {
						_ = r.Update(ctx, func(tx *mq.Tx) error {
							assert.NoError(t, d.AckTx(tx))
							close(claimed)
							time.Sleep(time.Second)
							return updateErr
						})
					}()
					<-claimed
					return handlerErr
				})
				time.Sleep(12 * time.Second)
				synctest.Wait()
				if updateErr == nil {
					require.Equal(t, []int{1}, attempts)
				} else {
					require.Equal(t, []int{1, 2}, attempts)
				}
				require.Equal(t, mq.GroupStats{Group: "g", Topic: "t", Consumers: 1}, r.work()[0])
			})
		}
	}
}
