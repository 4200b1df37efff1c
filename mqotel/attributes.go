package mqotel

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"

	"github.com/mq/mq"
)

var system = semconv.MessagingSystemKey.String("mq")

// These are the attributes that the conventions lack.
const (
	namespaceKey = attribute.Key("mq.namespace")
	tagKey       = attribute.Key("mq.message.tag")
	orderKey     = attribute.Key("mq.message.order_key")
	duplicateKey = attribute.Key("mq.message.duplicate")
	attemptKey   = attribute.Key("mq.delivery.attempt")
	outcomeKey   = attribute.Key("mq.delivery.outcome")
	concernKey   = attribute.Key("mq.concern.kind")
	urgentKey    = attribute.Key("mq.concern.urgent")
	useKey       = attribute.Key("mq.store.use")
)

// with returns a new slice, so that goroutines can share fixed.
func with(fixed []attribute.KeyValue, more ...attribute.KeyValue) []attribute.KeyValue {
	return slices.Concat(fixed, more)
}

// setOf leaves fixed as it is, which attribute.NewSet would sort.
func setOf(fixed []attribute.KeyValue, more ...attribute.KeyValue) attribute.Set {
	return attribute.NewSet(with(fixed, more...)...)
}

func outcomeOf(outcome mq.Outcome) attribute.KeyValue { return outcomeKey.String(string(outcome)) }

func partitionOf(queue int32) attribute.KeyValue {
	return semconv.MessagingDestinationPartitionID(strconv.Itoa(int(queue)))
}

// messageAttributes are for spans only, as they have too many values for metrics.
func messageAttributes(m *mq.Message) []attribute.KeyValue {
	attributes := []attribute.KeyValue{semconv.MessagingMessageBodySize(len(m.Body))}
	if m.Tag != "" {
		attributes = append(attributes, tagKey.String(exportable(m.Tag)))
	}
	if m.OrderKey != "" {
		attributes = append(attributes, orderKey.String(exportable(m.OrderKey)))
	}
	return attributes
}

// exportable bounds a user's text and makes it UTF-8. Exporters refuse all that they were
// given if one string is not.
func exportable(text string) string {
	const limit = 1024
	return strings.ToValidUTF8(text[:min(len(text), limit)], "\uFFFD")
}

// errorTypes name the errors whose Go types say nothing.
var errorTypes = []struct {
	err  error
	name string
}{
	{mq.ErrFull, "full"},
	{mq.ErrTooLarge, "too_large"},
	{mq.ErrInvalid, "invalid"},
	{mq.ErrClosed, "closed"},
	{mq.ErrFailed, "failed"},
	{mq.ErrCorrupt, "corrupt"},
	{mq.ErrNotFound, "not_found"},
	{mq.ErrStale, "stale"},
	{errors.ErrUnsupported, "unsupported"},
	{context.DeadlineExceeded, "timeout"},
	{context.Canceled, "canceled"},
}

// errorType classes an error by few enough names for a metric. It looks through wrappers such as mq.Permanent.
func errorType(err error) attribute.KeyValue {
	var named interface{ ErrorType() string }
	if errors.As(err, &named) {
		return semconv.ErrorType(err)
	}
	for _, known := range errorTypes {
		if errors.Is(err, known.err) {
			return semconv.ErrorTypeKey.String(known.name)
		}
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return semconv.ErrorType(err)
}
