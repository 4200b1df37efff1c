package mqtest_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"net"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/mqtest"
	"github.com/mq/mq/remoting"
)

func Example() {
	asTest(func(t testing.TB) {
		b := mqtest.New(t)
		p, _ := b.NewProducer(mq.ProducerOptions{})
		c, _ := b.NewConsumer(mq.ConsumerOptions{Group: "billing", Topic: "orders"})
		go func() {
			_ = c.Consume(context.Background(), func(ctx context.Context, d *mq.Delivery) error {
				_, err := p.Send(ctx, mq.Message{Topic: "invoices", Body: fmt.Appendf(nil, "invoice for %s", d.Body)})
				return err
			})
		}()

		_, _ = p.Send(context.Background(), mq.Message{Topic: "orders", Body: []byte("order 1")})
		mqtest.WaitIdle(t, b, "billing", time.Minute)
		for _, r := range mqtest.Sent(t, b, "invoices") {
			fmt.Println(string(r.Body))
		}
	})
	// Output: invoice for order 1
}

func ExampleFailSends() {
	asTest(func(t testing.TB) {
		b := mqtest.New(t)
		p, _ := b.NewProducer(mq.ProducerOptions{})
		outage := errors.New("outage")
		stop := mqtest.FailSends(t, b, func(mq.Record) error { return outage })

		m := mq.Message{Topic: "orders", Body: []byte("order 1")}
		_, err := p.Send(context.Background(), m)
		fmt.Println(errors.Is(err, outage))
		stop()
		_, err = p.Send(context.Background(), m)
		fmt.Println(err)
	})
	// Output:
	// true
	// <nil>
}

func ExampleServe() {
	asTest(func(t testing.TB) {
		// For the Go client: primitive.NewPassthroughResolver([]string{addr}).
		addr := mqtest.Serve(t, mqtest.New(t))
		fmt.Println(netip.MustParseAddrPort(addr).Addr())
	})
	// Output: 127.0.0.1
}

func ExampleServeShared() {
	var addrs []string
	for range 2 {
		asTest(func(t testing.TB) {
			b := mqtest.New(t)
			addrs = append(addrs, mqtest.ServeShared(t, b, remoting.Options{}))
			mqtest.Seed(t, b, "orders", "order 1")
			fmt.Println(len(mqtest.Sent(t, b, "orders")))
		})
	}
	fmt.Println(addrs[0] == addrs[1])
	// Output:
	// 1
	// 1
	// true
}

func ExampleAdvance() {
	asTest(func(t testing.TB) {
		b := mqtest.New(t)
		p, _ := b.NewProducer(mq.ProducerOptions{})
		_, _ = p.Send(context.Background(), mq.Message{Topic: "reminders", Body: []byte("pay"), Delay: 30 * time.Minute})

		mqtest.Advance(t, b, 29*time.Minute)
		fmt.Println("at 29:", len(mqtest.Sent(t, b, "reminders")))
		mqtest.Advance(t, b, time.Minute)
		fmt.Println("at 30:", len(mqtest.Sent(t, b, "reminders")))
	})
	// Output:
	// at 29: 0
	// at 30: 1
}

func ExampleWaiting() {
	asTest(func(t testing.TB) {
		b := mqtest.New(t)
		p, _ := b.NewProducer(mq.ProducerOptions{})
		_, _ = p.Send(context.Background(), mq.Message{Topic: "reminders", Body: []byte("pay"), Delay: 2 * time.Hour})

		for _, r := range mqtest.Waiting(t, b, "reminders") {
			fmt.Printf("%s in %s\n", r.Body, r.DeliverAt.Sub(mqtest.Now(b)).Round(time.Hour))
		}
	})
	// Output: pay in 2h0m0s
}

func ExampleWaitDeliveries() {
	asTest(func(t testing.TB) {
		b := mqtest.New(t)
		mqtest.Seed(t, b, "orders", "order 1")
		c, _ := b.NewConsumer(mq.ConsumerOptions{Group: "billing", Topic: "orders", Backoff: []time.Duration{time.Hour}})
		go func() {
			_ = c.Consume(context.Background(), func(_ context.Context, d *mq.Delivery) error {
				if d.Attempt == 1 {
					return errors.New("card declined")
				}
				return nil
			})
		}()

		mqtest.WaitDeliveries(t, b, "billing", 1, time.Minute)
		mqtest.Advance(t, b, time.Hour)
		mqtest.WaitIdle(t, b, "billing", time.Minute)
		mqtest.NoDeadLetters(t, b, "billing")
		for _, d := range mqtest.Deliveries(t, b, "billing") {
			fmt.Println(d.Attempt, d.Outcome, d.Err)
		}
	})
	// Output:
	// 1 failed card declined
	// 2 acked <nil>
}

func ExampleWaitSent() {
	asTest(func(t testing.TB) {
		b := mqtest.New(t)
		p, _ := b.NewProducer(mq.ProducerOptions{})
		go func() { _, _ = p.Send(context.Background(), mq.Message{Topic: "orders", Body: []byte("order 1")}) }()

		fmt.Printf("%s\n", mqtest.WaitSent(t, b, "orders", 1, time.Minute)[0].Body)
	})
	// Output: order 1
}

func ExampleStrictTopics() {
	asTest(func(t testing.TB) {
		b := mqtest.New(t)
		mqtest.StrictTopics(t, b, "orders")
		p, _ := b.NewProducer(mq.ProducerOptions{})

		_, err := p.Send(context.Background(), mq.Message{Topic: "ordres", Body: []byte("order 1")})
		fmt.Println(errors.Is(err, mq.ErrNotFound))
	})
	// Output: true
}

func ExampleFailRequests() {
	asTest(func(t testing.TB) {
		b := mqtest.New(t)
		client := dial(t, mqtest.Serve(t, b)) // It stands for a RocketMQ client.
		const busy = 2
		mqtest.FailRequests(t, b, mqtest.Requests{Kind: mqtest.Send, Topic: "orders", Times: 1}, remoting.Fault{Code: busy})

		fmt.Println(client.send("orders").Code)
		fmt.Println(client.send("orders").Code)
	})
	// Output:
	// 2
	// 0
}

func ExampleStopServing() {
	asTest(func(t testing.TB) {
		b := mqtest.New(t)
		addr := mqtest.Serve(t, b)
		reachable := func() bool {
			conn, err := net.Dial("tcp", addr)
			return err == nil && conn.Close() == nil
		}

		restart := mqtest.StopServing(t, b)
		fmt.Println(reachable())
		restart()
		fmt.Println(reachable())
	})
	// Output:
	// false
	// true
}

func ExampleClientTLS() {
	asTest(func(t testing.TB) {
		addr := mqtest.ServeWith(t, mqtest.New(t), remoting.Options{RequireTLS: true})

		socket, err := tls.Dial("tcp", addr, mqtest.ClientTLS(t))
		if err != nil {
			log.Fatal(err)
		}
		defer socket.Close()
		fmt.Println(socket.ConnectionState().PeerCertificates[0].Subject)
	})
	// Output: CN=mqtest
}

// asTest lends an example the parts of a *testing.T that mqtest uses.
func asTest(example func(testing.TB)) {
	t := &exampleT{}
	example(t)
	for _, cleanup := range slices.Backward(t.cleanups) {
		cleanup()
	}
}

type exampleT struct {
	testing.TB
	cleanups []func()
}

func (t *exampleT) Helper()                           {}
func (t *exampleT) Name() string                      { return "Example" }
func (t *exampleT) Cleanup(f func())                  { t.cleanups = append(t.cleanups, f) }
func (t *exampleT) Errorf(format string, args ...any) { log.Fatalf(format, args...) }
func (t *exampleT) Fatalf(format string, args ...any) { log.Fatalf(format, args...) }

func (t *exampleT) TempDir() string {
	dir, err := os.MkdirTemp("", "mqtest")
	if err != nil {
		log.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}
