//go:build unix && cgo

package outbox_test

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqjob"
	"github.com/mq/mq/mqsql"
	"github.com/mq/mq/mqtest"
)

func TestOnlyWhatIsCommittedEntersTheStore(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		b, seen := mqtest.New(t), make(chan mq.Message, 2)
		r.db.SetMaxOpenConns(1)
		r.relay(b, mq.SendHook{After: func(_ context.Context, m mq.Message, _ mq.SendResult, _ error) { seen <- m }})
		require.NoError(t, r.begin(text("rolled back")).Rollback())
		m := mq.Message{
			Topic: "t", Body: []byte("\x00\xff'"), Tag: "\xfe", Keys: []string{"b", "a"}, Properties: map[string]string{"é": "\x00&="}, Flag: -1,
			OrderKey: "o", DedupKey: "d", UniqueKey: "u", Queue: new(int32), DeliverAt: time.Unix(1, 2), ExpireAt: time.Unix(1<<38, 3),
		}
		tx := r.begin(m)
		require.NoError(t, b.Update(t.Context(), func(*mq.Tx) error { return nil }), "the relay waits for the database outside an Update")
		require.NoError(t, tx.Commit())
		assert.Equal(t, m, <-seen)
		r.drain(0)
		assert.Equal(t, []string{string(m.Body)}, bodiesIn(t, b))
	})
}

func TestARowThatCommitsLateIsNotMissed(t *testing.T) {
	r, b := newRig(t, "postgres"), mqtest.New(t)
	r.relay(b)
	slow := r.begin(text("late"))
	r.commit(text("early"))
	r.drain(0)
	require.NoError(t, slow.Commit())
	r.drain(0)
	assert.Equal(t, []string{"early", "late"}, bodiesIn(t, b))
}

func TestCommitWakesTheRelayAndOtherCommitsWaitForThePoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, b := newRig(t, "sqlite3").with(mqsql.Options{}), mqtest.New(t)
		r.relay(b)
		synctest.Wait()
		r.commit(text("woken"))
		synctest.Wait()
		require.NoError(t, r.begin(text("polled")).Commit())
		synctest.Wait()
		assert.Equal(t, []string{"woken"}, bodiesIn(t, b))
		time.Sleep(time.Second)
		synctest.Wait()
		assert.Equal(t, []string{"woken", "polled"}, bodiesIn(t, b))
	})
}

func TestADelayCountsFromTheEnqueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, b, start := newRig(t, "sqlite3"), mqtest.New(t), time.Now()
		overdue, waiting, expired := text("overdue"), text("waiting"), text("expired")
		overdue.Delay, waiting.Delay = time.Minute, 3*time.Hour
		expired.Delay, expired.ExpireAt = time.Minute, start.Add(time.Hour)
		r.commit(overdue, waiting, expired)
		time.Sleep(2 * time.Hour)
		r.relay(b)
		synctest.Wait()
		assert.Empty(t, r.rows())
		assert.Equal(t, []string{"overdue"}, bodiesIn(t, b))
		assert.Equal(t, 3*time.Hour, mqtest.Waiting(t, b, "t")[0].DeliverAt.Sub(start))
	})
}

func TestRowsReplaceOneAnotherInOneBatch(t *testing.T) {
	r, b := newRig(t, "sqlite3"), mqtest.New(t)
	index := mqjob.Kind[int, mqjob.None]{Name: "index", Topic: "t"}
	for edit := range 3 {
		r.commit(must(index.Message(edit, mq.Message{UniqueKey: "doc", Replace: true, Delay: time.Hour})))
	}
	r.relay(b)
	r.drain(0)
	assert.Equal(t, []int{2}, mqtest.Jobs(t, b, index))
}

func TestEnqueueRefusesWhatNoStoreWouldTake(t *testing.T) {
	r, body := newRig(t, "sqlite3"), []byte("b")
	tx := r.begin()
	for _, m := range []mq.Message{{Topic: "t"}, {Body: body}, {Topic: "user.created", Body: body}, {Topic: "%DLQ%g", Body: body}} {
		assert.ErrorIs(t, r.Enqueue(t.Context(), tx, m), mq.ErrInvalid, "%+v", m)
	}
	for _, m := range []mq.Message{
		{Delay: -1}, {Delay: 1, DeliverAt: time.Now()}, {Delay: time.Hour, ExpireAt: time.Now().Add(time.Minute)}, {Replace: true},
		{Keys: []string{"a b"}}, {Tag: " "}, {OrderKey: "\x01"}, {Properties: map[string]string{"empty": ""}}, {Properties: map[string]string{"TAGS": "a"}},
	} {
		m.Topic, m.Body = "t", body
		assert.ErrorIs(t, r.Enqueue(t.Context(), tx, m), mq.ErrInvalid, "%+v", m)
	}
	long := strings.Repeat("x", 20_000)
	assert.ErrorIs(t, r.Enqueue(t.Context(), tx, mq.Message{Topic: "t", Body: body, Tag: long, OrderKey: long}), mq.ErrTooLarge)
	require.NoError(t, r.Commit(tx))
	assert.Empty(t, r.rows())
}

func TestARefusedRowStaysAndBlocksNoOthers(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		b, ctx := mqtest.New(t, mq.Options{MaxMessageSize: 200}), t.Context() // A receipt, too, must fit that.
		good, want := numbered("", 40)
		ninth, unwanted := text("ninth queue"), text("unwanted")
		ninth.Queue = new(int32)
		*ninth.Queue = 8 // Only the commit finds this out.
		bad := []mq.Message{ninth, unwanted, text(strings.Repeat("x", 201))}
		r.commit(slices.Concat(good[:20], bad, good[20:])...)
		r.relay(b, mq.SendHook{Before: func(ctx context.Context, m *mq.Message) (context.Context, error) {
			if string(m.Body) == "unwanted" {
				return ctx, errors.New("a text with \x00 and \xff")
			}
			return ctx, nil
		}})
		r.drain(3)
		assert.Equal(t, want, bodiesIn(t, b))
		rows := r.rows()
		for i, cause := range []string{"queue", "a text with ? and ?", "the limit is 200"} {
			assert.Equal(t, bad[i], rows[i].Message)
			assert.Contains(t, rows[i].Refusal, cause)
			assert.Contains(t, <-r.warnings, "was refused")
		}

		require.NoError(t, b.CreateTopic(ctx, "t", mq.TopicOptions{Queues: 9}))
		require.NoError(t, r.Retry(ctx, rows[0].ID))
		require.NoError(t, r.Discard(ctx, rows[1].ID))
		r.drain(1)
		assert.Equal(t, append(want, "ninth queue"), bodiesIn(t, b))
		assert.ErrorIs(t, r.Retry(ctx, rows[0].ID), mq.ErrNotFound)
		assert.ErrorIs(t, r.Discard(ctx, "\x00'"), mq.ErrNotFound)
	})
}

func TestARefusalThatMayPassIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, b := newRig(t, "sqlite3").with(mqsql.Options{}), mqtest.New(t)
		mend := mqtest.FailSends(t, b, func(mq.Record) error { return errors.New("not now") })
		r.commit(text("first"))
		r.relay(b)
		synctest.Wait()
		assert.Equal(t, "not now", r.rows()[0].Refusal)
		mend()
		r.commit(text("second"))
		time.Sleep(62 * time.Second)
		assert.Equal(t, []string{"second", "first"}, bodiesIn(t, b))
	})
}

// Close refuses sends a moment before Broker.Err says so.
func TestAClosingBrokerRefusesNoRow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, b := newRig(t, "sqlite3").with(mqsql.Options{}), mqtest.New(t)
		mend := mqtest.FailSends(t, b, func(mq.Record) error { return mq.ErrClosed })
		r.commit(text("first"))
		stop := r.relay(b)
		synctest.Wait()
		stop()
		mend()
		r.commit(text("second"))
		r.relay(b)
		synctest.Wait()
		assert.Equal(t, []string{"first", "second"}, bodiesIn(t, b))
	})
}

func TestCommitWakesARelayThatHasFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, b := newRig(t, "sqlite3").with(mqsql.Options{Poll: time.Hour}), mqtest.New(t)
		mend := r.failDeletes()
		r.commit(text("first"))
		r.relay(b)
		synctest.Wait()
		require.Contains(t, <-r.warnings, "no deleting")
		mend()
		r.commit(text("second"))
		synctest.Wait()
		assert.Equal(t, []string{"first", "second"}, bodiesIn(t, b))
	})
}

func TestARowThatCanNeverFitTheStoreBlocksNoOthers(t *testing.T) {
	for _, size := range []int{700_000, 900_000, 2_000_000} {
		synctest.Test(t, func(t *testing.T) {
			r, b := newRig(t, "sqlite3").with(mqsql.Options{}), mqtest.New(t, mq.Options{MaxBytes: 1 << 20})
			huge := mq.Message{Topic: "huge", Body: make([]byte, size)}
			_, _ = rand.Read(huge.Body)
			r.commit(huge, text("small"))
			r.relay(b)
			synctest.Wait()
			assert.Equal(t, []string{"small"}, bodiesIn(t, b), size)
		})
	}
}

func TestAFullStoreIsWaitedFor(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		b := mqtest.New(t, mq.Options{MaxBytes: 1 << 20})
		c, err := b.NewConsumer(mq.ConsumerOptions{Group: "g", Topic: "t"})
		require.NoError(t, err)
		ms := make([]mq.Message, 40)
		for i := range ms {
			ms[i] = mq.Message{Topic: "t", Body: make([]byte, 50_000), Flag: int32(i)}
			_, _ = rand.Read(ms[i].Body)
		}
		r.commit(ms...)
		r.relay(b)
		assert.Contains(t, <-r.warnings, "mq: full")
		assert.NotEmpty(t, bodiesIn(t, b), "what fits has been sent")
		for i := range ms {
			d, err := c.Receive(t.Context())
			require.NoError(t, err)
			require.EqualValues(t, i, d.Flag)
			require.NoError(t, d.Ack())
		}
		r.drain(0)
	})
}

// failDeletes has the database refuse to delete the outbox's rows.
func (r *rig) failDeletes() (mend func()) {
	if r.driver == "sqlite3" {
		r.exec(`CREATE TRIGGER stop BEFORE DELETE ON mq_outbox BEGIN SELECT RAISE(ABORT, 'no deleting'); END`)
		return func() { r.exec(`DROP TRIGGER stop`) }
	}
	r.exec(`CREATE FUNCTION stop() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no deleting'; END $$`)
	r.exec(`CREATE TRIGGER stop BEFORE DELETE ON mq_outbox EXECUTE FUNCTION stop()`)
	return func() { r.exec(`DROP TRIGGER stop ON mq_outbox`) }
}

// sendWithoutDeleting leaves a row that has entered a store, and no relay.
func (r *rig) sendWithoutDeleting(b *mq.Broker, body string) {
	defer r.failDeletes()()
	r.commit(text(body))
	defer r.relay(b)()
	require.Contains(r.t, <-r.warnings, "no deleting")
}

func TestARowWhoseDeleteFailedIsNotSentAgainAMonthLater(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		b := mqtest.New(t)
		r.sendWithoutDeleting(b, "once")

		other := newRig(t, r.driver) // Its table has the same name, and its rows the same numbers.
		other.relay(b)
		other.commit(text("other"))
		other.drain(0)
		mqtest.Advance(t, b, 30*24*time.Hour)
		require.NoError(t, b.Compact(t.Context()))

		r.relay(b)
		r.drain(0)
		assert.Equal(t, []string{"once", "other"}, bodiesIn(t, b))
	})
}

func TestARowWithTheNumberAndBodyOfAnEarlierOneIsSent(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		b := mqtest.New(t)
		for range 3 {
			r.commit(text("same"))
			stop := r.relay(b)
			r.drain(0)
			stop()
			r.exec("DROP TABLE mq_outbox")
			require.NoError(t, r.Create(t.Context()))
		}
		assert.Len(t, bodiesIn(t, b), 3)
		assert.Equal(t, 1, keysIn(t, b))
	})
}

func TestSeveralRelaysSendEachRowOnceAndInOrder(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		b := mqtest.New(t)
		for range 3 {
			r.relay(b)
		}
		ms, want := numbered("", 600)
		for some := range slices.Chunk(ms, 10) {
			r.commit(some...)
		}
		r.drain(0)
		assert.Equal(t, want, bodiesIn(t, b))
		assert.Equal(t, 1, keysIn(t, b))
	})
}

func TestARowEntersOnlyOneOfSeveralStores(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		first, second := mqtest.New(t), mqtest.New(t)
		r.sendWithoutDeleting(first, "claimed")
		r.relay(second)
		assert.Contains(t, <-r.warnings, "another store has claimed rows")
		r.commit(text("free"))
		mqtest.WaitSent(t, second, "t", 1, patience)
		assert.True(t, r.rows()[0].Claimed)

		r.relay(first)
		ms, want := numbered("", 300)
		for some := range slices.Chunk(ms, 10) {
			r.commit(some...)
		}
		r.drain(0)
		assert.ElementsMatch(t, append(want, "claimed", "free"), append(bodiesIn(t, first), bodiesIn(t, second)...))
	})
}

func TestRetryFreesTheRowsOfAStoreThatIsGone(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.sendWithoutDeleting(mqtest.New(t), "claimed")
		b := mqtest.New(t)
		r.relay(b)
		require.NoError(t, r.Retry(t.Context(), r.rows()[0].ID))
		r.drain(0)
		assert.Equal(t, []string{"claimed"}, bodiesIn(t, b))
	})
}

func TestTablesAreCreatedByManyAtOnceUnderAnyName(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		schema := "main"
		if r.driver == "postgres" {
			require.NoError(t, r.db.QueryRow("SELECT current_schema()").Scan(&schema))
		}
		for _, table := range []string{"order", schema + "." + strings.Repeat("9", 60)} {
			r, b := r.with(mqsql.Options{Table: table}), mqtest.New(t)
			var all sync.WaitGroup
			for range 4 {
				all.Go(func() { assert.NoError(t, r.Create(t.Context())) })
			}
			all.Wait()
			r.commit(text(table))
			stop := r.relay(b)
			mqtest.WaitSent(t, b, "t", 1, patience)
			stop()
		}
	})
}

func TestRelayEndsWithItsBroker(t *testing.T) {
	r, b := newRig(t, "sqlite3"), mqtest.New(t)
	ended := make(chan error)
	go func() { ended <- r.Relay(t.Context(), b, mq.ProducerOptions{Namespace: "ns"}) }()
	r.commit(text("a"))
	mqtest.WaitSent(t, b, "ns%t", 1, patience)
	require.NoError(t, b.Close())
	assert.ErrorIs(t, <-ended, mq.ErrClosed)
}
