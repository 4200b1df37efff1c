package suite_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/testhook"
)

func (r *rig) requireWithinQuota() {
	r.t.Helper()
	size := r.sizeOnDisk()
	if size > r.opts.MaxBytes+quotaOverhead(r.opts.MaxBytes) {
		require.FailNow(r.t, "the file is past its quota", "by %s: %+v", inMiB(size-r.opts.MaxBytes), r.stats().Room)
	}
}

// sendAll sends messages for any topics in one commit.
func (r *rig) sendAll(p *mq.Producer, messages []mq.Message) error {
	return r.Update(context.Background(), func(tx *mq.Tx) error {
		for _, m := range messages {
			if err := p.SendTx(tx, m); err != nil {
				return err
			}
		}
		return nil
	})
}

// fillUntilFull sends messages, some to a commit, until they are refused, and returns how many were stored.
func (r *rig) fillUntilFull(perCommit int, message func(n int) mq.Message) (sent int) {
	r.t.Helper()
	p, batch := r.plainProducer(), make([]mq.Message, perCommit)
	for ; ; sent += perCommit {
		for i := range batch {
			batch[i] = message(sent + i)
		}
		if err := r.sendAll(p, batch); err != nil {
			require.ErrorIs(r.t, err, mq.ErrFull)
			return sent
		}
	}
}

// fillWithOthers takes what room is left.
func (r *rig) fillWithOthers() {
	r.fillUntilFull(10, func(int) mq.Message { return mq.Message{Topic: "other", Body: bulkNoise[:2000]} })
}

func (r *rig) put(key string, value []byte) error {
	return r.Update(context.Background(), func(tx *mq.Tx) error { return tx.Put(key, value) })
}

func TestFileLevelsOffWhateverTheTraffic(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	manyKeys := numerals(200)
	for name, shape := range map[string]struct {
		topics, mebibytes int
		message           func(n int, random *rand.Rand) mq.Message
	}{
		"200 topics": {200, scaled(160, 2048), func(n int, random *rand.Rand) mq.Message {
			return numbered("", n, 1+random.IntN(2000))
		}},
		"dedup keys": {1, scaled(8, 256), func(n int, _ *rand.Rand) mq.Message {
			return mq.Message{Body: []byte{1}, DedupKey: fmt.Sprint(n)}
		}},
		"200 keys each": {1, scaled(12, 256), func(int, *rand.Rand) mq.Message {
			return mq.Message{Body: []byte{1}, Keys: manyKeys}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{Retention: -1, DedupWindow: time.Second}, func(t *testing.T, r *rig) {
				var consumers []*mq.Consumer
				for _, topic := range numerals(shape.topics) {
					consumers = append(consumers, r.worker(mq.ConsumerOptions{Topic: topic}))
				}
				p, random, batch := r.plainProducer(), rand.New(rand.NewPCG(1, 1)), make([]mq.Message, 1000)
				for n, sent := 0, 0; sent < shape.mebibytes<<20; time.Sleep(200 * time.Millisecond) {
					for i := range batch {
						batch[i] = shape.message(n, random)
						batch[i].Topic = fmt.Sprint(n % shape.topics)
						n, sent = n+1, sent+len(batch[i].Body)+4*len(batch[i].Keys)+140
					}
					require.NoError(t, r.sendAll(p, batch))
					for _, c := range consumers {
						for range len(batch) / shape.topics {
							require.NoError(t, r.receive(c).Ack())
						}
					}
				}
				room := r.stats().Room
				t.Logf("file %s after %d MiB: %+v", inMiB(r.sizeOnDisk()), shape.mebibytes, room)
				remembered := room.History * 4 / 3 // The ends of the last ten minutes, in leaves that are three quarters full.
				require.Less(t, r.sizeOnDisk()-remembered, int64(32<<20))
				require.Less(t, room.DedupKeys, int64(2<<20))
				time.Sleep(15 * time.Minute)
				require.Less(t, r.stats().Room.History, int64(64<<10))
			})
		})
	}
}

// Small commits must not use up the free pages that the next large one needs.
func TestFileLevelsOffWithRareLargeCommits(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	pass := func(r *rig, count, size int) {
		c := r.worker(mq.ConsumerOptions{})
		defer c.Close()
		require.NoError(r.t, r.sendAll(r.plainProducer(), slices.Repeat([]mq.Message{numbered("t", 0, size)}, count)))
		for range count {
			require.NoError(r.t, r.receive(c).Ack())
		}
	}
	putEach := func(r *rig, keys []string, suffix string, value []byte) {
		require.NoError(r.t, r.Update(context.Background(), func(tx *mq.Tx) (err error) {
			for _, key := range keys {
				err = errors.Join(err, tx.Put(key+suffix, value))
			}
			return err
		}))
	}
	for name, large := range map[string]func(r *rig, round int){
		"in bytes": func(r *rig, _ int) { pass(r, 5, 1000_000) },
		"in pages that few bytes rewrite": func(r *rig, round int) {
			keys := numerals(5000)
			if round == 0 { // Each key gets a page of its own.
				for some := range slices.Chunk(keys, 100) {
					putEach(r, some, " a", make([]byte, 1900))
					putEach(r, some, " b", make([]byte, 1900))
				}
			}
			putEach(r, keys, " c", []byte{byte(round)})
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
				const settling, rounds = 5, 12
				var settled int64
				for round := range rounds {
					r.reopen()
					for range 100 {
						pass(r, 1, 200_000)
					}
					large(r, round)
					if round == settling {
						settled = r.sizeOnDisk()
					}
				}
				require.LessOrEqual(t, r.sizeOnDisk(), settled+settled/8, "it may grow by one step at most")
			})
		})
	}
}

func TestRetriesOfAFullStoreStayWithinTheQuota(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	for name, test := range map[string]struct {
		groups int
		cause  error
	}{
		"one group":    {1, errors.New("later")},
		"three groups": {3, errors.New("later")},
		"long errors":  {1, errors.New(strings.Repeat("later ", 200))},
		"dead letters": {1, mq.Permanent(errors.New(strings.Repeat("never ", 200)))},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{MaxBytes: int64(scaled(6, 64)) << 20}, func(t *testing.T, r *rig) {
				join := func(group string) *mq.Consumer {
					return r.worker(mq.ConsumerOptions{Group: group, Backoff: []time.Duration{time.Hour}})
				}
				var consumers []*mq.Consumer
				for _, group := range numerals(test.groups) {
					consumers = append(consumers, join(group))
				}
				full := r.sendBatchesUntilFull("t", 49, 0)
				for _, c := range consumers {
					require.Len(t, r.answerAll(c, func(d *mq.Delivery) error { return d.Nack(test.cause) }), full)
				}
				t.Logf("%d messages, file %s", full, inMiB(r.sizeOnDisk()))
				r.requireWithinQuota()

				r.opts.DropOldest = true
				r.reopen()
				r.sendNumbered("other", 0, 1, 49)
				dropped := int64(0)
				for _, topic := range r.stats().Topics {
					dropped += topic.Dropped
				}
				// Answers may take 6% more than MaxBytes, what is dropped leaves half its size to be remembered, and drops go by 1/32.
				require.Less(t, dropped, int64(full/6), "one more send costs few messages")
				r.requireWithinQuota()
			})
		})
	}
}

// No room was reserved for these groups, so each takes new messages only as its retries end.
func TestGroupsThatJoinAFullStoreStayWithinTheQuota(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	inBubble(t, mq.Options{MaxBytes: 4 << 20}, func(t *testing.T, r *rig) {
		full := r.sendBatchesUntilFull("t", 49, 0)
		var consumers []*mq.Consumer
		for _, group := range numerals(4) {
			consumers = append(consumers, r.worker(mq.ConsumerOptions{Group: group, Backoff: []time.Duration{time.Hour}}))
		}
		acked := 0
		for round := 0; acked < full*len(consumers); round++ {
			require.Less(t, round, 50, "the groups are stuck")
			for _, c := range consumers {
				r.answerAll(c, func(d *mq.Delivery) error {
					if d.Attempt == 1 {
						return d.Nack(errors.New("later"))
					}
					acked++
					return d.Ack()
				})
			}
			r.requireWithinQuota()
			time.Sleep(time.Hour)
		}
	})
}

func TestCopiesAmongMessagesThatStayKeepTheQuota(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	inBubble(t, mq.Options{MaxBytes: 24 << 20}, func(t *testing.T, r *rig) {
		r.fillUntilFull(50, func(n int) mq.Message {
			m := numbered("t", n, 3000)
			if n%5 == 0 { // Too little of each chunk dies for the sweeper's usual rule.
				m.Delay = time.Hour
			}
			return m
		})
		time.Sleep(2 * time.Hour)
		require.Zero(t, r.countsOf("t").Delayed)
		r.requireWithinQuota()
	})
}

func TestDedupKeysStayWithinTheQuota(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	inBubble(t, mq.Options{MaxBytes: 8 << 20, Retention: -1}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{})
		for round := range 6 {
			sent := r.fillUntilFull(500, func(n int) mq.Message {
				return mq.Message{Topic: "t", Body: []byte{1}, DedupKey: fmt.Sprint(round, "-", n)}
			})
			require.Len(t, r.ackAll(c), sent)
			r.requireWithinQuota()
			time.Sleep(3 * time.Minute)
		}
	})
}

func TestKeyIndexStaysWithinTheQuota(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	inBubble(t, mq.Options{MaxBytes: 8 << 20, DropOldest: true}, func(t *testing.T, r *rig) {
		keys := numerals(100)
		for n := 0; n < 12_000; n += 20 {
			batch := make([]mq.Message, 20)
			for i := range batch {
				batch[i] = mq.Message{Topic: "t", Body: []byte{1}, Keys: keys}
			}
			require.NoError(t, r.sendAll(r.p, batch))
			r.requireWithinQuota()
			if n%1000 == 0 {
				require.Len(t, collect(t, r.Lookup(t.Context(), "t", keys[n/1000])), int(r.countsOf("t").Messages))
			}
		}
		require.Greater(t, r.countsOf("t").Messages, int64(2000), "a message and its keys take 2 KB")
	})
}

// bbolt reuses no page that a reader might still see.
func TestBusyReadersDoNotTakeTheFilePastTheQuota(t *testing.T) {
	skipIfShort(t)
	for name, read := range map[string]func(context.Context, *rig) error{
		"Messages": func(ctx context.Context, r *rig) error { return firstErrorOf(r.Messages(ctx, "t", mq.Earliest)) },
		"Verify":   func(ctx context.Context, r *rig) error { return r.Verify(ctx) },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{MaxBytes: 8 << 20, DropOldest: true}, func(t *testing.T, r *rig) {
				r.sendNumbered("t", 0, 1, 1)
				ctx, stop := context.WithCancel(t.Context())
				var readers sync.WaitGroup
				defer readers.Wait()
				defer stop()
				for range 4 {
					readers.Go(func() {
						for ctx.Err() == nil {
							if err := read(ctx, r); err != nil && ctx.Err() == nil {
								t.Error(err)
							}
						}
					})
				}
				for n := range scaled(60, 2000) {
					r.sendNumbered("t", n, n+1, 500_000)
					r.requireWithinQuota()
				}
			})
		})
	}
}

func TestARedriveOfAFullStoreStaysWithinTheQuota(t *testing.T) {
	skipIfShort(t)
	inBubble(t, mq.Options{MaxBytes: 2 << 20}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{})
		full := r.sendUntilFull("t", 0, 3000)
		r.answerAll(c, func(d *mq.Delivery) error { return d.Nack(mq.Permanent(nil)) })
		n, err := r.Redrive(t.Context(), "g", nil)
		require.NoError(t, err)
		require.Equal(t, full, n)
		r.requireWithinQuota()
		require.Equal(t, numbersBetween(0, full), r.ackAll(c))
	})
}

// Only a file that is synced grows ahead of its pages.
func TestALargeCommitDoesNotGrowTheFileAheadPastTheQuota(t *testing.T) {
	skipIfShort(t)
	r := newRig(t, mq.Options{MaxBytes: 32 << 20})
	send := func(count int) {
		var batch []mq.Message
		for n := range count {
			batch = append(batch, numbered("t", n, 500_000))
		}
		require.NoError(t, r.sendAll(r.plainProducer(), batch))
	}
	send(55)
	send(9)
	require.Less(t, r.sizeOnDisk(), r.opts.MaxBytes+1<<20)
}

func TestNewTopicsStayWithinTheQuota(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 256 << 10, Queues: 1024}, func(t *testing.T, r *rig) {
		var batch []mq.Message
		for _, topic := range numerals(700) {
			batch = append(batch, numbered(topic, 0, 1))
		}
		r.sendText("t", "a")
		require.ErrorIs(t, r.sendAll(r.p, batch), mq.ErrTooLarge)

		var err error
		for n := 0; err == nil; n++ {
			err = r.CreateTopic(t.Context(), fmt.Sprint(n), mq.TopicOptions{})
			r.requireWithinQuota()
		}
		require.ErrorIs(t, err, mq.ErrFull)
		require.NoError(t, r.CreateTopic(t.Context(), "t", mq.TopicOptions{MaxAge: time.Hour}), "it exists")
		require.Equal(t, []string{"a"}, r.ackReady(r.worker(mq.ConsumerOptions{})))
	})
}

// A copy that followed the end of the log would gather all that is sent and dropped meanwhile.
func TestCompactBesideTrafficStaysWithinTheQuota(t *testing.T) {
	skipIfShort(t)
	inBubble(t, mq.Options{MaxBytes: 4 << 20, DropOldest: true}, func(t *testing.T, r *rig) {
		r.sendNumbered("t", 0, 200, 20_000)
		steps := 0
		require.NoError(t, r.Compact(mq.WithProgress(t.Context(), func(int64, int64) {
			steps++
			if steps <= 8 {
				r.sendNumbered("t", 0, 50, 20_000)
			}
		})))
		r.requireWithinQuota()
	})
}

func TestAnAckPaysForAnUpdateWithItsStoredSize(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 1 << 20}, func(t *testing.T, r *rig) {
		c, body := r.worker(mq.ConsumerOptions{}), bytes.Repeat([]byte("a"), 100_000)
		for range 100 {
			r.send(mq.Message{Topic: "t", Body: body})
		}
		var err error
		for n := 0; err == nil; n++ {
			d := r.receive(c)
			err = r.Update(t.Context(), func(tx *mq.Tx) error { return errors.Join(d.AckTx(tx), tx.Put(fmt.Sprint(n), d.Body)) })
			r.requireWithinQuota()
		}
		require.ErrorIs(t, err, mq.ErrFull)
	})
}

func TestAnAckThatFreesNothingPaysForLittle(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 4 << 20}, func(t *testing.T, r *rig) {
		c, away := r.worker(mq.ConsumerOptions{}), r.worker(mq.ConsumerOptions{Group: "away"})
		r.sendBatchesUntilFull("t", 10_000, 0)
		var d *mq.Delivery
		keep := func(tx *mq.Tx) error { return errors.Join(d.AckTx(tx), tx.Put(fmt.Sprint(d.Flag), d.Body[:9000])) }
		var err error
		for err == nil {
			d = r.receive(c)
			err = r.Update(t.Context(), keep)
			r.requireWithinQuota()
		}
		require.ErrorIs(t, err, mq.ErrFull)
		require.ErrorContains(t, err, `group "away" is furthest behind`)
		r.ackAll(away)
		require.NoError(t, r.Update(t.Context(), keep))
	})
}

func TestAGroupThatIsAwayFromManyTopicsCostsLittle(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 4 << 20}, func(t *testing.T, r *rig) {
		topics := numerals(30)
		c := r.consumer(mq.ConsumerOptions{Group: "g", Topics: topics})
		r.consumer(mq.ConsumerOptions{Group: "away", Topics: topics})
		r.fillUntilFull(1, func(n int) mq.Message { return numbered(topics[n%len(topics)], n, 100_000) })
		for d := r.poll(c); d != nil; d = r.poll(c) {
			err := r.Update(t.Context(), func(tx *mq.Tx) error { return errors.Join(d.AckTx(tx), tx.Put(d.ID, d.Body[:90_000])) })
			require.True(t, err == nil || errors.Is(err, mq.ErrFull), err)
			r.requireWithinQuota()
		}
	})
}

// drainByPipelines has some groups turn each message of "t" into a smaller one of "out".
func drainByPipelines(r *rig, groups, in, out int) {
	t, p := r.t, r.plainProducer()
	var consumers []*mq.Consumer
	for _, group := range numerals(groups) {
		consumers = append(consumers, r.worker(mq.ConsumerOptions{Group: group, MaxAttempts: 2}))
	}
	full := r.sendUntilFull("t", 0, in)
	r.sendUntilFull("filler", 0, out)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	for _, c := range consumers {
		startConsume(ctx, c, func(ctx context.Context, d *mq.Delivery) error {
			return r.Update(ctx, func(tx *mq.Tx) error {
				return errors.Join(d.AckTx(tx), p.SendTx(tx, numbered("out", int(d.Flag), out)))
			})
		})
	}
	time.Sleep(time.Hour)
	for _, g := range r.work() {
		require.Equal(t, mq.GroupStats{Group: g.Group, Topic: "t", Consumers: 1}, g)
	}
	require.EqualValues(t, groups*full, r.countsOf("out").Messages)
}

func TestAPipelineDrainsAFullStore(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ maxBytes, groups, in, out int }{
		{256 << 10, 1, 1000, 10}, {1 << 20, 1, 1000, 990}, {1 << 20, 3, 5000, 1000}, {4 << 20, 3, 400_000, 100_000},
		{256 << 10, 2, 600, 100}, {1 << 20, 5, 20_000, 3000},
	} {
		t.Run(fmt.Sprint(test), func(t *testing.T) {
			if test.groups*test.maxBytes/test.in > 500 {
				skipIfShort(t)
			}
			inBubble(t, mq.Options{MaxBytes: int64(test.maxBytes)}, func(_ *testing.T, r *rig) {
				drainByPipelines(r, test.groups, test.in, test.out)
				r.requireWithinQuota()
			})
		})
	}
}

func TestErrFullCostsAPipelineNoAttempts(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 256 << 10}, func(t *testing.T, r *rig) {
		c, p := r.worker(mq.ConsumerOptions{MaxAttempts: 2}), r.plainProducer()
		r.sendNumbered("t", 0, 5, 10)
		r.sendUntilFull("filler", 0, 1000)
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		startConsume(ctx, c, func(ctx context.Context, d *mq.Delivery) error {
			return r.Update(ctx, func(tx *mq.Tx) error { return errors.Join(d.AckTx(tx), p.SendTx(tx, numbered("out", 0, 20_000))) })
		})
		time.Sleep(time.Minute)
		require.Zero(t, r.stats().Groups[0].Dead)
		require.NoError(t, r.DeleteTopic(t.Context(), "filler"))
		time.Sleep(time.Minute)
		require.EqualValues(t, 5, r.countsOf("out").Messages)
	})
}

func TestAKeyCanBeReplacedAtTheQuota(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 1 << 20}, func(t *testing.T, r *rig) {
		require.NoError(t, r.put("state", bulkNoise[:10_000]))
		r.sendUntilFull("t", 0, 1000)
		for n := range 200 {
			require.NoError(t, r.put("state", bulkNoise[n:][:10_000]))
		}
		require.ErrorIs(t, r.put("state", bulkNoise[:100_000]), mq.ErrFull)
		r.requireWithinQuota()
	})
}

func TestValuesOfEverySizeComeBackWhole(t *testing.T) {
	r, want := newRig(t), map[string][]byte{}
	check := func(b *mq.Broker) {
		found := map[string][]byte{}
		require.NoError(t, b.View(t.Context(), func(tx *mq.Tx) error {
			return tx.Scan("", func(key string, value []byte) error {
				got, err := tx.Get(key)
				require.Equal(t, value, got)
				found[key] = value
				return err
			})
		}))
		require.Equal(t, want, found)
	}
	sizes := []int{0, 1, 1999, 2000, 2001, 4000, 4001, 70_000, 900_000}
	for shift := range 3 { // Each key shrinks or grows.
		for i := range sizes {
			key := fmt.Sprint(i)
			want[key] = bulkNoise[i:][:sizes[(i+4*shift)%len(sizes)]]
			require.NoError(t, r.put(key, want[key]))
		}
		check(r.Broker)
	}
	require.NoError(t, r.Compact(t.Context()))
	require.NoError(t, r.Close())
	report, err := mq.Salvage(t.Context(), r.path, r.path+".new")
	require.NoError(t, err)
	require.Empty(t, report.Lost)
	r.path += ".new"
	r.open()
	check(r.Broker)

	require.NoError(t, r.Update(t.Context(), func(tx *mq.Tx) error {
		return tx.Scan("", func(key string, _ []byte) error { return tx.Delete(key) })
	}))
	require.Zero(t, r.stats().Room.Keys)
}

func TestStatsAndErrFullSayWhereTheRoomWent(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 4 << 20}, func(t *testing.T, r *rig) {
		quick, slow := r.worker(mq.ConsumerOptions{Group: "quick"}), r.worker(mq.ConsumerOptions{Group: "slow"})
		r.sendNumbered("t", 0, 10, 50_000)
		r.ackAll(slow)
		r.sendNumbered("t", 10, 40, 10_000)
		r.ackAll(quick)
		r.send(mq.Message{Topic: "later", Body: bulkNoise[:200_000], Delay: time.Hour})
		require.NoError(t, r.put("key", bulkNoise[:400_000]))
		r.sendMany(1000, func(n int, m *mq.Message) { m.Topic, m.DedupKey = "once", fmt.Sprint(n) })
		r.send(numbered("doomed", 0, 100_000))
		require.NoError(t, r.receive(r.worker(mq.ConsumerOptions{Topic: "doomed"})).Nack(mq.Permanent(nil)))
		require.NoError(t, r.Flush(t.Context()))

		for _, next := range []func(){r.reopen, func() { require.NoError(t, r.Compact(t.Context())) }, func() {}} {
			stats := r.stats()
			room := stats.Room
			require.InEpsilon(t, 300_000+1000*160, room.Unconsumed, 0.03)
			require.InEpsilon(t, 600_000, room.History, 0.03)
			require.InEpsilon(t, 100_000, room.DeadLetters, 0.03)
			require.InEpsilon(t, 200_000, room.Delayed, 0.03)
			require.InEpsilon(t, 400_000, room.Keys, 0.03)
			require.InEpsilon(t, 1000*145, room.DedupKeys, 0.1)
			require.EqualValues(t, (30+1000+1)*192, room.Reserved)
			require.Equal(t, stats.UsedBytes, room.Unconsumed+room.History+room.DeadLetters+room.Delayed+room.Keys+room.DedupKeys+room.Other)
			require.Equal(t, "slow t", room.SlowestGroup+" "+room.SlowestTopic)
			next()
		}

		_, err := r.plainProducer().Send(t.Context(), mq.Message{Topic: "t", Body: make([]byte, 3900<<10)})
		require.ErrorIs(t, err, mq.ErrFull)
		require.Regexp(t, `unconsumed messages 4\d{5}, dead letters 1\d{5}, consumed history 6\d{5}, delays 2\d{5}, dedup keys 1\d{5}, `+
			`the application's keys 4\d{5}, .*group "slow" is furthest behind, on topic "t"`, err.Error())

		time.Sleep(30 * time.Minute)
		require.Zero(t, r.stats().Room.DedupKeys, "they go in an idle store too")
	})
}

// This is the formula under "Sizing" in docs/operations.md.
func TestSizingFormula(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	for _, size := range []int{10, 1 << 10, 2100, 4100, 70_000} {
		for _, perCommit := range []int{1, 50} {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				count := min(scaled(12, 200)<<20/(size+170), scaled(8000, 200_000)) / perCommit * perCommit
				p, batch := r.plainProducer(), make([]mq.Message, perCommit)
				for n := 0; n < count; n += perCommit {
					for i := range batch {
						batch[i] = numbered("orders", n+i, size)
					}
					require.NoError(t, errorOnly(p.SendBatch(t.Context(), batch)))
				}
				r.reopen()
				formula := int64(count * (size + 170))
				t.Logf("%d bytes, %d to a commit: %.2f of the formula", size, perCommit, float64(r.stats().UsedBytes)/float64(formula))
				require.InEpsilon(t, formula, r.stats().UsedBytes, 0.1)
				require.Less(t, r.sizeOnDisk(), formula+formula/10+4<<20)
			})
		}
	}
}

func TestAMostlyFreeFileShrinksIfAskedTo(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	for _, shrink := range []bool{false, true} {
		inBubble(t, mq.Options{Retention: time.Hour, Shrink: shrink}, func(t *testing.T, r *rig) {
			r.sendNumbered("kept", 0, 10, 100_000)
			r.sendNumbered("t", 0, 400, 100_000)
			require.Len(t, r.ackAll(r.worker(mq.ConsumerOptions{})), 400)
			time.Sleep(59 * time.Minute)
			require.Len(t, r.keptNumbers("t"), 400, "history is not free")
			time.Sleep(5 * time.Minute)
			require.Equal(t, shrink, r.sizeOnDisk() < 2<<20, inMiB(r.sizeOnDisk()))
			require.Equal(t, numbersBetween(0, 10), r.keptNumbers("kept"))
		})
	}
}

func TestShrinkingHoldsUpNeitherSendsNorClose(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	inBubble(t, mq.Options{Retention: -1, Shrink: true}, func(t *testing.T, r *rig) {
		copying, resume := make(chan struct{}, 100), make(chan struct{})
		require.NoError(t, testhook.Of(r.Broker).SetDisk(testhook.Disk{CopyCommit: func(commit func() error) error {
			copying <- struct{}{}
			<-resume
			return commit()
		}}))
		r.sendNumbered("t", 0, 400, 100_000)
		r.ackAll(r.worker(mq.ConsumerOptions{}))
		<-copying
		r.sendNumbered("kept", 0, 10, 1000)

		closed := make(chan error)
		go func() { closed <- r.Close() }()
		synctest.Wait()
		close(resume)
		require.NoError(t, <-closed)
		require.Greater(t, r.sizeOnDisk(), int64(32<<20), "Close has not waited for the whole copy")
		r.open()
		time.Sleep(5 * time.Minute)
		require.Less(t, r.sizeOnDisk(), int64(1<<20), "the next Open does it")
		require.Equal(t, numbersBetween(0, 10), r.keptNumbers("kept"))
	})
}

// The limit stands for that of a 32-bit program, or for the room on a disk under Windows.
func TestAFileThatCannotGrowIsFullAndDrains(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		const limit = 8 << 20
		require.NoError(t, testhook.Of(r.Broker).SetDisk(testhook.Disk{MaxFile: limit}))
		exerciseFullStore(r, 50_000)
		require.LessOrEqual(t, r.sizeOnDisk(), int64(limit))
	})
}

func TestA32BitStoreIsFullBelow2GB(t *testing.T) {
	if ^uint(0)>>32 != 0 || !*longRun {
		t.Skip("needs GOARCH=386 and -long")
	}
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{})
		for range 2 {
			full := r.fillUntilFull(4, func(n int) mq.Message { return numbered("t", n, 500_000) })
			t.Logf("full at %s", inMiB(r.sizeOnDisk()))
			require.Greater(t, full, 3500)
			require.Len(t, r.ackAll(c), full)
		}
	})
}
