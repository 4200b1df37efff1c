package transfer_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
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

func isSystem(r mq.RawRecord) bool {
	return r.Topic == scheduleTopic || r.Topic == halfTopic || r.Topic == opTopic
}

// outcome is where the messages of a log end up after one import.
func outcome(t *testing.T, path string) []string {
	b := mqtest.New(t)
	mustImport(t, b, path)
	synctest.Wait()
	return placed(kept(t, b))
}

// The clients sent three transactions (committed, rolled back, committed after a
// check). Three delays fired. One of level 18 did not, nor did the dead letter of 4.5.2.
func TestImportOfRealLogs(t *testing.T) {
	eachRealLog(t, func(t *testing.T, dir string) {
		want := transfer.Imported{Messages: 58, Delays: 1, Fired: 3, Committed: 2, RolledBack: 1, Internal: 4}
		if strings.Contains(dir, "4.5.2") {
			want.Messages, want.Delays = 29, 2
		}
		b, source := mqtest.New(t), recordsOf(t, dir)
		assert.Equal(t, want, mustImport(t, b, dir))
		assert.Equal(t, described(t, slices.DeleteFunc(slices.Clone(source), isSystem)), described(t, slices.DeleteFunc(kept(t, b), isSystem)))

		before := kept(t, b)
		assert.Equal(t, transfer.Imported{Earlier: int64(len(source))}, mustImport(t, b, dir))
		assert.Equal(t, before, kept(t, b))

		pending := source[slices.IndexFunc(source, func(r mq.RawRecord) bool { return r.Property("DELAY") == "18" })]
		delivered := func() []string {
			synctest.Wait()
			return slices.DeleteFunc(placed(kept(t, b)), func(s string) bool {
				return s != pending.Property("REAL_TOPIC")+"/0 "+pending.Property("UNIQ_KEY")
			})
		}
		time.Sleep(time.Until(time.UnixMilli(pending.StoreTimestamp - 1).Add(2 * time.Hour)))
		assert.Empty(t, delivered())
		time.Sleep(time.Millisecond)
		assert.Len(t, delivered(), 1)
	})
}

func TestImportOfAGrowingLog(t *testing.T) {
	eachRealLog(t, func(t *testing.T, dir string) {
		source := recordsOf(t, dir)
		whole := logOf(t, source...)
		var prefixes []string // One ends after each record that waits or ends a wait.
		for i, r := range source {
			if isSystem(r) || r.Property("REAL_TOPIC") != "" {
				prefixes = append(prefixes, logOf(t, source[:i+1]...))
			}
		}
		grown := func() (stores []*mq.Broker) {
			stepwise := mqtest.New(t)
			for _, prefix := range prefixes {
				b := mqtest.New(t)
				mustImport(t, b, prefix)
				mustImport(t, b, whole)
				mustImport(t, stepwise, prefix)
				stores = append(stores, b)
			}
			mustImport(t, stepwise, whole)
			return append(stores, stepwise)
		}
		stores := grown() // In these, the delays still wait when the log has grown.
		letAllFire()
		if strings.Contains(dir, "4.5.2") {
			stores = append(stores, grown()...) // In these, the store has fired them.
		}
		want := outcome(t, whole)
		for i, b := range stores {
			assert.ElementsMatch(t, want, placed(kept(t, b)), "store %d", i)
		}
	})
}

func TestImportOfOneFileAtATimeInEitherOrder(t *testing.T) {
	eachRealLog(t, func(t *testing.T, dir string) {
		forward, backward, files := mqtest.New(t), mqtest.New(t), filesOf(t, dir)
		for i := range files {
			mustImport(t, forward, files[i].Path)
			mustImport(t, backward, files[len(files)-1-i].Path)
		}
		assert.Zero(t, mustImport(t, backward, dir).Messages)
		letAllFire()
		assert.ElementsMatch(t, outcome(t, dir), placed(kept(t, forward)))
		assert.ElementsMatch(t, outcome(t, dir), placed(kept(t, backward)))
	})
}

func TestLogsOfTwoBrokersShareAStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := mqtest.New(t)
		mustImport(t, b, realStores+"4.5.2")
		mustImport(t, b, realStores+"4.9.8")
		assert.ElementsMatch(t, append(outcome(t, realStores+"4.5.2"), outcome(t, realStores+"4.9.8")...), placed(kept(t, b)))
	})
}

func TestAnInterruptedImportGoesOn(t *testing.T) {
	eachRealLog(t, func(t *testing.T, dir string) {
		want := outcome(t, dir)
		for stopAt := 1; stopAt <= len(recordsOf(t, dir)); stopAt += 8 {
			b, seen := mqtest.New(t), 0
			ctx, cancel := context.WithCancel(t.Context())
			n, err := transfer.Import(ctx, b, filesOf(t, dir), &observer{progress: func() {
				seen++
				if seen == stopAt {
					cancel()
				}
			}})
			require.ErrorIs(t, err, context.Canceled)
			assert.Len(t, kept(t, b), int(n.Messages))
			mustImport(t, b, dir)
			assert.Equal(t, want, placed(kept(t, b)))
		}
	})
}

func TestARepairedCopyFillsTheGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const dir, fileSize = realStores + "4.5.2/commitlog", 16 << 10
		var stores []*mq.Broker
		for i, r := range recordsOf(t, dir) {
			if !isSystem(r) && r.Property("REAL_TOPIC") == "" && r.CommitLogOffset%fileSize > 0 && i != 1 {
				continue
			}
			damaged, name := t.TempDir(), fmt.Sprintf("%020d", r.CommitLogOffset/fileSize*fileSize)
			require.NoError(t, os.CopyFS(damaged, os.DirFS(dir)))
			f, err := os.OpenFile(filepath.Join(damaged, name), os.O_WRONLY, 0)
			require.NoError(t, err)
			_, err = f.WriteAt([]byte("?"), r.CommitLogOffset%fileSize+4)
			require.NoError(t, errors.Join(err, f.Close()))

			b := mqtest.New(t)
			for range 2 {
				n, problems := importWithProblems(t, b, damaged)
				assert.EqualValues(t, 1, n.Damaged)
				require.Len(t, problems, 1)
				assert.Contains(t, problems[0], fmt.Sprintf("%s, byte %d ", name, r.CommitLogOffset%fileSize))
			}
			mustImport(t, b, dir)
			stores = append(stores, b)
		}
		letAllFire()
		want := outcome(t, dir)
		for i, b := range stores {
			assert.ElementsMatch(t, want, placed(kept(t, b)), "store %d", i)
		}
	})
}

func TestARewrittenFileIsRefused(t *testing.T) {
	b := mqtest.New(t)
	mustImport(t, b, logOf(t, record("t", "a"), record("t", "b")))
	_, err := transfer.Import(t.Context(), b, filesOf(t, logOf(t, record("t", "a"), record("t", "c"), record("t", "d"))), new(observer))
	assert.ErrorContains(t, err, "older copy or was rewritten")
	assert.Equal(t, []string{"t/0 a", "t/0 b"}, placed(kept(t, b)))
}

func TestFatesOfHalves(t *testing.T) {
	a, b := halfRecord("a"), halfRecord("b")
	checked, abandoned, anonymous := a, a, a
	checked.SetProperty("TRANSACTION_CHECK_TIMES", "1")
	abandoned.Topic = "TRANS_CHECK_MAX_TIME_TOPIC"
	anonymous.SetProperty("UNIQ_KEY", "")
	delayed := committed(a)
	delayed.Topic, delayed.QueueID = scheduleTopic, 0
	delayed.SetProperty("DELAY", "1")
	prepared, rolledBack := record("t", "a"), record("t", "a")
	prepared.SysFlag, rolledBack.SysFlag = 4, 12

	for name, c := range map[string]struct {
		log  []mq.RawRecord
		want []string
	}{
		"open after a check":             {[]mq.RawRecord{a, checked}, []string{halfTopic + "/0 a"}},
		"rolled back as the first copy":  {[]mq.RawRecord{a, checked, opRecord("0")}, nil},
		"rolled back as the second copy": {[]mq.RawRecord{a, checked, opRecord("1")}, nil},
		"only the one named":             {[]mq.RawRecord{a, b, opRecord("1")}, []string{halfTopic + "/0 a"}},
		"several in one op record":       {[]mq.RawRecord{a, b, opRecord("0,1,")}, nil},
		"committed, op record not yet":   {[]mq.RawRecord{a, committed(a)}, []string{"t/1 a"}},
		"committed into a delay":         {[]mq.RawRecord{a, delayed, opRecord("0")}, []string{scheduleTopic + "/0 a"}},
		"given up":                       {[]mq.RawRecord{a, checked, abandoned}, []string{abandoned.Topic + "/0 a"}},
		"without an id":                  {[]mq.RawRecord{anonymous, opRecord("0")}, nil},
		"as stored before 4.3":           {[]mq.RawRecord{prepared, rolledBack}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				assert.Equal(t, c.want, outcome(t, logOf(t, c.log...)))
				stepwise := mqtest.New(t)
				for i := range c.log {
					mustImport(t, stepwise, logOf(t, c.log[:i+1]...))
				}
				assert.Equal(t, c.want, placed(kept(t, stepwise)))
			})
		})
	}
}

func TestAHalfThatACheckSettledFirstIsDeliveredOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, yes, no := mqtest.New(t), halfRecord("yes"), halfRecord("no")
		assert.EqualValues(t, 2, mustImport(t, b, logOf(t, yes, no)).Halves)
		_, err := b.NewProducer(mq.ProducerOptions{Group: "shop", Check: func(_ context.Context, half mq.Record) (bool, error) {
			return half.ID == "yes", nil
		}})
		require.NoError(t, err)
		time.Sleep(time.Minute)
		require.Equal(t, []string{"t/1 yes"}, placed(kept(t, b)))

		mustImport(t, b, logOf(t, yes, no, committed(yes), opRecord("0"), committed(no), opRecord("1")))
		assert.Equal(t, []string{"t/1 yes", "t/1 no"}, placed(kept(t, b)), "what the broker delivered is never lost")
	})
}

func TestFatesOfDelays(t *testing.T) {
	waiting := record(scheduleTopic, "a", "REAL_TOPIC", "t", "REAL_QID", "0", "DELAY", "1")
	fired, leftover := waiting, waiting
	fired.Topic = "t"
	leftover.SetProperty("TIMER_DELIVER_MS", "1000000999000")
	timer := record(timerTopic, "a", "REAL_TOPIC", "t", "REAL_QID", "0", "TIMER_OUT_MS", "1000000001000")
	rolled, rung := timer, record("t", "a", "TIMER_OUT_MS", "1000000001000")
	rolled.SetProperty("TIMER_ROLL_TIMES", "1")

	for name, c := range map[string]struct {
		log           []mq.RawRecord
		now, inTheEnd int
	}{
		"sent twice, fired once":  {[]mq.RawRecord{waiting, waiting, fired}, 1, 2},
		"sent twice, fired twice": {[]mq.RawRecord{waiting, waiting, fired, fired}, 2, 2},
		"a time of the client's":  {[]mq.RawRecord{leftover}, 0, 1},
		"a timer, stored again":   {[]mq.RawRecord{timer, rolled}, 0, 1},
		"a timer that has fired":  {[]mq.RawRecord{timer, rolled, rung}, 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := mqtest.New(t)
				mustImport(t, b, logOf(t, c.log...))
				time.Sleep(time.Until(time.UnixMilli(1e12 + 999)))
				synctest.Wait()
				assert.Len(t, slices.DeleteFunc(kept(t, b), isSystem), c.now)
				time.Sleep(time.Millisecond)
				synctest.Wait()
				assert.Equal(t, slices.Repeat([]string{"t/0 a"}, c.inTheEnd), placed(kept(t, b)))
			})
		})
	}
}

func TestImportKeepsQueuesAndOffsetIDsAndNamesWhatItRefuses(t *testing.T) {
	b := mqtest.New(t)
	require.NoError(t, b.CreateTopic(t.Context(), "t", mq.TopicOptions{Queues: 2, MaxAge: 1e6 * time.Hour}))
	anonymous, long := record("t", ""), record(strings.Repeat("x", 200), "long")
	anonymous.QueueID, long.V2 = 15, true

	n, problems := importWithProblems(t, b, logOf(t, opRecord("7"), anonymous, long, record("t", "last")))
	assert.Equal(t, transfer.Imported{Messages: 2, Internal: 1, Refused: 1}, n)
	assert.Equal(t, []string{"t/15 0A00000100002A9F000000000000007E", "t/0 last"}, placed(kept(t, b)))
	assert.Regexp(t, `byte 218 .*topic is 200 bytes, the limit is 127`, problems)
	stats, err := b.Stats(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []mq.TopicStats{{Name: "t", Queues: 16, MaxAge: 1e6 * time.Hour, Messages: 2, Total: 2}}, stats.Topics)
}

func TestEndedWaitsLeaveNoKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := mqtest.New(t)
		mustImport(t, b, realStores+"4.9.8")
		var kinds []string
		require.NoError(t, b.View(t.Context(), func(tx *mq.Tx) error {
			return tx.Scan("", func(key string, _ []byte) error {
				kinds = append(kinds, strings.Split(key, "/")[2])
				return nil
			})
		}))
		assert.Equal(t, []string{"delay", "file", "file", "file", "runs", "runs", "runs", "runs"}, kinds)
	})
}

// waitingLog has n open halves.
func waitingLog(t testing.TB, n int) string {
	records := make([]mq.RawRecord, n)
	for i := range records {
		records[i] = halfRecord(fmt.Sprint(i))
	}
	return logOf(t, records...)
}

func TestMoreOpenHalvesThanOneCommitHolds(t *testing.T) {
	b := mqtest.New(t)
	assert.Equal(t, transfer.Imported{Halves: 5000}, mustImport(t, b, waitingLog(t, 5000)))
	for i, r := range kept(t, b) {
		require.Equal(t, fmt.Sprint(i), string(r.Body))
	}
}

// BenchmarkImportOfOpenHalves takes the log that needs the most notes. Its
// live heap should not grow with the log.
func BenchmarkImportOfOpenHalves(b *testing.B) {
	for _, n := range []int{20_000, 200_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			files, seen, peak := filesOf(b, waitingLog(b, n)), 0, uint64(0)
			measure := func() {
				seen++
				if seen%5000 == 0 {
					var stats runtime.MemStats
					runtime.GC()
					runtime.ReadMemStats(&stats)
					peak = max(peak, stats.HeapAlloc)
				}
			}
			for b.Loop() {
				_, err := transfer.Import(b.Context(), mqtest.New(b), files, &observer{progress: measure})
				require.NoError(b, err)
			}
			b.ReportMetric(float64(peak)/(1<<20), "live-MiB")
		})
	}
}

func TestTheOrderKeyOfA5xClientHoldsThroughImportAndExport(t *testing.T) {
	b := mqtest.New(t)
	mustImport(t, b, logOf(t, record("t", "a1", "__SHARDINGKEY", "a"), record("t", "a2", "__SHARDINGKEY", "a"), record("t", "b1", "__SHARDINGKEY", "b")))
	c, err := b.NewConsumer(mq.ConsumerOptions{Group: "g", Topic: "t", Ordered: true})
	require.NoError(t, err)
	for _, want := range []string{"a a1", "b b1"} { // The second of key a waits for the first.
		d, err := c.Receive(t.Context())
		require.NoError(t, err)
		assert.Equal(t, want, d.OrderKey+" "+d.ID)
	}
	dir, _ := mustExport(t, b)
	assert.Equal(t, "a", recordsOf(t, dir)[0].Property("__SHARDINGKEY"))
}
