package mqwatermill_test

import (
	"context"
	"errors"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqtest"
	"github.com/mq/mq/mqwatermill"
)

func TestReopen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "queue.db")
		b, err := mq.Open(path, mq.Options{})
		require.NoError(t, err)
		late := text("late")
		delay.Message(late, delay.For(time.Hour))
		start := time.Now()
		require.NoError(t, newPublisher(t, b, mqwatermill.PublisherOptions{}).Publish("t", late, text("acked"), text("held"), text("unseen")))
		messages := subscribe(t, newSubscriber(t, b, mq.ConsumerOptions{Group: "g"}), "t")
		next(t, messages).Ack()
		held := next(t, messages)
		require.NoError(t, b.Close())
		<-held.Context().Done()
		_, open := <-messages
		require.False(t, open)

		b, err = mq.Open(path, mq.Options{})
		require.NoError(t, err)
		defer b.Close()
		messages = subscribe(t, newSubscriber(t, b, mq.ConsumerOptions{Group: "g"}), "t")
		for _, want := range []string{"held", "unseen", "late"} {
			msg := next(t, messages)
			require.Equal(t, want, msg.UUID)
			msg.Ack()
		}
		assert.Equal(t, time.Hour, time.Since(start))
	})
}

func TestANackedMessageKeepsItsPlaceForEver(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		require.NoError(t, r.pub.Publish("t", text("1"), text("2")))
		messages, start := subscribe(t, r.sub, "t"), time.Now()
		for range 30 {
			msg := next(t, messages)
			require.Equal(t, "1", msg.UUID)
			require.Empty(t, msg.Metadata, "each attempt gets the message as it was published")
			msg.Metadata.Set("seen", "yes")
			msg.Nack()
		}
		next(t, messages).Ack()
		assert.Equal(t, "2", next(t, messages).UUID)
		assert.Equal(t, 100*time.Millisecond+29*time.Second, time.Since(start))
	})
}

func TestASlowHandlerKeepsItsMessage(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		require.NoError(t, r.pub.Publish("t", text("1")))
		msg := next(t, subscribe(t, r.sub, "t"))
		requireNone(t, subscribe(t, r.sub, "t"))
		assert.NoError(t, msg.Context().Err())
	})
}

func TestTimeoutFailsAnAttempt(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		require.NoError(t, r.pub.Publish("t", text("1")))
		messages := subscribe(t, newSubscriber(t, r.b, mq.ConsumerOptions{Group: "g", Timeout: time.Minute}), "t")
		first := next(t, messages)
		assert.Equal(t, "1", next(t, messages).UUID)
		assert.ErrorIs(t, first.Context().Err(), context.DeadlineExceeded)
	})
}

// A handler that has run past its Timeout may outlive Consume, and must not find the channel closed.
func TestCloseMeetsTimeout(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		require.NoError(t, r.pub.Publish("t", text("1")))
		slow := func(next mq.Handler) mq.Handler {
			return func(ctx context.Context, d *mq.Delivery) error {
				time.Sleep(time.Hour)
				assert.NotPanics(t, func() { _ = next(ctx, d) })
				return nil
			}
		}
		sub := newSubscriber(t, r.b, mq.ConsumerOptions{Group: "g", Timeout: time.Minute, Middleware: []func(mq.Handler) mq.Handler{slow}})
		subscribe(t, sub, "t")
		time.Sleep(30 * time.Minute)
		require.NoError(t, sub.Close())
		time.Sleep(2 * time.Hour)
	})
}

func TestDelayOnErrorSetsTheNextAttempt(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		require.NoError(t, r.pub.Publish("t", text("1")))
		messages, start := subscribe(t, r.sub, "t"), time.Now()
		onError := middleware.DelayOnError{InitialInterval: time.Minute, MaxInterval: time.Hour, Multiplier: 2}
		msg := next(t, messages)
		_, err := onError.Middleware(func(*message.Message) ([]*message.Message, error) { return nil, errors.New("down") })(msg)
		require.Error(t, err)
		msg.Nack()
		next(t, messages)
		assert.Equal(t, time.Minute, time.Since(start))
	})
}

func TestDeadLettersCanBeReadAndRedriven(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		require.NoError(t, r.pub.Publish("a.b", message.NewMessage("1", nil), text("2")))
		messages := subscribe(t, newSubscriber(t, r.b, mq.ConsumerOptions{Group: "my.group", MaxAttempts: 1}), "a.b")
		next(t, messages).Nack()
		second := next(t, messages)
		assert.Equal(t, "2", second.UUID)
		second.Ack()

		dead := next(t, subscribe(t, newSubscriber(t, r.b, mq.ConsumerOptions{Broadcast: true}), "%DLQ%my.group"))
		assert.Equal(t, "1", dead.UUID)
		assert.Empty(t, dead.Payload)
		_, err := r.b.Redrive(t.Context(), mqwatermill.Name("my.group"), nil)
		require.NoError(t, err)
		assert.True(t, dead.Equals(next(t, messages)))
	})
}

func TestOrderKeysAreWorkedOnSideBySide(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		pub := newPublisher(t, r.b, mqwatermill.PublisherOptions{OrderKey: func(m *message.Message) string { return m.UUID[:1] }})
		require.NoError(t, pub.Publish("t", text("a1"), text("a2"), text("b1")))
		messages := subscribe(t, newSubscriber(t, r.b, mq.ConsumerOptions{Group: "g", Concurrency: 3}), "t")
		first, second := next(t, messages), next(t, messages)
		assert.ElementsMatch(t, []string{"a1", "b1"}, []string{first.UUID, second.UUID})
		requireNone(t, messages)
		first.Ack()
		second.Ack()
		assert.Equal(t, "a2", next(t, messages).UUID)
	})
}

func TestCloseKeepsAnAckAndSpendsNoAttempt(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		const count = 50
		for i := range count {
			require.NoError(t, r.pub.Publish("t", text(strconv.Itoa(i))))
		}
		for i := range count {
			for _, acks := range []bool{false, true} {
				sub := newSubscriber(t, r.b, mq.ConsumerOptions{Group: "g", MaxAttempts: 1})
				msg := next(t, subscribe(t, sub, "t"))
				require.Equal(t, strconv.Itoa(i), msg.UUID)
				if acks {
					msg.Ack()
				}
				require.NoError(t, sub.Close())
			}
		}
		mqtest.NoDeadLetters(t, r.b, "g")
	})
}

func TestAMessageHasTheValuesOfSubscribesContext(t *testing.T) {
	type key struct{}
	inBubble(t, func(t *testing.T, r rig) {
		require.NoError(t, r.pub.Publish("t", text("1")))
		ctx, cancel := context.WithCancel(context.WithValue(t.Context(), key{}, "value"))
		messages, err := r.sub.Subscribe(ctx, "t")
		require.NoError(t, err)
		msg := next(t, messages)
		assert.Equal(t, "value", msg.Context().Value(key{}))
		cancel()
		<-msg.Context().Done()
	})
}

func TestRefusals(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		for _, opts := range []mq.ConsumerOptions{{}, {Group: "g", Broadcast: true}, {Group: "g", Topic: "t"}, {Group: "g", Topics: []string{"t"}}} {
			_, err := mqwatermill.NewSubscriber(r.b, opts)
			assert.ErrorIs(t, err, mq.ErrInvalid)
		}
		_, err := r.sub.Subscribe(t.Context(), "")
		assert.ErrorIs(t, err, mq.ErrInvalid)
		_, err = mqwatermill.NewSubscriber(nil, mq.ConsumerOptions{Group: "g"})
		assert.ErrorIs(t, err, mq.ErrInvalid)
		_, err = mqwatermill.NewPublisher(nil, mqwatermill.PublisherOptions{})
		assert.ErrorIs(t, err, mq.ErrInvalid)

		require.NoError(t, errors.Join(r.sub.Close(), r.pub.Close()))
		_, err = r.sub.Subscribe(t.Context(), "t")
		assert.ErrorIs(t, err, mq.ErrClosed)
		assert.ErrorIs(t, r.sub.SubscribeInitialize("t"), mq.ErrClosed)
		assert.ErrorIs(t, r.pub.Publish("t", text("1")), mq.ErrClosed)
		assert.ErrorIs(t, r.pub.Publish("t", text("1"), text("2")), mq.ErrClosed)
	})
}

// Watermill's Timeout leaves a cancelled context in the message, which the router or PoisonQueue then publishes.
func TestAMessageIsPublishedAfterItsContextHasEnded(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		poisonQueue, err := middleware.PoisonQueue(r.pub, "poison")
		require.NoError(t, err)
		failing := func(*message.Message) ([]*message.Message, error) { return nil, errors.New("down") }
		msg := text("1")
		_, err = poisonQueue(middleware.Timeout(time.Minute)(failing))(msg)
		require.NoError(t, err)
		require.Equal(t, "1", next(t, subscribe(t, r.sub, "poison")).UUID)

		require.Error(t, msg.Context().Err())
		require.NoError(t, r.pub.Publish("t", msg, text("2")))
	})
}

func TestAnyTextNamesALine(t *testing.T) {
	for _, key := range []string{" ", "a\x01b", "\xff", strings.Repeat("k", 20<<10)} {
		inBubble(t, func(t *testing.T, r rig) {
			pub := newPublisher(t, r.b, mqwatermill.PublisherOptions{OrderKey: func(m *message.Message) string { return m.Metadata["customer"] }})
			for _, m := range [][2]string{{"1", key}, {"2", key}, {"3", key + key[:1]}} {
				msg := text(m[0])
				msg.Metadata.Set("customer", m[1])
				require.NoError(t, pub.Publish("t", msg))
			}
			messages := subscribe(t, newSubscriber(t, r.b, mq.ConsumerOptions{Group: "g", Concurrency: 3}), "t")
			require.ElementsMatch(t, []string{"1", "3"}, []string{next(t, messages).UUID, next(t, messages).UUID})
			requireNone(t, messages)
		})
	}
}

// A router only logs the error of a Subscriber's Close.
func TestCloseLeavesTheReportOfLostSendsToTheApplication(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		p, err := r.b.NewProducer(mq.ProducerOptions{})
		require.NoError(t, err)
		noSuchQueue := int32(99)
		require.NoError(t, p.SendOneway(t.Context(), mq.Message{Topic: "t", Queue: &noSuchQueue, Body: []byte("x")}))
		require.NoError(t, r.sub.Close())
		require.ErrorContains(t, r.b.Flush(t.Context()), "one-way sends lost: 1")
	})
}

func TestCloseOnAReadOnlyBroker(t *testing.T) {
	path := filepath.Join(t.TempDir(), "queue.db")
	b, err := mq.Open(path, mq.Options{})
	require.NoError(t, err)
	require.NoError(t, b.Close())
	b, err = mq.Open(path, mq.Options{ReadOnly: true})
	require.NoError(t, err)
	defer b.Close()
	require.NoError(t, newSubscriber(t, b, mq.ConsumerOptions{Group: "g"}).Close())
}
