package suite_test

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func logOffsetsOf(records []mq.Record) []int64 {
	offsets := []int64{}
	for _, r := range records {
		offsets = append(offsets, r.CommitLogOffset)
	}
	return offsets
}

func backwards[T any](items []T) []T {
	items = slices.Clone(items)
	slices.Reverse(items)
	return items
}

// checkListingsAgree holds that both directions, from some of a topic's records, give what Messages does.
func checkListingsAgree(r *rig, topic string, want int) {
	t, ctx := r.t, r.t.Context()
	all := collect(t, r.Messages(ctx, topic, mq.Earliest))
	require.Len(t, all, want)
	offsets := logOffsetsOf(all)
	require.Equal(t, backwards(offsets), logOffsetsOf(collect(t, r.MessagesBefore(ctx, topic, mq.Latest))))
	require.Empty(t, collect(t, r.MessagesBefore(ctx, topic, mq.Earliest)))
	for i := len(all) - 1; i >= 0; i -= 1 + i/3 {
		require.Equal(t, offsets[i+1:], logOffsetsOf(collect(t, r.Messages(ctx, topic, mq.After(all[i])))), i)
		require.Equal(t, backwards(offsets[:i+1]), logOffsetsOf(collect(t, r.MessagesBefore(ctx, topic, mq.After(all[i])))), i)
	}
}

func TestListingsGoBothWaysOverIndexBlocksAndHeldMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const n = 1500
		r := newRig(t, mq.Options{UnsafeNoSync: true, Retention: -1})
		r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t"})
		for i := range n {
			r.sendText("t", fmt.Sprint(i))
			r.sendText("other", "x")
			if i == 1100 {
				r.reopen()
			}
		}
		checkListingsAgree(r, "t", n)

		// Those that await a retry stay, below the floor: a dense run, a gap, and a few.
		c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t", Backoff: []time.Duration{time.Hour}})
		random, kept := rand.New(rand.NewPCG(1, 2)), n
		for i := range 1200 {
			if d := r.receive(c); i < 300 || i > 800 && random.IntN(10) == 0 {
				require.NoError(t, d.Nack(errors.New("later")))
			} else {
				require.NoError(t, d.Ack())
				kept--
			}
		}
		time.Sleep(10 * time.Minute)
		require.NoError(t, r.Flush(t.Context()))
		checkListingsAgree(r, "t", kept)
	})
}

func TestAfterIsAPositionLikeAnyOther(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	for _, body := range []string{"a", "b", "c"} {
		r.send(mq.Message{Topic: "t", Body: []byte(body), Keys: []string{"k"}})
	}
	all := collect(t, r.Messages(ctx, "t", mq.Earliest))
	c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t", Start: mq.After(all[1])})
	assert.Equal(t, "c", string(r.receive(c).Body))
	require.NoError(t, r.Seek(ctx, "g", "t", mq.After(all[0])))
	assert.Equal(t, "b", string(r.receive(c).Body))
	assert.Equal(t, all[1:], collect(t, r.LookupFrom(ctx, "t", "k", mq.After(all[0]))))
	assert.Empty(t, collect(t, r.LookupFrom(ctx, "t", all[0].OffsetID(), mq.After(all[0]))))

	assert.Equal(t, all, collect(t, r.Messages(ctx, "t", mq.After(mq.Record{CommitLogOffset: math.MinInt64}))))
	// A position beyond the end is the end, and skips nothing that comes later.
	require.NoError(t, r.Seek(ctx, "g", "t", mq.After(mq.Record{CommitLogOffset: math.MaxInt64})))
	r.sendText("t", "d")
	assert.Equal(t, "d", string(r.receive(c).Body))
}

func TestGivenDeadLettersAreListedRedrivenAndDiscarded(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	r.sendText("t", "a", "b", "c", "d", "e")
	consumers := map[string]*mq.Consumer{}
	for _, group := range []string{"g", "other"} {
		consumers[group] = r.consumer(mq.ConsumerOptions{Group: group, Topic: "t", MaxAttempts: 1})
		for range 5 {
			require.NoError(t, r.receive(consumers[group]).Nack(errors.New("no")))
		}
	}
	letters := collect(t, r.DeadLetters(ctx, "g"))
	require.Len(t, letters, 5)
	assert.Equal(t, letters[2:], collect(t, r.DeadLettersFrom(ctx, "g", mq.After(letters[1].Record))))
	at := func(i int) int64 { return letters[i].CommitLogOffset }

	foreign := collect(t, r.DeadLetters(ctx, "other"))[0].CommitLogOffset
	n, err := r.DiscardAt(ctx, "g", at(2), at(2), at(0)+1, foreign, 0, -5, math.MaxInt64)
	require.NoError(t, err)
	assert.Equal(t, 1, n)
	n, err = r.RedriveAt(ctx, "g", at(3), at(2), at(1))
	require.NoError(t, err)
	assert.Equal(t, 2, n)
	n, err = r.DiscardAt(ctx, "g")
	require.NoError(t, err)
	assert.Zero(t, n, "no offsets are not all")

	assert.Equal(t, "b", string(r.receive(consumers["g"]).Body))
	assert.Equal(t, "d", string(r.receive(consumers["g"]).Body))
	assert.Equal(t, []mq.DeadLetter{letters[4], letters[0]}, collect(t, r.DeadLettersBefore(ctx, "g", mq.Latest)))
	assert.Len(t, collect(t, r.DeadLetters(ctx, "other")), 5)
	assert.Len(t, r.bodies("t"), 5)
	_, err = r.RedriveAt(ctx, "nobody", at(0))
	assert.ErrorIs(t, err, mq.ErrNotFound)
}
