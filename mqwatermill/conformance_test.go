package mqwatermill_test

import (
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/tests"

	"github.com/mq/mq"
	"github.com/mq/mq/mqtest"
	"github.com/mq/mq/mqwatermill"
)

// features has no RestartServiceCommand, as there is no service. TestReopen restarts the store.
var features = tests.Features{
	ConsumerGroups:    true,
	GuaranteedOrder:   true,
	Persistent:        true,
	GenerateTopicFunc: func(c tests.TestContext) string { return "events.v1." + c.TestID.String() },
}

func TestConformance(t *testing.T) {
	b := mqtest.New(t)
	inGroup := func(t *testing.T, group string) (message.Publisher, message.Subscriber) {
		// The suite nacks one message 300 times, and closes a subscriber without answering another.
		opts := mq.ConsumerOptions{Group: group, Backoff: []time.Duration{time.Millisecond}, AckTimeout: time.Second}
		return newPublisher(t, b, mqwatermill.PublisherOptions{}), newSubscriber(t, b, opts)
	}
	inOneGroup := func(t *testing.T) (message.Publisher, message.Subscriber) { return inGroup(t, "test") }
	tests.TestPubSub(t, features, inOneGroup, inGroup)
}

// The suite skips this test above, because members of one group do not each get every message.
func TestConformanceOfBroadcast(t *testing.T) {
	b := mqtest.New(t)
	c := tests.TestContext{TestID: tests.NewTestID(), Features: features}
	c.Features.NewSubscriberReceivesOldMessages = true
	tests.TestNewSubscriberReceivesOldMessages(t, c, func(t *testing.T) (message.Publisher, message.Subscriber) {
		return newPublisher(t, b, mqwatermill.PublisherOptions{}), newSubscriber(t, b, mq.ConsumerOptions{Broadcast: true})
	})
}
