package timers_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/enginetest"
	"github.com/mq/mq/internal/engine/timers"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

type halvesRig struct {
	*rig
	*timers.Halves
}

func withHalves(t *testing.T, test func(*testing.T, halvesRig)) {
	t.Helper()
	inBubble(t, func(t *testing.T, r *rig) {
		r.Start()
		test(t, halvesRig{r, timers.NewHalves(r.Queue, r.Log)})
	})
}

// appending returns the step that appends a half of a producer group, and sets offset.
func (r halvesRig) appending(producers string, held bool, offset *int64) func(*commit.Batch) {
	return func(b *commit.Batch) {
		drafts := []topics.Draft{enginetest.Draft("t", producers, record.PropProducer, producers)}
		drafts[0].Half, drafts[0].Held = true, held
		r.Log.In(b).AppendAll(drafts, false)
		r.NoteAppended(b, &drafts[0])
		*offset = drafts[0].Result.LogOffset
	}
}

func (r halvesRig) sendHalf(producers string, held bool) (offset int64) {
	r.Commit(r.appending(producers, held, &offset))
	return offset
}

// next returns the next half that is due and how long that took, which is never if none comes.
func (r halvesRig) next(c *timers.Checker) (timers.DueHalf, time.Duration) {
	start := time.Now()
	ctx, cancel := context.WithTimeout(r.t.Context(), never)
	defer cancel()
	half, err := c.Next(ctx)
	require.Equal(r.t, ctx.Err(), err)
	return half, time.Since(start)
}

func TestAHalfIsResolvedOnceAndOnlyByACommitThatSucceeds(t *testing.T) {
	withHalves(t, func(t *testing.T, r halvesRig) {
		kept, dropped := r.sendHalf("kept", false), r.sendHalf("dropped", false)
		r.DiskFull.Store(true)
		delivered, err := r.Resolve(t.Context(), kept, true)
		require.ErrorIs(t, err, errs.Full)
		require.Nil(t, delivered)
		r.DiskFull.Store(false)

		delivered, err = r.Resolve(t.Context(), kept, true)
		require.NoError(t, err)
		assert.Equal(t, kept, delivered.Record.PreparedOffset())
		for _, again := range []struct {
			offset  int64
			deliver bool
		}{{kept, true}, {kept, false}, {dropped, false}, {dropped, true}} {
			delivered, err = r.Resolve(t.Context(), again.offset, again.deliver)
			require.NoError(t, err)
			assert.Nil(t, delivered)
		}
		assert.Equal(t, []string{"kept"}, r.Bodies("t"))
	})
}

func TestADelayIsNoHalf(t *testing.T) {
	withHalves(t, func(t *testing.T, r halvesRig) {
		_, err := r.Resolve(t.Context(), r.Send(at(time.Hour, "a"))[0].Result.LogOffset, false)
		require.NoError(t, err)
		assert.Equal(t, []string{"a 1h0m0s"}, r.scheduled())
	})
}

func TestACheckerTakesOnlyItsGroupsHalvesThatNobodyElseHas(t *testing.T) {
	withHalves(t, func(t *testing.T, r halvesRig) {
		r.sendHalf("others", false)
		held, free := r.sendHalf("p", true), r.sendHalf("p", false)
		c := r.NewChecker("p", time.Minute, 0)
		defer c.Close()
		half, waited := r.next(c)
		assert.Equal(t, []any{free, 1, time.Minute}, []any{half.Offset, half.Check, waited})
		_, waited = r.next(c)
		assert.Equal(t, never, waited)
		time.AfterFunc(time.Second, func() { r.Release(held) })
		half, waited = r.next(c)
		assert.Equal(t, []any{held, time.Second}, []any{half.Offset, waited})
	})
}

func TestALostHalfDoesNotHoldTheOneThatGetsItsOffset(t *testing.T) {
	withHalves(t, func(t *testing.T, r halvesRig) {
		var lost int64
		r.Lose(r.appending("p", true, &lost))
		require.Equal(t, lost, r.sendHalf("p", false))
		_, waited := r.next(r.NewChecker("p", time.Minute, 0))
		assert.Equal(t, time.Minute, waited)
	})
}

func TestUnansweredChecksComeEverLaterOrEndInAbandonment(t *testing.T) {
	for maxChecks, want := range map[int][]time.Duration{
		0: {25 * time.Minute, 50 * time.Minute, time.Hour, time.Hour},
		3: {25 * time.Minute, 25 * time.Minute, 25 * time.Minute, never},
	} {
		withHalves(t, func(t *testing.T, r halvesRig) {
			offset, c := r.sendHalf("p", false), r.NewChecker("p", 25*time.Minute, maxChecks)
			for _, wait := range want {
				_, waited := r.next(c)
				assert.Equal(t, wait, waited)
				require.NoError(t, c.CountUnknown(t.Context(), offset))
				r.Release(offset)
			}
			if maxChecks > 0 {
				assert.Equal(t, []string{"p"}, r.Bodies(record.AbandonedTopic))
			}
		})
	}
}
