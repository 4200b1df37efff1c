package store

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

// A file system such as ext4 gives a deleted file's number to the next new file,
// as soon as the deleted one is closed. Compact closes such a file.
func TestANewFileIsNotTakenForADeletedOneThatIsClosing(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows deletes no open file")
	}
	first := newPath(t)
	require.NoError(t, openForTest(t, first, Options{}).Close())
	empty, err := os.ReadFile(first)
	require.NoError(t, err)
	var openers sync.WaitGroup
	for opener := range 8 {
		openers.Go(func() {
			t.Run(fmt.Sprint(opener), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					path := fmt.Sprint(first, opener)
					for range 300 {
						require.NoError(t, os.WriteFile(path, empty, 0o600))
						f, err := openFile(path, false, true)
						require.NoError(t, err)
						require.NoError(t, os.Remove(path))
						require.NoError(t, f.close())
					}
				})
			})
		})
	}
	openers.Wait()
}
