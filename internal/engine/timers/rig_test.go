package timers_test

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/enginetest"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/timers"
	"github.com/mq/mq/internal/engine/topics"
)

type rig struct {
	*enginetest.Rig
	t      *testing.T
	timers *timers.Timers
}

// inBubble runs a test in fake time, on a store whose only job fires some kinds of timer, or else the usual ones.
func inBubble(t *testing.T, test func(*testing.T, *rig), kinds ...timers.Kind) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Rig: enginetest.New(t, enginetest.Groups), t: t}
		r.connect(kinds...)
		test(t, r)
	})
}

func (r *rig) connect(kinds ...timers.Kind) {
	if kinds == nil {
		kinds = timers.Kinds(r.Log, r.Groups, enginetest.DedupWindow)
	}
	r.Read(func(s *store.Snapshot) { r.timers = timers.Restore(s, kinds...) })
	r.Connect(r.timers)
	r.OnPublish = func(b *commit.Batch, err error) {
		if err == nil {
			r.timers.NoteStored(b)
		}
	}
}

// dueIn returns how long it is until the job wants a commit, or never.
func (r *rig) dueIn() time.Duration {
	now := r.Clock.Now()
	return min(time.UnixMilli(min(r.timers.Due(now), now.After(never))).Sub(now.Steady()), never)
}

const never = 1000 * time.Hour

// pass lets time pass, and then makes one commit of what is due.
func (r *rig) pass(d time.Duration) {
	time.Sleep(d)
	r.RunJobs(commit.Routine)
}

// at returns a message for the topic "t" that waits for a time on the wall clock.
func at(d time.Duration, body string, properties ...string) topics.Draft {
	draft := enginetest.Draft("t", body, properties...)
	draft.Due = topics.DueAt(time.Now().Add(d))
	return draft
}

// after is at for a length of time.
func (r *rig) after(d time.Duration, body string) topics.Draft {
	draft := enginetest.Draft("t", body)
	draft.Due = topics.DueAfter(r.Clock.Now(), d)
	return draft
}

func millisIn(d time.Duration) string { return strconv.FormatInt(time.Now().Add(d).UnixMilli(), 10) }
