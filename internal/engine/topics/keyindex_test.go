package topics_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/record"
)

func TestMergingTheKeyIndexLosesNoKeyAndDropsThoseOfDeadRecords(t *testing.T) {
	const runs, perRun = 8, 50
	r := newRig(t)
	var want []string
	for run := range runs {
		var ds []topics.Draft
		for key := range perRun {
			ds = append(ds, draft("t", strconv.Itoa(run), record.PropKeys, strconv.Itoa(key)), draft("dropped", "x", record.PropKeys, "0"))
		}
		r.Send(ds...)
		r.commit((*topics.Tx).Checkpoint)
		want = append(want, strconv.Itoa(run))
	}
	r.commit(func(tx *topics.Tx) { tx.RaiseFloor(tx.Topic("dropped"), topics.NoOffset) })
	r.Clock.Advance(2 * topics.RememberFor)

	merge := func(b *commit.Batch) { r.Log.In(b).MergeKeys() }
	r.DiskFull.Store(true)
	_, err := r.Queue.CommitNow(commit.Reclaiming, merge)
	require.Error(t, err)
	r.DiskFull.Store(false)
	for progress := true; progress; {
		for key := range perRun {
			require.Equal(t, want, r.lookup("t", strconv.Itoa(key)))
		}
		progress, err = r.Queue.CommitNow(commit.Reclaiming, merge)
		require.NoError(t, err)
	}
	r.Read(func(s *store.Snapshot) {
		if left := s.Runs(); assert.Len(t, left, 1) {
			assert.EqualValues(t, runs*perRun, left[0].Entries)
		}
	})
}
