package oneway

import (
	"io"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEachLossIsReportedOnce(t *testing.T) {
	var losses Losses[string]
	require.NoError(t, losses.Report("a"))
	losses.Add("a", Loss{1, "first", io.EOF})
	losses.Add("a", Loss{2, "second", io.ErrShortWrite})
	losses.Add("b", Loss{4, "t", io.ErrClosedPipe})
	losses.Add("c", Loss{8, "t", io.ErrClosedPipe})

	require.EqualError(t, losses.Report("a"), `EOF (one-way sends lost: 3, as to topic "first")`)
	require.NoError(t, losses.Report("a"))
	rest := losses.ReportAll()
	require.ErrorIs(t, rest, io.ErrClosedPipe)
	require.ErrorContains(t, rest, "lost: 12")
	require.NoError(t, losses.Report("b"))
	require.NoError(t, losses.ReportAll())
	require.EqualValues(t, 15, losses.Total())
}
