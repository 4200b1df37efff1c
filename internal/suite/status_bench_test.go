package suite_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// BenchmarkStatus asks about random messages of a store in which the older half has been acked.
func BenchmarkStatus(b *testing.B) {
	for _, stored := range []int{1000, 1_000_000} {
		b.Run(fmt.Sprint("stored=", stored), func(b *testing.B) {
			r, names := newRig(b), map[string][]string{}
			c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t"})
			for len(names["id"]) < stored {
				batch := make([]mq.Message, 1000)
				for i := range batch {
					batch[i] = benchMessage()
					batch[i].UniqueKey = strconv.Itoa(len(names["key"]))
					names["key"] = append(names["key"], batch[i].UniqueKey)
				}
				results, err := r.p.SendBatch(b.Context(), batch)
				require.NoError(b, err)
				for _, sent := range results {
					names["id"] = append(names["id"], sent.ID)
				}
			}
			for range stored / 2 {
				require.NoError(b, r.receive(c).Ack())
			}
			r.reopen()
			for _, by := range []string{"id", "key"} {
				b.Run("by="+by, func(b *testing.B) {
					b.ReportAllocs()
					for b.Loop() {
						if _, err := r.Status(b.Context(), "g", "t", names[by][rand.IntN(stored)]); err != nil {
							b.Fatal(err)
						}
					}
				})
			}
		})
	}
}
