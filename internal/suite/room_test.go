package suite_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func entryFor(m mq.Message) mq.Entry {
	e := mq.Entry{RawRecord: mq.RawRecord{Topic: m.Topic, QueueID: -1, Flag: m.Flag, Body: m.Body}, DedupKey: m.DedupKey}
	if m.Queue != nil {
		e.QueueID = *m.Queue
	}
	return e
}

// waysToStore has each path by which a message reaches the log. All wait for the outcome.
func (r *rig) waysToStore() map[string]func(mq.Message) error {
	ctx, log := r.t.Context(), r.Log()
	p := r.producer(mq.ProducerOptions{Group: "p", Compression: mq.NoCompression})
	outcome := make(chan error, 1)
	awaitUnless := func(refusal error) error {
		if refusal != nil {
			return refusal
		}
		return <-outcome
	}
	return map[string]func(mq.Message) error{
		"Send":      func(m mq.Message) error { return errorOnly(p.Send(ctx, m)) },
		"SendBatch": func(m mq.Message) error { return errorOnly(p.SendBatch(ctx, []mq.Message{m})) },
		"SendAsync": func(m mq.Message) error {
			return awaitUnless(p.SendAsync(ctx, m, func(_ mq.SendResult, err error) { outcome <- err }))
		},
		"Send with a delay": func(m mq.Message) error {
			m.Delay = time.Hour
			return errorOnly(p.Send(ctx, m))
		},
		"SendTx":            func(m mq.Message) error { return r.Update(ctx, func(tx *mq.Tx) error { return p.SendTx(tx, m) }) },
		"SendInTransaction": func(m mq.Message) error { return errorOnly(p.SendInTransaction(ctx, m, answering(true, nil))) },
		"Append":            func(m mq.Message) error { return errorOnly(log.Append(ctx, entryFor(m))) },
		"AppendAsync": func(m mq.Message) error {
			return awaitUnless(log.AppendAsync(ctx, []mq.Entry{entryFor(m)}, func(_ []mq.SendResult, err error) { outcome <- err }))
		},
		"AppendTx": func(m mq.Message) error {
			return r.Update(ctx, func(tx *mq.Tx) error { return log.AppendTx(tx, entryFor(m)) })
		},
	}
}

// withEvictableMessages runs a test on a store that has the messages 0 to 100, and
// that would give some up to take the last one again: once as history, and once
// by DropOldest.
func withEvictableMessages(t *testing.T, test func(t *testing.T, r *rig, big mq.Message)) {
	for _, drop := range []bool{false, true} {
		t.Run(fmt.Sprint("DropOldest ", drop), func(t *testing.T) {
			inBubble(t, mq.Options{MaxBytes: 1 << 20, DropOldest: drop}, func(t *testing.T, r *rig) {
				c, big := r.worker(mq.ConsumerOptions{}), numbered("t", 100, 400<<10)
				big.DedupKey = "big"
				r.sendNumbered("t", 0, 100, 3000)
				r.send(big)
				if !drop {
					require.Len(t, r.ackAll(c), 101)
				}
				test(t, r, big)
				big.DedupKey = ""
				r.send(big)
				require.NotContains(t, r.keptNumbers("t"), 0, "a send that is stored does cost messages")
			})
		})
	}
}

func TestARepeatAtTheQuotaDeletesNothing(t *testing.T) {
	withEvictableMessages(t, func(t *testing.T, r *rig, big mq.Message) {
		for name, store := range r.waysToStore() {
			require.NoError(t, store(big), name)
			require.Equal(t, numbersBetween(0, 101), r.keptNumbers("t"), name)
		}
	})
}

func TestABatchAtTheQuotaNeedsRoomOnlyForWhatIsNew(t *testing.T) {
	withEvictableMessages(t, func(t *testing.T, r *rig, big mq.Message) {
		_, err := r.p.SendBatch(t.Context(), []mq.Message{big, numbered("t", 101, 10)})
		require.NoError(t, err)
		repeated := numbered("t", 102, 100<<10)
		repeated.DedupKey = "repeated"
		_, err = r.p.SendBatch(t.Context(), []mq.Message{repeated, repeated, repeated, repeated, repeated})
		require.NoError(t, err)
		require.Equal(t, numbersBetween(0, 103), r.keptNumbers("t"))
	})
}

func TestARefusalAtTheQuotaDeletesNothing(t *testing.T) {
	withEvictableMessages(t, func(t *testing.T, r *rig, _ mq.Message) {
		fresh := numbered("t", 101, 400<<10)
		astray, astrayInNewTopic := fresh, fresh
		astray.Queue, astrayInNewTopic.Queue, astrayInNewTopic.Topic = queueNumber(4), queueNumber(4), "new"
		for name, store := range r.waysToStore() {
			require.ErrorIs(t, store(astray), mq.ErrInvalid, name)
			require.ErrorIs(t, store(astrayInNewTopic), mq.ErrInvalid, name)
			require.ErrorIs(t, store(numbered("t", 101, 1000<<10)), mq.ErrTooLarge, name)
			require.Equal(t, numbersBetween(0, 101), r.keptNumbers("t"), name)
		}
		require.ErrorIs(t, errorOnly(r.Log().Append(t.Context(), entryFor(fresh), logEntry(4, "astray"))), mq.ErrInvalid)
		require.ErrorIs(t, r.Update(t.Context(), func(tx *mq.Tx) error {
			require.NoError(t, r.p.SendTx(tx, fresh))
			return assert.AnError
		}), assert.AnError)

		resume := r.stallWriter()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, errorOnly(r.p.Send(ctx, fresh)), context.DeadlineExceeded)
		resume()
		require.NoError(t, r.Flush(t.Context()))

		require.Equal(t, numbersBetween(0, 101), r.keptNumbers("t"))
		require.ErrorIs(t, errorOnly(r.Log().Queues("new")), mq.ErrNotFound)
	})
}

func TestErrFullCostsNoHistoryAndLeavesNoTopic(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 1 << 20}, func(t *testing.T, r *rig) {
		r.sendNumbered("t", 0, 60, 3000)
		require.Len(t, r.ackAll(r.worker(mq.ConsumerOptions{})), 60)
		r.sendNumbered("unread", 0, 200, 3000)
		for name, store := range r.waysToStore() {
			require.ErrorIs(t, store(numbered("new", 0, 500<<10)), mq.ErrFull, name)
			require.Equal(t, numbersBetween(0, 60), r.keptNumbers("t"), name)
			require.ErrorIs(t, errorOnly(r.Log().Queues("new")), mq.ErrNotFound, name)
		}
		require.ErrorIs(t, r.Update(t.Context(), func(tx *mq.Tx) error { return tx.Put("k", make([]byte, 500<<10)) }), mq.ErrFull)
		require.Equal(t, numbersBetween(0, 60), r.keptNumbers("t"))
	})
}

// Sizes shrink until one is stored, so the last refusal is of one that nearly fits.
func TestASendThatNearlyFitsCostsNoHistory(t *testing.T) {
	skipIfShort(t)
	for _, shape := range []struct{ size, historyRun, unreadRun int }{
		{3000, 100, 100}, {3000, 1, 1}, {3000, 7, 3}, {100, 1, 1}, {100, 300, 100}, {40_000, 1, 1},
	} {
		t.Run(fmt.Sprint(shape), func(t *testing.T) {
			inBubble(t, mq.Options{MaxBytes: 1 << 20}, func(t *testing.T, r *rig) {
				count := (700 << 10) / (shape.size + 200)
				r.sendMany(count, func(n int, m *mq.Message) {
					*m = numbered("t", n, shape.size)
					if n%(shape.historyRun+shape.unreadRun) >= shape.historyRun {
						m.Topic = "unread"
					}
				})
				history, p := len(r.ackAll(r.worker(mq.ConsumerOptions{}))), r.plainProducer()
				for size := 900 << 10; ; size -= 4 << 10 {
					_, err := p.Send(t.Context(), numbered("new", 0, size))
					if err == nil {
						break
					}
					require.ErrorIs(t, err, mq.ErrFull)
					require.EqualValues(t, history, r.countsOf("t").Messages, "after refusing %d bytes", size)
				}
				require.Less(t, r.countsOf("t").Messages, int64(history), "history was never of use")
				require.EqualValues(t, count-history, r.countsOf("unread").Messages)
			})
		})
	}
}

// History goes first and unread messages after it, but delays keep each chunk of the log alive.
func TestDropOldestDropsNothingForASendThatNearlyFitsBetweenDelays(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 3 << 20, DropOldest: true}, func(t *testing.T, r *rig) {
		r.sendMany(900, func(n int, m *mq.Message) {
			*m = numbered("t", n, 2100)
			if n%2 == 0 {
				m.Delay = time.Hour
			} else if n%10 == 1 {
				m.Topic = "unread"
			}
		})
		history, p := len(r.ackAll(r.worker(mq.ConsumerOptions{}))), r.plainProducer()
		for body := make([]byte, 2100<<10); ; body = body[16<<10:] {
			_, err := p.Send(t.Context(), mq.Message{Topic: "new", Body: body})
			if err == nil {
				break
			}
			require.ErrorIs(t, err, mq.ErrFull)
			require.Zero(t, r.countsOf("unread").Dropped, "after refusing %d bytes", len(body))
			require.EqualValues(t, history, r.countsOf("t").Messages, "after refusing %d bytes", len(body))
		}
	})
}

// sendLargest sends the largest message, to within 1 KiB, that is not ErrTooLarge.
func (r *rig) sendLargest() (size int, err error) {
	p := r.plainProducer()
	for size = int(r.opts.MaxBytes) - 1<<10; ; size -= 1 << 10 {
		_, err = p.Send(r.t.Context(), numbered("t", 0, size))
		if !errors.Is(err, mq.ErrTooLarge) {
			return size, err
		}
	}
}

func TestWhatIsNotTooLargeFitsAStoreThatMayGiveUpEverything(t *testing.T) {
	skipIfShort(t)
	for _, maxBytes := range []int{256 << 10, 1 << 20} {
		for _, size := range []int{20, 3000, 50_000} {
			for _, drop := range []bool{false, true} {
				t.Run(fmt.Sprintf("MaxBytes %d, bodies %d, DropOldest %t", maxBytes, size, drop), func(t *testing.T) {
					inBubble(t, mq.Options{MaxBytes: int64(maxBytes), DropOldest: drop}, func(t *testing.T, r *rig) {
						c := r.worker(mq.ConsumerOptions{})
						r.sendMany(maxBytes*2/3/(size+250), func(n int, m *mq.Message) {
							*m = numbered("t", n, size)
							m.Keys = []string{fmt.Sprint(n)}
						})
						for range 2 {
							if !drop {
								r.ackAll(c)
							}
							largest, err := r.sendLargest()
							require.NoError(t, err)
							require.Greater(t, largest, maxBytes*2/3)
						}
					})
				})
			}
		}
	}
}

func TestABodyOfMaxBytesIsTooLargeForAnEmptyStore(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 256 << 10}, func(t *testing.T, r *rig) {
		for name, store := range r.waysToStore() {
			require.ErrorIs(t, store(numbered("t", 0, 256<<10)), mq.ErrTooLarge, name)
		}
		require.ErrorIs(t, r.Update(t.Context(), func(tx *mq.Tx) error { return tx.Put("k", make([]byte, 256<<10)) }), mq.ErrTooLarge)
		require.NoError(t, errorOnly(r.sendLargest()))
	})
}

func TestDropOldestRefusesNoSizeInAnyMix(t *testing.T) {
	for _, maxBytes := range []int{256 << 10, 1 << 20} {
		inBubble(t, mq.Options{MaxBytes: int64(maxBytes), DropOldest: true}, func(t *testing.T, r *rig) {
			r.worker(mq.ConsumerOptions{})
			for _, size := range []int{1, maxBytes / 5, 100, maxBytes / 2, 5000, maxBytes * 2 / 3, 1, maxBytes / 10} {
				r.sendMany(2+maxBytes/(size+150), func(n int, m *mq.Message) { *m = numbered("t", n, size) })
				require.Zero(t, r.stats().OnewayLost, "of %d bytes, with MaxBytes %d", size, maxBytes)
			}
			require.Positive(t, r.countsOf("t").Dropped)
		})
	}
}

func TestDropOldestCountsOnTheRoomOfRetriesToo(t *testing.T) {
	for _, ordered := range []bool{false, true} {
		inBubble(t, mq.Options{MaxBytes: 2 << 20, DropOldest: true}, func(t *testing.T, r *rig) {
			r.leaveUnfinished(ordered)
			require.NoError(t, errorOnly(r.plainProducer().Send(t.Context(), mq.Message{Topic: "t", Body: make([]byte, 1900<<10)})))
			require.EqualValues(t, manyRows, r.countsOf("t").Dropped)
		})
	}
}

func TestOnewayLostCountsWhatNoCallbackWasToldOf(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 256 << 10}, func(t *testing.T, r *rig) {
		require.ErrorIs(t, r.offerMany(1000, func(n int, m *mq.Message) { *m = numbered("t", n, 1000) }), mq.ErrFull)
		lost := r.stats().OnewayLost
		require.Positive(t, lost)
		require.EqualValues(t, 1000, lost+r.countsOf("t").Messages)

		m := numbered("t", 0, 3000)
		for name, store := range r.waysToStore() {
			require.ErrorIs(t, store(m), mq.ErrFull, name)
		}
		require.NoError(t, r.Log().AppendAsync(t.Context(), []mq.Entry{entryFor(m), entryFor(m)}, nil))
		synctest.Wait()
		require.Equal(t, lost+2, r.stats().OnewayLost)
		require.ErrorContains(t, r.Flush(t.Context()), "lost: 2,")
	})
}
