package delivery

import (
	"slices"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
)

// repeats tells whether a message still stands for later sends with its unique key.
type repeats struct {
	groups *Groups
	// repeated has the log offsets of the messages that the commit under way withdraws, or that stand for a repeat in it. Such a
	// message is not handed out before that commit ends, since it must see the outcome and the commit's keys. The mutex guards it.
	repeated map[int64]bool
}

// Await implements topics.Groups. Some group must wait for the message, and none may be running
// it or have ended it. Nothing records which groups filtered it out, so their filters are asked again.
func (u *repeats) Await(b *commit.Batch, t *topics.Topic, m store.Named, inTopic bool) bool {
	groups := u.standingsTo(t, m, inTopic)
	selects := func(f Filter) bool {
		if f.equal(Filter{}) {
			return true
		}
		r := b.Record(m.LogOffset)
		return r == nil || f.matches(r)
	}
	if groups.running || slices.ContainsFunc(groups.passed, selects) {
		return false
	}
	return groups.waiting || slices.ContainsFunc(groups.ahead, selects)
}

// standings is how a topic's groups stand to one message.
type standings struct {
	running, waiting bool     // some group has begun it, and has or has not got it in hand
	ahead, passed    []Filter // the filters of those that have yet to come to it, and of those that are done with it
}

// standingsTo takes a topic without a group to wait for its first one.
func (u *repeats) standingsTo(t *topics.Topic, m store.Named, inTopic bool) (groups standings) {
	g := u.groups
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.staged[m.LogOffset] != nil { // This commit aborts it, which the groups have yet to learn.
		return standings{}
	}
	u.repeated[m.LogOffset] = true
	pulled := t.IsPulled(m.LogOffset)
	if len(g.readers[t]) == 0 {
		return standings{running: pulled, waiting: inTopic}
	}
	for _, r := range g.readers[t] {
		status, err := r.state.Status(m.LogOffset)
		store.Check(err)
		ahead := inTopic && r.isAheadLocked(m.LogOffset, m.QueueID, m.QueueOffset)
		switch {
		case status == group.Leased || status == group.GivenUp || status == group.Settled:
			groups.running = true
		case status != group.Done || r.inheritsLocked(m.LogOffset):
			groups.waiting = true
		case r.Offsets != nil:
			groups.running, groups.waiting = groups.running || pulled || !ahead, true
		case ahead:
			groups.ahead = append(groups.ahead, r.filter)
		default:
			groups.passed = append(groups.passed, r.filter)
		}
	}
	return groups
}
