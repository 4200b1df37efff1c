package suite_test

import (
	"context"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// bytesWritten returns how much the process has written. The tests that ask do not run in parallel.
func bytesWritten(t testing.TB) (written int64) {
	counts, err := os.ReadFile("/proc/self/io")
	if err != nil {
		t.Skip(err)
	}
	var read int64
	_, err = fmt.Sscanf(string(counts), "rchar: %d\nwchar: %d", &read, &written)
	require.NoError(t, err)
	return written
}

// requireCheapCommits requires that a small send and its ack write about two pages, on average.
func (r *rig) requireCheapCommits() {
	const count = 1000
	c, before := r.worker(mq.ConsumerOptions{Topic: "small"}), bytesWritten(r.t)
	for range count {
		r.sendText("small", "a")
		require.NoError(r.t, r.receive(c).Ack())
	}
	each := (bytesWritten(r.t) - before) / count
	r.t.Logf("%d bytes written for each", each)
	require.Less(r.t, each, int64(10<<10))
	require.NoError(r.t, c.Close())
}

func TestALargeValueDoesNotTaxCommits(t *testing.T) {
	r := newRig(t)
	require.NoError(t, r.put("large", make([]byte, 4<<20)))
	r.requireCheapCommits()

	r.noJournal = true
	r.reopen()
	before := bytesWritten(t)
	require.NoError(t, r.put("larger", []byte("its neighbour")))
	require.Less(t, bytesWritten(t)-before, int64(64<<10))
}

func TestDeletedKeysDoNotTaxCommits(t *testing.T) {
	skipIfShort(t)
	r := newRig(t)
	for _, key := range numerals(64) {
		require.NoError(t, r.put(key, bulkNoise))
	}
	for _, key := range numerals(64) {
		require.NoError(t, r.Update(t.Context(), func(tx *mq.Tx) error { return tx.Delete(key) }))
	}
	r.requireCheapCommits()
}

func TestACancelledCompactDoesNotTaxCommits(t *testing.T) {
	skipIfShort(t)
	inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
		backlog := scaled(100, 2000)
		r.sendNumbered("t", 0, backlog, 1000_000)
		require.Len(t, r.ackAll(r.worker(mq.ConsumerOptions{})), backlog)
		ctx, cancel := context.WithCancel(t.Context())
		require.ErrorIs(t, r.Compact(mq.WithProgress(ctx, func(int64, int64) { cancel() })), context.Canceled)
		stats := r.stats()
		require.Less(t, stats.FileBytes-stats.UsedBytes, int64(48<<20), "the list of free pages stays short")
		r.requireCheapCommits()
		r.reopen()
		r.requireCheapCommits()
	})
}
