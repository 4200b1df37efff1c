package timers_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/engine/timers"
	"github.com/mq/mq/internal/ticks"
)

func TestOnlyOneTickerReplacesAHistory(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Start()
		all, won := timers.NewTickers(r.Log, r.Clock), ticks.History{{Last: 1}}
		require.NoError(t, r.Queue.Do(t.Context(), (&timers.TickChange{Name: "name", Next: won}).Apply))
		loser := all.Open("name")
		require.Equal(t, timers.ErrTickTaken, r.Queue.Do(t.Context(), (&timers.TickChange{Name: "name", Next: ticks.History{{Last: 2}}}).Apply))
		history, err := loser.History()
		require.NoError(t, err)
		assert.Equal(t, won, history)
	})
}

func TestATickerSleepsUntilTheWallClockLeavesItsSpan(t *testing.T) {
	for step, want := range map[time.Duration]time.Duration{
		0: time.Hour, 20 * time.Minute: 40 * time.Minute, 2 * time.Hour: time.Minute, -30 * time.Second: time.Hour + 30*time.Second, -time.Hour: time.Minute,
	} {
		inBubble(t, func(t *testing.T, r *rig) {
			all, start := timers.NewTickers(r.Log, r.Clock), time.Now()
			time.AfterFunc(time.Minute, func() {
				r.Clock.Step(step)
				all.NoteTime()
			})
			require.NoError(t, all.Open("name").Sleep(t.Context(), start, start.Add(time.Hour)))
			assert.Equal(t, want, time.Since(start), "after a step of %v", step)
		})
	}
}
