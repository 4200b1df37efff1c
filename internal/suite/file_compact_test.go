package suite_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/engine/store/storetest"
)

// requireNoScratch checks that a store is alone in its directory.
func requireNoScratch(t testing.TB, path string) {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(filepath.Dir(path), "*"))
	require.NoError(t, err)
	require.Equal(t, []string{path}, files)
}

func TestCompactShrinksTheFileAndKeepsOffsets(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, mq.Options{Retention: -1})
		c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "bulk"})
		for n := range 8 {
			r.sendNumbered("bulk", n, n+1, 1_000_000)
			r.send(mq.Message{Topic: "kept", Keys: []string{"key"}, Body: []byte("kept")})
		}
		inFlight := r.receive(r.consumer(mq.ConsumerOptions{Group: "g", Topic: "kept"}))
		require.Len(t, r.ackAll(c), 8)
		kept := collect(t, r.Messages(t.Context(), "kept", mq.Earliest))
		require.Greater(t, r.sizeOnDisk(), int64(8_000_000))
		require.NoError(t, os.Chmod(r.path, 0o640))

		require.NoError(t, r.Compact(t.Context()))
		require.Less(t, r.sizeOnDisk(), int64(1<<20))
		require.Equal(t, r.sizeOnDisk(), r.stats().FileBytes)
		requireNoScratch(t, r.path)
		_, err := mq.Open(r.path, mq.Options{})
		require.ErrorIs(t, err, mq.ErrLocked)
		if info, _ := os.Stat(r.path); runtime.GOOS != "windows" {
			require.EqualValues(t, 0o640, info.Mode())
		}
		require.NoError(t, inFlight.Ack())
		next := r.send(mq.Message{Topic: "bulk", Body: []byte("next"), Queue: new(int32)})
		require.EqualValues(t, 2, next.QueueOffset)
		require.Greater(t, next.CommitLogOffset, kept[7].CommitLogOffset)

		r.reopen()
		require.Equal(t, kept[1:], collect(t, r.Messages(t.Context(), "kept", mq.Earliest)))
		require.Equal(t, kept[1:], collect(t, r.Lookup(t.Context(), "kept", "key")))
	})
}

// Progress is reported between the steps of a copy, so work done there meets each of them.
func TestCopiesHaveWhatChangedMeanwhile(t *testing.T) {
	t.Parallel()
	for name, takeCopy := range map[string]func(context.Context, *rig) string{
		"Compact": func(ctx context.Context, r *rig) string {
			require.NoError(r.t, r.Compact(ctx))
			return storeOf(r.t, contentsOf(r.t, r.path))
		},
		"Backup": func(ctx context.Context, r *rig) string {
			var backup bytes.Buffer
			require.NoError(r.t, r.Backup(ctx, &backup))
			return storeOf(r.t, backup.Bytes())
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, facts := newRig(t, mq.Options{Retention: -1, UnsafeNoSync: true}), new(workFacts)
				w, err := newWorkload(r.Broker, facts.note, func(err error) { t.Error(err) })
				require.NoError(t, err)
				w.traffic("before", 10)
				r.sendNumbered("ballast", 0, 6, 1_000_000)
				runs := []string{"first", "second"} // the first pass has two steps
				path := takeCopy(mq.WithProgress(t.Context(), func(int64, int64) {
					if len(runs) > 0 {
						w.traffic(runs[0], 20)
						runs = runs[1:]
					}
				}), r)
				require.Empty(t, runs)
				b, err := mq.Open(path, r.opts)
				require.NoError(t, err)
				defer b.Close()
				require.Empty(t, facts.audit(t, b))
			})
		})
	}
}

func TestStalledBackupHoldsUpNothing(t *testing.T) {
	r := newRig(t)
	r.sendNumbered("bulk", 0, 100, 1000)
	from, to := io.Pipe()
	defer from.Close()
	go func() { to.CloseWithError(r.Backup(t.Context(), to)) }()
	start := make([]byte, 1)
	_, err := from.Read(start)
	require.NoError(t, err)

	// The backup is stuck in its first Write.
	r.sendNumbered("bulk", 100, 200, 1000)
	require.NoError(t, r.Compact(t.Context()))
	require.NoError(t, r.Close())

	rest, err := io.ReadAll(from)
	require.NoError(t, err)
	requireNoScratch(t, r.path)
	backup := &rig{t: t, path: storeOf(t, slices.Concat(start, rest))}
	backup.open()
	defer backup.Close()
	require.NoError(t, backup.Verify(t.Context()))
	require.Equal(t, numbersBetween(0, 100), backup.keptNumbers("bulk"))
}

func TestCancelledBackupGivesBackTheDiskWhileItsWriterIsStalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.sendNumbered("bulk", 0, 100, 1000)
		from, to := io.Pipe()
		ctx, cancel := context.WithCancel(t.Context())
		go func() { to.CloseWithError(r.Backup(ctx, to)) }()
		synctest.Wait()
		require.NoError(t, r.Verify(t.Context()))
		require.NoError(t, r.Backup(t.Context(), io.Discard))

		cancel()
		synctest.Wait()
		requireNoScratch(t, r.path)
		_, err := io.ReadAll(from)
		require.ErrorIs(t, err, context.Canceled)
	})
}

func TestBackupReportsItsWritersError(t *testing.T) {
	r := newRig(t)
	r.sendText("orders", "a")
	from, to := io.Pipe()
	cause := errors.New("the tape has ended")
	require.NoError(t, from.CloseWithError(cause))
	require.ErrorIs(t, r.Backup(t.Context(), to), cause)
	requireNoScratch(t, r.path)
	r.sendText("orders", "b")
}

func TestReadOnlyBrokerBacksUpButDoesNotCompact(t *testing.T) {
	r := newRig(t)
	r.sendText("orders", "a")
	require.NoError(t, r.Close())
	before := contentsOf(t, r.path)
	b, err := mq.Open(r.path, mq.Options{ReadOnly: true})
	require.NoError(t, err)
	defer b.Close()
	require.ErrorIs(t, b.Compact(t.Context()), mq.ErrInvalid)
	var data bytes.Buffer
	require.NoError(t, b.Backup(t.Context(), &data))
	require.True(t, bytes.Equal(before, contentsOf(t, r.path)))
	backup := &rig{t: t, path: storeOf(t, data.Bytes())}
	backup.open()
	defer backup.Close()
	require.Equal(t, []string{"a"}, backup.bodies("orders"))
}

func TestLongOperationsReportProgressAndCanBeCancelled(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.sendNumbered("bulk", 0, 6, 1_000_000)
	source := storeOf(t, contentsOf(t, r.path))
	for name, run := range map[string]func(context.Context) error{
		"Compact": func(ctx context.Context) error { return r.Compact(ctx) },
		"Backup":  func(ctx context.Context) error { return r.Backup(ctx, io.Discard) },
		"Verify":  func(ctx context.Context) error { return r.Verify(ctx) },
		"Salvage": func(ctx context.Context) error {
			_, err := mq.Salvage(ctx, source, source+".new")
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			calls := 0
			require.ErrorIs(t, run(mq.WithProgress(ctx, func(int64, int64) { calls++; cancel() })), context.Canceled)
			require.Equal(t, 1, calls)
			require.ErrorIs(t, run(ctx), context.Canceled)
			requireNoScratch(t, r.path)
			requireNoScratch(t, source)
			r.sendText("orders", name)

			var dones []int64
			var finished []bool
			require.NoError(t, run(mq.WithProgress(t.Context(), func(done, total int64) {
				assert.LessOrEqual(t, done, total)
				dones, finished = append(dones, done), append(finished, done == total)
			})))
			require.Greater(t, len(dones), 2)
			require.True(t, slices.IsSorted(dones), dones)
			require.Equal(t, len(finished)-1, slices.Index(finished, true), "only the last call says that it is done")
			require.Greater(t, dones[len(dones)-1], int64(6_000_000))
			_ = os.Remove(source + ".new")
		})
	}
	require.Len(t, r.bodies("orders"), 4)
}

// bbolt makes these changes itself, so the page tree stays sound and only the
// store's own checks can find them.
func TestVerifyFindsWhatBboltCannot(t *testing.T) {
	_, sound := specimenBytes(t, 0)
	for _, bucket := range []string{"log", "index", "keys"} {
		for name, change := range map[string]func(*testing.T, string, string){"missing": storetest.DeleteFirst, "changed": storetest.ChangeFirst} {
			t.Run(bucket+"/"+name, func(t *testing.T) {
				path := storeOf(t, sound)
				change(t, path, bucket)

				b, err := mq.Open(path, mq.Options{ReadOnly: true, Logger: silentLogger})
				require.NoError(t, err)
				defer b.Close()
				require.ErrorIs(t, b.Verify(t.Context()), mq.ErrCorrupt)
			})
		}
	}
}

// bbolt writes its whole list of free pages with each commit, 8 bytes a page. So
// a send costs what it does on a fresh file as long as that list stays short.
func TestDrainedBacklogIsFreedAtThePaceOfWrites(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	// A fold of the whole journal is a larger commit, and has more pages kept free for it.
	for _, c := range []struct {
		noJournal        bool
		maxFree, maxGrow int64
	}{{true, 2 << 20, 1 << 20}, {false, 12 << 20, 4 << 20}} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, mq.Options{Retention: -1, UnsafeNoSync: true})
			r.noJournal = c.noJournal
			r.reopen()
			backlog := scaled(400, 5000)
			r.sendNumbered("bulk", 0, backlog, 100_000)
			r.reopen()
			require.Len(t, r.ackAll(r.consumer(mq.ConsumerOptions{Group: "g", Topic: "bulk"})), backlog)
			size := r.sizeOnDisk()
			for n := range 200 {
				r.sendNumbered("bulk", n, n+1, 100_000)
				stats := r.stats()
				require.Less(t, stats.FileBytes-stats.UsedBytes, c.maxFree)
			}
			require.Less(t, r.sizeOnDisk(), size+c.maxGrow, "the backlog's room is reused")
		})
	}
}

func TestCompactLeavesAnotherProgramTheWholeOldFile(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows replaces no file that is open")
	}
	for _, linked := range []bool{false, true} {
		r := newRig(t)
		r.sendNumbered("bulk", 0, 12, 1000_000)
		name := r.path
		if linked {
			name += ".link"
			require.NoError(t, os.Link(r.path, name))
		}
		outside, err := os.Open(name)
		require.NoError(t, err)
		before := r.sizeOnDisk()
		require.NoError(t, r.Compact(t.Context()))
		read, err := io.Copy(io.Discard, outside)
		require.NoError(t, errors.Join(err, outside.Close()))
		require.GreaterOrEqual(t, read, before)
	}
}

func TestACopyFollowsACompactThatRunsBesideIt(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	r := newRig(t)
	r.sendMany(7000, func(i int, m *mq.Message) {
		*m = numbered("junk", i, 8000)
		if i%50 == 0 {
			m.Topic = "kept"
		}
	})
	var backup bytes.Buffer
	compacted := false
	require.NoError(t, r.Backup(mq.WithProgress(t.Context(), func(done, _ int64) {
		if !compacted && done > 50<<20 {
			compacted = true
			require.NoError(t, r.DeleteTopic(t.Context(), "junk"))
			require.NoError(t, r.Compact(t.Context()))
		}
	}), &backup))
	require.True(t, compacted)

	restored := &rig{t: t, path: storeOf(t, backup.Bytes()), opts: r.opts}
	restored.open()
	defer restored.Close()
	require.NoError(t, restored.Verify(t.Context()))
	require.Len(t, restored.keptNumbers("kept"), 140)
	require.Less(t, restored.stats().UsedBytes, int64(4<<20))
}

// Compact takes another way when there is too much garbage to free in place.
func TestCompactLeavesALargeBacklogOfGarbageBehind(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
		const total = 4000
		r.sendMany(total, func(i int, m *mq.Message) {
			*m = numbered("t", i, 20_000)
			m.Keys, m.Tag = []string{fmt.Sprint("key", i)}, fmt.Sprint(i%2)
		})
		c := r.worker(mq.ConsumerOptions{Tags: []string{"0"}, Backoff: []time.Duration{time.Hour}})
		filtered, acked := collect(t, r.Lookup(t.Context(), "t", "key3951"))[0].ID, collect(t, r.Lookup(t.Context(), "t", "key3952"))[0].ID
		var held []int
		r.answerAll(c, func(d *mq.Delivery) error {
			if d.Flag%100 != 0 {
				return d.Ack()
			}
			held = append(held, int(d.Flag))
			return d.Nack(nil)
		})
		var replacements int
		file, err := os.Stat(r.path)
		require.NoError(t, err)
		require.NoError(t, r.Compact(mq.WithProgress(t.Context(), func(int64, int64) {
			r.sendText("meanwhile", "x")
			now, err := os.Stat(r.path)
			require.NoError(t, err)
			if !os.SameFile(file, now) {
				file, replacements = now, replacements+1
			}
		})))
		require.Equal(t, 2, replacements)
		r.requireState(filtered, mq.StateFiltered)
		r.requireState(acked, mq.StateAcked)
		require.Less(t, r.sizeOnDisk(), int64(2<<20))
		require.NoError(t, r.Verify(t.Context()))
		require.Equal(t, held, r.keptNumbers("t"))
		require.Len(t, collect(t, r.Lookup(t.Context(), "t", "key3900")), 1)
		time.Sleep(time.Hour)
		require.Equal(t, held, r.ackAll(c))
	})
}
