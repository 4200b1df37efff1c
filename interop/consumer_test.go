//go:build !race

package interop

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqtest"
	"github.com/mq/mq/remoting"
)

func push(t *testing.T) {
	r := newRig(t, remoting.Options{})
	p := r.producer()
	sent := r.sendNumbered(p, "before ", 200)
	l := r.listen(subscription{})
	sent = append(sent, r.sendNumbered(p, "after ", 8)...)
	assert.ElementsMatch(t, sent, l.bodies(t, len(sent)))
	r.idle(group)
	require.NoError(t, l.Shutdown())

	sent = r.sendNumbered(p, "for a successor ", 8)
	l = r.listen(subscription{})
	assert.ElementsMatch(t, sent, l.bodies(t, len(sent)))
	r.idle(group)
	assert.Empty(t, l.got)
}

func compression(t *testing.T) {
	r := newRig(t, remoting.Options{})
	body := strings.Repeat("compress me ", 1000)
	l := r.listen(subscription{})
	for _, codec := range []mq.Compression{mq.Zlib, mq.Zstd, mq.LZ4, mq.NoCompression} {
		p, err := r.broker.NewProducer(mq.ProducerOptions{Compression: codec})
		require.NoError(t, err)
		result, err := p.Send(t.Context(), mq.Message{Topic: topic, Body: []byte(body), Tag: "native", Properties: map[string]string{"n": "1"}})
		require.NoError(t, err)
		got := receive(t, l.got)
		assert.Equal(t, []string{body, result.ID, "native", "1", r.addr}, []string{string(got.Body), got.MsgId, got.GetTags(), got.GetProperty("n"), got.StoreHost})
	}
	r.send(r.producer(), message(body))
	assert.Equal(t, body, string(r.native(topic, 5)[4].Body))
}

func filters(t *testing.T) {
	r := newRig(t, remoting.Options{})
	p := r.producer()
	for i, tag := range []string{"a", "b", "c", "é", "a", "b"} {
		m := message(fmt.Sprint(tag, i)).WithTag(tag)
		m.WithProperty("n", fmt.Sprint(i))
		r.send(p, m)
	}
	for name, test := range map[string]struct {
		selector consumer.MessageSelector
		want     []string
	}{
		"tags": {consumer.MessageSelector{Type: consumer.TAG, Expression: "a || é"}, []string{"a0", "é3", "a4"}},
		"sql":  {consumer.MessageSelector{Type: consumer.SQL92, Expression: "n BETWEEN 1 AND 4 AND TAGS IN ('a', 'b')"}, []string{"b1", "a4"}},
	} {
		l := r.listen(subscription{selector: test.selector}, consumer.WithGroupName(name))
		assert.ElementsMatch(t, test.want, l.bodies(t, len(test.want)))
		r.idle(name)
		assert.Empty(t, l.got)
	}
}

func (r *rig) puller(selector consumer.MessageSelector) rocketmq.PullConsumer {
	c, err := rocketmq.NewPullConsumer(r.consumerOptions(consumer.WithPullBatchSize(32))...)
	require.NoError(r, err)
	require.NoError(r, c.Subscribe(topic, selector))
	r.start(c)
	return c
}

func pull(t *testing.T) {
	r := newRig(t, remoting.Options{})
	queue := r.send(r.producer(), message("a"), message("b"), message("c")).MessageQueue
	c := r.puller(consumer.MessageSelector{})

	result, err := c.PullFrom(t.Context(), queue, 1, 1)
	require.NoError(t, err)
	require.Len(t, result.GetMessageExts(), 1)
	assert.Equal(t, "b", string(result.GetMessageExts()[0].Body))
	assert.Equal(t, []int64{0, 2, 3}, []int64{result.MinOffset, result.NextBeginOffset, result.MaxOffset})

	result, err = c.PullFrom(t.Context(), queue, 99, 1)
	require.NoError(t, err)
	assert.Equal(t, primitive.PullOffsetIllegal, result.Status)

	offset, err := c.OffsetForTimestamp(queue, time.Now().Add(time.Hour).UnixMilli())
	require.NoError(t, err)
	assert.EqualValues(t, 3, offset)
}

func poll(t *testing.T) {
	r := newRig(t, remoting.Options{})
	r.send(r.producer(), message("a").WithTag("keep"), message("b").WithTag("drop"), message("c").WithTag("keep"))
	c := r.puller(consumer.MessageSelector{Type: consumer.SQL92, Expression: "TAGS = 'keep'"})
	polled, err := c.Poll(t.Context(), patience)
	require.NoError(t, err)
	ms := polled.GetMsgList()
	require.Len(t, ms, 2)
	assert.Equal(t, "ac", string(ms[0].Body)+string(ms[1].Body))
	c.ACK(t.Context(), polled, consumer.ConsumeSuccess)
	require.NoError(t, c.PersistOffset(t.Context(), topic))
	r.idle(group)
}

func orderly(t *testing.T) {
	r := newRig(t, remoting.Options{})
	p := r.producer(producer.WithQueueSelector(producer.NewHashQueueSelector()))
	want, got := map[string][]string{}, map[string][]string{}
	for i := range 60 {
		key := fmt.Sprint("key", i%6)
		want[key] = append(want[key], fmt.Sprint(i))
		r.send(p, message(fmt.Sprint(i)).WithShardingKey(key))
	}
	l := r.listen(subscription{}, consumer.WithConsumerOrder(true))
	for range 60 {
		m := receive(t, l.got)
		got[m.GetShardingKey()] = append(got[m.GetShardingKey()], string(m.Body))
	}
	assert.Equal(t, want, got)
}

func orderlyGivesUp(t *testing.T) {
	r := newRig(t, remoting.Options{})
	r.send(r.producer(), message("poison"), message("next"))
	l := r.listen(subscription{verdict: func(_ context.Context, m *primitive.MessageExt) consumer.ConsumeResult {
		if string(m.Body) == "poison" {
			return consumer.SuspendCurrentQueueAMoment
		}
		return consumer.ConsumeSuccess
	}}, consumer.WithConsumerOrder(true), consumer.WithMaxReconsumeTimes(1), consumer.WithSuspendCurrentQueueTimeMillis(10*time.Millisecond))
	assert.Equal(t, []string{"poison", "poison", "poison", "next"}, l.bodies(t, 4))
	assert.Equal(t, []string{"poison"}, bodies(mqtest.Sent(t, r.broker, "%DLQ%"+group)))
}

func broadcast(t *testing.T) {
	r := newRig(t, remoting.Options{})
	a := r.listen(subscription{}, consumer.WithConsumerModel(consumer.BroadCasting))
	b := r.listen(subscription{}, consumer.WithConsumerModel(consumer.BroadCasting))
	sent := r.sendNumbered(r.producer(), "", 8)
	assert.ElementsMatch(t, sent, a.bodies(t, 8))
	assert.ElementsMatch(t, sent, b.bodies(t, 8))
}

func rebalance(t *testing.T) {
	r := newRig(t, remoting.Options{})
	p := r.producer()
	a := r.listen(subscription{})
	assert.ElementsMatch(t, r.sendNumbered(p, "alone ", 4), a.bodies(t, 4))
	r.idle(group)

	// The members divide the queues in their own time: send rounds, a message
	// for each queue, until one round is shared evenly.
	b := r.listen(subscription{})
	for round, shared, start := 0, false, time.Now(); !shared; round++ {
		require.Less(t, time.Since(start), patience, "the queues were never divided")
		prefix := fmt.Sprint("round ", round, ": ")
		sent := r.sendNumbered(p, prefix, 4)
		r.idle(group)
		byA, byB := withPrefix(a.bodies(t, len(a.got)), prefix), withPrefix(b.bodies(t, len(b.got)), prefix)
		assert.Subset(t, append(byA, byB...), sent)
		shared = len(byA) == 2 && len(byB) == 2
	}

	require.NoError(t, a.Shutdown())
	sent := r.sendNumbered(p, "alone again ", 4)
	r.idle(group)
	assert.Subset(t, b.bodies(t, len(b.got)), sent)
}

func withPrefix(all []string, prefix string) (kept []string) {
	for _, s := range all {
		if strings.HasPrefix(s, prefix) {
			kept = append(kept, s)
		}
	}
	return kept
}

func retryToDeadLetter(t *testing.T) {
	r := newRig(t, remoting.Options{DelayLevels: []time.Duration{time.Millisecond}})
	l := r.listen(subscription{verdict: func(context.Context, *primitive.MessageExt) consumer.ConsumeResult {
		return consumer.ConsumeRetryLater
	}})
	body := strings.Repeat("compressed poison ", 500)
	sent := r.send(r.producer(), message(body))
	for attempt := range int32(17) {
		m := receive(t, l.got)
		assert.Equal(t, []any{attempt, topic, sent.MsgID, body}, []any{m.ReconsumeTimes, m.Topic, m.MsgId, string(m.Body)})
	}
	r.idle(group)
	assert.Empty(t, l.got)
	var dead []string
	for letter, err := range r.broker.DeadLetters(t.Context(), group) {
		require.NoError(t, err)
		dead = append(dead, letter.ID)
	}
	assert.Equal(t, []string{sent.MsgID}, dead)

	_, err := r.broker.Redrive(t.Context(), group, nil)
	require.NoError(t, err)
	m := receive(t, l.got)
	assert.Equal(t, []any{int32(0), topic, sent.MsgID}, []any{m.ReconsumeTimes, m.Topic, m.MsgId})
}

func differentFilters(t *testing.T) {
	refused := make(chan struct{}, 1000)
	r := newRig(t, remoting.Options{Logger: slog.New(slog.NewTextHandler(onConflict(refused), &slog.HandlerOptions{Level: slog.LevelDebug}))})
	tag := func(expression string) subscription {
		return subscription{selector: consumer.MessageSelector{Type: consumer.TAG, Expression: expression}}
	}
	all := r.listen(tag("paid || refunded"))
	paid := r.listen(tag("paid"))
	p := r.producer()
	var sent []string
	for i := range 8 {
		sent = append(sent, fmt.Sprint(i))
		r.send(p, message(sent[i]).WithTag("refunded"))
	}
	for range 8 {
		receive(t, refused)
	}
	assert.Empty(t, all.got)

	require.NoError(t, paid.Shutdown())
	assert.ElementsMatch(t, sent, all.bodies(t, len(sent)))
	r.idle(group)
}

// onConflict is a log that signals each pull that is refused for its group's filters.
type onConflict chan struct{}

func (c onConflict) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("code=11")) && bytes.Contains(line, []byte("different filters")) {
		c <- struct{}{}
	}
	return len(line), nil
}
