package suite_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// manyRows is more than two commits delete of a group's unfinished messages.
const manyRows = 4500

// unfinishedKeys is how many OrderKeys the messages of leaveUnfinished have.
const unfinishedKeys = 100

// leaveUnfinished has the group "g" begin manyRows numbered messages and finish
// none: each waits for a retry or, if the group is ordered, behind one that does.
func (r *rig) leaveUnfinished(ordered bool) *mq.Consumer {
	r.t.Helper()
	c := r.worker(mq.ConsumerOptions{Ordered: ordered, Backoff: []time.Duration{time.Hour}})
	r.sendMany(manyRows, func(n int, m *mq.Message) { m.Flag, m.OrderKey = int32(n), fmt.Sprint(n%unfinishedKeys) })
	r.answerAll(c, func(d *mq.Delivery) error { return d.Nack(nil) })
	return c
}

// requireDeliveredAfresh checks that a consumer gets each message of leaveUnfinished
// once, as a first attempt and in the order of its key, and that nothing is left.
func (r *rig) requireDeliveredAfresh(c *mq.Consumer) {
	r.t.Helper()
	seen := map[string]int{}
	numbers := r.answerAll(c, func(d *mq.Delivery) error {
		if d.Attempt != 1 || int(d.Flag)/unfinishedKeys != seen[d.OrderKey] {
			return fmt.Errorf("message %d came as attempt %d, after %d others of its key", d.Flag, d.Attempt, seen[d.OrderKey])
		}
		seen[d.OrderKey]++
		return d.Ack()
	})
	require.Equal(r.t, manyRows, len(numbers))
	r.requireNothingLeft(c)
}

func (r *rig) requireNothingLeft(c *mq.Consumer) {
	r.t.Helper()
	time.Sleep(2 * time.Hour)
	require.Nil(r.t, r.poll(c))
	stats := r.stats()
	require.Equal(r.t, []mq.GroupStats{{Group: "g", Topic: "t", Consumers: 1}}, r.work())
	require.Zero(r.t, stats.Damaged)
	if r.opts.Retention < 0 {
		require.Zero(r.t, r.countsOf("t").Messages)
	}
}

// retirement is a call that ends what a group has begun.
type retirement struct {
	call func(context.Context, *rig) error
	// redelivers says whether a group that joins afterwards gets the messages again.
	redelivers bool
}

var retirements = map[string]retirement{
	"Seek back":    {func(ctx context.Context, r *rig) error { return r.Seek(ctx, "g", "t", mq.Earliest) }, true},
	"Seek forward": {func(ctx context.Context, r *rig) error { return r.Seek(ctx, "g", "t", mq.Latest) }, false},
	"DeleteTopic":  {func(ctx context.Context, r *rig) error { return r.DeleteTopic(ctx, "t") }, false},
	"DeleteGroup":  {func(ctx context.Context, r *rig) error { return r.DeleteGroup(ctx, "g") }, false},
}

// rejoin checks what the group gets after a retirement.
func (how retirement) rejoin(r *rig, ordered bool) {
	r.t.Helper()
	c := r.worker(mq.ConsumerOptions{Ordered: ordered, Start: mq.Latest})
	if how.redelivers {
		r.requireDeliveredAfresh(c)
	} else {
		r.requireNothingLeft(c)
	}
}

// withEachRetirement uses a negative Retention, under which only its row keeps an unfinished message.
func withEachRetirement(t *testing.T, orders []bool, test func(t *testing.T, r *rig, how retirement, ordered bool)) {
	for name, how := range retirements {
		for _, ordered := range orders {
			t.Run(fmt.Sprintf("%s, Ordered %t", name, ordered), func(t *testing.T) {
				inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
					require.NoError(t, r.leaveUnfinished(ordered).Close())
					test(t, r, how, ordered)
				})
			})
		}
	}
}

// failLaterCommits lets the writer finish what is due, and then counts commits from 1 and fails some.
func (r *rig) failLaterCommits(err error, fails func(n int32) bool) *atomic.Int32 {
	var armed atomic.Bool
	commits := new(atomic.Int32)
	require.NoError(r.t, wrapCommits(r.Broker, func(commit func() error) error {
		if armed.Load() && fails(commits.Add(1)) {
			return err
		}
		return commit()
	}))
	synctest.Wait()
	armed.Store(true)
	return commits
}

func TestManyUnfinishedMessagesAreRetiredThroughAFullDisk(t *testing.T) {
	skipIfShort(t)
	withEachRetirement(t, []bool{false, true}, func(t *testing.T, r *rig, how retirement, ordered bool) {
		commits := r.failLaterCommits(syscall.ENOSPC, func(n int32) bool { return n == 2 || n == 4 })
		require.NoError(t, how.call(t.Context(), r))
		time.Sleep(5 * time.Second)
		require.Greater(t, commits.Load(), int32(4))
		how.rejoin(r, ordered)
	})
}

func TestARetirementIsFinishedByTheNextOpen(t *testing.T) {
	skipIfShort(t)
	withEachRetirement(t, []bool{false, true}, func(t *testing.T, r *rig, how retirement, ordered bool) {
		r.failLaterCommits(syscall.EIO, func(n int32) bool { return n > 1 })
		require.NoError(t, how.call(t.Context(), r))
		require.ErrorIs(t, r.Close(), mq.ErrFailed)

		reader, err := mq.Open(r.path, mq.Options{ReadOnly: true})
		require.NoError(t, err)
		assert.NoError(t, reader.Verify(t.Context()))
		require.NoError(t, reader.Close())
		r.open()
		r.reopen()
		how.rejoin(r, ordered)
	})
}

func TestARetirementOvertakesASeekThatIsUnderWay(t *testing.T) {
	withEachRetirement(t, []bool{false, true}, func(t *testing.T, r *rig, how retirement, ordered bool) {
		resume := r.stallWriter()
		var calls sync.WaitGroup
		for _, how := range []retirement{retirements["Seek back"], how} {
			calls.Go(func() { assert.NoError(t, how.call(t.Context(), r)) })
			synctest.Wait()
		}
		resume()
		calls.Wait()
		how.rejoin(r, ordered)
	})
}

func TestALiveConsumerFollowsASeekOverManyUnfinishedMessages(t *testing.T) {
	for _, retention := range []time.Duration{-1, 0} {
		for _, ordered := range []bool{false, true} {
			inBubble(t, mq.Options{Retention: retention}, func(t *testing.T, r *rig) {
				c := r.leaveUnfinished(ordered)
				waiting := startReceive(t.Context(), c)
				require.False(t, waiting.returned())
				require.NoError(t, r.Seek(t.Context(), "g", "t", mq.Earliest))
				require.True(t, waiting.returned())
				require.NoError(t, waiting.Release())
				r.requireDeliveredAfresh(c)
			})
		}
	}
}

func TestMessagesMayAgeWhileASeekIsUnderWay(t *testing.T) {
	for _, ordered := range []bool{false, true} {
		inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
			c, resume := r.leaveUnfinished(ordered), r.stallWriter()
			var calls sync.WaitGroup
			calls.Go(func() { assert.NoError(t, r.Seek(t.Context(), "g", "t", mq.Earliest)) })
			synctest.Wait()
			calls.Go(func() { assert.NoError(t, r.CreateTopic(t.Context(), "t", mq.TopicOptions{MaxAge: time.Millisecond})) })
			synctest.Wait()
			resume()
			calls.Wait()
			time.Sleep(time.Second)
			require.Nil(t, r.poll(c))
			require.Zero(t, r.countsOf("t").Messages)
			require.EqualValues(t, manyRows, r.stats().Groups[0].Dropped)
		})
	}
}
