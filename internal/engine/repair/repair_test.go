package repair_test

import (
	"context"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/engine"
	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/enginetest"
	"github.com/mq/mq/internal/engine/repair"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/errs"
)

// missing is a log offset at which no test has a record.
const missing = 1 << 40

// rig has the message "first" in the topic "t", and is its own repair.Disk.
type rig struct {
	*enginetest.Rig
	t                    *testing.T
	copies, replacements int
}

func (r *rig) AddCopies(n int) { r.copies += n }

func (r *rig) Replaced() { r.replacements++ }

func newRig(t *testing.T) *rig {
	r := &rig{Rig: enginetest.New(t, enginetest.Groups), t: t}
	r.Send(enginetest.Draft("t", "first"))
	return r
}

func (r *rig) parts() repair.Parts {
	return repair.Parts{Queue: r.Queue, Log: r.Log, Groups: r.Groups, Disk: r}
}

func (r *rig) requireNoCopy() {
	r.t.Helper()
	files, err := os.ReadDir(filepath.Dir(r.Store.Path()))
	require.NoError(r.t, err)
	require.Len(r.t, files, 1)
	require.Zero(r.t, r.copies)
}

func ignore(int64, int64) {}

// unfinished returns a Progress that calls fn for each report but the last.
func unfinished(fn func()) repair.Progress {
	return func(done, total int64) {
		if done < total {
			fn()
		}
	}
}

func TestConversionGoesOnFromWhatIsStoredAndEnds(t *testing.T) {
	r := newRig(t)
	job, topic, now := repair.Conversion(r.Log), r.Log.Named("t").ID(), time.Now().UnixMilli()
	r.Connect(job)
	kept := []store.Timer{store.ExpiryTimer(now, topic, missing, false), store.ExpiryTimer(math.MaxInt64-1, topic, 0, false)}
	r.Commit(func(b *commit.Batch) {
		b.Head.Converting = true
		b.PutTimer(kept[0]) // It is due, and has yet to count its message.
		b.PutTimer(kept[1])
		for i := range int64(2 * commit.JobRows) {
			b.PutTimer(store.ExpiryTimer(2*now, topic, missing+i, false))
		}
		b.PutNamed(store.UniqueName("kept"), store.Named{TopicID: topic})
		b.PutNamed(store.UniqueName("gone"), store.Named{TopicID: topic, LogOffset: missing})
		b.PutFired(store.Fired{Offset: 1, Copy: 0, TopicID: topic})
		b.PutFired(store.Fired{Offset: 2, Copy: missing, TopicID: topic})
	})
	steps := 0
	for ; job.Due(r.Clock.Now()) == 0; steps++ {
		require.Less(t, steps, 3)
		r.Lose(job.Run)
		require.True(t, r.RunJobs(commit.Routine))
	}
	assert.Equal(t, 3, steps)

	r.Rig = r.Reopen()
	assert.False(t, r.Log.Head().Converting)
	r.Read(func(s *store.Snapshot) {
		assert.Equal(t, kept, slices.Collect(s.Timers(store.Expiries, 0)))
		assert.Equal(t, []int64{0}, slices.Collect(s.Offsets(store.FiredCopies, 0)))
		for key, want := range map[string]bool{"kept": true, "gone": false} {
			_, found := s.Named(topic, store.UniqueName(key))
			assert.Equal(t, want, found, key)
		}
	})
}

func TestCompactKeepsWhatIsSentWhileItCopies(t *testing.T) {
	r, want := newRig(t), []string{"first"}
	r.Start()
	require.NoError(t, r.parts().Compact(t.Context(), unfinished(func() {
		assert.Equal(t, 1, r.copies)
		r.Send(enginetest.Draft("t", "meanwhile"))
		want = append(want, "meanwhile")
	})))
	r.requireNoCopy()
	assert.Equal(t, 1, r.replacements)
	assert.Contains(t, want, "meanwhile")
	assert.Equal(t, want, r.Reopen().Bodies("t"))
}

func TestABackupIsAStoreAndReplacesNothing(t *testing.T) {
	r := newRig(t)
	r.Start()
	file, err := os.Create(filepath.Join(t.TempDir(), "backup"))
	require.NoError(t, err)
	require.NoError(t, r.parts().Backup(t.Context(), file, ignore))
	require.NoError(t, file.Close())
	r.requireNoCopy()
	assert.Zero(t, r.replacements)
	assert.Equal(t, []string{"first"}, enginetest.Open(t, file.Name(), enginetest.Log).Bodies("t"))
}

func TestACopyThatFailsGivesBackItsRoomAndChangesNothing(t *testing.T) {
	for want, fail := range map[error]func(*rig, context.CancelFunc){
		context.Canceled: func(_ *rig, cancel context.CancelFunc) { cancel() },
		errs.Full: func(r *rig, _ context.CancelFunc) {
			r.Commit(func(b *commit.Batch) { b.SetValue("unfolded", []byte("value")) })
			r.DiskFull.Store(true)
		},
	} {
		for _, backup := range []bool{false, true} {
			r := newRig(t)
			r.Start()
			ctx, cancel := context.WithCancel(t.Context())
			report := unfinished(func() {
				r.DiskFull.Store(false)
				fail(r, cancel)
			})
			if backup {
				require.ErrorIs(t, r.parts().Backup(ctx, new(strings.Builder), report), want)
			} else {
				require.ErrorIs(t, r.parts().Compact(ctx, report), want)
			}
			cancel()
			r.DiskFull.Store(false)
			r.requireNoCopy()
			assert.Zero(t, r.replacements)
			r.Send(enginetest.Draft("t", "second"))
			assert.Equal(t, []string{"first", "second"}, r.Reopen().Bodies("t"))
		}
	}
}

func TestVerifyNamesWhatDisagrees(t *testing.T) {
	for want, spoil := range map[string]func(*topics.Tx){
		`topic "t" has 1 messages, but has counted 0`: func(tx *topics.Tx) {
			tx.Remove(tx.Topic("t"), 0)
			tx.Batch.Remove(store.RemovedFrom(tx.Topic("t").ID()), 0)
		},
		"log offset 0 waits, but is not in the due index": func(tx *topics.Tx) {
			tx.PutWait(store.Wait{Due: 1})
			tx.DeleteTimer(store.Timer{At: 1})
		},
		"is damaged; and 5 more": func(tx *topics.Tx) {
			for i := range int64(15) {
				tx.PutWait(store.Wait{Offset: missing + i})
			}
		},
	} {
		r := newRig(t)
		r.Start()
		require.NoError(t, r.parts().Verify(t.Context(), ignore))
		r.Commit(func(b *commit.Batch) { spoil(r.Log.In(b)) })
		err := r.parts().Verify(t.Context(), ignore)
		assert.ErrorIs(t, err, errs.Corrupt)
		assert.ErrorContains(t, err, want)
	}
}

func TestVerifyIsNotMisledByCommitsBetweenItsSteps(t *testing.T) {
	r := newRig(t)
	r.Start()
	require.NoError(t, r.parts().Verify(t.Context(), unfinished(func() {
		r.Commit(func(b *commit.Batch) { assert.NoError(t, r.Groups.DeleteTopic(b, "t")) })
		r.Send(enginetest.Draft("t", "in a namesake"))
	})))
}

func TestSalvageDropsWhatRefersToLostRecordsAndWritesAWholeFileOrNone(t *testing.T) {
	r := newRig(t)
	r.Commit(func(b *commit.Batch) {
		b.PutWait(store.Wait{Offset: missing, TopicID: r.Log.Named("t").ID()})
		b.PutTimer(store.ExpiryTimer(1, r.Log.Named("t").ID(), missing, false))
	})
	r.Close()
	from := r.Store.Path()
	to := from + ".new"
	ctx, cancel := context.WithCancel(t.Context())
	_, _, err := engine.Salvage(ctx, from, to, 1, unfinished(cancel))
	require.ErrorIs(t, err, context.Canceled)
	r.requireNoCopy()

	records, lost, err := engine.Salvage(t.Context(), from, to, 1, ignore)
	require.NoError(t, err)
	assert.EqualValues(t, 1, records)
	assert.Equal(t, []string{"the delayed or half message at log offset 1099511627776"}, lost)
	_, _, err = engine.Salvage(t.Context(), from, to, 1, ignore)
	require.ErrorIs(t, err, fs.ErrExist)

	r.Rig = enginetest.Open(t, to, enginetest.Groups)
	assert.Equal(t, []string{"first"}, r.Bodies("t"))
	r.Read(func(s *store.Snapshot) { assert.Empty(t, slices.Collect(s.Timers(store.Expiries, 0))) })
	r.Start()
	assert.NoError(t, r.parts().Verify(t.Context(), ignore))
}

func TestTheShrinkerWaitsForACommitAndThenForAFileThatStaysMostlyFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 33 << 20
		r := newRig(t)
		r.Commit(func(b *commit.Batch) { b.SetValue("large", make([]byte, size)) })
		r.Start()
		s := r.parts().NewShrinker(func() (int64, error) { return r.Log.Used(), nil })
		s.Start()
		defer s.Stop()
		synctest.Wait()
		r.Commit(func(b *commit.Batch) {
			b.SetValue("large", nil)
			b.Fold()
		})
		isLargeAfter := func(d time.Duration) bool {
			time.Sleep(d)
			synctest.Wait()
			return r.Store.FileSize() > size
		}
		require.True(t, isLargeAfter(time.Hour), "it has not been told of the commit")
		s.NoteCommit()
		require.True(t, isLargeAfter(time.Minute))
		require.False(t, isLargeAfter(30*time.Second))
	})
}
