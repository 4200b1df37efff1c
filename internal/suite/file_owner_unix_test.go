//go:build unix

package suite_test

import (
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCompactKeepsTheFilesOwnerAndMode(t *testing.T) {
	r := newRig(t)
	if err := os.Chown(r.path, 1234, 5678); err != nil {
		t.Skip("this user cannot give a file away:", err)
	}
	require.NoError(t, os.Chmod(r.path, 0o660))
	require.NoError(t, r.Compact(t.Context()))
	info, err := os.Stat(r.path)
	require.NoError(t, err)
	owner := info.Sys().(*syscall.Stat_t)
	require.EqualValues(t, 1234, owner.Uid)
	require.EqualValues(t, 5678, owner.Gid)
	require.EqualValues(t, 0o660, info.Mode().Perm())
}
