package ticks_test

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/ticks"
)

const hour = int64(time.Hour)

// An hourly schedule is run by a clock that jumps about within a span.
func TestAClockThatJumps(t *testing.T) {
	const hoursInAWeek = 7 * 24
	for _, span := range []int64{hoursInAWeek, 100 * hoursInAWeek} {
		for seed := range uint64(40) {
			random, catchUp := rand.New(rand.NewPCG(seed, 0)), seed%2 == 0
			var history ticks.History
			var now int64
			sent := map[int64]bool{}
			for range 200 {
				now += hour / 2
				if random.IntN(5) == 0 || now >= span*hour {
					now = random.Int64N(span * hour)
				}
				for {
					place := history.Find(now)
					require.LessOrEqual(t, place.Run().Last-now, hoursInAWeek*hour, "the silence, with seed %d", seed)
					tick := (place.Run().Last/hour + 1) * hour
					place = place.Expect(tick)
					if tick > now {
						history = place.History
						break
					}
					if !catchUp || span > hoursInAWeek {
						tick = now / hour * hour
					}
					require.False(t, sent[tick] && span == hoursInAWeek, "a tick is repeated, with seed %d", seed)
					sent[tick], history = true, place.Done(tick).Expect(tick+hour).History
				}
				require.LessOrEqual(t, len(history), ticks.MaxRuns)
				require.True(t, slices.IsSortedFunc(history, func(a, b ticks.Run) int { return cmp.Compare(a.Last, b.Last) }))
			}
		}
	}
}
