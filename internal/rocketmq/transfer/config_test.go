package transfer_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/rocketmq/transfer"
	"github.com/mq/mq/mqtest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// storeOf returns a broker's store directory with a copy of a log, and config files from pairs of names and texts.
func storeOf(t *testing.T, log string, files ...string) string {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(filepath.Join(dir, "commitlog"), os.DirFS(log)))
	require.NoError(t, os.Mkdir(filepath.Join(dir, "config"), 0o777))
	for i := 0; i < len(files); i += 2 {
		require.NoError(t, os.WriteFile(filepath.Join(dir, "config", files[i]), []byte(files[i+1]), 0o600))
	}
	return dir
}

func consumedTo(t *testing.T, log string, offset int) string {
	return storeOf(t, log, "consumerOffset.json", fmt.Sprintf(`{"offsetTable":{"t@g":{0:%d}}}`, offset))
}

func textOf(t *testing.T, path ...string) string {
	text, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(text)
}

// series makes records for queue 0 of topic t, one for each letter.
func series(ids string) (records []mq.RawRecord) {
	for id := range strings.SplitSeq(ids, "") {
		records = append(records, record("t", id))
	}
	return records
}

// left returns the bodies in a queue that a group has yet to finish.
func left(t *testing.T, b *mq.Broker, group, topic string, queue int32) (bodies []string) {
	offset, err := b.Log().Offset(group, topic, queue)
	require.NoError(t, err)
	for {
		records, err := b.Log().Read(topic, queue, offset, 1)
		require.NoError(t, err)
		if len(records) == 0 {
			return bodies
		}
		bodies, offset = append(bodies, string(records[0].Body)), records[0].QueueOffset+1
	}
}

func leftOfG(t *testing.T, b *mq.Broker) string { return strings.Join(left(t, b, "g", "t", 0), "") }

func queuesOf(t *testing.T, b *mq.Broker) map[string]int {
	stats, err := b.Stats(t.Context())
	require.NoError(t, err)
	queues := map[string]int{}
	for _, topic := range stats.Topics {
		queues[topic.Name] = topic.Queues
	}
	return queues
}

func TestImportOfARealStoreDirectory(t *testing.T) {
	for release, name := range map[string]string{"4.5.2": "legacy", "4.9.8": "orders"} {
		synctest.Test(t, func(t *testing.T) {
			b, group, topic := mqtest.New(t), "cg_"+name, "T_"+name
			dir := storeOf(t, realStores+release+"/commitlog",
				"topics.json", textOf(t, "testdata", release, "topics.json"), "consumerOffset.json", textOf(t, "testdata", release, "consumerOffset.json"))
			// The broker has deleted its first file, so the store numbers each queue differently.
			require.NoError(t, os.Remove(filepath.Join(dir, "commitlog", "00000000000000000000")))
			assert.EqualValues(t, 1, mustImport(t, b, dir).Groups)
			assert.Equal(t, map[string]int{topic: 2, "%RETRY%" + group: 1, "%DLQ%" + group: 1}, queuesOf(t, b))

			stats, err := b.Stats(t.Context())
			require.NoError(t, err)
			require.Len(t, stats.Groups, 1)
			assert.Equal(t, mq.GroupStats{Group: group, Topic: topic, Dead: stats.Groups[0].Dead}, stats.Groups[0], "it had consumed everything")
			assert.NotEmpty(t, mqtest.Sent(t, b, topic))
		})
	}
}

func TestAGroupPassesOnlyWhatItConsumedAtThatBroker(t *testing.T) {
	abcd := logOf(t, series("abcd")...)
	refused := series("abcd")
	refused[1].SetProperty("long", strings.Repeat("x", 32000))
	own := func(t *testing.T, b *mq.Broker, ids string) {
		for _, r := range series(ids) {
			r.StoreTimestamp = 0
			_, err := b.Log().Append(t.Context(), mq.Entry{RawRecord: r})
			require.NoError(t, err)
		}
	}
	for want, prepare := range map[string]func(*testing.T, *mq.Broker){
		"cd": func(t *testing.T, b *mq.Broker) { mustImport(t, b, consumedTo(t, abcd, 2)) },
		"d": func(t *testing.T, b *mq.Broker) { // The log has a gap.
			_, problems := importWithProblems(t, b, consumedTo(t, logOf(t, refused...), 3))
			assert.Len(t, problems, 1)
		},
		"f": func(t *testing.T, b *mq.Broker) { // The log grows, and the offsets were copied after it.
			mustImport(t, b, consumedTo(t, abcd, 5))
			mustImport(t, b, consumedTo(t, logOf(t, series("abcdef")...), 5))
		},
		"bcd": func(t *testing.T, b *mq.Broker) { // The group does not go back.
			mustImport(t, b, consumedTo(t, abcd, 1))
			mustImport(t, b, consumedTo(t, abcd, 0))
		},
		"aaa": func(t *testing.T, b *mq.Broker) { // Equal messages are imported twice.
			log := logOf(t, series("aaaaa")...)
			mustImport(t, b, consumedTo(t, log, 2))
			mustImport(t, b, consumedTo(t, log, 2))
		},
		"xabcd": func(t *testing.T, b *mq.Broker) { // The store has a message of its own before them.
			own(t, b, "x")
			mustImport(t, b, consumedTo(t, abcd, 4))
		},
		"z": func(t *testing.T, b *mq.Broker) { // Two brokers share the store.
			mustImport(t, b, consumedTo(t, abcd, 4))
			mustImport(t, b, consumedTo(t, logOf(t, series("xyz")...), 2))
		},
		"dxyz": func(t *testing.T, b *mq.Broker) { // One's offsets do not count for the other.
			mustImport(t, b, consumedTo(t, abcd, 3))
			mustImport(t, b, consumedTo(t, logOf(t, series("xyz")...), 9))
		},
		"vwxyz": func(t *testing.T, b *mq.Broker) { // The topic is made anew.
			mustImport(t, b, consumedTo(t, abcd, 4))
			require.NoError(t, b.DeleteTopic(t.Context(), "t"))
			own(t, b, "vwxyz")
			mustImport(t, b, consumedTo(t, abcd, 4))
		},
	} {
		t.Run(want, func(t *testing.T) {
			b := mqtest.New(t)
			prepare(t, b)
			assert.Equal(t, want, leftOfG(t, b))
		})
	}
}

func TestOffsetsHoldAcrossCommitsAndAnInterruption(t *testing.T) {
	b, dir := mqtest.New(t), consumedTo(t, logOf(t, series(strings.Repeat("a", 3000)+"z")...), 3000)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	seen := 0
	_, err := transfer.Import(ctx, b, filesOf(t, dir), &observer{progress: func() {
		seen++
		if seen == 2000 {
			interrupt()
		}
	}})
	require.ErrorIs(t, err, context.Canceled)
	require.NotEmpty(t, kept(t, b))
	mustImport(t, b, dir)
	assert.Equal(t, "z", leftOfG(t, b))
}

func TestConfigFilesAsTheyAreSaved(t *testing.T) {
	log := logOf(t, series("abc")...)
	for _, files := range [][]string{
		{"consumerOffset.json", "\ufeff{\r\n\t\"offsetTable\":{\"t@g\":{ 0 : 2\r\n}}}\r\n"},
		{"consumerOffset.json", `{"dataVersion":{"counter":1},"offsetTable":{"t@g":{"0":2,"9":1},"gone@g":{"0":1}}}`},
		{"consumerOffset.json", "", "consumerOffset.json.bak", `{"offsetTable":{"t@g":{0:2}}}`},
	} {
		b := mqtest.New(t)
		mustImport(t, b, storeOf(t, log, files...))
		assert.Equal(t, "c", leftOfG(t, b))
	}
	for cause, files := range map[string][]string{
		"consumerOffset.json is passed over: line 2: unexpected end": {"consumerOffset.json", "{\"offsetTable\":{\n\"t@g\":{0:2"},
		"line 1: a broker writes no JSON string there":               {"consumerOffset.json", `{"offsetTable":{"t@g":{0:"x"}}}`},
		`topics.json is passed over: it has no "topicConfigTable"`:   {"topics.json", `{"offsetTable":{}}`},
		`the key "t" is not topic@group`:                             {"consumerOffset.json", `{"offsetTable":{"t":{0:2}}}`},
		`group "a b" on topic "t" is passed over`:                    {"consumerOffset.json", `{"offsetTable":{"t@a b":{0:2}}}`},
		`topic "a b" is passed over`:                                 {"topics.json", `{"topicConfigTable":{"a b":{"perm":6,"readQueueNums":1}}}`},
	} {
		n, problems := importWithProblems(t, mqtest.New(t), storeOf(t, log, files...))
		assert.EqualValues(t, 3, n.Messages)
		require.Len(t, problems, 1, cause)
		assert.Contains(t, problems[0], cause)
	}
}

func TestImportedTopicsOnlyGainQueues(t *testing.T) {
	b := mqtest.New(t)
	require.NoError(t, b.CreateTopic(t.Context(), "wide", mq.TopicOptions{Queues: 9}))
	require.NoError(t, b.CreateTopic(t.Context(), "aged", mq.TopicOptions{Queues: 1, MaxAge: time.Hour}))
	mustImport(t, b, storeOf(t, logOf(t), "topics.json", `{"topicConfigTable":{"wide":{"perm":6,"readQueueNums":2},
		"aged":{"perm":6,"readQueueNums":8,"writeQueueNums":3},"huge":{"perm":6,"readQueueNums":5000}}}`))
	assert.Equal(t, map[string]int{"wide": 9, "aged": 8, "huge": 1024}, queuesOf(t, b))
	stats, err := b.Stats(t.Context())
	require.NoError(t, err)
	assert.Equal(t, time.Hour, stats.Topics[0].MaxAge)
}

func TestExportWritesEachGroupsPlaceInTheNewLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, ctx := mqtest.New(t, mq.Options{Retention: -1, Queues: 1}), t.Context()
		mustImport(t, b, logOf(t, series("abcdef")...))
		log := b.Log()
		require.NoError(t, log.Commit("g", "t", 0, 2))
		c, err := b.NewConsumer(mq.ConsumerOptions{Group: "native", Topic: "t"})
		require.NoError(t, err)
		batch, err := c.ReceiveBatch(ctx, 6)
		require.NoError(t, err)
		for _, d := range batch {
			if d.ID == "e" {
				require.NoError(t, d.Nack(errors.New("later")))
			} else {
				require.NoError(t, d.Ack())
			}
		}
		require.NoError(t, log.SendBack(ctx, "g", batch[2].CommitLogOffset, 0))
		require.NoError(t, log.SendBack(ctx, "g", batch[3].CommitLogOffset, 0))
		require.NoError(t, log.Commit("g", "t", 0, 3))
		require.NoError(t, log.Commit("g", "%RETRY%g", 0, 1))
		time.Sleep(2 * time.Second) // What both groups have finished is deleted.

		dir := t.TempDir()
		to := transfer.Destination{Log: filepath.Join(dir, "commitlog"), FileSize: 4096, Config: filepath.Join(dir, "config")}
		n, err := transfer.Export(ctx, b, to, new(observer))
		require.NoError(t, err)
		assert.EqualValues(t, 2, n.Groups)
		assert.Equal(t, `{"offsetTable":{"%RETRY%g@g":{0:0},"t@g":{0:0},"t@native":{0:1}}}`,
			strings.Join(strings.Fields(textOf(t, to.Config, "consumerOffset.json")), ""))
		assert.Contains(t, strings.Join(strings.Fields(textOf(t, to.Config, "topics.json")), ""),
			`"t":{"order":false,"perm":6,"readQueueNums":1,"topicFilterType":"SINGLE_TAG","topicName":"t","topicSysFlag":0,"writeQueueNums":1}`)

		again := mqtest.New(t)
		mustImport(t, again, dir)
		assert.Equal(t, "def", leftOfG(t, again))
		assert.Equal(t, []string{"d"}, left(t, again, "g", "%RETRY%g", 0))
		assert.Equal(t, []string{"e", "f"}, left(t, again, "native", "t", 0))
	})
}

func TestAnExportWhoseConfigFailsLeavesNoFile(t *testing.T) {
	b, dir := mqtest.New(t), storeOf(t, t.TempDir(), "consumerOffset.json", "{}")
	mustImport(t, b, logOf(t, series("a")...))
	_, err := transfer.Export(t.Context(), b, transfer.Destination{
		Log: filepath.Join(dir, "commitlog"), FileSize: 4096, Config: filepath.Join(dir, "config"),
	}, new(observer))
	assert.ErrorIs(t, err, os.ErrExist)
	files, err := filepath.Glob(filepath.Join(dir, "*", "*"))
	require.NoError(t, err)
	assert.Equal(t, []string{filepath.Join(dir, "config", "consumerOffset.json")}, files)
}

// A broker deletes its oldest files, so a retry can come before every message of its topic.
func TestARetryThatIsOlderThanItsTopicsMessagesIsNotPassedOver(t *testing.T) {
	records := []mq.RawRecord{record("%RETRY%g", "retry", "RETRY_TOPIC", "t"), record("%RETRY%other", "odd", "RETRY_TOPIC", "not a name")}
	const moreThanACommit = 5000
	records = append(records, slices.Repeat([]mq.RawRecord{record("busy", "x")}, moreThanACommit)...)
	records = append(records, record("t", "a"))
	b := mqtest.New(t)
	mustImport(t, b, consumedTo(t, logOf(t, records...), 1))
	require.Equal(t, []string{"retry"}, left(t, b, "g", "%RETRY%g", 0))
}
