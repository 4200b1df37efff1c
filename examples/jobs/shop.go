package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"strings"
	"time"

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

// shop makes up customers, and pretends to do their jobs. It talks to nothing but the queue.
type shop struct {
	broker   *mq.Broker
	producer *mq.Producer
	logger   *slog.Logger
	opened   time.Time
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
	_, err := reminderJob.Send(ctx, s.producer, reminder{Customer: customer}, mq.Message{UniqueKey: customer, Replace: true, Delay: cartIdle})
	return err
}

var partners = []string{"acme", "globex", "initech"}

// checkOut stops the customer's reminder, even one that has begun, and sends the order to a partner.
func (s shop) checkOut(ctx context.Context, customer string) error {
	err := s.broker.Abort(ctx, reminderJob.Topic, reminderJob.Key(customer))
	if err != nil && !errors.Is(err, mq.ErrNotFound) {
		return err
	}
	with := mq.Message{OrderKey: partners[rand.IntN(len(partners))], Keys: []string{customer}}
	_, err = orderJob.Send(ctx, s.producer, order{Customer: customer, Cents: 100 + rand.IntN(9900)}, with)
	return err
}

func (s shop) sendEmail(ctx context.Context, _ *mq.Delivery, e email) (none, error) {
	switch rand.IntN(40) {
	case 0:
		return none{}, errors.New("smtp: connection reset by peer")
	case 1:
		return none{}, mq.RetryAfter(20*time.Second, fmt.Errorf("smtp: 451 %s is greylisted", e.To))
	}
	return none{}, sleep(ctx, 50*time.Millisecond)
}

func (s shop) makeThumbnail(ctx context.Context, _ *mq.Delivery, t thumbnail) (string, error) {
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

func (s shop) remind(ctx context.Context, d *mq.Delivery, r reminder) (none, error) {
	return s.sendEmail(ctx, d, email{To: r.Customer + "@example.com", Template: "your-cart"})
}

func (s shop) report(_ context.Context, _ *mq.Delivery, r report) (none, error) {
	s.logger.Info("made the nightly report", "day", r.Day)
	return none{}, nil
}

// tellPartner finds one of the partners down for the second of every four half minutes.
func (s shop) tellPartner(ctx context.Context, d *mq.Delivery, _ order) (none, error) {
	if d.OrderKey == "acme" && time.Since(s.opened)/(30*time.Second)%4 == 1 {
		return none{}, mq.Outage(errors.New("acme: 503 Service Unavailable"))
	}
	return none{}, sleep(ctx, 100*time.Millisecond)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
