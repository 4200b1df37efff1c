package mqotel

import (
	"errors"
	"fmt"
	"slices"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
	"go.opentelemetry.io/otel/semconv/v1.43.0/messagingconv"
	"go.opentelemetry.io/otel/trace"

	"github.com/mq/mq"
)

const scope = "github.com/mq/mq/mqotel"

// Options configure a Telemetry. The zero value works.
type Options struct {
	// TracerProvider gets the spans. The default is the global one.
	TracerProvider trace.TracerProvider
	// MeterProvider gets the metrics. The default is the global one.
	MeterProvider metric.MeterProvider
	// Propagator writes a context into a message's properties, and reads it back.
	// The default is W3C Trace Context, whatever the global one is.
	Propagator propagation.TextMapPropagator
	// Attributes are added to every span and metric. Use them to tell several brokers apart.
	Attributes []attribute.KeyValue
}

// Telemetry reports on one [mq.Conn]. It is safe for concurrent use.
type Telemetry struct {
	tracer     trace.Tracer
	propagator propagation.TextMapPropagator
	attributes []attribute.KeyValue

	sent            messagingconv.ClientSentMessages
	sendDuration    messagingconv.ClientOperationDuration
	consumed        messagingconv.ClientConsumedMessages
	processDuration messagingconv.ProcessDuration
	gauges          metric.Registration // nil unless the Conn is a Broker
}

// New returns the Telemetry of a Conn. For a [*mq.Broker] it starts the gauges, which read its [mq.Stats] each time
// that metrics are collected. Any other Conn has only spans and the metrics of its own sends and deliveries.
func New(conn mq.Conn, opts Options) (*Telemetry, error) {
	b, isBroker := conn.(*mq.Broker)
	if conn == nil || isBroker && b == nil {
		return nil, fmt.Errorf("%w: the Conn is nil", mq.ErrInvalid)
	}
	if opts.TracerProvider == nil {
		opts.TracerProvider = otel.GetTracerProvider()
	}
	if opts.MeterProvider == nil {
		opts.MeterProvider = otel.GetMeterProvider()
	}
	if opts.Propagator == nil {
		opts.Propagator = propagation.TraceContext{}
	}
	t := &Telemetry{
		tracer:     opts.TracerProvider.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL)),
		propagator: opts.Propagator,
		attributes: slices.Clone(opts.Attributes),
	}
	meter := opts.MeterProvider.Meter(scope, metric.WithSchemaURL(semconv.SchemaURL))
	err := t.createInstruments(meter)
	if err == nil && isBroker {
		t.gauges, err = registerGauges(meter, b, t.attributes)
	}
	if err != nil {
		return nil, fmt.Errorf("mqotel: %w", err)
	}
	return t, nil
}

func (t *Telemetry) createInstruments(meter metric.Meter) error {
	// The conventions advise these bounds. The SDK's own are for milliseconds.
	seconds := metric.WithExplicitBucketBoundaries(0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10)
	var errs [4]error
	t.sent, errs[0] = messagingconv.NewClientSentMessages(meter)
	t.sendDuration, errs[1] = messagingconv.NewClientOperationDuration(meter, seconds)
	t.consumed, errs[2] = messagingconv.NewClientConsumedMessages(meter)
	t.processDuration, errs[3] = messagingconv.NewProcessDuration(meter, seconds)
	return errors.Join(errs[:]...)
}

// Producer returns opts with a hook that traces and measures each send.
// The hook comes first, so that the others run inside the span.
func (t *Telemetry) Producer(opts mq.ProducerOptions) mq.ProducerOptions {
	h := sendHook{t, t.newOperations(semconv.MessagingOperationTypeSend, trace.SpanKindProducer, opts.Namespace, "")}
	opts.Hooks = append([]mq.SendHook{{Before: h.before, After: h.after}}, opts.Hooks...)
	return opts
}

// Consumer returns opts with a hook that traces and measures each delivery, from when it is
// handed out until it is answered. Set Group and Namespace before the call.
//
// A Handler's context has the span. After Receive, and in a batch, [mq.Delivery.Context] has it.
func (t *Telemetry) Consumer(opts mq.ConsumerOptions) mq.ConsumerOptions {
	h := deliveryHook{t, t.newOperations(semconv.MessagingOperationTypeProcess, trace.SpanKindConsumer, opts.Namespace, opts.Group)}
	opts.Hooks = append([]mq.DeliveryHook{{Before: h.before, After: h.after}}, opts.Hooks...)
	return opts
}

func (t *Telemetry) newOperations(operationType attribute.KeyValue, kind trace.SpanKind, namespace, group string) *operations {
	name := operationType.Value.AsString()
	attributes := with(t.attributes, system, operationType, semconv.MessagingOperationName(name))
	if namespace != "" {
		attributes = append(attributes, namespaceKey.String(namespace))
	}
	if group != "" {
		attributes = append(attributes, semconv.MessagingConsumerGroupName(group))
	}
	return &operations{tracer: t.tracer, name: name, kind: kind, attributes: attributes}
}

// Close stops the gauges, so that the MeterProvider lets go of the broker. Hooks go on working.
func (t *Telemetry) Close() error {
	if t.gauges == nil {
		return nil
	}
	return t.gauges.Unregister()
}
