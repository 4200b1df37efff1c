package commit_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/enginetest"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/errs"
)

var errOwn = errors.New("the operation's own error")

func TestWaitingRequestsShareACommitAfterTheJobs(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Connect(&job{rig: r, name: "job1"}, &job{rig: r, name: "job2"})
		failing := &commit.Request{Op: commit.Func(func(*commit.Batch) error { return errOwn })}
		assert.Equal(t, []error{nil, errOwn, nil}, r.startWith(r.request("a", 1), failing, r.request("b", 1)))
		assert.Equal(t, []string{"job1 job2 a b"}, r.batches)
	})
}

func TestARequestThatIsAloneHasNoJobAndNoOtherRequest(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Connect(&job{rig: r, name: "job"})
		first, later := r.request("first", 1), r.request("later", 1)
		first.Alone, later.Alone = true, true
		r.startWith(first, r.request("a", 1), r.request("b", 1), later, r.request("c", 1))
		assert.Equal(t, []string{"first", "job a b", "later", "c"}, r.batches)
	})
}

func TestACommitTakesOneRequestOfAnySizeAndNoMoreThanMaxBytesOfOthers(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		first, second := r.request("first", 1), r.request("second", 1)
		first.Bytes, second.Bytes = 2*commit.MaxBytes, 2*commit.MaxBytes
		r.startWith(first, second, r.request("small", 1))
		assert.Equal(t, []string{"first", "second small"}, r.batches)
	})
}

func TestTheStagesComeInOrder(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Start()
		synctest.Wait()
		var stages []string
		note := func(stage string) { stages = append(stages, stage) }
		r.OnSave = func(*commit.Batch) { note("save") }
		r.OnPublish = func(*commit.Batch, error) { note("publish " + r.stored()[0]) }
		err := r.Queue.DoThen(t.Context(), func(b *commit.Batch) error {
			note("apply")
			b.SetValue("key", []byte("value"))
			b.OnPublish(func(bool) { note("told") })
			return nil
		}, func(error) error {
			note("done")
			return errOwn
		})
		assert.Equal(t, errOwn, err)
		assert.Equal(t, []string{"apply", "save", "publish key", "told", "done"}, stages)
	})
}

func TestAContextCountsUntilTheWriterTakesTheRequest(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Start()
		late, cancelLate := context.WithCancel(t.Context())
		early, cancelEarly := context.WithCancel(t.Context())
		release, taken, queued := make(chan struct{}), make(chan error, 1), make(chan error, 1)
		go func() {
			taken <- r.Queue.Do(late, func(b *commit.Batch) error {
				<-release
				r.write(b, "taken", 1)
				return nil
			})
		}()
		synctest.Wait()
		go func() { queued <- r.Queue.Submit(early, r.request("queued", 1)) }()
		synctest.Wait()
		cancelLate()
		cancelEarly()
		assert.Equal(t, context.Canceled, <-queued)
		assert.Equal(t, context.Canceled, r.Queue.Submit(early, r.request("never queued", 1)))
		assert.Equal(t, context.Canceled, r.Queue.FlushUnlessCancelled(early))
		close(release)
		assert.NoError(t, <-taken)
		require.NoError(t, r.Queue.Flush(t.Context()))
		assert.Equal(t, []string{"taken"}, r.stored())
	})
}

func TestAsynchronousRequestsWaitForMemory(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		var ended outcomes
		large := func() *commit.Request { return &commit.Request{Op: &ended, Bytes: 20 << 20} }
		require.True(t, r.Queue.TrySubmitAsync(large()), "the first may have any size")
		require.False(t, r.Queue.TrySubmitAsync(large()))
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.Equal(t, context.DeadlineExceeded, r.Queue.SubmitAsync(brief, large()))

		accepted := make(chan error)
		go func() { accepted <- r.Queue.SubmitAsync(t.Context(), large()) }()
		synctest.Wait()
		r.Start()
		require.NoError(t, <-accepted)
		synctest.Wait()
		assert.Equal(t, outcomes{nil, nil}, ended)
	})
}

func TestCloseStoresWhatWasAcceptedAndMarksTheFileClean(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Start()
		synctest.Wait()
		assert.False(t, r.Store.Head().Clean)
		require.True(t, r.Queue.TrySubmitAsync(r.request("accepted", 1)))
		require.NoError(t, r.Queue.Close())
		require.NoError(t, r.Queue.Close())
		assert.Equal(t, errs.Closed, r.Queue.Flush(t.Context()))
		assert.Equal(t, []string{"accepted"}, r.stored())
		assert.True(t, r.Reopen().Store.Head().Clean)
	})
}

func TestAReadOnlyQueueRefusesEverything(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Queue.StartReadOnly()
		assert.Equal(t, errs.ReadOnly, r.Queue.Submit(t.Context(), r.request("a", 1)))
		assert.Equal(t, errs.ReadOnly, r.Queue.SubmitAsync(t.Context(), r.request("b", 1)))
		require.NoError(t, r.Queue.Close())
		assert.Zero(t, r.Store.Commits())
	})
}

func TestAFullDiskFailsAWholeBatchAndLeavesNothingOfItsHead(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		var ids []int64
		takeID := func(b *commit.Batch) error {
			ids = append(ids, b.NewID())
			return nil
		}
		r.DiskFull.Store(true)
		for _, err := range r.startWith(r.request("a", 1), &commit.Request{Op: commit.Func(takeID)}) {
			assert.True(t, r.Queue.IsOwnFull(err))
			assert.False(t, enginetest.New(t, enginetest.Queue).Queue.IsOwnFull(err))
		}
		r.DiskFull.Store(false)
		require.NoError(t, r.Queue.Do(t.Context(), takeID))
		require.NoError(t, r.Queue.Submit(t.Context(), r.request("b", 1)))
		assert.Equal(t, ids[0], ids[1])
		assert.Equal(t, []string{"b"}, r.stored())
	})
}

func TestBetweenRunsOnlyAfterACommitThatSucceeds(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Start()
		synctest.Wait()
		r.OnSave = func(b *commit.Batch) { b.ForceCommit() }
		between := func() error { return errOwn }
		assert.Equal(t, errOwn, r.Queue.Between(t.Context(), between))
		r.DiskFull.Store(true)
		assert.ErrorIs(t, r.Queue.Between(t.Context(), between), errs.Full)
	})
}

func TestDamageOrAPanicEndsAllWriting(t *testing.T) {
	for want, apply := range map[error]commit.Func{
		errs.Corrupt: func(*commit.Batch) error { store.Corrupt("a bad page"); return nil },
		errs.Failed:  func(*commit.Batch) error { panic("a bug") },
	} {
		inBubble(t, func(t *testing.T, r *rig) {
			r.Connect(&job{rig: r, name: "job", due: r.Clock.Now().After(time.Minute)})
			next := r.request("next", 1)
			next.Alone = true
			for _, err := range r.startWith(r.request("beside", 1), &commit.Request{Op: apply}, next) {
				assert.ErrorIs(t, err, want)
			}
			time.Sleep(time.Hour)
			assert.ErrorIs(t, r.Queue.Flush(t.Context()), want)
			assert.ErrorIs(t, r.Queue.Close(), want)
			assert.Empty(t, r.stored())
		})
	}
}
