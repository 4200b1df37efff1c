package bridge_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"sync"

	"github.com/mq/mq"
	"github.com/mq/mq/bridge"
	"github.com/mq/mq/remoting"
)

// The code that sends and consumes is the same as on a Broker. Here a served store stands in for the cluster.
func ExampleDial() {
	dir := must(os.MkdirTemp("", "bridge"))
	defer os.RemoveAll(dir)
	standIn := must(mq.Open(filepath.Join(dir, "cluster.db"), mq.Options{}))
	defer standIn.Close()
	cluster := must(remoting.Listen(standIn, "127.0.0.1:0", remoting.Options{}))
	defer cluster.Close()

	ctx := context.Background()
	conn := must(bridge.Dial(ctx, bridge.DialOptions{NameServers: []string{cluster.Addr()}}))
	defer conn.Close()

	producer := must(conn.NewProducer(mq.ProducerOptions{}))
	must(producer.Send(ctx, mq.Message{Topic: "orders", Body: []byte("2 kettles")}))
	consumer := must(conn.NewConsumer(mq.ConsumerOptions{Group: "packers", Topic: "orders"}))
	d := must(consumer.Receive(ctx))
	fmt.Println(string(d.Body), d.Ack())

	_, err := producer.Send(ctx, mq.Message{Topic: "orders", Body: []byte("1 pan"), DedupKey: "order-7"})
	fmt.Println(err)
	// Output:
	// 2 kettles <nil>
	// mq: Message.DedupKey is not available with a RocketMQ cluster: unsupported operation
}

// A till works on a store of its own, online or not. Here a served store stands in for the cluster.
func ExampleRun() {
	dir := must(os.MkdirTemp("", "bridge"))
	defer os.RemoveAll(dir)
	store := func(name string) *mq.Broker { return must(mq.Open(filepath.Join(dir, name), mq.Options{})) }
	till, standIn := store("till.db"), store("cluster.db")
	defer till.Close()
	defer standIn.Close()
	cluster := must(remoting.Listen(standIn, "127.0.0.1:0", remoting.Options{}))
	defer cluster.Close()
	nameServer := cluster.Addr()

	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	must(must(till.NewProducer(mq.ProducerOptions{})).Send(ctx, mq.Message{Topic: "orders", Body: []byte("2 kettles")}))
	must(must(standIn.NewProducer(mq.ProducerOptions{})).Send(ctx, mq.Message{Topic: "prices", Body: []byte("kettle: 25")}))

	running.Go(func() {
		err := bridge.Run(ctx, till, bridge.Options{ // It returns when ctx ends.
			NameServers: []string{nameServer}, // as ip:port
			Group:       "till-1",
			Forward:     []string{"orders"}, // from this store to the cluster
			Mirror:      []string{"prices"}, // from the cluster to this store
		})
		if err != nil {
			log.Fatal(err)
		}
	})

	packers := must(standIn.NewConsumer(mq.ConsumerOptions{Group: "packers", Topic: "orders"}))
	fmt.Printf("in the cluster: %s\n", must(packers.Receive(ctx)).Body)
	display := must(till.NewConsumer(mq.ConsumerOptions{Group: "display", Topic: "prices"}))
	fmt.Printf("at the till: %s\n", must(display.Receive(ctx)).Body)
	// Output:
	// in the cluster: 2 kettles
	// at the till: kettle: 25
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
