package mq

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mq/mq/internal/engine"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/record"
)

// tracer writes RocketMQ's message trace: each event is a message whose body is
// fields that end in 0x01, the last in 0x02, and whose keys are the traced
// message's id and keys. A nil tracer writes nothing.
type tracer struct {
	conn         *conn
	topic, group string // group has no namespace
}

const (
	traceRegion = "DefaultRegion"

	traceNormal, traceHalf, traceCommitted, traceDelayed = "0", "1", "2", "3"
	traceSucceeded, traceTimedOut, traceFailed           = "0", "1", "4"
)

func newTracer(c *conn, on bool, topic, group string) (*tracer, error) {
	if !on && topic == "" {
		return nil, nil
	}
	t := &tracer{c, cmp.Or(topic, record.TraceTopic), group}
	return t, validateSendTopic(t.topic)
}

// write never blocks. An event that cannot be queued or stored is dropped, and counted.
func (t *tracer) write(id string, keys []string, fields ...string) {
	for i, field := range fields {
		fields[i] = record.WithoutSeparators(field)
	}
	r := RawRecord{
		QueueID: topics.AnyQueue, BornTimestamp: t.now().UnixMilli(), BornHost: localBornHost, StoreHost: localStoreHost,
		Topic: t.topic, Body: []byte(strings.Join(fields, string(record.NameEnd)) + string(record.ValueEnd)),
	}
	r.SetProperty(record.PropKeys, strings.Join(append([]string{id}, keys...), " "))
	if len(r.Properties) > maxRawProperties {
		t.conn.traceLost.Add(1)
		return
	}
	d := topics.NewDraft(r.appendTo(nil), t.topic)
	d.Trace = true
	if !t.conn.appender.TryAppendAsync(&engine.Request{Drafts: []engine.Draft{d}, Listener: t}) {
		t.conn.traceLost.Add(1)
	}
}

// Ended counts an event that was refused.
func (t *tracer) Ended(err error) {
	if err != nil {
		t.conn.traceLost.Add(1)
	}
}

func (t *tracer) now() time.Time { return t.conn.appender.Now() }

func (t *tracer) millisSince(start time.Time) string {
	return strconv.FormatInt(max(t.now().Sub(start), 0).Milliseconds(), 10)
}

func millis(t time.Time) string      { return strconv.FormatInt(t.UnixMilli(), 10) }
func orNull(s string) string         { return cmp.Or(s, "null") }
func traceKeys(keys []string) string { return orNull(strings.Join(keys, " ")) }

type traceStartKey struct{}

// withHook returns a copy of hooks, followed by the one that traces stored sends.
func (t *tracer) withHook(hooks []SendHook, ns record.Namespace) []SendHook {
	if t == nil {
		return slices.Clone(hooks)
	}
	return append(slices.Clone(hooks), SendHook{
		Before: func(ctx context.Context, _ *Message) (context.Context, error) {
			return context.WithValue(ctx, traceStartKey{}, t.now()), nil
		},
		After: func(ctx context.Context, m Message, result SendResult, err error) {
			if err != nil || ns.Wrap(m.Topic) == t.topic {
				return
			}
			start, kind := ctx.Value(traceStartKey{}).(time.Time), traceNormal
			if ctx.Value(halfKey{}) != nil {
				kind = traceHalf
			} else if m.Delay > 0 || !m.DeliverAt.IsZero() {
				kind = traceDelayed
			}
			t.write(result.ID, m.Keys, "Pub", millis(start), traceRegion, t.group, ns.Strip(m.Topic), result.ID,
				orNull(m.Tag), traceKeys(m.Keys), localStoreHost.String(), strconv.Itoa(len(m.Body)), t.millisSince(start),
				kind, record.OffsetID(localStoreHost, result.CommitLogOffset), "true")
		},
	})
}

// decided traces what a local function or a Check said of a half.
func (t *tracer) decided(half *Record, commit bool, err error, fromCheck bool) {
	if t == nil {
		return
	}
	state := "ROLLBACK_MESSAGE"
	if err != nil {
		state = "UNKNOW"
	} else if commit {
		state = "COMMIT_MESSAGE"
	}
	t.write(half.ID, half.Keys, "EndTransaction", millis(t.now()), traceRegion, t.group, half.Topic, half.ID, orNull(half.Tag),
		traceKeys(half.Keys), localStoreHost.String(), traceCommitted, half.ID, state, strconv.FormatBool(fromCheck))
}

// deliveryTrace joins a delivery's two events.
type deliveryTrace struct {
	request string
	start   time.Time
}

type deliveryTraceKey struct{}

// withDeliveryHook returns a copy of hooks, followed by the one that traces deliveries.
func (t *tracer) withDeliveryHook(hooks []DeliveryHook, ns record.Namespace) []DeliveryHook {
	if t == nil {
		return slices.Clone(hooks)
	}
	return append(slices.Clone(hooks), DeliveryHook{
		Before: func(ctx context.Context, d *Delivery) context.Context {
			var trace *deliveryTrace
			if ns.Wrap(d.Topic) != t.topic {
				trace = &deliveryTrace{rand.Text(), t.now()}
				t.write(d.ID, d.Keys, "SubBefore", millis(trace.start), traceRegion, t.group, trace.request, d.ID,
					strconv.Itoa(d.Attempt-1), traceKeys(d.Keys), localBornHost.Addr().String())
			}
			return context.WithValue(ctx, deliveryTraceKey{}, trace)
		},
		After: func(ctx context.Context, d *Delivery, outcome Outcome, _ error) {
			trace, _ := ctx.Value(deliveryTraceKey{}).(*deliveryTrace)
			if trace == nil || outcome == OutcomeReleased || outcome == OutcomeDropped || outcome == OutcomeAborted {
				return
			}
			code := traceFailed
			switch outcome {
			case OutcomeAcked:
				code = traceSucceeded
			case OutcomeTimedOut:
				code = traceTimedOut
			}
			t.write(d.ID, d.Keys, "SubAfter", trace.request, d.ID, t.millisSince(trace.start),
				strconv.FormatBool(outcome == OutcomeAcked), traceKeys(d.Keys), code, millis(t.now()), t.group)
		},
	})
}
