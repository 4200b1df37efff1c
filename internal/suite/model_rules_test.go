package suite_test

import (
	"maps"
	"slices"
	"time"

	"github.com/mq/mq"
)

// This file is the delivery rules in their plainest form: lists in memory, with
// no cursor, index or disk. model_test.go holds the engine to them.

const (
	modelAckTimeout  = 30 * time.Second
	modelMaxAttempts = 3
	notRedriven      = -1
)

var modelBackoff = []time.Duration{time.Second, time.Minute}

// modelGroups gives each group's options, and its filter again in Go.
var modelGroups = map[string]struct {
	opts  mq.ConsumerOptions
	wants func(*modelMessage) bool
}{
	"plain":   {mq.ConsumerOptions{}, func(*modelMessage) bool { return true }},
	"ordered": {mq.ConsumerOptions{Ordered: true}, func(*modelMessage) bool { return true }},
	"fair":    {mq.ConsumerOptions{KeyConcurrency: 2, KeyRate: 2}, func(*modelMessage) bool { return true }},
	"picky": {
		mq.ConsumerOptions{Ordered: true, Tags: []string{"red", "blue"}, Where: "size > 2"},
		func(m *modelMessage) bool { return (m.Tag == "red" || m.Tag == "blue") && m.Properties["size"] > "2" },
	},
}

// modelMessage is known by its Flag.
type modelMessage struct {
	mq.Message
	id          string
	offset      *int64 // in the log, once a listing or a delivery has shown it
	due, stored time.Time
	reached     time.Time // the latest time at which some group had yet to come to it
	expired     bool      // only groups that have not finished it still see it
	// expiredUnfinished says that its ExpireAt came before some group had finished it.
	expiredUnfinished bool
	aborted           bool // if it is still in its topic, that has ended only its redriven letters
}

type modelTopic struct {
	messages, delayed []*modelMessage
	groups            map[string]*modelGroup
	unique            map[string]*modelMessage // the latest that was given each UniqueKey
	broadcast         bool                     // a broadcast consumer may have read it
	withdrawn         int64                    // so many have been aborted or replaced, and are no longer among messages
	hadGroup          bool                     // since expiry was last looked at
}

// modelJob is a message that a group has to finish.
type modelJob struct {
	*modelMessage
	copy      int64 // its place among the group's redriven letters
	since     time.Time
	dueSince  time.Time // the end of its last planned wait
	attempts  int
	lastError string
	saved     string
	started   bool // it has been delivered, so it holds its keys
	optional  bool // a finished redriven letter, which a seek may repeat
	abandoned bool
	lease     *modelLease
	until     time.Time // the end of the lease or of the backoff
}

type modelLease struct {
	*mq.Delivery
	job     *modelJob
	group   *modelGroup
	member  *modelMember
	outcome mq.Outcome // what its hooks are to hear
}

func (l *modelLease) live() bool { return l.job.lease == l }

// modelMember is one consumer, with a modelGroup for each of its topics.
type modelMember struct {
	*mq.Consumer
	groups   []*modelGroup
	weighted bool // its first topic has strict priority
	closed   bool
	pending  *pendingReceive
	modelOutage
}

type modelOutage struct {
	pause    time.Duration
	resumeAt time.Time
	probe    *modelLease
}

func (o *modelOutage) holdsBack() bool {
	return o.resumeAt.After(time.Now()) || o.probe != nil && o.probe.live()
}

func (l *modelLease) ack() {
	l.member.modelOutage = modelOutage{}
	l.group.keyOf(l.job).noteAck()
	l.job.endLease(mq.OutcomeAcked)
	l.group.end(l.job, "acked")
}

func (l *modelLease) outage(cause error) {
	l.job.lastError = cause.Error()
	if l.group.takesTurns() {
		l.group.keyOf(l.job).noteOutage()
	} else if o := &l.member.modelOutage; o.pause == 0 || o.probe == l {
		o.pause = min(max(2*o.pause, time.Second), time.Minute)
		o.resumeAt = time.Now().Add(o.pause)
	}
	l.job.giveBack(mq.OutcomeOutage, time.Time{})
}

// modelGroup is one group on one topic.
type modelGroup struct {
	name, topic    string
	jobs, redriven []*modelJob
	members        []*modelMember
	caughtUp       bool // its filter has seen every message
	paused         bool
	hasFilter      bool // a member has joined it
	ends           modelEnds
	keys           map[string]*modelKey // nil until a member has joined
	keyFreeAt      map[string]time.Time // by then an expired message has let go of the key
}

type modelLetter struct {
	Serial    int32
	Topic     string
	Attempts  int
	LastError string
}

type modelBroker struct {
	topics    map[string]*modelTopic
	dead      map[string][]modelLetter // by group
	redriven  map[string]int64
	exactFrom time.Time // by then all that has expired is gone
}

func (b *modelBroker) topic(name string) *modelTopic {
	if b.topics[name] == nil {
		b.topics[name] = &modelTopic{groups: map[string]*modelGroup{}, unique: map[string]*modelMessage{}}
	}
	return b.topics[name]
}

func (b *modelBroker) groups() (groups []*modelGroup) {
	for _, topic := range slices.Sorted(maps.Keys(b.topics)) {
		for _, name := range slices.Sorted(maps.Keys(b.topics[topic].groups)) {
			groups = append(groups, b.topics[topic].groups[name])
		}
	}
	return groups
}

// group starts a new group with what was stored from a time on.
func (b *modelBroker) group(name, topic string, from time.Time) *modelGroup {
	tp := b.topic(topic)
	if tp.groups[name] == nil {
		paused := slices.ContainsFunc(b.groups(), func(g *modelGroup) bool { return g.name == name && g.paused })
		tp.groups[name], tp.hadGroup = &modelGroup{name: name, topic: topic, paused: paused, keyFreeAt: map[string]time.Time{}}, true
		g := tp.groups[name]
		g.ends.reasons = map[*modelMessage]string{}
		for _, m := range tp.messages {
			if m.stored.Before(from) && !m.expired && !m.isPastExpireAt() {
				g.end(&modelJob{modelMessage: m, copy: notRedriven}, "skipped")
			}
		}
		b.seek(g, from)
	}
	return tp.groups[name]
}

func (b *modelBroker) seek(g *modelGroup, from time.Time) {
	old := *g
	old.jobs = slices.Clone(g.jobs)
	g.skipBefore(from)
	g.jobs, g.redriven, g.caughtUp = nil, nil, false
	for _, m := range b.topics[g.topic].messages {
		if !m.stored.Before(from) && !m.isPastExpireAt() && (!m.expired || old.needs(m)) {
			g.offer(m)
		}
	}
	for _, j := range old.redriven {
		again := &modelJob{modelMessage: j.modelMessage, copy: j.copy, since: j.since, optional: j.optional || !slices.Contains(old.jobs, j)}
		g.redriven = append(g.redriven, again)
		if !j.since.Before(from) && !j.isPastExpireAt() {
			g.jobs = append(g.jobs, again)
		}
	}
	for _, j := range old.jobs {
		j.endLease(mq.OutcomeReleased)
	}
}

func (b *modelBroker) send(m *modelMessage) {
	tp := b.topic(m.Topic)
	if m.due.After(time.Now()) {
		tp.delayed = append(tp.delayed, m)
		slices.SortStableFunc(tp.delayed, func(a, b *modelMessage) int { return a.due.Compare(b.due) })
		return
	}
	m.stored, m.reached = time.Now(), time.Now()
	tp.messages = append(tp.messages, m)
	for _, g := range tp.groups {
		g.offer(m)
	}
}

func (b *modelBroker) redrive(group string, m *modelMessage) {
	g := b.group(group, m.Topic, time.Now().Add(time.Hour)) // A deleted group comes back at the topic's end.
	j := &modelJob{modelMessage: m, copy: b.redriven[group], since: time.Now()}
	g.jobs, g.redriven = append(g.jobs, j), append(g.redriven, j)
	b.redriven[group]++
	g.amend(m, "ended")
	for _, other := range b.groups() {
		other.caughtUp = other.caughtUp && other.name != group
	}
}

// fail spends an attempt. A negative wait is a permanent failure.
func (b *modelBroker) fail(g *modelGroup, j *modelJob, cause string, wait time.Duration, outcome mq.Outcome) {
	j.until, j.lastError = time.Now().Add(wait), cause
	if wait > 0 {
		j.dueSince = j.until
	}
	if wait < 0 || j.attempts == modelMaxAttempts {
		outcome = mq.OutcomeDeadLettered
		g.end(j, map[bool]string{false: "dead", true: "abandoned"}[j.abandoned])
		b.dead[g.name] = append(b.dead[g.name], modelLetter{j.Flag, g.topic, j.attempts, cause})
	}
	j.endLease(outcome)
}

// tick applies what has fallen due, and returns the next such time before limit.
func (b *modelBroker) tick(limit time.Time) time.Time {
	pending := func(at time.Time) bool {
		if at.After(time.Now()) && at.Before(limit) {
			limit = at
		}
		return at.After(time.Now())
	}
	for _, tp := range b.topics {
		for len(tp.delayed) > 0 && !pending(tp.delayed[0].due) {
			b.send(tp.delayed[0])
			tp.delayed = tp.delayed[1:]
		}
		for _, m := range tp.messages {
			if !pending(m.ExpireAt) && m.ExpireAt.Add(modelExpiryLag).After(b.exactFrom) {
				b.exactFrom = m.ExpireAt.Add(modelExpiryLag)
			}
		}
	}
	for _, g := range b.groups() {
		for _, j := range slices.Clone(g.jobs) {
			if !pending(j.until) && j.lease != nil {
				b.fail(g, j, "not acknowledged in time", 0, mq.OutcomeTimedOut)
			}
		}
		for _, j := range slices.Clone(g.jobs) {
			if !pending(j.ExpireAt) && j.isPastExpireAt() && j.lease == nil {
				b.expire(g, j)
			}
		}
		if g.mayDeliverAnyMoment() {
			pending(time.Now().Add(time.Millisecond))
		}
		for _, member := range g.members {
			pending(member.resumeAt)
		}
		for _, k := range g.keys {
			for _, at := range k.times() {
				pending(at)
			}
		}
	}
	return limit
}

// kept returns what Messages is to show.
func (tp *modelTopic) kept() []*modelMessage {
	return slices.DeleteFunc(slices.Clone(tp.messages), func(m *modelMessage) bool {
		return m.isPastExpireAt() || m.expired && !slices.ContainsFunc(slices.Collect(maps.Values(tp.groups)), func(g *modelGroup) bool { return g.needs(m) })
	})
}

func (g *modelGroup) offer(m *modelMessage) {
	g.caughtUp = false
	if modelGroups[g.name].wants(m) {
		g.jobs = append(g.jobs, &modelJob{modelMessage: m, copy: notRedriven, since: m.stored})
	} else {
		g.ends.unwanted++
	}
	delete(g.ends.reasons, m)
}

func (g *modelGroup) needs(m *modelMessage) bool {
	return slices.ContainsFunc(g.jobs, func(j *modelJob) bool { return j.modelMessage == m && j.copy == notRedriven })
}

func (j *modelJob) endLease(outcome mq.Outcome) {
	if j.lease != nil {
		j.lease.outcome, j.lease = outcome, nil
	}
}

// giveBack ends the lease without spending its attempt.
func (j *modelJob) giveBack(outcome mq.Outcome, until time.Time) {
	j.endLease(outcome)
	j.until, j.attempts = until, j.attempts-1
	if !until.IsZero() {
		j.dueSince = until
	}
}

func (j *modelJob) release() { j.giveBack(mq.OutcomeReleased, time.Time{}) }

// isFirst reports whether the job's next delivery is one of those that come in log order.
func (j *modelJob) isFirst() bool { return !j.started && j.copy == notRedriven }

// storedBefore is false if the order is not known, as for delays that fall due together.
func (m *modelMessage) storedBefore(other *modelMessage) bool {
	return m.stored.Before(other.stored) || m.stored.Equal(other.stored) && m.due.IsZero() && other.due.IsZero() && m.Flag < other.Flag
}

// keysOf returns the keys of which the group runs one message at a time. No OrderKey is also a UniqueKey.
func (g *modelGroup) keysOf(j *modelJob) (keys []string) {
	if modelGroups[g.name].opts.Ordered && j.OrderKey != "" {
		keys = append(keys, j.OrderKey)
	}
	if j.UniqueKey != "" {
		keys = append(keys, j.UniqueKey)
	}
	return keys
}

// orders reports whether a job may have to wait in a line.
func (g *modelGroup) orders(j *modelJob) bool { return len(g.keysOf(j)) > 0 || g.takesTurns() }

// deliverable returns the jobs that may come next. There is a choice only among
// repeats, redriven letters and the first message not yet delivered, which is that of each key if keys take turns.
func (g *modelGroup) deliverable() (jobs []*modelJob) {
	if g.paused {
		return nil
	}
	type line struct {
		key      string
		redriven bool
	}
	// Where a redriven letter joins the line of its key is not promised.
	busy, contested, taken := map[string]bool{}, map[string]bool{}, map[line]bool{}
	for _, j := range g.jobs {
		for _, key := range g.keysOf(j) {
			busy[key] = busy[key] || j.started
			contested[key] = contested[key] || j.copy != notRedriven || g.awaitsKey(j)
		}
	}
	haveFirst := map[string]bool{}
	for _, j := range g.jobs {
		parked, uncertain, lane := g.limits(j), false, ""
		if g.takesTurns() { // One with a UniqueKey takes its place only when that is free.
			uncertain, lane = j.UniqueKey != "", j.OrderKey
		}
		for _, key := range g.keysOf(j) {
			l := line{key, j.copy != notRedriven}
			parked, uncertain = parked || !j.started && (busy[key] || taken[l]), uncertain || contested[key]
			taken[l] = taken[l] || !j.optional
		}
		if !parked && j.lease == nil && !j.until.After(time.Now()) && (!j.isFirst() || !haveFirst[lane]) {
			jobs, haveFirst[lane] = append(jobs, j), haveFirst[lane] || j.isFirst() && !uncertain
		}
	}
	return jobs
}

// sharesKeyWithLetter reports whether a job and another of its key have come from different
// sources, the topic and the redriven letters. Either may then stand ahead of the other.
func (g *modelGroup) sharesKeyWithLetter(j *modelJob) bool {
	return !j.started && slices.ContainsFunc(g.jobs, func(other *modelJob) bool {
		shares := slices.ContainsFunc(g.keysOf(other), func(key string) bool { return slices.Contains(g.keysOf(j), key) })
		return shares && (other.copy == notRedriven) != (j.copy == notRedriven)
	})
}

// deliverableBehind is deliverable as if a finished job still held its key.
func (g *modelGroup) deliverableBehind(finished *modelJob) []*modelJob {
	held, then := *finished, *g
	held.until = time.Now().Add(time.Hour)
	then.jobs = append([]*modelJob{&held}, g.jobs...)
	return then.deliverable()
}
