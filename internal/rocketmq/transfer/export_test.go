package transfer_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/rocketmq/transfer"
	"github.com/mq/mq/mqtest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func mustExport(t *testing.T, b *mq.Broker) (string, transfer.Exported) {
	var o observer
	dir := t.TempDir()
	n, err := transfer.Export(t.Context(), b, transfer.Destination{Log: dir, FileSize: 16 << 10}, &o)
	require.NoError(t, err)
	require.Empty(t, o.problems)
	return dir, n
}

func waitingLast(records []mq.RawRecord) []mq.RawRecord {
	waiting := slices.DeleteFunc(slices.Clone(records), func(r mq.RawRecord) bool { return !isSystem(r) })
	return append(slices.DeleteFunc(records, isSystem), waiting...)
}

func assertImportsToTheSame(t *testing.T, b *mq.Broker, dir string) {
	again := mqtest.New(t)
	mustImport(t, again, dir)
	assert.Equal(t, described(t, waitingLast(kept(t, b))), described(t, kept(t, again)))
}

func TestExportOfARealLogImportsToTheSame(t *testing.T) {
	eachRealLog(t, func(t *testing.T, source string) {
		b := mqtest.New(t)
		mustImport(t, b, source)
		dir, _ := mustExport(t, b)
		assertImportsToTheSame(t, b, dir)
		assert.Subset(t, described(t, recordsOf(t, source)), described(t, recordsOf(t, dir)), "each record is as the broker wrote it")
	})
}

func TestExportOfAStoreInUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, ctx := mqtest.New(t, mq.Options{Retention: -1}), t.Context()
		p, err := b.NewProducer(mq.ProducerOptions{Group: "shop"})
		require.NoError(t, err)
		send := func(m mq.Message) {
			m.Topic = "t"
			_, err := p.Send(ctx, m)
			require.NoError(t, err)
		}
		transact := func(commit bool, err error) {
			_, got := p.SendInTransaction(ctx, mq.Message{Topic: "t", Body: []byte("tx")}, func(context.Context, mq.Record) (bool, error) { return commit, err })
			require.ErrorIs(t, got, err)
		}
		for i := range 200 {
			send(mq.Message{Body: fmt.Appendf(nil, "%d", i), Tag: "a", Keys: []string{"k"}, OrderKey: fmt.Sprint(i % 7), Properties: map[string]string{"p": "1"}})
		}
		send(mq.Message{Body: bytes.Repeat([]byte("compressed"), 1000)})
		time.Sleep(time.Microsecond) // Due times are rounded up.
		for _, delay := range []time.Duration{time.Second, time.Hour, 45 * time.Second, 30 * 24 * time.Hour} {
			send(mq.Message{Body: []byte("delayed"), Delay: delay})
		}
		transact(true, nil)
		transact(false, nil)
		transact(false, errors.New("not known"))
		c, err := b.NewConsumer(mq.ConsumerOptions{Group: "g", Topic: "t"})
		require.NoError(t, err)
		batch, err := c.ReceiveBatch(ctx, 10)
		require.NoError(t, err)
		require.NoError(t, batch[0].Nack(mq.Permanent(errors.New("bad"))))
		for _, d := range batch[1:] {
			require.NoError(t, d.Ack())
		}
		time.Sleep(2 * time.Second)

		dir, n := mustExport(t, b)
		// 200 plain, 1 compressed, 1 fired, 1 committed and 1 dead letter, less the 10 consumed.
		assert.Equal(t, transfer.Exported{Messages: 194, Delays: 3, Halves: 1, Groups: 1, Early: 1, Files: 3}, n)
		assertImportsToTheSame(t, b, dir)

		next, levels := map[string]int64{}, []string{}
		for _, r := range recordsOf(t, dir) {
			queue := fmt.Sprint(r.Topic, r.QueueID)
			require.Equal(t, next[queue], r.QueueOffset, "a broker expects no gap in a queue")
			next[queue]++
			if r.Topic == scheduleTopic {
				levels = append(levels, fmt.Sprintf("level %s in queue %d", r.Property("DELAY"), r.QueueID))
			}
		}
		assert.Equal(t, []string{"level 17 in queue 16", "level 5 in queue 4", "level 18 in queue 17"}, levels)
	})
}

func TestExportKeepsTheIDOfARecordThatHasOnlyItsOffset(t *testing.T) {
	b := mqtest.New(t)
	sent, err := b.Log().Append(t.Context(), mq.Entry{RawRecord: record("gone", "x")}, mq.Entry{RawRecord: record("t", "")})
	require.NoError(t, err)
	require.NoError(t, b.DeleteTopic(t.Context(), "gone"))
	dir, _ := mustExport(t, b)
	assert.Equal(t, []string{"t/0 " + sent[1].ID}, placed(recordsOf(t, dir)))
}

func TestAFailedExportLeavesNoFile(t *testing.T) {
	b, dir := mqtest.New(t), t.TempDir()
	mustImport(t, b, realStores+"4.9.8")
	_, err := transfer.Export(t.Context(), b, transfer.Destination{Log: dir, FileSize: 1024}, new(observer))
	assert.ErrorContains(t, err, "but the file size is 1024")
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestUniqueKeysAndExpiriesOutlastAnExport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		send := func(b *mq.Broker, m mq.Message) mq.SendResult {
			p, err := b.NewProducer(mq.ProducerOptions{})
			require.NoError(t, err)
			m.Topic, m.Body = "t", []byte("x")
			result, err := p.Send(t.Context(), m)
			require.NoError(t, err)
			return result
		}
		b, again := mqtest.New(t), mqtest.New(t)
		ready := send(b, mq.Message{UniqueKey: "ready"})
		send(b, mq.Message{UniqueKey: "reminder", Delay: time.Hour})
		send(b, mq.Message{UniqueKey: "brief", ExpireAt: time.Now().Add(time.Minute)})
		dir, _ := mustExport(t, b)
		mustImport(t, again, dir)

		assert.Equal(t, ready.ID, send(again, mq.Message{UniqueKey: "ready"}).ID)
		assert.NoError(t, again.Cancel(t.Context(), "t", "reminder"))
		time.Sleep(2 * time.Minute)
		assert.Len(t, mqtest.Sent(t, again, "t"), 1)
	})
}
