package group

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// benchInTurns admits one message for each order key, at offsets from 0, where keys take turns.
func benchInTurns(t *testing.T, limits Limits, keys ...uint64) *bench {
	b := newBench(t)
	b.SetShares(NewShares(limits))
	for offset, key := range keys {
		require.NoError(t, b.Admit(int64(offset), 0, Keys{TurnLine: ShareOf(key)}, 0))
	}
	return b
}

// takeInTurn is for a log that has been read to its end. It returns nil if no message may be leased.
func (b *bench) takeInTurn(now time.Time) *Lease {
	require.NoError(b.t, b.Wake(b.member, now))
	if b.WantsNew() {
		b.rounds.End(Never, 0, now)
	}
	if lease := new(Lease); b.Take(lease, b.member, now, false) {
		return lease
	}
	return nil
}

func TestOnlyTheNextMessageOfAKeyStaysInMemory(t *testing.T) {
	b := benchInTurns(t, Limits{Concurrency: 9}, 1, 1, 1, 1, 2, 2, 2, 3)
	b.save()
	assert.Len(t, b.slots, 3)
	var order []int64
	for l := b.takeInTurn(epoch); l != nil; l = b.takeInTurn(epoch) {
		order = append(order, l.Offset)
		require.NoError(t, l.Ack())
		b.save()
	}
	assert.Equal(t, []int64{0, 4, 7, 1, 5, 2, 6, 3}, order)
	assert.Empty(t, b.slots)
}

func TestARoundWaitsForReadingOnlySoFarAndSoLong(t *testing.T) {
	b := benchInTurns(t, Limits{Concurrency: 9}, 1, 1, 1, 1, 1, 1, 1, 1, 1)
	require.NotNil(t, b.takeInTurn(epoch))
	assert.False(t, b.rounds.End(9, 100, epoch))
	assert.False(t, b.rounds.End(99, 200, epoch))
	assert.True(t, b.rounds.End(100, 300, epoch), "what was sent during the round is for the next")
	require.NotNil(t, b.takeInTurn(epoch))
	waits := func(patience time.Duration) {
		assert.False(t, b.rounds.End(100, 300, epoch))
		assert.False(t, b.rounds.End(101, 300, epoch.Add(patience-time.Millisecond)), patience)
		assert.True(t, b.rounds.End(102, 300, epoch.Add(patience)), patience)
		require.NotNil(t, b.takeInTurn(epoch))
	}
	for _, seconds := range []time.Duration{1, 2, 4, 8, 8} {
		waits(seconds * time.Second)
	}
	assert.True(t, b.rounds.End(Never, 300, epoch))
	require.NotNil(t, b.takeInTurn(epoch))
	waits(time.Second)
}

func TestASuspectKeepsToItsKeysRate(t *testing.T) {
	b := benchInTurns(t, Limits{Concurrency: 2}, 1, 1)
	for range suspectAfter {
		require.NotNil(t, b.takeInTurn(epoch))
		require.NotNil(t, b.takeInTurn(epoch))
		b.save()
		b.crash()
		b.SetShares(NewShares(Limits{Concurrency: 2}))
	}
	b.SetShares(NewShares(Limits{Rate: 1}))
	require.NoError(t, b.takeInTurn(epoch).Ack())
	assert.Nil(t, b.takeInTurn(epoch))
	assert.NotNil(t, b.takeInTurn(epoch.Add(time.Second)))
}

func TestAMeterMakesUpForLateTimersButNotForIdleSpells(t *testing.T) {
	const lateness = 1100 * time.Microsecond
	m, now, count := NewMeter(5000), epoch, 0
	for ; now.Before(epoch.Add(time.Second)); now = time.Unix(0, m.Next()).Add(lateness) {
		for ; m.Next() <= now.UnixNano(); count++ {
			m.Spend(now, lateness)
		}
	}
	assert.InDelta(t, 5000, count, 6)
	now = now.Add(time.Second)
	m.Spend(now, lateness)
	assert.Equal(t, now.Add(200*time.Microsecond).UnixNano(), m.Next())
}

func TestRandomAnswersKeepKeysWithinTheirLimitsAndLeaveNothing(t *testing.T) {
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		limits := Limits{Concurrency: 1 + random.IntN(3), Rate: float64(10 * random.IntN(2))}
		b, now := benchInTurns(t, limits), epoch
		b.member.MaxAttempts, b.member.MostRetries = -1, int(seed%5)
		var held []*Lease
		var keys []uint64
		last := map[uint64]time.Time{}
		take := func() {
			l := b.takeInTurn(now)
			if l == nil {
				return
			}
			key, running := keys[l.Offset], 1
			for _, other := range held {
				if other.Held() && keys[other.Offset] == key {
					running++
				}
			}
			require.LessOrEqual(t, running, limits.Concurrency, "seed %d", seed)
			require.GreaterOrEqual(t, now.Sub(last[key]), NewMeter(limits.Rate).interval, "seed %d", seed)
			held, last[key] = append(held, l), now
		}
		for range 600 {
			switch step := random.IntN(12); {
			case step < 2:
				key := 1 + random.Uint64N(4)
				lines := Keys{key * (seed % 2), 100 * random.Uint64N(3), ShareOf(key)}
				require.NoError(t, b.Admit(int64(len(keys)), 0, lines, 0))
				keys = append(keys, key)
			case step < 6:
				take()
			case step < 9 && len(held) > 0:
				kind := []FailureKind{Backoff, RetryAfter, Snooze, Outage}[random.IntN(4)]
				if random.IntN(2) == 0 {
					_ = held[0].Ack() // It may have been ended.
				} else {
					_ = held[0].Fail(Failure{Kind: kind}, now)
				}
				held = held[1:]
			case step == 9 && len(keys) > 0:
				_, err := b.End(random.Int64N(int64(len(keys))), Dropped)
				require.NoError(t, err)
			case step == 10:
				b.save()
			default:
				now = now.Add(time.Duration(random.IntN(300)) * time.Millisecond)
			}
		}
		for range 2 * len(keys) {
			now = now.Add(time.Minute)
			take()
			for ; len(held) > 0; held = held[1:] {
				_ = held[0].Ack()
			}
		}
		require.Len(t, b.ends, len(keys), "seed %d", seed)
		require.Empty(t, b.rounds.shares.byKey, "seed %d", seed)
		require.Zero(t, b.rounds.lanes+b.rounds.returningLanes+b.rounds.bar.retryLanes+b.rounds.bar.dueRetries, "seed %d", seed)
	}
}
