package suite_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

var (
	modelSeeds = flag.Int("model.seeds", 3, "how many seeds the model test runs")
	modelSteps = flag.Int("model.steps", 400, "how many random steps it takes with each")
)

const modelForever = 100 * 365 * 24 * time.Hour

var modelTopics = []string{"a", "b"}

// modelRun does each step to a broker and to the model.
type modelRun struct {
	*rig
	*rand.Rand
	model   modelBroker
	sent    []*modelMessage // by Flag
	leases  []*modelLease   // the latest ones, live or not
	history []string

	periodics []mq.PeriodicStatus
}

func TestRandomStepsAgreeWithTheModel(t *testing.T) {
	t.Parallel()
	for run := range 2 * *modelSeeds {
		seed, noJournal := run/2, run%2 == 1
		t.Run(fmt.Sprintf("seed%d/noJournal=%v", seed, noJournal), func(t *testing.T) {
			retention := []time.Duration{modelForever, -1, 5 * time.Minute}[seed%3]
			inBubble(t, mq.Options{Retention: retention}, func(t *testing.T, r *rig) {
				r.noJournal = noJournal
				r.reopen()
				m := &modelRun{rig: r, Rand: rand.New(rand.NewPCG(uint64(seed), 0)), model: modelBroker{
					topics: map[string]*modelTopic{}, dead: map[string][]modelLetter{}, redriven: map[string]int64{},
				}}
				defer func() {
					if t.Failed() {
						t.Log("the last steps:\n" + strings.Join(m.history[max(len(m.history)-80, 0):], "\n"))
					}
				}()
				m.run()
			})
		})
	}
}

func (m *modelRun) run() {
	var steps []func()
	for _, step := range []struct {
		weight int
		do     func()
	}{
		{40, m.sendSome}, {60, m.receiveSome}, {70, m.answer}, {10, m.ackInUpdate}, {20, m.wait},
		{12, m.join}, {3, m.leave}, {3, m.seek}, {5, m.redriveOrDiscard}, {1, m.deleteSomething},
		{2, m.restart}, {1, m.compact}, {8, m.compare}, {12, m.save},
		{15, m.sendSteered}, {8, m.cancelOrReschedule}, {6, m.retryNowOrAbandon}, {6, m.pauseOrResume},
		{8, m.abort}, {8, m.replace},
	} {
		steps = append(steps, slices.Repeat([]func(){step.do}, step.weight)...)
	}
	for range *modelSteps {
		oneOf(m, steps...)()
		m.settle()
		m.comparePeriodics()
	}
	m.compare()
	m.finishEverything()
}

func (m *modelRun) comparePeriodics() {
	listed, err := m.Periodics(m.t.Context())
	require.NoError(m.t, err)
	for i := range listed {
		listed[i].Next = listed[i].Next.UTC()
	}
	require.ElementsMatch(m.t, m.periodics, listed)
}

func oneOf[T any](m *modelRun, items ...T) (item T) {
	if len(items) > 0 {
		item = items[m.IntN(len(items))]
	}
	return item
}

func (m *modelRun) note(format string, args ...any) {
	m.history = append(m.history, time.Now().UTC().Format("15:04:05.000 ")+fmt.Sprintf(format, args...))
}

func (m *modelRun) members() (members []*modelMember) {
	for _, g := range m.model.groups() {
		for _, member := range g.members {
			if member.groups[0] == g {
				members = append(members, member)
			}
		}
	}
	return members
}

func (m *modelRun) newMessage(topic string) *modelMessage {
	body := make([]byte, oneOf(m, 1, 20, 20, 20, 300, 300, 5000, 40_000))
	for i := range body[:len(body)/oneOf(m, 1, 1, 8)] {
		body[i] = byte(m.Uint32())
	}
	message := &modelMessage{Message: mq.Message{
		Topic: topic, Body: body, Flag: int32(len(m.sent)),
		Tag: oneOf(m, "", "red", "blue", "green"), OrderKey: oneOf(m, "", "", "x", "y", "z"),
		Keys:       []string{fmt.Sprint("key", m.IntN(5)), fmt.Sprint("own", len(m.sent))},
		Properties: map[string]string{"size": strconv.Itoa(m.IntN(10))},
	}}
	m.sent = append(m.sent, message)
	return message
}

func (m *modelRun) sendSome() {
	first := m.newMessage(oneOf(m, modelTopics...))
	messages, results, err := []*modelMessage{first}, make([]mq.SendResult, 1), error(nil)
	switch m.IntN(8) {
	case 0:
		batch := []mq.Message{first.Message}
		for range m.IntN(6) {
			next := m.newMessage(first.Topic)
			next.OrderKey = first.OrderKey
			messages, batch = append(messages, next), append(batch, next.Message)
		}
		results, err = m.p.SendBatch(m.t.Context(), batch)
	case 1:
		commit := m.IntN(3) > 0
		results[0], err = m.producer(mq.ProducerOptions{Group: "sender"}).SendInTransaction(m.t.Context(), first.Message,
			func(context.Context, mq.Record) (bool, error) { return commit, nil })
		m.model.topic(first.Topic)
		if !commit {
			messages = nil
		}
	case 2, 3:
		delayed := first.Message
		delayed.Delay = m.duration()
		first.due = time.Now().Add(delayed.Delay)
		results[0] = m.send(delayed)
	case 4:
		results[0], err = m.sendByHand(m.t.Context(), m.p, first.Message)
		m.periodics = []mq.PeriodicStatus{{Name: "by-hand", Next: mq.Every(modelForever).Next(time.Now())}}
	default:
		results[0] = m.send(first.Message)
	}
	require.NoError(m.t, err)
	for i, message := range messages {
		m.note("send %d to %s, key %q, due %s", message.Flag, message.Topic, message.OrderKey, message.due.UTC().Format(time.TimeOnly))
		message.id = results[i].ID
		m.model.send(message)
	}
}

// duration is one of few, so that times often tie or miss by a millisecond.
func (m *modelRun) duration() time.Duration {
	return oneOf[time.Duration](m, 1, 1, 80, 999, 1000, 1000, 10_000, 29_999, 60_000, 400_000) * time.Millisecond
}

// position returns a Position, and the same as a store time.
func (m *modelRun) position() (mq.Position, time.Time) {
	switch m.IntN(4) {
	case 0:
		return mq.Earliest, time.Time{}
	case 1:
		return mq.Latest, time.Now().Add(time.Hour)
	}
	at := time.Now().Add(-m.duration())
	recent := oneOf(m, m.sent[max(len(m.sent)-20, 0):]...)
	if recent != nil && !recent.stored.IsZero() {
		at = recent.stored
	}
	return mq.At(at), at
}

func (m *modelRun) join() {
	m.joinGroup(oneOf(m, "plain", "ordered", "picky", "fair"), oneOf(m, []string{"a"}, []string{"b"}, []string{"a", "b"}, []string{"b", "a"})...)
}

// heardKey is that of the outcomes which a delivery's hook has heard.
type heardKey struct{}

var modelHooks = []mq.DeliveryHook{{
	Before: func(ctx context.Context, _ *mq.Delivery) context.Context {
		return context.WithValue(ctx, heardKey{}, new(notes[mq.Outcome]))
	},
	After: func(ctx context.Context, _ *mq.Delivery, outcome mq.Outcome, _ error) {
		ctx.Value(heardKey{}).(*notes[mq.Outcome]).add(outcome)
	},
}}

func (m *modelRun) joinGroup(group string, topics ...string) *modelMember {
	m.awaitExpiryLag()
	m.learnExpiry()
	opts := modelGroups[group].opts
	opts.Group, opts.Topics, opts.AckTimeout, opts.MaxAttempts, opts.Backoff = group, topics, modelAckTimeout, modelMaxAttempts, modelBackoff
	opts.Hooks = modelHooks
	if len(topics) == 2 && m.IntN(3) == 0 {
		opts.Weights = []int{1, 0}
	}
	var from time.Time
	opts.Start, from = m.position()
	m.note("join %s/%s%v from %s", group, topics, opts.Weights, from.UTC().Format(time.StampMilli))
	member := &modelMember{Consumer: m.consumer(opts), weighted: opts.Weights != nil}
	for _, topic := range topics {
		g := m.model.group(group, topic, from)
		g.hasFilter = true
		m.model.shareKeys(g)
		member.groups, g.members = append(member.groups, g), append(g.members, member)
	}
	return member
}

func (m *modelRun) leave() {
	member := oneOf(m, m.members()...)
	if member != nil {
		m.note("leave %s/%s", member.groups[0].name, member.groups[0].topic)
		require.NoError(m.t, member.Close())
		m.closed(member)
	}
}

func (m *modelRun) closed(members ...*modelMember) {
	for _, member := range slices.Clone(members) {
		member.closed = true
		for _, g := range member.groups {
			g.members = slices.DeleteFunc(slices.Clone(g.members), func(other *modelMember) bool { return other == member })
			for _, j := range g.jobs {
				if j.lease != nil && j.lease.member == member {
					j.release()
				}
			}
		}
		if member.pending != nil {
			require.True(m.t, member.pending.returned())
			require.ErrorIs(m.t, member.pending.err, mq.ErrClosed)
		}
	}
}

// receiveSome leaves a Receive that finds nothing waiting, so that later steps must wake it.
func (m *modelRun) receiveSome() {
	member := oneOf(m, m.members()...)
	for n := oneOf(m, 1, 1, 2, 5); n > 0 && member != nil; n-- {
		m.receiveOne(member)
	}
}

func (m *modelRun) receiveOne(member *modelMember) {
	for _, g := range member.groups {
		if slices.ContainsFunc(g.members, func(other *modelMember) bool { return other.pending != nil }) {
			return
		}
	}
	member.pending = startReceive(m.t.Context(), member.Consumer)
	m.settle()
}

// settle lets the broker come to rest, and checks each Receive under way and what hooks have heard.
func (m *modelRun) settle() {
	synctest.Wait()
	m.model.tick(time.Now())
	for _, member := range m.members() {
		switch {
		case member.pending == nil:
		case member.pending.returned():
			require.False(m.t, member.holdsBack(), "a delivery during an outage")
			m.checkDelivery(member)
		case !member.holdsBack():
			m.checkIdle(member)
		}
	}
	for _, l := range m.leases {
		var want []mq.Outcome
		if l.outcome != "" {
			want = []mq.Outcome{l.outcome}
		}
		require.Equal(m.t, want, l.Context().Value(heardKey{}).(*notes[mq.Outcome]).peek(), "the outcomes of message %d", l.Flag)
	}
}

func (m *modelRun) checkIdle(member *modelMember) {
	for _, g := range member.groups {
		for _, j := range g.deliverable() {
			require.True(m.t, j.optional || g.awaitsKey(j) || g.sharesKeyWithLetter(j) || g.mayBeInOutage(j), "%s/%s does not get message %d (copy %d)", g.name, g.topic, j.Flag, j.copy)
		}
		g.caughtUp = g.caughtUp || !g.paused
	}
}

func (m *modelRun) checkDelivery(member *modelMember) {
	require.NoError(m.t, member.pending.err)
	d, copy := member.pending.Delivery, copyNumberOf(member.pending.Record)
	g := member.groups[slices.IndexFunc(member.groups, func(g *modelGroup) bool { return g.topic == d.Topic })]
	m.note("%s/%s gets %d (copy %d), attempt %d", g.name, g.topic, d.Flag, copy, d.Attempt)
	allowed := g.deliverable()
	// A probe that is given up lets the next one out at once, but holds its key until its dead letter is stored.
	afterDeadProbe := member.probe != nil && member.probe.outcome == mq.OutcomeDeadLettered
	if afterDeadProbe && member.probe.group == g {
		allowed = append(allowed, g.deliverableBehind(member.probe.job)...)
	}
	i := slices.IndexFunc(allowed, func(j *modelJob) bool { return j.Flag == d.Flag && j.copy == copy })
	require.GreaterOrEqual(m.t, i, 0, "the delivery is none of the %d allowed", len(allowed))
	j := allowed[i]
	if !afterDeadProbe {
		m.checkTurn(member, g, j)
	}
	if copy == notRedriven {
		j.offset = offsetOfRecord(d.Record)
	}
	if j.isFirst() && !g.orders(j) {
		j.reached = time.Now()
	}
	j.attempts, j.started, j.optional = j.attempts+1, true, false
	j.lease, j.until, member.pending = &modelLease{Delivery: d, job: j, group: g, member: member}, time.Now().Add(modelAckTimeout), nil
	g.keyOf(j).noteDelivery(j.lease)
	if member.pause > 0 {
		member.probe = j.lease
	}
	m.leases = append(m.leases[max(len(m.leases)-40, 0):], j.lease)
	require.Equal(m.t, j.attempts, d.Attempt)
	require.Equal(m.t, j.Message, d.Message)
	require.Equal(m.t, j.id, d.ID)
	m.checkSaved(j, d.Saved)
}

// checkTurn checks that no other topic of the member had a better claim to a delivery.
func (m *modelRun) checkTurn(member *modelMember, g *modelGroup, delivered *modelJob) {
	if delivered.until.Equal(time.Now()) || member.resumeAt.Equal(time.Now()) || slices.ContainsFunc(g.keyOf(delivered).times(), time.Now().Equal) {
		return // Its timer races with the commit of what else falls due at this moment.
	}
	for rank, other := range member.groups {
		for _, j := range other.deliverable() {
			switch {
			case other == g || j.optional || other.awaitsKey(j) || other.sharesKeyWithLetter(j) || other.mayBeInOutage(j):
			case member.weighted:
				require.NotZero(m.t, rank, "message %d of the urgent topic is passed", j.Flag)
			case delivered.isFirst() && j.isFirst() && !other.orders(j):
				require.False(m.t, j.storedBefore(delivered.modelMessage), "message %d is passed", j.Flag)
			}
		}
	}
}

// someLease is mostly a live one.
func (m *modelRun) someLease() *modelLease {
	if m.IntN(10) == 0 {
		return oneOf(m, m.leases...)
	}
	return oneOf(m, slices.DeleteFunc(slices.Clone(m.leases), func(l *modelLease) bool { return !l.live() })...)
}

func (m *modelRun) answer() {
	l := m.someLease()
	if l == nil {
		return
	}
	g, j, wait := l.group, l.job, m.duration()
	cause := fmt.Errorf("failure %d", len(m.history))
	fail := func(wait time.Duration) func() {
		return func() { m.model.fail(g, j, cause.Error(), wait, mq.OutcomeFailed) }
	}
	var err error
	var effect func()
	kind := oneOf(m, "ack", "ack", "ack", "ack", "nack", "nack", "retry after", "permanent", "release", "extend", "snooze", "outage")
	switch kind {
	case "ack":
		err, effect = l.Ack(), l.ack
	case "nack":
		err, effect = l.Nack(cause), fail(modelBackoff[min(l.Attempt, len(modelBackoff))-1])
	case "retry after":
		err, effect = l.Nack(mq.RetryAfter(wait, cause)), fail(wait)
	case "permanent":
		err, effect = l.Nack(mq.Permanent(cause)), fail(-1)
	case "release":
		err, effect = l.Release(), j.release
	case "snooze":
		err, effect = l.Nack(mq.Snooze(wait)), func() { j.giveBack(mq.OutcomeSnoozed, time.Now().Add(wait)) }
	case "outage":
		err, effect = l.Nack(mq.Outage(cause)), func() { l.outage(cause) }
	case "extend":
		err, effect = l.Extend(wait), func() { j.until = time.Now().Add(max(wait, time.Until(j.until))) }
	}
	m.note("%s/%s: %s %d (%v): %v", g.name, g.topic, kind, j.Flag, wait, err)
	switch {
	case l.member.closed:
		require.ErrorIs(m.t, err, mq.ErrClosed)
	case !l.live():
		require.ErrorIs(m.t, err, mq.ErrStale)
	default:
		require.NoError(m.t, err)
		effect()
	}
}

func (m *modelRun) ackInUpdate() {
	var leases []*modelLease
	var want, abandoned error
	if m.IntN(4) == 0 {
		abandoned = errors.New("abandoned")
		want = abandoned
	}
	for range 1 + m.IntN(2) {
		l := m.someLease()
		if l != nil {
			if !l.live() || slices.Contains(leases, l) {
				want = mq.ErrStale
			}
			m.note("%s/%s: AckTx %d", l.group.name, l.group.topic, l.Flag)
			leases = append(leases, l)
		}
	}
	message := m.newMessage(oneOf(m, modelTopics...))
	p := m.producer(mq.ProducerOptions{Hooks: []mq.SendHook{{After: func(_ context.Context, _ mq.Message, result mq.SendResult, _ error) { message.id = result.ID }}}})
	err := m.Update(m.t.Context(), func(tx *mq.Tx) error {
		for _, l := range leases {
			_ = l.AckTx(tx)
		}
		return errors.Join(p.SendTx(tx, message.Message), abandoned)
	})
	m.note("Update sends %d to %s, key %q: %v", message.Flag, message.Topic, message.OrderKey, err)
	require.ErrorIs(m.t, err, want)
	if err == nil {
		for _, l := range leases {
			l.ack()
		}
		m.model.send(message)
	}
}

func (m *modelRun) wait() { m.waitFor(m.duration()) }

// waitFor stops at each due time, and just before it.
func (m *modelRun) waitFor(d time.Duration) {
	m.note("wait %v", d)
	for end := time.Now().Add(d); time.Now().Before(end); {
		time.Sleep(max(time.Until(m.model.tick(end))-time.Millisecond, time.Millisecond))
		m.settle()
	}
}

func (m *modelRun) seek() {
	g := oneOf(m, m.model.groups()...)
	if g != nil {
		m.awaitExpiryLag()
		m.learnExpiry()
		to, from := m.position()
		m.note("seek %s/%s to %s", g.name, g.topic, from.UTC().Format(time.StampMilli))
		require.NoError(m.t, m.Seek(m.t.Context(), g.name, g.topic, to))
		m.model.seek(g, from)
	}
}

func (m *modelRun) redriveOrDiscard() {
	group, remove, redrive := oneOf(m, "plain", "ordered", "picky", "fair"), m.Discard, m.IntN(4) > 0
	if len(m.model.dead[group]) == 0 {
		return
	}
	m.awaitExpiryLag()
	m.learnExpiry()
	if redrive {
		remove = m.Redrive
	}
	var picked []modelLetter
	var want error
	n, err := remove(m.t.Context(), group, func(letter mq.DeadLetter) bool {
		pick := m.IntN(3) > 0
		if pick && redrive && m.sent[letter.Flag].isPastExpireAt() {
			want = mq.ErrInvalid
		} else if pick {
			picked = append(picked, modelLetterOf(letter))
		}
		return pick
	})
	m.note("redrive (%t) or discard for %s: %v", redrive, group, picked)
	require.ErrorIs(m.t, err, want)
	require.Len(m.t, picked, n)
	for _, letter := range picked {
		i := slices.Index(m.model.dead[group], letter)
		require.GreaterOrEqual(m.t, i, 0, "%v is no dead letter", letter)
		m.model.dead[group] = slices.Delete(m.model.dead[group], i, i+1)
		if redrive {
			m.model.redrive(group, m.sent[letter.Serial])
		} else if tp := m.model.topics[letter.Topic]; tp != nil && tp.groups[group] != nil {
			tp.groups[group].discard(m.sent[letter.Serial])
		}
	}
}

func (m *modelRun) deleteSomething() {
	victim := oneOf(m, m.model.groups()...)
	if victim == nil {
		return
	}
	wholeTopic := m.IntN(2) == 0
	for _, g := range m.model.groups() {
		if wholeTopic && g.topic == victim.topic || !wholeTopic && g.name == victim.name {
			defer m.closed(g.members...)
			delete(m.model.topics[g.topic].groups, g.name)
		}
	}
	if wholeTopic {
		m.note("delete topic %s", victim.topic)
		require.NoError(m.t, m.DeleteTopic(m.t.Context(), victim.topic))
		delete(m.model.topics, victim.topic)
	} else {
		m.note("delete group %s", victim.name)
		require.NoError(m.t, m.DeleteGroup(m.t.Context(), victim.name))
		delete(m.model.redriven, victim.name)
	}
	synctest.Wait()
}

// restart is a Close, or else it goes back to the file as a kill would have left it.
func (m *modelRun) restart() {
	members, killed := m.members(), m.IntN(2) == 0
	m.note("restart, killed: %t", killed)
	var image []byte
	if killed {
		for _, member := range members { // which leases a kill finds stored is not promised
			require.NoError(m.t, member.Close())
			m.closed(member)
			m.settle()
		}
		image = m.fileImage()
	}
	require.NoError(m.t, m.Close())
	m.closed(m.members()...)
	if killed {
		require.NoError(m.t, os.WriteFile(m.path, image, 0o600))
	}
	for _, g := range m.model.groups() {
		g.keys = nil
	}
	time.Sleep(m.duration())
	m.open()
	m.settle()
	for _, member := range members {
		var topics []string
		for _, g := range member.groups {
			if len(g.members) == 0 {
				topics = append(topics, g.topic)
			}
		}
		if len(topics) > 0 {
			m.joinGroup(member.groups[0].name, topics...)
		}
	}
}

func (m *modelRun) compact() {
	m.note("compact")
	require.NoError(m.t, m.Compact(m.t.Context()))
}
