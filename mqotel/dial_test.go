package mqotel_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqhttp"
	"github.com/mq/mq/mqotel"
	"github.com/mq/mq/mqtest"
)

func TestAConnToAnotherProcessHasAllButTheGauges(t *testing.T) {
	const token = "the-token-of-this-test"
	server := httptest.NewServer(mqhttp.Handler(mqtest.New(t), mqhttp.Options{Token: token, AllowChanges: true}))
	defer server.Close()
	conn := must(mqhttp.Dial(t.Context(), server.URL, mqhttp.DialOptions{Token: token, Logger: slog.New(slog.DiscardHandler)}))
	defer conn.Close()
	r := newRig(t, conn, mqotel.Options{})

	must(r.producer().Send(t.Context(), order()))
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	require.NoError(t, r.consumer(mq.ConsumerOptions{}).Consume(ctx, func(_ context.Context, d *mq.Delivery) error {
		if d.Attempt == 1 {
			return mq.RetryAfter(0, errors.ErrUnsupported)
		}
		stop()
		return nil
	}))

	spans := r.exporter.GetSpans()
	require.Len(t, spans, 3)
	requireChild(t, spans[0].SpanContext, spans[1])
	requireChild(t, spans[0].SpanContext, spans[2])
	assert.Equal(t, "unsupported", textOf(spans[1].Attributes)["error.type"])
	metrics := r.metrics()
	assert.Subset(t, metrics, map[string]float64{
		"messaging.client.sent.messages orders send send mq":                   1,
		"messaging.client.consumed.messages billing orders process process mq": 2,
	})
	assert.NotContains(t, metrics, "mq.store.size")
	assert.NoError(t, r.tel.Close())
}
