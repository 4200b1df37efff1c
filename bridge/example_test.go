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

// A shop and a warehouse each use a store of their own, and a cluster carries
// orders from one to the other. Here a third store stands in for the cluster.
func ExampleRun() {
	dir := must(os.MkdirTemp("", "bridge"))
	defer os.RemoveAll(dir)
	store := func(name string) *mq.Broker { return must(mq.Open(filepath.Join(dir, name), mq.Options{})) }
	shop, warehouse, standIn := store("shop.db"), store("warehouse.db"), store("cluster.db")
	defer shop.Close()
	defer warehouse.Close()
	defer standIn.Close()
	cluster := must(remoting.Listen(standIn, "127.0.0.1:0", remoting.Options{}))
	defer cluster.Close()

	var bridges sync.WaitGroup
	defer bridges.Wait()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	for b, opts := range map[*mq.Broker]bridge.Options{
		shop:      {NameServers: []string{cluster.Addr()}, Group: "shop", Forward: []string{"orders"}},
		warehouse: {NameServers: []string{cluster.Addr()}, Group: "warehouse", Mirror: []string{"orders"}},
	} {
		bridges.Go(func() {
			if err := bridge.Run(ctx, b, opts); err != nil {
				log.Fatal(err)
			}
		})
	}

	producer := must(shop.NewProducer(mq.ProducerOptions{}))
	sent := must(producer.Send(ctx, mq.Message{Topic: "orders", Body: []byte("2 kettles")}))

	consumer := must(warehouse.NewConsumer(mq.ConsumerOptions{Group: "packers", Topic: "orders"}))
	d := must(consumer.Receive(ctx))
	fmt.Printf("%s, same id: %t\n", d.Body, d.ID == sent.ID)
	// Output: 2 kettles, same id: true
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
