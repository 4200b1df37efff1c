package mqwatermill_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/mq/mq"
	"github.com/mq/mq/mqwatermill"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A Watermill router handles a store's messages, one of which is delayed.
func Example() {
	dir, err := os.MkdirTemp("", "mq")
	check(err)
	defer os.RemoveAll(dir)
	broker, err := mq.Open(filepath.Join(dir, "queue.db"), mq.Options{})
	check(err)
	defer broker.Close()

	pub, err := mqwatermill.NewPublisher(broker, mqwatermill.PublisherOptions{})
	check(err)
	sub, err := mqwatermill.NewSubscriber(broker, mq.ConsumerOptions{Group: "mail"})
	check(err)

	reminder := message.NewMessage("1", []byte("reminder"))
	delay.Message(reminder, delay.For(50*time.Millisecond))
	check(pub.Publish("users.signed-up", reminder, message.NewMessage("2", []byte("welcome"))))

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	check(err)
	router.AddConsumerHandler("mail", "users.signed-up", sub, func(msg *message.Message) error {
		fmt.Println(string(msg.Payload))
		if msg.UUID == "1" {
			stop()
		}
		return nil
	})
	check(router.Run(ctx))
	// Output:
	// welcome
	// reminder
}

// Different customers' messages are handled side by side, and each customer's in order.
func ExamplePublisherOptions() {
	dir, err := os.MkdirTemp("", "mq")
	check(err)
	defer os.RemoveAll(dir)
	broker, err := mq.Open(filepath.Join(dir, "queue.db"), mq.Options{})
	check(err)
	defer broker.Close()

	pub, err := mqwatermill.NewPublisher(broker, mqwatermill.PublisherOptions{
		OrderKey: func(m *message.Message) string { return m.Metadata.Get("customer") },
	})
	check(err)
	sub, err := mqwatermill.NewSubscriber(broker, mq.ConsumerOptions{Group: "billing", Concurrency: 8})
	check(err)
	defer sub.Close()

	for _, customer := range []string{"ada", "ada", "bob"} {
		order := message.NewMessage("", []byte("order"))
		order.Metadata.Set("customer", customer)
		check(pub.Publish("orders", order))
	}
	orders, err := sub.Subscribe(context.Background(), "orders")
	check(err)
	for _, order := range []*message.Message{<-orders, <-orders} { // Ada's second order waits for her first.
		fmt.Println(order.Metadata.Get("customer"))
		order.Ack()
	}
	(<-orders).Ack()
	// Unordered output:
	// ada
	// bob
}

func ExampleName() {
	fmt.Println(mqwatermill.Name("orders"))
	fmt.Println(mqwatermill.Name("orders.created"))
	// Output:
	// orders
	// orders|2Ecreated
}
