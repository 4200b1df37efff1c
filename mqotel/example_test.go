package mqotel_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/mq/mq"
	"github.com/mq/mq/mqotel"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A message's send and its processing are spans of one trace.
func Example() {
	dir, err := os.MkdirTemp("", "mq")
	check(err)
	defer os.RemoveAll(dir)
	broker, err := mq.Open(filepath.Join(dir, "queue.db"), mq.Options{})
	check(err)
	defer broker.Close()

	exporter := tracetest.NewInMemoryExporter()
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter)))
	defer otel.SetTracerProvider(noop.NewTracerProvider())

	tel, err := mqotel.New(broker, mqotel.Options{})
	check(err)
	defer tel.Close()
	producer, err := broker.NewProducer(tel.Producer(mq.ProducerOptions{}))
	check(err)
	consumer, err := broker.NewConsumer(tel.Consumer(mq.ConsumerOptions{Group: "billing", Topic: "orders"}))
	check(err)

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	_, err = producer.Send(ctx, mq.Message{Topic: "orders", Body: []byte("order 1")})
	check(err)
	check(consumer.Consume(ctx, func(context.Context, *mq.Delivery) error {
		stop()
		return nil
	}))

	spans := exporter.GetSpans()
	fmt.Println(spans[0].Name)
	fmt.Println(spans[1].Name)
	fmt.Println("joined:", spans[1].Parent.SpanID() == spans[0].SpanContext.SpanID())
	// Output:
	// send orders
	// process orders
	// joined: true
}

// Prometheus scrapes the broker's gauges.
func Example_prometheus() {
	dir, err := os.MkdirTemp("", "mq")
	check(err)
	defer os.RemoveAll(dir)
	broker, err := mq.Open(filepath.Join(dir, "queue.db"), mq.Options{MaxBytes: 1 << 19})
	check(err)
	defer broker.Close()

	exporter, err := prometheus.New()
	check(err)
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))
	tel, err := mqotel.New(broker, mqotel.Options{MeterProvider: meters})
	check(err)
	defer tel.Close()
	mux := http.NewServeMux()
	mux.Handle("/metrics", promhttp.Handler())

	scraped := httptest.NewRecorder()
	mux.ServeHTTP(scraped, httptest.NewRequest("GET", "/metrics", nil))
	fmt.Println(regexp.MustCompile(`mq_store_limit_bytes\{.*\} (\d+)`).FindStringSubmatch(scraped.Body.String())[1])
	// Output: 524288
}
