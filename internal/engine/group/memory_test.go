package group_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/engine/group"
)

type uncounted struct{}

func (uncounted) Ended(*group.Row, group.Reason) {}

func TestAReadmittedMessageKeepsItsAttemptsItsWaitAndItsKey(t *testing.T) {
	s, policy, key := group.New(nil, uncounted{}, new(group.Gate)), &group.Member{MaxAttempts: -1}, group.Keys{group.OrderLine: 7}
	require.NoError(t, s.Readmit(group.Row{Offset: 1, Attempts: 3, Due: 5000, MaxBatch: 2, Cause: "no"}, key))
	require.NoError(t, s.Readmit(group.Row{Offset: 2}, key))
	require.NoError(t, s.Wake(policy, time.UnixMilli(4999)))
	require.EqualValues(t, group.None, s.Peek())

	require.NoError(t, s.Wake(policy, time.UnixMilli(5000)))
	require.EqualValues(t, 1, s.Peek())
	var l group.Lease
	require.True(t, s.Take(&l, policy, time.UnixMilli(5000), true))
	require.Equal(t, []int{4, 2}, []int{l.Attempt, l.MaxBatch})
	require.Equal(t, "no", s.Row(1).Cause)
}
