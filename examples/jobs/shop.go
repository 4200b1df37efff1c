package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mq/mq"
	"github.com/mq/mq/mqjob"
)

// These are the kinds of job. A thumbnail's result is the name of its file.
var (
	emailJob     = mqjob.Kind[email, none]{Name: "email", Topic: "jobs"}
	thumbnailJob = mqjob.Kind[thumbnail, string]{Name: "thumbnail", Topic: "jobs"}
	reminderJob  = mqjob.Kind[reminder, none]{Name: "reminder", Topic: "jobs"}
	reportJob    = mqjob.Kind[report, none]{Name: "report", Topic: "jobs"}
	orderJob     = mqjob.Kind[order, none]{Name: "order", Topic: "orders"}
)

type none = mqjob.None

// These are their arguments.
type (
	email struct {
		To       string `json:"to"`
		Template string `json:"template"`
	}
	thumbnail struct {
		Image string `json:"image"`
	}
	reminder struct {
		Customer string `json:"customer"`
	}
	report struct {
		Day string `json:"day"`
	}
	order struct {
		Customer string `json:"customer"`
		Cents    int    `json:"cents"`
	}
)

// shop makes up customers, and sends jobs for them.
type shop struct {
	producer *mq.Producer
	aborter  aborter // nil on a cluster, where the shop sends no reminders
	opened   time.Time
}

type aborter interface {
	Abort(ctx context.Context, topic, idOrUniqueKey string) error
}

func runShop(ctx context.Context, conn mq.Conn, _ *slog.Logger) error {
	producer, err := conn.NewProducer(mq.ProducerOptions{})
	if err != nil {
		return err
	}
	s := shop{producer: producer, opened: time.Now()}
	s.aborter, _ = conn.(aborter)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.serveCustomers(ctx) })
	if !isCluster(conn) {
		group.Go(func() error { return producer.SendEvery(ctx, nightlyReport) })
	}
	return group.Wait()
}

var nightlyReport = mq.Periodic{
	Name:     "nightly-report",
	Schedule: mq.Daily(0, 0, time.UTC),
	Message: func(tick time.Time) mq.Message {
		m, _ := reportJob.Message(report{Day: tick.AddDate(0, 0, -1).Format(time.DateOnly)}, mq.Message{}) // A string always encodes.
		return m
	},
}

// serveCustomers has from 4 to 36 visits a second, in waves of a minute, so that a backlog comes and goes.
func (s shop) serveCustomers(ctx context.Context) error {
	for n := 0; ; n++ {
		perSecond := 20 + 16*math.Sin(2*math.Pi*time.Since(s.opened).Minutes())
		if sleep(ctx, time.Duration(float64(time.Second)/perSecond)) != nil {
			return nil
		}
		err := s.visit(context.WithoutCancel(ctx), n, fmt.Sprintf("customer-%d", rand.IntN(300)))
		if err != nil && !errors.Is(err, mq.ErrFull) { // A full queue turns the visitor away.
			return err
		}
	}
}

func (s shop) visit(ctx context.Context, n int, customer string) (err error) {
	with := mq.Message{Keys: []string{customer}}
	switch n % 10 {
	case 0:
		with.ExpireAt = time.Now().Add(time.Hour) // Its link is of no use after that.
		_, err = emailJob.On("urgent").Send(ctx, s.producer, email{To: customer + "@example.com", Template: "password-reset"}, with)
	case 1:
		err = s.addToCart(ctx, customer)
	case 2, 3:
		err = s.checkOut(ctx, customer)
	case 4, 5, 6:
		_, err = emailJob.Send(ctx, s.producer, email{To: customer + "@example.com", Template: "newsletter"}, with)
	default:
		_, err = thumbnailJob.Send(ctx, s.producer, thumbnail{Image: uploadName(n)}, with)
	}
	return err
}

func uploadName(n int) string {
	switch n % 500 {
	case 7:
		return fmt.Sprintf("upload-%d.pdf", n)
	case 18:
		return fmt.Sprintf("panorama-%d.jpg", n)
	}
	return fmt.Sprintf("upload-%d.jpg", n)
}

// cartIdle is how long after a customer's last change of the cart the reminder comes.
const cartIdle = 2 * time.Minute

// addToCart schedules the customer's reminder, in place of any that waits.
func (s shop) addToCart(ctx context.Context, customer string) error {
	if s.aborter == nil {
		return nil
	}
	_, err := reminderJob.Send(ctx, s.producer, reminder{Customer: customer}, mq.Message{UniqueKey: customer, Replace: true, Delay: cartIdle})
	return err
}

var partners = []string{"acme", "globex", "initech"}

// checkOut stops the customer's reminder, even one that has begun, and sends the order to a partner.
func (s shop) checkOut(ctx context.Context, customer string) error {
	if s.aborter != nil {
		err := s.aborter.Abort(ctx, reminderJob.Topic, reminderJob.Key(customer))
		if err != nil && !errors.Is(err, mq.ErrNotFound) {
			return err
		}
	}
	with := mq.Message{OrderKey: partners[rand.IntN(len(partners))], Keys: []string{customer}}
	_, err := orderJob.Send(ctx, s.producer, order{Customer: customer, Cents: 100 + rand.IntN(9900)}, with)
	return err
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
