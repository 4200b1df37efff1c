package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/mq/mq"
)

// work runs the shop and its workers. Once ctx ends, it returns when the running jobs have.
func work(ctx context.Context, broker *mq.Broker, logger *slog.Logger) error {
	producer, err := broker.NewProducer(mq.ProducerOptions{})
	if err != nil {
		return err
	}
	workers, err := broker.NewConsumer(mq.ConsumerOptions{
		Group:       "workers",
		Topics:      []string{"urgent", "jobs"},
		Weights:     []int{1, 0}, // An urgent job passes any backlog.
		Concurrency: 8,
		Timeout:     5 * time.Second,
		MaxAttempts: 4,
		Backoff:     []time.Duration{2 * time.Second, 10 * time.Second, 30 * time.Second},
		Jitter:      0.2,
		Middleware:  []func(mq.Handler) mq.Handler{limit(rate.NewLimiter(jobsPerSecond, 1))},
		Hooks:       []mq.DeliveryHook{logDeadLetters(logger)},
	})
	if err != nil {
		return err
	}
	webhooks, err := broker.NewConsumer(mq.ConsumerOptions{Group: "partner", Topic: "orders", Ordered: true, Concurrency: 4})
	if err != nil {
		return err
	}

	s := shop{broker: broker, producer: producer, logger: logger, opened: time.Now()}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return workers.Consume(ctx, byKind(handle(s.sendEmail), handle(s.makeThumbnail), handle(s.remind), handle(s.report)))
	})
	group.Go(func() error { return webhooks.Consume(ctx, byKind(handle(s.tellPartner))) })
	group.Go(func() error {
		return producer.SendEvery(ctx, mq.Periodic{
			Name:     "nightly-report",
			Schedule: mq.Daily(0, 0, time.UTC),
			Message: func(tick time.Time) mq.Message {
				return message("jobs", report{Day: tick.AddDate(0, 0, -1).Format(time.DateOnly)})
			},
		})
	})
	group.Go(func() error { return s.serveCustomers(ctx) })
	return group.Wait()
}

const jobsPerSecond = 20

// limit is middleware that starts handlers no faster than a limiter allows.
func limit(limiter *rate.Limiter) func(mq.Handler) mq.Handler {
	return func(next mq.Handler) mq.Handler {
		return func(ctx context.Context, d *mq.Delivery) error {
			if err := limiter.Wait(ctx); err != nil {
				return mq.Snooze(time.Second) // Its turn would come after the Timeout, which is not its fault.
			}
			return next(ctx, d)
		}
	}
}

func logDeadLetters(logger *slog.Logger) mq.DeliveryHook {
	return mq.DeliveryHook{After: func(_ context.Context, d *mq.Delivery, outcome mq.Outcome, err error) {
		if outcome == mq.OutcomeDeadLettered {
			logger.Warn("gave up on a job", "kind", d.Tag, "id", d.ID, "attempts", d.Attempt, "error", err)
		}
	}}
}

// job is a struct that travels as JSON, with its kind as the message's tag.
type job interface{ kind() string }

func message(topic string, j job) mq.Message {
	body, _ := json.Marshal(j) // Structs of strings and numbers always encode.
	return mq.Message{Topic: topic, Tag: j.kind(), Body: body}
}

// route is the handler for one kind of job.
type route struct {
	kind    string
	handler mq.Handler
}

func handle[J job](do func(context.Context, J) error) route {
	var zero J
	return route{zero.kind(), func(ctx context.Context, d *mq.Delivery) error {
		var j J
		if err := json.Unmarshal(d.Body, &j); err != nil {
			return mq.Permanent(err)
		}
		return do(ctx, j)
	}}
}

func byKind(routes ...route) mq.Handler {
	return func(ctx context.Context, d *mq.Delivery) error {
		for _, r := range routes {
			if r.kind == d.Tag {
				return r.handler(ctx, d)
			}
		}
		return mq.Permanent(fmt.Errorf("no handler for jobs of the kind %q", d.Tag))
	}
}
