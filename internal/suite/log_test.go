package suite_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func logEntry(queue int32, body string) mq.Entry {
	return mq.Entry{RawRecord: mq.RawRecord{Topic: "t", QueueID: queue, Body: []byte(body)}}
}

func (r *rig) appendEntries(entries ...mq.Entry) []mq.SendResult {
	r.t.Helper()
	results, err := r.Log().Append(r.t.Context(), entries...)
	require.NoError(r.t, err)
	return results
}

// readQueue returns all of a queue from an offset on.
func (r *rig) readQueue(topic string, queue int32, offset int64) (all []mq.RawRecord) {
	r.t.Helper()
	for {
		records, err := r.Log().Read(topic, queue, offset, 32)
		require.NoError(r.t, err)
		if len(records) == 0 {
			return all
		}
		all, offset = append(all, records...), records[len(records)-1].QueueOffset+1
	}
}

func (r *rig) queueBounds(topic string, queue int32) [2]int64 {
	r.t.Helper()
	first, next, err := r.Log().Bounds(topic, queue)
	require.NoError(r.t, err)
	return [2]int64{first, next}
}

func rawBodies(records []mq.RawRecord) (bodies []string) {
	for _, record := range records {
		bodies = append(bodies, string(record.Body))
	}
	return bodies
}

func TestAppendKeepsAllOfARealRecordButItsOffsets(t *testing.T) {
	r := newRig(t)
	var want []mq.RawRecord
	for _, c := range append(commitLogRecords(t, "4.9.8"), vectors[recordVector](t, "records.jsonl")...) {
		var raw mq.RawRecord
		require.NoError(t, raw.UnmarshalBinary(c.Bytes))
		raw.Topic = "t"
		if len(raw.Properties) > 30_000 || raw.StoreTimestamp == 0 {
			continue
		}
		raw.QueueID &= 3
		result := r.appendEntries(mq.Entry{RawRecord: raw})[0]
		raw.V2, raw.QueueOffset, raw.CommitLogOffset = false, result.QueueOffset, result.CommitLogOffset
		record, err := raw.Decode()
		require.NoError(t, err)
		require.Equal(t, record.ID, result.ID)
		want = append(want, raw)
	}
	r.reopen()
	require.Equal(t, want, collect(t, r.Log().Scan(t.Context(), 0)))
}

func TestAppendFillsInWhatIsZeroAndIgnoresDELAY(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, entry := newRig(t), logEntry(-1, "")
		entry.SetProperty("DELAY", "3")
		results := r.appendEntries(entry, entry)
		require.Equal(t, []int32{0, 1}, []int32{results[0].QueueID, results[1].QueueID})

		d := r.receive(r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t"}))
		require.Empty(t, d.Body)
		require.WithinDuration(t, time.Now(), d.StoreTime, 0)
		require.Equal(t, netip.MustParseAddrPort("127.0.0.1:10911"), d.StoreHost)
		require.Equal(t, []string{results[0].ID, results[0].ID}, []string{d.ID, d.OffsetID()})
	})
}

func TestAppendStoresAllOrNone(t *testing.T) {
	r := newRig(t, mq.Options{MaxMessageSize: 1000, UnsafeNoSync: true})
	half := mq.RawRecord{Topic: "t", Properties: "PGROUP\x01p"}
	for want, entry := range map[string]mq.Entry{
		"topic is empty":                {},
		"reserved":                      {RawRecord: mq.RawRecord{Topic: "SCHEDULE_TOPIC_XXXX"}},
		"topic is 128 bytes":            {RawRecord: mq.RawRecord{Topic: strings.Repeat("t", 128), V2: true}},
		"stored body is 1001 bytes":     logEntry(0, strings.Repeat("x", 1001)),
		"property block is 31744 bytes": {RawRecord: mq.RawRecord{Topic: "t", Properties: strings.Repeat("p", 31744)}},
		"has 4 queues":                  logEntry(4, "x"),
		"has 1 queues":                  {RawRecord: mq.RawRecord{Topic: "%RETRY%g", QueueID: 1}},
		"PGROUP":                        {RawRecord: mq.RawRecord{Topic: "t"}, Half: true},
		"cannot have a delay":           {RawRecord: half, Half: true, DeliverAt: time.Now()},
	} {
		_, err := r.Log().Append(t.Context(), logEntry(0, "good"), entry)
		assert.ErrorContains(t, err, want)
		assert.True(t, errors.Is(err, mq.ErrInvalid) || errors.Is(err, mq.ErrTooLarge), want)
	}
	require.Empty(t, r.appendEntries())
	require.Empty(t, r.stats().Topics)
}

func TestAppendAsyncCopiesItsEntriesAndCallsBackInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		log, resume := r.Log(), r.stallWriter()
		var outcomes []string
		entries := []mq.Entry{logEntry(0, "?")}
		for i, queue := range []int32{0, 9, 0} {
			entries[0].Body[0], entries[0].QueueID = byte('a'+i), queue
			require.NoError(t, log.AppendAsync(t.Context(), entries, func(results []mq.SendResult, err error) {
				outcomes = append(outcomes, fmt.Sprint(i, len(results), errors.Is(err, mq.ErrInvalid)))
			}))
		}
		require.NoError(t, log.AppendAsync(t.Context(), []mq.Entry{logEntry(0, "d")}, nil))
		resume()
		synctest.Wait()
		require.Equal(t, []string{"0 1 false", "1 0 true", "2 1 false"}, outcomes)
		require.Equal(t, []string{"a", "c", "d"}, r.bodies("t"))
	})
}

func TestAppendTxCommitsWithItsUpdate(t *testing.T) {
	r, abandoned := newRig(t), errors.New("abandoned")
	for body, verdict := range map[string]error{"kept": nil, "dropped": abandoned} {
		require.ErrorIs(t, r.Update(t.Context(), func(tx *mq.Tx) error {
			entry := logEntry(0, body)
			defer clear(entry.Body)
			return errors.Join(r.Log().AppendTx(tx, entry), verdict)
		}), verdict)
	}
	require.ErrorIs(t, r.View(t.Context(), func(tx *mq.Tx) error { return r.Log().AppendTx(tx, logEntry(0, "x")) }), mq.ErrInvalid)
	require.Equal(t, []string{"kept"}, r.bodies("t"))
}

func TestReadFindsAnyOffsetOfAQueueOnDiskOrInMemory(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var queues [4][]string
	for round := range 3 {
		r.reopen() // which writes the indexes
		var entries []mq.Entry
		for i := range 3000 {
			queue, body := int32(i%2), fmt.Sprint(round, "/", i)
			if i%1400 == 0 {
				queue = 2
			}
			entries, queues[queue] = append(entries, logEntry(queue, body)), append(queues[queue], body)
		}
		r.appendEntries(entries...)
	}
	for queue, want := range queues {
		require.Equal(t, [2]int64{0, int64(len(want))}, r.queueBounds("t", int32(queue)))
		require.Equal(t, want, rawBodies(r.readQueue("t", int32(queue), -5)))
		require.Empty(t, r.readQueue("t", int32(queue), int64(len(want))+1))
		for offset := 0; offset < len(want); offset += 1 + len(want)/50 {
			records, err := r.Log().Read("t", int32(queue), int64(offset), 3)
			require.NoError(t, err)
			require.Equal(t, want[offset:min(offset+3, len(want))], rawBodies(records))
		}
	}
}

func TestReadStopsPast256KiBButAlwaysGivesOne(t *testing.T) {
	r, medium := newRig(t), logEntry(0, strings.Repeat("x", 100<<10))
	r.appendEntries(logEntry(0, strings.Repeat("x", 1<<20)), medium, medium, medium, medium)
	for offset, want := range []int{1, 3} {
		records, err := r.Log().Read("t", 0, int64(offset), 100)
		require.NoError(t, err)
		require.Equal(t, want, len(records))
	}
}

func TestWhatReadReturnsBelongsToTheCaller(t *testing.T) {
	r := newRig(t)
	r.appendEntries(logEntry(0, "first"), logEntry(0, "second"))
	records := r.readQueue("t", 0, 0)
	clear(records[0].Body)
	_ = append(records[0].Body, make([]byte, 200)...)
	again := r.readQueue("t", 0, 0)
	require.NoError(t, r.Close()) // unmaps the file
	require.Equal(t, "second", string(records[1].Body))
	require.Equal(t, []string{"first", "second"}, rawBodies(again))
}

func TestAnUnknownTopicOrQueueIsNotFound(t *testing.T) {
	r := newRig(t)
	log := r.Log()
	r.sendText("t", "x")
	for topic, queues := range map[string][]int32{"t": {-1, 4}, "other": {0}} {
		for _, queue := range queues {
			_, _, err := log.Bounds(topic, queue)
			for _, err := range []error{
				err, errorOnly(log.Read(topic, queue, 0, 1)), errorOnly(log.OffsetAt(topic, queue, time.Now())),
				errorOnly(log.Offset("g", topic, queue)), log.Commit("g", topic, queue, 0), log.Wait(t.Context(), topic, queue, 0),
			} {
				require.ErrorIs(t, err, mq.ErrNotFound)
			}
		}
	}
	require.ErrorIs(t, errorOnly(log.Queues("other")), mq.ErrNotFound)
	require.Empty(t, r.stats().Groups)
}

func TestOffsetAtFindsTheFirstRecordAtOrAfterATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, start := newRig(t), time.Now()
		for range 3 {
			r.appendEntries(logEntry(0, "x"), logEntry(1, "x"), logEntry(1, "x"))
			time.Sleep(time.Minute)
		}
		for after, want := range map[time.Duration]int64{-time.Hour: 0, 0: 0, time.Millisecond: 2, time.Minute: 2, 2 * time.Minute: 4, time.Hour: 6} {
			offset, err := r.Log().OffsetAt("t", 1, start.Add(after))
			require.NoError(t, err)
			require.Equal(t, want, offset, after)
		}
	})
}

func TestWaitEndsWithARecordInItsQueueOrWithTheTopic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		wait := func(ctx context.Context, topic string, offset int64) chan error {
			ended := make(chan error, 1)
			go func() { ended <- r.Log().Wait(ctx, topic, 0, offset) }()
			synctest.Wait()
			return ended
		}
		r.sendText("t", "x")
		r.sendText("u", "x")
		require.NoError(t, <-wait(t.Context(), "t", 0))

		ended := wait(t.Context(), "t", 1)
		r.appendEntries(logEntry(1, "another queue"))
		time.Sleep(time.Hour)
		require.Empty(t, ended)
		r.appendEntries(logEntry(0, "x"))
		require.NoError(t, <-ended)

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, <-wait(ctx, "t", 2), context.DeadlineExceeded)

		ended = wait(t.Context(), "t", 2)
		require.NoError(t, r.DeleteTopic(t.Context(), "t"))
		require.ErrorIs(t, <-ended, mq.ErrNotFound)

		ended = wait(t.Context(), "u", 1)
		require.NoError(t, r.Close())
		require.ErrorIs(t, <-ended, mq.ErrClosed)
	})
}

func TestReadAtFindsOnlyWhereARecordStarts(t *testing.T) {
	r := newRig(t)
	const bodyAt = 88
	forged, err := mq.RawRecord{Topic: "t", CommitLogOffset: bodyAt, Body: []byte("forged")}.AppendBinary(nil)
	require.NoError(t, err)
	results := r.appendEntries(logEntry(0, string(forged)), logEntry(0, "second"))
	for offset := int64(-1); offset < 400; offset++ {
		record, err := r.Log().ReadAt(offset)
		switch offset {
		case 0:
			require.True(t, bytes.Equal(forged, record.Body))
		case results[1].CommitLogOffset:
			require.Equal(t, "second", string(record.Body))
		default:
			require.ErrorIs(t, err, mq.ErrNotFound)
		}
	}
	require.Zero(t, r.stats().Damaged)
}

func TestScanGoesFromAnyOffsetToWhereTheLogEnded(t *testing.T) {
	r := newRig(t)
	var entries []mq.Entry
	for i := range 200 {
		entries = append(entries, logEntry(-1, strconv.Itoa(i)+strings.Repeat(" ", 3000)))
	}
	results := r.appendEntries(entries...)
	r.sendText("deleted", "x")
	require.NoError(t, r.DeleteTopic(t.Context(), "deleted"))
	require.Len(t, collect(t, r.Log().Scan(t.Context(), results[150].CommitLogOffset)), 50)
	require.Len(t, collect(t, r.Log().Scan(t.Context(), results[150].CommitLogOffset+1)), 49)

	seen := 0
	for record, err := range r.Log().Scan(t.Context(), -1) {
		require.NoError(t, err)
		require.Equal(t, entries[seen].Body, record.Body)
		r.sendText("t", "too late")
		seen++
	}
	require.Equal(t, len(entries), seen)
}

func TestADelayedEntryWaitsInTheScheduleTopic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, entry := newRig(t), logEntry(2, "x")
		entry.DeliverAt, entry.DedupKey = time.Now().Add(time.Hour), "k"
		results := r.appendEntries(entry, entry)
		require.True(t, results[1].Duplicate)
		waiting, err := r.Log().ReadAt(results[0].CommitLogOffset)
		require.NoError(t, err)
		require.Equal(t, []string{"SCHEDULE_TOPIC_XXXX", "t", "2", strconv.FormatInt(entry.DeliverAt.UnixMilli(), 10)},
			[]string{waiting.Topic, waiting.Property("REAL_TOPIC"), waiting.Property("REAL_QID"), waiting.Property("TIMER_DELIVER_MS")})
		require.ErrorIs(t, r.Log().SendBack(t.Context(), "g", waiting.CommitLogOffset, 0), mq.ErrInvalid)
		require.NoError(t, r.Log().Resolve(t.Context(), waiting.CommitLogOffset, true)) // it is no half

		require.NoError(t, r.Log().Wait(t.Context(), "t", 2, 0))
		require.WithinDuration(t, entry.DeliverAt, time.Now(), 0)
		require.Equal(t, r.readQueue("t", 2, 0), collect(t, r.Log().Scan(t.Context(), 0)))
	})
}

func TestResolveSettlesAHalfOnce(t *testing.T) {
	r := newRig(t)
	half := func(body string) mq.Entry {
		entry := logEntry(1, body)
		entry.Half, entry.SysFlag, entry.Properties = true, 4, "PGROUP\x01p"
		return entry
	}
	results := r.appendEntries(logEntry(0, "plain"), half("committed"), half("rolled back"))
	plain, committed, rolledBack := results[0].CommitLogOffset, results[1].CommitLogOffset, results[2].CommitLogOffset
	open, err := r.Log().ReadAt(committed)
	require.NoError(t, err)
	require.Equal(t, "RMQ_SYS_TRANS_HALF_TOPIC", open.Topic)
	require.Equal(t, []string{"plain"}, r.bodies("t"))

	r.reopen()
	require.NoError(t, r.Log().Resolve(t.Context(), committed, true))
	require.NoError(t, r.Log().Resolve(t.Context(), rolledBack, false))
	for _, offset := range []int64{committed, rolledBack, plain, committed + 1, -1, 1 << 40} {
		require.NoError(t, r.Log().Resolve(t.Context(), offset, true))
	}
	require.Equal(t, []string{"plain", "committed"}, r.bodies("t"))
	delivered := r.readQueue("t", 1, 0)[0]
	require.EqualValues(t, 8, delivered.SysFlag)
	require.Equal(t, committed, delivered.PreparedTransactionOffset)
	require.ErrorIs(t, errorOnly(r.Log().ReadAt(rolledBack)), mq.ErrNotFound)
	require.Zero(t, r.stats().Halves)
}

func TestABodyThatDoesNotInflateIsDeadLetteredAndBlocksNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, entry := newRig(t), logEntry(0, "not zlib")
		entry.SysFlag = 1
		r.appendEntries(entry, logEntry(0, "next"))
		require.Equal(t, "next", string(r.receive(r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t"})).Body))
		letters := collect(t, r.DeadLetters(t.Context(), "g"))
		require.Len(t, letters, 1)
		require.Equal(t, "not zlib", string(letters[0].Body))
		require.True(t, letters[0].BodyCompressed)
		require.Contains(t, letters[0].LastError, "does not inflate")
	})
}
