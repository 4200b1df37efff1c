package mqjob_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/mqjob"
)

// docs/jobs.md quotes these examples.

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

// An export shows its progress, goes on from there after a restart, and has a cancel button.
func Example_export() {
	ctx, b, p, remove := openTemp()
	defer remove()
	stuck := make(chan struct{})
	writePage := func(ctx context.Context, page int) error {
		if page == 3 {
			close(stuck)
			<-ctx.Done()
		}
		return ctx.Err()
	}

	export := mqjob.Kind[int, string]{Name: "export", Topic: "jobs"}
	route := export.Handle(func(ctx context.Context, d *mq.Delivery, pages int) (string, error) {
		done, _ := strconv.Atoi(string(d.Saved)) // A retry goes on from here.
		for ; done < pages; done++ {
			if err := writePage(ctx, done); err != nil { // Abort cancels ctx.
				return "", err
			} else if err := d.Save(ctx, []byte(strconv.Itoa(done+1))); err != nil {
				return "", err
			}
		}
		return "export.csv", nil
	})
	defer work(b, mq.ConsumerOptions{Group: "workers", Topic: "jobs"}, route)()
	sent := must(export.Send(ctx, p, 10, mq.Message{}))
	<-stuck

	status, err := b.Status(ctx, "workers", "jobs", sent.ID) // the progress bar: status.Saved
	check(err)
	err = b.Abort(ctx, "jobs", sent.ID) // the cancel button
	check(err)

	fmt.Printf("%s, %s pages done\n", status.State, status.Saved)
	_, err = export.Wait(ctx, b, "workers", sent.ID)
	var end *mqjob.EndError
	if errors.As(err, &end) {
		fmt.Println(end.State)
	}
	// Output:
	// in-flight, 3 pages done
	// aborted
}

// A document is indexed once its edits have stopped.
func Example_debounce() {
	ctx, b, p, remove := openTemp()
	defer remove()
	type Edit struct{ Doc, Text string }
	index := mqjob.Kind[Edit, string]{Name: "index", Topic: "jobs"}

	for _, edit := range []Edit{{"doc-7", "H"}, {"doc-7", "Hel"}, {"doc-7", "Hello"}} {
		_, err := index.Send(ctx, p, edit, mq.Message{UniqueKey: edit.Doc, Replace: true, Delay: 30 * time.Second})
		check(err)
	}

	for waiting, err := range b.Scheduled(ctx, "jobs") {
		check(err)
		fmt.Println(must(index.Args(waiting.Message)))
	}
	// Output: {doc-7 Hello}
}

// Tenants take turns, so neither one's backlog nor its broken server holds up another.
func Example_webhooks() {
	ctx, b, p, remove := openTemp()
	defer remove()
	type Event struct{ Tenant, Text string }
	post := func(_ context.Context, e Event) error {
		if e.Tenant == "acme" {
			return errors.New("503 Service Unavailable")
		}
		fmt.Println(e.Tenant, "got", e.Text)
		return nil
	}

	webhook := mqjob.Kind[Event, mqjob.None]{Name: "webhook", Topic: "webhooks"}
	opts := mq.ConsumerOptions{Group: "webhooks", Topic: "webhooks", Concurrency: 32, KeyConcurrency: 2, KeyRate: 10, Timeout: 10 * time.Second}
	route := webhook.Handle(func(ctx context.Context, d *mq.Delivery, e Event) (mqjob.None, error) {
		if err := post(ctx, e); err != nil {
			return mqjob.None{}, mq.Outage(err) // Only this tenant waits, and no attempt is spent.
		}
		return mqjob.None{}, nil
	})
	var last string
	for _, e := range []Event{{"acme", "order 1"}, {"acme", "order 2"}, {"acme", "order 3"}, {"zeta", "order 4"}} {
		sent, err := webhook.Send(ctx, p, e, mq.Message{OrderKey: e.Tenant, ExpireAt: time.Now().Add(72 * time.Hour)})
		check(err)
		last = sent.ID
	}
	defer work(b, opts, route)()
	must(webhook.Wait(ctx, b, "webhooks", last))
	// Output: zeta got order 4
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
