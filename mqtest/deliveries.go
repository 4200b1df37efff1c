package mqtest

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/mq/mq"
)

// Delivery is one attempt at a message, and what became of it.
type Delivery struct {
	// Record is the message. For a retry, its Topic is the one that it first came from.
	mq.Record
	// Attempt numbers the delivery, from 1.
	Attempt int
	// Outcome is what became of it.
	Outcome Outcome
	// Err is the error that a Consumer answered with. A RocketMQ client gives none.
	Err error
}

// Outcome is what became of a Delivery.
type Outcome string

const (
	// Pending is a delivery that has no answer yet.
	Pending Outcome = "pending"
	// Acked is one that was acked, or that a RocketMQ client has moved its offset past.
	Acked Outcome = "acked"
	// Failed is one that was nacked, or that a RocketMQ client has sent back.
	Failed Outcome = "failed"
	// Released is one that was given back without spending an attempt, as by Release, Snooze or Outage.
	Released Outcome = "released"
	// Lapsed is one that ended without an answer, as when its lease ran out or its consumer left.
	Lapsed Outcome = "lapsed"
)

// Deliveries returns every delivery to a group so far, oldest first. A delivery to
// a RocketMQ client is a message that it has pulled. Broadcast Consumers have the
// group "". The broker must come from [New].
//
// The server does not see what a client keeps to itself: an orderly consumer's local retries are one delivery,
// which is Acked even if it gives up, and a broadcasting client's deliveries stay Pending.
func Deliveries(t testing.TB, b *mq.Broker, group string) []Delivery {
	t.Helper()
	h := &requireState(t, "Deliveries", b).history
	check(t, "Deliveries", h.catchUp(b, group))
	return h.deliveries(group)
}

// WaitDeliveries waits until at least n deliveries to a group have an outcome
// other than Pending, and returns all, as [Deliveries] does. If that takes longer
// than within, it fails the test with what is stuck.
func WaitDeliveries(t testing.TB, b *mq.Broker, group string, n int, within time.Duration) []Delivery {
	t.Helper()
	h := &requireState(t, "WaitDeliveries", b).history
	check(t, "WaitDeliveries", h.catchUp(b, group))
	if !poll(within, func() bool { return h.ended(group) >= n }) {
		t.Fatalf("mqtest.WaitDeliveries: group %q has ended %d of %d deliveries after %s:%s", group, h.ended(group), n, within, groupReport(b, group))
	}
	return h.deliveries(group)
}

// NoDeadLetters fails the test if a group has dead letters, and names them with
// their last errors. It also fails if no consumer has joined the group. It does
// not wait, so call [WaitIdle] first.
func NoDeadLetters(t testing.TB, b *mq.Broker, group string) {
	t.Helper()
	check(t, "NoDeadLetters", checkGroup(b, group))
	var lines []string
	for letter, err := range b.DeadLetters(context.Background(), group) {
		check(t, "NoDeadLetters", err)
		lines = append(lines, fmt.Sprintf("%s: given up at attempt %d%s", describe(letter.Record), letter.Attempts, lastError(letter.LastError)))
	}
	if len(lines) > 0 {
		t.Fatalf("mqtest.NoDeadLetters: group %q has dead letters:%s", group, indent(firstFew(lines)))
	}
}
