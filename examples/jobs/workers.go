package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mq/mq"
	"github.com/mq/mq/mqjob"
)

// runWorkers does the shop's jobs. Once ctx ends, it returns when the running ones have.
func runWorkers(ctx context.Context, conn mq.Conn, logger *slog.Logger) error {
	workers, err := conn.NewConsumer(mq.ConsumerOptions{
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
	byPartner := mq.ConsumerOptions{Group: "partner", Topic: "orders", Concurrency: 4}
	if !isCluster(conn) {
		byPartner.KeyConcurrency, byPartner.KeyRate = 2, 5 // Partners take turns, so one that is down holds up no other.
	}
	webhooks, err := conn.NewConsumer(byPartner)
	if err != nil {
		return err
	}

	w := worker{logger: logger, started: time.Now()}
	handler, err := mqjob.NewHandler(logger,
		emailJob.Handle(w.sendEmail), thumbnailJob.Handle(w.makeThumbnail), reminderJob.Handle(w.remind),
		reportJob.Handle(w.report), orderJob.Handle(w.tellPartner))
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return workers.Consume(ctx, handler) })
	group.Go(func() error { return webhooks.Consume(ctx, handler) })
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

// worker pretends to do jobs. It talks to nothing but the queue.
type worker struct {
	logger  *slog.Logger
	started time.Time
}

func (w worker) sendEmail(ctx context.Context, _ *mq.Delivery, e email) (none, error) {
	switch rand.IntN(40) {
	case 0:
		return none{}, errors.New("smtp: connection reset by peer")
	case 1:
		return none{}, mq.RetryAfter(20*time.Second, fmt.Errorf("smtp: 451 %s is greylisted", e.To))
	}
	return none{}, sleep(ctx, 50*time.Millisecond)
}

func (w worker) makeThumbnail(ctx context.Context, _ *mq.Delivery, t thumbnail) (string, error) {
	takes := 200 * time.Millisecond
	switch {
	case !strings.HasSuffix(t.Image, ".jpg"):
		return "", mq.Permanent(fmt.Errorf("%s is not an image", t.Image))
	case strings.HasPrefix(t.Image, "panorama"):
		takes = time.Minute // The consumer's Timeout ends this.
	case rand.IntN(30) == 0:
		return "", mq.Snooze(5 * time.Second) // The upload has not finished.
	}
	return "small-" + t.Image, sleep(ctx, takes)
}

func (w worker) remind(ctx context.Context, d *mq.Delivery, r reminder) (none, error) {
	return w.sendEmail(ctx, d, email{To: r.Customer + "@example.com", Template: "your-cart"})
}

func (w worker) report(_ context.Context, _ *mq.Delivery, r report) (none, error) {
	w.logger.Info("made the nightly report", "day", r.Day)
	return none{}, nil
}

// tellPartner finds one of the partners down for the second of every four half minutes.
func (w worker) tellPartner(ctx context.Context, d *mq.Delivery, _ order) (none, error) {
	if d.OrderKey == "acme" && time.Since(w.started)/(30*time.Second)%4 == 1 {
		return none{}, mq.Outage(errors.New("acme: 503 Service Unavailable"))
	}
	return none{}, sleep(ctx, 100*time.Millisecond)
}
