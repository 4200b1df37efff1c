package timers_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/timers"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

func cancel(name string) timers.Change { return timers.Change{Topic: "t", Name: name} }

func move(name string, to time.Duration) timers.Change {
	return timers.Change{Topic: "t", Name: name, Due: topics.DueAt(time.Now().Add(to))}
}

func (r *rig) apply(changes *timers.Changes) (err error) {
	r.Commit(func(b *commit.Batch) { err = changes.Apply(r.Log.In(b)) })
	return err
}

// add finds a change's message, as an Update does before its commit.
func (r *rig) add(changes *timers.Changes, c timers.Change) error {
	r.Commit(func(b *commit.Batch) { assert.NoError(r.t, c.Find(r.Log.In(b))) })
	return changes.Add(c)
}

// scheduled returns the bodies of the delays of the topic "t", each with the time until it is due.
func (r *rig) scheduled() (delays []string) {
	for delay, err := range timers.List(r.t.Context(), r.Log, r.Clock, "t", time.Time{}, -1) {
		require.NoError(r.t, err)
		delays = append(delays, string(delay.Record.Body())+" "+delay.Due.Sub(r.Clock.Now().Wall).String())
	}
	return delays
}

func TestADelayAnswersToItsNameAfterEachMove(t *testing.T) {
	for kind, properties := range map[string][]string{"offset id": nil, "id": {record.PropID, "name"}, "unique key": {record.PropUniqueKey, "name"}} {
		t.Run(kind, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				name := r.Send(at(time.Hour, "other"), at(time.Minute, "a", properties...))[1].ID()
				if properties != nil {
					name = "name"
				}
				require.NoError(t, r.apply(timers.One(move(name, 2*time.Hour))))
				require.NoError(t, r.apply(timers.One(move(name, time.Second))))
				assert.Equal(t, []string{"a 1s", "other 1h0m0s"}, r.scheduled())
				require.NoError(t, r.apply(timers.One(cancel(name))))
				require.ErrorIs(t, r.apply(timers.One(cancel(name))), errs.NotFound)
				r.pass(3 * time.Hour)
				assert.Equal(t, []string{"other"}, r.Bodies("t"))
			})
		})
	}
}

func TestADelayCannotBeMovedToItsExpiryOrChangedThroughAnotherTopic(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		id := r.Send(at(time.Minute, "a", record.PropExpireAt, millisIn(time.Hour)))[0].ID()
		r.Commit(func(b *commit.Batch) { r.Log.In(b).Ensure("other", 0) })
		assert.ErrorIs(t, r.apply(timers.One(move(id, time.Hour))), errs.Invalid)
		assert.ErrorIs(t, r.apply(timers.One(timers.Change{Topic: "other", Name: id})), errs.NotFound)
		assert.Equal(t, []string{"a 1m0s"}, r.scheduled())
	})
}

func TestChangesAreMadeAllOrNoneAndCanBeAppliedAgain(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Send(at(time.Second, "fires", record.PropID, "fires"), at(time.Hour, "a", record.PropID, "a"), at(time.Hour, "b", record.PropID, "b"))
		var late, good timers.Changes
		require.NoError(t, r.add(&late, cancel("a")))
		require.NoError(t, r.add(&late, cancel("fires")))
		r.pass(time.Second)
		require.ErrorIs(t, r.apply(&late), errs.NotFound)

		require.NoError(t, r.add(&good, move("a", time.Second)))
		require.NoError(t, r.add(&good, move("a", time.Minute)))
		require.NoError(t, r.add(&good, cancel("b")))
		require.ErrorIs(t, r.add(&good, move("b", time.Minute)), errs.NotFound)
		r.Lose(func(b *commit.Batch) { assert.NoError(t, good.Apply(r.Log.In(b))) })
		assert.Equal(t, []string{"a 59m59s", "b 59m59s"}, r.scheduled())
		require.NoError(t, r.apply(&good))
		assert.Equal(t, []string{"a 1m0s"}, r.scheduled())
	})
}

func TestAChangeFollowsTheMessageThatItHasFoundAndNotItsKey(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Send(at(time.Hour, "first", record.PropUniqueKey, "key"))
		var follows, misses timers.Changes
		require.NoError(t, r.add(&follows, cancel("key")))
		require.NoError(t, r.add(&misses, cancel("key")))
		require.NoError(t, r.apply(timers.One(move("key", time.Minute))))
		require.NoError(t, r.apply(&follows))
		r.Send(at(time.Hour, "second", record.PropUniqueKey, "key"))
		assert.ErrorIs(t, r.apply(&misses), errs.NotFound)
		assert.Equal(t, []string{"second 1h0m0s"}, r.scheduled())
	})
}

func TestListMergesBothClocksOverManyPages(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Clock.Step(-time.Hour)
		var drafts []topics.Draft
		var want []string
		for i := range 5 * topics.ListingPage {
			in, body := time.Duration(1+i/7)*time.Second, strconv.Itoa(i)
			draft := at(in-time.Hour, body)
			if i%3 == 0 {
				draft = r.after(in, body)
			}
			drafts, want = append(drafts, draft), append(want, body+" "+in.String())
		}
		r.Send(drafts...)
		assert.Equal(t, want, r.scheduled())
	})
}
