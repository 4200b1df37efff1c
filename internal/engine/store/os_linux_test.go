package store

import (
	"fmt"
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// twoFilesOn8MiB returns empty files on a tmpfs that only the test's thread sees.
func twoFilesOn8MiB(t *testing.T) (own, other *os.File) {
	dir := t.TempDir()
	runtime.LockOSThread() // The thread ends with the test, and its mounts with it.
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		t.Skip("cannot make a mount namespace:", err)
	}
	require.NoError(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	require.NoError(t, unix.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprint("size=", 8<<20)))
	t.Cleanup(func() { require.NoError(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	create := func() *os.File {
		file, err := os.CreateTemp(dir, "")
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, file.Close()) })
		return file
	}
	return create(), create()
}

// A file that has set a range aside before, as after a reopen, needs less than it asks for.
func TestARefusalStandsOnlyWhileTheDiskWouldRepeatIt(t *testing.T) {
	own, other := twoFilesOn8MiB(t)
	require.True(t, new(allocator).preallocate(own, 0, 4<<20))
	require.True(t, new(allocator).preallocate(other, 0, 3<<20))

	var a allocator
	require.False(t, a.preallocate(own, 0, 6<<20))
	assert.True(t, a.preallocate(own, 0, 4<<20), "a range that ends sooner")
	require.False(t, a.preallocate(own, 0, 6<<20))
	require.NoError(t, other.Truncate(0))
	assert.True(t, a.preallocate(own, 0, 6<<20), "room has come back, though less than the range")

	require.False(t, a.preallocate(own, 0, 9<<20))
	assert.True(t, a.preallocate(own, 9<<20, 10<<20), "a range that the free blocks hold")
}

// A failed commit has the store ask again for what it has set aside.
func TestARefusalEndsOnceItsRangeIsGranted(t *testing.T) {
	own, other := twoFilesOn8MiB(t)
	var a allocator
	require.True(t, new(allocator).preallocate(other, 0, 8<<20))
	require.False(t, a.preallocate(own, 0, 1<<20))
	require.NoError(t, other.Truncate(0))
	require.True(t, a.preallocate(own, 0, 4<<20))
	require.True(t, new(allocator).preallocate(other, 0, 4<<20))
	assert.True(t, a.preallocate(own, 0, 2<<20))
}
