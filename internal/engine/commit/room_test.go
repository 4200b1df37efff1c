package commit_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/space"
	"github.com/mq/mq/internal/errs"
)

// prepared has a request call prepare first.
func prepared(request *commit.Request, prepare func(*commit.Batch)) *commit.Request {
	op := request.Op
	request.Op = commit.Func(func(b *commit.Batch) error {
		prepare(b)
		return op.Apply(b)
	})
	return request
}

func TestADroppedBatchIsAppliedAgainOnceThereIsRoom(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.refuseOver(0)
		r.Room.Free = func(commit.Need) { r.Room.Refuses = nil }
		var told []bool
		ids := map[int64]bool{}
		request := prepared(r.request("a", 100), func(b *commit.Batch) {
			assert.Nil(t, b.Value("a"))
			ids[b.NewID()] = true
			b.OnPublish(func(stored bool) { told = append(told, stored) })
		})
		assert.Equal(t, []error{nil}, r.startWith(request))
		assert.Equal(t, []bool{false, false, true}, told)
		assert.Len(t, ids, 1)
		assert.Equal(t, []string{"a"}, r.stored())
	})
}

func TestJobsDoNotWaitForARequestThatLacksRoom(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Connect(&job{rig: r, name: "job"})
		r.refuseOver(0)
		assert.ErrorIs(t, r.startWith(r.request("a", 100))[0], errs.Full)
		assert.Equal(t, []string{"[job a]", "job", "[a]"}, r.batches)
	})
}

func TestAGroupIsHalvedUntilOnlyWhatCannotFitIsRefused(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.refuseOver(1000)
		var flush outcomes
		got := r.startWith(r.request("a", 600), r.request("b", 600), r.request("huge", 2000), &commit.Request{Op: &flush}, r.request("c", 1))
		assert.True(t, r.Queue.IsOwnFull(got[2]))
		assert.Equal(t, []error{nil, nil, got[2], nil, nil}, got)
		assert.Equal(t, outcomes{nil}, flush, "Done is called once, however often Apply was")
		assert.Equal(t, []string{"a", "b", "c"}, r.stored())
	})
}

func TestGroupsGrowAgainOnceThereIsRoom(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.refuseOver(1000)
		requests := []*commit.Request{r.request("huge", 2000)}
		for _, name := range "abcdefg" {
			requests = append(requests, r.request(string(name), 1))
		}
		r.startWith(requests...)
		assert.Equal(t, []string{"a", "b c", "d e f g"}, r.batches[len(r.batches)-3:])
	})
}

func TestNewWorkDoesNotPassItsLineWithWorkThatMay(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Room.Refuses = func(need commit.Need) bool { return need.Line == space.New }
		moving := func(b *commit.Batch) { b.UpTo(space.Moving) }
		got := r.startWith(prepared(r.request("before", 1), moving), r.request("new", 1), prepared(r.request("after", 1), moving))
		require.ErrorIs(t, got[1], errs.Full)
		assert.Equal(t, []string{"after", "before"}, r.stored())
	})
}

func TestWorkThatGivesBackWhatItTakesGoesToTheLastLine(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Commit(func(b *commit.Batch) { b.SetValue("replaced", make([]byte, 500)) })
		r.Room.Refuses = func(need commit.Need) bool { return need.Line != space.Freeing }
		releasing := func(name string, bytes int64) *commit.Request {
			return prepared(r.request(name, 500), func(b *commit.Batch) {
				b.Releases(func(release *commit.Release) { release.Add(bytes, 1, 1) })
			})
		}
		requests := []*commit.Request{releasing("enough", 600), releasing("too little", 400), r.request("replaced", 499)}
		requests[1].Alone = true
		got := r.startWith(requests...)
		assert.ErrorIs(t, got[1], errs.Full)
		assert.Equal(t, []error{nil, got[1], nil}, got)
	})
}

func TestNoMessageMayBeDroppedForOptionalWork(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.refuseOver(0)
		var mayDrop []bool
		r.Room.Free = func(need commit.Need) { mayDrop = append(mayDrop, need.MayDrop) }
		optional := prepared(r.request("optional", 1), (*commit.Batch).Optional)
		optional.Alone = true
		r.startWith(optional, r.request("plain", 1))
		assert.Equal(t, []bool{false, true}, mayDrop)
	})
}

func TestABatchAsksAgainOnlyForACopyThatNeedsLess(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		var asked []int64
		r.Room.Refuses = func(need commit.Need) bool {
			asked = append(asked, need.Largest)
			return need.Line == space.Moving && need.Largest+int64(need.Spread) > 100
		}
		probe := commit.Func(func(b *commit.Batch) error {
			for _, size := range []int{300, 300, 400, 200, 250} {
				assert.False(t, b.FitsSpread(space.Moving, size, 50))
			}
			assert.False(t, b.FitsSpread(space.Moving, 90, 50))
			assert.True(t, b.Fits(space.Moving, 95))
			assert.True(t, b.FitsSpread(space.Freeing, 500, 50))
			return nil
		})
		assert.Equal(t, []error{nil}, r.startWith(&commit.Request{Op: probe}))
		assert.Equal(t, []int64{300, 200, 90, 95, 500}, asked)
	})
}
