package suite_test

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// loseOneway sends one-way messages to a queue that "t" does not have.
func (r *rig) loseOneway(p *mq.Producer, n int) {
	r.t.Helper()
	for range n {
		require.NoError(r.t, p.SendOneway(r.t.Context(), mq.Message{Topic: "t", Queue: queueNumber(99), Body: []byte("x")}))
	}
}

func TestLostOnewaySendsAreReportedOnce(t *testing.T) {
	for name, report := range map[string]func(*rig) error{
		"Flush":          func(r *rig) error { return r.Flush(r.t.Context()) },
		"Producer.Close": func(r *rig) error { return r.p.Close() },
		"Broker.Close":   func(r *rig) error { return r.Close() },
		"Shutdown":       func(r *rig) error { return r.Shutdown(r.t.Context()) },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{MaxBytes: 256 << 10}, func(t *testing.T, r *rig) {
				for n := range 1000 {
					require.NoError(t, r.p.SendOneway(t.Context(), numbered("t", n, 1000)))
				}
				err := report(r)
				require.NoError(t, errors.Join(report(r), r.p.Close(), r.Close()))
				r.open()
				require.ErrorIs(t, err, mq.ErrFull)
				require.ErrorContains(t, err, fmt.Sprintf("one-way sends lost: %d,", 1000-len(r.bodies("t"))))
			})
		})
	}
}

func TestClosingAProducerReportsOnlyItsOwnLosses(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		other := r.plainProducer()
		r.loseOneway(r.p, 2)
		r.loseOneway(other, 3)
		require.NoError(t, r.Log().AppendAsync(t.Context(), []mq.Entry{logEntry(99, "x")}, nil))
		require.NoError(t, r.plainProducer().Close())
		require.ErrorContains(t, other.Close(), "lost: 3,")
		require.ErrorContains(t, r.Flush(t.Context()), "lost: 3,")

		r.loseOneway(r.p, 1)
		require.ErrorContains(t, r.Flush(t.Context()), "lost: 1,")
		require.EqualValues(t, 7, r.stats().OnewayLost)
	})
}

func TestOtherCallsLeaveALossForFlushToReport(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.loseOneway(r.p, 1)
		r.appendEntries()
		require.NoError(t, r.Compact(t.Context()))
		require.ErrorIs(t, r.Flush(t.Context()), mq.ErrInvalid)
	})
}

func TestALossThatACallbackHasHeardOfIsNotReportedAgain(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		var heard error
		m := mq.Message{Topic: "t", Queue: queueNumber(99), Body: []byte("x")}
		require.NoError(t, r.p.SendAsync(t.Context(), m, func(_ mq.SendResult, err error) { heard = err }))
		require.NoError(t, r.Flush(t.Context()))
		synctest.Wait()
		require.ErrorIs(t, heard, mq.ErrInvalid)
	})
}
