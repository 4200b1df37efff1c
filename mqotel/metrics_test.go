package mqotel_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/mq/mq"
	"github.com/mq/mq/mqotel"
	"github.com/mq/mq/mqtest"
)

func TestMessagingMetrics(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		p, c := r.producer(), r.consumer(mq.ConsumerOptions{})
		must(p.SendBatch(t.Context(), []mq.Message{order(), order()}))
		require.NoError(t, r.b.Update(t.Context(), func(tx *mq.Tx) error {
			defer time.Sleep(time.Second)
			return p.SendTx(tx, order())
		}))
		_, err := p.Send(t.Context(), mq.Message{Topic: "orders", Body: make([]byte, 5<<20)})
		require.ErrorIs(t, err, mq.ErrTooLarge)

		batch := must(c.ReceiveBatch(t.Context(), 3))
		time.Sleep(2 * time.Second)
		require.NoError(t, errors.Join(batch[0].Ack(), batch[1].Ack(), batch[2].Nack(context.DeadlineExceeded)))
		assert.Subset(t, r.metrics(), map[string]float64{
			"messaging.client.sent.messages orders send send mq":                          3,
			"messaging.client.sent.messages too_large orders send send mq":                1,
			"messaging.client.operation.duration orders send send mq":                     1,
			"messaging.client.consumed.messages billing orders process process mq":        3,
			"messaging.process.duration billing orders process process mq acked":          4,
			"messaging.process.duration timeout billing orders process process mq failed": 2,
		})
	})
}

func TestConcurrentSendsToSeveralTopics(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		p, topics := r.producer(), []string{"a", "b", "c"}
		var senders sync.WaitGroup
		for _, topic := range topics {
			senders.Go(func() {
				for range 100 {
					assert.NoError(t, p.SendOneway(t.Context(), mq.Message{Topic: topic, Body: []byte("x")}))
				}
			})
		}
		senders.Wait()
		c := r.consumer(mq.ConsumerOptions{Topics: topics})
		for range 300 {
			require.NoError(t, must(c.Receive(t.Context())).Ack())
		}
		for _, topic := range topics {
			r.spans("send "+topic, 100)
			r.spans("process "+topic, 100)
			assert.Subset(t, r.metrics(), map[string]float64{
				"messaging.client.sent.messages " + topic + " send send mq":                   100,
				"messaging.client.consumed.messages billing " + topic + " process process mq": 100,
			})
		}
	})
}

func TestGauges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, mqtest.New(t, mq.Options{MaxBytes: 8 << 20}), mqotel.Options{})
		require.NoError(t, r.b.CreateTopic(t.Context(), "prices", mq.TopicOptions{MaxAge: time.Minute}))
		p := r.producer()
		c := r.consumer(mq.ConsumerOptions{Topics: []string{"orders", "prices"}, Backoff: []time.Duration{time.Hour}, AckTimeout: time.Hour})
		for range 10 {
			must(p.Send(t.Context(), order()))
		}
		batch := must(c.ReceiveBatch(t.Context(), 7))
		require.NoError(t, errors.Join(batch[0].Ack(), batch[1].Nack(mq.Permanent(nil)), batch[2].Nack(nil), batch[3].Nack(nil)))
		mqtest.Seed(t, r.b, "prices", "1", "2", "3", "4")
		must(p.Send(t.Context(), mq.Message{Topic: "orders", Body: []byte("later"), Delay: time.Hour}))
		_, err := p.SendInTransaction(t.Context(), order(), func(context.Context, mq.Record) (bool, error) { return false, errors.New("unknown") })
		require.Error(t, err)
		for range 2 {
			must(p.Send(t.Context(), mq.Message{Topic: "orders", Body: []byte("brief"), ExpireAt: time.Now().Add(time.Minute)}))
		}
		require.NoError(t, r.b.Pause(t.Context(), "billing"))
		time.Sleep(10 * time.Minute)
		synctest.Wait()

		stats, points := must(r.b.Stats(t.Context())), r.metrics()
		assert.Subset(t, points, map[string]float64{
			"mq.group.backlog billing orders":    8,
			"mq.group.in_flight billing orders":  3,
			"mq.group.retrying billing orders":   2,
			"mq.group.consumers billing orders":  1,
			"mq.group.oldest_age billing orders": 600,
			"mq.group.dropped billing orders":    0,
			"mq.group.dropped billing prices":    4,
			"mq.group.expired billing orders":    2,
			"mq.topic.expired orders":            2,
			"mq.group.paused billing orders":     1,
			"mq.store.failed":                    0,
			"mq.group.acked billing orders":      1,
			"mq.group.failed billing orders":     3,
			"mq.group.dead_letters billing":      1,
			"mq.topic.messages orders":           10,
			"mq.topic.delayed orders":            1,
			"mq.topic.dropped prices":            4,
			"mq.store.open_transactions":         1,
			"mq.store.damaged":                   0,
			"mq.store.oneway_lost":               0,
			"mq.store.limit":                     8 << 20,
			"mq.store.size":                      float64(stats.FileBytes),
			"mq.store.usage unconsumed":          float64(stats.Room.Unconsumed),
		})
		var concerns []string
		for name := range points {
			if strings.HasPrefix(name, "mq.concerns ") {
				concerns = append(concerns, name)
			}
		}
		assert.ElementsMatch(t, []string{"mq.concerns billing paused false", "mq.concerns orders halves false", "mq.concerns billing dead false"}, concerns)
		var usage float64
		for name, value := range points {
			if strings.HasPrefix(name, "mq.store.usage ") {
				usage += value
			}
		}
		assert.EqualValues(t, stats.UsedBytes+stats.Room.Reserved, usage)

		require.NoError(t, c.Close())
		require.NoError(t, r.b.DeleteGroup(t.Context(), "billing"))
		assert.NotContains(t, r.metrics(), "mq.group.backlog billing orders")
	})
}

func TestGaugesEndWithTheTelemetryOrTheBroker(t *testing.T) {
	for _, end := range []func(*rig) error{func(r *rig) error { return r.tel.Close() }, func(r *rig) error { return r.b.Close() }} {
		inBubble(t, func(t *testing.T, r *rig) {
			assert.Contains(t, r.metrics(), "mq.store.size")
			assert.NotContains(t, r.metrics(), "mq.store.limit", "there is no quota")
			require.NoError(t, errors.Join(end(r), end(r)))
			assert.Empty(t, r.metrics())
		})
	}
}

func TestAFailedStoreIsReported(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("an open file cannot be deleted")
	}
	path := filepath.Join(t.TempDir(), "queue.db")
	r := newRig(t, must(mq.Open(path, mq.Options{Logger: slog.New(slog.DiscardHandler)})), mqotel.Options{})
	defer r.b.Close()
	require.NoError(t, os.Remove(path))
	_, err := r.producer().Send(t.Context(), order())
	require.ErrorIs(t, err, mq.ErrFailed)
	assert.Subset(t, r.metrics(), map[string]float64{"mq.store.failed": 1, "messaging.client.sent.messages failed orders send send mq": 1})
}

func TestAStoreThatDamageHasStoppedIsReported(t *testing.T) {
	path := filepath.Join(t.TempDir(), "queue.db")
	r := newRig(t, must(mq.Open(path, mq.Options{Logger: slog.New(slog.DiscardHandler)})), mqotel.Options{})
	defer r.b.Close()
	if err := os.Truncate(path, 8192); err != nil {
		t.Skip("this system cuts no mapped file:", err)
	}
	_, err := r.producer().Send(t.Context(), order())
	require.Error(t, err)
	assert.Subset(t, r.metrics(), map[string]float64{"mq.store.failed": 1, "mq.concerns failed true": 1})
}

// The alerts in docs/otel.md depend on these names.
func TestPrometheusScrape(t *testing.T) {
	registry := prometheus.NewRegistry()
	exporter := must(otelprometheus.New(otelprometheus.WithRegisterer(registry)))
	server := httptest.NewServer(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	defer server.Close()
	r := newRig(t, mqtest.New(t, mq.Options{MaxBytes: 1 << 20}), mqotel.Options{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))})

	p := r.producer()
	must(p.SendBatch(t.Context(), []mq.Message{order(), order(), order()}))
	require.NoError(t, must(r.consumer(mq.ConsumerOptions{}).Receive(t.Context())).Nack(mq.Permanent(nil)))
	require.NoError(t, r.b.Flush(t.Context()))
	_, err := p.Send(t.Context(), mq.Message{Topic: "bad\xff\n\"", Body: []byte("x")})
	require.ErrorIs(t, err, mq.ErrInvalid)

	response := must(server.Client().Get(server.URL))
	defer response.Body.Close()
	require.Equal(t, http.StatusOK, response.StatusCode)
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families := must(parser.TextToMetricFamilies(response.Body))
	value := func(name, label, text string) float64 {
		for _, m := range families[name].GetMetric() {
			for _, pair := range m.GetLabel() {
				if label == "" || pair.GetName() == label && pair.GetValue() == text {
					return m.GetGauge().GetValue() + m.GetCounter().GetValue() + float64(m.GetHistogram().GetSampleCount())
				}
			}
		}
		require.Failf(t, "a series is missing", "%s{%s=%q}", name, label, text)
		return 0
	}
	const topic, group = "messaging_destination_name", "messaging_consumer_group_name"
	assert.EqualValues(t, 3, value("messaging_client_sent_messages_total", topic, "orders"))
	assert.EqualValues(t, 1, value("messaging_client_sent_messages_total", "error_type", "invalid"))
	assert.EqualValues(t, 3, value("messaging_client_operation_duration_seconds", topic, "orders"))
	assert.EqualValues(t, 1, value("messaging_client_consumed_messages_total", group, "billing"))
	assert.EqualValues(t, 1, value("messaging_process_duration_seconds", "mq_delivery_outcome", "dead_lettered"))
	assert.EqualValues(t, 2, value("mq_group_backlog", group, "billing"))
	assert.EqualValues(t, 1, value("mq_group_dead_letters", group, "billing"))
	assert.EqualValues(t, 1, value("mq_concerns", "mq_concern_urgent", "false"))
	assert.Less(t, value("mq_group_oldest_age_seconds", group, "billing"), 600.0)
	assert.Zero(t, value("mq_topic_dropped_total", topic, "orders"))
	assert.Zero(t, value("mq_store_failed", "", ""))
	assert.Zero(t, value("mq_group_paused", group, "billing"))
	assert.Zero(t, value("mq_store_damaged_total", "", ""))
	assert.Zero(t, value("mq_store_oneway_lost_total", "", ""))
	assert.Positive(t, value("mq_store_usage_bytes", "mq_store_use", "unconsumed"))
	assert.EqualValues(t, 1<<20, value("mq_store_limit_bytes", "", ""))
	assert.Equal(t, 0.005, families["messaging_process_duration_seconds"].GetMetric()[0].GetHistogram().GetBucket()[0].GetUpperBound())
}

func TestCountsAddUpPastTheLimitOnSeries(t *testing.T) {
	const groups, limit = 12, 5
	synctest.Test(t, func(t *testing.T) {
		reader := sdkmetric.NewManualReader()
		provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader), sdkmetric.WithCardinalityLimit(limit))
		r := newRig(t, mqtest.New(t), mqotel.Options{MeterProvider: provider})
		r.reader = reader
		for _, name := range strings.Split("hgfedcbaijkl", "") {
			c := must(r.b.NewConsumer(mq.ConsumerOptions{Group: name, Topics: []string{name, name + "2"}, AckTimeout: time.Hour, Backoff: []time.Duration{time.Hour}}))
			mqtest.Seed(t, r.b, name, "dead", "retrying", "in flight", "ready")
			must(r.producer().Send(t.Context(), mq.Message{Topic: name, Body: []byte("later"), Delay: time.Hour}))
			batch := must(c.ReceiveBatch(t.Context(), 3))
			require.NoError(t, errors.Join(batch[0].Nack(mq.Permanent(nil)), batch[1].Nack(nil), r.b.Pause(t.Context(), name)))
			time.Sleep(time.Minute)
		}
		points, sums := r.metrics(), map[string]float64{}
		for series, value := range points {
			sums[strings.Fields(series)[0]] += value
		}
		for name, each := range map[string]float64{
			"mq.topic.messages": 5, "mq.topic.delayed": 1, "mq.group.backlog": 3, "mq.group.in_flight": 1,
			"mq.group.retrying": 1, "mq.group.consumers": 2, "mq.group.dead_letters": 1, "mq.group.paused": 2,
		} {
			assert.Equal(t, each*groups, sums[name], name)
		}
		assert.EqualValues(t, groups*60, points["mq.group.oldest_age h h"], "the group that is furthest behind keeps its name")
	})
}
