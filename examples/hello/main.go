// Hello is the README's program. It leaves orders.db in the current directory.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/mq/mq"
)

func main() {
	ctx := context.Background()
	broker := must(mq.Open("orders.db", mq.Options{}))
	defer broker.Close()

	producer := must(broker.NewProducer(mq.ProducerOptions{}))
	must(producer.Send(ctx, mq.Message{Topic: "orders", Body: []byte("tea")}))

	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "billing", Topic: "orders"}))
	delivery := must(consumer.Receive(ctx))
	fmt.Println(string(delivery.Body), delivery.Ack())
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
