//go:build !race

package interop

import (
	"testing"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq/mqtest"
)

// docs/rocketmq.md quotes this test.
//
//nolint:errcheck // Shutdown only frees the instance name.
func TestAnOrderIsSent(t *testing.T) {
	b := mqtest.New(t)
	nameServer := primitive.NewPassthroughResolver([]string{mqtest.Serve(t, b)})

	p, err := rocketmq.NewProducer(producer.WithNsResolver(nameServer), producer.WithInstanceName(t.Name()))
	require.NoError(t, err)
	require.NoError(t, p.Start())
	defer p.Shutdown()
	_, err = p.SendSync(t.Context(), primitive.NewMessage("orders", []byte("order 1")))
	require.NoError(t, err)

	require.Len(t, mqtest.Sent(t, b, "orders"), 1)
}
