package group

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyTheMessageThatKillsItsWorkerIsGivenUp(t *testing.T) {
	const killer = 1
	b := newBench(t, 0, 0, 0)
	kills := 0
	for b.Len() > b.Count(GivenUp) {
		var running []Lease
		dies := false
		for l := (Lease{}); b.Take(&l, b.member, epoch, true); {
			running, dies = append(running, l), dies || l.Offset == killer
		}
		require.NotEmpty(t, running)
		for _, l := range running {
			if dies {
				require.NoError(t, l.Crash(epoch))
			} else {
				require.NoError(t, l.Ack())
			}
		}
		if dies {
			kills++
		}
		require.LessOrEqual(t, kills, b.member.MaxAttempts+1)
	}
	assert.Equal(t, []Reason{Acked, Acked}, b.ends)
	assert.EqualValues(t, killer, b.FirstGivenUp())
}
