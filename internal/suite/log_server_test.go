package suite_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func TestEnsureTopicCreatesATopicButChangesNone(t *testing.T) {
	r := newRig(t)
	require.NoError(t, r.CreateTopic(t.Context(), "old", mq.TopicOptions{Queues: 2, MaxAge: time.Hour}))
	for _, c := range []struct {
		topic      string
		asked, has int
	}{{"old", 8, 2}, {"old", 1, 2}, {"new", 8, 8}, {"new", 0, 8}, {"default", 0, 4}, {"%RETRY%g", 0, 1}} {
		has, err := r.Log().EnsureTopic(t.Context(), c.topic, c.asked)
		require.NoError(t, err)
		require.Equal(t, c.has, has, c)
		r.reopen()
		require.Equal(t, c.has, r.countsOf(c.topic).Queues, c)
	}
	require.Equal(t, time.Hour, r.countsOf("old").MaxAge)
	for topic, queues := range map[string]int{"bad name": 1, "negative": -1, "many": 1025, "%RETRY%h": 2} {
		require.ErrorIs(t, errorOnly(r.Log().EnsureTopic(t.Context(), topic, queues)), mq.ErrInvalid, topic)
	}
	require.Len(t, r.stats().Topics, 4)
}

func delayedEntry(body string) mq.Entry {
	e := logEntry(0, body)
	e.DeliverAt = time.Now().Add(time.Minute)
	return e
}

func TestReadCurrentFollowsADelayUntilItsMessageHasGone(t *testing.T) {
	inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
		sent := r.appendEntries(delayedEntry("later"), logEntry(0, "now"))
		requireCurrent := func(sent mq.SendResult, topic, body string) {
			t.Helper()
			current, err := r.Log().ReadCurrent(sent.CommitLogOffset)
			require.NoError(t, err)
			require.Equal(t, []string{topic, body}, []string{current.Topic, string(current.Body)})
		}
		requireCurrent(sent[0], "SCHEDULE_TOPIC_XXXX", "later")
		requireCurrent(sent[1], "t", "now")
		require.ErrorIs(t, errorOnly(r.Log().ReadCurrent(sent[0].CommitLogOffset+1)), mq.ErrNotFound)

		time.Sleep(2 * time.Minute)
		requireCurrent(sent[0], "t", "later")
		require.NoError(t, r.Compact(t.Context()))
		r.reopen()
		requireCurrent(sent[0], "t", "later")

		require.Len(t, r.ackAll(r.worker(mq.ConsumerOptions{})), 2)
		require.ErrorIs(t, errorOnly(r.Log().ReadCurrent(sent[0].CommitLogOffset)), mq.ErrNotFound)
	})
}

func TestFiredDelaysLeaveNothingOnceTheirMessagesHaveGone(t *testing.T) {
	for name, finish := range map[string]func(*rig){
		"acked":         func(r *rig) { r.ackAll(r.worker(mq.ConsumerOptions{})) },
		"topic deleted": func(r *rig) { require.NoError(r.t, r.DeleteTopic(r.t.Context(), "t")) },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
				empty := r.stats().UsedBytes
				r.appendEntries(slices.Repeat([]mq.Entry{delayedEntry("x")}, 3000)...)
				time.Sleep(2 * time.Minute)
				finish(r)
				require.NoError(t, r.Compact(t.Context()))
				require.Less(t, r.stats().UsedBytes, empty+32<<10)
			})
		})
	}
}

func TestSendBackWithSetsPropertiesOfTheCopyOnly(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c, original := r.worker(mq.ConsumerOptions{}), map[string]string{"kept": "1", "changed": "1", "removed": "1"}
		offset := r.send(mq.Message{Topic: "t", Body: []byte("a"), Properties: original}).CommitLogOffset
		require.NoError(t, r.expect(c, "a", 1).Ack())

		changes, want := map[string]string{"changed": "2", "removed": "", "added": "2"}, map[string]string{"kept": "1", "changed": "2", "added": "2"}
		require.NoError(t, r.Log().SendBackWith(t.Context(), "g", offset, time.Minute, changes))
		require.Nil(t, r.poll(c))
		time.Sleep(time.Minute)
		require.Equal(t, want, r.expect(c, "a", 2).Properties)
		require.NoError(t, r.Log().SendBackWith(t.Context(), "g", offset, -1, changes))
		require.Equal(t, want, collect(t, r.DeadLetters(t.Context(), "g"))[0].Properties)
		require.Equal(t, original, r.recordsOf("t")[0].Properties)

		huge := map[string]string{"huge": strings.Repeat("x", 32<<10)}
		require.ErrorIs(t, r.Log().SendBackWith(t.Context(), "g", offset, 0, huge), mq.ErrTooLarge)
	})
}

func TestSendBackWithCannotMisdirectTheCopy(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{})
		offset := sendAndAck(r).CommitLogOffset
		forged := map[string]string{"REAL_TOPIC": "other", "REAL_QID": "99", "RETRY_TOPIC": "other"}
		require.NoError(t, r.Log().SendBackWith(t.Context(), "g", offset, time.Minute, forged))
		time.Sleep(time.Minute)
		retry := r.expect(c, "a", 2)
		require.NoError(t, retry.Ack())
		require.NoError(t, r.Log().SendBackWith(t.Context(), "g", retry.CommitLogOffset, 0, forged))
		r.expect(c, "a", 3)
	})
}

func TestEachCheckIsNumberedAcrossRestarts(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		var numbers []string
		decide := func(_ context.Context, half mq.Record) (bool, error) {
			numbers = append(numbers, half.System["TRANSACTION_CHECK_TIMES"])
			if len(numbers) < 4 {
				return false, assert.AnError
			}
			return true, nil
		}
		opts := mq.ProducerOptions{Group: "p", Check: decide, CheckInterval: time.Minute}
		require.ErrorIs(t, errorOnly(r.producer(opts).SendInTransaction(t.Context(), textMessage("a"), decide)), assert.AnError)
		time.Sleep((1 + 2) * time.Minute)
		synctest.Wait()
		r.reopen()
		r.producer(opts)
		time.Sleep(3 * time.Minute)
		synctest.Wait()
		require.Equal(t, []string{"", "1", "2", "3"}, numbers)
		require.Equal(t, []string{"a"}, r.bodies("t"))
	})
}

func TestTheShardingKeyOfNewerClientsIsAnOrderKey(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		sharded := func(body string) mq.Message {
			return mq.Message{Topic: "t", Body: []byte(body), Properties: map[string]string{"__SHARDINGKEY": "a"}}
		}
		appended, overruled := logEntry(-1, "a2"), sharded("b1")
		appended.SetProperty("__SHARDINGKEY", "a")
		overruled.OrderKey = "b"
		r.sendKeyed("a1")
		r.appendEntries(appended)
		r.send(sharded("a3"))
		r.send(overruled)
		records := r.recordsOf("t")
		for _, record := range records[:3] {
			require.Equal(t, "a", record.OrderKey)
			require.Equal(t, records[0].QueueID, record.QueueID)
		}

		c := r.worker(mq.ConsumerOptions{Ordered: true})
		first := r.expect(c, "a1", 1)
		require.Equal(t, []string{"b1"}, r.ackReady(c))
		require.NoError(t, first.Ack())
		second := r.expect(c, "a2", 1)
		require.Nil(t, r.poll(c))
		require.NoError(t, second.Ack())
		r.expect(c, "a3", 1)
	})
}
