package suite_test

import (
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/testhook"
)

// This file is the model's part for how messages end.

// modelEnds is how a group's messages have ended.
type modelEnds struct {
	counts   mq.EndStats
	reasons  map[*modelMessage]string // the latest, of the topic's own copies
	unwanted int64                    // so many of the messages that it was offered do not pass its filter
}

// end takes a job off the group's list, and counts it.
func (g *modelGroup) end(j *modelJob, reason string) {
	g.jobs = slices.DeleteFunc(g.jobs, func(other *modelJob) bool { return other == j })
	c := &g.ends.counts
	*map[string]*int64{"acked": &c.Acked, "dead": &c.Dead, "abandoned": &c.Abandoned, "expired": &c.Expired, "skipped": &c.Skipped, "aborted": &c.Aborted, "replaced": &c.Replaced}[reason]++
	if j.copy == notRedriven {
		g.ends.reasons[j.modelMessage] = reason
	}
}

// skipBefore ends what a Seek leaves behind, and what it cannot bring back.
func (g *modelGroup) skipBefore(from time.Time) {
	for _, j := range slices.Clone(g.jobs) {
		switch {
		case j.optional:
		case j.since.Before(from):
			g.end(j, "skipped")
		case j.isPastExpireAt():
			g.end(j, "expired")
		}
	}
}

func (g *modelGroup) discard(m *modelMessage) {
	g.ends.counts.Discarded++
	g.amend(m, "discarded")
}

// amend follows the discarding or the redriving of a message's dead letter.
func (g *modelGroup) amend(m *modelMessage, reason string) {
	if slices.Contains([]string{"dead", "abandoned", "ended"}, g.ends.reasons[m]) {
		g.ends.reasons[m] = reason
	}
}

// compareEnds checks how each message has ended, and returns the counts to expect.
func (m *modelRun) compareEnds(g *modelGroup, got mq.EndStats) mq.EndStats {
	want, filtered := g.ends.counts, int64(0)
	for _, message := range m.model.topics[g.topic].messages {
		if message.offset == nil {
			continue
		}
		reason, err := testhook.Of(m.Broker).Ending(g.name, g.topic, *message.offset)
		require.NoError(m.t, err)
		require.Contains(m.t, g.mayHaveEnded(message), reason, "how message %d has ended for %s/%s", message.Flag, g.name, g.topic)
		if reason == "filtered" {
			filtered++
		}
	}
	if modelGroups[g.name].opts.Where != "" { // An unwanted message ends by whatever reaches it first.
		want.Filtered, want.Skipped, want.Expired = max(filtered, got.Filtered), max(want.Skipped, got.Skipped), max(want.Expired, got.Expired)
		want.Aborted, want.Replaced = max(want.Aborted, got.Aborted), max(want.Replaced, got.Replaced)
		sum := func(e mq.EndStats) int64 { return e.Filtered + e.Skipped + e.Expired + e.Aborted + e.Replaced }
		require.LessOrEqual(m.t, sum(want)-sum(g.ends.counts), g.ends.unwanted)
	}
	return want
}

func (g *modelGroup) mayHaveEnded(m *modelMessage) (reasons []string) {
	switch reason, ok := g.ends.reasons[m]; {
	case g.needs(m):
		return []string{""}
	case ok:
		reasons = []string{reason}
	case modelGroups[g.name].wants(m): // It had left the topic before the group came.
		reasons = []string{"skipped"}
	case g.caughtUp:
		reasons = []string{"filtered", "skipped"}
	default:
		reasons = []string{"filtered", "skipped", ""}
	}
	if m.expired || m.isPastExpireAt() {
		reasons = append(reasons, "ended")
	}
	if m.isPastExpireAt() {
		reasons = append(reasons, "expired")
	}
	return reasons
}

func offsetOfRecord(r mq.Record) *int64 {
	offset, _ := record.OffsetIn(r.OffsetID())
	return &offset
}
