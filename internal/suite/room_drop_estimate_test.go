package suite_test

import (
	"errors"
	"fmt"
	"strconv"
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

// largestAccepted sends ever smaller bodies to topic 1 until one is stored. No refusal may cost topic 0 a message.
func (r *rig) largestAccepted(p *mq.Producer, size int) int {
	for ; errorOnly(p.Send(r.t.Context(), mq.Message{Topic: "1", Body: make([]byte, size)})) != nil; size -= 20_000 {
		require.Zero(r.t, r.countsOf("0").Dropped, "for a refused message of %d bytes", size)
	}
	return size
}

func TestDropOldestCountsTheDedupKeysThatStayBesideRememberedMessages(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	const quota = 2 << 20
	inBubble(t, mq.Options{MaxBytes: quota, DropOldest: true, Retention: -1}, func(t *testing.T, r *rig) {
		p := r.plainProducer()
		consumers := []*mq.Consumer{r.worker(mq.ConsumerOptions{Topic: "0"}), r.worker(mq.ConsumerOptions{Topic: "1"})}
		for round := range 20 {
			batch := make([]mq.Message, 1000)
			for n := range batch {
				batch[n] = numbered(strconv.Itoa(n%2), n, 1)
				if n < 40 {
					batch[n].DedupKey = fmt.Sprint(round, " ", n)
				}
			}
			require.NoError(t, r.sendAll(p, batch))
			r.ackAll(consumers[0])
			r.ackAll(consumers[1])
		}
		require.NoError(t, errorOnly(p.Send(t.Context(), numbered("0", 0, 1))))
		require.Greater(t, r.largestAccepted(p, quota), quota/2)
	})
}

// How a group has passed a topic is stored with the group, and dropping messages does not free that.
func TestDropOldestCountsWhatGroupsKeepOfTheirPast(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	const quota = 4 << 20
	topics, groups := numerals(100), numerals(40)
	inBubble(t, mq.Options{MaxBytes: quota, DropOldest: true, Retention: -1}, func(t *testing.T, r *rig) {
		p := r.plainProducer()
		for _, group := range groups {
			r.consumer(mq.ConsumerOptions{Group: group, Topics: topics})
		}
		for _, topic := range topics {
			require.NoError(t, errorOnly(p.Send(t.Context(), numbered(topic, 0, 1))))
			for _, group := range groups {
				require.NoError(t, r.Seek(t.Context(), group, topic, mq.Latest))
			}
		}
		for n := range 1000 {
			require.NoError(t, errorOnly(p.Send(t.Context(), namedDelays(900)(n))))
		}
		require.NoError(t, errorOnly(p.Send(t.Context(), numbered("0", 1, 1))))
		require.Greater(t, r.largestAccepted(p, quota-int(r.stats().UsedBytes)+200_000), quota/8)
	})
}

// What is dropped is remembered in rows, and a large batch is charged for rewriting all rows.
func TestDropOldestAllowsForTheRowsThatDroppingAdds(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	inBubble(t, mq.Options{MaxBytes: 3 << 20, DropOldest: true}, func(t *testing.T, r *rig) {
		p, next := r.plainProducer(), 0
		for _, group := range numerals(3) {
			r.consumer(mq.ConsumerOptions{Group: group, Topics: numerals(20)})
		}
		send := func(count, size int) error {
			batch := make([]mq.Message, count)
			for i := range batch {
				next++
				batch[i] = numbered(strconv.Itoa(next%20), next, size)
				batch[i].UniqueKey, batch[i].DedupKey = strconv.Itoa(next), strconv.Itoa(next)
			}
			return r.sendAll(p, batch)
		}
		require.NoError(t, errors.Join(send(1000, 1), send(1000, 1)))
		dropped := r.countsOf("0").Dropped
		size := 1000
		for ; send(1000, size) != nil && size > 0; size -= 20 {
			require.Equal(t, dropped, r.countsOf("0").Dropped, "for a refused batch of %d-byte messages", size)
		}
		require.Positive(t, size)
	})
}
