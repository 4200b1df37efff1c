package bridge_test

import (
	"context"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/bridge"
	"github.com/mq/mq/mqjob"
	"github.com/mq/mq/mqtest"
)

func TestTypedJobsRunOnAClusterWithoutTheirResults(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	conn := must(bridge.Dial(ctx, bridge.DialOptions{NameServers: []string{mqtest.Serve(t, mqtest.New(t))}}))
	defer conn.Close()
	double, unknown := mqjob.Kind[int, int]{Name: "double", Topic: "jobs"}, mqjob.Kind[int, int]{Name: "unknown", Topic: "jobs"}
	p := must(conn.NewProducer(mq.ProducerOptions{}))
	must(double.Send(ctx, p, 4, mq.Message{}))
	must(unknown.Send(ctx, p, 5, mq.Message{}))

	outcomes := map[string]mq.Outcome{}
	c := must(conn.NewConsumer(mq.ConsumerOptions{Group: "workers", Topic: "jobs", MaxAttempts: 1, Hooks: []mq.DeliveryHook{{
		After: func(_ context.Context, d *mq.Delivery, outcome mq.Outcome, _ error) {
			outcomes[d.Tag] = outcome
			if len(outcomes) == 2 {
				stop()
			}
		},
	}}}))
	route := double.Handle(func(_ context.Context, _ *mq.Delivery, n int) (int, error) { return 2 * n, nil })
	require.NoError(t, c.Consume(ctx, must(mqjob.NewHandler(slog.New(slog.DiscardHandler), route))))
	assert.Equal(t, map[string]mq.Outcome{"double": mq.OutcomeAcked, "unknown": mq.OutcomeSnoozed}, outcomes)
}
