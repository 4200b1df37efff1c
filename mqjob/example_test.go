package mqjob_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/mqjob"
)

func Example() {
	ctx, b, p, remove := openTemp()
	defer remove()

	type Image struct{ Name string }
	var resize = mqjob.Kind[Image, string]{Name: "resize", Topic: "jobs"} // arguments, result

	handler, err := mqjob.NewHandler(nil, resize.Handle(func(ctx context.Context, d *mq.Delivery, image Image) (string, error) {
		return "small-" + image.Name, nil // An error means a retry.
	}))
	check(err)
	workers, err := b.NewConsumer(mq.ConsumerOptions{Group: "workers", Topic: "jobs", Concurrency: 8, Timeout: time.Minute})
	check(err)
	go workers.Consume(ctx, handler) //nolint:errcheck // It returns when the broker is closed.

	sent, err := resize.Send(ctx, p, Image{"cat.jpg"}, mq.Message{})
	check(err)
	small, err := resize.Wait(ctx, b, "workers", sent.ID)
	fmt.Println(small, err)
	// Output: small-cat.jpg <nil>
}

// A job runs when a set of others has ended, even if one of them died.
func Example_afterOthers() {
	ctx, b, p, remove := openTemp()
	defer remove()
	convert := mqjob.Kind[string, mqjob.None]{Name: "convert", Topic: "jobs"}
	converts := convert.Handle(func(_ context.Context, _ *mq.Delivery, file string) (mqjob.None, error) {
		if filepath.Ext(file) != ".jpg" {
			return mqjob.None{}, mq.Permanent(errors.New("not an image"))
		}
		return mqjob.None{}, nil
	})
	files := []string{"a.jpg", "b.pdf", "c.jpg"}

	summary := mqjob.Kind[[]string, int]{Name: "summary", Topic: "jobs"}
	route := summary.Handle(func(ctx context.Context, d *mq.Delivery, files []string) (acked int, _ error) {
		for _, file := range files {
			switch status, err := b.Status(ctx, "workers", "jobs", convert.Key(file)); {
			case errors.Is(err, mq.ErrNotFound): // It ended longer ago than Retention.
			case err != nil:
				return 0, err
			case !status.State.Ended():
				return 0, mq.Snooze(time.Second) // This spends no attempt, and frees the worker.
			case status.State == mq.StateAcked:
				acked++
			}
		}
		return acked, nil
	})
	err := b.Update(ctx, func(tx *mq.Tx) (err error) { // All are sent, or none.
		for _, file := range files {
			err = errors.Join(err, convert.SendTx(tx, p, file, mq.Message{UniqueKey: file}))
		}
		return errors.Join(err, summary.SendTx(tx, p, files, mq.Message{UniqueKey: "album-1"}))
	})
	check(err)

	defer work(b, mq.ConsumerOptions{Group: "workers", Topic: "jobs"}, converts, route)()
	fmt.Println(must(summary.Wait(ctx, b, "workers", summary.Key("album-1"))), "of", len(files))
	// Output: 2 of 3
}

// A job is sent each night. An operator can also have it sent now.
func Example_periodic() {
	ctx, b, p, remove := openTemp()
	defer remove()
	report := mqjob.Kind[string, mqjob.None]{Name: "report", Topic: "jobs"}

	nightly := mq.Periodic{Name: "nightly", Schedule: mq.Daily(3, 0, time.UTC), Message: func(tick time.Time) mq.Message {
		m, _ := report.Message(tick.Format(time.DateOnly), mq.Message{}) // A string always encodes.
		return m
	}}
	go p.SendEvery(ctx, nightly) //nolint:errcheck // It returns when the broker is closed.

	for len(must(b.Periodics(ctx))) == 0 {
		time.Sleep(time.Millisecond)
	}
	listed := must(b.Periodics(ctx))[0]
	fmt.Println(listed.Name, "is next due at", listed.Next.UTC().Format(time.Kitchen))
	sent := must(b.SendNow(ctx, "nightly"))
	status := must(b.Status(ctx, "workers", "jobs", sent.ID))
	fmt.Println("a", status.Tag, "is", status.State)
	// Output:
	// nightly is next due at 3:00AM
	// a report is ready
}

// work runs some kinds' jobs until stop is called.
func work(conn mq.Conn, opts mq.ConsumerOptions, routes ...mqjob.Route) (stop func()) {
	consumer, handler := must(conn.NewConsumer(opts)), must(mqjob.NewHandler(nil, routes...))
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- consumer.Consume(ctx, handler) }()
	return func() {
		cancel()
		check(<-stopped)
	}
}

func openTemp() (_ context.Context, _ *mq.Broker, _ *mq.Producer, remove func()) {
	dir := must(os.MkdirTemp("", "mqjob"))
	b := must(mq.Open(filepath.Join(dir, "jobs.db"), mq.Options{}))
	return context.Background(), b, must(b.NewProducer(mq.ProducerOptions{})), func() { check(errors.Join(b.Close(), os.RemoveAll(dir))) }
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
