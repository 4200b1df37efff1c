package mqotel_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/mq/mq"
	"github.com/mq/mq/mqotel"
	"github.com/mq/mq/mqtest"
)

const foreignParent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

func TestOneTraceFromRequestToHandler(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		ctx, request := r.tracer.Start(t.Context(), "request")
		m := order()
		m.Tag, m.OrderKey, m.Properties = "paid", "customer-1", map[string]string{"region": "de"}
		result := must(r.producer().Send(ctx, m))
		assert.Len(t, m.Properties, 1, "the caller's message is not changed")

		ctx, stop := context.WithCancel(t.Context())
		ctx, worker := r.tracer.Start(ctx, "worker")
		require.NoError(t, r.consumer(mq.ConsumerOptions{}).Consume(ctx, func(ctx context.Context, _ *mq.Delivery) error {
			defer stop()
			_, span := r.tracer.Start(ctx, "charge")
			defer span.End()
			time.Sleep(3 * time.Second)
			return nil
		}))

		send, process := r.spans("send orders", 1)[0], r.spans("process orders", 1)[0]
		requireChild(t, request.SpanContext(), send)
		requireChild(t, send.SpanContext, process)
		requireChild(t, process.SpanContext, r.spans("charge", 1)[0])
		assert.Equal(t, []trace.SpanID{send.SpanContext.SpanID(), worker.SpanContext().SpanID()}, linksOf(process))
		assert.Equal(t, trace.SpanKindProducer, send.SpanKind)
		assert.Equal(t, trace.SpanKindConsumer, process.SpanKind)
		assert.Equal(t, 3*time.Second, process.EndTime.Sub(process.StartTime))
		assert.Equal(t, fmt.Sprintf("00-%s-%s-01", send.SpanContext.TraceID(), send.SpanContext.SpanID()),
			mqtest.Sent(t, r.b, "orders")[0].Properties["traceparent"])

		want := map[string]string{
			"messaging.system": "mq", "messaging.operation.name": "send", "messaging.operation.type": "send",
			"messaging.destination.name": "orders", "messaging.destination.partition.id": strconv.Itoa(int(result.QueueID)),
			"messaging.message.id": result.ID, "messaging.message.body.size": "5",
			"mq.message.tag": "paid", "mq.message.order_key": "customer-1", "mq.message.duplicate": "false",
		}
		assert.Equal(t, want, textOf(send.Attributes))
		delete(want, "mq.message.duplicate")
		want["messaging.operation.name"], want["messaging.operation.type"] = "process", "process"
		want["messaging.consumer.group.name"], want["mq.delivery.attempt"], want["mq.delivery.outcome"] = "billing", "1", "acked"
		assert.Equal(t, want, textOf(process.Attributes))
	})
}

func TestEveryWayToSendJoinsTheTrace(t *testing.T) {
	type send = func(context.Context, *mq.Broker, *mq.Producer) error
	for name, send := range map[string]send{
		"async": func(ctx context.Context, _ *mq.Broker, p *mq.Producer) error {
			return p.SendAsync(ctx, order(), func(mq.SendResult, error) {})
		},
		"one-way": func(ctx context.Context, _ *mq.Broker, p *mq.Producer) error { return p.SendOneway(ctx, order()) },
		"update": func(ctx context.Context, b *mq.Broker, p *mq.Producer) error {
			return b.Update(ctx, func(tx *mq.Tx) error { return p.SendTx(tx, order()) })
		},
		"transaction": func(ctx context.Context, _ *mq.Broker, p *mq.Producer) error {
			_, err := p.SendInTransaction(ctx, order(), func(context.Context, mq.Record) (bool, error) { return true, nil })
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				ctx, request := r.tracer.Start(t.Context(), "request")
				require.NoError(t, send(ctx, r.b, r.producer()))
				d := must(r.consumer(mq.ConsumerOptions{}).Receive(t.Context()))
				require.NoError(t, r.b.Update(t.Context(), d.AckTx))
				sent := r.spans("send orders", 1)[0]
				requireChild(t, request.SpanContext(), sent)
				requireChild(t, sent.SpanContext, r.spans("process orders", 1)[0])
				assert.Equal(t, d.ID, textOf(sent.Attributes)["messaging.message.id"])
			})
		})
	}
}

func TestEachMessageOfABatchKeepsItsOwnTrace(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		must(r.producer().SendBatch(t.Context(), []mq.Message{order(), order(), order()}))
		ctx, stop := context.WithCancel(t.Context())
		var seen []trace.SpanContext
		require.NoError(t, r.consumer(mq.ConsumerOptions{}).ConsumeBatch(ctx, 3, func(_ context.Context, batch []*mq.Delivery) error {
			stop()
			for _, d := range batch {
				seen = append(seen, trace.SpanContextFromContext(d.Context()))
			}
			return nil
		}))
		sends := r.spans("send orders", 3)
		assert.NotEqual(t, sends[0].SpanContext.TraceID(), sends[1].SpanContext.TraceID())
		for i, process := range r.spans("process orders", 3) {
			requireChild(t, sends[i].SpanContext, process)
			assert.Equal(t, process.SpanContext, seen[i])
		}
	})
}

func TestTheTraceOutlastsDelayRestartRetryAndRedrive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "queue.db")
		first := newRig(t, must(mq.Open(path, mq.Options{})), mqotel.Options{})
		m := order()
		m.Delay = time.Hour
		must(first.producer().Send(t.Context(), m))
		require.NoError(t, first.b.Close())

		r := newRig(t, must(mq.Open(path, mq.Options{})), mqotel.Options{})
		defer r.b.Close()
		c := r.consumer(mq.ConsumerOptions{MaxAttempts: 2})
		for range 2 {
			require.NoError(t, must(c.Receive(t.Context())).Nack(errors.New("card declined")))
		}
		require.NoError(t, r.b.Flush(t.Context()))
		require.Equal(t, 1, must(r.b.Redrive(t.Context(), "billing", nil)))
		require.NoError(t, must(c.Receive(t.Context())).Ack())

		send := first.spans("send orders", 1)[0]
		var history []string
		for _, process := range r.spans("process orders", 3) {
			requireChild(t, send.SpanContext, process)
			text := textOf(process.Attributes)
			history = append(history, text["mq.delivery.attempt"]+" "+text["mq.delivery.outcome"]+" "+process.Status.Description)
		}
		assert.Equal(t, []string{"1 failed card declined", "2 dead_lettered card declined", "1 acked "}, history)
	})
}

type declinedError struct{ reason string }

func (e *declinedError) Error() string { return e.reason }

type namedError struct{ error }

func (namedError) ErrorType() string { return "declined" }
func (e namedError) Unwrap() error   { return e.error }

func TestEveryEndOfADeliveryEndsItsSpan(t *testing.T) {
	nack := func(err error) func(*mq.Consumer, *mq.Delivery) error {
		return func(_ *mq.Consumer, d *mq.Delivery) error { return d.Nack(err) }
	}
	const declined = "*mqotel_test.declinedError"
	for name, c := range map[string]struct {
		end                func(*mq.Consumer, *mq.Delivery) error
		outcome, errorType string
	}{
		"no cause":    {nack(nil), "failed", "_OTHER"},
		"nil pointer": {nack((*declinedError)(nil)), "failed", "*errors.errorString"},
		"permanent":   {nack(mq.Permanent(fmt.Errorf("charge: %w", &declinedError{"no"}))), "dead_lettered", declined},
		"named":       {nack(mq.Permanent(namedError{fs.ErrNotExist})), "dead_lettered", "declined"},
		"outage":      {nack(mq.Outage(&declinedError{"down"})), "outage", declined},
		"snooze":      {nack(mq.Snooze(time.Hour)), "snoozed", ""},
		"release":     {func(_ *mq.Consumer, d *mq.Delivery) error { return d.Release() }, "released", ""},
		"close":       {func(c *mq.Consumer, _ *mq.Delivery) error { return c.Close() }, "released", ""},
		"lapse":       {func(*mq.Consumer, *mq.Delivery) error { time.Sleep(2 * time.Minute); return nil }, "timed_out", "timeout"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, mqtest.New(t, mq.Options{Logger: slog.New(slog.DiscardHandler)}), mqotel.Options{})
				mqtest.Seed(t, r.b, "orders", "order")
				consumer := r.consumer(mq.ConsumerOptions{})
				require.NoError(t, c.end(consumer, must(consumer.Receive(t.Context()))))
				span := r.spans("process orders", 1)[0]
				text := textOf(span.Attributes)
				assert.Equal(t, c.outcome, text["mq.delivery.outcome"])
				assert.Equal(t, c.errorType, text["error.type"])
				assert.Equal(t, c.errorType != "", span.Status.Code == codes.Error)
				assert.False(t, span.Parent.IsValid(), "a message without a context starts a trace")
			})
		})
	}
}

func TestFailedSends(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		p := r.producer()
		_, err := p.Send(t.Context(), mq.Message{Topic: "orders"})
		require.ErrorIs(t, err, mq.ErrInvalid)
		require.ErrorIs(t, r.b.Update(t.Context(), func(tx *mq.Tx) error {
			require.NoError(t, p.SendTx(tx, order()))
			return context.Canceled
		}), context.Canceled)
		spans := r.spans("send orders", 2)
		assert.Equal(t, err.Error(), spans[0].Status.Description)
		for i, want := range []string{"invalid", "canceled"} {
			assert.Equal(t, codes.Error, spans[i].Status.Code)
			assert.Equal(t, want, textOf(spans[i].Attributes)["error.type"])
			assert.NotContains(t, textOf(spans[i].Attributes), "messaging.message.id")
		}
	})
}

func TestAMessageThatHasAContextAlready(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		m := order()
		m.Properties = map[string]string{"traceparent": foreignParent, "tracestate": "vendor=1"}
		foreign := trace.SpanContextFromContext(propagation.TraceContext{}.Extract(t.Context(), propagation.MapCarrier(m.Properties)))
		ctx, caller := r.tracer.Start(t.Context(), "caller")
		must(r.producer().Send(t.Context(), m))
		must(r.producer().Send(ctx, m))
		m.Properties["traceparent"] = "rubbish"
		must(r.producer().Send(t.Context(), m))

		spans, stored := r.spans("send orders", 3), mqtest.Sent(t, r.b, "orders")
		requireChild(t, foreign, spans[0])
		assert.Equal(t, "vendor=1", stored[0].Properties["tracestate"])
		requireChild(t, caller.SpanContext(), spans[1])
		assert.Equal(t, []trace.SpanID{foreign.SpanID()}, linksOf(spans[1]))
		assert.NotContains(t, stored[1].Properties, "tracestate")
		assert.False(t, spans[2].Parent.IsValid())
		for i, span := range spans {
			assert.Contains(t, stored[i].Properties["traceparent"], span.SpanContext.SpanID().String())
		}
	})
}

func TestOtherHooksRunInsideTheSpan(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		hooks := append(make([]mq.SendHook, 0, 2), mq.SendHook{
			Before: func(ctx context.Context, _ *mq.Message) (context.Context, error) {
				ctx, span := r.tracer.Start(ctx, "hook")
				span.End()
				return ctx, errors.New("forbidden")
			},
		})
		_, err := must(r.b.NewProducer(r.tel.Producer(mq.ProducerOptions{Hooks: hooks}))).Send(t.Context(), order())
		require.Error(t, err)
		send := r.spans("send orders", 1)[0]
		requireChild(t, send.SpanContext, r.spans("hook", 1)[0])
		assert.Equal(t, "forbidden", send.Status.Description)
		assert.Nil(t, hooks[0].After, "the caller's slice is not changed")
	})
}

func TestOptions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, mqtest.New(t), mqotel.Options{
			Propagator: propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{}),
			Attributes: []attribute.KeyValue{attribute.String("store", "eu")},
		})
		p := must(r.b.NewProducer(r.tel.Producer(mq.ProducerOptions{Namespace: "tenant"})))
		must(p.Send(baggage.ContextWithBaggage(t.Context(), must(baggage.Parse("user=ann"))), order()))
		d := must(r.consumer(mq.ConsumerOptions{Namespace: "tenant"}).Receive(t.Context()))
		require.NoError(t, d.Ack())
		assert.Equal(t, "ann", baggage.FromContext(d.Context()).Member("user").Value())
		for _, name := range []string{"send orders", "process orders"} {
			assert.Subset(t, textOf(r.spans(name, 1)[0].Attributes), map[string]string{"store": "eu", "mq.namespace": "tenant"})
		}
		assert.Subset(t, r.metrics(), map[string]float64{
			"messaging.client.sent.messages orders send send mq tenant eu": 1,
			"mq.topic.messages tenant%orders eu":                           1,
		})
	})
	for _, none := range []mq.Conn{nil, (*mq.Broker)(nil)} {
		_, err := mqotel.New(none, mqotel.Options{})
		assert.ErrorIs(t, err, mq.ErrInvalid)
	}
}

func TestWithoutTracingAMessageIsUnchanged(t *testing.T) {
	b := mqtest.New(t)
	tel := must(mqotel.New(b, mqotel.Options{TracerProvider: noop.NewTracerProvider()}))
	defer tel.Close()
	p, forwarded := must(b.NewProducer(tel.Producer(mq.ProducerOptions{}))), order()
	forwarded.Properties = map[string]string{"traceparent": foreignParent, "tracestate": "vendor=1"}
	must(p.SendBatch(t.Context(), []mq.Message{order(), forwarded}))
	stored := mqtest.Sent(t, b, "orders")
	assert.Empty(t, stored[0].Properties)
	assert.Equal(t, forwarded.Properties, stored[1].Properties)
}

func TestSpansHaveOnlyBoundedUTF8(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		m := order()
		m.Tag, m.OrderKey = "a\xffb", strings.Repeat("日", 1000)
		must(r.producer().Send(t.Context(), m))
		require.NoError(t, must(r.consumer(mq.ConsumerOptions{}).Receive(t.Context())).Nack(errors.New("byte \xfe")))
		span := r.spans("process orders", 1)[0]
		assert.Equal(t, "byte \uFFFD", span.Status.Description)
		assert.Subset(t, textOf(span.Attributes), map[string]string{
			"mq.message.tag": "a\uFFFDb", "mq.message.order_key": strings.Repeat("日", 341) + "\uFFFD",
		})
	})
}

// requireOwnTraces checks that each run of a job has a trace to itself, and returns their sends.
func requireOwnTraces(t *testing.T, r *rig, runs int) tracetest.SpanStubs {
	sends := r.spans("send orders", runs)
	for i, process := range r.spans("process orders", runs) {
		assert.False(t, sends[i].Parent.IsValid(), "run %d has a parent", i)
		requireChild(t, sends[i].SpanContext, process)
	}
	return sends
}

func TestEachTickStartsATrace(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		ctx, startUp := r.tracer.Start(t.Context(), "start up")
		ctx, cancel := context.WithTimeout(ctx, 3*time.Hour+time.Minute)
		defer cancel()
		go func() {
			assert.NoError(t, r.producer().SendEvery(ctx, mq.Periodic{Name: "n", Schedule: mq.Every(time.Hour), Message: func(time.Time) mq.Message { return order() }}))
		}()
		require.NoError(t, r.consumer(mq.ConsumerOptions{}).Consume(ctx, func(context.Context, *mq.Delivery) error { return nil }))
		for _, send := range requireOwnTraces(t, r, 3) {
			assert.Equal(t, []trace.SpanID{startUp.SpanContext().SpanID()}, linksOf(send))
		}
	})
}

func TestAJobThatSendsItselfAgainStartsATrace(t *testing.T) {
	for name, next := range map[string]func(d *mq.Delivery) mq.Message{
		"a copy":        func(d *mq.Delivery) mq.Message { return d.Message },
		"the same body": func(*mq.Delivery) mq.Message { return order() },
		"the same key": func(d *mq.Delivery) mq.Message {
			return mq.Message{Topic: d.Topic, UniqueKey: "poll", Body: []byte(d.ID)}
		},
		"the same key, at once": func(d *mq.Delivery) mq.Message {
			return mq.Message{Topic: d.Topic, UniqueKey: "poll", Body: []byte(d.ID)}
		},
		"some other job": func(d *mq.Delivery) mq.Message { return mq.Message{Topic: d.Topic, Body: []byte(d.ID)} },
	} {
		inBubble(t, func(t *testing.T, r *rig) {
			p, c, first := r.producer(), r.consumer(mq.ConsumerOptions{}), order()
			if strings.HasPrefix(name, "the same key") {
				first.UniqueKey = "poll"
			}
			must(p.Send(t.Context(), first))
			d := must(c.Receive(t.Context()))
			require.NoError(t, errors.Join(d.Ack(), r.b.Flush(t.Context())))
			again := next(d)
			if !strings.HasSuffix(name, "at once") {
				again.Delay = time.Hour
			}
			must(p.Send(d.Context(), again))
			require.NoError(t, must(c.Receive(t.Context())).Ack())

			firstRun := r.spans("process orders", 2)[0].SpanContext
			if name == "some other job" {
				requireChild(t, firstRun, r.spans("send orders", 2)[1])
			} else {
				assert.Contains(t, linksOf(requireOwnTraces(t, r, 2)[1]), firstRun.SpanID(), name)
			}
		})
	}
}

func TestAnUntracedMessageDoesNotJoinTheReceiversTrace(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		mqtest.Seed(t, r.b, "orders", "order")
		ctx, startUp := r.tracer.Start(t.Context(), "start up")
		require.NoError(t, must(r.consumer(mq.ConsumerOptions{}).Receive(ctx)).Ack())
		process := r.spans("process orders", 1)[0]
		assert.False(t, process.Parent.IsValid())
		assert.Equal(t, []trace.SpanID{startUp.SpanContext().SpanID()}, linksOf(process))
	})
}
