package suite_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/store/storetest"
)

const currentFormat = 3

// withVersion runs a test on each specimen that was written in a format version.
// One is as a kill left it, so Open also replays its log.
func withVersion(t *testing.T, version int, test func(t *testing.T, data []byte)) {
	for name, file := range map[string]string{"killed": "format-v%d.db.gz", "closed": "format-v%d-closed.db.gz"} {
		t.Run(name, func(t *testing.T) {
			data := unpackSpecimen(t, fmt.Sprintf(file, version))
			require.EqualValues(t, version, storetest.FormatVersion(t, storeOf(t, data)))
			test(t, data)
		})
	}
}

func unpackSpecimen(t *testing.T, file string) []byte {
	unpacked, err := gzip.NewReader(bytes.NewReader(contentsOf(t, testdata+"/"+file)))
	require.NoError(t, err)
	data, err := io.ReadAll(unpacked)
	require.NoError(t, err)
	return data
}

// requireSpecimenCounts reads a specimen without changing it.
func requireSpecimenCounts(t *testing.T, b *mq.Broker) {
	require.NoError(t, b.Verify(t.Context()))
	r := &rig{Broker: b, t: t}
	require.Equal(t, mq.TopicStats{Name: "orders", Queues: 3, MaxAge: 1000 * time.Hour, Messages: 120, Total: 120}, r.countsOf("orders"))
	require.Equal(t, mq.TopicStats{Name: "old", Queues: 4, Messages: 1, Total: 3}, r.countsOf("old"))
	require.EqualValues(t, 1, r.countsOf("later").Delayed)
	require.EqualValues(t, 1, r.stats().Halves)
	_, err := b.Log().Queues("deleted")
	require.ErrorIs(t, err, mq.ErrNotFound)
	letter := collect(t, b.DeadLetters(t.Context(), "billing"))[0]
	require.Equal(t, []any{"orders", 1, "never"}, []any{letter.Topic, letter.Attempts, letter.LastError})
	imported := collect(t, b.Messages(t.Context(), "imported", mq.Earliest))[0]
	require.Equal(t, "[2001:db8::1]:4000", imported.BornHost.String())
	require.Equal(t, []mq.Record{imported}, collect(t, b.Lookup(t.Context(), "imported", imported.ID)))
}

// requireWholeSpecimen opens a copy of a specimen, and consumes all of it.
func requireWholeSpecimen(t *testing.T, data []byte) {
	synctest.Test(t, func(t *testing.T) {
		path := storeOf(t, data)
		b, err := openSpecimen(path)
		require.NoError(t, err)
		defer b.Close()
		requireSpecimenCounts(t, b)
		reading := readSpecimen(b, 0)
		require.Empty(t, reading.errs)
		require.Equal(t, wantSpecimen(0), reading.names)
		require.NoError(t, b.Verify(t.Context()))
		require.NoError(t, b.Close())
		require.EqualValues(t, currentFormat, storetest.FormatVersion(t, path))
	})
}

// requireReadersSeeAll reads a specimen in each way that must not change it.
func requireReadersSeeAll(t *testing.T, data []byte) {
	path := storeOf(t, data)
	var backup bytes.Buffer
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(5 * time.Minute)
		r := openReadOnly(t, path)
		requireSpecimenCounts(t, r.Broker)
		require.NoError(t, r.Backup(t.Context(), &backup))
		require.NoError(t, r.Close())
		report, err := mq.Salvage(t.Context(), path, path+".new")
		require.NoError(t, err)
		require.Empty(t, report.Lost)
	})
	require.True(t, bytes.Equal(data, contentsOf(t, path)), "the file is left as it was")
	requireWholeSpecimen(t, backup.Bytes())
	requireWholeSpecimen(t, contentsOf(t, path+".new"))
}

func TestFormatVersion1OpensWhole(t *testing.T) { withVersion(t, 1, requireWholeSpecimen) }

func TestFormatVersion1IsReadWithoutAChange(t *testing.T) { withVersion(t, 1, requireReadersSeeAll) }

func TestWorkThatWaitsInVersion1CanBeSteered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Minute)
		r := &rig{t: t, path: storeOf(t, unpackSpecimen(t, "format-v1-waiting.db.gz"))}
		r.open()
		defer r.Close()
		for topic, delays := range map[string]int{"later": 2, "%RETRY%remote": 1} {
			scheduled := collect(t, r.Scheduled(t.Context(), topic))
			require.Len(t, scheduled, delays)
			for _, delay := range scheduled {
				require.NoError(t, r.Cancel(t.Context(), topic, delay.ID))
			}
			require.Zero(t, r.countsOf(topic).Delayed)
		}

		failed := collect(t, r.Pending(t.Context(), "g"))[0]
		require.Equal(t, []any{mq.PendingRetrying, 1}, []any{failed.State, failed.Attempts})
		require.NoError(t, r.RetryNow(t.Context(), "g", failed.ID))
		require.Equal(t, []string{"failed", "behind"}, r.ackReady(r.consumer(mq.ConsumerOptions{Group: "g", Topic: "jobs", Ordered: true})))
		require.NoError(t, r.Verify(t.Context()))
	})
}

func TestUpgradeIsOneCommitThatMayBeTorn(t *testing.T) {
	t.Parallel()
	for version := 1; version < currentFormat; version++ {
		requireUpgradeMayBeTorn(t, version)
	}
}

func requireUpgradeMayBeTorn(t *testing.T, version int) {
	withVersion(t, version, func(t *testing.T, data []byte) {
		var disk *simulatedDisk
		synctest.Test(t, func(t *testing.T) {
			disk = newSimulatedDisk(t, data, data, new(workFacts))
			time.Sleep(5 * time.Minute)
			b, err := mq.Open(disk.path, mq.Options{DedupWindow: 24 * time.Hour})
			require.NoError(t, err)
			require.NoError(t, b.Close())
		})
		commits, before := 0, version
		for w := range disk.replay() {
			if !w.toBolt {
				continue
			}
			require.EqualValues(t, before, storetest.FormatVersion(t, storeOf(t, w.before)))
			commits, before = commits+1, currentFormat
			require.EqualValues(t, currentFormat, storetest.FormatVersion(t, storeOf(t, w.with(w.sectors))))
			requireWholeSpecimen(t, w.with(w.sectors))
			for _, torn := range w.tears(rand.New(rand.NewPCG(7, 0)), scaled(3, 50)) {
				requireWholeSpecimen(t, torn)
			}
		}
		require.Positive(t, commits)
	})
}
