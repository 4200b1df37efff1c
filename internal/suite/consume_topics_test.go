package suite_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// ackTopics acks n deliveries, and returns their topics' names joined.
func (r *rig) ackTopics(c *mq.Consumer, n int) string {
	var topics strings.Builder
	for range n {
		d := r.receive(c)
		topics.WriteString(d.Topic)
		require.NoError(r.t, d.Ack())
	}
	return topics.String()
}

func TestSeveralTopicsComeInLogOrderAcrossPagesFiltersAndARestart(t *testing.T) {
	for name, opts := range map[string]mq.ConsumerOptions{
		"plain": {Group: "g"}, "ordered": {Group: "g", Ordered: true}, "filtered": {Group: "g", Tags: []string{"rare"}}, "broadcast": {Broadcast: true},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				random, topic := rand.New(rand.NewPCG(1, 2)), "a"
				opts.Namespace, opts.Topics = "ns", []string{"c", "a", "idle", "b"}
				var want []string
				r.sendMany(4000, func(i int, m *mq.Message) {
					if random.IntN([]int{2, 300}[i/1000%2]) == 0 {
						topic = []string{"a", "b", "c"}[random.IntN(3)]
					}
					m.Topic, m.Flag, m.Body, m.OrderKey = "ns%"+topic, int32(i), noiseFor("body", 800), strconv.Itoa(i%7)
					if i%900 < 3 {
						m.Tag = "rare"
					}
					if opts.Tags == nil || m.Tag != "" {
						want = append(want, fmt.Sprint(topic, i))
					}
				})
				c := r.consumer(opts)
				for i, next := range want {
					if i == len(want)/2 && !opts.Broadcast {
						r.receive(c)
						r.reopen()
						c = r.consumer(opts)
					}
					d := r.receive(c)
					require.Equal(t, next, fmt.Sprint(d.Topic, d.Flag))
					require.NoError(t, d.Ack())
				}
				require.Nil(t, r.poll(c))
			})
		})
	}
}

func TestMessagesBehindAKeyLetNoLaterOnePassAnotherTopic(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendMany(6, func(i int, m *mq.Message) { m.Topic, m.OrderKey = string("aaabab"[i]), string("kkkkmk"[i]) })
		c := r.consumer(mq.ConsumerOptions{Group: "g", Topics: []string{"a", "b"}, Ordered: true})
		first := r.expect(c, "0", 1)
		require.Equal(t, []string{"3", "4", "5"}, r.ackReady(c))
		require.NoError(t, first.Ack())
		require.Equal(t, []string{"1", "2"}, r.ackReady(c))
	})
}

func TestWeightsShareDeliveriesWhileSeveralTopicsHaveWork(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendMany(4*30, func(i int, m *mq.Message) { m.Topic = string("yzab"[i%4]) })
		c := r.consumer(mq.ConsumerOptions{Group: "g", Topics: []string{"z", "a", "b", "y"}, Weights: []int{0, 3, 1, 0}})
		require.Equal(t, strings.Repeat("aaba", 10)+strings.Repeat("b", 20)+"yzyz", r.ackTopics(c, 64))

		r.sendMany(16, func(i int, m *mq.Message) { m.Topic = string("ab"[i%2]) })
		require.Equal(t, "aabaaaba", r.ackTopics(c, 8), "a topic earns no credit while it is idle")
	})
}

func TestAnUrgentMessagePassesABacklogAtOnce(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendMany(20_000, nil)
		c := r.consumer(mq.ConsumerOptions{Group: "g", Topics: []string{"urgent", "t"}, Weights: []int{1, 0}})
		require.Equal(t, "ttt", r.ackTopics(c, 3))
		r.sendText("urgent", "now")
		require.NoError(t, r.expect(c, "now", 1).Nack(mq.Permanent(errDownstream)))
		require.Equal(t, "ttt", r.ackTopics(c, 3))

		letters := collect(t, r.DeadLetters(t.Context(), "g"))
		require.Equal(t, "urgent", letters[0].Topic)
		_, err := r.Redrive(t.Context(), "g", nil)
		require.NoError(t, err)
		require.NoError(t, r.expect(c, "now", 1).Nack(errDownstream))
		require.Equal(t, "ttt", r.ackTopics(c, 3))
		time.Sleep(10 * time.Second)
		require.Equal(t, "urgent", r.expect(c, "now", 2).Topic)
	})
}

func TestAConsumerOfSeveralTopicsIsOneMember(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.consumer(mq.ConsumerOptions{Group: "g", Topics: []string{"a", "b"}, MaxInFlight: 1})
		waiting := startReceive(t.Context(), c)
		require.False(t, waiting.returned())
		r.sendText("b", "b1")
		require.True(t, waiting.returned())

		r.sendText("a", "a1")
		next := startReceive(t.Context(), c)
		require.False(t, next.returned(), "MaxInFlight is for all its topics")
		require.NoError(t, waiting.Ack())
		require.True(t, next.returned())
		require.NoError(t, next.Ack())

		require.NoError(t, r.Seek(t.Context(), "g", "b", mq.Earliest))
		r.expect(c, "b1", 1)
		require.NoError(t, r.DeleteTopic(t.Context(), "a"))
		_, err := c.Receive(t.Context())
		require.ErrorIs(t, err, mq.ErrClosed)
		r.expect(r.consumer(mq.ConsumerOptions{Group: "g", Topic: "b"}), "b1", 1)
	})
}

func TestJoiningSeveralTopicsJoinsAllOrNone(t *testing.T) {
	r := newRig(t)
	r.consumer(mq.ConsumerOptions{Group: "g", Topic: "b", Ordered: true})
	_, err := r.NewConsumer(mq.ConsumerOptions{Group: "g", Topics: []string{"a", "b"}})
	require.ErrorIs(t, err, mq.ErrInvalid)
	require.Len(t, r.stats().Topics, 1)
	require.Equal(t, []mq.GroupStats{{Group: "g", Topic: "b", Consumers: 1}}, r.work())
}

func TestMembersWithDifferentTopicsGetEachMessageOnce(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		const count = 6000
		var got notes[string]
		for _, opts := range []mq.ConsumerOptions{
			{Topics: []string{"a", "b", "c"}}, {Topics: []string{"c", "a"}, Weights: []int{2, 1}}, {Topic: "b"},
		} {
			opts.Group, opts.Concurrency, opts.Ordered = "g", 3, true
			startConsume(t.Context(), r.consumer(opts), func(_ context.Context, d *mq.Delivery) error {
				got.add(string(d.Body))
				return nil
			})
		}
		r.sendMany(count, func(i int, m *mq.Message) { m.Topic, m.OrderKey = string("abc"[i%3]), strconv.Itoa(i%50) })
		require.Equal(t, slices.Sorted(slices.Values(numerals(count))), slices.Sorted(slices.Values(got.take())))
	})
}

// BenchmarkConsumerFeatures gives the cost of each option against a plain Consume.
func BenchmarkConsumerFeatures(b *testing.B) {
	one, eight := numerals(1), numerals(8)
	for _, variant := range []struct {
		name string
		opts mq.ConsumerOptions
	}{
		{"plain", mq.ConsumerOptions{Topics: one}},
		{"hook", mq.ConsumerOptions{Topics: one, Hooks: []mq.DeliveryHook{{After: func(context.Context, *mq.Delivery, mq.Outcome, error) {}}}}},
		{"timeout", mq.ConsumerOptions{Topics: one, Timeout: time.Minute}},
		{"topics", mq.ConsumerOptions{Topics: eight}},
		{"weights", mq.ConsumerOptions{Topics: eight, Weights: []int{1, 2, 3, 4, 5, 6, 7, 8}}},
	} {
		b.Run(variant.name, func(b *testing.B) {
			r, opts := newRig(b), variant.opts
			r.sendMany(b.N, func(i int, m *mq.Message) { m.Topic = opts.Topics[i%len(opts.Topics)] })
			opts.Group = "g"
			c, left := r.consumer(opts), b.N
			ctx, stop := context.WithCancel(b.Context())
			defer stop()
			b.ReportAllocs()
			b.ResetTimer()
			require.NoError(b, c.Consume(ctx, func(context.Context, *mq.Delivery) error {
				left--
				if left == 0 {
					stop()
				}
				return nil
			}))
		})
	}
}

// Receiving waits for the writer once some 32,000 changes of a topic are not stored.
func TestATopicThatWaitsForTheDiskKeepsItsTurn(t *testing.T) {
	const count = 17_000 // Each has a row and a key.
	for name, weights := range map[string][]int{"log order": nil, "priority": {1, 0}} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				r.sendMany(count, func(i int, m *mq.Message) { m.OrderKey = strconv.Itoa(i) })
				r.sendText("u", "last")
				c := r.consumer(mq.ConsumerOptions{Group: "g", Topics: []string{"t", "u"}, Weights: weights, Ordered: true, MaxInFlight: 2 * count})
				for i := range count {
					if d := r.receive(c); d.Topic != "t" {
						t.Fatalf("delivery %d is %q", i, d.Body)
					}
				}
				r.expect(c, "last", 1)
			})
		})
	}
}

// When a group joins a store at its quota, receiving waits for the writer after far fewer changes.
func TestAFullStoreKeepsSeveralTopicsInLogOrder(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 2 << 20}, func(t *testing.T, r *rig) {
		var err error
		for i := 0; err == nil; i++ {
			_, err = r.p.Send(t.Context(), mq.Message{Topic: string("tttu"[i%4]), Body: []byte("x"), Flag: int32(i), OrderKey: strconv.Itoa(i)})
		}
		require.ErrorIs(t, err, mq.ErrFull)
		c := r.consumer(mq.ConsumerOptions{Group: "g", Topics: []string{"t", "u"}, Ordered: true})
		for i := range 3000 {
			require.EqualValues(t, i, r.receive(c).Flag)
		}
	})
}

// A step ranks only the topics with news, so every kind of news must count.
func TestOneOfManyTopicsIsServedWhateverGivesItWork(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		opts := mq.ConsumerOptions{Group: "g", Ordered: true, AckTimeout: time.Minute}
		for i := range 50 {
			opts.Topics = append(opts.Topics, fmt.Sprint("t", i))
		}
		c, other := r.consumer(opts), r.consumer(opts)
		// gets has c wait before the cause, and requires that its message comes after some time.
		gets := func(body string, after time.Duration, cause func()) *mq.Delivery {
			got := make(chan *mq.Delivery, 1)
			go func() {
				d, _ := c.Receive(t.Context())
				got <- d
			}()
			synctest.Wait()
			require.Empty(t, got)
			start := time.Now()
			cause()
			d := <-got
			require.Equal(t, body, string(d.Body))
			require.InDelta(t, after, time.Since(start), float64(time.Millisecond))
			return d
		}
		send := func(body string) { r.send(mq.Message{Topic: "t37", Body: []byte(body), OrderKey: "k"}) }
		d := gets("first", 0, func() { send("first") })
		gets("first", time.Second, func() { require.NoError(t, d.Nack(mq.RetryAfter(time.Second, nil))) })
		require.NoError(t, gets("first", time.Minute, func() {}).Release())
		d = r.receive(other)
		require.NoError(t, gets("first", 0, func() { require.NoError(t, d.Release()) }).Release())
		d = r.receive(other)
		send("second")
		require.NoError(t, gets("second", 0, func() { require.NoError(t, d.Ack()) }).Ack())
		gets("first", 0, func() { require.NoError(t, r.Seek(t.Context(), "g", "t37", mq.Earliest)) })
	})
}
