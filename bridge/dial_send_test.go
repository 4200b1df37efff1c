package bridge_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/bridge"
	"github.com/mq/mq/mqtest"
	"github.com/mq/mq/remoting"
)

const askSend = 10

func TestDialRefusesBadOptionsAndAClusterThatIsAway(t *testing.T) {
	t.Parallel()
	for _, opts := range []bridge.DialOptions{{}, {NameServers: []string{"localhost"}}, {NameServers: []string{"127.0.0.1:1"}, AccessKey: "a"}} {
		_, err := bridge.Dial(t.Context(), opts)
		assert.ErrorIs(t, err, mq.ErrInvalid)
	}
	g := newGate(t, mqtest.New(t))
	g.state.Store(hangingUp)
	_, err := dialQuietly(g.addr)
	assert.ErrorContains(t, err, "no name server answers")
}

func TestDialSignsItsRequests(t *testing.T) {
	t.Parallel()
	s := siteAt(t, mqtest.ServeWith(t, withTopic(t, mqtest.New(t)), remoting.Options{Credentials: map[string]string{"key": "secret"}}))
	s.topic = topic
	for secret, works := range map[string]bool{"secret": true, "wrong": false} {
		conn, err := bridge.Dial(s.ctx, bridge.DialOptions{NameServers: []string{s.address}, AccessKey: "key", SecretKey: secret})
		require.NoError(t, err)
		defer conn.Close()
		_, sendErr := must(conn.NewProducer(mq.ProducerOptions{})).Send(s.ctx, s.message("x"))
		c, joinErr := conn.NewConsumer(mq.ConsumerOptions{Group: s.group, Topic: topic})
		if works {
			require.NoError(t, errors.Join(sendErr, joinErr))
			require.NoError(t, s.receive(c).Nack(mq.RetryAfter(0, nil)))
			assert.Equal(t, 2, s.receive(c).Attempt)
			continue
		}
		assert.ErrorContains(t, joinErr, "access key")
		require.Error(t, sendErr)
		assert.NotErrorIs(t, sendErr, mq.ErrFailed)
	}
}

func TestDialSendsEveryCodecAloneAndInABatch(t *testing.T) {
	s := newSite(t)
	conn, body := s.dial(), bytes.Repeat([]byte("long "), 2000)
	c := s.consumer(conn, mq.ConsumerOptions{})
	for _, codec := range []mq.Compression{mq.Zlib, mq.Zstd, mq.LZ4, mq.NoCompression} {
		p, m := must(conn.NewProducer(mq.ProducerOptions{Compression: codec})), s.keyed("k", string(body))
		alone, err := p.Send(s.ctx, m)
		require.NoError(t, err)
		batch, err := p.SendBatch(s.ctx, []mq.Message{m, m})
		require.NoError(t, err)
		for _, sent := range append([]mq.SendResult{alone}, batch...) {
			d := s.receive(c)
			assert.Equal(t, m, d.Message)
			assert.Equal(t, sent, mq.SendResult{ID: d.ID, QueueID: d.QueueID, QueueOffset: d.QueueOffset, CommitLogOffset: d.CommitLogOffset})
			require.NoError(t, d.Nack(mq.Permanent(nil)))
		}
	}
	dead := s.consumer(conn, mq.ConsumerOptions{Group: s.group + "-dead", Topic: "%DLQ%" + s.group})
	for range 12 {
		assert.Equal(t, body, s.receive(dead).Body)
	}
	_, err := must(conn.NewProducer(mq.ProducerOptions{})).Send(s.ctx, s.keyed("\xff", "x"))
	assert.ErrorIs(t, err, mq.ErrInvalid)
	large := must(conn.NewProducer(mq.ProducerOptions{MaxMessageSize: 32 << 20, Compression: mq.NoCompression}))
	_, err = large.Send(s.ctx, mq.Message{Topic: s.topic, Body: make([]byte, 16<<20)})
	assert.ErrorIs(t, err, mq.ErrTooLarge)
}

func TestDialSaysWhetherAFailedSendMayBeStored(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		fault  remoting.Fault
		want   error
		stored int
	}{
		{remoting.Fault{Code: 10}, mq.ErrFailed, 1},
		{remoting.Fault{Code: 11}, mq.ErrFailed, 1},
		{remoting.Fault{Code: 12}, mq.ErrFailed, 1},
		{remoting.Fault{LoseResponse: true}, mq.ErrFailed, 1},
		{remoting.Fault{Code: 13}, mq.ErrInvalid, 0},
		{remoting.Fault{Code: 2}, context.DeadlineExceeded, 0},
	} {
		for _, codec := range []mq.Compression{mq.Zlib, mq.Zstd} { // Each goes by another client.
			t.Run(fmt.Sprint(c.fault.Code, codec), func(t *testing.T) {
				t.Parallel()
				cluster := withTopic(t, mqtest.New(t))
				conn := siteAt(t, mqtest.ServeWith(t, cluster, remoting.Options{Inject: func(r remoting.Request) remoting.Fault {
					if r.Code == askSend {
						return c.fault
					}
					return remoting.Fault{}
				}})).dial()
				ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
				defer cancel()
				_, err := must(conn.NewProducer(mq.ProducerOptions{Compression: codec})).Send(ctx, text(string(make([]byte, 5000))))
				assert.ErrorIs(t, err, c.want)
				assert.Equal(t, c.stored, total(t, cluster))
			})
		}
	}
}

// A 4.x broker delivers a timer's message at once. The longer delay goes round the retry topic.
func TestDialHoldsBackADelayThatTheBrokerIgnores(t *testing.T) {
	var s *site
	if hasRealCluster() {
		s = newSite(t)
	} else {
		t.Parallel()
		g := newGate(t, mqtest.New(t))
		g.ignoresTimers.Store(true)
		s = siteAt(t, g.addr)
	}
	conn, began := s.dial(), time.Now()
	delays := map[string]time.Duration{"short": 1500 * time.Millisecond, "long": 6500 * time.Millisecond, "a month": 30 * 24 * time.Hour}
	for body, delay := range delays {
		m := s.keyed("k", body)
		m.Delay = delay
		s.send(conn, m)
	}
	s.send(conn, s.keyed("k", "none"))
	mirror := mqtest.New(t)
	start(t, mirror, bridge.Options{NameServers: []string{s.address}, Group: s.group + "-mirror", Mirror: []string{s.topic}})

	var got []string
	for len(got) < 3 { // Each has another consumer, which has only what the cluster keeps.
		c := s.consumer(conn, mq.ConsumerOptions{Ordered: true})
		d := s.receive(c)
		assert.GreaterOrEqual(t, time.Since(began), delays[string(d.Body)])
		assert.Equal(t, s.keyed("k", string(d.Body)), d.Message)
		assert.Equal(t, 1, d.Attempt)
		require.NoError(t, errors.Join(d.Ack(), c.Close()))
		got = append(got, string(d.Body))
	}
	assert.ElementsMatch(t, []string{"none", "short", "long"}, got)

	await(t, "the mirror", func() bool { return len(mqtest.Sent(t, mirror, s.topic)) >= 3 })
	for _, r := range mqtest.Sent(t, mirror, s.topic) {
		assert.False(t, r.StoreTime.Before(began.Add(delays[string(r.Body)]).Truncate(time.Millisecond)), "%s was mirrored early", r.Body)
	}
}

func TestDialHasTransactions(t *testing.T) {
	s := newSite(t)
	conn := s.dial()
	c, p := s.consumer(conn, mq.ConsumerOptions{}), must(conn.NewProducer(mq.ProducerOptions{Group: s.group}))
	unknown, ids := errors.New("unknown"), map[string]string{}
	for _, body := range []string{"rolled back", "checked and rolled back", "checked", "committed"} {
		result, err := p.SendInTransaction(s.ctx, s.keyed("k", body), func(_ context.Context, half mq.Record) (bool, error) {
			assert.Equal(t, s.keyed("k", body), half.Message)
			if bytes.HasPrefix(half.Body, []byte("checked")) {
				return false, unknown
			}
			return body == "committed", nil
		})
		assert.True(t, err == nil || errors.Is(err, unknown), err)
		ids[body] = result.ID
	}
	assert.Equal(t, []string{"committed"}, s.bodies(c, 1))
	require.NoError(t, conn.Close())

	conn = s.dial()
	checked := make(chan string, 100)
	must(conn.NewProducer(mq.ProducerOptions{Group: s.group, Check: func(_ context.Context, half mq.Record) (bool, error) {
		assert.Equal(t, ids[string(half.Body)], half.ID)
		assert.Equal(t, s.keyed("k", string(half.Body)), half.Message)
		checked <- string(half.Body)
		return string(half.Body) == "checked", nil
	}}))
	c = s.consumer(conn, mq.ConsumerOptions{})
	assert.Equal(t, s.keyed("k", "checked"), s.receive(c).Message)
	await(t, "both checks", func() bool { return len(checked) >= 2 })
	s.send(conn, s.keyed("k", "last"))
	assert.Equal(t, []string{"last"}, s.bodies(c, 1))
}

// A busy broker turns sends away, and takes its time to tell the name servers of a new topic.
func TestDialWaitsForTheRouteOfATopicThatItHasCreated(t *testing.T) {
	t.Parallel()
	const askHeartbeat, askRoute, busy, noTopic = 34, 105, 2, 17
	var sends, heartbeats atomic.Int32
	known := time.Now().Add(7 * time.Second)
	s := siteAt(t, mqtest.ServeWith(t, mqtest.New(t), remoting.Options{Inject: func(r remoting.Request) remoting.Fault {
		if r.Code == askRoute && r.Topics[0] != "TBW102" && time.Now().Before(known) {
			return remoting.Fault{Code: noTopic}
		} else if r.Code == askSend && sends.Add(1) <= 3 || r.Code == askHeartbeat && len(r.Groups) > 0 && r.Groups[0] != "mq" && heartbeats.Add(1) <= 2 {
			return remoting.Fault{Code: busy}
		}
		return remoting.Fault{}
	}}))
	conn := s.dial()
	s.send(conn, s.message("x"))
	assert.Equal(t, []string{"x"}, s.bodies(s.consumer(conn, mq.ConsumerOptions{}), 1))
}
