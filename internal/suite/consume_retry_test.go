package suite_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func TestTheDefaultLadderRunsToTheDeadLettersAcrossRestarts(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		m := mq.Message{
			Topic: "t", Body: []byte(strings.Repeat("compressed ", 1000)), Tag: "tag", Keys: []string{"k"},
			Properties: map[string]string{"p": "v"}, Flag: 7, OrderKey: "o",
		}
		sent := r.send(m)
		var waits []string
		for attempt := 1; attempt <= 17; attempt++ {
			start := time.Now()
			d := r.receive(r.worker(mq.ConsumerOptions{}))
			waits = append(waits, time.Since(start).String())
			require.Equal(t, attempt, d.Attempt)
			require.Equal(t, m, d.Message)
			require.NoError(t, d.Nack(fmt.Errorf("failure %d", attempt)))
			r.reopen()
		}
		assert.Equal(t, "0s 10s 30s 1m0s 2m0s 3m0s 4m0s 5m0s 6m0s 7m0s 8m0s 9m0s 10m0s 20m0s 30m0s 1h0m0s 2h0m0s", strings.Join(waits, " "))

		time.Sleep(1000 * time.Hour)
		letters := collect(t, r.DeadLetters(t.Context(), "g"))
		require.Len(t, letters, 1)
		assert.Equal(t, m, letters[0].Message)
		assert.Equal(t, sent.ID, letters[0].ID)
		assert.Equal(t, 17, letters[0].Attempts)
		assert.Equal(t, "failure 17", letters[0].LastError)
		assert.Nil(t, r.poll(r.worker(mq.ConsumerOptions{})))
	})
}

func TestTheLastBackoffRepeatsWithoutEndAndOtherGroupsSeeNoRetry(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "a")
		c, start := r.worker(mq.ConsumerOptions{MaxAttempts: -1, Backoff: []time.Duration{0, time.Second, time.Minute}}), time.Now()
		for range 42 {
			require.NoError(t, r.receive(c).Nack(nil))
		}
		assert.Equal(t, 43, r.receive(c).Attempt)
		assert.Equal(t, time.Second+40*time.Minute, time.Since(start))
		assert.Equal(t, []string{"a"}, r.ackReady(r.worker(mq.ConsumerOptions{Group: "other"})))
	})
}

func TestWrappedErrorsSteerTheRetry(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "a")
		c := r.worker(mq.ConsumerOptions{})
		d := r.receive(c)
		for _, wait := range []time.Duration{time.Millisecond, 0, -time.Hour, 400 * 24 * time.Hour} {
			start, err := time.Now(), fmt.Errorf("posting: %w", mq.RetryAfter(wait, assert.AnError))
			require.ErrorIs(t, err, assert.AnError)
			require.NoError(t, d.Nack(err))
			d = r.receive(c)
			assert.Equal(t, max(wait, 0), time.Since(start))
		}
		require.NoError(t, d.Nack(fmt.Errorf("posting: %w", mq.Permanent(errors.New("gone")))))
		letter := collect(t, r.DeadLetters(t.Context(), "g"))[0]
		assert.Equal(t, 5, letter.Attempts)
		assert.Equal(t, "posting: gone", letter.LastError)
	})
}

func TestTheLongestDurationsDoNotOverflow(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "retried", "held")
		c := r.worker(mq.ConsumerOptions{AckTimeout: math.MaxInt64})
		require.NoError(t, r.receive(c).Nack(mq.RetryAfter(math.MaxInt64, nil)))
		require.NoError(t, r.receive(c).Extend(math.MaxInt64))
		time.Sleep(50 * 365 * 24 * time.Hour)
		assert.Nil(t, r.poll(c))
	})
}

func TestLapsedLeasesSpendAttemptsWithNobodyReceiving(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "a")
		c := r.worker(mq.ConsumerOptions{MaxAttempts: 2})
		r.receive(c)
		r.receive(c)
		time.Sleep(time.Minute)
		synctest.Wait()
		assert.Equal(t, []string{"a"}, r.bodies("%DLQ%g"))
		assert.Equal(t, "not acknowledged in time", collect(t, r.DeadLetters(t.Context(), "g"))[0].LastError)
	})
}

func TestAHandlerThatDoesNotReturnCleanlyFailsOneAttempt(t *testing.T) {
	for name, test := range map[string]struct {
		fail      func() error
		lastError string
		logged    string
	}{
		"panic":     {func() error { panic("boom") }, "panic: boom", "retry_test.go"},
		"Goexit":    {func() error { runtime.Goexit(); return nil }, "exited", ""},
		"typed nil": {func() error { return (*fs.PathError)(nil) }, "nil", ""},
	} {
		t.Run(name, func(t *testing.T) {
			var log loggedText
			inBubble(t, mq.Options{Logger: log.logger()}, func(t *testing.T, r *rig) {
				r.sendText("t", "bad", "good")
				handled := make(chan string, 10)
				startConsume(t.Context(), r.worker(mq.ConsumerOptions{MaxAttempts: 2}), func(_ context.Context, d *mq.Delivery) error {
					handled <- string(d.Body)
					if string(d.Body) == "bad" {
						return test.fail()
					}
					return nil
				})
				assert.Equal(t, []string{"bad", "good", "bad"}, []string{<-handled, <-handled, <-handled})
				synctest.Wait()
				assert.Contains(t, collect(t, r.DeadLetters(t.Context(), "g"))[0].LastError, test.lastError)
				assert.Contains(t, log.String(), test.logged)
				assert.NoError(t, r.Shutdown(t.Context()))
			})
		})
	}
}

func TestTheLargestMessageCanWaitDieAndBeRedriven(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		namespace := strings.Repeat("n", 100)
		group, topic := strings.Repeat("g", 19), strings.Repeat("t", 26)
		p := r.producer(mq.ProducerOptions{Namespace: namespace, Group: strings.Repeat("p", 154), Compression: mq.NoCompression})
		m := mq.Message{Topic: topic, Body: noiseFor("largest", 4<<20), Properties: map[string]string{"p": strings.Repeat("v", 30_717)}}
		_, err := p.Send(t.Context(), m)
		require.ErrorIs(t, err, mq.ErrTooLarge)
		m.Properties["p"] = m.Properties["p"][1:]
		_, err = p.SendInTransaction(t.Context(), m, answering(true, nil))
		require.NoError(t, err)
		delayed := m
		delayed.Delay = time.Second
		_, err = p.Send(t.Context(), delayed)
		require.NoError(t, err)

		c := r.consumer(mq.ConsumerOptions{Namespace: namespace, Group: group, Topic: topic})
		for range 2 {
			for range 2 {
				d := r.receive(c)
				require.True(t, assert.ObjectsAreEqual(m, d.Message))
				require.NoError(t, d.Nack(mq.Permanent(errors.New("\x01\x02."+strings.Repeat("é", 50_000)))))
			}
			n, err := r.Redrive(t.Context(), namespace+"%"+group, func(letter mq.DeadLetter) bool {
				return assert.Len(t, letter.LastError, 511) && assert.True(t, utf8.ValidString(letter.LastError))
			})
			require.NoError(t, err)
			require.Equal(t, 2, n)
		}
	})
}

func TestRedriveAndDiscardTakeThePickedLettersOfOneGroup(t *testing.T) {
	inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
		c, other := r.worker(mq.ConsumerOptions{}), r.worker(mq.ConsumerOptions{Group: "other"})
		r.sendText("t", "redriven", "discarded", "kept")
		for range 3 {
			require.NoError(t, r.receive(c).Nack(mq.Permanent(nil)))
		}
		require.Len(t, r.ackReady(other), 3)
		named := func(body string) func(mq.DeadLetter) bool {
			return func(letter mq.DeadLetter) bool { return string(letter.Body) == body }
		}
		for _, want := range []int{1, 0} {
			redriven, err := r.Redrive(t.Context(), "g", named("redriven"))
			require.NoError(t, err)
			discarded, err := r.Discard(t.Context(), "g", named("discarded"))
			require.NoError(t, err)
			assert.Equal(t, []int{want, want}, []int{redriven, discarded})
			require.NoError(t, r.Compact(t.Context()))
			r.reopen()
		}
		assert.Equal(t, []string{"kept"}, r.bodies("%DLQ%g"))
		assert.Nil(t, r.poll(r.worker(mq.ConsumerOptions{Group: "other"})))
		assert.Equal(t, "t", r.expect(r.worker(mq.ConsumerOptions{}), "redriven", 1).Topic)

		_, err := r.Redrive(t.Context(), "unknown", nil)
		assert.ErrorIs(t, err, mq.ErrNotFound)
		assert.Empty(t, collect(t, r.DeadLetters(t.Context(), "other")))
	})
}

func TestRedriveEndsAlthoughItsLettersDieAgain(t *testing.T) {
	t.Parallel()
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		const n = 1300
		r.sendMany(n, nil)
		startConsume(t.Context(), r.worker(mq.ConsumerOptions{MaxAttempts: 1}), func(context.Context, *mq.Delivery) error { return assert.AnError })
		redriven, err := r.Redrive(t.Context(), "g", nil)
		require.NoError(t, err)
		assert.Equal(t, n, redriven)
		synctest.Wait()
		assert.Equal(t, numerals(n), r.bodies("%DLQ%g"))
	})
}

func TestDeadLettersCanBeConsumedAsATopic(t *testing.T) {
	inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
		r.sendText("t", "discarded", "read")
		c := r.worker(mq.ConsumerOptions{})
		undertaker := r.worker(mq.ConsumerOptions{Group: "undertaker", Topic: "%DLQ%g"})
		require.NoError(t, r.receive(c).Nack(mq.Permanent(nil)))
		_, err := r.Discard(t.Context(), "g", nil)
		require.NoError(t, err)
		require.NoError(t, r.receive(c).Nack(mq.Permanent(nil)))
		assert.Equal(t, []string{"read"}, r.ackReady(undertaker))
		require.NoError(t, r.Flush(t.Context()))
		assert.Empty(t, collect(t, r.DeadLetters(t.Context(), "g")))
	})
}

func TestAGroupRetriesItsOwnDeadLettersInsteadOfCopyingThem(t *testing.T) {
	for _, namespace := range []string{"", "ns"} {
		inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
			require.NoError(t, errorOnly(r.producer(mq.ProducerOptions{Namespace: namespace}).Send(t.Context(), textMessage("a"))))
			require.NoError(t, r.receive(r.worker(mq.ConsumerOptions{Namespace: namespace})).Nack(mq.Permanent(nil)))
			c := r.worker(mq.ConsumerOptions{Namespace: namespace, Topic: "%DLQ%g", MaxAttempts: 1, Backoff: []time.Duration{time.Minute}})
			for i, cause := range []error{mq.Permanent(nil), errors.New("again"), mq.Permanent(nil)} {
				require.NoError(t, r.expect(c, "a", i+1).Nack(cause))
				require.Nil(t, r.poll(c))
				time.Sleep(time.Minute)
			}
			require.Len(t, collect(t, r.DeadLetters(t.Context(), strings.TrimPrefix(namespace+"%g", "%"))), 1)
		})
	}
}

func TestAGroupsOwnDeadLetterThatDoesNotInflateIsNotCopiedAgain(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		bad := logEntry(0, "not zlib")
		bad.SysFlag = codecFlags[mq.Zlib]
		r.appendEntries(bad)
		require.Nil(t, r.poll(r.worker(mq.ConsumerOptions{})))
		c := r.worker(mq.ConsumerOptions{Topic: "%DLQ%g"})
		require.NoError(t, wrapCommits(r.Broker, func(commit func() error) error {
			time.Sleep(time.Second) // or a loop of commits would stop the clock
			return commit()
		}))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		require.ErrorIs(t, errorOnly(c.Receive(ctx)), context.DeadlineExceeded)
		require.Equal(t, 1, len(collect(t, r.DeadLetters(t.Context(), "g"))))
	})
}

func TestDiscardedLettersAreNotDeliveredFromTheReadAhead(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "a", "b", "c")
		c := r.worker(mq.ConsumerOptions{})
		for range 3 {
			require.NoError(t, r.receive(c).Nack(mq.Permanent(nil)))
		}
		require.NoError(t, r.Flush(t.Context()))
		member := r.worker(mq.ConsumerOptions{Group: "ops", Topic: "%DLQ%g"})
		watcher := r.consumer(mq.ConsumerOptions{Broadcast: true, Topic: "%DLQ%g"})
		require.NoError(t, r.expect(watcher, "a", 1).Ack())
		held := r.expect(member, "a", 1)

		require.NoError(t, errorOnly(r.Discard(t.Context(), "g", nil)))
		require.NoError(t, r.Compact(t.Context()))
		require.NoError(t, held.Release())
		require.Equal(t, []string{"a"}, r.ackReady(member))
		require.Empty(t, r.ackReady(watcher))
		require.Zero(t, r.stats().Damaged)
	})
}

func TestRedriveRecreatesADeletedGroupAtTheTopicsEnd(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "dead", "acked")
		c := r.worker(mq.ConsumerOptions{})
		require.NoError(t, r.receive(c).Nack(mq.Permanent(nil)))
		r.ackReady(c)
		require.NoError(t, r.DeleteGroup(t.Context(), "g"))
		require.NoError(t, errorOnly(r.Redrive(t.Context(), "g", nil)))
		r.sendText("t", "new")
		require.ElementsMatch(t, []string{"dead", "new"}, r.ackReady(r.worker(mq.ConsumerOptions{})))
	})
}

func TestOnlyASnoozeWithAReasonReplacesTheLastError(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		id := r.send(textMessage("a")).ID
		for _, step := range []struct {
			answer error
			want   string
		}{
			{errors.New("no route"), "no route"},
			{mq.Snooze(time.Second), "no route"},
			{fmt.Errorf("no stock: %w", mq.Snooze(time.Second)), "no stock: snoozed for 1s"},
		} {
			require.NoError(t, r.receive(r.worker(mq.ConsumerOptions{})).Nack(step.answer))
			r.reopen()
			status, err := r.Status(t.Context(), "g", "t", id)
			require.NoError(t, err)
			require.Equal(t, step.want, status.LastError)
			require.Equal(t, 1, status.Attempts)
		}
	})
}
