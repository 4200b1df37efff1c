package bridge_test

import (
	"bytes"
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/bridge"
	"github.com/mq/mq/mqtest"
	"github.com/mq/mq/remoting"
)

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

func byID(t testing.TB, b *mq.Broker) map[string]mq.Message {
	messages := map[string]mq.Message{}
	for _, r := range mqtest.Sent(t, b, topic) {
		messages[r.ID] = r.Message
	}
	return messages
}

func TestMessagesCrossUnchanged(t *testing.T) {
	t.Parallel()
	cluster, servers := newCluster(t)
	from, to := mqtest.New(t), mqtest.New(t)
	messages := []mq.Message{
		text("bare"),
		{
			Topic: topic, Body: []byte{0, 1, 2, 0xff}, Tag: "paid", Keys: []string{"k1", "键"}, Flag: -7, OrderKey: "customer 9",
			Properties: map[string]string{"region": "zürich", "quoted": "\"a\\b\"\n<&>"},
		},
		{Topic: topic, Body: noise(100 << 10)},
		{Topic: topic, Body: bytes.Repeat([]byte("fits only compressed "), 250_000)},
		{Topic: topic, Body: []byte("was delayed"), Delay: time.Millisecond},
		{Topic: topic, Body: []byte("expires"), ExpireAt: time.Now().Add(time.Hour), UniqueKey: "job 1"},
	}
	send(t, from, messages...)
	start(t, from, bridge.Options{NameServers: servers, Group: "a", Forward: []string{topic, topic}})
	start(t, to, bridge.Options{NameServers: servers, Group: "b", Mirror: topics})
	awaitTotal(t, to, len(messages))

	want := byID(t, from)
	require.Len(t, want, len(messages))
	assert.True(t, assert.ObjectsAreEqual(want, byID(t, cluster)), "in the cluster")
	assert.True(t, assert.ObjectsAreEqual(want, byID(t, to)), "in the other store")
	born := map[string]time.Time{}
	for _, r := range mqtest.Sent(t, cluster, topic) {
		born[r.ID] = r.BornTime
	}
	for _, r := range mqtest.Sent(t, to, topic) {
		assert.Equal(t, born[r.ID], r.BornTime)
	}
	for r, err := range to.Lookup(t.Context(), topic, "键") {
		require.NoError(t, err)
		assert.Equal(t, messages[1], r.Message)
		return
	}
	t.Error("the key finds nothing")
}

func TestForwardsACommittedTransactionAsAPlainMessage(t *testing.T) {
	t.Parallel()
	cluster, servers := newCluster(t)
	local := mqtest.New(t)
	p, err := local.NewProducer(mq.ProducerOptions{Group: "shop"})
	require.NoError(t, err)
	_, err = p.SendInTransaction(t.Context(), text("paid"), func(context.Context, mq.Record) (bool, error) { return true, nil })
	require.NoError(t, err)
	start(t, local, bridge.Options{NameServers: servers, Group: "a", Forward: topics})
	awaitIdle(t, local, "bridge-a")
	assert.Equal(t, []mq.Message{text("paid")}, held(t, cluster))
}

func TestTwoMachinesBothWays(t *testing.T) {
	t.Parallel()
	const n = 200
	cluster := mqtest.New(t) // The first send creates the topic.
	servers := []string{mqtest.Serve(t, cluster)}
	// So short a window leaves the stamps alone to stop a loop.
	machines := map[string]*mq.Broker{"a": mqtest.New(t, mq.Options{DedupWindow: 1}), "b": mqtest.New(t, mq.Options{DedupWindow: 1})}
	for name, b := range machines {
		start(t, b, bridge.Options{NameServers: servers, Group: name, Forward: topics, Mirror: topics})
		send(t, b, numbered(name, 0, n)...)
	}
	awaitTotal(t, cluster, 2*n)
	for name, b := range machines {
		awaitIdle(t, cluster, name)
		awaitIdle(t, b, "bridge-"+name)
	}
	want := byKey(slices.Concat(numbered("a", 0, n), numbered("b", 0, n)))
	assert.Equal(t, want, byKey(held(t, cluster)))
	for _, b := range machines {
		assert.Equal(t, want, byKey(held(t, b)))
	}
	queueOf := map[string]int32{}
	for _, r := range mqtest.Sent(t, cluster, topic) {
		if queue, ok := queueOf[r.OrderKey]; ok {
			require.Equal(t, queue, r.QueueID)
		}
		queueOf[r.OrderKey] = r.QueueID
	}
}

func TestAMirroredMessageThatIsSentOnIsNew(t *testing.T) {
	t.Parallel()
	cluster, servers := newCluster(t)
	local := mqtest.New(t)
	send(t, cluster, text("hello"))
	start(t, local, bridge.Options{NameServers: servers, Group: "a", Forward: []string{topic, "audit"}, Mirror: topics})
	awaitTotal(t, local, 1)

	send(t, local, held(t, local)...)
	// A RocketMQ client copies the id and system properties too.
	for r, err := range local.Log().Scan(t.Context(), 0) {
		require.NoError(t, err)
		r.Topic = "audit"
		_, err = local.Log().Append(t.Context(), mq.Entry{RawRecord: r})
		require.NoError(t, err)
		break
	}
	mqtest.WaitIdle(t, local, "bridge-a", patience)
	assert.Equal(t, []mq.Message{text("hello"), text("hello")}, held(t, cluster))
	assert.Len(t, mqtest.Sent(t, cluster, "audit"), 1)
}

func TestBridgesAreToldApart(t *testing.T) {
	t.Parallel()
	_, servers := newCluster(t)
	original := mqtest.New(t)
	forwarding := start(t, original, bridge.Options{NameServers: servers, Group: "a", Forward: topics})
	awaitIdle(t, original, "bridge-a")
	copied := copyOf(t, original)
	send(t, original, text("hello"))
	awaitIdle(t, original, "bridge-a")
	require.NoError(t, forwarding.stop())

	sameGroup := mqtest.New(t)
	start(t, copied, bridge.Options{NameServers: servers, Group: "b", Mirror: topics})
	start(t, sameGroup, bridge.Options{NameServers: servers, Group: "a", Mirror: topics})
	awaitTotal(t, copied, 1)
	awaitTotal(t, sameGroup, 1)
}

func TestKeys(t *testing.T) {
	t.Parallel()
	cluster, local := withTopic(t, mqtest.New(t)), mqtest.New(t)
	addr := mqtest.ServeWith(t, cluster, remoting.Options{Credentials: map[string]string{"access": "secret"}})
	send(t, cluster, text("in"))
	send(t, local, text("out"))
	opts := bridge.Options{NameServers: []string{addr}, Group: "a", Forward: topics, Mirror: topics, AccessKey: "access", SecretKey: "wrong"}
	refused := start(t, local, opts)
	refused.awaitLog(t, heldUp, 2)
	require.NoError(t, refused.stop())
	assert.Contains(t, refused.logged(), "check the access key")
	assert.Empty(t, deadLetters(t, local, "bridge-a"))

	opts.SecretKey = "secret"
	start(t, local, opts)
	awaitTotal(t, cluster, 2)
	awaitTotal(t, local, 2)
}

func TestBadOptions(t *testing.T) {
	local := mqtest.New(t)
	cluster, servers := newCluster(t)
	send(t, local, text("stays"))
	t.Setenv("NAMESRV_ADDR", servers[0]) // The client would fall back on this.
	for cause, spoil := range map[string]func(*bridge.Options){
		"no name server":                  func(o *bridge.Options) { o.NameServers = nil },
		`"" is not an IP`:                 func(o *bridge.Options) { o.NameServers = []string{""} },
		`"127.0.0.1" is not an IP`:        func(o *bridge.Options) { o.NameServers = []string{servers[0], "127.0.0.1"} },
		"is not an IP address and port":   func(o *bridge.Options) { o.NameServers = []string{"http://" + servers[0]} },
		"no topic":                        func(o *bridge.Options) { o.Forward = nil },
		`topic "a b"`:                     func(o *bridge.Options) { o.Mirror = []string{"a b"} },
		`group "" must be`:                func(o *bridge.Options) { o.Group = "" },
		"1 to 113":                        func(o *bridge.Options) { o.Group = strings.Repeat("g", 114) },
		`"DEFAULT_CONSUMER" is reserved`:  func(o *bridge.Options) { o.Group = "DEFAULT_CONSUMER" },
		"together":                        func(o *bridge.Options) { o.AccessKey = "access" },
		`"SCHEDULE_TOPIC_XXXX" is reserv`: func(o *bridge.Options) { o.Forward = []string{"SCHEDULE_TOPIC_XXXX"} },
	} {
		opts := bridge.Options{NameServers: servers, Group: "a", Forward: topics}
		spoil(&opts)
		err := start(t, local, opts).result()
		assert.ErrorIs(t, err, mq.ErrInvalid, cause)
		assert.ErrorContains(t, err, cause)
	}
	assert.Zero(t, total(t, cluster))

	start(t, local, bridge.Options{NameServers: servers, Group: strings.Repeat("g", 113), Forward: topics})
	awaitTotal(t, cluster, 1)
}

func TestRunEndsWithTheStore(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string]bridge.Options{"forward": {Forward: topics}, "mirror": {Mirror: topics}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			refusing := mqtest.ServeWith(t, mqtest.New(t), remoting.Options{Credentials: map[string]string{"access": "secret"}})
			opts.NameServers, opts.Group = []string{refusing}, "a"
			local := mqtest.New(t)
			send(t, local, text("stuck"))
			r := start(t, local, opts)
			r.awaitLog(t, heldUp, 1)
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			require.NoError(t, local.Shutdown(ctx), "an outage must not hold up the store's shutdown")
			assert.ErrorIs(t, r.result(), mq.ErrClosed)
		})
	}
}

func TestTheOrderKeyOfA5xClientCrossesBothWays(t *testing.T) {
	t.Parallel()
	messages := numbered("k", 0, 140)
	var entries []mq.Entry
	for _, m := range messages {
		entries = append(entries, entry(string(m.Body), "__SHARDINGKEY", m.OrderKey))
	}
	source, sourceServers := newCluster(t)
	target, targetServers := newCluster(t)
	mirrored, sent := mqtest.New(t), mqtest.New(t)
	appendAll(t, source, entries...)
	appendAll(t, sent, entries...)
	start(t, mirrored, bridge.Options{NameServers: sourceServers, Group: "a", Mirror: topics})
	start(t, sent, bridge.Options{NameServers: targetServers, Group: "a", Forward: topics})
	for _, b := range []*mq.Broker{mirrored, target} {
		awaitTotal(t, b, len(messages))
		assert.Equal(t, byKey(messages), byKey(held(t, b)))
		queueOf := map[string]int32{}
		for _, r := range mqtest.Sent(t, b, topic) {
			if queue, ok := queueOf[r.OrderKey]; ok {
				require.Equal(t, queue, r.QueueID, "a key keeps to one queue")
			}
			queueOf[r.OrderKey] = r.QueueID
		}
	}
	assert.Equal(t, "k0", firstRecord(t, mirrored).Property("__SHARDINGKEY"))
}
