package mq_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"
	_ "time/tzdata"

	"github.com/mq/mq"
)

func Example() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	broker, err := mq.Open(filepath.Join(dir, "queue.db"), mq.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer broker.Close()

	ctx := context.Background()
	producer, err := broker.NewProducer(mq.ProducerOptions{})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := producer.Send(ctx, mq.Message{Topic: "orders", Body: []byte("two teas")}); err != nil {
		log.Fatal(err)
	}

	consumer, err := broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders"})
	if err != nil {
		log.Fatal(err)
	}
	delivery, err := consumer.Receive(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", delivery.Body)
	if err := delivery.Ack(); err != nil {
		log.Fatal(err)
	}
	// Output: two teas
}

// The other examples share these, to keep to their point.

func must[T any](value T, err error) T {
	mustSucceed(err)
	return value
}

func mustSucceed(err error) {
	if err != nil {
		panic(err)
	}
}

func tempPath() (path string, remove func()) {
	dir := must(os.MkdirTemp("", "example"))
	return filepath.Join(dir, "queue.db"), func() { mustSucceed(os.RemoveAll(dir)) }
}

// openTemp opens a new store, and sends it some orders.
func openTemp(opts mq.Options, orders ...string) (broker *mq.Broker, producer *mq.Producer, remove func()) {
	path, removePath := tempPath()
	opts.UnsafeNoSync = true
	broker = must(mq.Open(path, opts))
	producer = must(broker.NewProducer(mq.ProducerOptions{}))
	for _, order := range orders {
		must(producer.Send(context.Background(), mq.Message{Topic: "orders", Body: []byte(order)}))
	}
	return broker, producer, func() { mustSucceed(broker.Close()); removePath() }
}

func printOrders(broker *mq.Broker) {
	for record, err := range broker.Messages(context.Background(), "orders", mq.Earliest) {
		fmt.Printf("%s\n", must(record, err).Body)
	}
}

func ExampleOpen_readOnly() {
	path, remove := tempPath()
	defer remove()
	writer := must(mq.Open(path, mq.Options{}))
	must(must(writer.NewProducer(mq.ProducerOptions{})).Send(context.Background(), mq.Message{Topic: "orders", Body: []byte("tea")}))

	_, err := mq.Open(path, mq.Options{ReadOnly: true})
	fmt.Println("locked:", errors.Is(err, mq.ErrLocked))
	mustSucceed(writer.Close())

	reader := must(mq.Open(path, mq.Options{ReadOnly: true}))
	defer reader.Close()
	printOrders(reader)
	// Output:
	// locked: true
	// tea
}

func ExampleProducer_Send_limits() {
	_, producer, remove := openTemp(mq.Options{})
	defer remove()

	_, err := producer.Send(context.Background(), mq.Message{Topic: "orders", Body: make([]byte, 5<<20)})
	fmt.Println(errors.Is(err, mq.ErrTooLarge))
	fmt.Println(err)
	// Output:
	// true
	// mq: too large: body is 5242880 bytes, the limit is 4194304
}

func ExampleProducer_SendAsync() {
	_, producer, remove := openTemp(mq.Options{})
	defer remove()

	outcomes := make(chan string, 2)
	for _, order := range []string{"tea", "milk"} {
		mustSucceed(producer.SendAsync(context.Background(), mq.Message{Topic: "orders", Body: []byte(order)},
			func(_ mq.SendResult, err error) { outcomes <- fmt.Sprint(order, " is on disk: ", err == nil) }))
	}
	fmt.Println(<-outcomes)
	fmt.Println(<-outcomes)
	// Output:
	// tea is on disk: true
	// milk is on disk: true
}

func ExampleProducer_SendOneway() {
	broker, producer, remove := openTemp(mq.Options{})
	defer remove()

	ctx := context.Background()
	mustSucceed(producer.SendOneway(ctx, mq.Message{Topic: "orders", Body: []byte("tea")}))
	mustSucceed(broker.Flush(ctx)) // now it is on disk
	printOrders(broker)
	// Output: tea
}

func ExampleProducer_SendOneway_lost() {
	broker, producer, remove := openTemp(mq.Options{Logger: slog.New(slog.DiscardHandler)})
	defer remove()

	ctx, missing := context.Background(), int32(99)
	fmt.Println(producer.SendOneway(ctx, mq.Message{Topic: "orders", Queue: &missing, Body: []byte("tea")}))
	fmt.Println(broker.Flush(ctx))
	fmt.Println(broker.Flush(ctx))
	// Output:
	// <nil>
	// mq: invalid: queue is 99, but topic "orders" has 4 queues (one-way sends lost: 1, as to topic "orders")
	// <nil>
}

func ExampleProducer_SendBatch() {
	_, producer, remove := openTemp(mq.Options{})
	defer remove()

	for _, result := range must(producer.SendBatch(context.Background(), []mq.Message{
		{Topic: "orders", Body: []byte("tea")},
		{Topic: "orders", Body: []byte("milk")},
	})) {
		fmt.Println("queue", result.QueueID, "offset", result.QueueOffset)
	}
	// Output:
	// queue 0 offset 0
	// queue 0 offset 1
}

func ExampleMessage_delay() {
	broker, producer, remove := openTemp(mq.Options{})
	defer remove()

	ctx, start := context.Background(), time.Now()
	must(producer.Send(ctx, mq.Message{Topic: "orders", Body: []byte("next year"), DeliverAt: start.AddDate(1, 0, 0)}))
	must(producer.Send(ctx, mq.Message{Topic: "orders", Body: []byte("shortly"), Delay: 20 * time.Millisecond}))

	d := must(must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders"})).Receive(ctx))
	fmt.Printf("%s, early: %t\n", d.Body, time.Since(start) < 20*time.Millisecond)
	// Output: shortly, early: false
}

func ExampleDelayLevel() {
	fmt.Println(mq.DelayLevel(1), mq.DelayLevel(5), mq.DelayLevel(18))
	// Output: 1s 1m0s 2h0m0s
}

func ExampleMessage_Validate() {
	fmt.Println(mq.Message{Topic: "orders", Body: []byte("tea")}.Validate())
	fmt.Println(errors.Is(mq.Message{Topic: "new orders", Body: []byte("tea")}.Validate(), mq.ErrInvalid))
	// Output:
	// <nil>
	// true
}

func ExampleMessage_dedupKey() {
	broker, producer, remove := openTemp(mq.Options{DedupWindow: time.Hour})
	defer remove()

	for range 2 {
		result := must(producer.Send(context.Background(), mq.Message{Topic: "orders", Body: []byte("tea"), DedupKey: "order-17"}))
		fmt.Println("duplicate:", result.Duplicate)
	}
	printOrders(broker)
	// Output:
	// duplicate: false
	// duplicate: true
	// tea
}

func ExampleMessage_queue() {
	_, producer, remove := openTemp(mq.Options{})
	defer remove()

	queue := int32(3)
	fmt.Println(must(producer.Send(context.Background(), mq.Message{Topic: "orders", Body: []byte("tea"), Queue: &queue})).QueueID)
	// Output: 3
}

func ExampleCompression() {
	broker, _, remove := openTemp(mq.Options{})
	defer remove()

	producer := must(broker.NewProducer(mq.ProducerOptions{Compression: mq.Zstd}))
	sent := must(producer.Send(context.Background(), mq.Message{Topic: "orders", Body: []byte(strings.Repeat("tea ", 5000))}))

	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders"}))
	fmt.Println("received:", len(must(consumer.Receive(context.Background())).Body))
	fmt.Println("stored in under 100:", len(must(broker.Log().ReadAt(sent.CommitLogOffset)).Body) < 100)
	// Output:
	// received: 20000
	// stored in under 100: true
}

func ExampleProducerOptions_namespace() {
	broker, _, remove := openTemp(mq.Options{})
	defer remove()

	ctx := context.Background()
	for _, tenant := range []string{"acme", "initech"} {
		producer := must(broker.NewProducer(mq.ProducerOptions{Namespace: tenant}))
		must(producer.Send(ctx, mq.Message{Topic: "orders", Body: []byte("tea for " + tenant)}))
	}
	d := must(must(broker.NewConsumer(mq.ConsumerOptions{Namespace: "initech", Group: "kitchen", Topic: "orders"})).Receive(ctx))
	fmt.Printf("%s: %s\n", d.Topic, d.Body)
	for _, topic := range must(broker.Stats(ctx)).Topics {
		fmt.Println(topic.Name)
	}
	// Output:
	// orders: tea for initech
	// acme%orders
	// initech%orders
}

func ExampleProducerOptions_trace() {
	broker, _, remove := openTemp(mq.Options{})
	defer remove()

	ctx := context.Background()
	producer := must(broker.NewProducer(mq.ProducerOptions{Group: "shop", Trace: true}))
	sent := must(producer.Send(ctx, mq.Message{Topic: "orders", Body: []byte("tea")}))
	mustSucceed(broker.Flush(ctx))

	for event, err := range broker.Lookup(ctx, "RMQ_SYS_TRACE_TOPIC", sent.ID) {
		fields := strings.Split(string(must(event, err).Body), "\x01")
		fmt.Println(fields[0], "by", fields[3], "to", fields[4])
	}
	// Output: Pub by shop to orders
}

func ExampleSendHook() {
	broker, _, remove := openTemp(mq.Options{})
	defer remove()

	producer := must(broker.NewProducer(mq.ProducerOptions{Hooks: []mq.SendHook{{
		Before: func(ctx context.Context, m *mq.Message) (context.Context, error) {
			if m.Tag == "" {
				return ctx, errors.New("a tag is required")
			}
			m.Properties["service"] = "shop"
			return ctx, nil
		},
		After: func(_ context.Context, m mq.Message, _ mq.SendResult, err error) {
			fmt.Printf("%s %v: %v\n", m.Body, m.Properties, err)
		},
	}}}))
	_, _ = producer.Send(context.Background(), mq.Message{Topic: "orders", Body: []byte("tea"), Tag: "drink"})
	_, _ = producer.Send(context.Background(), mq.Message{Topic: "orders", Body: []byte("bread")})
	// Output:
	// tea map[service:shop]: <nil>
	// bread map[]: a tag is required
}

func ExampleOptions_intercept() {
	_, producer, remove := openTemp(mq.Options{Intercept: func(r mq.Record) error {
		if r.Topic != "orders" {
			return fmt.Errorf("this store has no use for %s", r.Topic)
		}
		return nil
	}})
	defer remove()

	_, err := producer.Send(context.Background(), mq.Message{Topic: "gossip", Body: []byte("psst")})
	fmt.Println(err)
	// Output: this store has no use for gossip
}

func ExampleProducer_SendInTransaction() {
	broker, _, remove := openTemp(mq.Options{})
	defer remove()

	paid := map[string]bool{"tea": true} // stands for another database
	producer := must(broker.NewProducer(mq.ProducerOptions{
		Group: "shop", CheckInterval: 10 * time.Millisecond,
		Check: func(_ context.Context, half mq.Record) (bool, error) { return paid[string(half.Body)], nil },
	}))
	ctx := context.Background()
	must(producer.SendInTransaction(ctx, mq.Message{Topic: "orders", Body: []byte("milk")},
		func(context.Context, mq.Record) (bool, error) { return false, nil })) // rolled back

	_, err := producer.SendInTransaction(ctx, mq.Message{Topic: "orders", Body: []byte("tea")},
		func(context.Context, mq.Record) (bool, error) { return false, os.ErrDeadlineExceeded })
	fmt.Println("left to Check:", errors.Is(err, os.ErrDeadlineExceeded))

	d := must(must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders"})).Receive(ctx))
	fmt.Printf("%s\n", d.Body)
	// Output:
	// left to Check: true
	// tea
}

func ExampleProducerOptions_maxChecks() {
	broker, _, remove := openTemp(mq.Options{})
	defer remove()

	undecided := func(context.Context, mq.Record) (bool, error) { return false, errors.New("the bank has not answered") }
	ctx := context.Background()
	producer := must(broker.NewProducer(mq.ProducerOptions{Group: "shop", Check: undecided, CheckInterval: time.Millisecond, MaxChecks: 3}))
	_, _ = producer.SendInTransaction(ctx, mq.Message{Topic: "orders", Body: []byte("tea")}, undecided)
	d := must(must(broker.NewConsumer(mq.ConsumerOptions{Group: "support", Topic: "TRANS_CHECK_MAX_TIME_TOPIC"})).Receive(ctx))
	fmt.Printf("%s was given up after %s checks\n", d.Body, d.Properties["TRANSACTION_CHECK_TIMES"])
	// Output: tea was given up after 3 checks
}

func ExampleTxFunc() {
	broker, _, remove := openTemp(mq.Options{})
	defer remove()

	decide := func(_ context.Context, half mq.Record) (bool, error) {
		check := half.System["TRANSACTION_CHECK_TIMES"]
		fmt.Printf("check %q\n", check)
		if check != "2" {
			return false, errors.New("the bank has not answered")
		}
		return true, nil
	}
	ctx := context.Background()
	producer := must(broker.NewProducer(mq.ProducerOptions{Group: "shop", Check: decide, CheckInterval: time.Millisecond}))
	_, _ = producer.SendInTransaction(ctx, mq.Message{Topic: "orders", Body: []byte("tea")}, decide)
	d := must(must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders"})).Receive(ctx))
	fmt.Printf("%s\n", d.Body)
	// Output:
	// check ""
	// check "1"
	// check "2"
	// tea
}

func ExampleBroker_Update() {
	broker, producer, remove := openTemp(mq.Options{}, "tea")
	defer remove()

	ctx := context.Background()
	d := must(must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders"})).Receive(ctx))
	serve := func(tx *mq.Tx) error {
		return errors.Join(
			tx.Put("last served", d.Body),
			producer.SendTx(tx, mq.Message{Topic: "bills", Body: d.Body}),
			d.AckTx(tx),
		)
	}
	mustSucceed(broker.Update(ctx, serve))
	fmt.Println("a second time is stale:", errors.Is(broker.Update(ctx, serve), mq.ErrStale))
	for bill, err := range broker.Messages(ctx, "bills", mq.Earliest) {
		fmt.Printf("bill for %s\n", must(bill, err).Body)
	}
	// Output:
	// a second time is stale: true
	// bill for tea
}

func ExampleBroker_View() {
	broker, _, remove := openTemp(mq.Options{})
	defer remove()

	ctx := context.Background()
	mustSucceed(broker.Update(ctx, func(tx *mq.Tx) error {
		return errors.Join(tx.Put("stock/tea", []byte("12")), tx.Put("stock/milk", []byte("3")), tx.Put("till", []byte("open")))
	}))
	mustSucceed(broker.View(ctx, func(tx *mq.Tx) error {
		fmt.Printf("%s\n", must(tx.Get("till")))
		return tx.Scan("stock/", func(key string, value []byte) error {
			fmt.Printf("%s %s\n", key, value)
			return nil
		})
	}))
	// Output:
	// open
	// stock/milk 3
	// stock/tea 12
}

func ExampleBroker_NewConsumer() {
	broker, _, remove := openTemp(mq.Options{}, "tea", "milk")
	defer remove()

	// Each group gets every message. Members of one group share them.
	for _, group := range []string{"kitchen", "kitchen", "billing"} {
		member := must(broker.NewConsumer(mq.ConsumerOptions{Group: group, Topic: "orders"}))
		fmt.Printf("%s: %s\n", group, must(member.Receive(context.Background())).Body)
	}
	// Output:
	// kitchen: tea
	// kitchen: milk
	// billing: tea
}

func ExampleConsumer_Consume() {
	broker, _, remove := openTemp(mq.Options{}, "tea")
	defer remove()

	consumer := must(broker.NewConsumer(mq.ConsumerOptions{
		Group: "kitchen", Topic: "orders", Concurrency: 8, Backoff: []time.Duration{time.Millisecond},
	}))
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	mustSucceed(consumer.Consume(ctx, func(_ context.Context, d *mq.Delivery) error {
		fmt.Printf("%s, attempt %d\n", d.Body, d.Attempt)
		if d.Attempt == 1 {
			return errors.New("the kettle is cold")
		}
		stop()
		return nil // acks
	}))
	// Output:
	// tea, attempt 1
	// tea, attempt 2
}

func ExampleConsumer_ReceiveBatch() {
	broker, producer, remove := openTemp(mq.Options{}, "tea")
	defer remove()

	ctx := context.Background()
	must(producer.Send(ctx, mq.Message{Topic: "orders", Body: []byte("milk"), Delay: 10 * time.Millisecond}))
	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders", BatchWait: time.Minute}))
	for _, d := range must(consumer.ReceiveBatch(ctx, 2)) { // returns as soon as it has two
		fmt.Printf("%s\n", d.Body)
		mustSucceed(d.Ack())
	}
	// Output:
	// tea
	// milk
}

func ExampleDelivery_Release() {
	broker, _, remove := openTemp(mq.Options{}, "tea", "milk")
	defer remove()

	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders"}))
	mustSucceed(must(consumer.Receive(context.Background())).Release())
	d := must(consumer.Receive(context.Background()))
	fmt.Printf("%s, attempt %d\n", d.Body, d.Attempt)
	// Output: tea, attempt 1
}

func ExampleDelivery_Extend() {
	broker, _, remove := openTemp(mq.Options{}, "tea")
	defer remove()

	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders"}))
	d := must(consumer.Receive(context.Background()))
	fmt.Println(d.Extend(time.Hour)) // this one will take longer than AckTimeout
	fmt.Println(d.Ack())
	// Output:
	// <nil>
	// <nil>
}

func ExampleConsumerOptions_ackTimeout() {
	broker, _, remove := openTemp(mq.Options{}, "tea")
	defer remove()

	consumer := must(broker.NewConsumer(mq.ConsumerOptions{
		Group: "kitchen", Topic: "orders", AckTimeout: 10 * time.Millisecond, Backoff: []time.Duration{time.Millisecond},
	}))
	forgotten := must(consumer.Receive(context.Background()))
	again := must(consumer.Receive(context.Background()))
	fmt.Printf("%s, attempt %d\n", again.Body, again.Attempt)
	fmt.Println("the first is stale:", errors.Is(forgotten.Ack(), mq.ErrStale))
	// Output:
	// tea, attempt 2
	// the first is stale: true
}

func ExampleRetryAfter() {
	broker, _, remove := openTemp(mq.Options{}, "tea")
	defer remove()

	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders", Backoff: []time.Duration{time.Hour}}))
	mustSucceed(must(consumer.Receive(context.Background())).Nack(mq.RetryAfter(5*time.Millisecond, errors.New("busy"))))
	fmt.Println("attempt", must(consumer.Receive(context.Background())).Attempt)
	// Output: attempt 2
}

func ExamplePermanent() {
	broker, _, remove := openTemp(mq.Options{}, "unicorn")
	defer remove()

	ctx := context.Background()
	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders"}))
	mustSucceed(must(consumer.Receive(ctx)).Nack(mq.Permanent(errors.New("not on the menu"))))
	for letter, err := range broker.DeadLetters(ctx, "kitchen") {
		mustSucceed(err)
		fmt.Printf("%s from %s, after %d attempt: %s\n", letter.Body, letter.Topic, letter.Attempts, letter.LastError)
	}
	// Output: unicorn from orders, after 1 attempt: not on the menu
}

func ExampleBroker_Redrive() {
	broker, _, remove := openTemp(mq.Options{}, "unicorn", "tea")
	defer remove()

	ctx := context.Background()
	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders", MaxAttempts: 1}))
	mustSucceed(must(consumer.Receive(ctx)).Nack(errors.New("not on the menu")))
	mustSucceed(must(consumer.Receive(ctx)).Nack(errors.New("out of stock")))

	restocked := func(letter mq.DeadLetter) bool { return letter.LastError == "out of stock" }
	fmt.Println("redriven:", must(broker.Redrive(ctx, "kitchen", restocked)))
	fmt.Println("discarded:", must(broker.Discard(ctx, "kitchen", nil)))
	fmt.Printf("%s\n", must(consumer.Receive(ctx)).Body)
	// Output:
	// redriven: 1
	// discarded: 1
	// tea
}

func ExampleConsumerOptions_ordered() {
	broker, producer, remove := openTemp(mq.Options{})
	defer remove()

	ctx := context.Background()
	for _, order := range [][2]string{{"table 1", "soup"}, {"table 1", "cake"}, {"table 2", "tea"}} {
		must(producer.Send(ctx, mq.Message{Topic: "orders", OrderKey: order[0], Body: []byte(order[1])}))
	}
	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders", Ordered: true}))
	soup := must(consumer.Receive(ctx))
	fmt.Printf("while the %s is out: %s\n", soup.Body, must(consumer.Receive(ctx)).Body)
	mustSucceed(soup.Ack())
	fmt.Printf("after it: %s\n", must(consumer.Receive(ctx)).Body)
	// Output:
	// while the soup is out: tea
	// after it: cake
}

func ExampleConsumerOptions_broadcast() {
	broker, _, remove := openTemp(mq.Options{}, "tea")
	defer remove()

	for screen := range 2 {
		consumer := must(broker.NewConsumer(mq.ConsumerOptions{Topic: "orders", Broadcast: true}))
		fmt.Printf("screen %d: %s\n", screen, must(consumer.Receive(context.Background())).Body)
	}
	// Output:
	// screen 0: tea
	// screen 1: tea
}

func ExampleConsumerOptions_tags() {
	broker, producer, remove := openTemp(mq.Options{})
	defer remove()

	ctx := context.Background()
	must(producer.Send(ctx, mq.Message{Topic: "orders", Tag: "food", Body: []byte("soup")}))
	must(producer.Send(ctx, mq.Message{Topic: "orders", Tag: "drink", Body: []byte("tea")}))
	bar := must(broker.NewConsumer(mq.ConsumerOptions{Group: "bar", Topic: "orders", Tags: []string{"drink", "ice"}}))
	fmt.Printf("%s\n", must(bar.Receive(ctx)).Body)
	// Output: tea
}

func ExampleConsumerOptions_where() {
	broker, producer, remove := openTemp(mq.Options{})
	defer remove()

	ctx := context.Background()
	must(producer.Send(ctx, mq.Message{Topic: "orders", Body: []byte("tea"), Properties: map[string]string{"price": "2.5"}}))
	must(producer.Send(ctx, mq.Message{Topic: "orders", Body: []byte("caviar"), Properties: map[string]string{"price": "180"}}))
	manager := must(broker.NewConsumer(mq.ConsumerOptions{Group: "manager", Topic: "orders", Where: "price > 100 AND voucher IS NULL"}))
	fmt.Printf("%s\n", must(manager.Receive(ctx)).Body)
	// Output: caviar
}

func ExampleConsumerOptions_keepFilter() {
	broker, _, remove := openTemp(mq.Options{})
	defer remove()

	application := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders"}))
	mustSucceed(application.Close())

	// This tool would finish all the kitchen's other orders unseen.
	_, err := broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders", Tags: []string{"tea"}, KeepFilter: true})
	fmt.Println(errors.Is(err, mq.ErrOtherFilter))
	// Output: true
}

func ExamplePosition() {
	broker, producer, remove := openTemp(mq.Options{}, "old")
	defer remove()

	ctx := context.Background()
	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders", Start: mq.Latest}))
	must(producer.Send(ctx, mq.Message{Topic: "orders", Body: []byte("new")}))
	fmt.Printf("%s\n", must(consumer.Receive(ctx)).Body)
	// Output: new
}

func ExampleBroker_Shutdown() {
	broker, producer, remove := openTemp(mq.Options{}, "tea")
	defer remove()

	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders"}))
	started := make(chan struct{})
	go func() {
		_ = consumer.Consume(context.Background(), func(ctx context.Context, d *mq.Delivery) error {
			close(started)
			_, err := producer.Send(ctx, mq.Message{Topic: "bills", Body: d.Body})
			fmt.Println("the handler finished:", err)
			return err
		})
	}()
	<-started

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	fmt.Println("shut down:", broker.Shutdown(ctx))
	// Output:
	// the handler finished: <nil>
	// shut down: <nil>
}

func ExampleBroker_Messages() {
	broker, _, remove := openTemp(mq.Options{}, "tea", "milk")
	defer remove()

	for record, err := range broker.Messages(context.Background(), "orders", mq.At(time.Now().Add(-time.Hour))) {
		mustSucceed(err)
		fmt.Printf("%s in queue %d\n", record.Body, record.QueueID)
	}
	// Output:
	// tea in queue 0
	// milk in queue 1
}

func ExampleBroker_Lookup() {
	broker, producer, remove := openTemp(mq.Options{}, "milk")
	defer remove()

	ctx := context.Background()
	sent := must(producer.Send(ctx, mq.Message{Topic: "orders", Body: []byte("tea"), Keys: []string{"order-17", "table-4"}}))
	for _, keyOrID := range []string{"table-4", sent.ID} {
		for record, err := range broker.Lookup(ctx, "orders", keyOrID) {
			fmt.Printf("%s\n", must(record, err).Body)
		}
	}
	// Output:
	// tea
	// tea
}

func ExampleBroker_Seek() {
	broker, _, remove := openTemp(mq.Options{}, "tea", "milk")
	defer remove()

	ctx := context.Background()
	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders"}))
	mustSucceed(must(consumer.Receive(ctx)).Ack())
	mustSucceed(broker.Seek(ctx, "kitchen", "orders", mq.Earliest))
	fmt.Printf("%s\n", must(consumer.Receive(ctx)).Body)
	// Output: tea
}

func ExampleBroker_CreateTopic() {
	broker, _, remove := openTemp(mq.Options{}, "tea")
	defer remove()

	ctx := context.Background()
	mustSucceed(broker.CreateTopic(ctx, "readings", mq.TopicOptions{Queues: 16, MaxAge: 24 * time.Hour}))
	mustSucceed(broker.DeleteTopic(ctx, "orders"))
	for _, topic := range must(broker.Stats(ctx)).Topics {
		fmt.Println(topic.Name, topic.Queues, topic.MaxAge)
	}
	// Output: readings 16 24h0m0s
}

func ExampleBroker_DeleteGroup() {
	broker, _, remove := openTemp(mq.Options{}, "tea")
	defer remove()

	ctx := context.Background()
	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "trial", Topic: "orders"}))
	mustSucceed(broker.DeleteGroup(ctx, "trial"))
	_, err := consumer.Receive(ctx)
	fmt.Println("closed:", errors.Is(err, mq.ErrClosed))
	// Output: closed: true
}

func ExampleBroker_Stats() {
	broker, _, remove := openTemp(mq.Options{}, "tea", "milk", "bread")
	defer remove()

	ctx := context.Background()
	must(must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders"})).Receive(ctx))
	stats := must(broker.Stats(ctx))
	fmt.Printf("%s\n", must(json.Marshal(stats.Topics)))
	fmt.Println(stats.Groups[0].Ready, "ready,", stats.Groups[0].InFlight, "in flight")
	// Output:
	// [{"name":"orders","queues":4,"maxAge":0,"messages":3,"total":3,"delayed":0,"dropped":0}]
	// 2 ready, 1 in flight
}

func ExampleRoomStats() {
	broker, producer, remove := openTemp(mq.Options{})
	defer remove()

	ctx := context.Background()
	must(broker.NewConsumer(mq.ConsumerOptions{Group: "upload", Topic: "photos"}))
	for range 4 {
		must(producer.Send(ctx, photo()))
	}
	room := must(broker.Stats(ctx)).Room
	fmt.Println(room.Unconsumed/1000, "kB wait for", room.SlowestGroup, "in", room.SlowestTopic)
	// Output: 200 kB wait for upload in photos
}

func ExampleOptions_shrink() {
	path, remove := tempPath()
	defer remove()

	// About an hour after a large burst has been consumed, the file gives its room back.
	broker := must(mq.Open(path, mq.Options{Shrink: true, Retention: time.Hour}))
	fmt.Println(broker.Close())
	// Output: <nil>
}

// photo returns a message of 50 kB that does not compress.
func photo() mq.Message {
	body := make([]byte, 50_000)
	must(rand.Read(body))
	return mq.Message{Topic: "photos", Body: body}
}

func ExampleOptions_maxBytes() {
	broker, producer, remove := openTemp(mq.Options{MaxBytes: 1 << 20})
	defer remove()

	ctx := context.Background()
	var err error
	for err == nil {
		_, err = producer.Send(ctx, photo())
	}
	fmt.Println("full:", errors.Is(err, mq.ErrFull))

	// What every group has consumed makes room, without waiting for Retention.
	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "upload", Topic: "photos"}))
	for range must(broker.Stats(ctx)).Groups[0].Ready {
		mustSucceed(must(consumer.Receive(ctx)).Ack())
	}
	_, err = producer.Send(ctx, photo())
	fmt.Println(err)
	// Output:
	// full: true
	// <nil>
}

func ExampleOptions_dropOldest() {
	broker, producer, remove := openTemp(mq.Options{MaxBytes: 1 << 20, DropOldest: true})
	defer remove()

	for range 50 {
		must(producer.Send(context.Background(), photo()))
	}
	topic := must(broker.Stats(context.Background())).Topics[0]
	fmt.Println("some dropped:", topic.Dropped > 0)
	fmt.Println("kept or dropped:", topic.Messages+topic.Dropped)
	// Output:
	// some dropped: true
	// kept or dropped: 50
}

func ExampleBroker_Compact() {
	broker, producer, remove := openTemp(mq.Options{Retention: -1}) // keep nothing that is consumed
	defer remove()

	ctx := context.Background()
	for range 50 {
		must(producer.Send(ctx, photo()))
	}
	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "upload", Topic: "photos"}))
	for range 50 {
		mustSucceed(must(consumer.Receive(ctx)).Ack())
	}
	before := must(broker.Stats(ctx)).FileBytes
	mustSucceed(broker.Compact(ctx))
	fmt.Println("under a tenth:", must(broker.Stats(ctx)).FileBytes < before/10)
	// Output: under a tenth: true
}

func ExampleBroker_Backup() {
	broker, _, remove := openTemp(mq.Options{}, "tea")
	defer remove()
	path, removeCopy := tempPath()
	defer removeCopy()

	file := must(os.Create(path))
	mustSucceed(errors.Join(broker.Backup(context.Background(), file), file.Sync(), file.Close()))

	restored := must(mq.Open(path, mq.Options{}))
	defer restored.Close()
	printOrders(restored)
	// Output: tea
}

func ExampleBroker_Verify() {
	broker, _, remove := openTemp(mq.Options{}, "tea")
	defer remove()

	var percent int64
	ctx := mq.WithProgress(context.Background(), func(done, total int64) { percent = 100 * done / max(total, 1) })
	fmt.Println("damage:", broker.Verify(ctx))
	fmt.Println(percent, "percent read")
	// Output:
	// damage: <nil>
	// 100 percent read
}

func ExampleSalvage() {
	path, remove := tempPath()
	defer remove()
	ctx, broker := context.Background(), must(mq.Open(path, mq.Options{}))
	producer := must(broker.NewProducer(mq.ProducerOptions{}))
	for _, order := range []string{"tea", "spoilt milk", "bread"} {
		must(producer.Send(ctx, mq.Message{Topic: "orders", Body: []byte(order)}))
	}
	mustSucceed(broker.Close())
	mustSucceed(os.WriteFile(path, bytes.ReplaceAll(must(os.ReadFile(path)), []byte("spoilt"), []byte("??????")), 0o600))

	report := must(mq.Salvage(ctx, path, path+".new"))
	fmt.Println(report.Records, "records saved, something lost:", len(report.Lost) > 0)
	broker = must(mq.Open(path+".new", mq.Options{}))
	defer broker.Close()
	printOrders(broker)
	// Output:
	// 2 records saved, something lost: true
	// tea
	// bread
}

func ExampleLog() {
	broker, _, remove := openTemp(mq.Options{Queues: 1}, "tea")
	defer remove()

	log := broker.Log()
	must(log.Append(context.Background(), mq.Entry{RawRecord: mq.RawRecord{Topic: "orders", Body: []byte("milk")}}))
	for _, record := range must(log.Read("orders", 0, 0, 10)) {
		fmt.Printf("%d: %s\n", record.QueueOffset, record.Body)
		mustSucceed(log.Commit("export", "orders", 0, record.QueueOffset+1))
	}
	fmt.Println("next:", must(log.Offset("export", "orders", 0)))
	// Output:
	// 0: tea
	// 1: milk
	// next: 2
}

func ExampleLog_EnsureTopic() {
	broker, _, remove := openTemp(mq.Options{Queues: 2}, "tea")
	defer remove()

	ctx, log := context.Background(), broker.Log()
	fmt.Println("orders:", must(log.EnsureTopic(ctx, "orders", 8)))
	fmt.Println("refunds:", must(log.EnsureTopic(ctx, "refunds", 8)))
	// Output:
	// orders: 2
	// refunds: 8
}

func ExampleLog_ReadCurrent() {
	broker, _, remove := openTemp(mq.Options{Queues: 1}, "tea")
	defer remove()

	ctx, log := context.Background(), broker.Log()
	sent := must(log.Append(ctx, mq.Entry{
		RawRecord: mq.RawRecord{Topic: "orders", Body: []byte("milk")},
		DeliverAt: time.Now().Add(20 * time.Millisecond),
	}))
	mustSucceed(log.Wait(ctx, "orders", 0, 1))
	record := must(log.ReadCurrent(sent[0].CommitLogOffset))
	fmt.Printf("%s is number %d in %s\n", record.Body, record.QueueOffset, record.Topic)
	// Output: milk is number 1 in orders
}

func ExampleLog_SendBackWith() {
	broker, producer, remove := openTemp(mq.Options{})
	defer remove()

	ctx := context.Background()
	sent := must(producer.Send(ctx, mq.Message{Topic: "orders", Body: []byte("tea")}))
	mustSucceed(broker.Log().SendBackWith(ctx, "kitchen", sent.CommitLogOffset, -1, map[string]string{"reason": "no cups"}))
	for letter, err := range broker.DeadLetters(ctx, "kitchen") {
		fmt.Printf("%s: %s\n", must(letter, err).Body, letter.Properties["reason"])
	}
	// Output: tea: no cups
}

func ExampleEntry_orderKey() {
	broker, _, remove := openTemp(mq.Options{})
	defer remove()

	// RocketMQ's 5.x clients put their message group in this property.
	entry := mq.Entry{RawRecord: mq.RawRecord{Topic: "orders", Body: []byte("tea")}}
	entry.SetProperty("__SHARDINGKEY", "table-7")
	ctx := context.Background()
	must(broker.Log().Append(ctx, entry))
	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders", Ordered: true}))
	fmt.Println(must(consumer.Receive(ctx)).OrderKey)
	// Output: table-7
}

func ExampleRawRecord() {
	raw := mq.RawRecord{Topic: "orders", Body: []byte("tea")}
	raw.SetProperty("TAGS", "drink")
	encoded := must(raw.AppendBinary(nil))
	fmt.Printf("%d bytes, magic %X\n", len(encoded), encoded[4:8])

	var back mq.RawRecord
	mustSucceed(back.UnmarshalBinary(encoded))
	record := must(back.Decode())
	fmt.Printf("%s: %s\n", record.Tag, record.Body)
	// Output:
	// 111 bytes, magic DAA320A7
	// drink: tea
}

func ExampleSnooze() {
	broker, _, remove := openTemp(mq.Options{}, "tea")
	defer remove()

	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders"}))
	mustSucceed(must(consumer.Receive(context.Background())).Nack(mq.Snooze(5 * time.Millisecond)))
	fmt.Println("attempt", must(consumer.Receive(context.Background())).Attempt)
	// Output: attempt 1
}

func ExampleOutage() {
	broker, _, remove := openTemp(mq.Options{Logger: slog.New(slog.DiscardHandler)}, "tea", "cake")
	defer remove()

	ctx, stop := context.WithCancel(context.Background())
	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders", MaxAttempts: 1}))
	powerBack := false
	mustSucceed(consumer.Consume(ctx, func(_ context.Context, d *mq.Delivery) error {
		if !powerBack {
			powerBack = true
			return mq.Outage(errors.New("no power")) // The consumer pauses, and then tries the same order.
		}
		fmt.Printf("%s, attempt %d\n", d.Body, d.Attempt)
		if string(d.Body) == "cake" {
			stop()
		}
		return nil
	}))
	// Output:
	// tea, attempt 1
	// cake, attempt 1
}

func ExampleConsumer_ConsumeBatch() {
	broker, _, remove := openTemp(mq.Options{}, "tea", "cake", "soup")
	defer remove()

	ctx, stop := context.WithCancel(context.Background())
	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders", BatchWait: 10 * time.Millisecond}))
	mustSucceed(consumer.ConsumeBatch(ctx, 100, func(_ context.Context, batch []*mq.Delivery) error {
		fmt.Println(len(batch), "orders on one tray")
		stop()
		return nil
	}))
	// Output: 3 orders on one tray
}

func ExampleConsumerOptions_rate() {
	broker, _, remove := openTemp(mq.Options{}, "tea", "cake", "soup")
	defer remove()

	start := time.Now()
	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders", Rate: 50}))
	for range 3 {
		mustSucceed(must(consumer.Receive(context.Background())).Ack())
	}
	fmt.Println("two gaps of 20 ms:", time.Since(start) >= 40*time.Millisecond)
	// Output: two gaps of 20 ms: true
}

func ExampleConsumerOptions_keyConcurrency() {
	broker, producer, remove := openTemp(mq.Options{})
	defer remove()

	ctx := context.Background()
	for _, table := range []string{"party", "party", "party", "party", "couple", "couple"} {
		must(producer.Send(ctx, mq.Message{Topic: "orders", OrderKey: table, Body: []byte("tea")}))
	}
	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders", KeyConcurrency: 1}))
	for range 6 {
		d := must(consumer.Receive(ctx))
		fmt.Print(d.OrderKey, " ")
		mustSucceed(d.Ack())
	}
	// Output: party couple party couple party party
}

func ExampleConsumerOptions_keyRate() {
	broker, producer, remove := openTemp(mq.Options{})
	defer remove()

	ctx := context.Background()
	for _, table := range []string{"party", "party", "couple"} {
		must(producer.Send(ctx, mq.Message{Topic: "orders", OrderKey: table, Body: []byte("tea")}))
	}
	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders", KeyRate: 1.0 / 60}))
	for _, d := range must(consumer.ReceiveBatch(ctx, 3)) { // The party's second tea comes in a minute.
		fmt.Println(d.OrderKey)
	}
	// Output:
	// party
	// couple
}

func ExampleConsumerOptions_weights() {
	broker, producer, remove := openTemp(mq.Options{}, "tea", "cake")
	defer remove()

	ctx := context.Background()
	must(producer.Send(ctx, mq.Message{Topic: "urgent", Body: []byte("water")}))
	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topics: []string{"urgent", "orders"}, Weights: []int{1, 0}}))
	for _, d := range must(consumer.ReceiveBatch(ctx, 3)) {
		fmt.Printf("%s: %s\n", d.Topic, d.Body)
	}
	// Output:
	// urgent: water
	// orders: tea
	// orders: cake
}

func ExampleConsumerOptions_middleware() {
	broker, _, remove := openTemp(mq.Options{}, "tea")
	defer remove()

	announce := func(next mq.Handler) mq.Handler {
		return func(ctx context.Context, d *mq.Delivery) error {
			fmt.Printf("starting on %s\n", d.Body)
			return next(ctx, d)
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders", Middleware: []func(mq.Handler) mq.Handler{announce}}))
	mustSucceed(consumer.Consume(ctx, func(_ context.Context, d *mq.Delivery) error {
		fmt.Printf("making %s\n", d.Body)
		stop()
		return nil
	}))
	// Output:
	// starting on tea
	// making tea
}

func ExampleConsumerOptions_topics() {
	broker, producer, remove := openTemp(mq.Options{}, "tea")
	defer remove()

	ctx := context.Background()
	must(producer.Send(ctx, mq.Message{Topic: "takeaway", Body: []byte("soup")}))
	must(producer.Send(ctx, mq.Message{Topic: "orders", Body: []byte("cake")}))
	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topics: []string{"takeaway", "orders"}}))
	for _, d := range must(consumer.ReceiveBatch(ctx, 3)) {
		fmt.Printf("%s: %s\n", d.Topic, d.Body)
	}
	// Output:
	// orders: tea
	// takeaway: soup
	// orders: cake
}

func ExampleConsumerOptions_timeout() {
	broker, _, remove := openTemp(mq.Options{}, "tea")
	defer remove()

	ctx, stop := context.WithCancel(context.Background())
	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders", Timeout: 5 * time.Millisecond}))
	mustSucceed(consumer.Consume(ctx, func(ctx context.Context, _ *mq.Delivery) error {
		stop()
		<-ctx.Done() // The kettle never boils.
		return nil   // This comes too late to count.
	}))
	for p, err := range broker.Pending(context.Background(), "kitchen") {
		mustSucceed(err)
		fmt.Printf("%s is %s: %s\n", p.Body, p.State, p.LastError)
	}
	// Output: tea is retrying: the handler ran past its Timeout of 5ms: context deadline exceeded
}

func ExampleConsumerOptions_jitter() {
	broker, _, remove := openTemp(mq.Options{}, "tea", "cake", "soup")
	defer remove()

	// Orders that fail together each come back at some time from 1 to 1.5 hours later.
	ctx := context.Background()
	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders", Backoff: []time.Duration{time.Hour}, Jitter: 0.5}))
	for _, d := range must(consumer.ReceiveBatch(ctx, 3)) {
		mustSucceed(d.Nack(errors.New("no gas")))
	}
	due := map[time.Time]bool{}
	for p, err := range broker.Pending(ctx, "kitchen") {
		mustSucceed(err)
		due[p.Due] = true
	}
	fmt.Println("spread out:", len(due) > 1)
	// Output: spread out: true
}

func ExampleDeliveryHook() {
	broker, _, remove := openTemp(mq.Options{}, "tea")
	defer remove()

	ctx, stop := context.WithCancel(context.Background())
	report := mq.DeliveryHook{After: func(_ context.Context, d *mq.Delivery, outcome mq.Outcome, err error) {
		fmt.Printf("attempt %d: %s: %v\n", d.Attempt, outcome, err)
		if outcome == mq.OutcomeDeadLettered {
			stop()
		}
	}}
	consumer := must(broker.NewConsumer(mq.ConsumerOptions{
		Group: "kitchen", Topic: "orders", Hooks: []mq.DeliveryHook{report},
		MaxAttempts: 2, Backoff: []time.Duration{time.Millisecond},
	}))
	mustSucceed(consumer.Consume(ctx, func(context.Context, *mq.Delivery) error { return errors.New("no kettle") }))
	// Output:
	// attempt 1: failed: no kettle
	// attempt 2: dead_lettered: no kettle
}

func ExampleBroker_Abort() {
	broker, producer, remove := openTemp(mq.Options{})
	defer remove()

	ctx := context.Background()
	must(producer.Send(ctx, mq.Message{Topic: "exports", Body: []byte("all orders"), UniqueKey: "export-17"}))
	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "exporter", Topic: "exports"}))
	running, stopped := make(chan struct{}), make(chan error)
	go consumer.Consume(ctx, func(ctx context.Context, _ *mq.Delivery) error { //nolint:errcheck // It ends with the broker.
		close(running)
		<-ctx.Done()
		stopped <- context.Cause(ctx)
		return ctx.Err()
	})

	<-running
	mustSucceed(broker.Abort(ctx, "exports", "export-17"))
	fmt.Println(errors.Is(<-stopped, mq.ErrAborted))
	fmt.Println(must(broker.Status(ctx, "exporter", "exports", "export-17")).State)
	// Output:
	// true
	// aborted
}

// With a Delay, Replace is debounce: the job runs once, a minute after the last edit.
func ExampleMessage_replace() {
	broker, producer, remove := openTemp(mq.Options{})
	defer remove()

	ctx := context.Background()
	for _, edit := range []string{"draft", "second draft", "final"} {
		sent := must(producer.Send(ctx, mq.Message{Topic: "reindex", Body: []byte(edit), UniqueKey: "doc-7", Replace: true, Delay: time.Minute}))
		fmt.Println(edit, "replaced another:", sent.Replaced != "")
	}
	for s, err := range broker.Scheduled(ctx, "reindex") {
		mustSucceed(err)
		fmt.Printf("%s is waiting\n", s.Body)
	}
	// Output:
	// draft replaced another: false
	// second draft replaced another: true
	// final replaced another: true
	// final is waiting
}

func ExampleBroker_Reschedule() {
	broker, producer, remove := openTemp(mq.Options{})
	defer remove()

	ctx := context.Background()
	noon := time.Date(2100, 1, 1, 12, 0, 0, 0, time.UTC)
	for _, table := range []string{"table-1", "table-2", "table-3"} {
		must(producer.Send(ctx, mq.Message{Topic: "orders", Body: []byte("lunch"), UniqueKey: table, DeliverAt: noon}))
	}
	mustSucceed(broker.Reschedule(ctx, "orders", "table-1", noon.Add(time.Hour)))
	mustSucceed(broker.Cancel(ctx, "orders", "table-2"))
	for s, err := range broker.Scheduled(ctx, "orders") {
		mustSucceed(err)
		fmt.Println(s.UniqueKey, s.Due.UTC().Format(time.Kitchen))
	}
	// Output:
	// table-3 12:00PM
	// table-1 1:00PM
}

// An Update's Cancel takes effect before its sends, which may use the key again.
func ExampleTx_Cancel() {
	broker, producer, remove := openTemp(mq.Options{})
	defer remove()

	ctx := context.Background()
	for _, meal := range []string{"lunch for two", "lunch for three"} {
		mustSucceed(broker.Update(ctx, func(tx *mq.Tx) error {
			if err := tx.Cancel("orders", "table-1"); err != nil && !errors.Is(err, mq.ErrNotFound) {
				return err
			}
			return producer.SendTx(tx, mq.Message{Topic: "orders", Body: []byte(meal), UniqueKey: "table-1", Delay: time.Hour})
		}))
	}
	for s, err := range broker.Scheduled(ctx, "orders") {
		mustSucceed(err)
		fmt.Printf("%s\n", s.Body)
	}
	// Output: lunch for three
}

func ExampleMessage_uniqueKey() {
	broker, producer, remove := openTemp(mq.Options{})
	defer remove()

	ctx := context.Background()
	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders"}))
	refill := mq.Message{Topic: "orders", Body: []byte("refill the urn"), UniqueKey: "urn"}
	must(producer.Send(ctx, refill))
	fmt.Println("duplicate while it waits:", must(producer.Send(ctx, refill)).Duplicate)
	must(consumer.Receive(ctx))
	fmt.Println("duplicate once it runs:", must(producer.Send(ctx, refill)).Duplicate)
	// Output:
	// duplicate while it waits: true
	// duplicate once it runs: false
}

func ExampleMessage_expireAt() {
	broker, producer, remove := openTemp(mq.Options{})
	defer remove()

	ctx := context.Background()
	must(producer.Send(ctx, mq.Message{Topic: "orders", Body: []byte("breakfast"), ExpireAt: time.Now().Add(-time.Hour)}))
	must(producer.Send(ctx, mq.Message{Topic: "orders", Body: []byte("lunch"), ExpireAt: time.Now().Add(time.Hour)}))
	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders"}))
	fmt.Printf("%s\n", must(consumer.Receive(ctx)).Body)
	// Output: lunch
}

func ExampleBroker_Pending() {
	broker, _, remove := openTemp(mq.Options{}, "tea", "soup")
	defer remove()

	ctx := context.Background()
	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders"}))
	tea, soup := must(consumer.Receive(ctx)), must(consumer.Receive(ctx))
	mustSucceed(errors.Join(tea.Nack(errors.New("no kettle")), soup.Nack(errors.New("no leeks"))))
	for p, err := range broker.Pending(ctx, "kitchen") {
		mustSucceed(err)
		fmt.Printf("%s is %s: %s\n", p.Body, p.State, p.LastError)
	}
	mustSucceed(broker.Abandon(ctx, "kitchen", soup.ID))
	mustSucceed(broker.RetryNow(ctx, "kitchen", tea.ID))
	fmt.Println("attempt", must(consumer.Receive(ctx)).Attempt)
	// Output:
	// tea is retrying: no kettle
	// soup is retrying: no leeks
	// attempt 2
}

func ExampleBroker_Status() {
	broker, producer, remove := openTemp(mq.Options{})
	defer remove()

	ctx := context.Background()
	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders"}))
	must(producer.Send(ctx, mq.Message{Topic: "orders", Body: []byte("tea"), UniqueKey: "table 4"}))
	fmt.Println(must(broker.Status(ctx, "kitchen", "orders", "table 4")).State)

	mustSucceed(must(consumer.Receive(ctx)).Nack(errors.New("no kettle")))
	status := must(broker.Status(ctx, "kitchen", "orders", "table 4"))
	fmt.Println(status.State, status.Attempts, status.LastError)
	// Output:
	// ready
	// retrying 1 no kettle
}

func ExampleBroker_Wait() {
	broker, producer, remove := openTemp(mq.Options{Retention: -1})
	defer remove()

	ctx := context.Background()
	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders"}))
	go func() {
		_ = consumer.Consume(ctx, func(ctx context.Context, d *mq.Delivery) error { return d.Save(ctx, []byte("served")) })
	}()

	sent := must(producer.Send(ctx, mq.Message{Topic: "orders", Body: []byte("tea")}))
	status := must(broker.Wait(ctx, "kitchen", "orders", sent.ID))
	fmt.Printf("%s: %s\n", status.State, status.Saved)
	// Output: acked: served
}

func ExampleDelivery_Save() {
	broker, _, remove := openTemp(mq.Options{}, "banquet")
	defer remove()

	ctx := context.Background()
	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders"}))
	d := must(consumer.Receive(ctx))
	mustSucceed(d.Save(ctx, []byte("starters")))
	mustSucceed(d.Nack(mq.RetryAfter(0, errors.New("the oven is cold"))))

	d = must(consumer.Receive(ctx))
	fmt.Printf("attempt %d goes on after the %s\n", d.Attempt, d.Saved)
	mustSucceed(broker.Update(ctx, func(tx *mq.Tx) error { return errors.Join(d.SaveTx(tx, []byte("all served")), d.AckTx(tx)) }))
	fmt.Printf("%s\n", must(broker.Status(ctx, "kitchen", "orders", d.ID)).Saved)
	// Output:
	// attempt 2 goes on after the starters
	// all served
}

func ExampleTx_OnCommit() {
	broker, producer, remove := openTemp(mq.Options{})
	defer remove()

	var sent []mq.SendResult
	mustSucceed(broker.Update(context.Background(), func(tx *mq.Tx) error {
		bill := mq.Message{Topic: "orders", Body: []byte("the bill"), UniqueKey: "table 4"}
		return errors.Join(producer.SendTx(tx, bill), producer.SendTx(tx, bill), tx.OnCommit(func(results []mq.SendResult) { sent = results }))
	}))
	fmt.Println(sent[0].Duplicate, sent[1].Duplicate, sent[0].ID == sent[1].ID)
	// Output: false true true
}

func ExampleBroker_Pause() {
	broker, _, remove := openTemp(mq.Options{}, "tea")
	defer remove()

	ctx := context.Background()
	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders"}))
	mustSucceed(broker.Pause(ctx, "kitchen"))
	briefly, cancel := context.WithTimeout(ctx, 5*time.Millisecond)
	defer cancel()
	_, err := consumer.Receive(briefly)
	fmt.Println(err)
	mustSucceed(broker.Resume(ctx, "kitchen"))
	fmt.Printf("%s\n", must(consumer.Receive(ctx)).Body)
	// Output:
	// context deadline exceeded
	// tea
}

func ExampleProducer_SendEvery() {
	broker, producer, remove := openTemp(mq.Options{})
	defer remove()

	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() {
		stopped <- producer.SendEvery(ctx, mq.Periodic{
			Name:     "stir",
			Schedule: mq.Every(10 * time.Millisecond), // Daily fits here too, and so does a schedule of robfig/cron.
			Message:  func(time.Time) mq.Message { return mq.Message{Topic: "orders", Body: []byte("stir the soup")} },
		})
	}()
	consumer := must(broker.NewConsumer(mq.ConsumerOptions{Group: "kitchen", Topic: "orders"}))
	for range 2 {
		fmt.Printf("%s\n", must(consumer.Receive(ctx)).Body)
	}
	stop()
	mustSucceed(<-stopped)
	// Output:
	// stir the soup
	// stir the soup
}

func ExampleDaily() {
	helsinki := must(time.LoadLocation("Europe/Helsinki"))
	nightly := mq.Daily(3, 0, helsinki) // Give it to SendEvery as a Periodic's Schedule.

	// On 28 March, the clocks go from 03:00 straight to 04:00.
	tick := time.Date(2027, time.March, 27, 0, 0, 0, 0, helsinki)
	for range 3 {
		tick = nightly.Next(tick)
		fmt.Println(tick.Format("Jan 2 15:04 MST"))
	}
	// Output:
	// Mar 27 03:00 EET
	// Mar 28 04:00 EEST
	// Mar 29 03:00 EEST
}

func ExampleTickFrom() {
	broker, _, remove := openTemp(mq.Options{})
	defer remove()

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	producer := must(broker.NewProducer(mq.ProducerOptions{Hooks: []mq.SendHook{{
		After: func(ctx context.Context, m mq.Message, _ mq.SendResult, _ error) {
			_, periodic := mq.TickFrom(ctx)
			fmt.Printf("%s, periodic: %v\n", m.Body, periodic)
			if periodic {
				stop()
			}
		},
	}}}))
	must(producer.Send(ctx, mq.Message{Topic: "orders", Body: []byte("tea")}))
	mustSucceed(producer.SendEvery(ctx, mq.Periodic{
		Name:     "stir",
		Schedule: mq.Every(10 * time.Millisecond),
		Message:  func(time.Time) mq.Message { return mq.Message{Topic: "orders", Body: []byte("stir the soup")} },
	}))
	// Output:
	// tea, periodic: false
	// stir the soup, periodic: true
}

func ExampleBroker_TopicOptions() {
	broker, _, remove := openTemp(mq.Options{}, "tea")
	defer remove()

	ctx := context.Background()
	opts := must(broker.TopicOptions(ctx, "orders"))
	opts.MaxAge = time.Hour
	mustSucceed(broker.CreateTopic(ctx, "orders", opts))
	fmt.Printf("%+v\n", must(broker.TopicOptions(ctx, "orders")))
	// Output: {Queues:4 MaxAge:1h0m0s}
}

func ExampleAfter() {
	broker, _, remove := openTemp(mq.Options{}, "tea", "cake", "soup")
	defer remove()

	ctx := context.Background()
	var last mq.Record
	for r, err := range broker.Messages(ctx, "orders", mq.Earliest) {
		last = must(r, err)
		break // The first page is full.
	}
	for r, err := range broker.Messages(ctx, "orders", mq.After(last)) {
		fmt.Printf("%s\n", must(r, err).Body)
	}
	// Output:
	// cake
	// soup
}

func ExampleBroker_Err() {
	path, remove := tempPath()
	defer remove()

	// In a restart, the new process can start before the old one has stopped.
	broker := must(mq.Open(path, mq.Options{LockWait: 30 * time.Second}))
	fmt.Println(broker.Err())
	mustSucceed(broker.Close())
	fmt.Println(errors.Is(broker.Err(), mq.ErrClosed))
	// Output:
	// <nil>
	// true
}
