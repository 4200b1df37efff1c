package mqotel_test

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/mq/mq"
	"github.com/mq/mq/mqotel"
	"github.com/mq/mq/mqtest"
)

// rig is a Conn whose telemetry goes to memory.
type rig struct {
	t        *testing.T
	conn     mq.Conn
	b        *mq.Broker // the same, or nil
	tel      *mqotel.Telemetry
	tracer   trace.Tracer
	exporter *tracetest.InMemoryExporter
	reader   *sdkmetric.ManualReader
}

func newRig(t *testing.T, conn mq.Conn, opts mqotel.Options) *rig {
	r := &rig{t: t, conn: conn, exporter: tracetest.NewInMemoryExporter(), reader: sdkmetric.NewManualReader()}
	opts.TracerProvider = sdktrace.NewTracerProvider(sdktrace.WithSyncer(r.exporter))
	if opts.MeterProvider == nil {
		opts.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader))
	}
	r.tracer = opts.TracerProvider.Tracer("test")
	r.b, _ = conn.(*mq.Broker)
	r.tel = must(mqotel.New(conn, opts))
	return r
}

func inBubble(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) { test(t, newRig(t, mqtest.New(t), mqotel.Options{})) })
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func order() mq.Message { return mq.Message{Topic: "orders", Body: []byte("order")} }

func (r *rig) producer() *mq.Producer {
	return must(r.conn.NewProducer(r.tel.Producer(mq.ProducerOptions{Group: "shop"})))
}

// consumer is by default for the group "billing" and the topic "orders".
func (r *rig) consumer(opts mq.ConsumerOptions) *mq.Consumer {
	opts.Group = "billing"
	if opts.Topics == nil {
		opts.Topic = "orders"
	}
	return must(r.conn.NewConsumer(r.tel.Consumer(opts)))
}

// spans returns those of one name that have ended, in that order.
func (r *rig) spans(name string, count int) tracetest.SpanStubs {
	r.t.Helper()
	synctest.Wait()
	spans := slices.DeleteFunc(r.exporter.GetSpans(), func(s tracetest.SpanStub) bool { return s.Name != name })
	require.Len(r.t, spans, count, name)
	return spans
}

func textOf(attributes []attribute.KeyValue) map[string]string {
	text := map[string]string{}
	for _, a := range attributes {
		text[string(a.Key)] = a.Value.String()
	}
	return text
}

func requireChild(t *testing.T, parent trace.SpanContext, child tracetest.SpanStub) {
	t.Helper()
	require.True(t, parent.IsValid())
	require.Equal(t, parent.TraceID(), child.SpanContext.TraceID())
	require.Equal(t, parent.SpanID(), child.Parent.SpanID())
}

func linksOf(span tracetest.SpanStub) (ids []trace.SpanID) {
	for _, link := range span.Links {
		ids = append(ids, link.SpanContext.SpanID())
	}
	return ids
}

// metrics collects every point, under its name and its attributes' values in the order
// of their keys. A histogram's point is its sum.
func (r *rig) metrics() map[string]float64 {
	var collected metricdata.ResourceMetrics
	require.NoError(r.t, r.reader.Collect(context.Background(), &collected))
	points := map[string]float64{}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			add := func(set attribute.Set, value float64) {
				words, text := []string{m.Name}, textOf(set.ToSlice())
				for _, key := range slices.Sorted(maps.Keys(text)) {
					words = append(words, text[key])
				}
				points[strings.Join(words, " ")] = value
			}
			switch data := m.Data.(type) {
			case metricdata.Gauge[int64]:
				addPoints(data.DataPoints, add)
			case metricdata.Gauge[float64]:
				addPoints(data.DataPoints, add)
			case metricdata.Sum[int64]:
				addPoints(data.DataPoints, add)
			case metricdata.Histogram[float64]:
				for _, point := range data.DataPoints {
					add(point.Attributes, point.Sum)
				}
			}
		}
	}
	return points
}

func addPoints[N int64 | float64](points []metricdata.DataPoint[N], add func(attribute.Set, float64)) {
	for _, point := range points {
		add(point.Attributes, float64(point.Value))
	}
}
