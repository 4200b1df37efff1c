package suite_test

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// This file is the model's part for Status, Wait and Save.

func (m *modelRun) save() {
	l := m.someLease()
	if l == nil {
		return
	}
	value := fmt.Sprint("step ", len(m.history))
	var err error
	if m.IntN(2) == 0 {
		err = l.Save(m.t.Context(), []byte(value))
	} else {
		err = m.Update(m.t.Context(), func(tx *mq.Tx) error { return l.SaveTx(tx, []byte(value)) })
	}
	m.note("%s/%s: save %q with %d: %v", l.group.name, l.group.topic, value, l.Flag, err)
	if l.member.closed || !l.live() {
		require.Error(m.t, err)
		return
	}
	require.NoError(m.t, err)
	l.job.saved = value
}

// checkSaved leaves out a redriven letter that has yet to save, since it brings the value of its earlier life.
func (m *modelRun) checkSaved(j *modelJob, got []byte) {
	if j.copy == notRedriven || j.saved != "" {
		require.Equal(m.t, j.saved, string(got), "the value saved with message %d", j.Flag)
	}
}

func (m *modelRun) compareStatuses(g *modelGroup) {
	tp := m.model.topics[g.topic]
	for _, message := range tp.delayed {
		s, err := m.Status(m.t.Context(), g.name, g.topic, message.id)
		require.NoError(m.t, err)
		require.Equal(m.t, []any{mq.StateScheduled, message.Flag, message.due.UnixMilli()}, []any{s.State, s.Flag, s.Due.UnixMilli()})
	}
	for _, message := range tp.messages {
		name := message.id
		if tp.unique[message.UniqueKey] == message && !message.expired {
			name = message.UniqueKey
		}
		s, err := m.Status(m.t.Context(), g.name, g.topic, name)
		mayBeForgotten := !g.needs(message) && (message.expired || message.isPastExpireAt())
		if mayBeForgotten && errors.Is(err, mq.ErrNotFound) {
			continue
		}
		require.NoError(m.t, err, "the status of message %d in %s/%s", message.Flag, g.name, g.topic)
		require.Equal(m.t, message.id, s.ID)
		m.compareStatus(g, message, s)
		if s.State.Ended() {
			waited, err := m.Wait(m.t.Context(), g.name, g.topic, name)
			require.Equal(m.t, []any{nil, s.State}, []any{err, waited.State})
		}
	}
}

func (m *modelRun) compareStatus(g *modelGroup, message *modelMessage, s mq.Status) {
	about := fmt.Sprintf("message %d in %s/%s", message.Flag, g.name, g.topic)
	jobs := m.jobsOf(g, message)
	own := slices.IndexFunc(jobs, func(j *modelJob) bool { return j.copy == notRedriven })
	redriven := slices.DeleteFunc(slices.Clone(g.redriven), func(j *modelJob) bool { return j.modelMessage != message })
	switch {
	case own >= 0:
		m.compareUnfinished(g, jobs[own], s, about)
	case len(redriven) == 1 && len(jobs) == 1 && !jobs[0].optional && g.ends.reasons[message] == "ended" && !s.State.Ended():
		m.compareUnfinished(g, jobs[0], s, about)
	case len(redriven) == 0:
		var states []mq.State
		for _, reason := range g.mayHaveEnded(message) {
			states = append(states, mq.State(reason))
		}
		if slices.Contains(states, "") {
			states = append(states, mq.StateReady, mq.StateBehindKey)
		}
		if slices.Contains(states, "abandoned") || slices.Contains(states, mq.StateEnded) || message.expired { // A deleted namesake may have left a letter.
			states = append(states, mq.StateDead, mq.StateDiscarded)
		}
		if message.expired { // Its record may be gone.
			states = append(states, mq.StateEnded)
		}
		if message.aborted {
			states = append(states, mq.StateAborted)
		}
		require.Contains(m.t, states, s.State, about)
	}
}

func (m *modelRun) compareUnfinished(g *modelGroup, j *modelJob, s mq.Status, about string) {
	states := []mq.State{mq.StateReady, mq.StateBehindKey}
	switch {
	case j.lease != nil:
		states = []mq.State{mq.StateInFlight}
	case j.until.After(time.Now()):
		states = []mq.State{mq.StateRetrying}
		require.WithinDuration(m.t, j.until, s.Due, 0, about)
	case j.started && g.takesTurns():
		states = append(states, mq.StateRetrying)
	case j.started:
		states = []mq.State{mq.StateReady, mq.StateRetrying}
	}
	require.Contains(m.t, states, s.State, about)
	require.Equal(m.t, []any{j.attempts, j.lastError}, []any{s.Attempts, s.LastError}, about)
	m.checkSaved(j, s.Saved)
}
