package suite_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

type validationVector struct {
	Kind, Topic, Group, Key, Value, PropertyUnit string
	BodyLen, PropertyRepeat                      int
	OK                                           bool
}

// stricterThanRocketMQ returns why an input that RocketMQ accepts is refused here.
func (c validationVector) stricterThanRocketMQ() string {
	switch {
	case c.Topic == "TBW102", c.Kind == "topic" && (c.Topic == "SCHEDULE_TOPIC_XXXX" || c.Topic == "RMQ_SYS_TRANS_HALF_TOPIC"):
		return "reserved"
	case strings.HasPrefix(c.Topic, "%RETRY%"), strings.HasPrefix(c.Topic, "%DLQ%"), c.Group == "DEFAULT_CONSUMER":
		return "reserved"
	case strings.ContainsAny(c.Value, "\x01\x02"):
		return "0x01 or 0x02"
	case c.Kind == "store" && strings.ContainsAny(c.Topic, ".主"):
		return "topic" // its store trusts the client to have checked the name
	case c.PropertyRepeat > 0:
		return "property block" // room is kept for the engine's own
	}
	return ""
}

func (c validationVector) try(r *rig) (err error) {
	ctx, m := r.t.Context(), mq.Message{Topic: c.Topic, Body: []byte("x")}
	switch c.Kind {
	case "group":
		if _, err = r.NewProducer(mq.ProducerOptions{Group: c.Group}); c.Group == "" { // only a consumer must have one
			_, err = r.NewConsumer(mq.ConsumerOptions{Topic: "t"})
		}
		return err
	case "store":
		raw := mq.RawRecord{Topic: c.Topic, Body: make([]byte, c.BodyLen)}
		raw.SetProperty("k", strings.Repeat(c.PropertyUnit, c.PropertyRepeat))
		_, err = r.Log().Append(ctx, mq.Entry{RawRecord: raw})
		return err
	case "message":
		m.Body = make([]byte, c.BodyLen)
	case "userProperty":
		m.Topic, m.Properties = "t", map[string]string{c.Key: c.Value}
	}
	_, err = r.p.Send(ctx, m)
	return err
}

func TestLimitsAreRocketMQsOrStricterOnPurpose(t *testing.T) {
	r := newRig(t)
	for _, c := range vectors[validationVector](t, "validation.jsonl") {
		err, why := c.try(r), c.stricterThanRocketMQ()
		if c.OK && why == "" {
			assert.NoError(t, err, "%+v", c)
			continue
		}
		assert.True(t, errors.Is(err, mq.ErrInvalid) || errors.Is(err, mq.ErrTooLarge), "%+v gave %v", c, err)
		if c.OK {
			assert.ErrorContains(t, err, why, "%+v", c)
		}
	}
}

func TestABadMessageIsRefusedByNameInEverySendMode(t *testing.T) {
	r := newRig(t)
	p := r.producer(mq.ProducerOptions{Group: "g", MaxMessageSize: 100_000})
	property := func(name, value string) mq.Message { return mq.Message{Properties: map[string]string{name: value}} }
	long := strings.Repeat("v", 20_000)
	for _, c := range []struct {
		m    mq.Message
		kind error
		text string
	}{
		{mq.Message{Topic: "a.b"}, mq.ErrInvalid, `topic "a.b" has the character '.'`},
		{mq.Message{Topic: "\x1b[2J"}, mq.ErrInvalid, `topic "\x1b[2J"`},
		{mq.Message{Topic: strings.Repeat("t", 128)}, mq.ErrInvalid, "topic is 128 bytes, the limit is 127"},
		{mq.Message{Topic: "%DLQ%g"}, mq.ErrInvalid, "reserved"},
		{mq.Message{Body: []byte{}}, mq.ErrInvalid, "body is empty"},
		{mq.Message{Body: make([]byte, 100_001)}, mq.ErrTooLarge, "the limit is 100000"},
		{mq.Message{Tag: " "}, mq.ErrInvalid, "tag is blank"},
		{mq.Message{Tag: "a\x02DELAY\x013"}, mq.ErrInvalid, "tag"},
		{mq.Message{OrderKey: "a\x01"}, mq.ErrInvalid, "OrderKey"},
		{mq.Message{Keys: []string{"a", "b c"}}, mq.ErrInvalid, `key "b c" has a space`},
		{mq.Message{Keys: []string{""}}, mq.ErrInvalid, "key is blank"},
		{mq.Message{Keys: []string{"a\x02"}}, mq.ErrInvalid, "0x01 or 0x02"},
		{property("\t", "v"), mq.ErrInvalid, "property name is blank"},
		{property("a\x01", "v"), mq.ErrInvalid, "property name"},
		{property("color", ""), mq.ErrInvalid, `property "color" is blank`},
		{property("color", "red\x02TRAN_MSG\x01true"), mq.ErrInvalid, `property "color"`},
		{property("SHARDING_KEY", "v"), mq.ErrInvalid, `"SHARDING_KEY" is reserved`},
		{property("REAL_TOPIC", "v"), mq.ErrInvalid, `"REAL_TOPIC" is reserved`},
		{property("color", long+long), mq.ErrTooLarge, `property "color" is 40000 bytes, the limit is 30719`},
		{mq.Message{Tag: long, Keys: []string{long}}, mq.ErrTooLarge, "is 40012 bytes, the limit is 30719"},
		{mq.Message{Delay: -time.Second}, mq.ErrInvalid, "Delay is -1s"},
		{mq.Message{Delay: time.Second, DeliverAt: time.Now()}, mq.ErrInvalid, "both"},
		{mq.Message{Queue: queueNumber(-1)}, mq.ErrInvalid, "Queue is -1"},
	} {
		if c.m.Topic == "" {
			c.m.Topic = "t"
		}
		if c.m.Body == nil {
			c.m.Body = []byte("x")
		}
		for mode, send := range sendModes {
			err := send(t.Context(), r, p, c.m)
			assert.ErrorIs(t, err, c.kind, "%s: %s", mode, c.text)
			assert.ErrorContains(t, err, c.text, mode)
		}
	}
	require.Empty(t, r.stats().Topics)
}

func TestAnErrorQuotesTheSendersText(t *testing.T) {
	_, err := newRig(t).p.Send(t.Context(), mq.Message{Topic: "t", Body: []byte("x"), Properties: map[string]string{"a\x1b[2J\n": ""}})
	require.ErrorIs(t, err, mq.ErrInvalid)
	require.NotContains(t, err.Error(), "\x1b")
}

func TestTheProducerLimitsThePlainBodyAndTheStoreThePackedOne(t *testing.T) {
	r := newRig(t, mq.Options{MaxMessageSize: 10_000, UnsafeNoSync: true})
	_, err := r.p.Send(t.Context(), mq.Message{Topic: "t", Body: make([]byte, 10_001)})
	require.ErrorIs(t, err, mq.ErrTooLarge)
	require.ErrorContains(t, err, "body is 10001 bytes, the limit is 10000")

	generous := mq.ProducerOptions{MaxMessageSize: 1 << 20}
	r.storedAs(generous, make([]byte, 1<<20))
	r.storedAs(generous, noiseBody(10_000))
	_, err = r.producer(generous).Send(t.Context(), mq.Message{Topic: "t", Body: noiseBody(10_001)})
	require.ErrorIs(t, err, mq.ErrTooLarge)
	require.ErrorContains(t, err, "stored body is 10001 bytes, the limit is 10000")
}

// Each step adds properties, and all must fit the layout's 32,767 bytes.
func TestTheLargestMessageSurvivesWhatTheEngineAdds(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r, ns := newRig(t), strings.Repeat("n", 100)
		topic, group := strings.Repeat("t", 127-101), strings.Repeat("g", 120-101)
		p := r.producer(mq.ProducerOptions{Namespace: ns, Group: strings.Repeat("p", 255-101)})
		c := r.consumer(mq.ConsumerOptions{Namespace: ns, Group: group, Topic: topic, MaxAttempts: 1})
		m := mq.Message{Topic: topic, Body: noiseBody(4 << 20), Properties: map[string]string{"k": strings.Repeat("v", 30719-3)}}
		delayed := m
		delayed.Delay = time.Hour

		_, err := p.Send(t.Context(), delayed)
		require.NoError(t, err)
		require.NoError(t, sendModes["SendInTransaction"](t.Context(), r, p, m))
		for range 2 {
			require.NoError(t, r.receive(c).Nack(errors.New(strings.Repeat("e", 5000))))
		}
		n, err := r.Redrive(t.Context(), ns+"%"+group, nil)
		require.NoError(t, err)
		require.Equal(t, 2, n)
		for range 2 {
			d := r.receive(c)
			require.Equal(t, m.Properties, d.Properties)
			require.True(t, string(m.Body) == string(d.Body))
		}

		m.Properties["k"] += "v"
		_, err = p.Send(t.Context(), m)
		require.ErrorIs(t, err, mq.ErrTooLarge)
	})
}

func TestBadProducerOptionsFailAtOnce(t *testing.T) {
	r := newRig(t)
	check := func(context.Context, mq.Record) (bool, error) { return true, nil }
	for want, opts := range map[string]mq.ProducerOptions{
		`group "a b"`:                          {Group: "a b"},
		`group "DEFAULT_PRODUCER" is reserved`: {Group: "DEFAULT_PRODUCER"},
		"group is 256 bytes, the limit is 255": {Group: strings.Repeat("g", 253), Namespace: "ns"},
		`namespace "a%b"`:                      {Namespace: "a%b"},
		`namespace "a.b"`:                      {Namespace: "a.b"},
		"MaxMessageSize is -1":                 {MaxMessageSize: -1},
		fmt.Sprint("the limit is ", 128<<20):   {MaxMessageSize: 128<<20 + 1},
		"CompressOver is -1":                   {CompressOver: -1},
		"Compression 4":                        {Compression: 4},
		"Compression -1":                       {Compression: -1},
		"Level is 10, the limit is 9":          {CompressionLevel: 10},
		"Level is 23, the limit is 22":         {CompressionLevel: 23, Compression: mq.Zstd},
		"Check needs a Group":                  {Check: check},
		"MaxChecks is -1":                      {MaxChecks: -1},
		"CheckInterval is -1s":                 {CheckInterval: -time.Second},
		`topic "a b"`:                          {TraceTopic: "a b"},
	} {
		_, err := r.NewProducer(opts)
		assert.ErrorIs(t, err, mq.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
	}
}
