package suite_test

import (
	"fmt"
	"os"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

const oneYear = 365 * 24 * time.Hour

// importAhead appends a record to "t" whose store time is still to come.
func (r *rig) importAhead(body string, ahead time.Duration) {
	r.t.Helper()
	e := logEntry(0, body)
	e.StoreTimestamp = time.Now().Add(ahead).UnixMilli()
	r.appendEntries(e)
}

func (r *rig) bodiesFrom(from mq.Position) []string {
	r.t.Helper()
	return textsOf(collect(r.t, r.Messages(r.t.Context(), "t", from)))
}

func TestARecordDatedAheadAgesFromItsArrival(t *testing.T) {
	interruptions := map[string]func(*rig){
		"open":     func(*rig) {},
		"reopened": (*rig).reopen,
		"killed": func(r *rig) {
			image := r.fileImage()
			require.NoError(r.t, r.Close())
			require.NoError(r.t, os.WriteFile(r.path, image, 0o600))
			r.open()
		},
	}
	for _, ahead := range []time.Duration{time.Minute, 90 * time.Minute, 100 * oneYear} {
		for name, interrupt := range interruptions {
			t.Run(fmt.Sprint(ahead, " ", name), func(t *testing.T) {
				inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
					const step = 10 * time.Minute
					bodies := numerals(5)
					for i, body := range bodies {
						if i%2 == 1 {
							r.importAhead(body, ahead)
						} else {
							r.sendText("t", body)
						}
						time.Sleep(step)
					}
					interrupt(r)
					require.NoError(t, r.CreateTopic(t.Context(), "t", mq.TopicOptions{MaxAge: 6 * step}))
					require.WithinDuration(t, time.Now().Add(ahead-4*step), r.recordsOf("t")[1].StoreTime, 0, "the record is unchanged")
					time.Sleep(step - time.Second)
					for i := range bodies {
						require.Equal(t, bodies[i:], r.bodies("t"))
						time.Sleep(2 * time.Second)
						require.Len(t, r.bodies("t"), len(bodies)-i-1)
						time.Sleep(step - 2*time.Second)
					}
				})
			})
		}
	}
}

func TestMaxAgeKeepsUpWithAStreamOfRecordsDatedAhead(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		require.NoError(t, r.CreateTopic(t.Context(), "t", mq.TopicOptions{MaxAge: 200*time.Minute - time.Second}))
		for n := range 1000 {
			r.importAhead(strconv.Itoa(n), oneYear)
			time.Sleep(time.Minute)
			kept := r.countsOf("t").Messages
			require.GreaterOrEqual(t, kept, int64(min(n+1, 199)))
			require.LessOrEqual(t, kept, int64(250))
		}
	})
}

func TestARecordDatedAheadMisleadsNoSearchByTime(t *testing.T) {
	const old = 8
	for place := range old {
		inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
			for i := range old {
				if i == place {
					r.importAhead("ahead", oneYear)
					r.importAhead("further ahead", 2*oneYear)
				}
				r.sendText("t", "old")
			}
			time.Sleep(time.Hour)
			r.sendText("t", "new")
			require.Equal(t, []string{"new"}, r.bodiesFrom(mq.At(time.Now())), "at place %d", place)
		})
	}
}

func TestRisingStoreTimesCanBeSearchedAlthoughTheyAreAhead(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		for i, body := range numerals(5) {
			r.importAhead(body, oneYear+time.Duration(i)*time.Hour)
		}
		require.Equal(t, []string{"3", "4"}, r.bodiesFrom(mq.At(time.Now().Add(oneYear+3*time.Hour))))
	})
}

func TestARecordDatedAheadStartsNoGroupEarly(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{Start: mq.At(time.Now().Add(time.Hour))})
		r.importAhead("ahead", oneYear)
		r.sendText("t", "too early")
		time.Sleep(time.Hour)
		r.sendText("t", "in time")
		require.Equal(t, []string{"in time"}, r.ackReady(c))
	})
}

func TestARecordDatedAheadHidesNoBacklog(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.worker(mq.ConsumerOptions{})
		r.importAhead("ahead", oneYear)
		time.Sleep(time.Hour)
		require.Equal(t, time.Hour, r.stats().Groups[0].OldestAge)
	})
}

func TestRecordsFromBeforeAClockWasSetBackMisleadNoSearchByTime(t *testing.T) {
	acrossCorrection(t, mq.Options{}, func(r *rig) { r.sendText("t", numerals(10)...) }, func(t *testing.T, r *rig) {
		r.sendText("t", "old")
		time.Sleep(time.Minute)
		r.sendText("t", "new")
		require.Equal(t, []string{"new"}, r.bodiesFrom(mq.At(time.Now())))
	})
}

func TestARecordThatAnOlderReleaseStoredAheadAgesFromTheUpgrade(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, path: storeOf(t, unpackSpecimen(t, "format-v2-ahead.db.gz")), opts: mq.Options{UnsafeNoSync: true}}
		r.open()
		defer func() { require.NoError(t, r.Close()) }()
		time.Sleep(59 * time.Minute)
		r.reopen()
		require.Equal(t, []string{"ahead", "ordinary"}, r.bodies("t"))
		time.Sleep(2 * time.Minute)
		require.Empty(t, r.bodies("t"))
	})
}
