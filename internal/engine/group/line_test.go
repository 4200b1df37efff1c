package group

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// benchWith admits one message for each pair of keys, at offsets from 0.
func benchWith(t *testing.T, keys ...Keys) *bench {
	b := newBench(t)
	for offset, pair := range keys {
		require.NoError(t, b.Admit(int64(offset), 0, pair, 0))
	}
	return b
}

func TestAMessageWaitsUntilItIsFirstInBothLines(t *testing.T) {
	for first := range 2 {
		b := benchWith(t, Keys{7, 0}, Keys{0, 8}, Keys{7, 8}, Keys{7, 0}, Keys{0, 8})
		leases := b.takeAll(epoch)
		require.Len(t, leases, 2)
		require.NoError(t, leases[first].Ack())
		assert.Empty(t, b.takeAll(epoch))
		b.save()
		b.crash()
		assert.Equal(t, []int64{int64(1 - first), 2, 3, 4}, b.ackAll(epoch))
		b.save()
		assert.Equal(t, map[uint64]int64{7: None, 8: None}, b.store.tails)
	}
}

func TestMessagesThatShareBothKeysRunOneAtATime(t *testing.T) {
	for _, keys := range []Keys{{7, 8}, {7, 7}} {
		b := benchWith(t, keys, keys, keys)
		for offset := range int64(3) {
			b.save()
			leases := b.takeAll(epoch)
			require.Len(t, leases, 1)
			assert.Equal(t, offset, leases[0].Offset)
			require.NoError(t, leases[0].Ack())
		}
	}
}

func TestGivingUpAParkedMessageFreesTheLineThatItHeads(t *testing.T) {
	b := benchWith(t, Keys{7, 0}, Keys{7, 8}, Keys{0, 8}, Keys{7, 0})
	running := b.takeAll(epoch)
	require.Len(t, running, 1)
	b.save()
	givenUp, err := b.GiveUp(1)
	require.NoError(t, err)
	require.True(t, givenUp)
	assert.Equal(t, []int64{2}, b.ackAll(epoch))
	require.NoError(t, running[0].Ack())
	assert.Equal(t, []int64{3}, b.ackAll(epoch))
}
