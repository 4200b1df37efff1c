package suite_test

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// tickSender runs SendEvery, with the tick's distance from start as the body.
func tickSender(r *rig, start time.Time, job mq.Periodic) (stop func() error) {
	job.Name = "tick"
	job.Message = func(tick time.Time) mq.Message { return textMessage(tick.Sub(start).String()) }
	ctx, cancel := context.WithCancel(r.t.Context())
	done, p := make(chan error), r.p
	go func() { done <- p.SendEvery(ctx, job) }()
	synctest.Wait()
	return func() error {
		synctest.Wait()
		cancel()
		return <-done
	}
}

func TestSendEvery(t *testing.T) {
	for catchUp, missed := range map[bool][]string{false: {"5h0m0s"}, true: {"3h0m0s", "4h0m0s", "5h0m0s"}} {
		inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
			start, job := time.Now(), mq.Periodic{Schedule: mq.Every(time.Hour), CatchUp: catchUp}
			time.Sleep(time.Minute)
			stop, stopTwin := tickSender(r, start, job), tickSender(r, start, job)
			time.Sleep(2*time.Hour - time.Minute)
			require.NoError(t, errors.Join(stop(), stopTwin()))
			want := []string{"1h0m0s", "2h0m0s"}
			require.Equal(t, want, r.bodies("t"))

			r.reopen()
			time.Sleep(3*time.Hour + time.Minute)
			stop = tickSender(r, start, job)
			require.Equal(t, append(want, missed...), r.bodies("t"))
			time.Sleep(time.Hour)
			require.NoError(t, r.p.Close())
			require.ErrorIs(t, stop(), mq.ErrClosed)
			assert.Equal(t, append(append(want, missed...), "6h0m0s"), r.bodies("t"))
		})
	}
}

func TestEachTickIsSentOnceWhateverCommitFails(t *testing.T) {
	for _, stored := range []bool{false, true} {
		inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
			start, job := time.Now(), mq.Periodic{Schedule: mq.Every(time.Hour), CatchUp: true}
			stop := tickSender(r, start, job)
			require.NoError(t, wrapCommits(r.Broker, func(commit func() error) error {
				if stored {
					_ = commit()
				}
				return errors.New("the disk has gone")
			}))
			time.Sleep(2 * time.Hour)
			require.ErrorIs(t, stop(), mq.ErrFailed)
			require.ErrorIs(t, r.Err(), mq.ErrFailed)
			_ = r.Close()
			r.open()
			require.NoError(t, r.Err())
			require.NoError(t, tickSender(r, start, job)())
			assert.Equal(t, []string{"1h0m0s", "2h0m0s"}, r.bodies("t"))
		})
	}
}

type scheduleFunc func(time.Time) time.Time

func (f scheduleFunc) Next(t time.Time) time.Time { return f(t) }

func TestALongStopCostsFewCallsOfNext(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		var calls atomic.Int64
		start, job := time.Now(), mq.Periodic{Schedule: scheduleFunc(func(t time.Time) time.Time {
			calls.Add(1)
			return mq.Every(time.Second).Next(t)
		})}
		require.NoError(t, tickSender(r, start, job)())
		time.Sleep(10_000*time.Hour + 300*time.Millisecond)
		require.NoError(t, tickSender(r, start, job)())
		assert.Equal(t, []string{"10000h0m0s"}, r.bodies("t"))
		assert.Less(t, calls.Load(), int64(50))
	})
}

func TestSendEveryWaitsOutAFullStore(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 256 << 10}, func(t *testing.T, r *rig) {
		stop := tickSender(r, time.Now(), mq.Periodic{Schedule: mq.Every(time.Minute)})
		r.fillUp(func(int) mq.Message { return mq.Message{Topic: "u", Body: []byte("x")} })
		time.Sleep(90 * time.Second)
		require.NoError(t, r.DeleteTopic(t.Context(), "u"))
		time.Sleep(2 * time.Second)
		require.NoError(t, stop())
		assert.Equal(t, []string{"1m0s"}, r.bodies("t"))
	})
}

func TestSendEveryRefusesWhatCannotWork(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		message := func(time.Time) mq.Message { return textMessage("tick") }
		for cause, job := range map[string]mq.Periodic{
			"minimum is 1ms":  {Name: "a", Schedule: mq.Every(0), Message: message},
			"needs a":         {Name: "a", Message: message},
			"Name is empty":   {Schedule: mq.Every(time.Hour), Message: message},
			"next tick":       {Name: "a", Schedule: scheduleFunc(func(t time.Time) time.Time { return t }), Message: message},
			"has no tick":     {Name: "a", Schedule: scheduleFunc(func(time.Time) time.Time { return time.Time{} }), Message: message},
			"is 24:00":        {Name: "a", Schedule: mq.Daily(24, 0, time.UTC), Message: message},
			"is 03:-1":        {Name: "a", Schedule: mq.Daily(3, -1, time.UTC), Message: message},
			"Location is nil": {Name: "a", Schedule: mq.Daily(3, 0, nil), Message: message},
		} {
			err := r.p.SendEvery(t.Context(), job)
			require.ErrorIs(t, err, mq.ErrInvalid)
			assert.ErrorContains(t, err, cause)
		}
		assert.Zero(t, mq.Daily(3, 0, nil).Next(time.Now()))
	})
}

// runAt opens the store with a clock that shows a time since the start of a bubble, and sends ticks for a while.
func runAt(t *testing.T, path string, clock, runFor time.Duration, job mq.Periodic) (sent []time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		time.Sleep(clock)
		r := &rig{t: t, path: path, opts: mq.Options{UnsafeNoSync: true, Logger: silentLogger}}
		r.open()
		defer r.Close()
		before := r.tickCount()
		stop := tickSender(r, start, job)
		time.Sleep(runFor)
		require.NoError(t, stop())
		if r.tickCount() == before {
			return
		}
		for _, body := range r.bodies("t")[before:] {
			tick, err := time.ParseDuration(body)
			require.NoError(t, err)
			sent = append(sent, tick)
		}
	})
	return sent
}

func (r *rig) tickCount() (count int64) {
	for _, topic := range r.stats().Topics {
		count += topic.Messages
	}
	return count
}

func hours(from, to int) (ticks []time.Duration) {
	for hour := from; hour <= to; hour++ {
		ticks = append(ticks, time.Duration(hour)*time.Hour)
	}
	return ticks
}

func TestPeriodicMessageAcrossStarts(t *testing.T) {
	const hour, day, year = time.Hour, 24 * time.Hour, 8760 * time.Hour
	hourly, at := mq.Every(hour), func(hour int) mq.Schedule { return mq.Daily(hour, 0, time.UTC) }
	after := func(d time.Duration) mq.Schedule {
		return scheduleFunc(func(t time.Time) time.Time { return t.Add(d) })
	}
	type start struct {
		clock, runFor time.Duration
		schedule      mq.Schedule
		all           []time.Duration // what CatchUp sends
		missed        int             // how many of those are left out by default
	}
	for name, starts := range map[string][]start{
		"moved to a time that has passed": {{0, 15 * hour, at(1), hours(1, 1), 0}, {15 * hour, 11 * hour, at(2), hours(26, 26), 0}},
		"made more frequent":              {{0, 23 * hour, at(0), nil, 0}, {23 * hour, 0, mq.Every(10 * time.Minute), nil, 0}},
		"made less frequent":              {{0, 3 * hour, hourly, hours(1, 3), 0}, {3 * hour, day, at(2), hours(26, 26), 0}},
		"changed, and then missed":        {{0, 15 * hour, at(1), hours(1, 1), 0}, {15 * hour, 0, at(16), nil, 0}, {17 * hour, 0, at(16), hours(16, 16), 0}},
		"changed while a tick was missed": {{0, 15 * hour, at(1), hours(1, 1), 0}, {26 * hour, 0, hourly, hours(25, 26), 1}},
		"changed to a shorter pause":      {{0, 9 * hour, after(day), nil, 0}, {9 * hour, 2 * hour, after(hour), hours(10, 11), 0}},

		"first started a year ahead":    {{year, time.Minute, hourly, nil, 0}, {0, 2 * day, hourly, hours(1, 48), 0}},
		"first started two hours ahead": {{2 * hour, time.Minute, hourly, nil, 0}, {0, 5 * hour, hourly, hours(1, 5), 0}},
		"run a year ahead": {
			{year, 2 * hour, hourly, hours(8761, 8762), 0}, {0, 2 * hour, hourly, hours(1, 2), 0},
		},
		"run a year behind": {
			{year, 2 * hour, hourly, hours(8761, 8762), 0}, {0, 2 * hour, hourly, hours(1, 2), 0}, {year + 2*hour, hour, hourly, hours(8763, 8763), 0},
		},
		"started a year behind before any tick": {{year, 0, hourly, nil, 0}, {0, 0, hourly, nil, 0}, {year + 2*hour, 0, hourly, hours(8761, 8762), 1}},
		"set back by two days":                  {{0, 3 * day, hourly, hours(1, 72), 0}, {day, 2*day + hour, hourly, hours(73, 73), 0}},
		"set back by more than a week":          {{0, 9 * day, hourly, hours(1, 216), 0}, {day, 2 * hour, hourly, hours(25, 26), 0}},
	} {
		t.Run(name, func(t *testing.T) {
			for _, catchUp := range []bool{false, true} {
				path := t.TempDir() + "/queue.db"
				for i, s := range starts {
					want := s.all
					if !catchUp {
						want = want[s.missed:]
					}
					require.Equal(t, want, runAt(t, path, s.clock, s.runFor, mq.Periodic{Schedule: s.schedule, CatchUp: catchUp}), "start %d, CatchUp %v", i, catchUp)
				}
			}
		})
	}
}

func TestOneStartWithAWrongDateCostsNoTick(t *testing.T) {
	for _, ahead := range []int{24, 8760} {
		path, job := t.TempDir()+"/queue.db", mq.Periodic{Schedule: mq.Every(time.Hour)}
		require.Equal(t, hours(1, 2), runAt(t, path, 0, 2*time.Hour, job))
		require.Equal(t, hours(ahead, ahead), runAt(t, path, time.Duration(ahead)*time.Hour, time.Minute, job))
		unsent := slices.DeleteFunc(hours(3, 50), func(tick time.Duration) bool { return tick == time.Duration(ahead)*time.Hour })
		assert.Equal(t, unsent, runAt(t, path, 2*time.Hour, 48*time.Hour, job))
	}
}

func TestADateThatIsCorrectedWhileTheProgramRuns(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		const year = 8760 * time.Hour
		clock := r.steppableClock()
		stop := tickSender(r, time.Now(), mq.Periodic{Schedule: mq.Every(time.Hour)})
		time.Sleep(90*time.Minute + time.Second)
		clock.StepClock(year)
		time.Sleep(5 * time.Minute)
		clock.StepClock(-year)
		time.Sleep(2 * time.Hour)
		require.NoError(t, stop())
		assert.Equal(t, []string{"1h0m0s", "8761h0m0s", "2h0m0s", "3h0m0s"}, r.bodies("t"))
	})
}

func TestARefusedTickDoesNotEndTheSchedule(t *testing.T) {
	for name, spoil := range map[string]func(*mq.Message) error{
		"invalid":        func(m *mq.Message) error { m.Topic = ""; return nil },
		"too large":      func(m *mq.Message) error { m.Body = make([]byte, 5<<20); return nil },
		"no such queue":  func(m *mq.Message) error { queue := int32(99); m.Queue = &queue; return nil },
		"forbidden":      func(*mq.Message) error { return assert.AnError },
		"another broker": func(*mq.Message) error { return mq.ErrClosed },
	} {
		for _, catchUp := range []bool{false, true} {
			var logged strings.Builder
			inBubble(t, mq.Options{Logger: slog.New(slog.NewTextHandler(&logged, nil))}, func(t *testing.T, r *rig) {
				r.p = r.producer(mq.ProducerOptions{Hooks: []mq.SendHook{{Before: func(ctx context.Context, m *mq.Message) (context.Context, error) {
					if tick, _ := mq.TickFrom(ctx); tick.Hour()%2 == 1 {
						return ctx, spoil(m)
					}
					return ctx, nil
				}}}})
				start, job := time.Now(), mq.Periodic{Schedule: mq.Every(time.Hour), CatchUp: catchUp}
				stop := tickSender(r, start, job)
				time.Sleep(2 * time.Hour)
				require.NoError(t, stop())
				require.Equal(t, []string{"2h0m0s"}, r.bodies("t"), name)

				time.Sleep(2 * time.Hour)
				stop = tickSender(r, start, job)
				time.Sleep(time.Minute)
				require.NoError(t, stop())
				require.Equal(t, []string{"2h0m0s", "4h0m0s"}, r.bodies("t"), name)
			})
			assert.Contains(t, logged.String(), `its tick is skipped" name=tick tick=2000-01-01T01:00:00`, name)
		}
	}
}

func TestATickOutlastsAPassingRefusal(t *testing.T) {
	var refusing atomic.Bool
	refusing.Store(true)
	inBubble(t, mq.Options{Intercept: func(mq.Record) error {
		if refusing.Load() {
			return assert.AnError
		}
		return nil
	}}, func(t *testing.T, r *rig) {
		stop := tickSender(r, time.Now(), mq.Periodic{Schedule: mq.Daily(1, 0, time.UTC)})
		time.Sleep(5 * time.Hour)
		refusing.Store(false)
		time.Sleep(5 * time.Minute)
		require.NoError(t, stop())
		assert.Equal(t, []string{"1h0m0s"}, r.bodies("t"))
	})
}

func TestAScheduleThatHasEndedIsNoError(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		only := time.Now().Add(time.Hour)
		job := mq.Periodic{Name: "a", Message: func(time.Time) mq.Message { return textMessage("once") }}
		job.Schedule = scheduleFunc(func(t time.Time) time.Time {
			if t.Before(only) {
				return only
			}
			return time.Time{}
		})
		for range 2 {
			require.NoError(t, r.p.SendEvery(t.Context(), job))
			assert.Equal(t, []string{"once"}, r.bodies("t"))
		}
	})
}

func TestAScheduleWithJitterLosesNoTick(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		stop := tickSender(r, time.Now(), mq.Periodic{Schedule: scheduleFunc(func(t time.Time) time.Time {
			return mq.Every(time.Hour).Next(t).Add(rand.N(time.Minute))
		})})
		time.Sleep(100*time.Hour + time.Minute)
		require.NoError(t, stop())
		assert.Len(t, r.bodies("t"), 100)
	})
}

func TestTwoSchedulesThatShareANameDoNotSilenceEachOther(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		start := time.Now()
		stopOne := tickSender(r, start, mq.Periodic{Schedule: mq.Daily(1, 0, time.UTC)})
		stopOther := tickSender(r, start, mq.Periodic{Schedule: mq.Daily(2, 0, time.UTC)})
		time.Sleep(48 * time.Hour)
		require.NoError(t, errors.Join(stopOne(), stopOther()))
		assert.Equal(t, []string{"1h0m0s", "2h0m0s", "25h0m0s", "26h0m0s"}, r.bodies("t"))
	})
}

func TestAScheduleThatCountsFromItsLastTickKeepsItsPhase(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		// This is robfig/cron's "@every 7h".
		start, job := time.Now(), mq.Periodic{Schedule: scheduleFunc(func(t time.Time) time.Time { return t.Add(7 * time.Hour).Truncate(time.Second) })}
		require.NoError(t, tickSender(r, start, job)())
		time.Sleep(78 * time.Hour)
		require.NoError(t, tickSender(r, start, job)())
		assert.Equal(t, []string{"77h0m0s"}, r.bodies("t"))
	})
}
