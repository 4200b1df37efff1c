package group

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (b *bench) take(now time.Time) (lease *Lease) {
	lease = new(Lease)
	require.NoError(b.t, b.Wake(b.member, now))
	require.True(b.t, b.Take(lease, b.member, now, false))
	return lease
}

func TestReturningAndNewMessagesAlternate(t *testing.T) {
	b := newBench(t, 0, 0)
	for _, lease := range b.takeAll(epoch) {
		require.NoError(t, lease.Fail(Failure{Kind: Snooze}, epoch))
	}
	for offset := int64(2); offset < 5; offset++ {
		require.NoError(t, b.Admit(offset, 0, Keys{}, 0))
	}
	assert.Equal(t, []int64{0, 2, 1, 3, 4}, b.ackAll(epoch))
}

func TestAReleasedMessageKeepsItsTurn(t *testing.T) {
	b := newBench(t, 0, 0)
	leases := b.takeAll(epoch)
	require.NoError(t, leases[0].Fail(Failure{Kind: Snooze}, epoch))
	require.NoError(t, leases[1].Release())
	assert.Equal(t, []int64{1, 0}, b.ackAll(epoch))
}

func TestMoreThanAPageOfReturningMessagesAllGetTheirTurns(t *testing.T) {
	const messages, rounds = 2*returningPage + 50, 6
	b := newBench(t, make([]uint64, messages)...)
	lastTurn := make([]int, messages)
	for n := range rounds * messages {
		now := epoch.Add(time.Duration(n) * time.Millisecond)
		lease := b.take(now)
		lastTurn[lease.Offset] = n
		require.LessOrEqual(t, n-slices.Min(lastTurn), 3*messages, "deliveries since some message had a turn")
		require.NoError(t, lease.Fail(Failure{Kind: Snooze}, now))
		require.LessOrEqual(t, b.returning.Len(), 2*returningPage)
		if n%100 == 0 {
			b.save()
		}
	}
}
