package mqhttp_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"

	"github.com/mq/mq"
	"github.com/mq/mq/mqhttp"
)

func ExampleDial() {
	dir, err := os.MkdirTemp("", "mq")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)

	// One process has the store, and serves it.
	b, err := mq.Open(filepath.Join(dir, "jobs.db"), mq.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer b.Close()
	token := rand.Text()
	server := httptest.NewServer(mqhttp.Handler(b, mqhttp.Options{Token: token, AllowChanges: true}))
	defer server.Close()

	// Others call Dial in place of mq.Open.
	ctx := context.Background()
	conn, err := mqhttp.Dial(ctx, server.URL, mqhttp.DialOptions{Token: token})
	if err != nil {
		log.Panic(err)
	}
	defer conn.Close()
	p, err := conn.NewProducer(mq.ProducerOptions{})
	if err != nil {
		log.Panic(err)
	}
	c, err := conn.NewConsumer(mq.ConsumerOptions{Group: "mailer", Topic: "emails"})
	if err != nil {
		log.Panic(err)
	}
	go c.Consume(ctx, func(_ context.Context, d *mq.Delivery) error { //nolint:errcheck // Close ends it.
		fmt.Println("writing to", string(d.Body))
		return nil
	})

	sent, err := p.Send(ctx, mq.Message{Topic: "emails", Body: []byte("ada@example.com")})
	if err != nil {
		log.Panic(err)
	}
	status, err := conn.Wait(ctx, "mailer", "emails", sent.ID)
	fmt.Println(status.State, err)
	// Output:
	// writing to ada@example.com
	// acked <nil>
}
