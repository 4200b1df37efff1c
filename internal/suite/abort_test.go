package suite_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func (r *rig) abort(name string) {
	r.t.Helper()
	require.NoError(r.t, r.Abort(r.t.Context(), "t", name))
}

// statsOfGroup returns a group's stats for the topic "t".
func (r *rig) statsOfGroup(group string) mq.GroupStats {
	r.t.Helper()
	for _, g := range r.stats().Groups {
		if g.Group == group && g.Topic == "t" {
			return g
		}
	}
	require.Fail(r.t, "no such group", group)
	return mq.GroupStats{}
}

// killNow goes on from the file as it is, without the Flush of fileImage.
func (r *rig) killNow() {
	r.t.Helper()
	synctest.Wait()
	image := contentsOf(r.t, r.path)
	require.NoError(r.t, r.Close())
	require.NoError(r.t, os.WriteFile(r.path, image, 0o600))
	r.open()
}

// duringNextCommit runs fn while the next commit is being written, and fails that commit with err unless that is nil.
func (r *rig) duringNextCommit(err error, fn func()) {
	var armed atomic.Bool
	require.NoError(r.t, wrapCommits(r.Broker, func(commit func() error) error {
		if armed.Swap(false) {
			fn()
			if err != nil {
				return err
			}
		}
		return commit()
	}))
	require.NoError(r.t, r.Flush(r.t.Context()))
	synctest.Wait()
	armed.Store(true)
}

// victim is the message that the states below are about. "first" comes before it, and "last" after it.
var victim = mq.Message{Topic: "t", Body: []byte("victim"), OrderKey: "order", UniqueKey: "key"}

func sendAroundVictim(r *rig, delay time.Duration) string {
	r.send(mq.Message{Topic: "t", Body: []byte("first"), OrderKey: "order"})
	m := victim
	m.Delay = delay
	id := r.send(m).ID
	r.send(mq.Message{Topic: "t", Body: []byte("last"), OrderKey: "order"})
	return id
}

// waitingStates each leave victim waiting for the Ordered group "g", with "first" acked or about to be delivered again, and return its ID.
var waitingStates = map[string]func(*rig, *mq.Consumer) string{
	"scheduled": func(r *rig, _ *mq.Consumer) string { return sendAroundVictim(r, time.Minute) },
	"unread":    func(r *rig, _ *mq.Consumer) string { return sendAroundVictim(r, 0) },
	"fired": func(r *rig, _ *mq.Consumer) string {
		defer synctest.Wait()
		defer time.Sleep(time.Second)
		return sendAroundVictim(r, time.Second)
	},
	"read ahead": func(r *rig, c *mq.Consumer) string {
		id := sendAroundVictim(r, 0)
		require.NoError(r.t, r.expect(c, "first", 1).Ack())
		return id
	},
	"behind a key": func(r *rig, c *mq.Consumer) string {
		id := sendAroundVictim(r, 0)
		first := r.expect(c, "first", 1)
		require.Nil(r.t, r.poll(c))
		require.NoError(r.t, first.Nack(mq.Snooze(time.Minute)))
		require.NoError(r.t, r.Flush(r.t.Context()))
		return id
	},
	"released": func(r *rig, c *mq.Consumer) string {
		id := sendAroundVictim(r, 0)
		require.NoError(r.t, r.expect(c, "first", 1).Ack())
		require.NoError(r.t, r.expect(c, "victim", 1).Release())
		return id
	},
	"retrying": func(r *rig, c *mq.Consumer) string {
		id := sendAroundVictim(r, 0)
		require.NoError(r.t, r.expect(c, "first", 1).Ack())
		require.NoError(r.t, r.expect(c, "victim", 1).Nack(mq.RetryAfter(1000*time.Hour, errors.New("no"))))
		require.Nil(r.t, r.poll(c))
		require.NoError(r.t, r.Flush(r.t.Context()))
		return id
	},
}

var afterwards = map[string]func(*rig){
	"open":   func(*rig) {},
	"reopen": (*rig).reopen,
	"kill":   (*rig).killNow,
	"compact": func(r *rig) {
		require.NoError(r.t, r.Compact(r.t.Context()))
		r.reopen()
	},
}

// inEachWaitingState ends victim, and checks that only the others are left, for "g" and for a group with no consumer.
func inEachWaitingState(t *testing.T, end func(r *rig, id string), ended mq.EndStats, state string, added ...string) {
	for name, prepare := range waitingStates {
		for then, restart := range afterwards {
			t.Run(name+"/"+then, func(t *testing.T) {
				inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
					require.NoError(t, r.worker(mq.ConsumerOptions{Group: "idle"}).Close())
					c := r.worker(mq.ConsumerOptions{Ordered: true})
					id := prepare(r, c)
					end(r, id)
					restart(r)
					if then != "open" {
						c = r.worker(mq.ConsumerOptions{Ordered: true})
					}
					require.ErrorIs(t, r.Abort(t.Context(), "t", id), mq.ErrNotFound)
					time.Sleep(2 * time.Minute)

					all := append([]string{"first", "last"}, added...)
					assert.Subset(t, all, r.ackReady(c))
					assert.Equal(t, all, r.ackReady(r.worker(mq.ConsumerOptions{Group: "idle"})))
					ended.Acked = int64(len(all))
					for _, group := range []string{"g", "idle"} {
						assert.Equal(t, mq.GroupStats{Group: group, Topic: "t", Consumers: 1, Ended: ended}, withoutTimes(r.statsOfGroup(group)))
					}
					assert.Equal(t, all, r.bodies("t"))
					assert.EqualValues(t, len(all), r.stats().Topics[0].Messages)
					assert.Equal(t, all, r.ackReady(r.worker(mq.ConsumerOptions{Group: "later"})))
					require.NoError(t, r.Seek(t.Context(), "g", "t", mq.Earliest))
					assert.Equal(t, all, r.ackReady(c))
					for _, group := range []string{"g", "idle", "later"} {
						assert.Equal(t, state, r.stateIn(group, id), group)
					}
				})
			})
		}
	}
}

func withoutTimes(g mq.GroupStats) mq.GroupStats {
	return mq.GroupStats{Group: g.Group, Topic: g.Topic, Consumers: g.Consumers, Ready: g.Ready, InFlight: g.InFlight, Retrying: g.Retrying, Dead: g.Dead, Ended: g.Ended}
}

func (r *rig) stateIn(group, name string) string {
	r.t.Helper()
	status, err := r.Status(r.t.Context(), group, "t", name)
	require.NoError(r.t, err)
	return fmt.Sprint(status.State)
}

func TestAbortEndsAWaitingMessageForGood(t *testing.T) {
	calls := 0
	inEachWaitingState(t, func(r *rig, id string) {
		calls++
		r.abort([]string{id, victim.UniqueKey, id}[calls%3])
	}, mq.EndStats{Aborted: 1}, "aborted")
}

func TestAbortCancelsAHandlerAndHoldsItsKeysUntilItReturns(t *testing.T) {
	for name, result := range map[string]error{
		"nil": nil, "error": errors.New("stopped"), "permanent": mq.Permanent(errors.New("stopped")), "snooze": mq.Snooze(time.Second), "outage": mq.Outage(nil),
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				var ran notes[string]
				var outcomes notes[mq.Outcome]
				c := r.worker(mq.ConsumerOptions{Ordered: true, Concurrency: 4, MaxAttempts: 1, Hooks: []mq.DeliveryHook{{
					After: func(_ context.Context, _ *mq.Delivery, o mq.Outcome, _ error) { outcomes.add(o) },
				}}})
				id := r.send(victim).ID
				startConsume(t.Context(), c, func(ctx context.Context, d *mq.Delivery) error {
					ran.add(string(d.Body))
					if d.ID != id {
						return ctx.Err()
					}
					<-ctx.Done()
					assert.ErrorIs(t, context.Cause(ctx), mq.ErrAborted)
					time.Sleep(time.Hour)
					return result
				})
				r.send(mq.Message{Topic: "t", Body: []byte("same order"), OrderKey: "order"})
				r.abort("key")
				assert.False(t, r.send(mq.Message{Topic: "t", Body: []byte("same key"), UniqueKey: "key"}).Duplicate)
				time.Sleep(time.Hour - time.Second)
				assert.Equal(t, []string{"victim"}, ran.peek())
				assert.Equal(t, []mq.Outcome{mq.OutcomeAborted}, outcomes.peek())
				assert.Equal(t, "aborted", r.stateIn("g", id))
				assert.Empty(t, collect(t, r.Lookup(t.Context(), "t", id)))
				assert.Len(t, collect(t, r.Pending(t.Context(), "g")), 2)
				require.ErrorIs(t, r.Abort(t.Context(), "t", id), mq.ErrNotFound)

				time.Sleep(time.Second)
				synctest.Wait()
				assert.ElementsMatch(t, []string{"victim", "same order", "same key"}, ran.peek())
				assert.Equal(t, mq.GroupStats{Group: "g", Topic: "t", Consumers: 1, Ended: mq.EndStats{Acked: 2, Aborted: 1}}, withoutTimes(r.statsOfGroup("g")))
			})
		})
	}
}

func TestAnAbortedLeasePassesItsKeyOnHoweverItEnds(t *testing.T) {
	opts := mq.ConsumerOptions{Ordered: true, AckTimeout: time.Minute, MaxAttempts: 1}
	for name, endLease := range map[string]func(*rig, *mq.Consumer, *mq.Delivery){
		"ack":     func(r *rig, _ *mq.Consumer, d *mq.Delivery) { require.NoError(r.t, d.Ack()) },
		"nack":    func(r *rig, _ *mq.Consumer, d *mq.Delivery) { require.NoError(r.t, d.Nack(errors.New("no"))) },
		"release": func(r *rig, _ *mq.Consumer, d *mq.Delivery) { require.NoError(r.t, d.Release()) },
		"lapse":   func(*rig, *mq.Consumer, *mq.Delivery) { time.Sleep(time.Minute) },
		"close":   func(r *rig, c *mq.Consumer, _ *mq.Delivery) { require.NoError(r.t, c.Close()) },
		"reopen":  func(r *rig, _ *mq.Consumer, _ *mq.Delivery) { r.reopen() },
		"kill":    func(r *rig, _ *mq.Consumer, _ *mq.Delivery) { r.killNow() },
		"kill later": func(r *rig, _ *mq.Consumer, _ *mq.Delivery) {
			time.Sleep(time.Second)
			r.killNow()
		},
		"seek": func(r *rig, _ *mq.Consumer, _ *mq.Delivery) {
			require.NoError(r.t, r.Seek(r.t.Context(), "g", "t", mq.Earliest))
		},
	} {
		for _, retention := range []time.Duration{0, -1} {
			t.Run(fmt.Sprint(name, retention), func(t *testing.T) {
				inBubble(t, mq.Options{Retention: retention}, func(t *testing.T, r *rig) {
					c := r.worker(opts)
					id := r.send(victim).ID
					r.send(mq.Message{Topic: "t", Body: []byte("next"), OrderKey: "order"})
					d := r.expect(c, "victim", 1)
					require.Nil(t, r.poll(c))
					require.NoError(t, r.Flush(t.Context()))
					r.abort(id)
					require.Nil(t, r.poll(c))
					require.ErrorIs(t, d.Extend(time.Hour), mq.ErrAborted)

					endLease(r, c, d)
					assert.Equal(t, []string{"next"}, r.ackReady(r.worker(opts)))
					got := r.statsOfGroup("g")
					assert.Equal(t, mq.GroupStats{Group: "g", Topic: "t", Consumers: got.Consumers, Ended: mq.EndStats{Acked: 1, Aborted: 1}}, withoutTimes(got))
					time.Sleep(time.Second)
					assert.EqualValues(t, len(r.bodies("t")), r.stats().Topics[0].Messages)
				})
			})
		}
	}
}

func TestAbortLeavesAloneTheGroupsThatHaveEndedTheMessage(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		acker, killer, paused := r.worker(mq.ConsumerOptions{Group: "acked"}), r.worker(mq.ConsumerOptions{Group: "dead"}), r.worker(mq.ConsumerOptions{Group: "aborted"})
		require.NoError(t, r.Pause(t.Context(), "aborted"))
		id := r.send(victim).ID
		require.NoError(t, r.expect(acker, "victim", 1).Ack())
		require.NoError(t, r.expect(killer, "victim", 1).Nack(mq.Permanent(nil)))
		synctest.Wait()
		waited := make(chan mq.Status, 1)
		go func() {
			status, err := r.Wait(t.Context(), "aborted", "t", id)
			assert.NoError(t, err)
			waited <- status
		}()
		synctest.Wait()
		r.abort(id)
		synctest.Wait()
		require.Len(t, waited, 1)
		assert.Equal(t, "aborted", fmt.Sprint((<-waited).State))
		require.NoError(t, r.Resume(t.Context(), "aborted"))
		assert.Nil(t, r.poll(paused))
		r.reopen()
		for _, group := range []string{"acked", "dead", "aborted"} {
			assert.Equal(t, group, r.stateIn(group, id))
		}
		assert.Len(t, collect(t, r.DeadLetters(t.Context(), "dead")), 1)
	})
}

func TestAbortFindsNothingToEnd(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{})
		acked, dead := r.send(victim).ID, r.send(mq.Message{Topic: "t", Body: []byte("dead")}).ID
		elsewhere := r.send(mq.Message{Topic: "other", Body: []byte("x")}).ID
		scheduledElsewhere := r.send(mq.Message{Topic: "other", Body: []byte("x"), Delay: time.Hour}).ID
		cancelled := r.send(mq.Message{Topic: "t", Body: []byte("x"), Delay: time.Hour}).ID
		require.NoError(t, r.Cancel(t.Context(), "t", cancelled))
		require.ErrorContains(t, r.Cancel(t.Context(), "t", acked), "Abort")
		require.NoError(t, r.expect(c, "victim", 1).Ack())
		require.NoError(t, r.expect(c, "dead", 1).Nack(mq.Permanent(nil)))
		for _, name := range []string{acked, "key", dead, elsewhere, scheduledElsewhere, cancelled, "", "unknown", "0000000000000000" + acked[16:]} {
			require.ErrorIs(t, r.Abort(t.Context(), "t", name), mq.ErrNotFound, name)
		}
		require.ErrorIs(t, r.Abort(t.Context(), "missing", acked), mq.ErrNotFound)
		assert.Equal(t, []string{"victim", "dead"}, r.bodies("t"))
		assert.Equal(t, mq.EndStats{Acked: 1, Dead: 1}, r.statsOfGroup("g").Ended)
	})
}

func TestAbortEndsARedrivenLetter(t *testing.T) {
	for _, running := range []bool{false, true} {
		for _, retention := range []time.Duration{0, -1} {
			inBubble(t, mq.Options{Retention: retention}, func(t *testing.T, r *rig) {
				c := r.worker(mq.ConsumerOptions{})
				id := r.send(victim).ID
				require.NoError(t, r.expect(c, "victim", 1).Nack(mq.Permanent(nil)))
				_, err := r.Redrive(t.Context(), "g", nil)
				require.NoError(t, err)
				if running {
					defer r.expect(c, "victim", 1).Release() //nolint:errcheck // Its consumer has been closed by then.
				}
				r.abort(map[bool]string{false: id, true: "key"}[running])
				assert.Equal(t, "aborted", r.stateIn("g", id))
				r.killNow()
				assert.Nil(t, r.poll(r.worker(mq.ConsumerOptions{})))
				assert.Equal(t, mq.GroupStats{Group: "g", Topic: "t", Consumers: 1, Ended: mq.EndStats{Dead: 1, Aborted: 1}}, withoutTimes(r.statsOfGroup("g")))
			})
		}
	}
}

func TestAbortEndsAnOpenHalf(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{})
		sent, err := r.producer(mq.ProducerOptions{Group: "p"}).SendInTransaction(t.Context(), mq.Message{Topic: "t", Body: []byte("x")},
			func(ctx context.Context, half mq.Record) (bool, error) { return true, r.Abort(ctx, "t", half.ID) })
		require.NoError(t, err)
		assert.Nil(t, r.poll(c))
		assert.Zero(t, r.stats().Halves)
		assert.Equal(t, "aborted", r.stateIn("g", sent.ID))
	})
}

func TestAbortReachesBroadcastsAndTopicsWithoutAGroup(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		p, ids := r.producer(mq.ProducerOptions{Namespace: "ns"}), map[string]string{}
		for _, body := range []string{"running", "fetched", "kept"} {
			sent, err := p.Send(t.Context(), mq.Message{Topic: "t", Body: []byte(body)})
			require.NoError(t, err)
			ids[body] = sent.ID
		}
		var ran notes[string]
		startConsume(t.Context(), r.consumer(mq.ConsumerOptions{Namespace: "ns", Topic: "t", Broadcast: true, Concurrency: 1}), func(ctx context.Context, d *mq.Delivery) error {
			ran.add(string(d.Body))
			if d.ID == ids["running"] {
				<-ctx.Done()
			}
			return ctx.Err()
		})
		require.NoError(t, r.Abort(t.Context(), "ns%t", ids["fetched"]))
		require.NoError(t, r.Abort(t.Context(), "ns%t", ids["running"]))
		time.Sleep(time.Hour)
		assert.Equal(t, []string{"running", "kept"}, ran.peek())
		assert.Equal(t, []string{"kept"}, r.ackReady(r.worker(mq.ConsumerOptions{Namespace: "ns"})))
	})
}

func TestAbortOfOneOfABatchCostsTheOthersNoAttempt(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "first")
		id := r.send(victim).ID
		c := r.worker(mq.ConsumerOptions{Concurrency: 1, MaxAttempts: 1})
		go c.ConsumeBatch(t.Context(), 2, func(ctx context.Context, batch []*mq.Delivery) error { //nolint:errcheck // The test's end stops it.
			if len(batch) == 2 {
				<-ctx.Done()
			}
			return context.Cause(ctx)
		})
		synctest.Wait()
		r.abort(id)
		time.Sleep(time.Minute)
		assert.Equal(t, mq.EndStats{Acked: 1, Aborted: 1}, r.statsOfGroup("g").Ended)
	})
}

func TestAnUpdateCannotAckWhatHasBeenAborted(t *testing.T) {
	for _, abortFirst := range []bool{true, false} {
		inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
			c := r.worker(mq.ConsumerOptions{})
			id := r.send(victim).ID
			d := r.expect(c, "victim", 1)
			if abortFirst {
				r.abort(id)
			}
			require.ErrorIs(t, r.Update(t.Context(), func(tx *mq.Tx) error {
				_ = d.AckTx(tx)
				if !abortFirst {
					r.abort(id)
				}
				return r.p.SendTx(tx, mq.Message{Topic: "t", Body: []byte("follow-up")})
			}), mq.ErrAborted)
			require.NoError(t, d.Release())
			assert.Nil(t, r.poll(c))
			assert.Equal(t, mq.GroupStats{Group: "g", Topic: "t", Consumers: 1, Ended: mq.EndStats{Aborted: 1}}, withoutTimes(r.statsOfGroup("g")))
		})
	}
}

func TestAFailedAbortOrReplaceChangesNothing(t *testing.T) {
	for name, prepare := range waitingStates {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				c := r.worker(mq.ConsumerOptions{Ordered: true})
				id := prepare(r, c)
				before := r.stateIn("g", id)
				r.duringNextCommit(errNoRoomOnDisk, func() {})
				require.ErrorIs(t, r.Abort(t.Context(), "t", id), mq.ErrFull)
				r.duringNextCommit(errNoRoomOnDisk, func() {})
				_, err := r.p.Send(t.Context(), replacement("new"))
				require.ErrorIs(t, err, mq.ErrFull)
				assert.Equal(t, before, r.stateIn("g", id))
				time.Sleep(1000 * time.Hour)
				assert.Contains(t, r.ackReady(c), "victim")
				assert.Equal(t, mq.EndStats{Acked: 3}, r.statsOfGroup("g").Ended)
			})
		})
	}
}

var errNoRoomOnDisk = fmt.Errorf("%w: the disk is full", mq.ErrFull)

// The message is the only one, so a removal that is not yet stored lies directly at the cursor.
func TestWhatMeetsTheCommitOfAnAbortGoesByItsOutcome(t *testing.T) {
	for failure, want := range map[error]mq.EndStats{nil: {Aborted: 2}, errNoRoomOnDisk: {Acked: 2}} {
		inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
			c := r.worker(mq.ConsumerOptions{})
			id := r.send(victim).ID
			d := r.expect(c, "victim", 1)
			r.duringNextCommit(failure, func() { assert.NoError(t, d.Ack()) })
			require.ErrorIs(t, r.Abort(t.Context(), "t", id), failure)

			time.Sleep(time.Minute)
			id = r.send(victim).ID
			var racer *pendingReceive
			r.duringNextCommit(failure, func() {
				racer = startReceive(t.Context(), c)
				time.Sleep(time.Millisecond)
			})
			require.ErrorIs(t, r.Abort(t.Context(), "t", id), failure)
			require.Equal(t, failure != nil, racer.returned())
			if failure != nil {
				require.NoError(t, racer.Ack())
			}
			assert.Equal(t, want, r.statsOfGroup("g").Ended)
		})
	}
}

func TestARepeatInTheCommitOfAnAbortIsNoDuplicate(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{})
		id := r.send(victim).ID
		require.NoError(t, r.expect(c, "victim", 1).Nack(mq.Snooze(time.Hour)))
		r.duringNextCommit(nil, func() {
			go func() { assert.NoError(t, r.Abort(t.Context(), "t", id)) }()
			time.Sleep(time.Millisecond)
			assert.NoError(t, r.p.SendOneway(t.Context(), victim))
		})
		r.sendText("other", "holds up the writer")
		assert.Equal(t, []string{"victim"}, r.ackReady(c))
	})
}

func TestAbortTakesAMessageAndItsRetryFromAReaderOfTheLog(t *testing.T) {
	inBubble(t, mq.Options{Queues: 1}, func(t *testing.T, r *rig) {
		sentBack, unread := r.send(victim), r.send(mq.Message{Topic: "t", Body: []byte("unread")})
		r.sendText("t", "kept")
		require.NoError(t, r.Log().SendBack(t.Context(), "g", sentBack.CommitLogOffset, time.Minute))
		require.NoError(t, r.Log().Commit("g", "t", 0, 1))
		require.NoError(t, r.Flush(t.Context()))
		r.abort(sentBack.ID)
		r.abort(unread.ID)
		time.Sleep(time.Hour)
		read, err := r.Log().Read("t", 0, 1, 10)
		require.NoError(t, err)
		require.Len(t, read, 1)
		assert.Equal(t, "kept", string(read[0].Body))
		assert.Empty(t, r.bodies("%RETRY%g"))
		assert.Equal(t, mq.GroupStats{Group: "g", Topic: "t", Ready: 1, Ended: mq.EndStats{Aborted: 2}}, withoutTimes(r.statsOfGroup("g")))
	})
}

func TestAbortFreesAKeysShareOnlyWhenItsHandlerReturns(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{KeyConcurrency: 1})
		id := sendAroundVictim(r, 0)
		first := r.expect(c, "first", 1)
		require.Nil(t, r.poll(c))
		r.abort(first.ID)
		r.abort(id)
		require.Nil(t, r.poll(c))
		require.NoError(t, first.Ack())
		assert.Equal(t, []string{"last"}, r.ackReady(c))
	})
}

func TestNoCopyOfAStoreUndoesAnAbort(t *testing.T) {
	for name, copyTo := range map[string]func(r *rig, path string){
		"backup": func(r *rig, path string) {
			var backup bytes.Buffer
			require.NoError(r.t, r.Backup(r.t.Context(), &backup))
			require.NoError(r.t, os.WriteFile(path, backup.Bytes(), 0o600))
		},
		"salvage": func(r *rig, path string) {
			_, err := mq.Salvage(r.t.Context(), storeOf(r.t, contentsOf(r.t, r.path)), path)
			require.NoError(r.t, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				c := r.worker(mq.ConsumerOptions{Ordered: true})
				id := sendAroundVictim(r, 0)
				require.NoError(t, r.expect(c, "first", 1).Ack())
				r.expect(c, "victim", 1)
				r.abort(id)
				assert.Len(t, collect(t, r.Log().Scan(t.Context(), 0)), 2, "what an export reads")
				path := filepath.Join(t.TempDir(), "copy.db")
				copyTo(r, path)
				require.NoError(t, r.Close())
				r.path = path
				r.open()
				assert.Equal(t, []string{"last"}, r.ackReady(r.worker(mq.ConsumerOptions{Ordered: true})))
				assert.Equal(t, []string{"first", "last"}, r.ackReady(r.worker(mq.ConsumerOptions{Group: "later"})))
				assert.Equal(t, mq.EndStats{Acked: 2, Aborted: 1}, r.statsOfGroup("g").Ended)
			})
		})
	}
}

func TestAbortEmptiesAFullStoreFromItsNewestMessage(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 1 << 20}, func(t *testing.T, r *rig) {
		r.worker(mq.ConsumerOptions{})
		ids := r.fillWithKeys()
		for i := range ids {
			r.abort(ids[len(ids)-1-i])
		}
		assert.Equal(t, mq.EndStats{Aborted: int64(len(ids))}, r.statsOfGroup("g").Ended)
		assert.Greater(t, len(r.fillWithKeys()), len(ids)*3/4)
	})
}

// fillWithKeys sends to "t" until the store is full, and returns the IDs. The UniqueKeys count from "0", and every third message is scheduled.
func (r *rig) fillWithKeys() (ids []string) {
	for {
		key := strconv.Itoa(len(ids))
		m := mq.Message{Topic: "t", Body: noiseFor(key, 2000), UniqueKey: key}
		if len(ids)%3 == 0 {
			m.Delay = time.Hour
		}
		sent, err := r.p.Send(r.t.Context(), m)
		if err != nil {
			require.ErrorIs(r.t, err, mq.ErrFull)
			return ids
		}
		ids = append(ids, sent.ID)
	}
}

func TestEachMessageIsEitherAbortedOrAckedInARace(t *testing.T) {
	r, n := newRig(t), 600
	c := r.worker(mq.ConsumerOptions{Ordered: true, Concurrency: 4})
	var committed, aborted sync.Map
	done := make(chan error, 1)
	ctx, stop := context.WithCancel(t.Context())
	go func() {
		done <- c.Consume(ctx, func(ctx context.Context, d *mq.Delivery) error {
			if d.Flag%2 == 0 {
				return nil
			}
			err := r.Update(ctx, d.AckTx)
			committed.Store(d.ID, err == nil)
			return err
		})
	}()
	var senders sync.WaitGroup
	for sender := range 3 {
		senders.Go(func() {
			for i := range n / 3 {
				sent, err := r.p.Send(ctx, mq.Message{Topic: "t", Body: []byte("x"), Flag: int32(i), OrderKey: strconv.Itoa(sender + i%2)})
				assert.NoError(t, err)
				time.Sleep(time.Duration(i%8) * 10 * time.Microsecond)
				err = r.Abort(ctx, "t", sent.ID)
				assert.True(t, err == nil || errors.Is(err, mq.ErrNotFound), err)
				aborted.Store(sent.ID, err == nil)
			}
		})
	}
	senders.Wait()
	stop()
	require.NoError(t, <-done)
	want := mq.EndStats{Acked: int64(n)}
	for id, wasAborted := range aborted.Range {
		state := "acked"
		if wasAborted == true {
			state, want.Acked, want.Aborted = "aborted", want.Acked-1, want.Aborted+1
			wasCommitted, _ := committed.Load(id)
			assert.NotEqual(t, true, wasCommitted)
		}
		assert.Equal(t, state, r.stateIn("g", id.(string)))
	}
	assert.Equal(t, mq.GroupStats{Group: "g", Topic: "t", Consumers: 1, Ended: want}, withoutTimes(r.statsOfGroup("g")))
}

// BenchmarkAbort aborts messages that lie evenly among so many others. Each is sent again, untimed, so that their number stays.
