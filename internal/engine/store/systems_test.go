package store

import (
	"os"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/errs"
)

// closedStore returns the path of one, and its last transaction.
func closedStore(t *testing.T) (path string, txID int) {
	s := openForTest(t, newPath(t), Options{})
	require.NoError(t, commitValue(s, "key"))
	require.NoError(t, s.Close())
	return s.path, s.view.txID
}

func TestReopeningAfterCompactWaitsForAReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, txID := closedStore(t)
		reader := openForTest(t, path, Options{ReadOnly: true})
		time.AfterFunc(5*time.Second, func() { _ = reader.Close() })
		f, err := reopenUnchanged(path, true, txID)
		require.NoError(t, err)
		require.NoError(t, f.close())

		openForTest(t, path, Options{ReadOnly: true})
		_, err = reopenUnchanged(path, true, txID)
		require.ErrorIs(t, err, errs.Locked, "it does not wait for ever")
	})
}

func TestReopeningAfterCompactRefusesAFileThatAnotherHasWritten(t *testing.T) {
	path, txID := closedStore(t)
	other := openForTest(t, path, Options{})
	require.NoError(t, commitValue(other, "other"))
	require.NoError(t, other.Close())
	_, err := reopenUnchanged(path, true, txID)
	require.ErrorIs(t, err, errReplaced)
	openForTest(t, path, Options{})
}

func TestReplacingAClosedFileKeepsTheStoreInUse(t *testing.T) {
	s := openForTest(t, newPath(t), Options{})
	require.NoError(t, commitValue(s, "before"))
	c, err := s.NewCopy()
	require.NoError(t, err)
	defer c.Discard()
	c.TakeChanges()
	require.NoError(t, s.Read(func(snapshot *Snapshot) { c.Read(snapshot, nil) }))
	require.NoError(t, c.Write())
	require.NoError(t, c.Finish())
	s.marker.flush()
	require.NoError(t, c.replaceClosed())
	require.NoError(t, commitValue(s, "after"))
	require.NoError(t, s.Read(func(snapshot *Snapshot) { require.NotNil(t, snapshot.Value("before")) }))
}

func TestOpenWritesTheNewestMetaPageAgainAndChangesNothing(t *testing.T) {
	path, _ := closedStore(t)
	before, err := os.ReadFile(path)
	require.NoError(t, err)
	longAgo := time.Unix(1e9, 0)
	require.NoError(t, os.Chtimes(path, longAgo, longAgo))
	s, err := Open(path, Options{})
	require.NoError(t, err)
	require.NoError(t, s.Close())
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.True(t, info.ModTime().After(longAgo))
	after, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, before, after)
}

func TestADirectoryThatCannotBeSyncedIsNoError(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it needs Linux's /proc, whose directories give EINVAL")
	}
	require.NoError(t, syncDirectory("/proc/store.db"))
	require.Error(t, syncDirectory(newPath(t)+"/missing/store.db"))
}
