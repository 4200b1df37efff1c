//go:build !race

package interop

import (
	"testing"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq/mqtest"
	"github.com/mq/mq/remoting"
)

// docs/testing.md quotes this test.
func TestAProducerRetriesARefusedSend(t *testing.T) {
	b := mqtest.New(t)
	mqtest.Seed(t, b, "orders")
	addr := mqtest.Serve(t, b)

	p, err := rocketmq.NewProducer(
		producer.WithNsResolver(primitive.NewPassthroughResolver([]string{addr})),
		producer.WithInstanceName(t.Name()),
		producer.WithSendMsgTimeout(patience),
	)
	require.NoError(t, err)
	require.NoError(t, p.Start())
	defer p.Shutdown() //nolint:errcheck // This frees the instance name for the next run.

	which := mqtest.Requests{Kind: mqtest.Send, Topic: "orders", Times: 1}
	mqtest.FailRequests(t, b, which, remoting.Fault{Code: 14})

	_, err = p.SendSync(t.Context(), primitive.NewMessage("orders", []byte("tea")))
	require.NoError(t, err)
	require.Len(t, mqtest.Sent(t, b, "orders"), 1)
}
