package health_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/engine/health"
)

const (
	second = 1000
	minute = 60 * second
	hour   = 60 * minute
	now    = 1000 * hour
)

func kindsOf(f health.Facts) (kinds []string) {
	f.Now = now
	for _, c := range health.Assess(f) {
		kinds = append(kinds, c.Kind.String())
	}
	return kinds
}

func TestRulesForASubscription(t *testing.T) {
	type facts = health.Subscription
	for name, test := range map[string]struct {
		change func(*facts)
		want   []string
	}{
		"idle":                        {func(*facts) {}, nil},
		"work that has just come":     {func(s *facts) { s.WaitingSince = now - 29*second }, nil},
		"work that nobody takes":      {func(s *facts) { s.WaitingSince = now - 30*second }, []string{"stalled"}},
		"work that waits for a rate":  {func(s *facts) { s.WaitingSince, s.Limited, s.HeldUntil = now-59*minute, true, now }, nil},
		"far behind a rate":           {func(s *facts) { s.WaitingSince, s.Limited, s.HeldUntil = now-hour, true, now }, []string{"behind"}},
		"a hang under a rate":         {func(s *facts) { s.SilentSince, s.Limited, s.HeldUntil = now-minute, true, now+hour }, []string{"stalled"}},
		"a job as slow as usual":      {func(s *facts) { s.SilentSince, s.Usual = now-hour, 31*60e9 }, nil},
		"a job far slower than usual": {func(s *facts) { s.SilentSince, s.Usual = now-hour, 30*60e9 }, []string{"stalled"}},
		"slow all round":              {func(s *facts) { s.SilentSince, s.WaitingSince, s.ProgressAt = now-hour, now-hour, now }, []string{"stuck", "behind"}},
		"between two polls":           {func(s *facts) { s.HasConsumer, s.WaitingSince, s.ProgressAt = false, now-20*second, now }, nil},
		"nine failures":               {func(s *facts) { s.Failures = health.Episode{Last: now, Count: 9} }, nil},
		"ten failures":                {func(s *facts) { s.Failures = health.Episode{Last: now, Count: 10} }, []string{"failing"}},
		"failures that are over":      {func(s *facts) { s.Failures = health.Episode{Last: now - minute, Count: 10} }, nil},
		"a pause in an outage":        {func(s *facts) { s.Paused, s.Outage.Count, s.WaitingSince = true, 1, now-hour }, []string{"outage", "paused"}},
		"a pause without a consumer":  {func(s *facts) { s.Paused, s.HasConsumer, s.SeenAt, s.WaitingSince = true, false, now-hour, now-hour }, []string{"unattended", "paused"}},
	} {
		s := facts{Group: "g", Topic: "t", Backlog: 1, HasConsumer: true, OpenedAt: now - 2*hour, StartedAt: now - 2*hour, SeenAt: now}
		test.change(&s)
		assert.Equal(t, test.want, kindsOf(health.Facts{Subscriptions: []facts{s}}), name)
	}
}

func TestAGroupHasOneConcernOfEachKind(t *testing.T) {
	waiting := func(topic string, since int64) health.Subscription {
		return health.Subscription{Group: "g", Topic: topic, Backlog: 600, OpenedAt: now - hour, SeenAt: now - hour, WaitingSince: since}
	}
	all := health.Assess(health.Facts{Now: now, Subscriptions: []health.Subscription{waiting("a", now-minute), waiting("b", now-2*minute), waiting("c", now)}})
	require.Len(t, all, 1)
	assert.Equal(t, `Group "g" has no consumer for 1,200 messages of topic "b" and 1 other.`, all[0].Summary)
}

func TestRulesForTheStore(t *testing.T) {
	refused := health.Refusals{Episode: health.Episode{Last: now, Count: 1}, Held: 80}
	for name, test := range map[string]struct {
		health.Store
		want []string
	}{
		"full of history":      {health.Store{MaxBytes: 100, Room: health.Room{History: 90, Other: 10}}, nil},
		"full of garbage":      {health.Store{MaxBytes: 100, Room: health.Room{Unconsumed: 5, Other: 95}}, nil},
		"full of messages":     {health.Store{MaxBytes: 100, Room: health.Room{Unconsumed: 70, Other: 20}}, []string{"nearly-full"}},
		"refusing":             {health.Store{MaxBytes: 100, Room: health.Room{Unconsumed: 90}, Refusals: refused}, []string{"refusing"}},
		"drained after that":   {health.Store{MaxBytes: 100, Room: health.Room{Unconsumed: 59}, Refusals: refused}, nil},
		"the live comes first": {health.Store{OnewayLost: 1, Damaged: 1, Failure: "I/O error"}, []string{"failed", "damaged", "lost"}},
	} {
		assert.Equal(t, test.want, kindsOf(health.Facts{Store: test.Store}), name)
	}
}

func TestAdviceForAFullDisk(t *testing.T) {
	refused := health.Refusals{Episode: health.Episode{Last: now, Count: 1}, ByDisk: true}
	first := health.Assess(health.Facts{
		Now: now, Store: health.Store{Room: health.Room{Unconsumed: 1, DeadLetters: 2}, Refusals: refused}, DeadLetters: map[string]int64{"few": 1, "many": 9},
	})[0]
	assert.Equal(t, `Dead letters fill it, and group "many" has the most: redrive or discard them, or free some disk space.`, first.Advice)
}
