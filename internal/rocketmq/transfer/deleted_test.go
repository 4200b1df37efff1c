package transfer_test

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/rocketmq/commitlog"
	"github.com/mq/mq/internal/rocketmq/transfer"
	"github.com/mq/mq/mqtest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTopicsThatARealBrokerDeletedStayDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := mqtest.New(t)
		n := mustImport(t, b, popStore)
		assert.Zero(t, n.Delays+n.Halves)
		assert.Equal(t, map[string]int{"jobs": 2, "big_jobs": 1, "anew": 2, "%RETRY%night_shift": 1}, queuesOf(t, b))
		require.NoError(t, b.Log().Commit("g", "anew", 0, 0))
		assert.Equal(t, []string{"new-0", "new-1"}, left(t, b, "g", "anew", 0))

		everything := mqtest.New(t)
		mustImport(t, everything, filepath.Join(popStore, "commitlog"))
		assert.Contains(t, queuesOf(t, everything), "gone")
	})
}

func TestWhatGoesWithAnUnlistedTopic(t *testing.T) {
	const topics = `{"dataVersion":{"timestamp":1000000000500},"topicConfigTable":{"%RETRY%g":{"perm":6},"%DLQ%g":{"perm":6},"cluster":{"perm":7}}}`
	since := func(r mq.RawRecord) mq.RawRecord { // It was stored after topics.json was written.
		r.StoreTimestamp += 1000
		return r
	}
	old, half, retry := record("t", "old"), halfRecord("h"), record("%RETRY%g", "r", "RETRY_TOPIC", "t")
	checked := half
	checked.SetProperty("TRANSACTION_CHECK_TIMES", "1")
	waiting := record(scheduleTopic, "d", "REAL_TOPIC", "t", "REAL_QID", "0", "DELAY", "1")
	fired := waiting
	fired.Topic = "t"

	for name, c := range map[string]struct {
		log     []mq.RawRecord
		offsets string
		want    []string
	}{
		"messages, delays and halves":   {log: []mq.RawRecord{old, waiting, half}},
		"a delay that fired since":      {log: []mq.RawRecord{waiting, since(fired)}},
		"a half checked since":          {log: []mq.RawRecord{half, since(checked)}},
		"a half committed since":        {log: []mq.RawRecord{half, since(committed(half))}},
		"a finished retry":              {log: []mq.RawRecord{old, retry}, offsets: `"%RETRY%g@g":{0:1}`},
		"not an awaited retry":          {log: []mq.RawRecord{old, retry}, offsets: `"%RETRY%g@g":{0:0}`, want: []string{"%RETRY%g/0 r"}},
		"not a retry from elsewhere":    {log: []mq.RawRecord{retry}, want: []string{"%RETRY%g/0 r"}},
		"not a dead letter":             {log: []mq.RawRecord{old, record("%DLQ%g", "x", "RETRY_TOPIC", "t")}, want: []string{"%DLQ%g/0 x"}},
		"not a topic made since":        {log: []mq.RawRecord{since(record("t", "d"))}, want: []string{"t/0 d"}},
		"not a topic made anew since":   {log: []mq.RawRecord{old, since(record("t", "new"))}, want: []string{"t/0 new"}},
		"not a template or light queue": {log: []mq.RawRecord{record("cluster", "a"), record("%LMQ%q", "b")}, want: []string{"cluster/0 a", "%LMQ%q/0 b"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := mqtest.New(t)
				for _, log := range [][]mq.RawRecord{c.log[:len(c.log)-1], c.log} {
					mustImport(t, b, storeOf(t, logOf(t, log...), "topics.json", topics, "consumerOffset.json", `{"offsetTable":{`+c.offsets+`}}`))
				}
				assert.Equal(t, c.want, placed(kept(t, b)))
				if c.want == nil {
					assert.NotContains(t, queuesOf(t, b), "t")
				}
			})
		})
	}
}

func TestATopicMadeAnewHasOnlyItsNewMessages(t *testing.T) {
	var log []byte
	for _, m := range []struct {
		id     string
		queue  int32
		offset int64
	}{
		{"old", 1, 0}, {"old", 0, 0}, {"old", 1, 1}, // Queue 1 gets no new message.
		{"x", 2, 0}, {"a", 0, 0}, {"b", 0, 1}, // Queue 2 had no old one.
	} {
		r := record("t", m.id)
		r.QueueID, r.QueueOffset, r.CommitLogOffset = m.queue, m.offset, int64(len(log))
		var err error
		log, err = r.AppendBinary(log)
		require.NoError(t, err)
	}
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "00000000000000000000"), log, 0o600))
	b := mqtest.New(t)
	n := mustImport(t, b, storeOf(t, dir, "topics.json", `{"topicConfigTable":{"t":{"perm":6,"readQueueNums":3}}}`,
		"consumerOffset.json", `{"offsetTable":{"t@g":{0:1}}}`))
	assert.EqualValues(t, 3, n.Deleted)
	assert.Equal(t, []string{"t/2 x", "t/0 a", "t/0 b"}, placed(kept(t, b)))
	assert.Equal(t, "b", leftOfG(t, b))
}

func TestAnExportListsEveryTopicOfItsLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, dir := mqtest.New(t), t.TempDir()
		mustImport(t, b, realStores+"4.9.8")
		mustImport(t, b, logOf(t, halfRecord("open"), record("TRANS_CHECK_MAX_TIME_TOPIC", "given up")))
		to := transfer.Destination{Log: filepath.Join(dir, "commitlog"), FileSize: 1 << 20, Config: filepath.Join(dir, "config")}
		_, err := transfer.Export(t.Context(), b, to, new(observer))
		require.NoError(t, err)

		config, problems := commitlog.ReadConfig(to.Config)
		require.Empty(t, problems)
		assert.Equal(t, 1, config.Queues[opTopic], "the broker writes there when a half ends")
		for _, r := range recordsOf(t, dir) {
			assert.Less(t, int(r.QueueID), config.Queues[r.Topic], r.Topic)
		}
		assertImportsToTheSame(t, b, dir)
	})
}
