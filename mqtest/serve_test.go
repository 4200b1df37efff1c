package mqtest_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/rocketmq/frame"
	"github.com/mq/mq/mqtest"
	"github.com/mq/mq/remoting"
)

func TestServeRefusesABubble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := mqtest.New(t)
		assert.Contains(t, failureOf(t, func(t testing.TB) { mqtest.Serve(t, b) }), "synctest bubble")
		assert.Contains(t, failureOf(t, func(t testing.TB) { mqtest.ServeShared(t, b, remoting.Options{}) }), "synctest bubble")
	})
}

func TestFailRequestsChooses(t *testing.T) {
	b := mqtest.New(t)
	c := dial(t, mqtest.Serve(t, b))
	mqtest.Seed(t, b, "orders")
	for which, want := range map[mqtest.Requests][]bool{
		{}:                                   {true, true, true},
		{Kind: mqtest.Send}:                  {true, true, false},
		{Topic: "orders"}:                    {true, false, true},
		{Group: "billing"}:                   {false, false, true},
		{Kind: mqtest.Send, Topic: "orders"}: {true, false, false},
		{Times: 2}:                           {true, true, false},
		{Topic: "other", Times: 1}:           {false, true, false},
	} {
		stop := mqtest.FailRequests(t, b, which, remoting.Fault{Code: 2})
		got := []bool{c.send("orders").Code == 2, c.send("other").Code == 2, c.pull("billing", 0, 0).Code == 2}
		assert.Equal(t, want, got, "%+v", which)
		stop()
	}
	assert.Contains(t, failureOf(t, func(t testing.TB) { mqtest.FailRequests(t, b, mqtest.Requests{Times: -1}, remoting.Fault{}) }), "negative")
}

func TestDelayedRequestHoldsUpNoOther(t *testing.T) {
	b := mqtest.New(t)
	c := dial(t, mqtest.Serve(t, b))
	release := make(chan struct{})
	mqtest.FailRequests(t, b, mqtest.Requests{Topic: "orders"}, remoting.Fault{Until: release})
	c.write(mqtest.Send, to("orders"))
	assert.Zero(t, c.send("other").Code)
	assert.Empty(t, sent(t, b))
	close(release)
	assert.Zero(t, c.read().Code)
	assert.Len(t, sent(t, b), 1)
}

func TestLostResponse(t *testing.T) {
	b := mqtest.New(t)
	c := dial(t, mqtest.Serve(t, b))
	mqtest.FailRequests(t, b, mqtest.Requests{}, remoting.Fault{LoseResponse: true, Disconnect: true})
	c.write(mqtest.Send, to("orders"))
	_, err := frame.Read(c.socket)
	assert.Error(t, err)
	assert.Len(t, sent(t, b), 1)
}

func TestServeWithKeepsTheCallersHooks(t *testing.T) {
	b := mqtest.New(t)
	var events atomic.Int32
	c := dial(t, mqtest.ServeWith(t, b, remoting.Options{
		Inject:  func(r remoting.Request) remoting.Fault { return remoting.Fault{Code: len(r.Topics[0]) % 2} },
		Observe: func(remoting.Event) { events.Add(1) },
	}))
	assert.EqualValues(t, 1, c.send("odd").Code)
	c.send("orders")
	c.pull("billing", 0, 0)
	assert.EqualValues(t, 2, events.Load())
}

func TestStopServing(t *testing.T) {
	b := mqtest.New(t)
	assert.Contains(t, failureOf(t, func(t testing.TB) { mqtest.StopServing(t, b) }), "not served")
	addr := mqtest.Serve(t, b)
	c := dial(t, addr)
	c.send("orders")
	mqtest.FailRequests(t, b, mqtest.Requests{Topic: "other"}, remoting.Fault{Code: 2})

	restart := mqtest.StopServing(t, b)
	_, err := frame.Read(c.socket)
	assert.Error(t, err)
	restart()
	restart()
	c = dial(t, addr)
	assert.Equal(t, "1", c.send("orders").Fields["queueOffset"])
	assert.EqualValues(t, 2, c.send("other").Code)
}

func TestServeSharedTakesTurns(t *testing.T) {
	addrs := make([]string, 8)
	var tests sync.WaitGroup
	for i := range addrs {
		tests.Go(func() {
			t.Run(fmt.Sprint(i), func(t *testing.T) {
				b := mqtest.New(t)
				addrs[i] = mqtest.ServeShared(t, b, remoting.Options{})
				dial(t, addrs[i]).send("orders")
				assert.Len(t, sent(t, b), 1)
				t.Run("inner", func(t *testing.T) {
					assert.Contains(t, failureOf(t, func(t testing.TB) { mqtest.ServeShared(t, b, remoting.Options{}) }), "wait forever")
				})
			})
		})
	}
	tests.Wait()
	for _, addr := range addrs[1:] {
		assert.Equal(t, addrs[0], addr)
	}
}

func TestDeliveriesOverTheWire(t *testing.T) {
	b := mqtest.New(t)
	c := dial(t, mqtest.Serve(t, b))
	first := c.send("orders", "UNIQ_KEY=A")
	c.send("orders")
	c.pull("billing", 0, 0)
	c.pull("billing", 0, 0)
	require.Zero(t, c.call(mqtest.SendBack, c.about(first, fields{"group": "billing", "delayLevel": "16"})).Code)
	c.pull("billing", 1, 1)
	assert.Equal(t, []string{"body 1 lapsed", "body 1 failed", "body 1 pending"}, story(t, b))
	c.pull("billing", 2, 2)
	assert.Equal(t, "body 1 acked", story(t, b)[2])

	failure := failureOf(t, func(t testing.TB) { mqtest.WaitIdle(t, b, "billing", 0) })
	assert.Contains(t, failure, "topic %RETRY%billing: 1 awaiting a retry\n\t\"body\" (orders, id A): attempt 1 failed")
}

func TestSentAwaitsTheEndOfATransaction(t *testing.T) {
	b := mqtest.New(t)
	c := dial(t, mqtest.Serve(t, b))
	mqtest.Seed(t, b, "orders")
	c.pull("billing", 0, 0)
	half := c.send("orders", "TRAN_MSG=true", "PGROUP=shop")
	mqtest.WaitIdle(t, b, "billing", time.Hour) // A producer that stays silent does not hold it.

	c.write(mqtest.EndTransaction, c.about(half, fields{"producerGroup": "shop", "commitOrRollback": "8"}))
	assert.Len(t, sent(t, b), 1)
}

func TestStrictTopics(t *testing.T) {
	b := mqtest.New(t)
	c := dial(t, mqtest.Serve(t, b))
	mqtest.StrictTopics(t, b, "orders")
	billing(t, b)
	mqtest.Seed(t, b, "seeded", "x")
	assert.Zero(t, c.send("orders").Code)
	assert.NoError(t, send(t, b, mq.Message{Topic: "orders", Body: []byte("x"), Delay: time.Hour}))
	assert.Empty(t, mqtest.Sent(t, b, "%DLQ%billing"))

	const reason = "there is no topic \"ordres\":\n\tgroups: billing\n\ttopics: orders (1 not due yet), seeded"
	assert.Contains(t, c.send("ordres").Remark, reason)
	err := send(t, b, mq.Message{Topic: "ordres", Body: []byte("x")})
	assert.True(t, errors.Is(err, mq.ErrNotFound), err)
	assert.Contains(t, failureOf(t, func(t testing.TB) { mqtest.Sent(t, b, "ordres") }), reason)
	assert.Contains(t, failureOf(t, func(t testing.TB) { mqtest.Waiting(t, b, "ordres") }), reason)
	assert.Contains(t, failureOf(t, func(t testing.TB) { mqtest.WaitSent(t, b, "ordres", 1, time.Hour) }), reason)
	assert.Contains(t, failureOf(t, func(t testing.TB) { mqtest.Sent(t, b, "%DLQ%biling") }), `no consumer has joined group "biling"`)
}

func TestStrictTopicsComeBeforeFaults(t *testing.T) {
	b := mqtest.New(t)
	c := dial(t, mqtest.Serve(t, b))
	mqtest.FailRequests(t, b, mqtest.Requests{Kind: mqtest.Send, Times: 1}, remoting.Fault{Code: 10})
	mqtest.StrictTopics(t, b, "orders")
	assert.EqualValues(t, 17, c.send("ordres").Code)
	assert.EqualValues(t, 10, c.send("orders").Code)
}

func TestFailRequestsRefusesARuleThatCannotApply(t *testing.T) {
	b := mqtest.New(t)
	failure := func(kind mqtest.Kind, fault remoting.Fault) string {
		return failureOf(t, func(t testing.TB) { mqtest.FailRequests(t, b, mqtest.Requests{Kind: kind}, fault) })
	}
	assert.Contains(t, failure(320, remoting.Fault{Code: 2}), "use Kind 10")
	assert.Contains(t, failure(361, remoting.Fault{Code: 2}), "use Kind 11")
	assert.Contains(t, failure(39, remoting.Fault{Code: 2}), "the server sends")
	assert.Contains(t, failure(mqtest.Send, remoting.Fault{Remark: "busy"}), "nothing goes wrong")
}

func TestEachBroadcastingClientHasItsOwnDelivery(t *testing.T) {
	b := mqtest.New(t)
	addr := mqtest.Serve(t, b)
	dial(t, addr).send("orders")
	for _, id := range []string{"a", "b"} {
		c := dial(t, addr)
		c.writeBody(mqtest.Heartbeat, nil, `{"clientID":"`+id+`","consumerDataSet":[{"groupName":"billing","messageModel":"BROADCASTING"}]}`)
		require.Zero(t, c.read().Code)
		require.Zero(t, c.pull("billing", 0, -1).Code)
	}
	assert.Equal(t, []string{"body 1 pending", "body 1 pending"}, story(t, b))
}

func TestFailingWaitsNameDifferentFilters(t *testing.T) {
	b := mqtest.New(t)
	mqtest.Seed(t, b, "orders", "order 1")
	addr := mqtest.Serve(t, b)
	for _, tag := range []string{"paid", "refunded"} {
		c := dial(t, addr)
		c.writeBody(mqtest.Heartbeat, nil, fmt.Sprintf(
			`{"clientID":"c-%s","consumerDataSet":[{"groupName":"billing","subscriptionDataSet":[{"topic":"orders","subString":%[1]q}]}]}`, tag))
		require.Zero(t, c.read().Code)
	}
	for _, wait := range []func(testing.TB){
		func(t testing.TB) { mqtest.WaitIdle(t, b, "billing", 0) },
		func(t testing.TB) { mqtest.WaitDeliveries(t, b, "billing", 1, 0) },
		func(t testing.TB) { mqtest.WaitSent(t, b, "invoices", 1, 0) },
	} {
		assert.Contains(t, failureOf(t, wait), `different filters: on topic "orders", "c-refunded" has "refunded" and "c-paid" has "paid"`)
	}
}

func TestServeHasItsOwnCertificate(t *testing.T) {
	for _, required := range []bool{false, true} {
		b := mqtest.New(t)
		addr := mqtest.ServeWith(t, b, remoting.Options{RequireTLS: required})
		mqtest.StopServing(t, b)()
		socket, err := tls.Dial("tcp", addr, mqtest.ClientTLS(t))
		require.NoError(t, err)
		assert.Zero(t, (&client{t, socket}).send("orders").Code)
		require.NoError(t, socket.Close())
		assert.Equal(t, required, dial(t, addr).send("orders").Code != 0)
	}
}
