package bridge_test

import (
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/bridge"
	"github.com/mq/mq/mqtest"
)

func TestMirrorWaitsForTheClusterAndItsTopics(t *testing.T) {
	t.Parallel()
	cluster, local := withTopic(t, mqtest.New(t)), mqtest.New(t)
	away := serveAt(t, cluster, "")
	require.NoError(t, away.Close())
	send(t, cluster, numbered("k", 0, 100)...)
	r := start(t, local, bridge.Options{NameServers: []string{away.Addr()}, Group: "a", Mirror: []string{topic, "late"}})
	r.awaitLog(t, heldUp, 2)
	serveAt(t, cluster, away.Addr())
	awaitTotal(t, local, 100)

	send(t, cluster, mq.Message{Topic: "late", Body: []byte("at last")})
	await(t, "the late topic", func() bool { return len(mqtest.Sent(t, local, "late")) == 1 })
	awaitIdle(t, cluster, "a")
	assert.Equal(t, byKey(numbered("k", 0, 100)), byKey(held(t, local)))
}

func TestMirrorKnowsItsPlaceBeyondTheDedupWindow(t *testing.T) {
	t.Parallel()
	cluster, local, addr := mqtest.New(t), mqtest.New(t, mq.Options{DedupWindow: 1}), ""
	mirror := func(from, to int) {
		send(t, cluster, numbered("k", from, to)...)
		server := serveAt(t, cluster, addr)
		addr = server.Addr()
		r := start(t, local, bridge.Options{NameServers: []string{addr}, Group: "a", Mirror: topics})
		awaitIdle(t, cluster, "a")
		require.NoError(t, r.stop())
		require.NoError(t, server.Close()) // After this, no confirmation is still on its way.
		require.Equal(t, byKey(numbered("k", 0, to)), byKey(held(t, local)))
	}
	mirror(0, 100)
	require.NoError(t, cluster.DeleteGroup(t.Context(), "a")) // It is as if no confirmation had arrived.
	mirror(100, 110)
	require.NoError(t, cluster.DeleteTopic(t.Context(), topic)) // This makes the cluster use offsets again.
	mirror(110, 120)
}

func TestMirrorStartsAtTheOldestThatIsLeft(t *testing.T) {
	t.Parallel()
	cluster, servers := newCluster(t)
	require.NoError(t, cluster.CreateTopic(t.Context(), topic, mq.TopicOptions{MaxAge: time.Millisecond}))
	send(t, cluster, numbered("k", 0, 20)...)
	await(t, "expiry", func() bool { return len(held(t, cluster)) == 0 })
	require.NoError(t, cluster.CreateTopic(t.Context(), topic, mq.TopicOptions{MaxAge: -1}))
	send(t, cluster, numbered("k", 20, 40)...)
	local := mqtest.New(t)
	start(t, local, bridge.Options{NameServers: servers, Group: "a", Mirror: topics})
	awaitIdle(t, cluster, "a")
	assert.Equal(t, byKey(numbered("k", 20, 40)), byKey(held(t, local)))
}

func TestMirrorWaitsForRoomAndConfirmsNothingMeanwhile(t *testing.T) {
	t.Parallel()
	const n = 400
	cluster, servers := newCluster(t)
	messages := numbered("k", 0, n)
	for i := range messages {
		messages[i].Body = append(messages[i].Body, noise(3000)...)
	}
	send(t, cluster, messages...)
	local := mqtest.New(t, mq.Options{MaxBytes: 1 << 20, Retention: -1})
	c, err := local.NewConsumer(mq.ConsumerOptions{Group: "app", Topic: topic})
	require.NoError(t, err)
	opts := bridge.Options{NameServers: servers, Group: "a", Mirror: topics}
	r := start(t, local, opts)
	r.awaitLog(t, "mq: full", 1)
	require.NoError(t, r.stop()) // Stopping confirms all that may be confirmed.
	assert.Less(t, total(t, local), n)
	assert.GreaterOrEqual(t, backlog(t, cluster, "a"), n-total(t, local))

	start(t, local, opts).awaitLog(t, "mq: full", 1)
	var got []mq.Message
	for range n {
		d, err := c.Receive(t.Context())
		require.NoError(t, err)
		require.NoError(t, d.Ack())
		got = append(got, d.Message)
	}
	assert.True(t, assert.ObjectsAreEqual(byKey(messages), byKey(got)))
}

func TestMirrorStopsAtAMessageThatTheStoreRefuses(t *testing.T) {
	t.Parallel()
	cluster, servers := newCluster(t)
	messages := []mq.Message{text("before"), {Topic: topic, Body: noise(1001)}, text("after")}
	for i := range messages {
		messages[i].OrderKey = "k"
	}
	send(t, cluster, messages...)
	path, opts := filepath.Join(t.TempDir(), "local.db"), bridge.Options{NameServers: servers, Group: "a", Mirror: topics}
	small := open(t, path, mq.Options{MaxMessageSize: 1000})
	err := start(t, small, opts).result()
	assert.ErrorIs(t, err, mq.ErrTooLarge)
	assert.ErrorContains(t, err, mqtest.Sent(t, cluster, topic)[1].ID)
	assert.Equal(t, messages[:1], held(t, small))
	require.NoError(t, small.Close())

	larger := open(t, path, mq.Options{})
	start(t, larger, opts)
	awaitIdle(t, cluster, "a")
	assert.Equal(t, messages, held(t, larger))
}

func TestMirrorSetsAsideAMessageWithMorePropertiesThanTheStoreHolds(t *testing.T) {
	t.Parallel()
	const bodyLimit = 64 << 10
	for _, size := range []int{32_004, math.MaxInt16} {
		broker, local := new(javaBroker).start(t), mqtest.New(t, mq.Options{MaxMessageSize: bodyLimit})
		big := entry(string(noise(bodyLimit)), "UNIQ_KEY", "A")
		value := strings.Repeat("x", size-len(big.Properties)-len("big..")) // Each dot is a separator.
		big.SetProperty("big", value)
		require.Len(t, big.Properties, size)
		broker.locked(func() { broker.records = encoded(t, entry("before"), big, entry("after")) })
		r := start(t, local, broker.options())
		broker.awaitOffset(t, "3")
		assert.Equal(t, "before after", bodiesIn(t, local))
		assert.Contains(t, r.logged(), "dead-lettered")

		redriven, err := local.Redrive(t.Context(), "bridge-a", nil)
		require.ErrorContains(t, err, "no topic to go back to")
		assert.Zero(t, redriven)
		letters := deadLetters(t, local, "bridge-a")
		require.Len(t, letters, 2)
		assert.Equal(t, []string{"A", "body", "A", "properties"}, []string{letters[0].ID, letters[0].Tag, letters[1].ID, letters[1].Tag})
		assert.Contains(t, letters[0].LastError, `topic "orders" (broker "b", queue 0, offset 1)`)
		whole, err := mq.RawRecord{Body: letters[0].Body, Properties: string(letters[1].Body)}.Decode()
		require.NoError(t, err)
		assert.Equal(t, big.Body, whole.Body)
		assert.Equal(t, map[string]string{"big": value}, whole.Properties)
	}
}

func TestALongIDLeavesRoomToSayWhereADeadLetterCameFrom(t *testing.T) {
	t.Parallel()
	broker, local := new(javaBroker).start(t), mqtest.New(t)
	broker.locked(func() { broker.records = encoded(t, entry("body", "UNIQ_KEY", strings.Repeat("i", 32_000))) })
	start(t, local, broker.options())
	broker.awaitOffset(t, "1")
	assert.Contains(t, deadLetters(t, local, "bridge-a")[0].LastError, `topic "orders" (broker "b", queue 0, offset 0)`)
}

func TestMirrorTakesOverAGroupsRetries(t *testing.T) {
	t.Parallel()
	cluster, servers := newCluster(t)
	send(t, cluster, text("failed once"))
	failed, log := mqtest.Sent(t, cluster, topic)[0], cluster.Log()
	require.NoError(t, log.Commit("a", topic, failed.QueueID, failed.QueueOffset+1))
	require.NoError(t, log.SendBack(t.Context(), "a", failed.CommitLogOffset, 0))
	local := mqtest.New(t)
	start(t, local, bridge.Options{NameServers: servers, Group: "a", Mirror: topics})
	awaitTotal(t, local, 1)
	assert.Equal(t, byID(t, cluster), byID(t, local))
}

// fillQueues puts count copies of a body, compressed as a producer does, into each of a topic's queues.
func fillQueues(t *testing.T, cluster *mq.Broker, queues, count int, body []byte) {
	require.NoError(t, cluster.CreateTopic(t.Context(), topic, mq.TopicOptions{Queues: queues}))
	send(t, cluster, mq.Message{Topic: topic, Body: body})
	e := mq.Entry{RawRecord: firstRecord(t, cluster)}
	for queue := range queues {
		e.QueueID = int32(queue)
		appendAll(t, cluster, slices.Repeat([]mq.Entry{e}, count)...)
	}
}

func TestMirrorTakesTurnsWhenItsQueuesHaveMoreThanItMayHold(t *testing.T) {
	t.Parallel()
	const queues, count = 12, 2
	cluster, servers := newCluster(t)
	fillQueues(t, cluster, queues, count, noise(3<<20))
	local := mqtest.New(t)
	start(t, local, bridge.Options{NameServers: servers, Group: "a", Mirror: topics})
	awaitIdle(t, cluster, "a")
	assert.Equal(t, queues*count+1, total(t, local))
}

func TestMirrorPassesOverANameServerThatIsAway(t *testing.T) {
	t.Parallel()
	cluster, servers := newCluster(t)
	away := newGate(t, cluster)
	away.state.Store(hangingUp)
	send(t, cluster, text("hello"))
	local := mqtest.New(t)
	start(t, local, bridge.Options{NameServers: []string{away.addr, servers[0]}, Group: "a", Mirror: topics})
	awaitTotal(t, local, 1)
}

func TestMirrorDrainsAServedStoreThatIsFull(t *testing.T) {
	t.Parallel()
	cluster, servers := newCluster(t, mq.Options{MaxBytes: 1 << 20, Retention: -1})
	require.NoError(t, cluster.Log().Commit("a", topic, 0, -1))
	p, err := cluster.NewProducer(mq.ProducerOptions{})
	require.NoError(t, err)
	for _, size := range []int{3000, 1} {
		for err = nil; err == nil; {
			_, err = p.Send(t.Context(), mq.Message{Topic: topic, Body: noise(size)})
		}
		require.ErrorIs(t, err, mq.ErrFull)
	}
	local := mqtest.New(t)
	start(t, local, bridge.Options{NameServers: servers, Group: "a", Mirror: topics})
	awaitIdle(t, cluster, "a")
	assert.Equal(t, total(t, cluster), total(t, local))
}
