package health

import (
	"cmp"
	"fmt"
	"time"

	"github.com/mq/mq/internal/record"
)

const (
	// Grace is how long a group may be without a consumer, as during a restart or between two polls.
	Grace = 10 * time.Second
	// OffsetsGrace is Grace for a client that keeps offsets, which is heard from only now and then.
	OffsetsGrace = 2 * time.Minute

	longAway    = 48 * time.Hour // A nightly job is not away for long.
	longQuiet   = 30 * time.Second
	longRunning = 5 * time.Minute
	longWait    = time.Minute
	longRated   = time.Hour // A rate is there to spread out a burst.
	manyInARow  = 10
)

// Subscription is the facts of one group's work on one topic.
type Subscription struct {
	Group, Topic string
	Paused       bool
	// Backlog is all that it has yet to finish, and Retrying is those of them that wait out a backoff.
	Backlog, Retrying int64
	// Blocked is those that wait for an earlier message with their key.
	Blocked int64

	// HasConsumer says that one is open. Otherwise SeenAt is when one was, or when a client
	// that keeps offsets was last heard from. ByOffsets says that such a client reads it.
	HasConsumer, ByOffsets bool
	SeenAt                 int64
	// OpenedAt is when this process first had the subscription.
	OpenedAt int64
	// StartedAt is when its consumers came, or it was resumed. It is 0 if none has come since OpenedAt.
	StartedAt int64
	// Limited says that each of its consumers has asked for a rate, so that messages are meant to wait.
	Limited bool
	// HeldUntil is when the rates next allow a delivery. It may have passed.
	HeldUntil int64

	// WaitingSince is since when a message has been due and not delivered.
	WaitingSince int64
	// SilentSince is since when some delivery has been in flight without saving anything.
	SilentSince int64
	// ProgressAt is when its consumers last got on with a message, of any of their topics, and Usual is how long that takes them.
	ProgressAt int64
	Usual      time.Duration

	// Failures is the attempts that have failed since the last ack. Their times are 0 after a reopen.
	Failures  Episode
	LastError string
	// Outage holds a consumer, and KeyOutage some of the keys.
	Outage, KeyOutage Hold
}

// Hold is an outage, of Count consumers or keys. Next is 0 while a probe is in flight.
type Hold struct {
	Count, Since, Next int64
	Error              string
}

func deadTopic(group string) string { return record.DeadPrefix + group }

// ofGroups gives a group one concern of each kind, however many of its topics have it.
func (f *Facts) ofGroups() (all []Concern) {
	type key struct {
		kind  Kind
		group string
	}
	type merged struct {
		Concern       // that of the topic which has had it longest
		count, topics int64
	}
	found := map[key]merged{}
	for i := range f.Subscriptions {
		s := &f.Subscriptions[i]
		for _, c := range f.ofSubscription(s) {
			c.Group, c.Topic = s.Group, s.Topic
			m := found[key{c.Kind, c.Group}]
			if m.topics == 0 || cmp.Or(cmp.Compare(c.Since, m.Since), cmp.Compare(c.Topic, m.Topic)) < 0 {
				m.Concern = c
			}
			found[key{c.Kind, c.Group}] = merged{m.Concern, m.count + c.Count, m.topics + 1}
		}
	}
	for _, m := range found {
		m.Count = m.count
		all = append(all, m.described(m.topics))
	}
	for group, n := range f.DeadLetters {
		all = append(all, Concern{Kind: Dead, Group: group, Topic: deadTopic(group), Count: n}.described(1))
	}
	return all
}

// ofSubscription names a cause, and not also what follows from it.
func (f *Facts) ofSubscription(s *Subscription) (all []Concern) {
	isAttended := !f.ReadOnly && (s.HasConsumer || s.StartedAt != 0 && !f.isOlder(s.SeenAt, s.grace()))
	if s.Paused {
		all = append(all, Concern{Kind: Paused, Count: s.Backlog})
	}
	if s.Outage.Count > 0 && s.Backlog > 0 {
		return append(all, s.Outage.concern(Outage, s.Backlog))
	}
	if s.KeyOutage.Count > 0 {
		all = append(all, s.KeyOutage.concern(KeyOutage, s.KeyOutage.Count))
	}
	isFailing := s.Failures.Count >= manyInARow && (s.Retrying > 0 || s.Failures.GoesOn(f.Now)) || isAttended && !s.Paused && f.isHeldUp(s)
	if isFailing {
		all = append(all, Concern{Kind: Failing, Count: s.Failures.Count, Since: s.Failures.First, Error: s.LastError})
	}
	switch {
	case !isAttended:
		return append(all, f.ofAbsence(s)...)
	case s.Paused, isFailing:
		return all
	}
	return append(all, f.ofPace(s)...)
}

// isHeldUp reports whether messages wait behind one that fails, while nothing else has got on for a while.
// Backoffs grow, so it would take that one message long to fail manyInARow times.
func (f *Facts) isHeldUp(s *Subscription) bool {
	return s.Blocked > 0 && s.Retrying > 0 && s.Failures.Count > 0 && s.ProgressAt <= s.Failures.Last &&
		f.isOlder(max(s.Failures.First, s.StartedAt), longWait)
}

func (h Hold) concern(kind Kind, count int64) Concern {
	return Concern{Kind: kind, Count: count, Since: h.Since, Next: h.Next, Error: h.Error}
}

func (s *Subscription) grace() time.Duration {
	if s.ByOffsets {
		return OffsetsGrace
	}
	return Grace
}

// patience is how long a message may wait before the subscription is behind.
func (s *Subscription) patience() time.Duration {
	if s.Limited {
		return longRated
	}
	return longWait
}

// ofAbsence is for a subscription without a consumer. That matters only once some work is due.
func (f *Facts) ofAbsence(s *Subscription) []Concern {
	switch {
	case !f.isOlder(s.WaitingSince, Grace), !f.ReadOnly && !f.isOlder(s.OpenedAt, s.grace()):
	case f.isOlder(s.SeenAt, longAway):
		return []Concern{{Kind: Away, Count: s.Backlog, Since: s.SeenAt}}
	case !f.ReadOnly:
		return []Concern{{Kind: Unattended, Count: s.Backlog, Since: max(s.SeenAt, s.WaitingSince)}}
	}
	return nil
}

// ofPace is for a subscription whose consumers should be at work. They have twice the time that they usually take.
func (f *Facts) ofPace(s *Subscription) (all []Concern) {
	waitingSince := s.WaitingSince
	if s.KeyOutage.Count > 0 { // Messages are then meant to wait.
		waitingSince = 0
	}
	dueSince := min(max(cmp.Or(waitingSince, f.Now), s.HeldUntil), cmp.Or(s.SilentSince, f.Now))
	if quietSince := max(dueSince, s.StartedAt, s.ProgressAt); f.isOlder(quietSince, max(longQuiet, s.grace(), 2*s.Usual)) {
		c := Concern{Kind: Stalled, Count: s.Backlog, Since: quietSince}
		if s.Failures.Last >= quietSince {
			c.Error = s.LastError
		}
		return []Concern{c}
	}
	if f.isOlder(s.SilentSince, max(longRunning, 2*s.Usual)) {
		all = append(all, Concern{Kind: Stuck, Count: s.Backlog, Since: s.SilentSince})
	}
	if f.isOlder(waitingSince, s.patience()) && f.isOlder(s.StartedAt, longWait) {
		all = append(all, Concern{Kind: Behind, Count: s.Backlog, Since: waitingSince})
	}
	return all
}

// described adds the Summary and Advice of a group's concern, which holds in some topics.
func (c Concern) described(topics int64) Concern {
	where := fmt.Sprintf("topic %q", c.Topic)
	if topics > 1 {
		where += " and " + plural(topics-1, "other")
	}
	work := plural(c.Count, "message") + " of " + where
	var predicate string
	switch c.Kind {
	case Outage:
		predicate = "is in an outage, with " + work + " to finish"
		c.Advice = "Mend what its handler depends on. It tries one message at a time, and goes on by itself."
	case KeyOutage:
		predicate = "is in an outage for " + plural(c.Count, "order key") + " of " + where
		c.Advice = "Other keys go on. Each of these tries one message at a time, and goes on by itself."
	case Stalled:
		predicate = "has stopped finishing messages, with " + work + " to go"
		c.Advice = "Its handlers may hang, or nothing receives. Set a Timeout, or have a long job Save its progress."
	case Failing:
		predicate = "has failed its last " + plural(c.Count, "attempt") + " on " + where
		c.Advice = "Mend the cause, or pause the group before more messages run out of attempts."
	case Unattended:
		predicate = "has no consumer for " + work
		c.Advice = "Start one, or delete the group if it is no longer needed."
	case Away:
		predicate = "has been away for days, and keeps " + work + " in the store"
		c.Advice = "Delete the group if it is no longer needed, or start its consumer."
	case Paused:
		predicate = "is paused, with " + plural(c.Count, "message") + " to finish"
		c.Advice = "It gets no messages until it is resumed, even after a restart."
	case Stuck:
		predicate = "has a delivery of " + where + " that stays in flight"
		c.Advice = "Its handler may hang. Abandon the message, set a Timeout, or have a long job Save its progress."
	case Behind:
		predicate = "is behind, with " + work + " to go"
		c.Advice = "If it does not catch up, raise its Concurrency or any rate that it has, or add consumers."
	default:
		predicate = "has " + plural(c.Count, "dead letter")
		c.Advice = "Redrive or discard them."
	}
	c.Summary = fmt.Sprintf("Group %q %s.", c.Group, predicate)
	return c
}
