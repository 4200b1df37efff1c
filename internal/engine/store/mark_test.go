package store

import (
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/testhook"
)

func commitValue(s *Store, key string) error {
	return s.Write(func(b *Batch) Head {
		b.SetValue(key, []byte("value"))
		return Head{NextID: 1}
	})
}

func markOf(t *testing.T, path string) int64 {
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	marked, err := readMark(file)
	require.NoError(t, err)
	return marked
}

func TestMarkFollowsWithinASecondAndLeavesNoTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := openForTest(t, newPath(t), Options{})
		for n := range 40 {
			require.NoError(t, commitValue(s, modelKey(n)))
			require.Less(t, markOf(t, s.path), s.Commits(), "a commit does not write its own mark")
			time.Sleep(time.Second)
			synctest.Wait()
			require.Equal(t, s.Commits(), markOf(t, s.path))
			require.Nil(t, s.marker.timer)
		}
	})
}

func TestMarkNamesOnlyConfirmedCommitsWhileOneStalls(t *testing.T) {
	for _, toBolt := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			s := openForTest(t, newPath(t), Options{})
			for n := range 4 {
				require.NoError(t, commitValue(s, modelKey(n)))
			}
			s.SetHooks(testhook.Disk{NoJournal: toBolt, Commit: func(bool, func() error) error {
				time.Sleep(time.Second)
				require.EqualValues(t, 4, markOf(t, s.path))
				return syscall.EIO
			}})
			require.Error(t, commitValue(s, "fails"))
			time.Sleep(time.Second)
			require.NoError(t, s.Close())
			require.EqualValues(t, 4, markOf(t, s.path))
		})
	}
}

func TestMarkIsNotWrittenIntoAnotherStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := openForTest(t, newPath(t), Options{})
		backup, err := os.ReadFile(s.path)
		require.NoError(t, err)
		require.NoError(t, commitValue(s, "key"))
		_, err = s.file.os.WriteAt(backup, 0)
		require.NoError(t, err)
		time.Sleep(time.Second)
		require.Zero(t, markOf(t, s.path))
	})
}
