package suite_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// redriveUnevenLetters fills a store that has a large letter after each smaller one, and redrives them all.
func redriveUnevenLetters(r *rig, small, large int) {
	const letters = 6
	c := r.worker(mq.ConsumerOptions{})
	for n := range letters {
		require.NoError(r.t, errorOnly(r.plainProducer().Send(r.t.Context(), numbered("t", n, []int{small, large}[n%2]))))
		require.NoError(r.t, r.receive(c).Nack(mq.Permanent(errors.New("never"))))
	}
	r.fillToTheBrim(func(n int) mq.Message { return numbered("full", n, 20_000) })
	redriven, err := r.Redrive(r.t.Context(), "g", func(mq.DeadLetter) bool { return true })
	require.NoError(r.t, err)
	require.EqualValues(r.t, letters, redriven)
	require.Len(r.t, r.ackAll(c), letters)
}

// redriveSharedLetters has one group give up large messages in a full store, whose originals stay for another, and redrives them.
func redriveSharedLetters(r *rig) {
	const messages = 4
	c := r.worker(mq.ConsumerOptions{})
	r.worker(mq.ConsumerOptions{Group: "behind"})
	r.sendNumbered("t", 0, messages, 1000_000)
	r.fillToTheBrim(func(n int) mq.Message { return numbered("full", n, 20_000) })
	r.answerAll(c, func(d *mq.Delivery) error { return d.Nack(mq.Permanent(errors.New("never"))) })
	redriven, err := r.Redrive(r.t.Context(), "g", func(mq.DeadLetter) bool { return true })
	require.NoError(r.t, err)
	require.Positive(r.t, redriven)
}

func TestRedriveOfUnevenLettersGoesOnInAFullStore(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	for _, small := range []int{1, 300_000} {
		t.Run(fmt.Sprint(small), func(t *testing.T) {
			inBubble(t, mq.Options{MaxBytes: 8 << 20, Retention: -1}, func(_ *testing.T, r *rig) { redriveUnevenLetters(r, small, 1000_000) })
		})
	}
}
