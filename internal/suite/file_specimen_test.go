package suite_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// The specimen is a store that uses every feature, for the tests of damage and
// of the format. It is made and read in synctest bubbles, so its clock always
// starts at the same time. The fixtures in testdata are specimens: add to what
// it holds only together with new ones.

const specimenOrders = 120

func orderName(n int) string { return fmt.Sprintf("order-%03d", n) }

// specimenMessage is a function of the name, which is its first key.
func specimenMessage(topic, name string) mq.Message {
	size := int(noiseFor(name, 1)[0])
	m := mq.Message{
		Topic: topic, Keys: []string{name, "all"}, Tag: fmt.Sprint("tag", size%3), Flag: int32(size),
		Properties: map[string]string{"name": name}, Body: []byte(strings.Repeat(name, 1+size/4)),
	}
	switch kind, _, _ := strings.Cut(name, "-"); kind {
	case "packed":
		m.Body = bytes.Repeat([]byte(name), 1000)
	case "huge", "ballast": // more than one piece of a chunk
		m.Body = bytes.Repeat([]byte(name), 140_000/len(name))
	case "step":
		m.OrderKey = "one"
	}
	return m
}

func ballastName(n int) string { return fmt.Sprintf("ballast-%03d", n) }

// buildSpecimen leaves the broker open. Its last commit changes nothing that a reading looks at.
func buildSpecimen(t *testing.T, ballast int) *rig {
	r, ctx := newRig(t, mq.Options{Retention: time.Minute, DedupWindow: 24 * time.Hour, UnsafeNoSync: true}), t.Context()
	send := func(opts mq.ProducerOptions, topic string, names ...string) {
		var ms []mq.Message
		for _, name := range names {
			ms = append(ms, specimenMessage(topic, name))
		}
		_, err := r.producer(opts).SendBatch(ctx, ms)
		require.NoError(t, err)
	}
	plain := mq.ProducerOptions{Compression: mq.NoCompression}
	sendOrders := func(from, to int) {
		for size := 1; from < to; size = size%9 + 2 {
			var names []string
			for ; from < to && len(names) < size; from++ {
				names = append(names, orderName(from))
			}
			send(plain, "orders", names...)
		}
	}

	// History that expires, but for one message in the middle of its chunk.
	send(plain, "old", "old-0", "old-1", "old-2")
	send(plain, "deleted", "deleted-0")
	c := r.consumer(mq.ConsumerOptions{Group: "archive", Topic: "old", Backoff: []time.Duration{time.Hour}})
	done, failing := r.receive(c), r.receive(c)
	require.NoError(t, errors.Join(done.Save(ctx, noiseFor("result", 2500)), failing.Save(ctx, []byte("checkpoint"))))
	require.NoError(t, errors.Join(done.Ack(), failing.Nack(errors.New("later")), r.receive(c).Ack()))
	require.NoError(t, r.DeleteTopic(ctx, "deleted"))
	time.Sleep(2 * time.Minute)
	require.NoError(t, r.Compact(ctx))

	require.NoError(t, r.CreateTopic(ctx, "orders", mq.TopicOptions{Queues: 3, MaxAge: 1000 * time.Hour}))
	sendOrders(0, 50)
	for n := range ballast {
		send(plain, "ballast", ballastName(n))
	}
	r.reopen() // which writes the indexes
	sendOrders(50, 100)
	send(mq.ProducerOptions{Compression: mq.Zlib}, "bodies", "packed-zlib")
	send(mq.ProducerOptions{Compression: mq.Zstd}, "bodies", "packed-zstd")
	send(mq.ProducerOptions{Compression: mq.LZ4}, "bodies", "packed-lz4")
	send(plain, "bodies", "huge")
	send(mq.ProducerOptions{Namespace: "tenant"}, "orders", "tenants")
	putValue := func(key string, value []byte) {
		require.NoError(t, r.Update(ctx, func(tx *mq.Tx) error { return tx.Put(key, value) }))
	}
	putValue("value/huge", specimenMessage("", "huge").Body)
	r.reopen()
	r.growJournal() // What follows is only in the journal.
	sendOrders(100, specimenOrders)

	delayed, once := specimenMessage("later", "delayed"), specimenMessage("once", "once")
	delayed.Delay, once.DedupKey = time.Hour, "once"
	r.send(delayed)
	raw, err := r.Log().ReadAt(r.send(once).CommitLogOffset)
	require.NoError(t, err)
	raw.Topic, raw.BornHost = "imported", netip.MustParseAddrPort("[2001:db8::1]:4000")
	_, err = r.Log().Append(ctx, mq.Entry{RawRecord: raw})
	require.NoError(t, err)
	_, err = r.producer(mq.ProducerOptions{Group: "makers"}).SendInTransaction(ctx, specimenMessage("later", "half"),
		func(context.Context, mq.Record) (bool, error) { return false, context.Canceled })
	require.ErrorIs(t, err, context.Canceled)

	// Orders 0 to 2 die: one stays so, one is discarded and one redriven. 3 waits
	// for a retry, 4 is in flight, and 5 to 9 are acked.
	c = r.consumer(mq.ConsumerOptions{Group: "billing", Topic: "orders", Backoff: []time.Duration{time.Hour}})
	for n := range 10 {
		switch d := r.receive(c); {
		case n < 3:
			require.NoError(t, d.Nack(mq.Permanent(errors.New("never"))))
		case n == 3:
			require.NoError(t, d.Nack(errors.New("later")))
		case n > 4:
			require.NoError(t, d.Ack())
		}
	}
	require.NoError(t, r.Flush(ctx))
	_, err = r.Discard(ctx, "billing", func(l mq.DeadLetter) bool { return l.Keys[0] == orderName(1) })
	require.NoError(t, err)
	_, err = r.Redrive(ctx, "billing", func(l mq.DeadLetter) bool { return l.Keys[0] == orderName(2) })
	require.NoError(t, err)

	// The first step waits for a retry, and the others behind it.
	send(plain, "steps", "step-0", "step-1", "step-2")
	c = r.consumer(mq.ConsumerOptions{Group: "stepper", Topic: "steps", Ordered: true, Backoff: []time.Duration{time.Hour}})
	require.NoError(t, r.receive(c).Nack(errors.New("later")))
	require.Empty(t, r.ackAll(c))

	require.NoError(t, r.Log().Commit("remote", "orders", 1, 7))
	putValue("value/small", specimenMessage("", "small").Body)
	for range 2 {
		time.Sleep(time.Millisecond)
		putValue("unread", noiseFor(time.Now().String(), 8))
	}
	synctest.Wait()
	return r
}

// wantSpecimen is what readSpecimen finds in an undamaged one.
func wantSpecimen(ballast int) map[string][]string {
	var orders, weights []string
	for n := range specimenOrders {
		orders = append(orders, orderName(n))
	}
	for n := range ballast {
		weights = append(weights, ballastName(n))
	}
	want := map[string][]string{
		"topic old": {"old-1"}, "topic orders": orders, "topic tenant%orders": {"tenants"},
		"topic bodies": {"packed-zlib", "packed-zstd", "packed-lz4", "huge"},
		"topic once":   {"once"}, "topic imported": {"once"}, "topic steps": {"step-0", "step-1", "step-2"},
		"lookup all": orders, "lookup order-007": {"order-007"}, "lookup order-077": {"order-077"}, "lookup order-117": {"order-117"},
		"queues": orders, "dead letters": {"order-000"}, "values": {"huge", "small"},
		"wire offset": {"7"}, "dedup": {"duplicate"},
		"group archive": {"old-1"}, "group stepper": {"step-0", "step-1", "step-2"},
		"group billing": slices.Concat(orders[2:5], orders[10:]), "group newcomer": {"delayed", "half"},
	}
	if ballast > 0 {
		want["topic ballast"] = weights
	}
	return want
}

// specimenReading is what each way of reading gave.
type specimenReading struct {
	names  map[string][]string // one that came with other contents ends in " (wrong)"
	errs   map[string]error
	counts int64 // Stats.Damaged, afterwards
}

func (s *specimenReading) add(part string, r mq.Record, err error) {
	if s.fail(part, err) {
		return
	}
	name := r.Properties["name"]
	if !reflect.DeepEqual(r.Message, specimenMessage(r.Topic, name)) {
		name += " (wrong)"
	}
	s.names[part] = append(s.names[part], name)
}

func (s *specimenReading) addAll(part string, records iter.Seq2[mq.Record, error]) {
	for r, err := range records {
		s.add(part, r, err)
	}
}

func (s *specimenReading) fail(part string, err error) bool {
	if err != nil && s.errs[part] == nil {
		s.errs[part] = err
	}
	return err != nil
}

// readSpecimen reads the store in every way, and consumes all of it.
func readSpecimen(b *mq.Broker, ballast int) *specimenReading {
	s, ctx := &specimenReading{names: map[string][]string{}, errs: map[string]error{}}, context.Background()
	for part := range wantSpecimen(ballast) {
		if topic, ok := strings.CutPrefix(part, "topic "); ok {
			s.addAll(part, b.Messages(ctx, topic, mq.Earliest))
		} else if key, ok := strings.CutPrefix(part, "lookup "); ok {
			s.addAll(part, b.Lookup(ctx, "orders", key))
		}
	}
	for queue := range int32(3) {
		raws, err := b.Log().Read("orders", queue, 0, specimenOrders)
		s.fail("queues", err)
		for _, raw := range raws {
			r, err := raw.Decode()
			s.add("queues", r, err)
		}
	}
	for letter, err := range b.DeadLetters(ctx, "billing") {
		s.add("dead letters", letter.Record, err)
	}
	s.fail("values", b.View(ctx, func(tx *mq.Tx) error {
		return tx.Scan("value/", func(key string, value []byte) error {
			m := specimenMessage("", strings.TrimPrefix(key, "value/"))
			m.Body = value
			s.add("values", mq.Record{Message: m}, nil)
			return nil
		})
	}))
	if offset, err := b.Log().Offset("remote", "orders", 1); !s.fail("wire offset", err) {
		s.names["wire offset"] = []string{fmt.Sprint(offset)}
	}

	p, err := b.NewProducer(mq.ProducerOptions{Group: "makers", Check: func(context.Context, mq.Record) (bool, error) { return true, nil }})
	if !s.fail("dedup", err) {
		result, err := p.Send(ctx, mq.Message{Topic: "once", Body: []byte("again"), DedupKey: "once"})
		if !s.fail("dedup", err) && result.Duplicate {
			s.names["dedup"] = []string{"duplicate"}
		}
	}
	for group, topic := range map[string]string{"archive": "old", "stepper": "steps", "billing": "orders", "newcomer": "later"} {
		s.consume(b, mq.ConsumerOptions{Group: group, Topic: topic, Ordered: group == "stepper"})
	}
	for _, part := range []string{"queues", "group billing", "group newcomer"} { // these have no one order
		slices.Sort(s.names[part])
	}
	if stats, err := b.Stats(ctx); !s.fail("stats", err) {
		s.counts = stats.Damaged
	}
	return s
}

func (s *specimenReading) consume(b *mq.Broker, opts mq.ConsumerOptions) {
	part := "group " + opts.Group
	c, err := b.NewConsumer(opts)
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Hour)
	defer cancel()
	for !s.fail(part, err) {
		var d *mq.Delivery
		d, err = c.Receive(ctx)
		if errors.Is(err, context.DeadlineExceeded) {
			return
		} else if err == nil {
			s.add(part, d.Record, nil)
			err = d.Ack()
		}
	}
}

// specimenBytes returns a specimen's file as a kill would leave it, and as Close does.
func specimenBytes(t *testing.T, ballast int) (killed, closed []byte) {
	synctest.Test(t, func(t *testing.T) {
		r := buildSpecimen(t, ballast)
		killed = contentsOf(t, r.path)
		require.NoError(t, r.Close())
		closed = contentsOf(t, r.path)
	})
	return killed, closed
}

// openSpecimen opens one a little after it was made.
func openSpecimen(path string) (*mq.Broker, error) {
	time.Sleep(time.Until(time.Date(2000, 1, 1, 0, 5, 0, 0, time.UTC)))
	return mq.Open(path, mq.Options{DedupWindow: 24 * time.Hour, UnsafeNoSync: true, Logger: silentLogger})
}
