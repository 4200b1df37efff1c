package mqtest

import (
	"bytes"
	"context"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/testhook"
)

const (
	// userCodeLimit is how long Advance waits for checks of transactions, and for periodic messages.
	userCodeLimit = 5 * time.Second
	// headStart is the real time that Advance leaves for a goroutine to reach SendEvery.
	headStart = 5 * time.Millisecond
)

// Advance moves the broker's clock forward by d at once, for RocketMQ clients
// too. When it returns, the delays that became due are in their topics, SendEvery
// has sent its ticks, retries are ready, leases have lapsed, and open transactions
// have been checked, unless a tick or a check takes over five seconds. It does not
// wait for consumers: follow it with [WaitIdle] or [WaitDeliveries].
//
// A retry or a check that follows counts from the new time, so one call brings
// one of each for a message. The clock keeps running between calls, and can
// be moved by 100 years in all.
//
// RocketMQ clients' own timers, heartbeats and queue locks keep real time. Outside testing/synctest,
// a SendEvery that has just been given a goroutine gets 5 ms to start before the clock moves.
func Advance(t testing.TB, b *mq.Broker, d time.Duration) {
	t.Helper()
	if d < 0 {
		t.Fatalf("mqtest.Advance: %s is negative", d)
	}
	if ahead := time.Until(Now(b)); d > century-max(ahead, 0) {
		t.Fatalf("mqtest.Advance: %s more would put the clock over the limit of 100 years ahead", d)
	}
	letGoroutinesStart()
	check(t, "Advance", awaitUserCode(testhook.Of(b).AwaitTicks))
	check(t, "Advance", settle(b))
	// The engine rounds due times up to a millisecond. Only a bubble's clock stays on whole ones.
	if !inBubble() || Now(b).Nanosecond()%int(time.Millisecond) != 0 {
		check(t, "Advance", testhook.Of(b).Advance(time.Millisecond))
	}
	check(t, "Advance", testhook.Of(b).Advance(d))
	check(t, "Advance", awaitUserCode(testhook.Of(b).AwaitTicks))
	check(t, "Advance", awaitUserCode(testhook.Of(b).AwaitChecks))
}

// letGoroutinesStart has a SendEvery that was just given a goroutine see the old time.
func letGoroutinesStart() {
	if !inBubble() {
		time.Sleep(headStart)
	} else if bytes.Contains(debug.Stack(), []byte("created by testing")) {
		synctest.Wait() // Only the test's own goroutine calls it, since two calls at once panic.
	}
}

// awaitUserCode gives up, without an error, on code that hangs.
func awaitUserCode(await func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), userCodeLimit)
	defer cancel()
	if err := await(ctx); ctx.Err() == nil {
		return err
	}
	return nil
}

// Now returns the time on the broker's clock, which [Advance] moves. Use it to
// work out a DeliverAt or a TIMER_DELIVER_MS.
func Now(b *mq.Broker) time.Time { return testhook.Of(b).Now() }

// Waiting returns the delayed messages of a topic that are not due yet, soonest
// first, with the due time in DeliverAt. For the topic %RETRY%group it returns
// the group's retries, whether of RocketMQ clients or of Consumers.
func Waiting(t testing.TB, b *mq.Broker, topic string) (waiting []mq.Record) {
	t.Helper()
	ctx := context.Background()
	check(t, "Waiting", b.Flush(ctx))
	check(t, "Waiting", checkStrictly(b, topic))
	delays, err := collect(b.Scheduled(ctx, topic))
	check(t, "Waiting", err)
	for _, delay := range delays {
		delay.DeliverAt = delay.Due
		waiting = append(waiting, delay.Record)
	}
	if group, ok := strings.CutPrefix(topic, record.RetryPrefix); ok {
		begun, err := collect(b.Pending(ctx, group))
		check(t, "Waiting", err)
		for _, p := range begun {
			if p.State == mq.PendingRetrying {
				p.DeliverAt = p.Due
				waiting = append(waiting, p.Record)
			}
		}
	}
	slices.SortStableFunc(waiting, func(a, b mq.Record) int { return a.DeliverAt.Compare(b.DeliverAt) })
	return waiting
}
