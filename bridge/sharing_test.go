package bridge_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/bridge"
	"github.com/mq/mq/mqtest"
	"github.com/mq/mq/remoting"
)

func totals(t *testing.T, stores ...*mq.Broker) (counts []int) {
	for _, b := range stores {
		counts = append(counts, total(t, b))
	}
	return counts
}

// share starts a bridge on each store, and waits until they have divided the
// topic's queues. It returns how many messages each store has got meanwhile.
func share(t *testing.T, cluster *mq.Broker, opts bridge.Options, stores ...*mq.Broker) (bridges []*running, had []int) {
	for _, b := range stores {
		bridges = append(bridges, start(t, b, opts))
	}
	// While queues change hands, a message may reach two machines.
	await(t, "each machine to get a part of a round", func() bool {
		before := totals(t, stores...)
		send(t, cluster, numbered("k", 0, 28)...)
		awaitIdle(t, cluster, opts.Group)
		had = totals(t, stores...)
		sum := 0
		for i := range stores {
			if had[i] == before[i] {
				return false
			}
			sum += had[i] - before[i]
		}
		return sum == 28
	})
	return bridges, had
}

func TestMachinesOfOneGroupDivideATopic(t *testing.T) {
	t.Parallel()
	cluster, servers := newCluster(t)
	a, b := mqtest.New(t), mqtest.New(t)
	opts := bridge.Options{NameServers: servers, Group: "workers", Mirror: topics}
	bridges, had := share(t, cluster, opts, a, b)
	require.NoError(t, bridges[1].stop())
	send(t, cluster, numbered("k", 0, 28)...)
	awaitIdle(t, cluster, "workers")
	assert.Equal(t, []int{had[0] + 28, had[1]}, totals(t, a, b))

	// The machine that returns gets nothing that the other has had.
	require.NoError(t, bridges[0].stop())
	start(t, b, opts)
	send(t, cluster, numbered("k", 0, 28)...)
	awaitIdle(t, cluster, "workers")
	assert.Equal(t, had[1]+28, total(t, b))
}

func TestWhatAMachineOfAGroupForwardsHasReachedThatGroup(t *testing.T) {
	t.Parallel()
	cluster, servers := newCluster(t)
	a, b, c, outsider := mqtest.New(t), mqtest.New(t), mqtest.New(t), mqtest.New(t)
	_, had := share(t, cluster, bridge.Options{NameServers: servers, Group: "w", Forward: topics, Mirror: topics}, a, b, c)
	for i := range 60 {
		send(t, a, text(fmt.Sprint(i)))
	}
	send(t, b, numbered("b", 0, 10)...)
	awaitIdle(t, a, "bridge-w")
	awaitIdle(t, b, "bridge-w")
	awaitIdle(t, cluster, "w")
	assert.Equal(t, []int{had[0] + 60, had[1] + 10, had[2]}, totals(t, a, b, c))

	start(t, outsider, bridge.Options{NameServers: servers, Group: "other", Mirror: topics})
	awaitTotal(t, outsider, len(firstCopies(t, cluster))) // A send that has timed out is there twice.
}

func TestTheCopiesOfARetriedSendReachAGroupOnce(t *testing.T) {
	t.Parallel()
	cluster, servers := newCluster(t)
	a, b, producer := mqtest.New(t), mqtest.New(t), mqtest.New(t)
	opts := bridge.Options{NameServers: servers, Group: "w", Mirror: topics}
	_, had := share(t, cluster, opts, a, b)
	inCluster := total(t, cluster)

	mqtest.FailRequests(t, cluster, mqtest.Requests{Kind: mqtest.Send, Times: 2}, remoting.Fault{LoseResponse: true})
	send(t, producer, text("job"))
	start(t, producer, bridge.Options{NameServers: servers, Group: "w", Forward: topics})
	awaitIdle(t, producer, "bridge-w")
	awaitIdle(t, cluster, "w")
	require.Equal(t, inCluster+3, total(t, cluster))
	assert.Equal(t, had[0]+had[1]+1, total(t, a)+total(t, b))
}

// A machine that is giving a queue up may confirm after the one that has taken it over.
func TestAnIdleMirrorMendsAnOffsetThatALateConfirmHasSetBack(t *testing.T) {
	t.Parallel()
	cluster, servers := newCluster(t, mq.Options{Queues: 1})
	b := mqtest.New(t)
	start(t, b, bridge.Options{NameServers: servers, Group: "w", Mirror: topics})
	send(t, cluster, numbered("k", 0, 7)...)
	awaitIdle(t, cluster, "w")
	require.NoError(t, cluster.Log().Commit("w", topic, 0, 2))
	awaitIdle(t, cluster, "w")
	assert.Equal(t, 7, total(t, b))
}
