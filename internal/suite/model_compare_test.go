package suite_test

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func modelLetterOf(l mq.DeadLetter) modelLetter {
	return modelLetter{l.Flag, l.Topic, l.Attempts, l.LastError}
}

// learnExpiry asks a new reader what has expired, since only the earliest time
// for that is promised, and checks that it was allowed to.
func (m *modelRun) learnExpiry() {
	if m.opts.Retention == modelForever {
		return
	}
	require.NoError(m.t, m.Flush(m.t.Context()))
	for name, tp := range m.model.topics {
		c := m.consumer(mq.ConsumerOptions{Topic: name, Broadcast: true})
		first := m.poll(c)
		tp.broadcast = true
		require.NoError(m.t, c.Close())
		for _, message := range tp.messages {
			if first != nil && first.Flag == message.Flag {
				require.False(m.t, message.expired, "message %d is back", message.Flag)
				break
			} else if !message.expired && !message.isPastExpireAt() {
				require.True(m.t, tp.hadGroup, "message %d has expired without a group", message.Flag)
				require.GreaterOrEqual(m.t, time.Since(message.reached), m.opts.Retention, "message %d has expired early", message.Flag)
				message.expired = true
			}
		}
		tp.hadGroup = len(tp.groups) > 0
	}
}

func (m *modelRun) compare() {
	m.awaitExpiryLag()
	for m.model.holdsExpired() { // Listings may show such a message until its lease ends.
		m.waitFor(modelAckTimeout)
		m.awaitExpiryLag()
	}
	m.note("compare")
	m.learnExpiry()
	stats := m.stats()
	topics := slices.DeleteFunc(stats.Topics, func(ts mq.TopicStats) bool { return strings.HasPrefix(ts.Name, "%") })
	require.Len(m.t, topics, len(m.model.topics))
	for _, ts := range topics {
		tp := m.model.topics[ts.Name]
		kept := tp.kept()
		m.compareRecords(ts.Name, kept)
		m.compareScheduled(ts.Name)
		least, most := tp.expiredBounds()
		require.Equal(m.t, mq.TopicStats{
			Name: ts.Name, Queues: 4, Messages: int64(len(kept)), Total: int64(len(tp.messages)) + tp.withdrawn, Delayed: int64(len(tp.delayed)),
			Expired: min(max(ts.Expired, least), most),
		}, ts)
	}
	require.Len(m.t, stats.Groups, len(m.model.groups()))
	for _, gs := range stats.Groups {
		m.compareGroup(m.model.topics[gs.Topic].groups[gs.Group], gs)
	}
	for _, group := range slices.Sorted(maps.Keys(m.model.dead)) {
		var letters []modelLetter
		for _, letter := range collect(m.t, m.DeadLetters(m.t.Context(), group)) {
			require.Equal(m.t, m.sent[letter.Flag].Message, letter.Message)
			letters = append(letters, modelLetterOf(letter))
		}
		require.ElementsMatch(m.t, m.model.dead[group], letters, group)
	}
}

func (m *modelRun) compareRecords(topic string, kept []*modelMessage) {
	same := func(what string, records []mq.Record, wanted func(*modelMessage) bool) {
		var want, got []int32
		for _, message := range kept {
			if wanted(message) {
				want = append(want, message.Flag)
			}
		}
		for _, r := range records {
			got, m.sent[r.Flag].offset = append(got, r.Flag), offsetOfRecord(r)
			require.Equal(m.t, m.sent[r.Flag].Body, r.Body)
			require.Equal(m.t, m.sent[r.Flag].stored.UnixMilli(), r.StoreTime.UnixMilli())
		}
		require.Equal(m.t, want, got, "%s in %s", what, topic)
	}
	ctx := m.t.Context()
	all := collect(m.t, m.Messages(ctx, topic, mq.Earliest))
	same("all", all, func(*modelMessage) bool { return true })
	position, from := m.position()
	same(from.String(), collect(m.t, m.Messages(ctx, topic, position)), func(message *modelMessage) bool { return !message.stored.Before(from) })
	for range 3 {
		sample := oneOf(m, m.sent...)
		if sample == nil {
			return
		}
		key := oneOf(m, sample.Keys[0], sample.Keys[1], sample.id)
		hasKey := func(message *modelMessage) bool { return message.id == key || slices.Contains(message.Keys, key) }
		found := collect(m.t, m.Lookup(ctx, topic, key))
		for _, delayed := range m.model.topics[topic].delayed {
			i := slices.IndexFunc(found, func(r mq.Record) bool { return r.Flag == delayed.Flag })
			require.Equal(m.t, hasKey(delayed), i >= 0, "whether %s finds the delayed message %d", key, delayed.Flag)
			if i >= 0 {
				found = slices.Delete(found, i, i+1)
			}
		}
		same(key, found, hasKey)
	}
	r := oneOf(m, all...)
	if len(all) > 0 {
		same(r.OffsetID(), collect(m.t, m.Lookup(ctx, topic, r.OffsetID())), func(message *modelMessage) bool { return message.Flag == r.Flag })
	}
}

func (m *modelRun) compareGroup(g *modelGroup, got mq.GroupStats) {
	want := mq.GroupStats{Group: g.name, Topic: g.topic, Consumers: len(g.members), Dead: int64(len(m.model.dead[g.name]))}
	m.comparePending(g)
	m.compareStatuses(g)
	want.Paused, want.Ended = g.paused, m.compareEnds(g, got.Ended)
	want.Expired, want.Failed = want.Ended.Expired, got.Failed
	exact := g.caughtUp
	var overdue int64 // retries that nobody has asked for yet
	var mostAge time.Duration
	for _, j := range g.jobs {
		switch {
		case j.optional:
			exact = false
			continue
		case j.lease != nil:
			want.InFlight++
		case j.until.After(time.Now()):
			want.Retrying++
		default:
			want.Ready++
			if !j.until.IsZero() {
				overdue++
			}
		}
		age := time.Since(cmp.Or(j.dueSince, j.since))
		mostAge = max(mostAge, age)
		// One that may be behind a key need not count, and of the due retries only the first does.
		if j.lease != nil || j.until.IsZero() && (j.started || !g.orders(j)) {
			want.OldestAge = max(want.OldestAge, age)
		}
	}
	want.OldestAge = max(want.OldestAge, min(got.OldestAge, mostAge))
	late := min(max(got.Retrying-want.Retrying, 0), overdue)
	want.Retrying, want.Ready = want.Retrying+late, want.Ready-late
	if !exact { // what the filter has not seen counts as ready
		want.Ready, want.OldestAge = max(want.Ready, got.Ready), max(want.OldestAge, got.OldestAge)
	}
	require.Equal(m.t, want, got)
}

// finishEverything shows that no message is stuck, and that all expire in the end.
func (m *modelRun) finishEverything() {
	m.waitFor(10 * time.Minute)
	for _, g := range m.model.groups() {
		for _, member := range slices.Clone(g.members) {
			require.NoError(m.t, member.Close())
			m.closed(member)
			m.settle()
		}
		m.setPaused(g.name, false)
		m.settle()
	}
	for _, g := range m.model.groups() {
		member := m.joinGroup(g.name, g.topic)
		for m.receiveOne(member); member.pending == nil; m.receiveOne(member) {
			l := m.leases[len(m.leases)-1]
			require.NoError(m.t, l.Ack())
			l.ack()
			if g.takesTurns() {
				m.waitFor(time.Second) // for the key's rate
			}
		}
		require.False(m.t, slices.ContainsFunc(g.jobs, func(j *modelJob) bool { return !j.optional }))
	}
	m.waitFor(10 * time.Minute)
	m.compact()
	m.compare()
	for name, tp := range m.model.topics {
		if len(tp.groups) > 0 && m.opts.Retention != modelForever {
			require.Empty(m.t, m.bodies(name), name)
		}
	}
}
