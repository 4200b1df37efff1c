package suite_test

import (
	"errors"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// This file is the model's part for Abort and Replace.

// modelWithdrawal is how a topic's groups stand to a message that is to be aborted or replaced.
type modelWithdrawal struct {
	jobs      map[*modelJob]*modelGroup
	must, may bool // the call ends the message for somebody
}

func (m *modelRun) withdrawalOf(message *modelMessage, ends func(*modelJob) bool) modelWithdrawal {
	tp := m.model.topics[message.Topic]
	w := modelWithdrawal{jobs: map[*modelJob]*modelGroup{}}
	w.must = slices.Contains(tp.delayed, message) || len(tp.groups) == 0 && slices.Contains(tp.kept(), message)
	for _, g := range tp.groups {
		for _, j := range m.jobsOf(g, message) {
			if ends(j) {
				w.jobs[j], w.must = g, true
			}
		}
		w.may = w.may || !modelGroups[g.name].wants(message) && !g.caughtUp && slices.Contains(tp.messages, message)
	}
	w.may = w.may || w.must
	return w
}

// withdraw takes a message out of its topic or its schedule, and ends the jobs that nobody holds.
func (m *modelRun) withdraw(message *modelMessage, w modelWithdrawal, reason string) {
	tp := m.model.topics[message.Topic]
	if i := slices.Index(tp.delayed, message); i >= 0 {
		tp.delayed = slices.Delete(tp.delayed, i, i+1)
		for _, g := range tp.groups {
			g.end(&modelJob{modelMessage: message}, reason)
		}
	}
	for j, g := range w.jobs {
		g.redriven = slices.DeleteFunc(g.redriven, func(other *modelJob) bool { return other == j })
		if j.copy == notRedriven {
			status, err := m.Wait(m.t.Context(), g.name, g.topic, message.id)
			require.Equal(m.t, []any{nil, mq.State(reason)}, []any{err, status.State})
		}
		if j.lease == nil {
			g.end(j, reason)
		}
	}
}

// leaveTopic follows a call that may have ended only a message's redriven letters, or its filter's turn at it.
func (m *modelRun) leaveTopic(message *modelMessage) {
	tp := m.model.topics[message.Topic]
	if i := slices.Index(tp.messages, message); i >= 0 && (message.expired || len(collect(m.t, m.Lookup(m.t.Context(), message.Topic, message.id))) == 0) {
		tp.messages, tp.withdrawn = slices.Delete(tp.messages, i, i+1), tp.withdrawn+1
	}
}

func (m *modelRun) abort() {
	m.awaitExpiryLag()
	m.learnExpiry()
	topic := oneOf(m, modelTopics...)
	tp := m.model.topics[topic]
	if tp == nil {
		return
	}
	candidates := [][]*modelMessage{tp.delayed, tp.messages, nil}
	for _, g := range m.model.groups() {
		for _, j := range g.jobs {
			if g.topic == topic && j.started {
				candidates[2] = append(candidates[2], j.modelMessage)
			}
		}
	}
	message := oneOf(m, oneOf(m, candidates...)...)
	if message == nil || message.isPastExpireAt() {
		return
	}
	w, name := m.withdrawalOf(message, func(*modelJob) bool { return true }), message.id
	for j := range w.jobs {
		if j.optional {
			return
		}
	}
	if tp.unique[message.UniqueKey] == message && !message.expired && slices.Contains(slices.Concat(tp.delayed, tp.messages), message) && m.IntN(2) == 0 {
		name = message.UniqueKey
	}
	err := m.Abort(m.t.Context(), topic, name)
	m.note("abort %d as %q: %v", message.Flag, name, err)
	if err != nil {
		require.ErrorIs(m.t, err, mq.ErrNotFound)
		require.False(m.t, w.must, "some group has not ended it")
		return
	}
	require.True(m.t, w.may, "every group has ended it")
	m.withdraw(message, w, "aborted")
	message.aborted = true
	m.leaveTopic(message)
	running := m.leasesOf(message)
	for _, l := range running {
		l.outcome = mq.OutcomeAborted
	}
	m.settle() // They hold their keys until they are answered.
	for _, l := range running {
		require.NoError(m.t, oneOf(m, l.Release, func() error { return l.Nack(mq.Permanent(errors.New("too late"))) })())
		l.job.lease = nil
		l.group.end(l.job, "aborted")
		m.settle()
	}
}

// leasesOf returns the live leases on any copy of a message.
func (m *modelRun) leasesOf(message *modelMessage) (leases []*modelLease) {
	for _, g := range m.model.groups() {
		for _, j := range m.jobsOf(g, message) {
			if j.lease != nil {
				leases = append(leases, j.lease)
			}
		}
	}
	return leases
}

func (m *modelRun) replace() {
	m.awaitExpiryLag()
	m.learnExpiry()
	message, delay := m.newMessage(oneOf(m, modelTopics...)), oneOf(m, 0, 0, m.duration())
	message.UniqueKey = oneOf(m, "u1", "u2")
	sent, tp := message.Message, m.model.topic(message.Topic)
	sent.Replace = true
	if delay > 0 {
		message.due = time.Now().Add(delay)
		sent.DeliverAt = message.due
	}
	var w modelWithdrawal
	holder := tp.unique[message.UniqueKey]
	if holder != nil && !holder.isPastExpireAt() {
		w = m.withdrawalOf(holder, func(j *modelJob) bool { return j.copy == notRedriven && j.lease == nil })
		w.must = w.must && (len(tp.groups) > 0 || !tp.broadcast)
	}
	result := m.send(sent)
	m.note("send %d to %s, key %q, unique %q, delay %v: replaces %q", message.Flag, message.Topic, message.OrderKey, message.UniqueKey, delay, result.Replaced)
	require.False(m.t, result.Duplicate)
	message.id, tp.unique[message.UniqueKey] = result.ID, message
	if result.Replaced == "" {
		require.False(m.t, w.must, "a message waits under its key")
		m.model.send(message)
		return
	}
	require.True(m.t, w.may, "nothing waits under its key")
	require.Equal(m.t, holder.id, result.Replaced)
	m.withdraw(holder, w, "replaced")
	m.leaveTopic(holder)
	m.model.send(message)
	m.settle()
	for _, l := range m.leasesOf(holder) { // What is running goes on.
		require.NoError(m.t, l.Ack())
		l.ack()
		m.settle()
	}
}
