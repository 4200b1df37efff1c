package suite_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func TestMessagesEndsWhereTheTopicDidAndChangesNothing(t *testing.T) {
	inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
		const n = 1200
		r.sendMany(n, nil)
		time.Sleep(time.Second)
		var got []string
		for record, err := range r.Messages(t.Context(), "t", mq.Earliest) {
			require.NoError(t, err)
			got = append(got, string(record.Body))
			if len(got)%400 == 0 {
				r.send(record.Message)
				require.NoError(t, r.Compact(t.Context()))
			}
		}
		assert.Equal(t, numerals(n), got)
		assert.Equal(t, []string{"399", "799", "1199"}, textsOf(collect(t, r.Messages(t.Context(), "t", mq.At(time.Now())))))
		assert.Empty(t, collect(t, r.Messages(t.Context(), "t", mq.Latest)))
		assert.Len(t, collect(t, r.Messages(t.Context(), "t", mq.At(time.Time{}))), n+3)
		assert.Empty(t, r.stats().Groups)
	})
}

func TestLookingReportsAnUnknownTopicAndAnEndedContext(t *testing.T) {
	r := newRig(t)
	assert.ErrorIs(t, firstErrorOf(r.Messages(t.Context(), "t", mq.Earliest)), mq.ErrNotFound)
	assert.ErrorIs(t, firstErrorOf(r.Lookup(t.Context(), "t", "key")), mq.ErrNotFound)
	assert.Empty(t, r.stats().Topics)
	r.sendText("t", "a")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	assert.ErrorIs(t, firstErrorOf(r.Messages(ctx, "t", mq.Earliest)), context.Canceled)
}

func TestLookupHasNoFalseHits(t *testing.T) {
	r := newRig(t)
	// The first two keys collide in Java's hash, which RocketMQ's index uses.
	sent := r.send(mq.Message{Topic: "t", Body: []byte("a"), Keys: []string{"Aa", "order-1", "order-1"}})
	r.send(mq.Message{Topic: "t", Body: []byte("b"), Keys: []string{"BB", "order-10"}})
	foreign := r.send(mq.Message{Topic: "other", Body: []byte("c"), Keys: []string{"Aa"}})
	offsetID := collect(t, r.Messages(t.Context(), "t", mq.Earliest))[0].OffsetID()
	for range 2 {
		for key, want := range map[string]string{
			"Aa": "a", "BB": "b", "order-1": "a", sent.ID: "a", offsetID: "a", strings.ToLower(offsetID): "a",
			"": "", "order": "", "Aa order-1": "", foreign.ID: "", strings.Repeat("F", 32): "",
			strings.Repeat("0", 16) + sent.ID[16:]: "", offsetID[:16] + fmt.Sprintf("%016X", sent.CommitLogOffset+1): "",
		} {
			assert.Equal(t, want, strings.Join(textsOf(collect(t, r.Lookup(t.Context(), "t", key))), " "), key)
		}
		r.reopen()
	}
}

// Each Close writes a run of the key index, and later writes merge the runs in
// steps, so that some reopens fall inside a merge.
func TestLookupFindsEveryKeyWhileRunsMergeAndMessagesExpire(t *testing.T) {
	const each = 150
	rounds := scaled(24, 150)
	r := newRig(t, mq.Options{UnsafeNoSync: true, Retention: -1})
	lookup := func(key string) []string { return textsOf(collect(t, r.Lookup(t.Context(), "t", key))) }
	oldest := 0
	for round := range rounds {
		r.sendMany(each, func(i int, m *mq.Message) {
			m.Body = []byte(strconv.Itoa(round*each + i))
			m.Keys = []string{"own" + string(m.Body), fmt.Sprint("tenth", i%10)}
		})
		if round == rounds/2 {
			batch, err := r.worker(mq.ConsumerOptions{}).ReceiveBatch(t.Context(), rounds/3*each)
			require.NoError(t, err)
			for _, d := range batch {
				require.NoError(t, d.Ack())
			}
			oldest = len(batch)
		}
		r.reopen()
		if round == rounds-1 {
			require.NoError(t, r.Compact(t.Context()))
		}
		var tenth []string
		for i := range (round + 1) * each {
			if i >= oldest && i%10 == 3 {
				tenth = append(tenth, strconv.Itoa(i))
			}
			if (i+round)%397 == 0 {
				require.Equal(t, i >= oldest, len(lookup(fmt.Sprint("own", i))) == 1, "message %d in round %d", i, round)
			}
		}
		if round%8 == 2 {
			require.Equal(t, tenth, lookup("tenth3"), "round %d", round)
		}
	}
}
