package remoting

import (
	"context"
	"errors"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/rocketmq/frame"
)

// These are the bits of a pull's sysFlag.
const (
	pullCommits = 1 << iota
	pullMayWait
	pullHasFilter
)

const (
	maxPullRecords = 32
	maxPullBytes   = 256 << 10
	maxExamined    = 800
	maxHold        = time.Minute
	briefHold      = 20 * time.Millisecond // See handlePull and await.
)

// pull is a request for messages, and how far it has got.
type pull struct {
	queue
	group     string
	broadcast bool
	filter    *subscription
	offset    int64 // This is the next to examine.
	want      int
	wantBytes int
	hold      time.Duration
	found     int
}

// handlePull stores the offset that the request carries in its order of arrival,
// and then looks for messages in a lane.
func handlePull(c *conn, r *request) (*frame.Command, error) {
	group, flags, done := r.text("consumerGroup"), r.int32("sysFlag"), r.int64("commitOffset")
	p := &pull{queue: r.queue(), group: group, offset: r.int64("queueOffset"), want: int(min(max(r.int32("maxMsgNums"), 1), maxPullRecords))}
	p.wantBytes = int(min(r.int32Or("maxMsgBytes", maxPullBytes), maxPullBytes))
	if p.wantBytes <= 0 {
		p.wantBytes = maxPullBytes
	}
	if flags&pullMayWait != 0 {
		p.hold = time.Duration(min(max(r.int64("suspendTimeoutMillis"), 0), maxHold.Milliseconds())) * time.Millisecond
	}
	if r.err != nil {
		return nil, r.err
	}
	m := c.memberOf(group)
	if err := c.mayPull(group, m, p.queue); err != nil {
		return nil, err
	}
	filter, err := c.filterOf(r, flags, group, m)
	if err != nil {
		return nil, err
	}
	p.filter, p.broadcast = filter, m != nil && m.broadcasts()
	if err := p.agree(c); err != nil {
		return nil, err
	}
	if flags&pullCommits != 0 {
		if err := c.commit(group, p.queue, done); err != nil {
			return nil, err
		}
	}
	// A client that is still handling messages would report them only on its
	// 5 s timer. Answering early makes it pull, and so report, again; the
	// holds double for as long as it stays busy.
	if served := c.lastServed.Load(); served != nil && m != nil && m.reportsProgress() && max(done, 0) < p.offset {
		p.hold = min(p.hold, max(briefHold, time.Since(*served)))
	}
	return pulls.run(p.await)(c, r)
}

// memberOf returns this connection's member of a group, or else any other.
func (c *conn) memberOf(group string) *member {
	if m := c.client.Load().consumers[group]; m != nil {
		return m
	}
	if others := c.members(group); len(others) > 0 {
		return others[0].consumers[group]
	}
	return nil
}

func (c *conn) mayPull(group string, m *member, q queue) error {
	if g := c.settings.groups.get(group); !g.Consume || !g.Broadcast && m != nil && m.broadcasts() {
		return refuse(codeNoPermission, "the settings of group %q forbid it to consume", group)
	}
	n, err := c.openTopic(q.Topic)
	switch {
	case err != nil:
		return err
	case c.settings.topics.get(q.Topic).Perm&permRead == 0:
		return refuse(codeNoPermission, "topic %q is not readable", q.Topic)
	case q.ID < 0 || q.ID >= n:
		return noSuchQueue(q, n)
	}
	return nil
}

func (c *conn) filterOf(r *request, flags int32, group string, m *member) (*subscription, error) {
	topic := r.Fields["topic"]
	var known *subscription
	if m != nil {
		known = m.topics[topic]
	}
	if flags&pullHasFilter != 0 {
		sub := &subscription{Expression: r.Fields["subscription"], Type: r.Fields["expressionType"]}
		if known != nil && known.Expression == sub.Expression {
			sub = known // The Go client calls every expression TAG here.
		} else if r.Language == "GO" && sub.mayBeMislabelled() {
			// Read as a tag it would match nothing, and the client would move past every message.
			c.askToRebalance(group)
			return nil, refuse(codeNoSubscription, "no heartbeat has said whether the filter of group %q is a tag or SQL92", group)
		} else {
			sub.compile()
			r.memory += sub.memory()
		}
		if sub.err != nil {
			return nil, refuse(codeBadFilter, "%v", sub.err)
		}
		return sub, nil
	}
	if c.client.Load().consumers[group] == nil {
		// After redialling, the Go client sends no heartbeat for up to 30 s,
		// unless a rebalance finds it missing from its group.
		c.askToRebalance(group)
		known = nil // The client would drop, and so finish, what another member's filter passes and its own does not.
	}
	switch version := r.int64("subVersion"); {
	case r.err != nil:
		return nil, r.err
	case known == nil:
		return nil, refuse(codeNoSubscription, "no heartbeat on this connection has subscribed group %q to topic %q", group, topic)
	case known.Version < version:
		return nil, refuse(codeStaleSubscription, "the subscription of group %q is newer than its last heartbeat", group)
	case known.err != nil:
		return nil, refuse(codeNoFilterData, "%v", known.err)
	}
	return known, nil
}

// await answers as soon as there is something to say. Messages that arrive
// and do not match shorten the hold, so that a run of them costs one answer.
func (p *pull) await(c *conn, r *request) (*frame.Command, error) {
	asked, deadline := p.offset, time.Now().Add(p.hold)
	for held := false; ; held = true {
		if err := p.awaitResumed(c, deadline); errors.Is(err, context.DeadlineExceeded) {
			return p.nothing(c, codeNoNewMessage)
		} else if err != nil {
			return nil, err
		}
		if err := r.beginRead(c.open, c, pulls); err != nil {
			return nil, err
		}
		response, err := p.try(c)
		if errors.Is(err, errFilterChanged) {
			return p.nothing(c, codePullAgain)
		} else if err != nil {
			return nil, err
		}
		if response.Code == codeNoNewMessage && p.offset > asked {
			response.Code = codePullAgain
		}
		worthWaiting := response.Code == codeNoNewMessage || response.Code == codePullAgain && held
		if !worthWaiting || !time.Now().Before(deadline) {
			c.traffic.countPull(p.found)
			return response, nil
		}
		r.endRead()
		if soon := time.Now().Add(briefHold); p.offset > asked && soon.Before(deadline) {
			deadline = soon
		}
		ctx, cancel := context.WithDeadline(c.open, deadline)
		err = c.log.Wait(ctx, p.Topic, p.ID, p.offset)
		cancel()
		if err := c.open.Err(); err != nil {
			return nil, err // Without an answer, the Go client would wait out its 30 s.
		}
		if err != nil && !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, mq.ErrNotFound) {
			return nil, err
		}
	}
}

// awaitResumed holds the pull of a paused group until a deadline.
func (p *pull) awaitResumed(c *conn, deadline time.Time) error {
	ctx, cancel := context.WithDeadline(c.open, deadline)
	defer cancel()
	return c.log.WaitResumed(ctx, p.group)
}

// nothing is a response without messages.
func (p *pull) nothing(c *conn, code int32) (*frame.Command, error) {
	first, next, err := c.log.Bounds(p.Topic, p.ID)
	if errors.Is(err, mq.ErrNotFound) {
		return nil, noSuchTopic(p.Topic)
	}
	return &frame.Command{Code: code, Fields: pullFields(p.offset, first, next)}, err
}

// try looks once, and moves p.offset past what it examined.
func (p *pull) try(c *conn) (*frame.Command, error) {
	first, next, err := c.log.Bounds(p.Topic, p.ID)
	if errors.Is(err, mq.ErrNotFound) {
		return nil, noSuchTopic(p.Topic)
	} else if err != nil {
		return nil, err
	}
	// Checking after Bounds means that all records before next were stored while the members agreed.
	if err := p.stillAgreed(c); err != nil {
		return nil, err
	}
	response := &frame.Command{}
	switch {
	case p.offset < first || p.offset > next:
		response.Code, p.offset = codeOffsetMoved, min(max(p.offset, first), next)
	case p.offset == next:
		response.Code = codeNoNewMessage
	default:
		response.Body, err = p.collect(c, next)
		if err != nil {
			return nil, err
		}
		if response.Body == nil {
			response.Code = codePullAgain
		} else {
			now := time.Now()
			c.lastServed.Store(&now)
			response.Remark = "FOUND"
		}
	}
	response.Fields = pullFields(p.offset, first, next)
	return response, nil
}

// pullFields tells a client the offset to go on from, and the bounds of its queue.
func pullFields(offset, first, next int64) fields {
	return fields{
		"nextBeginOffset": decimal(offset), "minOffset": decimal(first),
		"maxOffset": decimal(max(next, offset)), "suggestWhichBrokerId": "0",
	}
}

// collect returns the matching records from p.offset up to end.
func (p *pull) collect(c *conn, end int64) (body []byte, err error) {
	for examined := 0; p.offset < end && examined < maxExamined; {
		n := p.want - p.found
		if p.filter.match != nil {
			n = max(n, min(examined, maxExamined-examined)) // Read further ahead after many misses.
		}
		records, err := c.log.Read(p.Topic, p.ID, p.offset, n)
		if err != nil {
			return nil, err
		}
		if len(records) == 0 {
			p.offset = end // Only a gap is left.
		}
		for _, stored := range records {
			if stored.QueueOffset >= end {
				p.offset = end
				break
			}
			if p.filter.match == nil || p.filter.match(stored) {
				longer, err := c.appendRecord(body, stored)
				if err != nil {
					return nil, err
				}
				if p.found > 0 && len(longer) > p.wantBytes {
					return body, nil
				}
				body, p.found = longer, p.found+1
				c.observe(Event{Kind: Pulled, Group: p.group, Broadcast: p.broadcast, Record: stored})
			}
			p.offset, examined = stored.QueueOffset+1, examined+1
			if p.found == p.want || len(body) >= p.wantBytes {
				return body, nil
			}
		}
	}
	return body, nil
}
