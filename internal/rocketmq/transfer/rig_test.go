package transfer_test

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/rocketmq/commitlog"
	"github.com/mq/mq/internal/rocketmq/transfer"
	"github.com/stretchr/testify/require"
)

// Tests run under synctest, whose clock starts in 2000: every delay of the real
// logs is still to come.
const realStores = "../../../testdata/rocketmq/"

const (
	scheduleTopic = "SCHEDULE_TOPIC_XXXX"
	timerTopic    = "rmq_sys_wheel_timer"
	halfTopic     = "RMQ_SYS_TRANS_HALF_TOPIC"
	opTopic       = "RMQ_SYS_TRANS_OP_HALF_TOPIC"
)

func eachRealLog(t *testing.T, test func(t *testing.T, dir string)) {
	for _, release := range []string{"4.5.2", "4.9.8"} {
		t.Run(release, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, realStores+release+"/commitlog") })
		})
	}
}

type observer struct {
	problems []string
	progress func()
}

func (o *observer) Problem(err error) { o.problems = append(o.problems, err.Error()) }

func (o *observer) Progress(int64, int64) {
	if o.progress != nil {
		o.progress()
	}
}

func filesOf(t testing.TB, path string) []commitlog.File {
	files, err := commitlog.List(path)
	require.NoError(t, err)
	return files
}

func importWithProblems(t testing.TB, b *mq.Broker, path string) (transfer.Imported, []string) {
	t.Helper()
	var o observer
	n, err := transfer.Import(t.Context(), b, filesOf(t, path), &o)
	require.NoError(t, err)
	return n, o.problems
}

func mustImport(t testing.TB, b *mq.Broker, path string) transfer.Imported {
	t.Helper()
	n, problems := importWithProblems(t, b, path)
	require.Empty(t, problems)
	return n
}

func recordsOf(t *testing.T, path string) (records []mq.RawRecord) {
	for _, f := range filesOf(t, path) {
		in, err := f.Open()
		require.NoError(t, err)
		for r, err := range in.Records(0) {
			require.NoError(t, err)
			records = append(records, r.RawRecord)
		}
		require.NoError(t, in.Close())
	}
	return records
}

// logOf writes records as a broker with files of 64 KiB would.
func logOf(t testing.TB, records ...mq.RawRecord) string {
	dir := t.TempDir()
	w, err := commitlog.Create(dir, 64<<10)
	require.NoError(t, err)
	for _, r := range records {
		require.NoError(t, w.Append(r))
	}
	_, err = w.Finish()
	require.NoError(t, err)
	return dir
}

// record makes one whose body is its id, from pairs of property names and values.
func record(topic, id string, properties ...string) mq.RawRecord {
	host := netip.MustParseAddrPort("10.0.0.1:10911")
	r := mq.RawRecord{Topic: topic, Body: []byte(id), BornTimestamp: 1e12, StoreTimestamp: 1e12, BornHost: host, StoreHost: host}
	r.SetProperty("UNIQ_KEY", id)
	for i := 0; i < len(properties); i += 2 {
		r.SetProperty(properties[i], properties[i+1])
	}
	return r
}

func halfRecord(id string) mq.RawRecord {
	return record(halfTopic, id, "REAL_TOPIC", "t", "REAL_QID", "1", "PGROUP", "shop", "TRAN_MSG", "true")
}

func committed(half mq.RawRecord) mq.RawRecord {
	half.Topic, half.QueueID, half.SysFlag = "t", 1, 8
	return half
}

func opRecord(queueOffsets string) mq.RawRecord {
	r := record(opTopic, "", "TAGS", "d")
	r.Body = []byte(queueOffsets)
	return r
}

func kept(t *testing.T, b *mq.Broker) (records []mq.RawRecord) {
	for r, err := range b.Log().Scan(t.Context(), 0) {
		require.NoError(t, err)
		records = append(records, r)
	}
	return records
}

// described gives all that a transfer keeps of each record.
func described(t *testing.T, records []mq.RawRecord) (lines []string) {
	for _, raw := range records {
		r, err := raw.Decode()
		require.NoError(t, err)
		r.Body, r.QueueOffset, r.CommitLogOffset, r.PreparedTransactionOffset = nil, 0, 0, 0
		lines = append(lines, fmt.Sprintf("%+v %x", r, sha256.Sum256(raw.Body)))
	}
	return lines
}

// placed says which message is where, which is the same whichever broker fired a delay.
func placed(records []mq.RawRecord) (lines []string) {
	for _, r := range records {
		lines = append(lines, fmt.Sprintf("%s/%d %s", r.Topic, r.QueueID, r.Property("UNIQ_KEY")))
	}
	return lines
}

func letAllFire() {
	time.Sleep(time.Until(time.Date(2040, 1, 1, 0, 0, 0, 0, time.UTC)))
	synctest.Wait()
}
