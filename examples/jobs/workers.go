package main

import (
	"context"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mq/mq"
	"github.com/mq/mq/mqjob"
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
		Rate:        jobsPerSecond,
		Hooks:       []mq.DeliveryHook{logDeadLetters(logger)},
	})
	if err != nil {
		return err
	}
	// Partners take turns, so one that is down holds up no other.
	webhooks, err := broker.NewConsumer(mq.ConsumerOptions{Group: "partner", Topic: "orders", Concurrency: 4, KeyConcurrency: 2, KeyRate: 5})
	if err != nil {
		return err
	}

	s := shop{broker: broker, producer: producer, logger: logger, opened: time.Now()}
	handler, err := mqjob.NewHandler(logger,
		emailJob.Handle(s.sendEmail), thumbnailJob.Handle(s.makeThumbnail), reminderJob.Handle(s.remind),
		reportJob.Handle(s.report), orderJob.Handle(s.tellPartner))
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return workers.Consume(ctx, handler) })
	group.Go(func() error { return webhooks.Consume(ctx, handler) })
	group.Go(func() error {
		return producer.SendEvery(ctx, mq.Periodic{
			Name:     "nightly-report",
			Schedule: mq.Daily(0, 0, time.UTC),
			Message: func(tick time.Time) mq.Message {
				m, _ := reportJob.Message(report{Day: tick.AddDate(0, 0, -1).Format(time.DateOnly)}, mq.Message{}) // A string always encodes.
				return m
			},
		})
	})
	group.Go(func() error { return s.serveCustomers(ctx) })
	return group.Wait()
}

const jobsPerSecond = 20

func logDeadLetters(logger *slog.Logger) mq.DeliveryHook {
	return mq.DeliveryHook{After: func(_ context.Context, d *mq.Delivery, outcome mq.Outcome, err error) {
		if outcome == mq.OutcomeDeadLettered {
			logger.Warn("gave up on a job", "kind", d.Tag, "id", d.ID, "attempts", d.Attempt, "error", err)
		}
	}}
}
