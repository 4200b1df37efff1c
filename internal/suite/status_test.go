package suite_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// statusOf is for the group "g" on the topic "t", as is the rest of this file.
func (r *rig) statusOf(name string) mq.Status {
	r.t.Helper()
	status, err := r.Status(r.t.Context(), "g", "t", name)
	require.NoError(r.t, err)
	return status
}

func (r *rig) requireState(name string, want mq.State) mq.Status {
	r.t.Helper()
	status := r.statusOf(name)
	require.Equal(r.t, want, status.State)
	require.Equal(r.t, "t", status.Topic)
	return status
}

func (r *rig) requireUnknown(group, topic, name string) {
	r.t.Helper()
	_, err := r.Status(r.t.Context(), group, topic, name)
	require.ErrorIs(r.t, err, mq.ErrNotFound)
}

func (r *rig) compact() { require.NoError(r.t, r.Compact(r.t.Context())) }

// eachUpkeep runs a check now, and again after each step that rewrites the store.
func (r *rig) eachUpkeep(check func()) {
	for _, step := range []func(){func() {}, r.reopen, r.compact, r.reopen} {
		step()
		check()
	}
}

// waited is the outcome of a Wait.
type waited struct {
	mq.Status
	err error
}

// startWait returns once the Wait blocks, which it must.
func (r *rig) startWait(name string) <-chan waited {
	r.t.Helper()
	done, b := make(chan waited, 1), r.Broker
	go func() {
		status, err := b.Wait(r.t.Context(), "g", "t", name)
		done <- waited{status, err}
	}()
	synctest.Wait()
	require.Empty(r.t, done)
	return done
}

func TestStatusFollowsAMessageToItsEnd(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t", Ordered: true})
		id := r.send(mq.Message{Topic: "t", Body: []byte("job"), OrderKey: "o", UniqueKey: "key", Delay: time.Hour}).ID
		expect := func(state mq.State, attempts int, lastError string, dueIn time.Duration) {
			t.Helper()
			for _, name := range []string{id, "key"} {
				s := r.requireState(name, state)
				require.Equal(t, []any{id, "job", attempts, lastError, dueIn == 0}, []any{s.ID, string(s.Body), s.Attempts, s.LastError, s.Due.IsZero()})
				require.True(t, dueIn == 0 || time.Until(s.Due) == dueIn, s.Due)
				require.Equal(t, state == mq.StateDead || state == mq.StateAcked, s.State.Ended())
			}
		}
		expect(mq.StateScheduled, 0, "", time.Hour)
		require.NoError(t, r.Reschedule(t.Context(), "t", id, time.Now().Add(time.Minute)))
		expect(mq.StateScheduled, 0, "", time.Minute)
		r.send(mq.Message{Topic: "t", Body: []byte("first"), OrderKey: "o"})
		time.Sleep(2 * time.Minute)
		expect(mq.StateReady, 0, "", 0)
		first := r.expect(c, "first", 1)
		require.Nil(t, r.poll(c))
		expect(mq.StateBehindKey, 0, "", 0)
		require.NoError(t, first.Ack())
		d := r.expect(c, "job", 1)
		expect(mq.StateInFlight, 1, "", 0)
		require.NoError(t, d.Nack(mq.RetryAfter(time.Hour, errors.New("busy"))))
		expect(mq.StateRetrying, 1, "busy", time.Hour)
		time.Sleep(time.Hour)
		require.NoError(t, r.expect(c, "job", 2).Nack(mq.Permanent(errors.New("broken"))))
		r.eachUpkeep(func() { expect(mq.StateDead, 2, "broken", 0) })

		_, err := r.Redrive(t.Context(), "g", nil)
		require.NoError(t, err)
		expect(mq.StateReady, 0, "", 0)
		require.NoError(t, r.expect(r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t"}), "job", 1).Ack())
		r.eachUpkeep(func() { expect(mq.StateAcked, 1, "", 0) })
		require.NoError(t, r.Seek(t.Context(), "g", "t", mq.Earliest))
		expect(mq.StateReady, 0, "", 0)
	})
}

func TestStatusTellsEveryEndForTenMinutesAfterRetention(t *testing.T) {
	for _, retention := range []time.Duration{-1, time.Hour} {
		inBubble(t, mq.Options{Retention: retention}, func(t *testing.T, r *rig) {
			ctx, ids := t.Context(), map[string]mq.State{}
			send := func(state mq.State, m mq.Message) string {
				m.Topic, m.Body, m.UniqueKey = "t", make([]byte, 2000), fmt.Sprint("key", len(ids))
				id := r.send(m).ID
				ids[id], ids[m.UniqueKey] = state, state
				return id
			}
			send(mq.StateSkipped, mq.Message{})
			c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t", Start: mq.Latest})
			ids[r.send(mq.Message{Topic: "t", Body: []byte("plain")}).ID] = mq.StateAcked
			elsewhere := r.send(mq.Message{Topic: "other", Body: []byte("plain")}).ID
			require.NoError(t, r.receive(r.consumer(mq.ConsumerOptions{Group: "g", Topic: "other"})).Ack())
			send(mq.StateAcked, mq.Message{ExpireAt: time.Now().Add(time.Second)})
			send(mq.StateDiscarded, mq.Message{})
			send(mq.StateExpired, mq.Message{ExpireAt: time.Now().Add(time.Second)})
			send(mq.StateAcked, mq.Message{Delay: time.Second})
			moved := send(mq.StateCancelled, mq.Message{Delay: time.Hour})
			require.NoError(t, r.Reschedule(ctx, "t", moved, time.Now().Add(time.Minute)))
			require.NoError(t, r.Cancel(ctx, "t", moved))
			require.NoError(t, r.Cancel(ctx, "t", send(mq.StateCancelled, mq.Message{Delay: time.Hour})))
			require.NoError(t, errors.Join(r.receive(c).Ack(), r.receive(c).Ack(), r.receive(c).Nack(mq.Permanent(nil))))
			_, err := r.Discard(ctx, "g", nil)
			require.NoError(t, err)
			time.Sleep(2 * time.Second)
			require.NoError(t, r.receive(c).Ack())

			check := func() {
				for name, state := range ids {
					require.Equal(t, state, r.statusOf(name).State, name)
				}
				r.requireUnknown("g", "t", elsewhere)
			}
			time.Sleep(9 * time.Minute)
			r.eachUpkeep(check)
			time.Sleep(max(retention, 0) + 11*time.Minute)
			r.eachUpkeep(func() {
				for name := range ids {
					r.requireUnknown("g", "t", name)
				}
			})
			require.Zero(t, r.stats().Room.DedupKeys)
			require.Less(t, r.stats().Room.History, int64(200), "only the group's last stretches are left")
		})
	}
}

func TestStatusNeverSaysAckedOfAnotherEnd(t *testing.T) {
	inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
		c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t", Tags: []string{"wanted"}})
		filtered, acked := r.send(mq.Message{Topic: "t", Body: []byte("x")}).ID, r.send(mq.Message{Topic: "t", Tag: "wanted", Body: []byte("x")}).ID
		d := r.receive(c)
		require.NoError(t, errors.Join(d.Save(t.Context(), []byte("result")), d.Ack()))
		require.NoError(t, r.CreateTopic(t.Context(), "t", mq.TopicOptions{MaxAge: time.Minute}))
		dropped := r.send(mq.Message{Topic: "t", Tag: "wanted", Body: []byte("x")}).ID
		time.Sleep(2 * time.Minute)
		r.requireState(filtered, mq.StateFiltered)
		r.compact()
		r.requireState(filtered, mq.StateFiltered)
		r.requireState(acked, mq.StateAcked)
		r.requireState(dropped, mq.StateDropped)
	})
}

func TestStatusOfALongJobCountsItsTenMinutesFromItsEnd(t *testing.T) {
	inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
		c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t", AckTimeout: 2 * time.Hour})
		r.sendText("t", "long", "short")
		long, short := r.receive(c), r.receive(c)
		require.NoError(t, short.Ack())
		r.compact()
		time.Sleep(time.Hour)
		r.requireUnknown("g", "t", short.ID)
		require.NoError(t, long.Ack())
		time.Sleep(9 * time.Minute)
		r.eachUpkeep(func() { r.requireState(long.ID, mq.StateAcked) })
	})
}

func TestStatusFollowsADeadLetterThatOutlastsItsMessage(t *testing.T) {
	inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
		c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t"})
		id := r.send(mq.Message{Topic: "t", Body: []byte("job")}).ID
		for _, cause := range []string{"first", "second"} {
			require.NoError(t, r.receive(c).Nack(mq.Permanent(errors.New(cause))))
			time.Sleep(time.Hour)
			r.compact()
			s := r.requireState(id, mq.StateDead)
			require.Equal(t, cause+" job", s.LastError+" "+string(s.Body))
			if cause == "first" {
				_, err := r.Redrive(t.Context(), "g", nil)
				require.NoError(t, err)
				r.requireState(id, mq.StateReady)
			}
		}
		_, err := r.Discard(t.Context(), "g", nil)
		require.NoError(t, err)
		r.eachUpkeep(func() { r.requireState(id, mq.StateDiscarded) })
	})
}

func TestStatusDoesNotSayDeadOnceARedrivenMessageIsForgotten(t *testing.T) {
	inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
		r.consumer(mq.ConsumerOptions{Group: "slow", Topic: "t"})
		c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t"})
		id := r.send(mq.Message{Topic: "t", Body: []byte("job")}).ID
		require.NoError(t, r.receive(c).Nack(mq.Permanent(nil)))
		_, err := r.Redrive(t.Context(), "g", nil)
		require.NoError(t, errors.Join(err, r.receive(c).Ack()))
		r.eachUpkeep(func() { r.requireState(id, mq.StateAcked) })
		time.Sleep(time.Hour)
		r.requireState(id, mq.StateEnded)
	})
}

func TestStatusByKeyMeansTheNewest(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c, m := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t"}), mq.Message{Topic: "t", Body: []byte("x"), UniqueKey: "key"}
		first, repeat := r.send(m), r.send(m)
		require.True(t, repeat.Duplicate)
		require.NoError(t, r.receive(c).Ack())
		second := r.send(m)
		r.requireState(repeat.ID, mq.StateAcked)
		require.Equal(t, second.ID, r.requireState("key", mq.StateReady).ID)
		r.eachUpkeep(func() {
			found := collect(t, r.Lookup(t.Context(), "t", "key"))
			require.Len(t, found, 2)
			require.Equal(t, []string{first.ID, second.ID}, []string{found[0].ID, found[1].ID})
		})
	})
}

func TestStatusOfAHalf(t *testing.T) {
	for verdict, state := range map[bool]mq.State{true: mq.StateReady, false: mq.StateCancelled} {
		inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
			var id string
			p := r.producer(mq.ProducerOptions{Group: "p", Check: func(context.Context, mq.Record) (bool, error) { return verdict, nil }})
			_, err := p.SendInTransaction(t.Context(), mq.Message{Topic: "t", Body: []byte("x")}, func(_ context.Context, half mq.Record) (bool, error) {
				id = half.ID
				assert.Zero(t, r.requireState(id, mq.StateScheduled).Due)
				return verdict, nil
			})
			require.NoError(t, err)
			r.eachUpkeep(func() { r.requireState(id, state) })
		})
	}
}

func TestStatusOfWhatIsNotThere(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		id := r.send(mq.Message{Topic: "t", Body: []byte("x"), Keys: []string{"key"}}).ID
		r.requireState(id, mq.StateReady) // The topic keeps it for its first group.
		r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t"})
		for _, name := range []string{"", "key", "nothing", "F" + id, id[:16] + "7FFFFFFFFFFFFFFF", id[:31] + "7"} {
			r.requireUnknown("g", "t", name)
		}
		r.requireUnknown("typo", "t", id)
		r.requireUnknown("g", "typo", id)
		require.NoError(t, r.DeleteGroup(t.Context(), "g"))
		r.eachUpkeep(func() { r.requireUnknown("g", "t", id) })
		require.NoError(t, r.DeleteTopic(t.Context(), "t"))
		r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t"})
		r.requireUnknown("g", "t", id)
	})
}

func TestStatusInANamespaceAReadOnlyStoreAndASalvagedOne(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		ctx, p := t.Context(), r.producer(mq.ProducerOptions{Namespace: "ns"})
		var ids []string
		for _, key := range []string{"done", "waiting"} {
			sent, err := p.Send(ctx, mq.Message{Topic: "t", Body: []byte("x"), UniqueKey: key})
			require.NoError(t, err)
			ids = append(ids, sent.ID)
		}
		d := r.receive(r.consumer(mq.ConsumerOptions{Namespace: "ns", Group: "g", Topic: "t"}))
		require.NoError(t, errors.Join(d.Save(ctx, []byte("result")), d.Ack(), r.Close()))
		salvaged := filepath.Join(t.TempDir(), "salvaged")
		_, err := mq.Salvage(ctx, r.path, salvaged)
		require.NoError(t, err)
		for path, state := range map[string]mq.State{r.path: mq.StateAcked, salvaged: mq.StateEnded} {
			b, err := mq.Open(path, mq.Options{ReadOnly: true})
			require.NoError(t, err)
			s, err := b.Wait(ctx, "ns%g", "ns%t", "done")
			require.NoError(t, err)
			require.Equal(t, []any{ids[0], state, "result"}, []any{s.ID, s.State, string(s.Saved)})
			_, err = b.Wait(ctx, "ns%g", "ns%t", ids[1])
			require.ErrorIs(t, err, mq.ErrInvalid)
			_, err = b.Status(ctx, "ns%g", "ns%t", "nothing")
			require.ErrorIs(t, err, mq.ErrNotFound)
			require.NoError(t, b.Close())
		}
		r.open()
	})
}

func TestWaitReturnsAtEveryEnd(t *testing.T) {
	ctx, opts := context.Background(), mq.ConsumerOptions{Group: "g", Topic: "t", AckTimeout: 10 * time.Hour}
	for name, test := range map[string]struct {
		message mq.Message
		end     func(r *rig, id string) error
		state   mq.State
		err     error
	}{
		"ack": {state: mq.StateAcked, end: func(r *rig, _ string) error { return r.receive(r.consumer(opts)).Ack() }},
		"ack in an Update": {state: mq.StateAcked, end: func(r *rig, _ string) error {
			return r.Update(ctx, r.receive(r.consumer(opts)).AckTx)
		}},
		"ack after a delay": {message: mq.Message{Delay: time.Hour}, state: mq.StateAcked, end: func(r *rig, id string) error {
			return errors.Join(r.Reschedule(ctx, "t", id, time.Now().Add(time.Second)), r.receive(r.consumer(opts)).Ack())
		}},
		"dead letter": {state: mq.StateDead, end: func(r *rig, _ string) error { return r.receive(r.consumer(opts)).Nack(mq.Permanent(nil)) }},
		"Abandon":     {state: mq.StateDead, end: func(r *rig, _ string) error { return r.Abandon(ctx, "g", r.receive(r.consumer(opts)).ID) }},
		"Cancel":      {message: mq.Message{Delay: time.Hour}, state: mq.StateCancelled, end: func(r *rig, id string) error { return r.Cancel(ctx, "t", id) }},
		"expiry":      {message: mq.Message{ExpireAt: time.Date(2000, 1, 1, 1, 0, 0, 0, time.UTC)}, state: mq.StateExpired, end: func(*rig, string) error { return nil }},
		"MaxAge":      {state: mq.StateDropped, end: func(r *rig, _ string) error { return r.CreateTopic(ctx, "t", mq.TopicOptions{MaxAge: time.Hour}) }},
		"filter": {state: mq.StateFiltered, end: func(r *rig, _ string) error {
			c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t", Tags: []string{"wanted"}, AckTimeout: opts.AckTimeout})
			r.send(mq.Message{Topic: "t", Tag: "wanted", Body: []byte("never answered")})
			r.receive(c)
			return nil
		}},
		"Seek": {state: mq.StateSkipped, end: func(r *rig, _ string) error {
			r.receive(r.consumer(opts))
			return r.Seek(ctx, "g", "t", mq.Latest)
		}},
		"DeleteGroup": {err: mq.ErrNotFound, end: func(r *rig, _ string) error {
			r.consumer(opts)
			return r.DeleteGroup(ctx, "g")
		}},
		"DeleteTopic": {message: mq.Message{Delay: time.Hour}, err: mq.ErrNotFound, end: func(r *rig, _ string) error { return r.DeleteTopic(ctx, "t") }},
		"Close":       {err: mq.ErrClosed, end: func(r *rig, _ string) error { r.reopen(); return nil }},
	} {
		for _, hasGroup := range []bool{true, false} {
			t.Run(fmt.Sprint(name, " ", hasGroup), func(t *testing.T) {
				inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
					if hasGroup {
						require.NoError(t, r.consumer(opts).Close())
					}
					m := test.message
					m.Topic, m.Body, m.UniqueKey = "t", []byte("job"), "key"
					id := r.send(m).ID
					byID, byKey, start := r.startWait(id), r.startWait("key"), time.Now()
					require.NoError(t, test.end(r, id))
					for _, got := range []waited{<-byID, <-byKey} {
						require.ErrorIs(t, got.err, test.err)
						require.Equal(t, test.state, got.State)
						require.True(t, test.err != nil || got.ID == id && string(got.Body) == "job")
					}
					require.Less(t, time.Since(start), 2*time.Hour)
				})
			})
		}
	}
}

func TestWaitOutlastsRetriesAndStaysWithItsMessage(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c, m := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t"}), mq.Message{Topic: "t", Body: []byte("x"), UniqueKey: "key"}
		id := r.send(m).ID
		done, d := r.startWait("key"), r.receive(c)
		require.False(t, r.send(m).Duplicate)
		require.NoError(t, errors.Join(d.Nack(errors.New("again")), r.Seek(t.Context(), "g", "t", mq.Earliest)))
		short, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err := r.Wait(short, "g", "t", id)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Empty(t, done)

		require.NoError(t, r.receive(c).Nack(mq.Permanent(nil)))
		require.Equal(t, id, (<-done).ID)
		_, err = r.Redrive(t.Context(), "g", nil)
		require.NoError(t, err)
		done = r.startWait(id)
		r.ackReady(c)
		require.Equal(t, mq.StateAcked, (<-done).State)
	})
}

// The store is so small that the sweeper deletes each record soon after its ack.
func TestWaitGetsTheResultOfAFastHandler(t *testing.T) {
	r := newRig(t, mq.Options{Retention: -1, MaxBytes: 4 << 20, UnsafeNoSync: true})
	ctx, cancel := context.WithCancel(t.Context())
	c, consumed := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t", Concurrency: 4}), make(chan error)
	go func() {
		consumed <- c.Consume(ctx, func(ctx context.Context, d *mq.Delivery) error {
			if d.Tag == "" {
				return nil
			}
			return d.Save(ctx, []byte(d.Tag))
		})
	}()
	p := r.producer(mq.ProducerOptions{Compression: mq.NoCompression})
	var senders sync.WaitGroup
	for sender := range 4 {
		senders.Go(func() {
			results := map[string]string{}
			for i := range 60 {
				m := mq.Message{Topic: "t", Body: make([]byte, 50_000), Tag: []string{"", fmt.Sprint(sender, "-", i)}[i%2], Delay: time.Duration(i%3/2) * time.Millisecond}
				sent, err := p.Send(ctx, m)
				assert.NoError(t, err)
				results[sent.ID] = m.Tag
				s, err := r.Wait(ctx, "g", "t", sent.ID)
				assert.Equal(t, []any{nil, mq.StateAcked, m.Tag}, []any{err, s.State, string(s.Saved)})
			}
			for id, result := range results {
				s, err := r.Wait(ctx, "g", "t", id)
				assert.Equal(t, []any{nil, mq.StateAcked, result}, []any{err, s.State, string(s.Saved)})
			}
		})
	}
	senders.Wait()
	cancel()
	<-consumed
}

func TestLookupFindsScheduledMessages(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		ctx := t.Context()
		r.send(mq.Message{Topic: "t", Body: []byte("now"), Keys: []string{"order"}})
		id := r.send(mq.Message{Topic: "t", Body: []byte("later"), Keys: []string{"order"}, UniqueKey: "unique", Delay: time.Hour}).ID
		r.send(mq.Message{Topic: "other", Body: []byte("elsewhere"), Keys: []string{"order"}, Delay: time.Hour})
		cancelled := r.send(mq.Message{Topic: "t", Body: make([]byte, 3000), Keys: []string{"order"}, UniqueKey: "gone", Delay: time.Hour}).ID
		require.NoError(t, r.Cancel(ctx, "t", cancelled))
		check := func() {
			for name, want := range map[string][]string{"order": {"now", "later"}, "unique": {"later"}, id: {"later"}, "gone": nil, cancelled: nil} {
				found := collect(t, r.Lookup(ctx, "t", name))
				require.Equal(t, want, textsOf(found), name)
				for i, record := range found {
					require.Equal(t, "t", record.Topic)
					require.Len(t, collect(t, r.LookupFrom(ctx, "t", name, mq.After(record))), len(found)-i-1)
				}
			}
		}
		r.eachUpkeep(check)
		require.NoError(t, r.Reschedule(ctx, "t", id, time.Now().Add(time.Minute)))
		r.eachUpkeep(check)
		time.Sleep(time.Hour)
		r.eachUpkeep(check)
	})
}

func TestOnCommitGetsTheResultsOfAnUpdatesSends(t *testing.T) {
	r := newRig(t)
	p, earlier := r.producer(mq.ProducerOptions{}), r.send(mq.Message{Topic: "t", Body: []byte("earlier"), UniqueKey: "key"})
	for _, failure := range []error{errors.New("given up"), nil} {
		var sent []mq.SendResult
		err := r.Update(t.Context(), func(tx *mq.Tx) error {
			require.NoError(t, tx.OnCommit(func(results []mq.SendResult) { sent = results }))
			require.NoError(t, p.SendTx(tx, mq.Message{Topic: "t", Body: []byte("new")}))
			require.Error(t, p.SendTx(tx, mq.Message{Body: []byte("no topic")}))
			require.NoError(t, p.SendTx(tx, mq.Message{Topic: "t", Body: []byte("repeat"), UniqueKey: "key"}))
			return failure
		})
		require.Equal(t, failure, err)
		if failure != nil {
			require.Nil(t, sent)
			continue
		}
		require.Len(t, sent, 2)
		require.Equal(t, []any{false, true, earlier.ID}, []any{sent[0].Duplicate, sent[1].Duplicate, sent[1].ID})
		require.Equal(t, "new", string(r.statusOf(sent[0].ID).Body))
	}
}
