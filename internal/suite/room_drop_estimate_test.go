package suite_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// Stats counts retries at their topic's average size, which may be far from theirs.
func TestDropOldestGoesByTheTrueSizeOfRetries(t *testing.T) {
	t.Parallel()
	const retries = 20
	for name, test := range map[string]struct {
		size int
		want error
	}{"too small to make room": {1, mq.ErrFull}, "large enough": {20_000, nil}} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{MaxBytes: 2 << 20, DropOldest: true, Retention: -1}, func(t *testing.T, r *rig) {
				p, c := r.plainProducer(), r.worker(mq.ConsumerOptions{Backoff: []time.Duration{time.Hour}})
				send := func(m mq.Message) error { return errorOnly(p.Send(t.Context(), m)) }
				for n := range retries {
					require.NoError(t, send(numbered("t", n, test.size)))
					require.NoError(t, r.receive(c).Nack(errors.New("later")))
				}
				for n := range 100 {
					require.NoError(t, send(numbered("t", n, 50_000)))
					require.NoError(t, r.receive(c).Ack())
				}
				for n := range 1000 { // They leave much slack in their pages, which the estimate can claim.
					require.NoError(t, send(namedDelays(900)(n)))
				}
				require.NoError(t, r.Compact(t.Context()))
				require.Zero(t, r.countsOf("t").Dropped)
				free := 2<<20 - int(r.stats().UsedBytes)
				require.ErrorIs(t, send(numbered("t", 0, free)), test.want)
				require.Equal(t, test.want == nil, r.countsOf("t").Dropped > 0)
			})
		})
	}
}
