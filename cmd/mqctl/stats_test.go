package main

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqhttp"
)

func TestStatsNamesTheConcernsOfARunningStoreAndOfItsFile(t *testing.T) {
	path := storeOf(t, "a\nb\n")
	withBroker(t, path, func(b *mq.Broker) {
		if err := mqhttp.ServeSocket(b); err != nil {
			t.Skip(err)
		}
		c, err := b.NewConsumer(mq.ConsumerOptions{Group: "g", Topic: "t"})
		require.NoError(t, err)
		for _, cause := range []error{mq.Permanent(errors.New("bad")), mq.Outage(errors.New("the bank is \x1b[2Jdown"))} {
			d, err := c.Receive(t.Context())
			require.NoError(t, err)
			require.NoError(t, d.Nack(cause))
		}
		out := succeed(t, "stats", path)
		assert.Regexp(t, `(?s)URGENT outage: Group "g" is in an outage, with 1 message .*Error: the bank is .*Next try at .*dead: Group "g" has 1 dead letter`, out)
		assert.NotContains(t, out, "\x1b")
	})
	concerns := decodeLines[mq.Stats](t, succeed(t, "stats", path, "--json"))[0].Concerns
	require.Len(t, concerns, 1)
	assert.Equal(t, mq.ConcernDead, concerns[0].Kind)
}
