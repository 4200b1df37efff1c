package suite_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// Every broker here syncs each commit, in a file under TMPDIR. An op is one message.

func benchMessage() mq.Message { return mq.Message{Topic: "t", Tag: "paid", Body: proseBody(256)} }

func reportMessageRate(b *testing.B) float64 {
	rate := float64(b.N) / b.Elapsed().Seconds()
	b.ReportMetric(rate, "msg/s")
	return rate
}

func BenchmarkCodec(b *testing.B) {
	raw := mq.RawRecord{Topic: "orders", Body: proseBody(256), Properties: "UNIQ_KEY\x017F000001749A4E0E2F2A7DDD26840000\x02TAGS\x01paid\x02KEYS\x01k\x02"}
	encoded, err := raw.AppendBinary(nil)
	require.NoError(b, err)
	run := func(name string, step func() error) {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(encoded)))
			b.ReportAllocs()
			for b.Loop() {
				if err := step(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	run("AppendBinary", func() error { return errorOnly(raw.AppendBinary(encoded[:0])) })
	run("UnmarshalBinary", func() error { return raw.UnmarshalBinary(encoded) })
	run("Decode", func() error { return errorOnly(raw.Decode()) })
}

func BenchmarkCompression(b *testing.B) {
	m := mq.Message{Topic: "t", Body: proseBody(64 << 10)}
	for codec, name := range []string{mq.Zlib: "zlib", mq.Zstd: "zstd", mq.LZ4: "lz4", mq.NoCompression: "none"} {
		opts := mq.ProducerOptions{Compression: mq.Compression(codec)}
		b.Run(name+"/send", func(b *testing.B) {
			b.SetBytes(int64(len(m.Body)))
			benchAsync(b, opts, m)
		})
		if opts.Compression == mq.NoCompression {
			continue
		}
		b.Run(name+"/inflate", func(b *testing.B) {
			raw := newRig(b).storedAs(opts, m.Body)
			b.SetBytes(int64(len(m.Body)))
			b.ReportAllocs()
			for b.Loop() {
				if _, err := raw.Decode(); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(len(m.Body))/float64(len(raw.Body)), "x-smaller")
		})
	}
}

// BenchmarkSend shows what group commit gains: x-lone is the rate over that of
// a lone sender, measured on the same store just before.
func BenchmarkSend(b *testing.B) {
	for _, senders := range []int{1, 16, 256} {
		b.Run(fmt.Sprint("senders=", senders), func(b *testing.B) {
			r := newRig(b, mq.Options{})
			const loneSends = 300
			sendFromMany(b, r.p, 1, loneSends, nil) // the first commits grow the file
			start := time.Now()
			sendFromMany(b, r.p, 1, loneSends, nil)
			lone := loneSends / time.Since(start).Seconds()

			b.ReportAllocs()
			b.ResetTimer()
			sendFromMany(b, r.p, senders, b.N, nil)
			b.StopTimer()
			b.ReportMetric(reportMessageRate(b)/lone, "x-lone")
		})
	}
}

func sendFromMany(b *testing.B, p *mq.Producer, senders, total int, set func(m *mq.Message, key string)) {
	var taken atomic.Int64
	var group sync.WaitGroup
	for range senders {
		group.Go(func() {
			m := benchMessage()
			for n := taken.Add(1); n <= int64(total); n = taken.Add(1) {
				if set != nil {
					set(&m, strconv.FormatInt(n, 10))
				}
				if _, err := p.Send(context.Background(), m); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	group.Wait()
}

// BenchmarkSendWith has 16 senders, whose messages each need a row besides their record.
func BenchmarkSendWith(b *testing.B) {
	run := func(name string, set func(m *mq.Message, key string)) {
		b.Run(name, func(b *testing.B) {
			r := newRig(b, mq.Options{})
			b.ReportAllocs()
			b.ResetTimer()
			sendFromMany(b, r.p, 16, b.N, set)
			b.StopTimer()
			reportMessageRate(b)
		})
	}
	run("Key", func(m *mq.Message, key string) { m.Keys = []string{key} })
	run("UniqueKey", func(m *mq.Message, key string) { m.UniqueKey = key })
	run("DedupKey", func(m *mq.Message, key string) { m.DedupKey = key })
	run("Delay", func(m *mq.Message, _ string) { m.Delay = time.Hour })
}

func BenchmarkSendAsync(b *testing.B) { benchAsync(b, mq.ProducerOptions{}, benchMessage()) }

// benchAsync times one sender until its last callback.
func benchAsync(b *testing.B, opts mq.ProducerOptions, m mq.Message) {
	p := newRig(b, mq.Options{}).producer(opts)
	var pending sync.WaitGroup
	done := func(_ mq.SendResult, err error) {
		if err != nil {
			b.Error(err)
		}
		pending.Done()
	}
	pending.Add(b.N)
	b.ReportAllocs()
	b.ResetTimer()
	for range b.N {
		if err := p.SendAsync(context.Background(), m, done); err != nil {
			b.Fatal(err)
		}
	}
	pending.Wait()
	b.StopTimer()
	reportMessageRate(b)
}

func sendInBatches(b *testing.B, p *mq.Producer, size int) {
	batch := slices.Repeat([]mq.Message{benchMessage()}, size)
	for left := b.N; left > 0; left -= size {
		_, err := p.SendBatch(context.Background(), batch[:min(size, left)])
		require.NoError(b, err)
	}
}

func BenchmarkSendBatch(b *testing.B) {
	for _, size := range []int{10, 100, 1000} {
		b.Run(fmt.Sprint("size=", size), func(b *testing.B) {
			r := newRig(b, mq.Options{})
			b.ReportAllocs()
			b.ResetTimer()
			sendInBatches(b, r.p, size)
			b.StopTimer()
			reportMessageRate(b)
		})
	}
}

// BenchmarkConsume drains a backlog, until the last ack is on disk.
func BenchmarkConsume(b *testing.B) {
	run := func(name string, opts mq.ConsumerOptions, drain func(b *testing.B, c *mq.Consumer) error) {
		b.Run(name, func(b *testing.B) {
			r := newRig(b, mq.Options{})
			opts.Group, opts.Topic = "g", "t"
			m := benchMessage()
			for n := range b.N {
				m.Keys, m.OrderKey = []string{strconv.Itoa(n)}, strconv.Itoa(n%1000)
				if err := r.p.SendOneway(context.Background(), m); err != nil {
					b.Fatal(err)
				}
			}
			require.NoError(b, r.Flush(context.Background()))
			c := r.consumer(opts)
			b.ReportAllocs()
			b.ResetTimer()
			require.NoError(b, drain(b, c))
			require.NoError(b, r.Flush(context.Background()))
			b.StopTimer()
			reportMessageRate(b)
			require.Equal(b, []mq.GroupStats{{Group: "g", Topic: "t", Consumers: 1}}, r.work())
		})
	}
	run("Receive", mq.ConsumerOptions{}, func(b *testing.B, c *mq.Consumer) error {
		for range b.N {
			d, err := c.Receive(context.Background())
			if err == nil {
				err = d.Ack()
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	run("ReceiveBatch", mq.ConsumerOptions{}, func(b *testing.B, c *mq.Consumer) error {
		for left := b.N; left > 0; {
			batch, err := c.ReceiveBatch(context.Background(), 100)
			for i := 0; i < len(batch) && err == nil; i++ {
				err = batch[i].Ack()
			}
			left -= len(batch)
			if err != nil {
				return err
			}
		}
		return nil
	})
	handle := func(b *testing.B, c *mq.Consumer) error {
		ctx, stop := context.WithCancel(context.Background())
		defer stop()
		var handled atomic.Int64
		return c.Consume(ctx, func(context.Context, *mq.Delivery) error {
			if handled.Add(1) == int64(b.N) {
				stop()
			}
			return nil
		})
	}
	run("handlers=1", mq.ConsumerOptions{}, handle)
	run("handlers=16", mq.ConsumerOptions{Concurrency: 16}, handle)
	run("Timeout", mq.ConsumerOptions{Concurrency: 16, Timeout: time.Minute}, handle)
	run("Ordered", mq.ConsumerOptions{Concurrency: 16, Ordered: true}, handle)
}
