package suite_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// inStoresOfJobs runs a benchmark with a thousand messages and with a million. Each has its number as its UniqueKey.
func inStoresOfJobs(b *testing.B, run func(b *testing.B, r *rig, ids []string)) {
	for _, stored := range []int{1000, 1_000_000} {
		b.Run(fmt.Sprint("stored=", stored), func(b *testing.B) {
			r, ids := newRig(b), make([]string, 0, stored)
			require.NoError(b, r.worker(mq.ConsumerOptions{}).Close())
			for len(ids) < stored { // Keys lie anywhere in their index, so a commit of few rewrites a page for each.
				batch := make([]mq.Message, min(stored-len(ids), 16_000))
				for i := range batch {
					batch[i] = keyedJob(len(ids) + i)
				}
				results, err := r.p.SendBatch(b.Context(), batch)
				require.NoError(b, err)
				for _, sent := range results {
					ids = append(ids, sent.ID)
				}
			}
			run(b, r, ids)
		})
	}
}

var jobBody = noiseBody(100)

func keyedJob(n int) mq.Message {
	return mq.Message{Topic: "t", Body: jobBody, UniqueKey: strconv.Itoa(n)}
}

// BenchmarkStatus asks about random messages of a store in which the older half has been acked.
func BenchmarkStatus(b *testing.B) {
	inStoresOfJobs(b, func(b *testing.B, r *rig, ids []string) {
		c := r.worker(mq.ConsumerOptions{})
		for range len(ids) / 2 {
			require.NoError(b, r.receive(c).Ack())
		}
		r.reopen()
		ask := func(nameOf func(int) string) func(*testing.B) {
			return func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					if _, err := r.Status(b.Context(), "g", "t", nameOf(rand.IntN(len(ids)))); err != nil {
						b.Fatal(err)
					}
				}
			}
		}
		b.Run("by=id", ask(func(n int) string { return ids[n] }))
		b.Run("by=key", ask(strconv.Itoa))
	})
}

// BenchmarkAbort aborts waiting messages all over the store by their keys, with a sync for each.
func BenchmarkAbort(b *testing.B) {
	inStoresOfJobs(b, func(b *testing.B, r *rig, ids []string) {
		r.opts.UnsafeNoSync = false
		r.reopen()
		var again []mq.Message
		b.ReportAllocs()
		for n := 0; b.Loop(); n = (n + 7919) % len(ids) {
			r.abort(strconv.Itoa(n))
			again = append(again, keyedJob(n))
			if len(again) == 500 {
				b.StopTimer()
				_, err := r.p.SendBatch(b.Context(), again)
				require.NoError(b, err)
				again = nil
				b.StartTimer()
			}
		}
	})
}
