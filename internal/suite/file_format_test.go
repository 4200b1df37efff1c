package suite_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/engine/store/storetest"
	"github.com/mq/mq/internal/testhook"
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

func TestEachCommitOfAnUpgradeMayBeTorn(t *testing.T) {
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

func ownID(n int) string { return fmt.Sprint("own-id-", n) }

// version1WithDelays returns a file whose topic "later" has delays that end an hour
// after a bubble starts. Every other one has an id of its own, and so needs a name.
func version1WithDelays(t *testing.T, count int) (file []byte) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, path: filepath.Join(t.TempDir(), "queue.db"), opts: mq.Options{UnsafeNoSync: true}}
		r.open()
		r.consumer(mq.ConsumerOptions{Group: "g", Topic: "later"})
		for from := 0; from < count; from += 500 {
			entries := make([]mq.Entry, min(500, count-from))
			for i := range entries {
				entries[i] = mq.Entry{RawRecord: mq.RawRecord{Topic: "later", Body: []byte("body")}, DeliverAt: time.Now().Add(time.Hour)}
				if i%2 == 0 {
					entries[i].SetProperty("UNIQ_KEY", ownID(from+i))
				}
			}
			_, err := r.Log().Append(t.Context(), entries...)
			require.NoError(t, err)
		}
		require.NoError(t, r.Close())
		file = storetest.AsVersion1(t, r.path)
	})
	return file
}

// drainUpgraded steers and drains a store of version1WithDelays, and reopens it on the way.
func (r *rig) drainUpgraded(count int) {
	ctx := r.t.Context()
	for n := range 2 {
		require.Len(r.t, collect(r.t, r.Scheduled(ctx, "later")), count)
		require.NoError(r.t, r.Cancel(ctx, "later", ownID(2*n)))
		count--
		require.NoError(r.t, r.Verify(ctx))
		r.reopen()
	}
	c, acked := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "later"}), 0
	time.Sleep(time.Hour)
	for rounds := 0; acked < count && rounds < 100; rounds++ {
		acked += len(r.ackAll(c))
		time.Sleep(2 * time.Second)
	}
	require.Equal(r.t, count, acked)
	r.reopen()
	require.Empty(r.t, collect(r.t, r.Scheduled(ctx, "later")))
	require.NoError(r.t, r.Verify(ctx))
}

func TestUpgradeAddsNoRowsPastMaxBytes(t *testing.T) {
	t.Parallel()
	const count = 4000
	old := version1WithDelays(t, count)
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, path: storeOf(t, old), opts: mq.Options{UnsafeNoSync: true, MaxBytes: int64(len(old))}}
		r.open()
		defer func() { require.NoError(t, r.Close()) }()
		require.LessOrEqual(t, r.sizeOnDisk(), asFileSize(int64(len(old))+256<<10))
		require.NoError(t, r.Compact(t.Context()))
		rescued, lost := salvaged(t, r.fileImage())
		require.Empty(t, lost)
		require.Len(t, collect(t, rescued.Scheduled(t.Context(), "later")), count)
		r.drainUpgraded(count)
	})
}

func TestUpgradeMayStopAfterAnyStep(t *testing.T) {
	t.Parallel()
	const count = 6000
	old := version1WithDelays(t, count)
	for steps, stopped := 0, true; stopped; steps++ {
		synctest.Test(t, func(t *testing.T) {
			path, err := filepath.EvalSymlinks(storeOf(t, old))
			require.NoError(t, err)
			commits := 0
			detach := testhook.Attach(path, testhook.Disk{Commit: func(_ bool, commit func() error) error {
				commits++
				if commits > steps {
					return syscall.EIO
				}
				return commit()
			}})
			r := &rig{t: t, path: path, opts: mq.Options{UnsafeNoSync: true, Logger: silentLogger}}
			b, err := mq.Open(path, r.opts)
			detach()
			stopped = err != nil
			if !stopped {
				require.Greater(t, steps, 3, "the upgrade must take several steps")
				_ = b.Close() // Its commits fail too.
			}
			r.open()
			require.Len(t, collect(t, r.Scheduled(t.Context(), "later")), count)
			require.NoError(t, errors.Join(r.Cancel(t.Context(), "later", ownID(count-2)), r.Verify(t.Context()), r.Close()))
		})
	}
}

func TestSalvageOfVersion1NamesItsDelays(t *testing.T) {
	old := version1WithDelays(t, 10)
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		require.Empty(t, r.salvageInPlace(t, old))
		r.drainUpgraded(10)
	})
}
