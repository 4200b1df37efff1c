package mqhttp_test

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mq/mq"
	"github.com/mq/mq/mqhttp"
)

func BenchmarkDialSend16(b *testing.B) {
	s := serveWith(b, mq.Options{}, mqhttp.Options{Token: dialToken, AllowChanges: true})
	_, p := s.dial(mqhttp.DialOptions{})
	var sent atomic.Int64
	var senders sync.WaitGroup
	b.ResetTimer()
	for range 16 {
		senders.Go(func() {
			for sent.Add(1) <= int64(b.N) {
				_, err := p.Send(s.ctx, mq.Message{Topic: "t", Body: make([]byte, 256)})
				assert.NoError(b, err)
			}
		})
	}
	senders.Wait()
	b.ReportMetric(float64(s.count("send"))/float64(b.N), "requests/op")
}

func BenchmarkDialConsume(b *testing.B) {
	s := serveWith(b, mq.Options{}, mqhttp.Options{Token: dialToken, AllowChanges: true})
	s.fill(b.N)
	client, _ := s.dial(mqhttp.DialOptions{})
	c := s.join(client, mq.ConsumerOptions{})
	b.ResetTimer()
	drain(s, c, b.N)
	assert.NoError(b, c.Close())
	b.ReportMetric(float64(s.count("talk"))/float64(b.N), "requests/op")
}
