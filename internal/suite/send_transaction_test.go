package suite_test

import (
	"context"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func answering(commit bool, err error) mq.TxFunc {
	return func(context.Context, mq.Record) (bool, error) { return commit, err }
}

// leaveHalf leaves a half of the producer group "p" open.
func (r *rig) leaveHalf(m mq.Message) mq.SendResult {
	r.t.Helper()
	result, err := r.producer(mq.ProducerOptions{Group: "p"}).SendInTransaction(r.t.Context(), m, answering(true, assert.AnError))
	require.ErrorIs(r.t, err, assert.AnError)
	return result
}

func TestAHalfIsHiddenUntilTheLocalFunctionCommitsIt(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		p, c := r.producer(mq.ProducerOptions{Group: "p"}), r.worker(mq.ConsumerOptions{})
		m := mq.Message{Topic: "t", Body: []byte("a"), Tag: "tag", Keys: []string{"k"}}
		for _, commit := range []bool{false, true} {
			var id string
			result, err := p.SendInTransaction(t.Context(), m, func(ctx context.Context, half mq.Record) (bool, error) {
				id = half.ID
				assert.Equal(t, m, half.Message)
				assert.Nil(t, r.poll(c))
				assert.Empty(t, collect(t, r.Lookup(ctx, "t", half.ID)))
				assert.EqualValues(t, 1, r.stats().Halves)
				return commit, nil
			})
			require.NoError(t, err)
			assert.Equal(t, id, result.ID)
			assert.Zero(t, r.stats().Halves)
			d := r.poll(c)
			if assert.Equal(t, commit, d != nil) && commit {
				assert.Equal(t, mq.SendResult{ID: d.ID, QueueID: d.QueueID, QueueOffset: d.QueueOffset, CommitLogOffset: d.CommitLogOffset}, result)
			}
		}
	})
}

func TestCheckSettlesAHalfWhoseProcessDied(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		m := mq.Message{Topic: "t", Body: []byte(strings.Repeat("compressed ", 1000))}
		r.leaveHalf(mq.Message{Topic: "t", Body: []byte("rolled back")})
		var killed []byte
		sent, err := r.producer(mq.ProducerOptions{Group: "p"}).SendInTransaction(t.Context(), m, func(context.Context, mq.Record) (bool, error) {
			killed = r.fileImage()
			return false, nil
		})
		require.NoError(t, err)
		require.NoError(t, r.Close())
		require.NoError(t, os.WriteFile(r.path, killed, 0o600))
		r.open()

		start := time.Now()
		r.producer(mq.ProducerOptions{Group: "stranger", Check: answering(false, nil), CheckInterval: time.Second})
		r.producer(mq.ProducerOptions{Group: "p", Check: func(_ context.Context, half mq.Record) (bool, error) {
			return half.ID == sent.ID && assert.Equal(t, m, half.Message), nil
		}})
		assert.Equal(t, m, r.receive(r.worker(mq.ConsumerOptions{})).Message)
		assert.Equal(t, 30*time.Second, time.Since(start))
		assert.Zero(t, r.stats().Halves)
		assert.Len(t, r.bodies("t"), 1)
	})
}

func TestCheckNeverRunsBesideTheLocalFunction(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		var checks atomic.Int32
		opts := mq.ProducerOptions{Group: "p", Check: func(context.Context, mq.Record) (bool, error) {
			checks.Add(1)
			time.Sleep(time.Hour)
			return true, nil
		}}
		r.producer(opts)
		_, err := r.producer(opts).SendInTransaction(t.Context(), mq.Message{Topic: "t", Body: []byte("a")}, func(context.Context, mq.Record) (bool, error) {
			time.Sleep(time.Hour)
			assert.Zero(t, checks.Load())
			panic("boom")
		})
		require.ErrorContains(t, err, "boom")
		time.Sleep(24 * time.Hour)
		assert.EqualValues(t, 1, checks.Load(), "one producer asks at a time")
		assert.Equal(t, []string{"a"}, r.bodies("t"))
	})
}

func TestAHalfIsCheckedEverLessOftenUntilThereIsAnAnswer(t *testing.T) {
	var log loggedText
	inBubble(t, mq.Options{Logger: log.logger()}, func(t *testing.T, r *rig) {
		r.leaveHalf(textMessage("a"))
		var waits notes[time.Duration]
		last, mended := time.Now(), time.Now().Add(100*time.Hour)
		for range 11 {
			r.reopen()
			r.producer(mq.ProducerOptions{Group: "p", Check: func(context.Context, mq.Record) (bool, error) {
				waits.add(time.Since(last))
				last = time.Now()
				if last.Before(mended) {
					return false, assert.AnError
				}
				return true, nil
			}})
			time.Sleep(10*time.Hour + time.Second)
			synctest.Wait()
		}
		require.Equal(t, []string{"a"}, r.bodies("t"))
		require.Len(t, r.stats().Topics, 1, "nothing was given up")
		for i, wait := range waits.take() {
			require.Equal(t, min(time.Duration(i+1)*30*time.Second, time.Hour), wait, "before check %d", i+1)
		}
		require.Contains(t, log.String(), assert.AnError.Error())
	})
}

func TestAHalfWithoutAnAnswerHoldsUpNoOther(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.leaveHalf(textMessage("unknown"))
		r.producer(mq.ProducerOptions{Group: "p", Check: func(_ context.Context, half mq.Record) (bool, error) {
			if string(half.Body) == "unknown" {
				return false, assert.AnError
			}
			return true, nil
		}})
		time.Sleep(100 * time.Hour)
		sent := time.Now()
		r.leaveHalf(textMessage("a"))
		r.receive(r.worker(mq.ConsumerOptions{}))
		require.Equal(t, 30*time.Second, time.Since(sent))
	})
}

func TestMaxChecksUnknownsThatWereReallyAskedAbandonAHalf(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		sent := r.leaveHalf(mq.Message{Topic: "t", Body: []byte("a")})
		time.Sleep(1000 * time.Hour) // nobody to ask
		r.producer(mq.ProducerOptions{Group: "p", Check: func(ctx context.Context, _ mq.Record) (bool, error) {
			<-ctx.Done() // cut short
			return false, ctx.Err()
		}})
		synctest.Wait()
		var checks atomic.Int32
		for range 10 {
			r.reopen()
			r.producer(mq.ProducerOptions{Group: "p", MaxChecks: 15, Check: func(context.Context, mq.Record) (bool, error) {
				checks.Add(1)
				return true, assert.AnError
			}})
			time.Sleep(100 * time.Second)
			synctest.Wait()
		}
		assert.EqualValues(t, 15, checks.Load())
		assert.Empty(t, r.bodies("t"))
		assert.Zero(t, r.stats().Halves)
		abandoned := collect(t, r.Lookup(t.Context(), "TRANS_CHECK_MAX_TIME_TOPIC", sent.ID))
		require.Len(t, abandoned, 1)
		assert.Equal(t, "t", abandoned[0].System["REAL_TOPIC"])
	})
}

func TestADecisionStandsAlthoughTheContextEnded(t *testing.T) {
	r := newRig(t)
	ctx, cancel := context.WithCancel(t.Context())
	_, err := r.producer(mq.ProducerOptions{Group: "p"}).SendInTransaction(ctx, mq.Message{Topic: "t", Body: []byte("a")},
		func(context.Context, mq.Record) (bool, error) { cancel(); return true, nil })
	require.NoError(t, err)
	assert.Equal(t, []string{"a"}, r.bodies("t"))
}

func TestARollbackFreesItsDedupKeyAndACommitKeepsIt(t *testing.T) {
	r := newRig(t)
	p, ran := r.producer(mq.ProducerOptions{Group: "p"}), 0
	for _, commit := range []bool{false, true, true} {
		_, err := p.SendInTransaction(t.Context(), mq.Message{Topic: "t", Body: []byte("a"), DedupKey: "k"},
			func(context.Context, mq.Record) (bool, error) { ran++; return commit, nil })
		require.NoError(t, err)
	}
	assert.Equal(t, 2, ran)
	assert.Equal(t, []string{"a"}, r.bodies("t"))
}

func TestATransactionNeedsAGroupAFunctionAndNoDelay(t *testing.T) {
	r := newRig(t)
	p, m := r.producer(mq.ProducerOptions{Group: "p"}), mq.Message{Topic: "t", Body: []byte("a")}
	_, noGroup := r.p.SendInTransaction(t.Context(), m, answering(true, nil))
	_, noFunction := p.SendInTransaction(t.Context(), m, nil)
	m.Delay = time.Second
	_, delayed := p.SendInTransaction(t.Context(), m, answering(true, nil))
	for _, err := range []error{noGroup, noFunction, delayed} {
		assert.ErrorIs(t, err, mq.ErrInvalid)
	}
	assert.Zero(t, r.stats().Halves)
}

func TestACheckThatHangsIsCalledAgainWithMoreTime(t *testing.T) {
	for _, needs := range []time.Duration{time.Second, 5 * time.Minute} {
		inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
			r.leaveHalf(textMessage("a"))
			var calls atomic.Int64
			r.producer(mq.ProducerOptions{Group: "p", Check: func(ctx context.Context, _ mq.Record) (bool, error) {
				var answer <-chan time.Time
				if calls.Add(1) > 1 { // The first call has met a dead connection.
					answer = time.After(needs)
				}
				select {
				case <-answer:
					return true, nil
				case <-ctx.Done():
					return false, ctx.Err()
				}
			}})
			time.Sleep(time.Hour)
			assert.Equal(t, []string{"a"}, r.bodies("t"))
		})
	}
}
