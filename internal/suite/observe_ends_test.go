package suite_test

import (
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/testhook"
)

// endings returns how each of some messages has ended for a group, by its body.
func (r *rig) endings(group string, records []mq.Record) map[string]string {
	r.t.Helper()
	endings := map[string]string{}
	for _, record := range records {
		reason, err := testhook.Of(r.Broker).Ending(group, record.Topic, *offsetOfRecord(record))
		require.NoError(r.t, err)
		endings[string(record.Body)] = reason
	}
	return endings
}

// endInEveryWay leaves messages whose bodies say how they have ended for the group "g".
func (r *rig) endInEveryWay() ([]mq.Record, mq.EndStats) {
	t, ctx := r.t, r.t.Context()
	r.sendText("t", "skipped")
	c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t", Start: mq.Latest, Tags: []string{"wanted"}})
	r.sendText("t", "filtered")
	for _, body := range []string{"acked", "dead", "discarded", "abandoned"} {
		r.send(mq.Message{Topic: "t", Tag: "wanted", Body: []byte(body)})
	}
	r.send(mq.Message{Topic: "t", Tag: "wanted", Body: []byte("expired"), ExpireAt: time.Now().Add(time.Second)})
	records := collect(t, r.Messages(ctx, "t", mq.Earliest))
	require.NoError(t, r.Update(ctx, r.receive(c).AckTx))
	require.NoError(t, r.receive(c).Nack(mq.Permanent(nil)))
	require.NoError(t, r.receive(c).Nack(mq.Permanent(nil)))
	require.NoError(t, r.Abandon(ctx, "g", r.receive(c).ID))
	_, err := r.Discard(ctx, "g", func(l mq.DeadLetter) bool { return string(l.Body) == "discarded" })
	require.NoError(t, err)
	time.Sleep(2 * time.Second)
	return records, mq.EndStats{Skipped: 1, Filtered: 1, Acked: 1, Dead: 2, Discarded: 1, Abandoned: 1, Expired: 1}
}

func TestEndsOutlastReopeningAndCompacting(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		records, counts := r.endInEveryWay()
		compact := func() {
			require.NoError(t, r.Compact(t.Context()))
			records = records[:len(records)-1] // The expired one has gone, with its note.
		}
		for _, step := range []func(){func() {}, r.reopen, compact} {
			step()
			require.Equal(t, counts, r.stats().Groups[0].Ended)
			for body, reason := range r.endings("g", records) {
				require.Equal(t, body, reason)
			}
		}
	})
}

func TestSalvageKeepsTheCountsAndCallsNoMessageAcked(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		records, counts := r.endInEveryWay()
		require.NoError(t, r.Close())
		salvaged := filepath.Join(t.TempDir(), "salvaged")
		_, err := mq.Salvage(t.Context(), r.path, salvaged)
		require.NoError(t, err)
		r.path = salvaged
		r.open()
		require.Equal(t, counts, r.stats().Groups[0].Ended)
		for body, reason := range r.endings("g", records[:len(records)-1]) {
			require.Equal(t, "ended", reason, body)
		}
	})
}

func TestNotesGoWithTheirRecords(t *testing.T) {
	inBubble(t, mq.Options{Retention: time.Hour}, func(t *testing.T, r *rig) {
		const n = 3000
		c := r.worker(mq.ConsumerOptions{})
		r.sendMany(n, func(_ int, m *mq.Message) { m.ExpireAt = time.Now().Add(time.Second) })
		time.Sleep(time.Minute)
		require.Nil(t, r.poll(c))
		require.Equal(t, mq.EndStats{Expired: n}, r.stats().Groups[0].Ended)
		require.Greater(t, r.stats().Room.History, int64(n*20))
		time.Sleep(2 * time.Hour)
		require.NoError(t, r.Compact(t.Context()))
		require.Zero(t, r.stats().Room.History)
	})
}

func TestAStartInTheFutureSkipsWhatComesBefore(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{Start: mq.At(time.Now().Add(time.Hour))})
		for _, body := range []string{"first", "second"} {
			r.sendText("t", body)
			require.Nil(t, r.poll(c))
		}
		time.Sleep(2 * time.Hour)
		r.sendText("t", "third")
		r.ackReady(c)
		r.reopen()
		require.Equal(t, mq.EndStats{Skipped: 2, Acked: 1}, r.stats().Groups[0].Ended)
		want := map[string]string{"first": "skipped", "second": "skipped", "third": "acked"}
		require.Equal(t, want, r.endings("g", collect(t, r.Messages(t.Context(), "t", mq.Earliest))))
	})
}

func TestADroppedRetryCountsForItsOwnTopicAlone(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.consumer(mq.ConsumerOptions{Group: "g", Topics: []string{"a", "b"}})
		r.sendText("a", "letter")
		require.NoError(t, r.receive(c).Nack(mq.Permanent(nil)))
		_, err := r.Redrive(t.Context(), "g", nil)
		require.NoError(t, err)
		require.NoError(t, r.CreateTopic(t.Context(), "%RETRY%g", mq.TopicOptions{MaxAge: time.Second}))
		time.Sleep(time.Minute)
		synctest.Wait()
		groups := r.stats().Groups
		require.Equal(t, []mq.EndStats{{Dead: 1, Dropped: 1}, {}}, []mq.EndStats{groups[0].Ended, groups[1].Ended})
	})
}
