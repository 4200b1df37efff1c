package suite_test

import (
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/testhook"
)

func expiring(body string, after time.Duration) mq.Message {
	return mq.Message{Topic: "t", Body: []byte(body), OrderKey: "k", ExpireAt: time.Now().Add(after)}
}

func lasting(body string) mq.Message {
	return mq.Message{Topic: "t", Body: []byte(body), OrderKey: "k"}
}

// requireExpired checks the counts of the topic "t" and the group "g".
func (r *rig) requireExpired(expired, ready int64) {
	r.t.Helper()
	synctest.Wait()
	stats := r.stats()
	for _, topic := range stats.Topics {
		if topic.Name == "t" {
			require.Equal(r.t, expired, topic.Expired, "expired in the topic")
			require.Zero(r.t, topic.Dropped)
		}
	}
	g := stats.Groups[0]
	require.Equal(r.t, [2]int64{expired, ready}, [2]int64{g.Expired, g.Ready}, "expired and ready in the group")
}

var ordered = mq.ConsumerOptions{Ordered: true, Backoff: []time.Duration{24 * time.Hour}, AckTimeout: 24 * time.Hour}

func TestAMessageExpiresWhereverItWaits(t *testing.T) {
	for name, place := range map[string]func(*rig, *mq.Consumer){
		"ready": func(r *rig, _ *mq.Consumer) { r.send(expiring("old", time.Hour)) },
		"read ahead": func(r *rig, c *mq.Consumer) {
			r.sendText("t", "first")
			r.send(expiring("old", time.Hour))
			require.NoError(r.t, r.expect(c, "first", 1).Ack())
		},
		"released": func(r *rig, c *mq.Consumer) {
			r.send(expiring("old", time.Hour))
			require.NoError(r.t, r.expect(c, "old", 1).Release())
		},
		"retrying": func(r *rig, c *mq.Consumer) {
			r.send(expiring("old", time.Hour))
			require.NoError(r.t, r.expect(c, "old", 1).Nack(nil))
		},
		"delayed": func(r *rig, _ *mq.Consumer) {
			m := expiring("old", time.Hour)
			m.Delay = time.Minute
			r.send(m)
		},
		"expired already": func(r *rig, _ *mq.Consumer) { r.send(expiring("old", -time.Hour)) },
	} {
		for _, closed := range []bool{false, true} {
			for _, retention := range []time.Duration{0, -1} {
				t.Run(fmt.Sprint(name, closed, retention), func(t *testing.T) {
					inBubble(t, mq.Options{Retention: retention}, func(t *testing.T, r *rig) {
						c := r.worker(ordered)
						place(r, c)
						r.send(lasting("next"))
						if closed {
							require.NoError(t, r.Close())
						}
						time.Sleep(time.Hour)
						if closed {
							r.open()
							c = r.worker(ordered)
						}
						r.requireExpired(1, 1)
						assert.NotContains(t, r.bodies("t"), "old")
						assert.Equal(t, []string{"next"}, r.ackReady(c))
						r.reopen()
						r.requireExpired(1, 0)
						assert.Empty(t, collect(t, r.Pending(t.Context(), "g")))
					})
				})
			}
		}
	}
}

func TestAMessageIsDeliveredUpToItsExpiry(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c, m := r.worker(ordered), expiring("just in time", time.Hour)
		r.send(m)
		time.Sleep(time.Hour - time.Millisecond)
		d := r.expect(c, "just in time", 1)
		assert.True(t, d.ExpireAt.Equal(m.ExpireAt))
		require.NoError(t, d.Ack())
		time.Sleep(time.Minute)
		r.requireExpired(0, 0)
		require.NoError(t, r.Seek(t.Context(), "g", "t", mq.Earliest))
		assert.Nil(t, r.poll(c))
		r.requireExpired(0, 0)
	})
}

func TestParkedMessagesExpireOutOfTurn(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(ordered)
		var want []string
		r.sendMany(1500, func(i int, m *mq.Message) {
			m.OrderKey = "k"
			if i%3 == 0 {
				want = append(want, string(m.Body))
			} else {
				m.ExpireAt = time.Now().Add(time.Hour - time.Duration(i)*time.Second)
			}
		})
		head := r.expect(c, "0", 1)
		require.Nil(t, r.poll(c))
		time.Sleep(time.Hour)
		r.requireExpired(1000, 499)
		require.NoError(t, head.Ack())
		r.reopen()
		r.send(lasting("last"))
		assert.Equal(t, append(want[1:], "last"), r.ackReady(r.worker(ordered)))
	})
}

func TestAHandlerMayFinishAnExpiredMessage(t *testing.T) {
	for expired, answer := range []func(*mq.Delivery) error{(*mq.Delivery).Ack, func(d *mq.Delivery) error { return d.Nack(nil) }} {
		inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
			c := r.worker(ordered)
			r.send(expiring("slow", time.Minute))
			r.send(lasting("next"))
			d := r.expect(c, "slow", 1)
			time.Sleep(2 * time.Minute)
			require.NoError(t, r.Compact(t.Context()))
			require.NoError(t, r.Verify(t.Context()))
			require.Nil(t, r.poll(c), "its key is held while its handler runs")
			require.NoError(t, answer(d))
			time.Sleep(2 * time.Second)
			r.requireExpired(int64(expired), 1)
			r.expect(c, "next", 1)
		})
	}
}

func TestEachExpiryIsCountedOnceWhoeverMeetsIt(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		const n = 6000
		r.worker(mq.ConsumerOptions{})
		r.worker(mq.ConsumerOptions{Group: "idle"})
		r.sendMany(n, func(i int, m *mq.Message) {
			if i%100 != 0 {
				m.ExpireAt = time.Now().Add(time.Hour - time.Duration(i)*time.Millisecond)
			}
		})
		require.NoError(t, r.Close())
		time.Sleep(time.Hour)
		r.open()
		assert.Len(t, r.ackReady(r.worker(mq.ConsumerOptions{})), n/100)
		r.reopen()
		r.requireExpired(n-n/100, 0)
		stats := r.stats()
		assert.Equal(t, [2]int64{n - n/100, n / 100}, [2]int64{stats.Groups[1].Expired, stats.Groups[1].Ready})
		assert.EqualValues(t, n/100, stats.Topics[0].Messages)
	})
}

func TestExpiryHoldsWhileNothingCanBeStored(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(ordered)
		r.worker(mq.ConsumerOptions{Group: "idle"})
		r.send(expiring("old", time.Minute))
		r.send(lasting("next"))
		full := time.Now().Add(2 * time.Minute)
		require.NoError(t, wrapCommits(r.Broker, func(commit func() error) error {
			if time.Now().Before(full) {
				return syscall.ENOSPC
			}
			return commit()
		}))
		time.Sleep(90 * time.Second)
		records, err := r.Log().Read("t", r.expect(c, "next", 1).QueueID, 0, 10)
		require.NoError(t, err)
		assert.Equal(t, []string{"next"}, rawBodies(records))
		time.Sleep(time.Minute)
		r.requireExpired(1, 0)
		assert.EqualValues(t, 1, r.stats().Groups[1].Expired)
	})
}

func TestReadersOfAClosedStoreGetNothingExpired(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.send(expiring("old", time.Minute))
		r.send(lasting("next"))
		require.NoError(t, r.Close())
		time.Sleep(time.Minute)
		reader := openReadOnly(t, r.path)
		assert.Equal(t, []string{"next"}, reader.ackReady(reader.consumer(mq.ConsumerOptions{Topic: "t", Broadcast: true})))
		require.NoError(t, reader.Close())
	})
}

func TestExpiryGivesRoomBackWithoutAConsumer(t *testing.T) {
	skipIfShort(t)
	for name, prepare := range map[string]func(*rig){
		"no group":   func(*rig) {},
		"idle group": func(r *rig) { require.NoError(r.t, r.worker(mq.ConsumerOptions{}).Close()) },
		"history first": func(r *rig) {
			r.send(lasting("first"))
			require.NoError(r.t, r.receive(r.worker(mq.ConsumerOptions{})).Ack())
		},
		"offsets": func(r *rig) {
			r.send(expiring("first", time.Minute))
			require.NoError(r.t, r.Log().Commit("g", "t", 0, 0))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{MaxBytes: 512 << 10}, func(t *testing.T, r *rig) {
				prepare(r)
				for round := range 60 { // Their rows alone would fill the store.
					r.sendMany(500, func(_ int, m *mq.Message) { m.ExpireAt = time.Now().Add(time.Minute) })
					require.Zero(t, r.stats().OnewayLost, "round %d", round)
					time.Sleep(time.Minute)
					synctest.Wait()
				}
				assert.GreaterOrEqual(t, r.stats().Topics[0].Expired, int64(60*500))
			})
		})
	}
}

func TestExpiryGivesRoomBackBehindAMessageThatStays(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 1 << 20}, func(t *testing.T, r *rig) {
		r.worker(mq.ConsumerOptions{})
		r.send(lasting("stays"))
		message := func(i int) mq.Message {
			return mq.Message{Topic: "t", Body: noiseFor(strconv.Itoa(i), 3000), ExpireAt: time.Now().Add(time.Hour)}
		}
		first := r.fillUp(message)
		time.Sleep(time.Hour)
		r.requireExpired(int64(first), 1)
		assert.Greater(t, r.fillUp(message), first*8/10)
	})
}

func TestExpiryFreesAUniqueKey(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		m := expiring("old", time.Minute)
		m.UniqueKey = "key"
		r.send(m)
		time.Sleep(time.Minute - time.Millisecond)
		require.True(t, r.send(reminder("key", 0)).Duplicate)
		time.Sleep(time.Millisecond)
		require.False(t, r.send(reminder("key", 0)).Duplicate)
	})
}

func TestRedriveLeavesALetterThatIsPastItsExpireAt(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{MaxAttempts: 1})
		old := r.send(expiring("old", time.Hour))
		r.send(expiring("good", time.Hour+time.Minute))
		r.send(expiring("soon", time.Hour+time.Minute))
		for _, body := range []string{"old", "good", "soon"} {
			require.NoError(t, r.expect(c, body, 1).Nack(errors.New("failed")))
		}
		time.Sleep(time.Hour)
		letters := collect(t, r.DeadLetters(t.Context(), "g"))
		require.Len(t, letters, 3)
		r.requireExpired(0, 0)

		n, err := r.RedriveAt(t.Context(), "g", letters[0].CommitLogOffset)
		assert.Zero(t, n)
		require.ErrorIs(t, err, mq.ErrInvalid)
		n, err = r.Redrive(t.Context(), "g", nil)
		assert.Equal(t, 2, n)
		require.ErrorContains(t, err, "ExpireAt")
		require.ErrorContains(t, err, old.ID)
		assert.Equal(t, []string{"old"}, r.bodies("%DLQ%g"))

		require.NoError(t, r.expect(c, "good", 1).Ack())
		time.Sleep(time.Minute)
		assert.Nil(t, r.poll(c), "a redriven letter expires like any message")
		assert.EqualValues(t, 1, r.stats().Groups[0].Expired)
		n, err = r.Discard(t.Context(), "g", nil)
		require.NoError(t, err)
		assert.Equal(t, 1, n)
	})
}

func TestMaxAgeDoesNotCountWhatHasExpired(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		require.NoError(t, r.CreateTopic(t.Context(), "t", mq.TopicOptions{MaxAge: time.Hour}))
		r.worker(mq.ConsumerOptions{})
		r.send(lasting("a"))
		r.send(expiring("b", time.Minute))
		r.send(lasting("c"))
		time.Sleep(2 * time.Hour)
		stats := r.stats()
		assert.Equal(t, [3]int64{2, 1, 0}, [3]int64{stats.Topics[0].Dropped, stats.Topics[0].Expired, stats.Topics[0].Messages})
		assert.Equal(t, [3]int64{2, 1, 0}, [3]int64{stats.Groups[0].Dropped, stats.Groups[0].Expired, stats.Groups[0].Ready})
	})
}

func TestASalvagedStoreKeepsItsTimesAndKeys(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.worker(mq.ConsumerOptions{})
		for _, m := range []mq.Message{lasting("a"), expiring("gone", time.Minute), expiring("b", time.Hour), reminder("c", 2*time.Hour)} {
			r.send(m)
		}
		time.Sleep(2 * time.Minute)
		require.NoError(t, r.Pause(t.Context(), "g"))
		s, lost := salvaged(t, r.fileImage())
		require.Empty(t, lost)
		require.NoError(t, s.Verify(t.Context()))
		assert.Equal(t, []string{"a", "b"}, s.bodies("t"))
		assert.Equal(t, []string{"c"}, s.scheduled("t"))
		assert.Equal(t, [2]int64{2, 1}, [2]int64{s.stats().Groups[0].Ready, s.stats().Groups[0].Expired})
		assert.True(t, s.stats().Groups[0].Paused)
	})
}

func TestAnExpiredMessageHoldsNoKeyWhenTheClockIsSetBack(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.worker(mq.ConsumerOptions{})
		r.send(lasting("first"))
		m := expiring("old", time.Minute)
		m.UniqueKey = "key"
		r.send(m)
		time.Sleep(2 * time.Minute)
		r.requireExpired(1, 1)
		testhook.Of(r.Broker).StepClock(-time.Hour)
		assert.False(t, r.send(reminder("key", 0)).Duplicate)
	})
}

func TestATopicCountsWhatAConsumerPassesBeforeItIsRemoved(t *testing.T) {
	inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
		const n = 8000
		r.noJournal = true // Every commit then prunes.
		r.reopen()
		c := r.worker(mq.ConsumerOptions{})
		r.sendMany(n, func(_ int, m *mq.Message) { m.ExpireAt = time.Now().Add(time.Hour) })
		r.send(lasting("last"))
		require.NoError(t, wrapCommits(r.Broker, func(commit func() error) error {
			time.Sleep(time.Millisecond)
			return commit()
		}))
		time.Sleep(time.Hour)
		require.NoError(t, r.receive(c).Ack())
		for range 5 {
			r.send(mq.Message{Topic: "u", Body: noiseBody(200 << 10)})
		}
		time.Sleep(time.Minute)
		r.requireExpired(n, 0)
	})
}

func TestTheKeysOfExpiredMessagesGoBehindAMessageThatStays(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 1 << 20}, func(t *testing.T, r *rig) {
		r.send(lasting("stays"))
		for round := range 30 { // Their keys alone would fill the store.
			r.sendMany(300, func(i int, m *mq.Message) {
				m.UniqueKey, m.ExpireAt = fmt.Sprint(round, "/", i), time.Now().Add(time.Minute)
			})
			require.Zero(t, r.stats().OnewayLost, "round %d", round)
			time.Sleep(2 * time.Minute)
		}
	})
}

func TestExpiryFreesAnOrderKeyOfABroadcast(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		opts := ordered
		opts.Topic, opts.Broadcast = "t", true
		c := r.consumer(opts)
		r.send(expiring("old", time.Minute))
		r.send(lasting("next"))
		require.NoError(t, r.expect(c, "old", 1).Nack(nil))
		time.Sleep(time.Minute)
		r.expect(c, "next", 1)
	})
}

func TestExpiryOfWhatAClientHasConsumedLeavesItsBacklog(t *testing.T) {
	inBubble(t, mq.Options{Queues: 2}, func(t *testing.T, r *rig) {
		r.sendMany(20, func(i int, m *mq.Message) {
			queue := int32(i % 2)
			m.Queue = &queue
			if queue == 1 {
				m.ExpireAt = time.Now().Add(time.Minute)
			}
		})
		require.NoError(t, errors.Join(r.Log().Commit("g", "t", 0, 0), r.Log().Commit("g", "t", 1, 7)))
		time.Sleep(2 * time.Minute)
		r.requireExpired(3, 10)
	})
}

func TestExpiredRetriesAreNotReady(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{MaxAttempts: 1})
		r.send(lasting("stays"))
		r.send(expiring("old", time.Minute))
		for range 2 {
			require.NoError(t, r.receive(c).Nack(nil))
		}
		require.NoError(t, errorOnly(r.Redrive(t.Context(), "g", nil)))
		time.Sleep(2 * time.Minute)
		g := r.stats().Groups[0]
		assert.Equal(t, [2]int64{1, 1}, [2]int64{g.Ready, g.Expired})
	})
}

func TestOldestAgeIsNotThatOfAnExpiredMessage(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{})
		r.send(lasting("first"))
		r.send(expiring("old", time.Minute))
		time.Sleep(time.Hour)
		r.send(lasting("last"))
		require.NoError(t, r.expect(c, "first", 1).Ack())
		time.Sleep(time.Minute)
		assert.Equal(t, time.Minute, r.stats().Groups[0].OldestAge)
	})
}

func TestLargeMessagesExpireAFewToACommit(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.worker(mq.ConsumerOptions{})
		body, at := noiseBody(1<<20), time.Now().Add(time.Hour)
		r.p = r.producer(mq.ProducerOptions{Compression: mq.NoCompression})
		r.sendMany(16, func(_ int, m *mq.Message) { m.Body, m.ExpireAt = body, at })
		var commits atomic.Int32
		require.NoError(t, wrapCommits(r.Broker, func(commit func() error) error {
			commits.Add(1)
			return commit()
		}))
		time.Sleep(time.Hour)
		r.requireExpired(16, 0)
		assert.GreaterOrEqual(t, commits.Load(), int32(4), "each is read and checked on the writer")
	})
}

func TestExpiredMessagesMisleadNeitherAtNorOldestAge(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c, start := r.worker(mq.ConsumerOptions{}), time.Now()
		for i := range 20 {
			m := mq.Message{Topic: "t", Body: []byte(strconv.Itoa(i))}
			if i%2 == 1 {
				m.ExpireAt = start.Add(time.Minute)
			}
			r.send(m)
			time.Sleep(time.Second)
		}
		time.Sleep(time.Hour)
		require.NoError(t, r.Compact(t.Context()))
		for i := 0; i < 20; i += 2 {
			sent := start.Add(time.Duration(i) * time.Second)
			require.Equal(t, strconv.Itoa(i), string(collect(t, r.Messages(t.Context(), "t", mq.At(sent)))[0].Body))
			require.Equal(t, time.Since(sent), r.stats().Groups[0].OldestAge)
			require.NoError(t, r.expect(c, strconv.Itoa(i), 1).Ack())
			r.reopen()
			c = r.worker(mq.ConsumerOptions{})
		}
	})
}
