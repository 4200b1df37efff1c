package topics_test

import (
	"bytes"
	"strconv"
	"strings"
	"testing"
	"time"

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

func TestAMergeKeepsTheKeysOfWhatItsOwnCommitSchedulesOrRemoves(t *testing.T) {
	r := newRig(t)
	removed := r.Send(draft("t", "removed", record.PropID, "own id", record.PropExpireAt, "9000000000000"))[0].Result.LogOffset
	for range 7 {
		r.Send(draft("t", "x", record.PropKeys, "other"))
		r.commit((*topics.Tx).Checkpoint)
	}
	_, err := r.Queue.CommitNow(commit.Reclaiming, func(b *commit.Batch) {
		tx, delay := r.Log.In(b), draft("t", "delay", record.PropKeys, "key")
		delay.Due = topics.DueAt(time.Now().Add(time.Hour))
		tx.AppendAll([]topics.Draft{delay}, false)
		tx.Remove(tx.Topic("t"), removed)
		tx.Checkpoint()
		tx.MergeKeys()
	})
	require.NoError(t, err)
	r.Read(func(s *store.Snapshot) { assert.Len(t, s.Runs(), 1) })
	assert.Equal(t, []string{"delay"}, r.lookup("t", "key"))
	r.commit(func(tx *topics.Tx) {
		_, ok := tx.Find(tx.Topic("t"), "own id")
		assert.True(t, ok)
	})
}

func TestHasRecordKnowsAChunkThatJoinsDistantSurvivors(t *testing.T) {
	r := newRig(t)
	var offsets []int64
	for _, body := range []string{"gone", "stays", "stays"} {
		ds := r.Send(draft("t", body), draft("t", strings.Repeat("x", 200_000)))
		offsets = append(offsets, ds[0].Result.LogOffset, ds[1].Result.LogOffset)
	}
	r.commit((*topics.Tx).Checkpoint)
	r.Commit(func(b *commit.Batch) {
		for _, offset := range offsets {
			var survivors []record.Record
			if stored := b.Record(offset); string(stored.Body()) == "stays" {
				survivors = append(survivors, bytes.Clone(stored))
			}
			b.ReplaceChunk(offset, survivors)
		}
		b.Fold()
	})
	r.Read(func(s *store.Snapshot) {
		assert.Equal(t, offsets[4], s.ChunkAt(offsets[2]).Key, "the survivors are joined")
		for i, want := range map[int]bool{0: false, 1: false, 2: true, 3: false, 4: true, 5: false} {
			assert.Equal(t, want, store.HasRecord(s, offsets[i]), i)
		}
	})
}
