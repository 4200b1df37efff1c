package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"iter"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/testhook"
)

const storeName = "mq.db"

var ours = system{
	name:       "mq",
	durability: "Default options. A send is synced before it is reported; an ack rides the next commit.",
	open:       func(dir string, _ bodies) (queue, error) { return openEngine(dir, mq.Options{}, mq.Zlib) },
}

func oursWith(variant string, codec mq.Compression) system {
	s := ours.as(variant)
	s.open = func(dir string, _ bodies) (queue, error) { return openEngine(dir, mq.Options{}, codec) }
	return s
}

// oursSet is ours, changed by set once it is open.
func oursSet(variant string, set func(*engine) error) system {
	s := ours.as(variant)
	s.open = func(dir string, _ bodies) (queue, error) {
		e, err := openEngine(dir, mq.Options{}, mq.Zlib)
		if err != nil {
			return nil, err
		} else if err := set(e); err != nil {
			return nil, errors.Join(err, e.close())
		}
		return e, nil
	}
	return s
}

// oursSending is ours with more in each message.
func oursSending(variant string, add func(mq.Message) mq.Message) system {
	return oursSet(variant, func(e *engine) error {
		e.encode = func(m *message) mq.Message { return add(m.native()) }
		return nil
	})
}

// oursConsuming is ours with some options, and with 1,000 order keys.
func oursConsuming(variant string, opts mq.ConsumerOptions) system {
	return oursSet(variant, func(e *engine) error {
		sent := 0
		e.consuming, e.encode = opts, func(m *message) mq.Message {
			native := m.native()
			sent++
			native.OrderKey = strconv.Itoa(sent % 1000)
			return native
		}
		return nil
	})
}

// oursForJobs sends JSON, and gives handlers a Timeout.
var oursForJobs = oursSet("", func(e *engine) error {
	e.consuming.Timeout = patience
	e.encode = func(m *message) mq.Message {
		body, _ := json.Marshal(m.job()) // A job is only text and bytes.
		return mq.Message{Topic: topic, Tag: tag, Body: body}
	}
	e.decode = func(d *mq.Delivery) (receipt, error) {
		var j job
		err := json.Unmarshal(d.Body, &j)
		return j.receipt(), err
	}
	return nil
})

// oursSlowed is on the slowed disk. A commit to bbolt syncs twice.
var oursSlowed = oursSet("", func(e *engine) error {
	return testhook.Of(e.broker).SetDisk(testhook.Disk{
		Commit: func(toBolt bool, commit func() error) error {
			if toBolt {
				block(slowSync)
			}
			defer block(slowSync)
			return commit()
		},
		Fold: func(_ int64, commit func() error) error {
			defer block(2 * slowSync)
			return commit()
		},
	})
})

// engine is this project's queue.
type engine struct {
	broker   *mq.Broker
	conn     mq.Conn // Its consumer is of this.
	producer *mq.Producer
	consumer *mq.Consumer
	batch    []mq.Message

	consuming mq.ConsumerOptions // They lack the group and the topic.
	encode    func(*message) mq.Message
	decode    func(*mq.Delivery) (receipt, error)
}

func openEngine(dir string, opts mq.Options, codec mq.Compression) (*engine, error) {
	b, err := mq.Open(filepath.Join(dir, storeName), opts)
	if err != nil {
		return nil, err
	}
	p, err := b.NewProducer(mq.ProducerOptions{Compression: codec})
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return &engine{broker: b, conn: b, producer: p, encode: (*message).native, decode: deliveryReceipt}, nil
}

func (m *message) native() mq.Message {
	return mq.Message{Topic: topic, Tag: tag, Keys: m.keys[:], Body: m.body()}
}

func deliveryReceipt(d *mq.Delivery) (receipt, error) { return receiptOf(d.Keys[0], d.Body), nil }

func (e *engine) send(m *message) error {
	_, err := e.producer.Send(context.Background(), e.encode(m))
	return err
}

func (e *engine) sendBatch(ms []*message) error {
	e.batch = e.batch[:0]
	for _, m := range ms {
		e.batch = append(e.batch, e.encode(m))
	}
	if e.batch[0].OrderKey == "" {
		_, err := e.producer.SendBatch(context.Background(), e.batch)
		return err
	}
	return e.broker.Update(context.Background(), func(tx *mq.Tx) (err error) { // A batch has one OrderKey.
		for i := 0; i < len(e.batch) && err == nil; i++ {
			err = e.producer.SendTx(tx, e.batch[i])
		}
		return err
	})
}

func (e *engine) stream(ms iter.Seq[*message]) error {
	var pending sync.WaitGroup
	var failure error // Callbacks run one at a time.
	done := func(_ mq.SendResult, err error) {
		failure = cmp.Or(failure, err)
		pending.Done()
	}
	for m := range ms {
		pending.Add(1)
		if err := e.producer.SendAsync(context.Background(), m.native(), done); err != nil {
			return err
		}
	}
	pending.Wait()
	return failure
}

func (e *engine) subscribe() (err error) {
	if e.consumer == nil {
		e.consuming.Group, e.consuming.Topic = group, topic
		e.consumer, err = e.conn.NewConsumer(e.consuming)
	}
	return err
}

func (e *engine) run(ctx context.Context, handlers int, handle func(receipt)) error {
	e.consuming.Concurrency = handlers
	if err := e.subscribe(); err != nil {
		return err
	}
	err := e.consumer.Consume(ctx, func(_ context.Context, d *mq.Delivery) error {
		r, err := e.decode(d)
		handle(r)
		return err
	})
	return errors.Join(err, e.consumer.Close(), e.flush())
}

func (e *engine) receive() (receipt, error) {
	d, err := e.consumer.Receive(context.Background())
	if err != nil {
		return receipt{}, err
	}
	return receiptOf(d.Keys[0], d.Body), d.Ack()
}

func (e *engine) process() (receipt, error) {
	d, err := e.consumer.Receive(context.Background())
	if err != nil {
		return receipt{}, err
	}
	return receiptOf(d.Keys[0], d.Body), e.broker.Update(context.Background(), func(tx *mq.Tx) error {
		output := mq.Message{Topic: outputTopic, Tag: tag, Keys: d.Keys, Body: d.Body}
		return errors.Join(d.AckTx(tx), tx.Put(d.Keys[0], d.Body), e.producer.SendTx(tx, output))
	})
}

func (e *engine) outputs() (values, messages int64, err error) {
	for _, err := range e.broker.Messages(context.Background(), outputTopic, mq.Earliest) {
		if err != nil {
			return 0, 0, err
		}
		messages++
	}
	err = e.broker.View(context.Background(), func(tx *mq.Tx) error {
		return tx.Scan("", func(string, []byte) error {
			values++
			return nil
		})
	})
	return values, messages, err
}

func (e *engine) flush() error { return e.broker.Flush(context.Background()) }

func (e *engine) held() (int64, error) {
	stats, err := e.broker.Stats(context.Background())
	var n int64
	isSource := func(name string) bool { return strings.HasPrefix(name, topic) }
	for _, g := range stats.Groups {
		if isSource(g.Topic) {
			n += g.Ready + g.InFlight + g.Retrying
		}
	}
	for _, t := range stats.Topics {
		if isSource(t.Name) && len(stats.Groups) == 0 {
			n += t.Messages + t.Delayed
		}
	}
	return n, err
}

func (e *engine) close() error { return e.broker.Close() }

// storedRecord returns the bytes that the engine stores for the first message, uncompressed.
func storedRecord(dir string, b bodies) (_ []byte, err error) {
	e, err := openEngine(dir, mq.Options{UnsafeNoSync: true}, mq.NoCompression)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, e.close(), os.Remove(filepath.Join(dir, storeName))) }()
	sent, err := e.producer.Send(context.Background(), b.slots(1)[0].number(0).native())
	if err != nil {
		return nil, err
	}
	record, err := e.broker.Log().ReadAt(sent.CommitLogOffset)
	if err != nil {
		return nil, err
	}
	return record.AppendBinary(nil)
}
