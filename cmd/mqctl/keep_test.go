package main

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mq/mq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestConsumeKeepsTheFilterOfTheApplicationsGroup(t *testing.T) {
	path := newPath(t)
	withBroker(t, path, func(b *mq.Broker) {
		_, err := b.NewConsumer(mq.ConsumerOptions{Group: "workers", Topic: "t", Tags: []string{"email", "invoice"}})
		require.NoError(t, err)
	})
	send := func() {
		piping(`{"body":"a","tag":"invoice"}`+"\n"+`{"body":"b","tag":"email"}`).succeed(t, "send", path, "t", "--json")
	}
	send()
	shell{}.run("consume", path, "t", "-g", "workers", "--tag", "email").failed(t, exitFailed, `Tags ["email" "invoice"]`)
	shell{}.run("consume", path, "t", "-g", "workers").failed(t, exitFailed, "--change-filter")
	shell{}.run("consume", path, "t", "-g", "workers", "--tag", "email,invoice", "--change-filter").failed(t, exitFailed, "each tag by itself")
	assert.Equal(t, "a\nb\n", succeed(t, "consume", path, "t", "-g", "workers", "-t", "invoice", "-t", "email", "--raw"))
	send()
	assert.Equal(t, "b\n", succeed(t, "consume", path, "t", "-g", "workers", "-t", "email", "--change-filter", "--raw"))
}

func TestRedriveSaysWhyALetterStays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, cause := newPath(t), mq.Permanent(errors.New("no"))
		prepare(t, path, mq.Message{Topic: "t", Body: []byte("stale"), ExpireAt: time.Now().Add(time.Hour)}, cause)
		prepare(t, path, mq.Message{Topic: "t", Body: []byte("fresh")}, cause)
		time.Sleep(2 * time.Hour)
		for _, want := range []string{`{"redriven":1}`, `{"redriven":0}`} {
			r := shell{}.run("dlq", "redrive", path, "g", "--all", "--json")
			r.failed(t, exitFailed, "ExpireAt")
			assert.JSONEq(t, want, r.out)
		}
		assert.Equal(t, "stale\n", succeed(t, "dlq", "list", path, "g", "--raw"))
		assert.Equal(t, "fresh\n", succeed(t, "consume", path, "t", "-g", "g", "--raw"))
	})
}

func TestTopicCreateChangesTheMaxAgeOnlyIfGivenOne(t *testing.T) {
	path := newPath(t)
	maxAgeAfter := func(flag string) time.Duration {
		return decodeLines[mq.TopicStats](t, succeed(t, "topic", "create", path, "t", "--json", flag))[0].MaxAge
	}
	for _, none := range []string{"0", "-1s"} {
		assert.Equal(t, time.Hour, maxAgeAfter("--max-age=1h"))
		assert.Equal(t, time.Hour, maxAgeAfter("--queues=8"))
		assert.Zero(t, maxAgeAfter("--max-age="+none))
	}
}
