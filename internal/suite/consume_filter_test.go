package suite_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func TestFiltersPickByTagAndProperties(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		for _, m := range []mq.Message{
			{Body: []byte("tea"), Tag: "Aa", Properties: map[string]string{"price": "2.5", "region": "eu", "fresh": "true"}},
			{Body: []byte("jam"), Tag: "BB", Properties: map[string]string{"price": "10", "region": "us"}}, // Java hashes the tags alike
			{Body: []byte("ice"), Tag: "a || b", Properties: map[string]string{"price": "free"}},
			{Body: []byte("air")},
		} {
			m.Topic = "t"
			r.send(m)
		}
		for _, test := range []struct {
			tags        []string
			where, want string
		}{
			{nil, "", "tea jam ice air"},
			{[]string{"Aa"}, "", "tea"},
			{[]string{"BB", "Aa"}, "", "tea jam"},
			{[]string{"aa", "a"}, "", ""},
			{nil, "TAGS = 'a || b'", "ice"},
			{nil, "price > 5 OR price = 'free'", "jam ice"},
			{nil, "price > 5 OR region IS NULL", "jam ice air"},
			{nil, "price > 2", "tea jam"},
			{nil, "price BETWEEN 0.0 AND 3", "tea"},
			{nil, "region IN ('us', 'ca') OR TAGS = 'Aa'", "tea jam"},
			{nil, "region IS NULL", "ice air"},
			{nil, "region <> 'eu'", "jam"},
			{nil, "NOT (price = 10)", "tea"},
			{nil, "fresh = TRUE", "tea"},
			{[]string{"BB"}, "price > 2", "jam"},
		} {
			c := r.worker(mq.ConsumerOptions{Tags: test.tags, Where: test.where})
			assert.Equal(t, test.want, strings.Join(r.ackReady(c), " "), "%q %s", test.tags, test.where)
			assert.Zero(t, r.stats().Groups[0].Ready)
			require.NoError(t, r.DeleteGroup(t.Context(), "g"))
		}
	})
}

func TestABadWhereIsRefusedWithItsPosition(t *testing.T) {
	r := newRig(t)
	for where, cause := range map[string]string{"a = 1 b = 2": "7", "a IN (1, 2)": "7", strings.Repeat("(", 100_000): "limit"} {
		_, err := r.NewConsumer(mq.ConsumerOptions{Group: "g", Topic: "t", Where: where})
		assert.ErrorIs(t, err, mq.ErrInvalid)
		assert.ErrorContains(t, err, cause)
	}
	assert.Empty(t, r.stats().Groups)
}

func TestAMiswrittenFilterIsRefusedWithWhatToWrite(t *testing.T) {
	r := newRig(t)
	for _, test := range []struct {
		tags          []string
		where, advice string
	}{
		{[]string{"*"}, "", "leave Tags empty"},
		{[]string{"paid", " * "}, "", "leave Tags empty"},
		{[]string{"paid || refunded"}, "", "each tag by itself"},
		{[]string{"paid|refunded"}, "", "each tag by itself"},
		{[]string{"paid,refunded"}, "", "each tag by itself"},
		{[]string{"order.*"}, "", "TAGS STARTSWITH"},
		{[]string{"paid", " refunded"}, "", "leave out the space"},
		{[]string{"paid\n"}, "", "leave out the space"},
		{nil, "NOT a = 6", "write NOT (a = 6)"},
		{nil, "urgent", "write urgent = TRUE"},
		{nil, "a = 6 OR urgent", "write urgent = TRUE"},
		{[]string{"paid"}, "TAGS = 'refunded'", "none of the Tags"},
	} {
		_, err := r.NewConsumer(mq.ConsumerOptions{Group: "g", Topic: "t", Tags: test.tags, Where: test.where})
		assert.ErrorIs(t, err, mq.ErrInvalid)
		assert.ErrorContains(t, err, test.advice)
	}
	assert.Empty(t, r.stats().Groups)
}

func TestLiveMembersMustAgree(t *testing.T) {
	r := newRig(t)
	r.worker(mq.ConsumerOptions{Tags: []string{"a", "b"}, Where: "n > 1"})
	r.worker(mq.ConsumerOptions{Tags: []string{"b", "a", "b"}, Where: " n > 1 "})
	r.worker(mq.ConsumerOptions{Topic: "other"})
	for _, opts := range []mq.ConsumerOptions{
		{Tags: []string{"a"}, Where: "n > 1"},
		{Tags: []string{"a", "b"}},
		{Tags: []string{"a", "b"}, Where: "n > 1", Ordered: true},
	} {
		opts.Group, opts.Topic = "g", "t"
		_, err := r.NewConsumer(opts)
		assert.ErrorIs(t, err, mq.ErrInvalid)
		assert.ErrorContains(t, err, "members must agree")
	}
	assert.Equal(t, 2, r.stats().Groups[1].Consumers)
}

func TestAChangedFilterAppliesFromTheGroupsPosition(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendMany(6, func(i int, m *mq.Message) { m.Tag = []string{"even", "odd"}[i%2] })
		c := r.worker(mq.ConsumerOptions{Tags: []string{"odd"}})
		require.NoError(t, r.expect(c, "1", 1).Ack())
		require.NoError(t, c.Close())
		assert.Equal(t, []string{"2", "4"}, r.ackReady(r.worker(mq.ConsumerOptions{Tags: []string{"even"}})))
	})
}

func TestABatchWithoutWaitLooksPastManyMisses(t *testing.T) {
	inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
		r.sendMany(3000, func(i int, m *mq.Message) { m.Properties = map[string]string{"n": string(m.Body)} })
		batch, err := r.worker(mq.ConsumerOptions{Where: "n = 5 OR n = 2500"}).ReceiveBatch(t.Context(), 10)
		require.NoError(t, err)
		assert.Len(t, batch, 2)
		require.NoError(t, r.Flush(t.Context()))
		assert.Equal(t, []string{"5", "2500"}, r.bodies("t"), "a miss counts as consumed")
	})
}

func TestKeepFilterRefusesToChangeAGroup(t *testing.T) {
	r := newRig(t)
	own := mq.ConsumerOptions{Tags: []string{"sms", "email"}, Where: "size > 2", Ordered: true}
	join := func(opts mq.ConsumerOptions, keep bool) error {
		opts.Group, opts.Topic, opts.KeepFilter = "g", "t", keep
		c, err := r.NewConsumer(opts)
		if err != nil {
			return err
		}
		return c.Close()
	}
	require.NoError(t, join(own, true), "a new group")
	require.NoError(t, r.Seek(t.Context(), "g", "t", mq.Earliest))
	r.reopen()
	for _, other := range []mq.ConsumerOptions{
		{Ordered: true}, {Tags: own.Tags, Where: own.Where}, {Tags: own.Tags[:1], Where: own.Where, Ordered: true}, {Tags: own.Tags, Ordered: true},
	} {
		err := join(other, true)
		require.ErrorIs(t, err, mq.ErrOtherFilter)
		require.ErrorIs(t, err, mq.ErrInvalid)
		require.ErrorContains(t, err, own.Where)
	}
	require.NoError(t, join(own, true))
	require.NoError(t, join(mq.ConsumerOptions{}, false), "the application changes its filter")
	r.reopen()
	require.ErrorIs(t, join(own, true), mq.ErrOtherFilter)
}

func TestANewFilterAppliesToWhatOnlyWaitedBehindAKey(t *testing.T) {
	for _, reopen := range []bool{false, true} {
		inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
			for n, tag := range []string{"old", "old", "new", "old", "new"} {
				r.send(mq.Message{Topic: "t", Body: fmt.Append(nil, tag, n), Tag: tag, OrderKey: "k"})
			}
			c := r.worker(mq.ConsumerOptions{Ordered: true})
			first := r.expect(c, "old0", 1)
			require.Nil(t, r.poll(c))
			require.NoError(t, first.Nack(mq.RetryAfter(time.Second, nil)))
			require.NoError(t, c.Close())
			if reopen {
				r.reopen()
			}
			time.Sleep(time.Second)
			require.Equal(t, []string{"old0", "new2", "new4"}, r.ackReady(r.worker(mq.ConsumerOptions{Ordered: true, Tags: []string{"new"}})))
		})
	}
}
