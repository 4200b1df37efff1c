package suite_test

import (
	"encoding/json"
	"errors"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func TestSeekForgetsLeasesAndRetriesOfOneGroupAndSurvivesARestart(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "a")
		time.Sleep(time.Second)
		middle := mq.At(time.Now())
		r.sendText("t", "b", "c")
		r.ackReady(r.worker(mq.ConsumerOptions{Group: "other"}))
		for _, test := range []struct {
			to   mq.Position
			want []string
		}{{mq.Earliest, []string{"a", "b", "c"}}, {middle, []string{"b", "c"}}, {mq.Latest, nil}} {
			c := r.worker(mq.ConsumerOptions{})
			require.NoError(t, r.Seek(t.Context(), "g", "t", mq.Earliest))
			held := r.expect(c, "a", 1)
			require.NoError(t, r.expect(c, "b", 1).Nack(nil))
			require.NoError(t, r.Seek(t.Context(), "g", "t", test.to))
			assert.ErrorIs(t, held.Ack(), mq.ErrStale)
			r.reopen()
			assert.Equal(t, test.want, r.ackReady(r.worker(mq.ConsumerOptions{})))
		}
		assert.Empty(t, r.ackReady(r.worker(mq.ConsumerOptions{Group: "other"})))
		assert.ErrorIs(t, r.Seek(t.Context(), "unknown", "t", mq.Latest), mq.ErrNotFound)
	})
}

func TestATopicCanGainQueuesButNotLoseThem(t *testing.T) {
	r := newRig(t)
	require.NoError(t, r.CreateTopic(t.Context(), "t", mq.TopicOptions{Queues: 2}))
	r.sendText("t", "a", "b", "c")
	require.NoError(t, r.CreateTopic(t.Context(), "t", mq.TopicOptions{Queues: 8}))
	last := int32(7)
	assert.Equal(t, last, r.send(mq.Message{Topic: "t", Body: []byte("d"), Queue: &last}).QueueID)
	r.reopen()
	require.NoError(t, r.CreateTopic(t.Context(), "t", mq.TopicOptions{}))
	for name, queues := range map[string]int{"t": 4, "big": 1025, "a b": 1, "SCHEDULE_TOPIC_XXXX": 1} {
		assert.ErrorIs(t, r.CreateTopic(t.Context(), name, mq.TopicOptions{Queues: queues}), mq.ErrInvalid, name)
	}
	assert.Equal(t, []mq.TopicStats{{Name: "t", Queues: 8, Messages: 4, Total: 4}}, r.stats().Topics)
}

func TestNothingOfADeletedTopicReachesItsNamesake(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.send(mq.Message{Topic: "t", Body: []byte("redriven"), Keys: []string{"k"}, DedupKey: "d"})
		r.send(mq.Message{Topic: "t", Body: []byte("delayed"), Delay: time.Minute})
		r.leaveHalf(mq.Message{Topic: "t", Body: []byte("half")})
		c := r.worker(mq.ConsumerOptions{})
		require.NoError(t, r.receive(c).Nack(mq.Permanent(nil)))
		_, err := r.Redrive(t.Context(), "g", nil)
		require.NoError(t, err)

		require.NoError(t, r.DeleteTopic(t.Context(), "t"))
		_, err = c.Receive(t.Context())
		assert.ErrorIs(t, err, mq.ErrClosed)
		assert.ErrorIs(t, r.DeleteTopic(t.Context(), "t"), mq.ErrNotFound)
		r.send(mq.Message{Topic: "t", Body: []byte("new"), Keys: []string{"k"}, DedupKey: "d"})
		r.reopen()
		r.producer(mq.ProducerOptions{Group: "p", Check: answering(true, nil)})
		time.Sleep(time.Hour)
		assert.Equal(t, []string{"new"}, r.ackReady(r.worker(mq.ConsumerOptions{})))
		assert.Equal(t, []string{"new"}, textsOf(collect(t, r.Lookup(t.Context(), "t", "k"))))
	})
}

func TestADeletedGroupStartsAfreshAndKeepsItsDeadLetters(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "dead", "retrying")
		c := r.worker(mq.ConsumerOptions{})
		require.NoError(t, r.receive(c).Nack(mq.Permanent(nil)))
		require.NoError(t, r.receive(c).Nack(nil))
		waiting := startReceive(t.Context(), c)
		require.False(t, waiting.returned())
		require.NoError(t, r.DeleteGroup(t.Context(), "g"))
		require.True(t, waiting.returned())
		assert.ErrorIs(t, waiting.err, mq.ErrClosed)
		r.reopen()
		assert.ErrorIs(t, r.DeleteGroup(t.Context(), "g"), mq.ErrNotFound)
		assert.Len(t, collect(t, r.DeadLetters(t.Context(), "g")), 1)
		assert.Equal(t, []string{"dead", "retrying"}, r.ackReady(r.worker(mq.ConsumerOptions{})))
	})
}

func TestStatsMarshalToJSON(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		marshal := func() string {
			stats := r.stats()
			assert.Positive(t, stats.UsedBytes)
			assert.GreaterOrEqual(t, stats.FileBytes, stats.UsedBytes)
			stats.FileBytes, stats.UsedBytes, stats.Room = 0, 0, mq.RoomStats{}
			text, err := json.Marshal(stats)
			require.NoError(t, err)
			return string(text)
		}
		assert.JSONEq(t, `{"fileBytes": 0, "usedBytes": 0, "halves": 0, "damaged": 0, "topics": [], "groups": []}`, marshal())

		r.sendText("t", "acked", "dead")
		time.Sleep(time.Second)
		r.sendText("t", "retrying", "held", "held", "ready", "ready", "ready")
		r.send(mq.Message{Topic: "t", Body: []byte("delayed"), Delay: time.Hour})
		r.leaveHalf(mq.Message{Topic: "t", Body: []byte("half")})
		batch, err := r.worker(mq.ConsumerOptions{}).ReceiveBatch(t.Context(), 5)
		require.NoError(t, err)
		require.NoError(t, batch[0].Ack())
		require.NoError(t, batch[1].Nack(mq.Permanent(nil)))
		require.NoError(t, batch[2].Nack(nil))
		time.Sleep(2 * time.Second)
		assert.JSONEq(t, `{
			"fileBytes": 0, "usedBytes": 0, "halves": 1, "damaged": 0,
			"concerns": [{"kind": "dead", "group": "g", "topic": "%DLQ%g", "count": 1, "summary": "Group \"g\" has 1 dead letter.", "advice": "Redrive or discard them."}],
			"topics": [
				{"name": "%DLQ%g", "queues": 1, "maxAge": 0, "messages": 1, "total": 1, "delayed": 0, "dropped": 0},
				{"name": "t", "queues": 4, "maxAge": 0, "messages": 8, "total": 8, "delayed": 1, "dropped": 0}
			],
			"groups": [{
				"group": "g", "topic": "t", "consumers": 1, "ready": 3, "inFlight": 2, "retrying": 1,
				"dead": 1, "dropped": 0, "oldestAge": 2000000000,
				"failed": 2, "ended": {"acked": 1, "dead": 1, "abandoned": 0, "discarded": 0, "expired": 0, "dropped": 0, "filtered": 0, "skipped": 0, "damaged": 0, "replaced": 0, "aborted": 0}
			}]
		}`, marshal())
	})
}

func TestADeadLetterOutlivesWhatFollowsAtOnce(t *testing.T) {
	for name, follow := range map[string]func(*rig) error{
		"Seek":        func(r *rig) error { return r.Seek(t.Context(), "g", "t", mq.Latest) },
		"DeleteGroup": func(r *rig) error { return r.DeleteGroup(t.Context(), "g") },
		"DeleteTopic": func(r *rig) error { return r.DeleteTopic(t.Context(), "t") },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			for _, body := range numerals(10) {
				c := r.worker(mq.ConsumerOptions{Start: mq.Latest})
				r.sendText("t", body)
				require.NoError(t, r.receive(c).Nack(mq.Permanent(nil)))
				require.NoError(t, follow(r))
			}
			require.NoError(t, r.Flush(t.Context()))
			assert.Equal(t, numerals(10), r.bodies("%DLQ%g"))
		})
	}
}

func TestDeleteTopicFreesTheRoomOfItsDelaysAndHalves(t *testing.T) {
	for name, next := range map[string]func(*rig){"at once": func(*rig) {}, "after a restart": (*rig).reopen} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{MaxBytes: 1 << 20}, func(t *testing.T, r *rig) {
				r.send(mq.Message{Topic: "spared", Body: []byte("x"), Delay: time.Hour})
				r.leaveHalf(textMessage("half"))
				delays := r.sendBatchesUntilFull("t", 8000, 400*24*time.Hour)
				require.NoError(t, r.DeleteTopic(t.Context(), "t"))
				next(r)

				require.Greater(t, r.sendUntilFull("u", 0, 8000), delays*3/4)
				require.Zero(t, r.stats().Halves)
				time.Sleep(time.Hour)
				synctest.Wait()
				require.Equal(t, []string{"x"}, r.bodies("spared"))
			})
		})
	}
}

func TestAChangeThatFindsTheDiskFullChangesNothing(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "skipped")
		r.sendText("deleted", "x")
		r.worker(mq.ConsumerOptions{})
		var full atomic.Bool
		require.NoError(t, wrapCommits(r.Broker, func(commit func() error) error {
			if full.Load() {
				return syscall.ENOSPC
			}
			return commit()
		}))
		before := r.stats()
		full.Store(true)
		for _, change := range []func() error{
			func() error { return r.Seek(t.Context(), "g", "t", mq.Latest) },
			func() error { return r.DeleteTopic(t.Context(), "deleted") },
			func() error { return r.DeleteGroup(t.Context(), "g") },
			func() error { return r.Pause(t.Context(), "g") },
			func() error { return errorOnly(r.NewConsumer(mq.ConsumerOptions{Group: "new", Topic: "t"})) },
		} {
			require.ErrorIs(t, change(), mq.ErrFull)
			require.Equal(t, before.Groups, r.stats().Groups)
		}

		full.Store(false)
		r.reopen()
		r.expect(r.worker(mq.ConsumerOptions{}), "skipped", 1)
		require.Equal(t, []string{"x"}, r.bodies("deleted"))
		require.Nil(t, r.poll(r.worker(mq.ConsumerOptions{Group: "new", Start: mq.Latest})))
	})
}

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

func TestDeletingTheRetryTopicTouchesOnlyItsOwnMessages(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{})
		require.NoError(t, r.Log().SendBack(t.Context(), "g", sendAndAck(r).CommitLogOffset, 0))
		r.expect(c, "a", 2)
		r.sendText("t", "held", "committed", "acked", "failed", "committing")
		held := r.expect(c, "held", 1)
		require.NoError(t, r.Update(t.Context(), r.expect(c, "committed", 1).AckTx))
		require.NoError(t, r.expect(c, "acked", 1).Ack())
		require.NoError(t, r.expect(c, "failed", 1).Nack(nil))
		committing := r.expect(c, "committing", 1)
		require.NoError(t, r.Update(t.Context(), func(tx *mq.Tx) error {
			require.NoError(t, committing.AckTx(tx))
			return r.DeleteTopic(t.Context(), "%RETRY%g")
		}))
		require.Nil(t, r.poll(c))
		require.NoError(t, held.Ack())
		r.reopen()
		time.Sleep(time.Hour)
		c = r.worker(mq.ConsumerOptions{})
		require.NoError(t, r.expect(c, "failed", 2).Ack())
		require.Nil(t, r.poll(c))
	})
}

func TestADeadLetterKeptPastRetentionCanBeRemoved(t *testing.T) {
	for _, redrive := range []bool{false, true} {
		inBubble(t, mq.Options{Retention: time.Minute}, func(t *testing.T, r *rig) {
			c := r.worker(mq.ConsumerOptions{})
			r.sendText("t", "kept", "expired")
			for range 2 {
				require.NoError(t, r.receive(c).Nack(mq.Permanent(nil)))
			}
			audit := r.worker(mq.ConsumerOptions{Group: "audit", Topic: "%DLQ%g", Backoff: []time.Duration{2 * time.Hour}})
			require.NoError(t, r.receive(audit).Nack(nil))
			require.NoError(t, r.receive(audit).Ack())
			time.Sleep(time.Hour)
			require.Len(t, collect(t, r.DeadLetters(t.Context(), "g")), 1)

			remove, redriven := r.Discard, []string(nil)
			if redrive {
				remove, redriven = r.Redrive, []string{"kept"}
			}
			removed, err := remove(t.Context(), "g", nil)
			require.NoError(t, err)
			require.Equal(t, 1, removed)
			require.Empty(t, collect(t, r.DeadLetters(t.Context(), "g")))
			require.Equal(t, redriven, r.ackReady(c))
			time.Sleep(2 * time.Hour)
			r.ackReady(audit)
			require.Zero(t, r.stats().Damaged)
			require.Zero(t, r.countsOf("%DLQ%g").Messages)
		})
	}
}
