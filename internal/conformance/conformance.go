// Package conformance is the one suite that every mq.Conn passes. It runs on the real clock,
// since most Conns use a network, and it waits for events, never for time to pass.
package conformance

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// Dial connects to the store at an address.
type Dial func(address string) (mq.Conn, error)

// Subject is a kind of Conn. Its package's TestMain calls [Main] first.
type Subject struct {
	// Start returns a server for one test, which may be shared: each test has names of its own.
	// The test will use the given topics.
	Start func(t *testing.T, topics ...string) Server
	Dial  Dial
	// Lacks names what the Conn must refuse: fields such as "Message.DedupKey" or "ConsumerOptions.Weights",
	// and the calls "SendEvery", "SendInTransaction" and "Save". Tests that need one of them are left out.
	Lacks []string
	// Exclusive says that a store takes one Conn at a time.
	Exclusive bool
	// Patience is how long a test may take. The default is a minute.
	Patience time.Duration
}

// Server is a running store.
type Server struct {
	Address string
	// Restart stops the server, as abruptly as it can, and starts it again at the same address. It may be nil.
	Restart func()
}

// test is one of the suite's, and the features that it needs.
type test struct {
	name  string
	run   func(*rig)
	needs []string
}

// Run runs the suite, as parallel subtests.
func Run(t *testing.T, s Subject) {
	for _, each := range slices.Concat(sendTests, consumeTests, failureTests, []test{{name: "WhatItLacksIsRefusedByName", run: refusals}}) {
		if slices.ContainsFunc(each.needs, s.lacks) {
			continue
		}
		t.Run(each.name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), cmp.Or(s.Patience, time.Minute))
			defer cancel()
			name := rand.Text()[:10]
			r := &rig{T: t, Subject: s, ctx: ctx, topic: "t" + name, otherTopic: "u" + name, group: "g" + name}
			r.server = s.Start(t, r.topic, r.otherTopic)
			r.connect()
			each.run(r)
		})
	}
}

func (s Subject) lacks(feature string) bool { return slices.Contains(s.Lacks, feature) }

// rig is what one test works with.
type rig struct {
	*testing.T
	Subject
	ctx                      context.Context
	server                   Server
	topic, otherTopic, group string

	conn     mq.Conn
	producer *mq.Producer
}

// connect replaces conn and producer.
func (r *rig) connect() {
	conn, err := r.Dial(r.server.Address)
	require.NoError(r, err)
	r.Cleanup(func() { _ = conn.Close() })
	r.conn = conn
	r.producer, err = conn.NewProducer(mq.ProducerOptions{})
	require.NoError(r, err)
}

func (r *rig) message(body string) mq.Message { return mq.Message{Topic: r.topic, Body: []byte(body)} }

// keyed returns a message that keeps its place among the test's others, even where there are several queues.
func (r *rig) keyed(body string) mq.Message {
	return mq.Message{Topic: r.topic, Body: []byte(body), OrderKey: "key"}
}

func (r *rig) send(m mq.Message) mq.SendResult {
	r.Helper()
	result, err := r.producer.Send(r.ctx, m)
	require.NoError(r, err)
	return result
}

// consumer joins the test's group on its topic, unless the options name others.
func (r *rig) consumer(opts mq.ConsumerOptions) *mq.Consumer {
	r.Helper()
	c, err := r.conn.NewConsumer(r.named(opts))
	require.NoError(r, err)
	return c
}

func (r *rig) named(opts mq.ConsumerOptions) mq.ConsumerOptions {
	if !opts.Broadcast {
		opts.Group = cmp.Or(opts.Group, r.group)
	}
	if len(opts.Topics) == 0 {
		opts.Topic = cmp.Or(opts.Topic, r.topic)
	}
	return opts
}

func (r *rig) receive(c *mq.Consumer) *mq.Delivery {
	r.Helper()
	d, err := c.Receive(r.ctx)
	require.NoError(r, err)
	return d
}

// bodies receives and acks n messages.
func (r *rig) bodies(c *mq.Consumer, n int) (bodies []string) {
	r.Helper()
	for range n {
		d := r.receive(c)
		require.NoError(r, d.Ack())
		bodies = append(bodies, string(d.Body))
	}
	return bodies
}

// consume runs a handler in the background, and returns where the result of Consume comes.
func (r *rig) consume(c *mq.Consumer, h mq.Handler) <-chan error {
	ended := make(chan error, 1)
	go func() { ended <- c.Consume(r.ctx, h) }()
	return ended
}

// next waits for a channel, for as long as the test may take.
func next[T any](r *rig, from <-chan T) (value T) {
	r.Helper()
	select {
	case value = <-from:
	case <-r.ctx.Done():
		require.FailNow(r, "nothing came in time")
	}
	return value
}
