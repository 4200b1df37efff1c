package transfer_test

import (
	"context"
	"fmt"
	"path/filepath"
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

const timersStore, popStore = realStores + "5.3.3", realStores + "5.3.3-pop"

// consumeAll returns the bodies that a group gets from a topic.
func consumeAll(t *testing.T, b *mq.Broker, group, topic string) (bodies []string) {
	c, err := b.NewConsumer(mq.ConsumerOptions{Group: group, Topic: topic})
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	for {
		d, err := c.Receive(ctx)
		if err != nil {
			require.ErrorIs(t, err, context.DeadlineExceeded)
			return bodies
		}
		bodies = append(bodies, string(d.Body))
		require.NoError(t, d.Ack())
	}
}

// withConfigOf returns a store directory with these records and another's config.
func withConfigOf(t *testing.T, store string, records []mq.RawRecord) string {
	return storeOf(t, logOf(t, records...),
		"topics.json", textOf(t, store, "config", "topics.json"), "consumerOffset.json", textOf(t, store, "config", "consumerOffset.json"))
}

func withOffsets(t *testing.T, table string, records ...mq.RawRecord) string {
	return storeOf(t, logOf(t, records...), "consumerOffset.json", `{"offsetTable":{`+table+`}}`)
}

// popEvent makes a checkpoint or an ack of group g in queue 0.
func popEvent(tag, topic string, popTime int, fields string) mq.RawRecord {
	r := record(timerTopic, "event", "TAGS", tag, "REAL_TOPIC", "rmq_sys_REVIVE_LOG_c", "REAL_QID", "0", "TIMER_OUT_MS", "1")
	r.Body = fmt.Appendf(nil, `{"c":"g","t":%q,"q":0,"pt":%d,%s}`, topic, popTime, fields)
	return r
}

func popRetry(topic, id string, attempts int32) mq.RawRecord {
	r := record(topic, id, "1ST_POP_TIME", "1")
	r.ReconsumeTimes = attempts
	return r
}

func TestImportOfARealStoreWithTimersAndPOP(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := mqtest.New(t)
		assert.Equal(t, transfer.Imported{Messages: 6, Delays: 3, Groups: 1, Fired: 3, Recalled: 2, Internal: 7}, mustImport(t, b, timersStore))
		assert.Equal(t, transfer.Imported{Groups: 1, Earlier: 21}, mustImport(t, b, timersStore))
		assert.Equal(t, map[string]int{"tm": 1, "jobs": 1, "%RETRY%workers": 1}, queuesOf(t, b))
		assert.Equal(t, []string{"fails"}, consumeAll(t, b, "workers", "jobs"))
		require.NoError(t, b.Log().Commit("all", "tm", 0, -1))
		letAllFire()
		assert.Equal(t, []string{"fired-sec", "fired-ms", "fired-at", "pending-sec", "pending-at", "pending-2d"}, consumeAll(t, b, "all", "tm"))
	})
}

func TestAPOPGroupGetsWhatItHadNotAcked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := mqtest.New(t)
		mustImport(t, b, popStore)
		assert.Zero(t, mustImport(t, b, popStore).Messages)
		assert.ElementsMatch(t, []string{"retried-waits", "retried-held", "held", "backs-off", "never-popped"}, consumeAll(t, b, "night_shift", "jobs"))
		assert.Equal(t, []string{"big-retried-waits"}, consumeAll(t, b, "night_shift", "big_jobs"))
	})
}

// The log ends, in turn, after each record from the ack of "ok" on.
func TestAFailedPOPMessageComesOnceWhereverTheLogEnds(t *testing.T) {
	source := recordsOf(t, timersStore)
	acked := slices.IndexFunc(source, func(r mq.RawRecord) bool { return r.Property("TAGS") == "ack" })
	for end := acked + 1; end <= len(source); end++ {
		synctest.Test(t, func(t *testing.T) {
			stopped, grown, dir := mqtest.New(t), mqtest.New(t), withConfigOf(t, timersStore, source[:end])
			mustImport(t, stopped, dir)
			mustImport(t, grown, dir)
			mustImport(t, grown, withConfigOf(t, timersStore, source))
			assert.Equal(t, []string{"fails"}, consumeAll(t, stopped, "workers", "jobs"), end)
			assert.Equal(t, []string{"fails"}, consumeAll(t, grown, "workers", "jobs"), end)
		})
	}
}

func TestAnInterruptedImportOfA5xStoreGoesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		whole := mqtest.New(t)
		mustImport(t, whole, timersStore)
		for stopAt := 1; stopAt <= 2*len(recordsOf(t, timersStore)); stopAt += 3 {
			b, seen := mqtest.New(t), 0
			ctx, cancel := context.WithCancel(t.Context())
			_, err := transfer.Import(ctx, b, filesOf(t, timersStore), &observer{progress: func() {
				seen++
				if seen == stopAt {
					cancel()
				}
			}})
			require.ErrorIs(t, err, context.Canceled)
			mustImport(t, b, timersStore)
			assert.Equal(t, placed(kept(t, whole)), placed(kept(t, b)))
		}
	})
}

func TestOffsetsCanComeAfterThePOPLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := mqtest.New(t)
		mustImport(t, b, filepath.Join(timersStore, "commitlog"))
		mustImport(t, b, timersStore)
		assert.Equal(t, []string{"fails"}, consumeAll(t, b, "workers", "jobs"))
	})
}

func TestFatesOfPoppedMessages(t *testing.T) {
	const retries, passed = "%RETRY%g_t", `"t@g":{0:3}`
	a, abc := popRetry(retries, "a", 1), popEvent("ck", "t", 1, `"so":0,"n":3`)
	ackBC := popEvent("bAck", "t", 1, `"aol":[1,2]`)
	retryPopped := popEvent("ck", retries, 2, `"so":0,"n":1`)
	waiting := popRetry(scheduleTopic, "a", 1)
	waiting.SetProperty("REAL_TOPIC", retries)
	waiting.SetProperty("DELAY", "1")
	waiting.StoreTimestamp = 1

	for name, c := range map[string]struct {
		log     []mq.RawRecord // It follows the messages a, b and c.
		offsets string
		want    []string
	}{
		"handed out":               {[]mq.RawRecord{abc}, passed, []string{"a", "b", "c"}},
		"offset not yet saved":     {[]mq.RawRecord{abc}, `"t@g":{0:1}`, []string{"a", "b", "c"}},
		"acked in the checkpoint":  {[]mq.RawRecord{popEvent("ck", "t", 1, `"so":0,"n":3,"bm":5`)}, passed, []string{"b"}},
		"filtered":                 {[]mq.RawRecord{popEvent("ck", "t", 1, `"so":0,"n":2,"d":[0,2]`)}, passed, []string{"a", "c"}},
		"ack before checkpoint":    {[]mq.RawRecord{ackBC, abc}, passed, []string{"a"}},
		"checkpoint stored again":  {[]mq.RawRecord{abc, ackBC, popEvent("ck", "t", 1, `"so":1,"n":1,"rp":"1"`)}, passed, []string{"a"}},
		"timed out":                {[]mq.RawRecord{abc, ackBC, a}, passed, []string{"a"}},
		"retry handed out":         {[]mq.RawRecord{abc, ackBC, a, retryPopped}, passed + `,"%RETRY%g_t@g":{0:1}`, []string{"a"}},
		"retry timed out":          {[]mq.RawRecord{abc, ackBC, a, retryPopped, popRetry(retries, "a", 2)}, passed + `,"%RETRY%g_t@g":{0:1}`, []string{"a"}},
		"retry acked":              {[]mq.RawRecord{abc, ackBC, a, retryPopped, popEvent("ack", retries, 2, `"ao":0`)}, passed + `,"%RETRY%g_t@g":{0:1}`, nil},
		"retry waits by level":     {[]mq.RawRecord{waiting}, passed + `,"%RETRY%g_t@g":{0:0}`, []string{"a"}},
		"retry topic with a plus":  {[]mq.RawRecord{abc, ackBC, popRetry("%RETRY%g+t", "a", 1)}, passed, []string{"a"}},
		"retry of a group g_t too": {[]mq.RawRecord{a, record(retries, "b", "RETRY_TOPIC", "t")}, passed + `,"%RETRY%g_t@g":{0:0}`, []string{"a"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := mqtest.New(t)
				mustImport(t, b, withOffsets(t, c.offsets, append(series("abc"), c.log...)...))
				assert.ElementsMatch(t, c.want, consumeAll(t, b, "g", "t"))
			})
		})
	}
}

func TestAnotherRunMovesAGroupPastItsPOPRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, log := mqtest.New(t), append(series("abc"), popRetry("%RETRY%g_t", "a", 1), popRetry("%RETRY%g_t", "b", 1), popRetry("%RETRY%g_t", "c", 1))
		mustImport(t, b, withOffsets(t, `"t@g":{0:3},"%RETRY%g_t@g":{0:0}`, log...))
		log = append(log, popEvent("ck", "%RETRY%g_t", 1, `"so":0,"n":2`), popEvent("ack", "%RETRY%g_t", 1, `"ao":1`))
		mustImport(t, b, withOffsets(t, `"t@g":{0:3},"%RETRY%g_t@g":{0:2}`, log...))
		assert.ElementsMatch(t, []string{"a", "c"}, consumeAll(t, b, "g", "t"))
	})
}

func TestMoreOutstandingReceiptsThanOneCommitHolds(t *testing.T) {
	const n = 4200
	var log []mq.RawRecord
	for i := range n {
		log = append(log, record("t", fmt.Sprint(i)))
		if i%30 == 29 {
			log = append(log, popEvent("ck", "t", i, fmt.Sprintf(`"so":%d,"n":30`, i-29)))
		}
	}
	b := mqtest.New(t)
	assert.EqualValues(t, 2*n, mustImport(t, b, withOffsets(t, fmt.Sprintf(`"t@g":{0:%d}`, n), log...)).Messages)
}

func TestAnUnreadableCheckpointIsReported(t *testing.T) {
	n, problems := importWithProblems(t, mqtest.New(t), logOf(t, popEvent("ck", "t", 1, `"n":1000000`)))
	assert.Equal(t, transfer.Imported{Refused: 1}, n)
	assert.Regexp(t, "no checkpoint or ack of POP", problems)
}
