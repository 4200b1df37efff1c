package suite_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// This file is about what Status still knows of a message that has ended.

// sweep has every dead record deleted.
func (r *rig) sweep() {
	r.t.Helper()
	require.NoError(r.t, r.Flush(r.t.Context()))
	r.compact()
}

func TestStatusTellsAckedFromFilteredWithoutTheRecord(t *testing.T) {
	inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
		type job struct{ group, id string }
		want := map[job]mq.State{}
		for _, wanted := range []string{"a", "b"} { // The second round has other filters.
			byTag := r.worker(mq.ConsumerOptions{Tags: []string{wanted}})
			byProperty := r.worker(mq.ConsumerOptions{Group: "h", Where: "kind <> '" + wanted + "'"})
			for i, tag := range []string{"a", "a", "b", "a", "b", "b"} {
				m := mq.Message{Topic: "t", Tag: tag, Properties: map[string]string{"kind": tag}, Body: []byte("x")}
				if i == 3 {
					m.UniqueKey = "key"
				}
				id := r.send(m).ID
				want[job{"g", id}], want[job{"h", id}] = mq.StateAcked, mq.StateFiltered
				if tag != wanted {
					want[job{"g", id}], want[job{"h", id}] = mq.StateFiltered, mq.StateAcked
				}
			}
			r.ackReady(byTag)
			r.ackReady(byProperty)
			require.NoError(t, errors.Join(byTag.Close(), byProperty.Close()))
		}
		r.sweep()
		r.eachUpkeep(func() {
			for j, state := range want {
				s, err := r.Wait(t.Context(), j.group, "t", j.id)
				require.NoError(t, err)
				require.Empty(t, s.Body)
				require.Equal(t, state, s.State, j)
			}
		})
	})
}

// TestStatusOfSweptMessagesUnderIrregularTraffic compares each end with what Status has said of it while its record was there.
func TestStatusOfSweptMessagesUnderIrregularTraffic(t *testing.T) {
	for i := range uint64(scaled(3, 200)) {
		seed := 151 + i // The first leaves a dead record in a chunk that the sweeper has passed.
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
				ctx, random, tags := t.Context(), rand.New(rand.NewPCG(23, seed)), []string{"a", "b", "c"}
				require.NoError(t, r.worker(mq.ConsumerOptions{}).Close())
				require.NoError(t, r.consumer(mq.ConsumerOptions{Group: "holder", Topic: "t"}).Close())
				var open []string
				ends := map[string][]any{}
				check := func() {
					for id, end := range ends {
						s := r.statusOf(id)
						require.Equal(t, end, []any{s.State, s.Attempts, s.LastError, s.Saved}, id)
					}
				}
				for range 12 {
					for range random.IntN(12) {
						m := mq.Message{Topic: "t", Tag: tags[random.IntN(3)], Body: noiseBody(1 + random.IntN(1+random.IntN(2)*20_000))}
						switch random.IntN(8) {
						case 0:
							m.UniqueKey, m.Replace = "key", true
						case 1:
							m.ExpireAt = time.Now().Add(time.Duration(1+random.IntN(5000)) * time.Millisecond)
						case 2:
							m.Delay = time.Duration(random.IntN(3000)) * time.Millisecond
						}
						open = append(open, r.send(m).ID)
					}
					c := r.worker(mq.ConsumerOptions{Tags: tags[random.IntN(2):][:random.IntN(3)], Ordered: random.IntN(2) == 0})
					for range random.IntN(12) {
						d := r.poll(c)
						if d == nil {
							break
						}
						switch random.IntN(8) {
						case 0, 1:
							require.NoError(t, d.Nack(mq.RetryAfter(time.Second, errors.New(d.ID))))
						case 2:
							require.NoError(t, errors.Join(r.Abort(ctx, "t", d.ID), d.Ack()))
						case 3:
							require.NoError(t, errors.Join(d.Save(ctx, []byte(d.ID)), d.Ack()))
						default:
							require.NoError(t, d.Ack())
						}
					}
					require.NoError(t, c.Close())
					if random.IntN(4) == 0 {
						require.NoError(t, r.Seek(ctx, "g", "t", mq.Latest))
					}
					time.Sleep(time.Duration(random.IntN(2000)) * time.Millisecond)
					open = slices.DeleteFunc(open, func(id string) bool {
						s := r.statusOf(id)
						require.NotEqual(t, mq.StateEnded, s.State, id)
						if s.State.Ended() {
							ends[id] = []any{s.State, s.Attempts, s.LastError, s.Saved}
						}
						return s.State.Ended()
					})
					if random.IntN(2) == 0 {
						require.NoError(t, r.Seek(ctx, "holder", "t", mq.Latest))
					}
					[]func(){r.sweep, r.sweep, r.reopen, func() {}}[random.IntN(4)]()
					check()
				}
			})
		})
	}
}

func TestStatusKeepsTheAttemptsAndLastErrorOfEveryEnd(t *testing.T) {
	inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
		ctx, c := t.Context(), r.worker(mq.ConsumerOptions{})
		want := map[string][]any{}
		// failOnce leaves a new message waiting for a second.
		failOnce := func(m mq.Message, state mq.State, attempts int) string {
			cause := "failure " + strconv.Itoa(len(want))
			m.Topic, m.Body = "t", []byte("x")
			id := r.send(m).ID
			require.NoError(t, r.receive(c).Nack(mq.RetryAfter(time.Second, errors.New(cause))))
			want[id] = []any{state, attempts, cause}
			return id
		}
		r.sendText("t", "at once")
		d := r.receive(c)
		require.NoError(t, d.Ack())
		want[d.ID] = []any{mq.StateAcked, 1, ""}
		failOnce(mq.Message{}, mq.StateAcked, 2)
		require.NoError(t, r.receive(c).Ack())
		failOnce(mq.Message{}, mq.StateAcked, 2)
		require.NoError(t, r.Update(ctx, r.receive(c).AckTx))
		require.NoError(t, r.Abort(ctx, "t", failOnce(mq.Message{}, mq.StateAborted, 1)))
		running := failOnce(mq.Message{}, mq.StateAborted, 2)
		d = r.receive(c)
		require.NoError(t, errors.Join(r.Abort(ctx, "t", running), d.Ack()))
		failOnce(mq.Message{ExpireAt: time.Now().Add(time.Second)}, mq.StateExpired, 1)
		time.Sleep(time.Second)
		require.Nil(t, r.poll(c))
		failOnce(mq.Message{UniqueKey: "key"}, mq.StateReplaced, 1)
		want[r.send(mq.Message{Topic: "t", Body: []byte("x"), UniqueKey: "key", Replace: true}).ID] = []any{mq.StateAborted, 0, ""}
		require.NoError(t, r.Abort(ctx, "t", "key"))
		failOnce(mq.Message{}, mq.StateSkipped, 1)
		require.NoError(t, r.Seek(ctx, "g", "t", mq.Latest))
		r.eachUpkeep(func() {
			for id, end := range want {
				s := r.statusOf(id)
				require.Equal(t, end, []any{s.State, s.Attempts, s.LastError})
			}
		})
	})
}

func TestAnEndOutlastsTheTrafficAfterItsSweep(t *testing.T) {
	inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
		ctx, c := t.Context(), r.worker(mq.ConsumerOptions{})
		r.sendText("t", "slow", "quick")
		slow, quick := r.receive(c), r.receive(c)
		require.NoError(t, errors.Join(slow.Nack(mq.Snooze(time.Hour)), quick.Ack(), c.Close()))
		c = r.worker(mq.ConsumerOptions{Where: "colour IS NULL"})
		traffic := func() {
			for range 2 {
				r.sendText("t", "later")
				r.ackReady(c)
				r.sweep()
			}
		}
		traffic()
		r.requireState(quick.ID, mq.StateAcked)
		time.Sleep(30 * time.Minute)
		traffic()
		done := r.startWait(slow.ID)
		require.NoError(t, r.receive(c).Ack())
		require.Equal(t, mq.StateAcked, (<-done).State)

		skipped := r.send(mq.Message{Topic: "t", Body: []byte("x")}).ID
		require.NoError(t, r.Seek(ctx, "g", "t", mq.Latest))
		traffic()
		r.requireState(skipped, mq.StateSkipped)
		time.Sleep(12 * time.Minute)
		traffic()
		time.Sleep(12 * time.Minute)
		require.Zero(t, r.stats().Room.History)
	})
}

func TestAUniqueKeyNamesItsMessageForAsLongAsACopyIsKept(t *testing.T) {
	inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
		ctx, ids := t.Context(), map[string]string{}
		for _, topic := range []string{"t", "other"} { // The group's dead letters have the key twice.
			ids[topic] = r.send(mq.Message{Topic: topic, Body: []byte("x"), UniqueKey: "key"}).ID
			require.NoError(t, r.receive(r.worker(mq.ConsumerOptions{Topic: topic})).Nack(mq.Permanent(nil)))
		}
		time.Sleep(time.Hour)
		r.eachUpkeep(func() { require.Equal(t, ids["t"], r.requireState("key", mq.StateDead).ID) })
		_, err := r.Redrive(ctx, "g", nil)
		require.NoError(t, err)
		done := r.startWait("key")
		require.NoError(t, r.Abort(ctx, "t", "key"))
		got := <-done
		require.Equal(t, []any{nil, mq.StateAborted, ids["t"]}, []any{got.err, got.State, got.ID})
		r.expect(r.worker(mq.ConsumerOptions{Topic: "other"}), "x", 1)

		// The ack of an earlier message with the key must not pass for that of a later one, which is forgotten sooner.
		r.consumer(mq.ConsumerOptions{Group: "slow", Topic: "t"})
		r.send(mq.Message{Topic: "t", Body: []byte("x"), UniqueKey: "long"})
		r.ackReady(r.worker(mq.ConsumerOptions{}))
		r.send(mq.Message{Topic: "t", Body: []byte("x"), UniqueKey: "long", Delay: time.Hour})
		require.NoError(t, r.Cancel(ctx, "t", "long"))
		r.requireState("long", mq.StateCancelled)
		time.Sleep(time.Hour)
		r.eachUpkeep(func() { r.requireUnknown("g", "t", "long") })
	})
}

func TestSaveTellsOfAnAbortAndChangesNothing(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		ctx := t.Context()
		r.sendText("t", "export")
		d := r.receive(r.worker(mq.ConsumerOptions{}))
		require.NoError(t, d.Save(ctx, []byte("10%")))
		require.ErrorIs(t, r.Update(ctx, func(tx *mq.Tx) error {
			return errors.Join(d.SaveTx(tx, []byte("20%")), r.Abort(ctx, "t", d.ID))
		}), mq.ErrAborted)
		require.ErrorIs(t, d.Save(ctx, []byte("30%")), mq.ErrAborted)
		require.Equal(t, "10%", string(r.requireState(d.ID, mq.StateAborted).Saved))
	})
}

func TestWaitReportsNoEndThatIsNotOnDiskYet(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "job")
		d, stalled := r.receive(r.worker(mq.ConsumerOptions{})), make(chan struct{})
		defer close(stalled)
		r.duringNextCommit(nil, func() { <-stalled })
		require.NoError(t, d.Ack())
		time.Sleep(time.Second)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := r.Wait(ctx, "g", "t", d.ID)
		require.ErrorIs(t, err, context.DeadlineExceeded)
	})
}
