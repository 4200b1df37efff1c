package suite_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// BenchmarkAtTheQuota sends and acks in a store whose history fills MaxBytes, as it
// does sooner or later. x-unlimited is the rate over that without MaxBytes.
func BenchmarkAtTheQuota(b *testing.B) {
	const perBatch, quota = 100, 32 << 20
	batch := make([]mq.Message, perBatch)
	for i := range batch {
		batch[i] = benchMessage()
	}
	timeIn := func(opts mq.Options) time.Duration {
		r := newRig(b, opts)
		c := r.worker(mq.ConsumerOptions{})
		pass := func(messages int) {
			for range (messages + perBatch - 1) / perBatch {
				require.NoError(b, errorOnly(r.p.SendBatch(b.Context(), batch)))
				for range perBatch {
					require.NoError(b, r.receive(c).Ack())
				}
			}
		}
		b.StopTimer()
		pass(quota / 400)
		b.ResetTimer()
		b.StartTimer()
		pass(b.N)
		return b.Elapsed()
	}
	unlimited := timeIn(mq.Options{})
	b.ReportMetric(float64(unlimited)/float64(timeIn(mq.Options{MaxBytes: quota})), "x-unlimited")
	reportMessageRate(b)
}
