//go:build !race

package interop

import (
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/rocketmq/frame"
	"github.com/mq/mq/mqtest"
	"github.com/mq/mq/remoting"
)

func namespace(t *testing.T) {
	r := newRig(t, remoting.Options{})
	r.send(r.producer(), message("outside"))
	r.send(r.producer(producer.WithNamespace("ns")), message("wire"))
	p, err := r.broker.NewProducer(mq.ProducerOptions{Namespace: "ns"})
	require.NoError(t, err)
	_, err = p.Send(t.Context(), mq.Message{Topic: topic, Body: []byte("native")})
	require.NoError(t, err)

	l := r.listen(subscription{}, consumer.WithNamespace("ns"))
	assert.ElementsMatch(t, []string{"wire", "native"}, l.bodies(t, 2))
	r.idle("ns%" + group)
	assert.Empty(t, l.got)
}

func acl(t *testing.T) {
	r := newRig(t, remoting.Options{Credentials: map[string]string{"key": "secret"}})
	for _, bad := range []primitive.Credentials{{}, {AccessKey: "key", SecretKey: "wrong"}, {AccessKey: "other", SecretKey: "secret"}} {
		_, err := r.producer(producer.WithCredentials(bad)).SendSync(t.Context(), message("refused"))
		assert.ErrorContains(t, err, "access key")
	}
	good := primitive.Credentials{AccessKey: "key", SecretKey: "secret", SecurityToken: "token"}
	r.send(r.producer(producer.WithCredentials(good)), message("signed"))
	assert.Equal(t, []string{"signed"}, r.listen(subscription{}, consumer.WithCredentials(good)).bodies(t, 1))
	assert.Len(t, mqtest.Sent(t, r.broker, topic), 1)
}

// The client has one trace connection for the whole process, so both tests need the same address.
func trace(t *testing.T) {
	t.Run("first", traceOnce)
	t.Run("second", traceOnce)
}

func traceOnce(t *testing.T) {
	b := mqtest.New(t)
	mqtest.StrictTopics(t, b, topic)
	r := &rig{t, b, mqtest.ServeShared(t, b, remoting.Options{})}
	config := &primitive.TraceConfig{Access: primitive.Local, Resolver: r.resolver(), GroupName: "tracer"}
	r.listen(subscription{}, consumer.WithTrace(config))
	sent := r.send(r.producer(producer.WithTrace(config)), message("traced"))

	for n, all := 1, ""; strings.Count(all, sent.MsgID) < 3; n++ {
		all = strings.Join(bodies(r.native("RMQ_SYS_TRACE_TOPIC", n)), "")
	}
	var byKey string
	for record, err := range r.broker.Lookup(t.Context(), "RMQ_SYS_TRACE_TOPIC", sent.MsgID) {
		require.NoError(t, err)
		byKey += string(record.Body)
	}
	for _, event := range []string{"Pub\x01", "SubBefore\x01", "SubAfter\x01"} {
		assert.Contains(t, byKey, event)
	}
}

func administration(t *testing.T) {
	r := newRig(t, remoting.Options{})
	a, err := admin.NewAdmin(admin.WithResolver(r.resolver()))
	require.NoError(t, err)
	defer a.Close()
	ctx := t.Context()

	require.NoError(t, a.CreateTopic(ctx, admin.WithTopicCreate("made"), admin.WithBrokerAddrCreate(r.addr), admin.WithReadQueueNums(3), admin.WithWriteQueueNums(3)))
	queues, err := a.FetchPublishMessageQueues(ctx, "made")
	require.NoError(t, err)
	assert.Len(t, queues, 3)
	clusters, err := a.FetchClusterList("made")
	require.NoError(t, err)
	assert.Equal(t, []string{"DefaultCluster"}, clusters)
	topics, err := a.FetchAllTopicList(ctx)
	require.NoError(t, err)
	assert.Subset(t, topics.TopicList, []string{"made", topic})

	r.listen(subscription{})
	groups, err := a.GetAllSubscriptionGroup(ctx, r.addr, patience)
	require.NoError(t, err)
	assert.Equal(t, 16, groups.SubscriptionGroupTable[group].RetryMaxTimes)

	require.NoError(t, a.DeleteTopic(ctx, admin.WithTopicDelete("made")))
	_, err = r.broker.Log().Queues("made")
	assert.ErrorIs(t, err, mq.ErrNotFound)
}

// operatorRequests plays mqadmin, whose requests the server passes on to a consumer.
func operatorRequests(t *testing.T) {
	r := newRig(t, remoting.Options{})
	l := r.listen(subscription{})
	sent := r.send(r.producer(), message("once more"))
	l.bodies(t, 1)
	r.idle(group)

	socket, err := net.Dial("tcp", r.addr)
	require.NoError(t, err)
	defer socket.Close()
	fields := map[string]string{"consumerGroup": group, "group": group, "topic": topic, "timestamp": "0", "msgId": sent.OffsetMsgID}
	ask := func(code int32) string {
		request, err := (&frame.Command{Code: code, Fields: fields}).Append(nil)
		require.NoError(t, err)
		_, err = socket.Write(request)
		require.NoError(t, err)
		response, err := frame.Read(socket)
		require.NoError(t, err)
		require.Zero(t, response.Code, response.Remark)
		return string(response.Body)
	}
	fields["clientId"] = strings.Split(ask(38), `"`)[3]
	assert.Contains(t, ask(307), "PROP_CONSUME_TYPE")
	ask(309)
	assert.Equal(t, []string{"once more"}, l.bodies(t, 1), "consumed directly")
	ask(222)
	assert.Equal(t, []string{"once more"}, l.bodies(t, 1), "after a reset")
}

func restart(t *testing.T) {
	path := filepath.Join(t.TempDir(), "mq.db")
	r := &rig{TB: t}
	up := func() (down func()) {
		b, err := mq.Open(path, mq.Options{})
		require.NoError(t, err)
		s, err := remoting.Listen(b, r.addr, remoting.Options{DelayLevels: []time.Duration{2 * time.Second}})
		require.NoError(t, err)
		r.broker, r.addr = b, s.Addr()
		down = func() {
			require.NoError(t, s.Close())
			require.NoError(t, b.Close())
		}
		t.Cleanup(down)
		return down
	}
	down := up()
	p := r.producer(producer.WithSendMsgTimeout(10 * time.Second)) // A send on the old connection waits this out.
	sent := r.sendNumbered(p, "before ", 8)
	l := r.listen(subscription{})
	assert.ElementsMatch(t, sent, l.bodies(t, 8))
	r.idle(group)
	r.send(p, message("delayed").WithDelayTimeLevel(1))

	down()
	up()
	sent = append(r.sendNumbered(p, "after ", 8), "delayed")
	for got := map[string]bool{}; len(got) < len(sent); {
		body := l.bodies(t, 1)[0]
		require.Contains(t, sent, body, "what was finished before is not repeated")
		got[body] = true
	}
}

// The client polls on after a restart, without a heartbeat and calling its filter TAG.
func pollAcrossARestart(t *testing.T) {
	r := &rig{TB: t, broker: mqtest.New(t)}
	require.NoError(t, r.broker.CreateTopic(t.Context(), topic, mq.TopicOptions{Queues: 1}))
	p, err := r.broker.NewProducer(mq.ProducerOptions{})
	require.NoError(t, err)
	up := func(body string) *remoting.Server {
		_, err := p.Send(t.Context(), mq.Message{Topic: topic, Body: []byte(body), Tag: "keep"})
		require.NoError(t, err)
		s, err := remoting.Listen(r.broker, r.addr, remoting.Options{})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, s.Close()) })
		r.addr = s.Addr()
		return s
	}
	s := up("before")
	c := r.puller(consumer.MessageSelector{Type: consumer.SQL92, Expression: "TAGS = 'keep'"})
	expect := func(body string) {
		polled, err := c.Poll(t.Context(), patience)
		if err != nil { // A rebalance took the queue away just then.
			polled, err = c.Poll(t.Context(), patience)
		}
		require.NoError(t, err)
		require.Equal(t, body, string(polled.GetMsgList()[0].Body))
		c.ACK(t.Context(), polled, consumer.ConsumeSuccess)
		require.NoError(t, c.PersistOffset(t.Context(), topic))
		r.idle(group)
	}
	expect("before")
	time.Sleep(1500 * time.Millisecond) // This passes the client's first timed heartbeat; the next is 30 s away.
	require.NoError(t, s.Close())
	up("after")
	expect("after")
}

// WithTls changes the client's default for the whole process, so this cannot run beside the scenarios.
func TestGoClientOverTLS(t *testing.T) {
	r := newRig(t, remoting.Options{RequireTLS: true})
	t.Cleanup(func() {
		plain, err := rocketmq.NewProducer(r.producerOptions(producer.WithTls(false))...)
		require.NoError(t, err)
		require.NoError(t, plain.Shutdown())
	})
	sent := r.sendNumbered(r.producer(producer.WithTls(true)), "m", 8)
	assert.ElementsMatch(t, sent, r.listen(subscription{}, consumer.WithTls(true)).bodies(t, len(sent)))
	r.idle(group)
}
