package suite_test

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/engine/store/storetest"
	"github.com/mq/mq/internal/remote"
)

// The second specimen of format version 3 has the state that the first lacks: a gap in an index, keys
// that take turns, the remains of a filtered topic, the note of a late ack, and a sender in another process.

var (
	sharesConsumer = mq.ConsumerOptions{Group: "hooks", Topic: "hooks", KeyConcurrency: 1, Backoff: []time.Duration{time.Hour}}
	sharesSender   = remote.Digest{1, 2}
)

const sharesExpired = 2000

func buildSharesSpecimen(t *testing.T) *rig {
	r, ctx := newRig(t, mq.Options{MaxBytes: 1 << 20, Retention: -1, UnsafeNoSync: true}), t.Context()
	require.NoError(t, r.consumer(mq.ConsumerOptions{Group: "away", Topic: "readings"}).Close())
	r.sendText("readings", "first")
	reading := mq.Message{Topic: "readings", Body: []byte("21.5"), ExpireAt: time.Now().Add(time.Second)}
	require.NoError(t, errorOnly(r.p.SendBatch(ctx, slices.Repeat([]mq.Message{reading}, sharesExpired))))
	r.sendText("readings", "last")

	c := r.consumer(mq.ConsumerOptions{Group: "red", Topic: "paint", Tags: []string{"red"}})
	for _, tag := range []string{"red", "blue"} {
		r.send(mq.Message{Topic: "paint", Body: []byte(tag), Tag: tag, UniqueKey: tag})
	}
	require.NoError(t, r.receive(c).Nack(mq.RetryAfter(0, errors.New("wet"))))
	require.Equal(t, []string{"red"}, r.ackReady(c))
	time.Sleep(time.Minute)
	r.reopen()
	ballast := mq.Message{Topic: "ballast", Body: make([]byte, 800<<10)} // It needs all garbage swept.
	require.NoError(t, errors.Join(errorOnly(r.plainProducer().Send(ctx, ballast)), r.DeleteTopic(ctx, "ballast")))

	for _, name := range []string{"a1", "a2", "a3", "b1", "b2"} {
		r.send(mq.Message{Topic: "hooks", Body: []byte(name), OrderKey: name[:1]})
	}
	c = r.consumer(sharesConsumer)
	r.expect(c, "a1", 1)
	r.expect(c, "b1", 1)
	require.Nil(t, r.poll(c))
	require.NoError(t, errors.Join(c.Close(), r.Flush(ctx)))

	r.send(mq.Message{Topic: "exports", Body: []byte("x"), UniqueKey: "export"})
	require.NoError(t, errors.Join(remote.HostOf(r.Broker).AbortOnce(ctx, sharesSender, "exports", "export"), r.Flush(ctx)))
	synctest.Wait()
	return r
}

func requireShares(t *testing.T, data []byte) {
	synctest.Test(t, func(t *testing.T) {
		path := storeOf(t, data)
		b, err := openSpecimen(path)
		require.NoError(t, err)
		require.NoError(t, b.Close())
		assert.Subset(t, storetest.Kinds(t, path), []byte("NRXorv"))

		b, err = openSpecimen(storeOf(t, data))
		require.NoError(t, err)
		defer b.Close()
		r, ctx := &rig{Broker: b, t: t}, t.Context()
		require.NoError(t, b.Verify(ctx))
		assert.Equal(t, []string{"first", "last"}, r.bodies("readings"))
		assert.EqualValues(t, sharesExpired, r.countsOf("readings").Expired)
		assert.Equal(t, []string{"first", "last"}, r.ackReady(r.consumer(mq.ConsumerOptions{Group: "away", Topic: "readings"})))

		red, err := b.Status(ctx, "red", "paint", "red")
		assert.Equal(t, []any{nil, mq.StateAcked, 2, "wet"}, []any{err, red.State, red.Attempts, red.LastError})
		blue, err := b.Status(ctx, "red", "paint", "blue")
		assert.Equal(t, []any{nil, mq.StateFiltered, 0}, []any{err, blue.State, len(blue.Body)})

		assert.Equal(t, []string{"a1", "b1", "a2", "b2", "a3"}, r.ackReady(r.consumer(sharesConsumer)))
		assert.NoError(t, remote.HostOf(b).AbortOnce(ctx, sharesSender, "exports", "export"), "a repeat gets the first reply")
		assert.ErrorIs(t, b.Abort(ctx, "exports", "export"), mq.ErrNotFound)
	})
}

func TestTodaysSharesSpecimenOpensWhole(t *testing.T) {
	for _, data := range specimenFiles(t, "-shares", buildSharesSpecimen) {
		requireShares(t, data)
	}
}

func TestTheSharesSpecimenOfVersion3OpensWhole(t *testing.T) {
	for _, file := range []string{"format-v3-shares.db.gz", "format-v3-shares-closed.db.gz"} {
		requireShares(t, unpackSpecimen(t, file))
	}
}
