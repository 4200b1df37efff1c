package suite_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// These tests have messages leave a topic behind an older one that stays.

func TestExpiredMessagesLeaveNothingBehindOneThatStays(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 512 << 10}, func(t *testing.T, r *rig) {
		require.NoError(t, r.consumer(mq.ConsumerOptions{Group: "away", Topic: "t"}).Close())
		r.sendText("t", "stays")
		const rounds, each = 30, 500
		for range rounds {
			reading := mq.Message{Topic: "t", Body: []byte("21.5"), ExpireAt: time.Now().Add(time.Second)}
			_, err := r.p.SendBatch(t.Context(), slices.Repeat([]mq.Message{reading}, each))
			require.NoError(t, err)
			time.Sleep(time.Hour)
		}
		require.NoError(t, r.Verify(t.Context()))
		work := r.stats().Groups[0]
		require.Equal(t, []int64{1, rounds * each}, []int64{work.Ready, work.Ended.Expired})
		require.Equal(t, []string{"stays"}, r.bodies("t"))
		require.Less(t, r.stats().Room.Unconsumed, int64(500))
	})
}

func TestEveryReaderAgreesOnATopicWithGaps(t *testing.T) {
	for seed := range uint64(scaled(3, 300)) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			inBubble(t, mq.Options{MaxBytes: 1 << 20, Retention: -1}, func(t *testing.T, r *rig) {
				g := &gappy{rig: r, random: rand.New(rand.NewPCG(7, seed))}
				require.NoError(t, r.consumer(mq.ConsumerOptions{Group: "native", Topic: "t"}).Close())
				for range 25 {
					g.sendAndRemove()
					if g.random.IntN(3) == 0 {
						g.read()
					}
					if g.random.IntN(8) == 0 {
						r.reopen()
					}
					g.check()
				}
			})
		})
	}
}

// gappy is a topic with a group of consumers, a group that keeps offsets, and the messages that stay in it.
type gappy struct {
	*rig
	random  *rand.Rand
	stay    []mq.SendResult
	gone    []mq.SendResult
	acked   int      // how many of stay the consumers have had
	offsets [4]int64 // of the other group
}

func (g *gappy) sendAndRemove() {
	t := g.t.(*testing.T)
	require.NoError(t, g.Log().Commit("wire", "t", 0, g.offsets[0]))
	oneIn := []int{3, 20, 1000}[g.random.IntN(3)]
	var stays []bool
	before, expire := len(g.gone), oneIn > 3 || g.random.IntN(2) == 0
	require.NoError(t, g.Update(t.Context(), func(tx *mq.Tx) error {
		for n := range 1 + g.random.IntN(min(20*oneIn, 600)) {
			m := mq.Message{Topic: "t", Keys: []string{"k"}, Body: []byte("m"), Queue: new(int32)}
			*m.Queue = int32(g.random.IntN(1 + n/100%4))
			stays = append(stays, g.random.IntN(oneIn) == 0 || len(g.stay)+n == 0)
			if !stays[n] && expire {
				m.ExpireAt = time.Now().Add(time.Second)
			}
			require.NoError(t, g.p.SendTx(tx, m))
		}
		return tx.OnCommit(func(results []mq.SendResult) {
			for i, sent := range results {
				if stays[i] {
					g.stay = append(g.stay, sent)
				} else {
					g.gone = append(g.gone, sent)
				}
			}
		})
	}))
	for i := len(g.gone) - 1; i >= before && !expire; i-- {
		g.abort(g.gone[i].ID)
	}
	time.Sleep(time.Hour)
	// A send that needs most of the room has all garbage swept.
	g.send(mq.Message{Topic: "ballast", Body: noiseBody(300 << 10)})
	require.NoError(t, g.DeleteTopic(t.Context(), "ballast"))
}

func (g *gappy) read() {
	c := g.consumer(mq.ConsumerOptions{Group: "native", Topic: "t"})
	for range g.random.IntN(1 + len(g.stay) - g.acked) {
		d := g.receive(c)
		require.Equal(g.t, g.stay[g.acked].ID, d.ID)
		require.NoError(g.t, d.Ack())
		g.acked++
	}
	require.NoError(g.t, c.Close())
	queue := int32(g.random.IntN(len(g.offsets)))
	_, next, err := g.Log().Bounds("t", queue)
	require.NoError(g.t, err)
	g.offsets[queue] += g.random.Int64N(1 + next - g.offsets[queue])
	require.NoError(g.t, g.Log().Commit("wire", "t", queue, g.offsets[queue]))
}

func (g *gappy) check() {
	t := g.t.(*testing.T)
	require.NoError(t, g.Flush(t.Context()))
	synctest.Wait()
	require.NoError(t, g.Verify(t.Context()))
	var unread [len(g.offsets)][]int64
	wire := 0
	for _, m := range g.stay {
		if m.QueueOffset >= g.offsets[m.QueueID] {
			unread[m.QueueID], wire = append(unread[m.QueueID], m.QueueOffset), wire+1
		}
	}
	for queue, want := range unread {
		records, err := g.Log().Read("t", int32(queue), g.offsets[queue], 1<<20)
		require.NoError(t, err)
		var got []int64
		for _, r := range records {
			got = append(got, r.QueueOffset)
		}
		require.Equal(t, want, got, "queue %d", queue)
	}
	stats, listed := g.stats(), collect(t, g.Messages(t.Context(), "t", mq.Earliest))
	require.EqualValues(t, len(g.stay)-g.acked, stats.Groups[0].Ready)
	require.EqualValues(t, wire, stats.Groups[1].Ready)
	require.EqualValues(t, len(listed), stats.Topics[0].Messages)
	require.Zero(t, stats.Damaged)
	require.Len(t, collect(t, g.Lookup(t.Context(), "t", "k")), len(listed))
	require.Len(t, collect(t, g.MessagesBefore(t.Context(), "t", mq.Latest)), len(listed))
	for i, r := range listed {
		require.Equal(t, g.stay[len(g.stay)-len(listed)+i].ID, r.ID)
	}
	if len(g.gone) > 0 {
		status, err := g.Status(t.Context(), "native", "t", g.gone[g.random.IntN(len(g.gone))].ID)
		require.ErrorIs(t, err, mq.ErrNotFound, "%+v", status)
	}
}
