package mqotel

import (
	"bytes"
	"context"

	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/mq/mq"
)

// sendHook reports the sends of one producer.
type sendHook struct {
	*Telemetry
	sends *operations
}

func (h sendHook) before(ctx context.Context, m *mq.Message) (context.Context, error) {
	// A message that is sent on already has a context. That is the parent, unless the caller has a span.
	properties := propagation.MapCarrier(m.Properties)
	carried := trace.SpanContextFromContext(h.propagator.Extract(context.Background(), properties))
	var left trace.SpanContext
	if caller := trace.SpanContextFromContext(ctx); repeats(ctx, m) {
		ctx, left = withoutSpan(ctx), caller
	} else if carried.IsValid() && !caller.IsValid() {
		ctx = h.propagator.Extract(ctx, properties)
	}
	ctx, o := h.sends.start(ctx, m, carried, left)
	if o.span.SpanContext().IsValid() {
		delete(properties, "tracestate") // It belongs to the traceparent that is replaced.
	}
	h.propagator.Inject(ctx, properties)
	return ctx, nil
}

func withoutSpan(ctx context.Context) context.Context {
	return trace.ContextWithSpanContext(ctx, trace.SpanContext{})
}

// runningJob tells the message of a delivery from others. A context has it under runningJobKey.
type runningJob struct {
	topic, uniqueKey, tag string
	body                  []byte
}

type runningJobKey struct{}

// repeats reports whether a send is a tick of SendEvery, or a job that sends itself again.
// Such a send starts a trace, because the caller's would never end.
func repeats(ctx context.Context, m *mq.Message) bool {
	if _, isTick := mq.TickFrom(ctx); isTick {
		return true
	}
	job, ok := ctx.Value(runningJobKey{}).(runningJob)
	if !ok || m.Topic != job.topic || m.UniqueKey != job.uniqueKey {
		return false
	}
	isDelayed := m.Delay > 0 || !m.DeliverAt.IsZero()
	return m.UniqueKey != "" || isDelayed && m.Tag == job.tag && bytes.Equal(m.Body, job.body)
}

func (h sendHook) after(ctx context.Context, _ mq.Message, result mq.SendResult, err error) {
	o, ok := h.sends.in(ctx)
	if !ok {
		return
	}
	defer o.span.End()
	set := o.set
	if err != nil {
		set = setOf(o.attributes, o.fail(err))
	} else if o.span.IsRecording() {
		o.span.SetAttributes(semconv.MessagingMessageID(result.ID), partitionOf(result.QueueID), duplicateKey.Bool(result.Duplicate))
	}
	h.sent.AddSet(ctx, 1, set)
	h.sendDuration.RecordSet(ctx, o.seconds(), set)
}

// deliveryHook reports the deliveries of one consumer.
type deliveryHook struct {
	*Telemetry
	deliveries *operations
}

func (h deliveryHook) before(ctx context.Context, d *mq.Delivery) context.Context {
	// The send is the parent, and the conventions ask for links to it and to the receiver's own span.
	// That span is never the parent, since it would gather all deliveries of a Consume in one trace.
	receiver := trace.SpanContextFromContext(ctx)
	ctx = h.propagator.Extract(withoutSpan(ctx), propagation.MapCarrier(d.Properties))
	ctx, o := h.deliveries.start(ctx, &d.Message, trace.SpanContextFromContext(ctx), receiver)
	if o.span.IsRecording() {
		o.span.SetAttributes(semconv.MessagingMessageID(exportable(d.ID)), partitionOf(d.QueueID), attemptKey.Int(d.Attempt))
	}
	if o.span.SpanContext().IsValid() {
		ctx = context.WithValue(ctx, runningJobKey{}, runningJob{d.Topic, d.UniqueKey, d.Tag, d.Body})
	}
	h.consumed.AddSet(ctx, 1, o.set)
	return ctx
}

func (h deliveryHook) after(ctx context.Context, _ *mq.Delivery, outcome mq.Outcome, err error) {
	o, ok := h.deliveries.in(ctx)
	if !ok {
		return
	}
	defer o.span.End()
	o.span.SetAttributes(outcomeOf(outcome))
	set := o.acked
	switch outcome {
	case mq.OutcomeAcked:
	case mq.OutcomeFailed, mq.OutcomeTimedOut, mq.OutcomeDeadLettered, mq.OutcomeOutage:
		set = setOf(o.attributes, outcomeOf(outcome), o.fail(err))
	default:
		set = setOf(o.attributes, outcomeOf(outcome))
	}
	h.processDuration.RecordSet(ctx, o.seconds(), set)
}
