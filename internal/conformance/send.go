package conformance

import (
	"bytes"
	"context"
	"errors"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

var sendTests = []test{
	{name: "AMessageArrivesAsSent", run: roundTrip},
	{name: "EveryModeOfSendingKeepsItsOrder", run: modes},
	{name: "BadMessagesAreRefused", run: badMessages},
	{name: "ADelayIsNeverEarly", run: delays, needs: []string{"Message.Delay", "Message.DeliverAt"}},
	{name: "AnExpiredMessageIsNotDelivered", run: expiry, needs: []string{"Message.ExpireAt"}},
	{name: "KeysMakeDuplicates", run: duplicates, needs: []string{"Message.DedupKey", "Message.UniqueKey"}},
	{name: "EachTickIsSentOnce", run: periodic, needs: []string{"SendEvery"}},
	{name: "CloseStoresWhatWasAccepted", run: closeStores},
}

func roundTrip(r *rig) {
	var after mq.SendResult
	p, err := r.conn.NewProducer(mq.ProducerOptions{Hooks: []mq.SendHook{{
		Before: func(ctx context.Context, m *mq.Message) (context.Context, error) {
			m.Properties["hook"] = "yes"
			return ctx, nil
		},
		After: func(_ context.Context, _ mq.Message, result mq.SendResult, _ error) { after = result },
	}}})
	require.NoError(r, err)
	c := r.consumer(mq.ConsumerOptions{})
	for _, body := range [][]byte{{0, 0xFF, '\n'}, bytes.Repeat([]byte("compressed "), 50_000)} {
		m := mq.Message{Topic: r.topic, Body: body, Tag: "tag", Keys: []string{"a", "b"}, Flag: 7, OrderKey: "ö", Properties: map[string]string{"p": "<é>"}}
		result, err := p.Send(r.ctx, m)
		require.NoError(r, err)
		assert.Equal(r, result, after)
		d := r.receive(c)
		m.Properties["hook"] = "yes"
		assert.Equal(r, m, d.Message)
		assert.Equal(r, result.ID, d.ID)
		assert.Equal(r, 1, d.Attempt)
		require.NoError(r, d.Ack())
		assert.ErrorIs(r, d.Ack(), mq.ErrStale)
	}
}

func modes(r *rig) {
	const async = 200
	var want []string
	numbered := func() mq.Message {
		want = append(want, strconv.Itoa(len(want)))
		return r.keyed(want[len(want)-1])
	}
	ids := map[string]bool{r.send(numbered()).ID: true}
	results, err := r.producer.SendBatch(r.ctx, []mq.Message{numbered(), numbered()})
	require.NoError(r, err)
	ids[results[0].ID], ids[results[1].ID] = true, true
	called := make(chan int, async)
	for i := range async {
		require.NoError(r, r.producer.SendOneway(r.ctx, numbered()))
		require.NoError(r, r.producer.SendAsync(r.ctx, numbered(), func(result mq.SendResult, err error) {
			assert.NoError(r, err)
			ids[result.ID] = true
			called <- i
		}))
	}
	for i := range async {
		require.Equal(r, i, next(r, called))
	}
	assert.Len(r, ids, 3+async)
	assert.Equal(r, want, r.bodies(r.consumer(mq.ConsumerOptions{Ordered: true}), len(want)))
}

func badMessages(r *rig) {
	_, err := r.producer.Send(r.ctx, mq.Message{Topic: r.topic})
	assert.ErrorIs(r, err, mq.ErrInvalid)
	_, err = r.producer.Send(r.ctx, r.message(strings.Repeat("x", 4<<20+1)))
	assert.ErrorIs(r, err, mq.ErrTooLarge)
	if !r.lacks("Message.Queue") {
		m, missing := r.message("x"), int32(1000)
		m.Queue = &missing
		_, err = r.producer.Send(r.ctx, m)
		assert.ErrorIs(r, err, mq.ErrInvalid)
	}
	cancelled, cancel := context.WithCancel(r.ctx)
	cancel()
	_, err = r.producer.Send(cancelled, r.keyed("cancelled"))
	assert.ErrorIs(r, err, context.Canceled)
	r.send(r.keyed("good"))
	assert.Equal(r, []string{"good"}, r.bodies(r.consumer(mq.ConsumerOptions{Ordered: true}), 1))
}

func delays(r *rig) {
	const wait = 400 * time.Millisecond
	c := r.consumer(mq.ConsumerOptions{})
	delayed, dated, due := r.message("Delay"), r.message("DeliverAt"), time.Now().Add(wait)
	delayed.Delay, dated.DeliverAt = wait, due
	ids := []string{r.send(delayed).ID, r.send(dated).ID}
	for range ids {
		d := r.receive(c)
		assert.False(r, time.Now().Before(due), "%s came early", d.Body)
		assert.Contains(r, ids, d.ID)
		assert.Equal(r, 1, d.Attempt)
		require.NoError(r, d.Ack())
	}
}

func expiry(r *rig) {
	m := r.keyed("expired")
	m.ExpireAt = time.Now().Add(-time.Minute)
	r.send(m)
	r.send(r.keyed("fresh"))
	assert.Equal(r, []string{"fresh"}, r.bodies(r.consumer(mq.ConsumerOptions{Ordered: true}), 1))
}

func duplicates(r *rig) {
	c := r.consumer(mq.ConsumerOptions{})
	deduped, unique := r.message("DedupKey"), r.message("UniqueKey")
	deduped.DedupKey, unique.UniqueKey = "k", "k"
	for _, m := range []mq.Message{deduped, unique} {
		first := r.send(m)
		assert.False(r, first.Duplicate)
		first.Duplicate = true
		assert.Equal(r, first, r.send(m))
	}
	r.send(r.message("last"))
	assert.Equal(r, []string{"DedupKey", "UniqueKey", "last"}, r.bodies(c, 3))
}

func periodic(r *rig) {
	const interval = 20 * time.Millisecond
	ctx, stop := context.WithCancel(r.ctx)
	defer stop()
	ended := make(chan error, 2)
	for range cap(ended) {
		go func() {
			ended <- r.producer.SendEvery(ctx, mq.Periodic{Name: r.topic, Schedule: mq.Every(interval), CatchUp: true, Message: func(tick time.Time) mq.Message {
				return r.message(strconv.FormatInt(tick.UnixMilli()/interval.Milliseconds(), 10))
			}})
		}()
	}
	ticks := r.bodies(r.consumer(mq.ConsumerOptions{}), 8)
	stop()
	require.NoError(r, errors.Join(next(r, ended), next(r, ended)))
	first, err := strconv.ParseInt(ticks[0], 10, 64)
	require.NoError(r, err)
	for i, tick := range ticks {
		assert.Equal(r, strconv.FormatInt(first+int64(i), 10), tick)
	}
}

func closeStores(r *rig) {
	var want []string
	for i := range 300 {
		want = append(want, strconv.Itoa(i))
		require.NoError(r, r.producer.SendOneway(r.ctx, r.message(want[i])))
	}
	require.NoError(r, r.conn.Close())
	require.NoError(r, r.conn.Close())
	_, err := r.producer.Send(r.ctx, r.message("late"))
	assert.ErrorIs(r, err, mq.ErrClosed)
	_, err = r.conn.NewProducer(mq.ProducerOptions{})
	assert.ErrorIs(r, err, mq.ErrClosed)
	_, err = r.conn.NewConsumer(r.named(mq.ConsumerOptions{}))
	assert.ErrorIs(r, err, mq.ErrClosed)
	r.connect()
	assert.ElementsMatch(r, want, r.bodies(r.consumer(mq.ConsumerOptions{}), len(want)))
}

func refusals(r *rig) {
	for _, feature := range r.Lacks {
		err := r.try(feature)
		assert.ErrorIs(r, err, errors.ErrUnsupported, feature)
		assert.ErrorContains(r, err, feature[strings.IndexByte(feature, '.')+1:])
	}
}

// try uses a feature that Subject.Lacks names.
func (r *rig) try(feature string) (err error) {
	owner, field, _ := strings.Cut(feature, ".")
	switch owner {
	case "Message":
		_, err = r.producer.Send(r.ctx, withField(r.message("x"), field))
	case "ProducerOptions":
		_, err = r.conn.NewProducer(withField(mq.ProducerOptions{Group: r.group}, field))
	case "ConsumerOptions":
		_, err = r.conn.NewConsumer(withField(r.named(mq.ConsumerOptions{}), field))
	case "SendEvery":
		err = r.producer.SendEvery(r.ctx, mq.Periodic{Name: "n", Schedule: mq.Every(time.Hour), Message: func(time.Time) mq.Message { return r.message("x") }})
	case "SendInTransaction":
		p, newErr := r.conn.NewProducer(mq.ProducerOptions{Group: r.group})
		require.NoError(r, newErr)
		_, err = p.SendInTransaction(r.ctx, r.message("x"), func(context.Context, mq.Record) (bool, error) { return true, nil })
	case "Save":
		r.send(r.message("x"))
		err = r.receive(r.consumer(mq.ConsumerOptions{})).Save(r.ctx, []byte("x"))
	default:
		require.FailNow(r, "Lacks has an unknown feature", feature)
	}
	return err
}

// withField gives a struct's field some value that is not zero.
func withField[T any](value T, name string) T {
	switch f := reflect.ValueOf(&value).Elem().FieldByName(name); {
	case f.CanInt():
		f.SetInt(1)
	case f.CanFloat():
		f.SetFloat(1)
	case f.Kind() == reflect.Bool:
		f.SetBool(true)
	case f.Kind() == reflect.String:
		f.SetString("x")
	case f.Kind() == reflect.Slice:
		f.Set(reflect.MakeSlice(f.Type(), 1, 1))
	case f.Kind() == reflect.Pointer:
		f.Set(reflect.New(f.Type().Elem()))
	case f.Kind() == reflect.Func:
		f.Set(reflect.MakeFunc(f.Type(), nil))
	case f.Type() == reflect.TypeFor[mq.Position]():
		f.Set(reflect.ValueOf(mq.Latest))
	default:
		f.Set(reflect.ValueOf(time.Now().Add(time.Hour)))
	}
	return value
}
