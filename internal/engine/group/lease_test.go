package group

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWhatAFailureInABatchDoes(t *testing.T) {
	for name, c := range map[string]struct {
		batch, maxAttempts int
		failure            Failure
		status             Status
		attempts, maxBatch int
	}{
		"shared":                      {9, 5, Failure{}, Waiting, 1, 5},
		"shared by two":               {2, 5, Failure{}, Waiting, 1, 1},
		"shared, last":                {9, 1, Failure{}, Ready, 0, 5},
		"shared, last, with a wait":   {9, 1, Failure{Kind: RetryAfter, After: time.Hour}, Waiting, 0, 5},
		"shared, permanent":           {9, 5, Failure{Kind: Permanent}, Ready, 0, 5},
		"alone":                       {1, 5, Failure{}, Waiting, 1, 0},
		"alone, last":                 {1, 1, Failure{}, GivenUp, 1, 0},
		"named":                       {9, 5, Failure{Own: true}, Waiting, 1, 5},
		"named, last but one":         {9, 2, Failure{Own: true}, Waiting, 1, 1},
		"named, permanent":            {9, 5, Failure{Kind: Permanent, Own: true}, GivenUp, 1, 5},
		"an outage narrows no batch":  {9, 1, Failure{Kind: Outage}, Ready, 0, 0},
		"nor does a snooze, if named": {9, 1, Failure{Kind: Snooze, After: time.Hour, Own: true}, Waiting, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, 0)
			b.member.MaxAttempts = c.maxAttempts
			lease := b.take(epoch)
			lease.HandOut(c.batch, nil)
			require.NoError(t, lease.Fail(c.failure, epoch))
			b.save()
			row := b.store.rows[0]
			assert.Equal(t, c.status, row.Status)
			assert.Equal(t, c.attempts, row.Attempts)
			assert.Equal(t, c.maxBatch, row.MaxBatch)
		})
	}
}

func TestAHalvedMessageJoinsNoLargerBatch(t *testing.T) {
	b := newBench(t, 0)
	b.take(epoch).HandOut(6, nil)
	b.Lapse(epoch.Add(b.member.Timeout))
	assert.True(t, b.Fits(2))
	assert.False(t, b.Fits(3))
}
