package mqtest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
)

// The functions here word a failure. They leave out what they cannot read, since the test fails anyway.

// maxNamed is how many messages of one group a failure names.
const maxNamed = 10

// groupReport says what a group has yet to finish, and what the broker has.
func groupReport(b *mq.Broker, group string) string { return indent(backlog(b, group)) + inventory(b) }

// brokerReport is groupReport for all groups.
func brokerReport(b *mq.Broker) (report string) {
	for _, group := range groupNames(b) {
		for _, line := range backlog(b, group) {
			report += fmt.Sprintf("\n\tgroup %s: %s", group, line)
		}
	}
	return report + inventory(b)
}

// inventory names the groups and topics that exist.
func inventory(b *mq.Broker) string {
	stats, _ := b.Stats(context.Background())
	var topics []string
	for _, topic := range stats.Topics {
		if topic.Delayed > 0 {
			topic.Name += fmt.Sprintf(" (%d not due yet)", topic.Delayed)
		}
		topics = append(topics, topic.Name)
	}
	return indent([]string{
		"groups: " + cmp.Or(strings.Join(groupNames(b), ", "), "none"),
		"topics: " + cmp.Or(strings.Join(topics, ", "), "none"),
	})
}

func groupNames(b *mq.Broker) (names []string) {
	stats, _ := b.Stats(context.Background())
	for _, g := range stats.Groups {
		names = append(names, g.Group)
	}
	return slices.Compact(names)
}

// backlog counts what a group has yet to finish in each topic, and names the first messages.
func backlog(b *mq.Broker, group string) (lines []string) {
	p, _ := progressOf(b, group)
	if len(p.subscriptions) == 0 {
		return []string{"no consumer has joined it"}
	}
	for _, srv := range stateOf(b).servers.all() {
		if err := srv.filterConflict(group); err != nil {
			lines = append(lines, err.Error())
		}
	}
	if p.idle() {
		return lines
	}
	if p.subscriptions[0].Paused {
		lines = append(lines, "the group is paused")
	}
	stuck, delivered := unfinished(b, group)
	for _, g := range p.subscriptions {
		if hasWork(g) {
			lines = append(lines, fmt.Sprintf("topic %s: %d ready, %d in flight, %d awaiting a retry", g.Topic, g.Ready, g.InFlight, g.Retrying))
		}
		if g.Ready > 0 {
			stuck = append(stuck, undelivered(b, g, delivered)...)
		}
	}
	if n := p.wireRetries(); n > 0 {
		lines = append(lines, fmt.Sprintf("topic %s: %d awaiting a retry", record.RetryPrefix+group, n))
	}
	return append(lines, firstFew(stuck)...)
}

// unfinished describes the messages that a group has had, and has neither acked
// nor given up. It also returns the IDs of all that the group has had.
func unfinished(b *mq.Broker, group string) (lines []string, delivered map[string]bool) {
	begun := map[string]bool{}
	pending, _ := collect(b.Pending(context.Background(), group))
	for _, p := range pending {
		begun[p.ID] = true
	}
	var order []string
	last, causes := map[string]Delivery{}, map[string]string{}
	delivered = map[string]bool{}
	for _, e := range stateOf(b).history.entries(group) {
		d := e.delivery()
		if !delivered[d.ID] {
			order = append(order, d.ID)
		}
		delivered[d.ID] = true
		// The store knows what Consumers have yet to finish, but not what RocketMQ clients have.
		if e.wire || begun[d.ID] {
			last[d.ID] = d
		}
		if d.Err != nil {
			causes[d.ID] = fmt.Sprint(d.Err)
		}
	}
	dead, _ := messages(b, record.DeadPrefix+group)
	for _, letter := range dead {
		delete(last, letter.ID)
	}
	for _, id := range order {
		if d, alive := last[id]; alive && d.Outcome != Acked {
			lines = append(lines, fmt.Sprintf("%s: attempt %d %s%s", describe(d.Record), d.Attempt, d.Outcome, lastError(causes[id])))
		}
	}
	return lines, delivered
}

// undelivered describes the messages from a group's offsets on that it has never had.
func undelivered(b *mq.Broker, g mq.GroupStats, delivered map[string]bool) (lines []string) {
	all, _ := messages(b, g.Topic)
	offsets := map[int32]int64{}
	for _, r := range all {
		if _, known := offsets[r.QueueID]; !known {
			offsets[r.QueueID], _ = b.Log().Offset(g.Group, g.Topic, r.QueueID)
		}
		if r.QueueOffset >= offsets[r.QueueID] && !delivered[r.ID] {
			lines = append(lines, describe(r)+": not delivered")
		}
	}
	return lines
}

func describe(r mq.Record) string { return fmt.Sprintf("%.60q (%s, id %s)", r.Body, r.Topic, r.ID) }

func lastError(text string) string {
	if text == "" {
		return ""
	}
	return "; last error: " + text
}

func firstFew(lines []string) []string {
	if len(lines) <= maxNamed {
		return lines
	}
	return append(lines[:maxNamed:maxNamed], fmt.Sprintf("and %d more", len(lines)-maxNamed))
}

// indent puts each line on a new line of a failure.
func indent(lines []string) (text string) {
	for _, line := range lines {
		text += "\n\t" + line
	}
	return text
}
