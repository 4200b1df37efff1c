// Package mqotel gives any [mq.Conn] OpenTelemetry's traces and metrics.
//
// [New] starts the gauges, if the Conn is a Broker. [Telemetry.Producer] and [Telemetry.Consumer] add
// hooks to options, which make a span of each send and each delivery, and count and time them.
// The trace context travels in the message's properties, so a delivery joins the trace of
// its send after any delay, retry or restart.
//
// Names follow OpenTelemetry's messaging conventions. Those that the conventions lack start with "mq.".
// The repository's docs/otel.md lists the metrics.
//
// # Spans
//
// A send span ends when the message is on disk. A process span lasts from when a delivery is handed out until it is
// answered or its lease ends. It is a child of the send, and links to that and to the receiver's own span. Only producers
// and consumers with the hooks make spans; a message that was sent without a context starts a trace when it is delivered.
//
// Sending on a received message makes a child of the span in ctx, with a link to the earlier send, or else a child of
// that send. A job that repeats starts a new trace, with a link to its cause. That is each tick of SendEvery, and a handler
// that sends its own message again: to the same topic, with the same UniqueKey or else with a delay and the same tag and body.
//
// The context is in the properties traceparent and tracestate, which count towards a message's limits.
// Without a tracer, nothing is added. Spans have these attributes:
//
//   - messaging.system is "mq".
//   - messaging.destination.name and messaging.consumer.group.name are the topic and group, without mq.namespace.
//   - messaging.message.id, messaging.message.body.size (before compression) and messaging.destination.partition.id (the queue).
//   - mq.message.tag and mq.message.order_key, if the message has them.
//   - mq.message.duplicate says whether a send stored nothing because of its DedupKey or UniqueKey.
//   - mq.delivery.attempt counts from 1, and mq.delivery.outcome is an [mq.Outcome].
//   - error.type is full, too_large, invalid, closed, failed, corrupt, not_found, stale or unsupported for mq's errors, and timeout or
//     canceled for a context's. For any other it is the result of its ErrorType method, or the Go type of its innermost cause.
//
// # Gauges
//
// Gauges and counters name topics and groups as they are stored, with any namespace: tenant%orders.
// mq.store.use is unconsumed, dead_letters, delayed, dedup_keys, keys, reserved, history or other.
//
// OpenTelemetry's SDK keeps 2,000 series of a metric apart, and adds up the rest under otel.metric.overflow. So that totals
// stay right, values by topic or group are up-down counters, which Prometheus shows as gauges. Ages cannot be added up, so
// mq.group.oldest_age keeps the groups that are furthest behind. sdkmetric.WithCardinalityLimit raises the limit.
package mqotel
