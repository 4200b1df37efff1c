package mqtest

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/remoting"
)

// Seed creates a topic unless it exists, and sends it a message with each body, in order.
func Seed(t testing.TB, b *mq.Broker, topic string, bodies ...string) {
	t.Helper()
	ctx := context.Background() // The test's own is done by the time a cleanup runs.
	_, err := b.Log().EnsureTopic(ctx, topic, 0)
	check(t, "Seed", err)
	p, err := b.NewProducer(mq.ProducerOptions{})
	check(t, "Seed", err)
	defer p.Close()
	for _, body := range bodies {
		_, err := p.Send(ctx, mq.Message{Topic: topic, Body: []byte(body)})
		check(t, "Seed", err)
	}
}

// Sent returns the messages in a topic, oldest first, consumed or not. A delayed
// message is there once it is due, and a transaction's once it is committed.
func Sent(t testing.TB, b *mq.Broker, topic string) []mq.Record {
	t.Helper()
	check(t, "Sent", settle(b))
	check(t, "Sent", checkStrictly(b, topic))
	sent, err := messages(b, topic)
	check(t, "Sent", err)
	return sent
}

// WaitSent waits until a topic has at least n messages, and returns all, as [Sent]
// does. If that takes longer than within, it fails the test.
func WaitSent(t testing.TB, b *mq.Broker, topic string, n int, within time.Duration) []mq.Record {
	t.Helper()
	check(t, "WaitSent", checkStrictly(b, topic))
	var sent []mq.Record
	enough := poll(within, func() bool {
		t.Helper()
		var err error
		sent, err = messages(b, topic)
		check(t, "WaitSent", err)
		return len(sent) >= n
	})
	if !enough {
		t.Fatalf("mqtest.WaitSent: topic %q has %d of %d messages after %s:%s", topic, len(sent), n, within, brokerReport(b))
	}
	return sent
}

func messages(b *mq.Broker, topic string) ([]mq.Record, error) {
	return collect(b.Messages(context.Background(), topic, mq.Earliest))
}

// collect returns all of a listing. It treats an unknown topic or group as an empty one.
func collect[T any](listing iter.Seq2[T, error]) (all []T, err error) {
	for item, err := range listing {
		if errors.Is(err, mq.ErrNotFound) {
			break
		} else if err != nil {
			return nil, err
		}
		all = append(all, item)
	}
	return all, nil
}

// StrictTopics creates some topics, and from then on no send creates another.
// A send to a topic that does not exist returns an error, which is ErrNotFound for
// a Producer, and [Sent], [WaitSent] or [Waiting] of it fails the test. The broker
// must come from [New].
// Retry, dead-letter, trace and reply topics are exempt, and Seed, CreateTopic and NewConsumer still create topics.
func StrictTopics(t testing.TB, b *mq.Broker, topics ...string) {
	t.Helper()
	s := requireState(t, "StrictTopics", b)
	for _, topic := range topics {
		_, err := b.Log().EnsureTopic(context.Background(), topic, 0)
		check(t, "StrictTopics", err)
	}
	s.strict.Store(b)
}

// strictFault refuses a RocketMQ client's send to a topic that does not exist. The
// broker's Intercept would be too late, since the server creates the topic first.
func strictFault(b *mq.Broker, r remoting.Request) remoting.Fault {
	const codeNoTopic = 17
	if Kind(r.Code) != Send || len(r.Topics) != 1 {
		return remoting.Fault{}
	}
	if err := checkExists(b, r.Topics[0]); errors.Is(err, mq.ErrNotFound) {
		return remoting.Fault{Code: codeNoTopic, Remark: err.Error()}
	}
	return remoting.Fault{}
}

// checkStrictly checks the name of a topic that a test asks about, if topics are strict.
func checkStrictly(b *mq.Broker, topic string) error {
	if stateOf(b).strict.Load() == nil {
		return nil
	}
	for _, prefix := range []string{record.RetryPrefix, record.DeadPrefix} {
		if group, ok := strings.CutPrefix(topic, prefix); ok {
			return checkGroup(b, group)
		}
	}
	return checkExists(b, topic)
}

// checkExists accepts the topics that exist, and those that are created without being named by the program.
func checkExists(b *mq.Broker, topic string) error {
	if record.HasOneQueue(topic) || strings.HasSuffix(topic, "_REPLY_TOPIC") {
		return nil
	}
	_, err := b.Log().Queues(topic)
	if errors.Is(err, mq.ErrNotFound) {
		return fmt.Errorf("%w: topics are strict, and there is no topic %q:%s", mq.ErrNotFound, topic, inventory(b))
	}
	return err
}

// checkGroup accepts a group that a consumer has joined.
func checkGroup(b *mq.Broker, group string) error {
	stats, err := b.Stats(context.Background())
	if err == nil && !slices.ContainsFunc(stats.Groups, func(g mq.GroupStats) bool { return g.Group == group }) {
		return fmt.Errorf("no consumer has joined group %q:%s", group, inventory(b))
	}
	return err
}
