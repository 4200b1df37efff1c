package bridge_test

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/bridge"
	"github.com/mq/mq/mqtest"
	"github.com/mq/mq/remoting"
)

func TestForwardAcksOnlyWhatTheClusterConfirms(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]gateState{"hangs up": hangingUp, "loses answers": silent} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster, local := withTopic(t, mqtest.New(t)), mqtest.New(t)
			g := newGate(t, cluster)
			r := start(t, local, bridge.Options{NameServers: []string{g.addr}, Group: "a", Forward: topics})
			send(t, local, numbered("k", 0, 50)...)
			awaitIdle(t, local, "bridge-a")

			g.state.Store(fault)
			send(t, local, numbered("k", 50, 200)...)
			r.awaitLog(t, heldUp, 1)
			assert.Equal(t, 150, backlog(t, local, "bridge-a"))

			g.state.Store(passing)
			awaitIdle(t, local, "bridge-a")
			assert.Equal(t, byKey(numbered("k", 0, 200)), byKey(firstCopies(t, cluster)))
			assert.Empty(t, deadLetters(t, local, "bridge-a"))
			assert.Contains(t, r.logged(), movingAgain)

			// The retries left repeats in the cluster, which a mirror drops.
			if fault != hangingUp { // A hang-up may come before any send arrives.
				require.Greater(t, total(t, cluster), 200)
			}
			other := mqtest.New(t)
			start(t, other, bridge.Options{NameServers: []string{g.addr}, Group: "b", Mirror: topics})
			awaitIdle(t, cluster, "b")
			assert.Equal(t, byKey(numbered("k", 0, 200)), byKey(held(t, other)))
		})
	}
}

func TestForwardTakesAMessageThatIsNotFlushedOrReplicatedAsStored(t *testing.T) {
	t.Parallel()
	for _, code := range []int{10, 11, 12} {
		cluster, servers := newCluster(t)
		local := mqtest.New(t)
		mqtest.FailRequests(t, cluster, mqtest.Requests{Kind: mqtest.Send}, remoting.Fault{Code: code})
		send(t, local, numbered("k", 0, 30)...)
		r := start(t, local, bridge.Options{NameServers: servers, Group: "a", Forward: topics})
		awaitIdle(t, local, "bridge-a")
		assert.Equal(t, byKey(numbered("k", 0, 30)), byKey(held(t, cluster)))
		assert.Equal(t, 1, strings.Count(r.logged(), "level=WARN"))
		assert.Contains(t, r.logged(), fmt.Sprintf("(code %d)", code))
	}
}

func TestForwardNeverRunsOutOfAttempts(t *testing.T) {
	t.Parallel()
	cluster, servers := newCluster(t)
	local := mqtest.New(t)
	var tries atomic.Int32
	mqtest.FailSends(t, cluster, func(r mq.Record) error {
		if string(r.Body) == "0" && tries.Add(1) <= 40 { // A consumer gives up after 17 by default.
			return errors.New("the disk is busy")
		}
		return nil
	})
	send(t, local, numbered("k", 0, 8)...)
	start(t, local, bridge.Options{NameServers: servers, Group: "a", Forward: topics})
	// Other messages get through meanwhile, which keeps the pauses short.
	await(t, "the last refusal", func() bool {
		send(t, local, text("other"))
		return tries.Load() > 40
	})
	awaitIdle(t, local, "bridge-a")
	assert.Equal(t, []string{"0", "7"}, byKey(held(t, cluster))["k0"])
	assert.Empty(t, deadLetters(t, local, "bridge-a"))
}

func TestForwardDeadLettersWhatCanNeverCross(t *testing.T) {
	t.Parallel()
	cluster, servers := newCluster(t, mq.Options{MaxMessageSize: 1000})
	local := mqtest.New(t, mq.Options{MaxMessageSize: 32 << 20})
	send(t, local,
		mq.Message{Topic: topic, OrderKey: "k", Body: []byte("before")},
		mq.Message{Topic: topic, OrderKey: "k", Body: noise(1001)},
		mq.Message{Topic: topic, OrderKey: "k", Body: noise(16 << 20)},
		mq.Message{Topic: topic, OrderKey: "k", Body: []byte("latin-1"), Tag: "z\xfcrich"},
		mq.Message{Topic: topic, OrderKey: "k", Body: []byte("after")},
	)
	r := start(t, local, bridge.Options{NameServers: servers, Group: "a", Forward: topics})
	awaitIdle(t, local, "bridge-a")

	assert.Equal(t, map[string][]string{"k": {"before", "after"}}, byKey(held(t, cluster)))
	letters := deadLetters(t, local, "bridge-a")
	require.Len(t, letters, 3)
	for i, cause := range []string{"1001 bytes", "protocol carries 16515072", "not UTF-8"} {
		assert.Contains(t, letters[i].LastError, cause)
		assert.Contains(t, r.logged(), letters[i].ID)
	}

	roomier, servers := newCluster(t)
	require.NoError(t, r.stop())
	start(t, local, bridge.Options{NameServers: servers, Group: "a", Forward: topics})
	_, err := local.Redrive(t.Context(), "bridge-a", func(l mq.DeadLetter) bool { return l.ID == letters[0].ID })
	require.NoError(t, err)
	awaitTotal(t, roomier, 1)
	assert.Equal(t, map[string]mq.Message{letters[0].ID: letters[0].Message}, byID(t, roomier))
}

func TestForwardDoesNotCompressABodyOverTheClustersLimit(t *testing.T) {
	t.Parallel()
	const limit = 64 << 10
	cluster, servers := newCluster(t, mq.Options{MaxMessageSize: limit})
	local, body := mqtest.New(t), noise(limit)
	send(t, local, mq.Message{Topic: topic, Body: body})
	start(t, local, bridge.Options{NameServers: servers, Group: "a", Forward: topics})
	awaitIdle(t, local, "bridge-a")
	require.Zero(t, len(deadLetters(t, local, "bridge-a")))
	assert.Equal(t, body, held(t, cluster)[0].Body)
}

func TestForwardDrainsAFullStore(t *testing.T) {
	t.Parallel()
	cluster, servers := newCluster(t)
	local := mqtest.New(t, mq.Options{MaxBytes: 256 << 10})
	p, err := local.NewProducer(mq.ProducerOptions{})
	require.NoError(t, err)
	n := 0
	for _, size := range []int{2000, 1} {
		for _, err = p.Send(t.Context(), mq.Message{Topic: topic, Body: noise(size)}); err == nil; n++ {
			_, err = p.Send(t.Context(), mq.Message{Topic: topic, Body: noise(size)})
		}
		require.ErrorIs(t, err, mq.ErrFull)
	}
	start(t, local, bridge.Options{NameServers: servers, Group: "a", Forward: topics})
	awaitTotal(t, cluster, n)
	await(t, "room for the bridge's own name", func() bool {
		return local.View(t.Context(), func(tx *mq.Tx) error { _, err := tx.Get("mq/bridge/a"); return err }) == nil
	})
}

func TestStopWhileTheClusterIsSilent(t *testing.T) {
	t.Parallel()
	cluster, local := withTopic(t, mqtest.New(t)), mqtest.New(t)
	g := newGate(t, cluster)
	g.state.Store(silent)
	send(t, local, numbered("k", 0, 100)...)
	opts := bridge.Options{NameServers: []string{g.addr}, Group: "a", Forward: topics, Mirror: topics}
	r := start(t, local, opts)
	await(t, "the forwarder", func() bool { return backlog(t, local, "bridge-a") > 0 })
	require.NoError(t, r.stop())
	assert.Equal(t, 100, backlog(t, local, "bridge-a"))
	assert.Zero(t, stats(t, local).Groups[0].InFlight)
}
