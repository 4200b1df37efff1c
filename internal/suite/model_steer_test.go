package suite_test

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// This file is the model's part for what steers waiting work: UniqueKey, ExpireAt,
// Cancel, Reschedule, Pending, RetryNow, Abandon and Pause.

// modelExpiryLag is how long an expired message may still be counted and hold its keys.
const modelExpiryLag = 1100 * time.Millisecond

func (m *modelMessage) isPastExpireAt() bool {
	return !m.ExpireAt.IsZero() && !m.ExpireAt.After(time.Now())
}

// expire ends a job that nobody holds.
func (b *modelBroker) expire(g *modelGroup, j *modelJob) {
	g.end(j, "expired")
	j.expiredUnfinished = j.expiredUnfinished || j.copy == notRedriven
	b.exactFrom = time.Now().Add(modelExpiryLag)
	for _, key := range g.keysOf(j) {
		g.keyFreeAt[key] = b.exactFrom
	}
}

// holdsExpired reports whether a message is in flight past its ExpireAt.
func (b *modelBroker) holdsExpired() bool {
	return slices.ContainsFunc(b.groups(), func(g *modelGroup) bool { return slices.ContainsFunc(g.jobs, (*modelJob).isPastExpireAt) })
}

// awaitExpiryLag comes before a step whose counts depend on whether an expired message is gone yet.
func (m *modelRun) awaitExpiryLag() {
	for m.model.exactFrom.After(time.Now()) {
		m.waitFor(time.Until(m.model.exactFrom))
	}
}

// awaitsKey reports whether an expired message may still hold the job back.
func (g *modelGroup) awaitsKey(j *modelJob) bool {
	return !j.started && slices.ContainsFunc(g.keysOf(j), func(key string) bool { return g.keyFreeAt[key].After(time.Now()) })
}

// mayDeliverAnyMoment reports whether a Receive under way may end at a time that the model cannot name.
func (g *modelGroup) mayDeliverAnyMoment() bool {
	return slices.ContainsFunc(g.members, func(member *modelMember) bool { return member.pending != nil }) &&
		slices.ContainsFunc(g.jobs, g.awaitsKey)
}

// holdsUniqueKey says whether a repeat of a message must be a duplicate, and whether it may be.
func (tp *modelTopic) holdsUniqueKey(holder *modelMessage) (must, may bool) {
	switch {
	case holder == nil || holder.isPastExpireAt():
		return false, false
	case slices.Contains(tp.delayed, holder):
		return true, true
	case len(tp.groups) == 0:
		kept := slices.Contains(tp.kept(), holder)
		return kept && !tp.broadcast, kept
	}
	for _, g := range tp.groups {
		i := slices.IndexFunc(g.jobs, func(j *modelJob) bool { return j.modelMessage == holder && j.copy == notRedriven })
		switch {
		case i >= 0 && g.jobs[i].lease == nil:
			must = true
		case modelGroups[g.name].wants(holder) || !g.hasFilter:
			return false, !g.hasFilter // A redrive has made the group anew, and no member has joined it.
		}
	}
	return must, must
}

// sendSteered sends a message with some of a delay, a UniqueKey and an ExpireAt.
func (m *modelRun) sendSteered() {
	m.learnExpiry()
	message, delay := m.newMessage(oneOf(m, modelTopics...)), oneOf(m, 0, m.duration())
	message.UniqueKey = oneOf(m, "", "u1", "u2")
	if m.IntN(2) == 0 {
		message.ExpireAt = time.UnixMilli(time.Now().Add(delay + m.duration()).UnixMilli())
	}
	sent, tp := message.Message, m.model.topic(message.Topic)
	if delay > 0 {
		message.due = time.Now().Add(delay)
		sent.DeliverAt = message.due
	}
	holder := tp.unique[message.UniqueKey]
	must, may := tp.holdsUniqueKey(holder)
	result := m.send(sent)
	m.note("send %d to %s, key %q, unique %q, delay %v, expiring %s: duplicate %t", message.Flag, message.Topic, message.OrderKey,
		message.UniqueKey, delay, message.ExpireAt.UTC().Format("15:04:05.000"), result.Duplicate)
	if result.Duplicate {
		require.True(m.t, may, "its UniqueKey is free")
		require.Equal(m.t, holder.id, result.ID)
		return
	}
	require.False(m.t, must, "its UniqueKey is taken")
	message.id = result.ID
	if message.UniqueKey != "" {
		tp.unique[message.UniqueKey] = message
	}
	m.model.send(message)
}

func (m *modelRun) cancelOrReschedule() {
	topic := oneOf(m, modelTopics...)
	tp := m.model.topics[topic]
	if tp == nil {
		return
	}
	message := oneOf(m, oneOf(m, tp.delayed, tp.delayed, tp.messages)...)
	if message == nil {
		return
	}
	name, i := message.id, slices.Index(tp.delayed, message)
	if tp.unique[message.UniqueKey] == message && m.IntN(2) == 0 {
		name = message.UniqueKey
	} else if message.Flag%2 == 0 {
		name = m.offsetIDIfScheduled(message)
	}
	ctx, cancel, inUpdate, at := m.t.Context(), m.IntN(2) == 0, m.IntN(2) == 0, time.Now().Add(m.duration())
	var err error
	switch {
	case cancel && inUpdate:
		err = m.Update(ctx, func(tx *mq.Tx) error { return tx.Cancel(topic, name) })
	case cancel:
		err = m.Cancel(ctx, topic, name)
	case inUpdate:
		err = m.Update(ctx, func(tx *mq.Tx) error { return tx.Reschedule(topic, name, at) })
	default:
		err = m.Reschedule(ctx, topic, name, at)
	}
	m.note("cancel (%t) or reschedule %d as %q to %s: %v", cancel, message.Flag, name, at.UTC().Format("15:04:05.000"), err)
	switch {
	case i < 0:
		require.ErrorIs(m.t, err, mq.ErrNotFound)
	case !cancel && !message.ExpireAt.IsZero() && !at.Before(message.ExpireAt):
		require.ErrorIs(m.t, err, mq.ErrInvalid)
	case cancel:
		require.NoError(m.t, err)
		tp.delayed = slices.Delete(tp.delayed, i, i+1)
		delete(tp.unique, message.UniqueKey)
	default:
		require.NoError(m.t, err)
		tp.delayed, message.due = slices.Delete(tp.delayed, i, i+1), at
		m.model.send(message)
	}
}

// offsetIDIfScheduled returns the message's ID if it is not.
func (m *modelRun) offsetIDIfScheduled(message *modelMessage) string {
	for _, s := range collect(m.t, m.Scheduled(m.t.Context(), message.Topic)) {
		if s.Flag == message.Flag {
			return s.OffsetID()
		}
	}
	return message.id
}

func (m *modelRun) pauseOrResume() {
	g, pause := oneOf(m, m.model.groups()...), m.IntN(4) == 0
	if g != nil {
		m.setPaused(g.name, pause)
	}
}

func (m *modelRun) setPaused(group string, paused bool) {
	m.note("%s paused: %t", group, paused)
	if paused {
		require.NoError(m.t, m.Pause(m.t.Context(), group))
	} else {
		require.NoError(m.t, m.Resume(m.t.Context(), group))
	}
	for _, g := range m.model.groups() {
		if g.name == group {
			g.paused = paused
		}
	}
}

// jobsOf returns a group's jobs for a message: its own, and its redriven letters.
func (m *modelRun) jobsOf(g *modelGroup, message *modelMessage) []*modelJob {
	return slices.DeleteFunc(slices.Clone(g.jobs), func(j *modelJob) bool { return j.modelMessage != message })
}

func (m *modelRun) retryNowOrAbandon() {
	g := oneOf(m, m.model.groups()...)
	if g == nil {
		return
	}
	pending := collect(m.t, m.Pending(m.t.Context(), g.name))
	pending = slices.DeleteFunc(pending, func(p mq.Pending) bool {
		return p.Topic != g.topic || m.sent[p.Flag].isPastExpireAt() || len(m.jobsOf(g, m.sent[p.Flag])) != 1
	})
	if len(pending) == 0 {
		return
	}
	p := oneOf(m, pending...)
	j := m.jobsOf(g, m.sent[p.Flag])[0]
	if m.IntN(2) == 0 {
		m.note("%s/%s: abandon %d, which is %s", g.name, g.topic, j.Flag, p.State)
		require.NoError(m.t, m.Abandon(m.t.Context(), g.name, p.ID))
		j.abandoned = true
		m.model.fail(g, j, cmp.Or(j.lastError, "abandoned"), -1, mq.OutcomeDeadLettered)
		return
	}
	m.note("%s/%s: retry %d now, which is %s", g.name, g.topic, j.Flag, p.State)
	err := m.RetryNow(m.t.Context(), g.name, p.ID)
	if p.State == mq.PendingInFlight || p.State == mq.PendingBehindKey {
		require.ErrorIs(m.t, err, mq.ErrInvalid)
		return
	}
	require.NoError(m.t, err)
	j.until = time.Time{}
	if j.dueSince.After(time.Now()) {
		j.dueSince = time.Now()
	}
}

func (m *modelRun) compareScheduled(topic string) {
	var want, got []string
	for _, message := range m.model.topics[topic].delayed {
		want = append(want, fmt.Sprint(message.Flag, message.id, message.due.UnixMilli()))
	}
	for _, s := range collect(m.t, m.Scheduled(m.t.Context(), topic)) {
		got = append(got, fmt.Sprint(s.Flag, s.ID, s.Due.UnixMilli()))
	}
	require.Equal(m.t, want, got, "scheduled for %s", topic)
}

// comparePending wants each job that has been delivered listed, and allows any other that the group has reached.
func (m *modelRun) comparePending(g *modelGroup) {
	unlisted := slices.Clone(g.jobs)
	for _, p := range collect(m.t, m.Pending(m.t.Context(), g.name)) {
		if p.Topic != g.topic {
			continue
		}
		i := slices.IndexFunc(unlisted, func(j *modelJob) bool { return j.Flag == p.Flag && j.copy == copyNumberOf(p.Record) })
		require.GreaterOrEqual(m.t, i, 0, "%s/%s lists message %d", g.name, g.topic, p.Flag)
		j := unlisted[i]
		unlisted = slices.Delete(unlisted, i, i+1)
		require.Equal(m.t, j.attempts, p.Attempts)
		require.Equal(m.t, j.lastError, p.LastError)
		switch {
		case j.lease != nil:
			require.Equal(m.t, mq.PendingInFlight, p.State)
		case j.until.After(time.Now()):
			require.Equal(m.t, mq.PendingRetrying, p.State)
			require.WithinDuration(m.t, j.until, p.Due, 0)
		case j.started && g.takesTurns():
			require.NotEqual(m.t, mq.PendingInFlight, p.State)
		case j.started:
			require.Contains(m.t, []mq.PendingState{mq.PendingReady, mq.PendingRetrying}, p.State)
		default:
			require.Contains(m.t, []mq.PendingState{mq.PendingReady, mq.PendingBehindKey}, p.State)
		}
	}
	for _, j := range unlisted {
		require.False(m.t, j.started, "%s/%s does not list message %d", g.name, g.topic, j.Flag)
	}
}

// copyNumberOf returns a record's place among its group's redriven letters.
func copyNumberOf(r mq.Record) int64 {
	if r.System["RETRY_TOPIC"] == "" {
		return notRedriven
	}
	return r.QueueOffset
}

// expiredBounds returns the least and the most that a topic's Expired may be.
func (tp *modelTopic) expiredBounds() (least, most int64) {
	for _, message := range tp.messages {
		if message.expiredUnfinished {
			least++
		}
		if message.isPastExpireAt() {
			most++
		}
	}
	return least, most
}
