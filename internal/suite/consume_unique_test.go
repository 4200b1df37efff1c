package suite_test

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func edit(body string) mq.Message {
	return mq.Message{Topic: "t", Body: []byte(body), UniqueKey: "page"}
}

func TestARepeatSentWhileTheJobRunsFollowsIt(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{})
		r.send(edit("first"))
		running := r.expect(c, "first", 1)
		second := r.send(edit("second"))
		require.False(t, second.Duplicate)
		require.Nil(t, r.poll(c))
		assert.Equal(t, mq.PendingBehindKey, collect(t, r.Pending(t.Context(), "g"))[1].State)
		third := r.send(edit("third"))
		require.True(t, third.Duplicate)
		require.Equal(t, second.ID, third.ID)

		require.NoError(t, running.Nack(nil))
		r.reopen()
		c = r.worker(mq.ConsumerOptions{})
		require.Nil(t, r.poll(c), "the key stays with the retry")
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"first", "second"}, r.ackReady(c))
	})
}

func TestOtherGroupsAndAUniqueKey(t *testing.T) {
	for name, c := range map[string]struct {
		other     mq.ConsumerOptions
		otherRuns bool // it reads what it can, and the worker does not
		duplicate bool
	}{
		"an idle group, when the worker has acked":        {},
		"a group that has acked, when the worker has not": {otherRuns: true},
		"a group that has filtered it out":                {other: mq.ConsumerOptions{Tags: []string{"video"}}, otherRuns: true, duplicate: true},
		"a group that will filter it out":                 {other: mq.ConsumerOptions{Where: "TAGS = 'video'"}},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				c.other.Group = "other"
				reader, other := r.worker(mq.ConsumerOptions{}), r.worker(c.other)
				r.send(edit("first"))
				if c.otherRuns {
					reader = other
				}
				r.ackReady(reader)
				r.reopen()
				assert.Equal(t, c.duplicate, r.send(edit("second")).Duplicate)
			})
		})
	}
}

func TestAMessageThatNoGroupWantsHoldsNoUniqueKey(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{Tags: []string{"wanted"}})
		wanted := edit("wanted")
		wanted.Tag = "wanted"
		_, err := r.p.SendBatch(t.Context(), []mq.Message{edit("unwanted"), wanted, wanted})
		require.NoError(t, err)
		assert.Equal(t, []string{"wanted"}, r.ackReady(c))
	})
}

func TestAReaderWhoseAnswersAreUnseenFreesAUniqueKey(t *testing.T) {
	for name, read := range map[string]func(*rig, mq.SendResult){
		"broadcast": func(r *rig, _ mq.SendResult) {
			r.expect(r.consumer(mq.ConsumerOptions{Topic: "t", Broadcast: true}), "first", 1)
		},
		"offsets": func(r *rig, sent mq.SendResult) {
			require.NoError(r.t, r.Log().Commit("remote", "t", sent.QueueID, 0))
			require.True(r.t, r.send(edit("unread")).Duplicate)
			require.NoError(r.t, errorOnly(r.Log().Read("t", sent.QueueID, 0, 1)))
		},
		"offsets, across a restart": func(r *rig, sent mq.SendResult) {
			require.NoError(r.t, r.Log().Commit("remote", "t", sent.QueueID, 0))
			require.NoError(r.t, errorOnly(r.Log().Read("t", sent.QueueID, 0, 1)))
			r.reopen()
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				read(r, r.send(edit("first")))
				assert.False(t, r.send(edit("second")).Duplicate)
			})
		})
	}
}

func TestRedrivenLettersOfOneUniqueKeyRunOneAtATime(t *testing.T) {
	for _, ordered := range []bool{false, true} {
		inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
			c := r.worker(mq.ConsumerOptions{Ordered: ordered})
			for i := range 4 {
				m := edit("x")
				m.OrderKey = fmt.Sprint(i)
				require.False(t, r.send(m).Duplicate)
				if i < 3 {
					require.NoError(t, r.expect(c, "x", 1).Nack(mq.Permanent(errors.New("no"))))
				}
			}
			require.NoError(t, errorOnly(r.Redrive(t.Context(), "g", nil)))
			for range 4 {
				d := r.expect(c, "x", 1)
				require.Nil(t, r.poll(c))
				require.NoError(t, d.Ack())
			}
		})
	}
}

func TestAMessageWithTwoKeysWaitsForBoth(t *testing.T) {
	for _, firstDone := range []int{0, 1} {
		inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
			opts := mq.ConsumerOptions{Ordered: true}
			c := r.worker(opts)
			r.send(mq.Message{Topic: "t", Body: []byte("order"), OrderKey: "k"})
			r.send(edit("unique"))
			running := []*mq.Delivery{r.expect(c, "order", 1), r.expect(c, "unique", 1)}
			both := edit("both")
			both.OrderKey = "k"
			r.send(both)
			r.send(mq.Message{Topic: "t", Body: []byte("last"), OrderKey: "k"})
			require.Nil(t, r.poll(c))
			require.NoError(t, running[firstDone].Ack())
			require.Nil(t, r.poll(c))
			r.reopen()
			assert.Equal(t, []string{string(running[1-firstDone].Body), "both", "last"}, r.ackReady(r.worker(opts)))
		})
	}
}

func TestAJobSeesTheUpdateWhoseRepeatItStandsFor(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{})
		r.send(edit("first"))
		synced := make(chan struct{})
		require.NoError(t, wrapCommits(r.Broker, func(commit func() error) error {
			select {
			case <-synced:
			case <-time.After(time.Millisecond):
			}
			return commit()
		}))
		updated := make(chan error, 1)
		go func() {
			updated <- r.Update(t.Context(), func(tx *mq.Tx) error {
				return errors.Join(tx.Put("page", []byte("edited")), r.p.SendTx(tx, edit("second")))
			})
		}()
		synctest.Wait()
		r.receive(c)
		assert.Equal(t, []string{"page=edited"}, r.storedPairs(t))
		close(synced)
		require.NoError(t, <-updated)
	})
}
