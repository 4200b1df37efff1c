package remoting_test

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqtest"
)

func spare(topic, group string) fields {
	return with(at(topic), "consumerGroup", group, "queueId", 1_000_000)
}

func (c *client) offsetAt(place fields) string { return c.ok(getOffset, place, "").Fields["offset"] }

func (r *rig) restarted() *rig {
	require.NoError(r, r.server.Close())
	return newRig(r.T, r.broker, none)
}

func TestSpareOffsetsLastUntilTheirTopicOrGroupIsDeleted(t *testing.T) {
	const deleteGroup, deleteTopic = 207, 215
	simulate(t, none, func(r *rig) {
		r.topic("t", 1)
		r.topic("u", 1)
		c := r.dial()
		for _, place := range []fields{spare("t", "g"), spare("t", "h"), spare("u", "g"), spare("u", "h")} {
			c.ok(setOffset, with(place, "commitOffset", 7), "")
		}
		c.ok(deleteTopic, fields{"topic": "t"}, "")
		c.ok(deleteGroup, fields{"groupName": "g"}, "")

		c = r.restarted().dial()
		assert.Equal(r, "0", c.offsetAt(spare("t", "h")))
		assert.Equal(r, "0", c.offsetAt(spare("u", "g")))
		assert.Equal(r, "7", c.offsetAt(spare("u", "h")))
	})
}

func TestASpareOffsetNeedsATopicAndALegalGroup(t *testing.T) {
	simulate(t, none, func(r *rig) {
		r.topic("t", 1)
		c := r.dial()
		assert.EqualValues(r, 17, c.call(setOffset, with(spare("absent", "g"), "commitOffset", 7), "").Code)
		for _, group := range []string{"g@h", strings.Repeat("g", 256)} {
			assert.Contains(r, c.call(setOffset, with(spare("t", group), "commitOffset", 7), "").Remark, "group name")
		}
	})
}

func TestAFullStoreTakesSpareOffsets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, mqtest.New(t, mq.Options{MaxBytes: 1 << 20}), none)
		r.topic("t", 1)
		c := r.dial()
		c.ok(setOffset, with(spare("t", "g"), "commitOffset", 1), "")
		for _, size := range []int{3000, 1} {
			for full := false; !full; {
				full = c.call(send, to("filler"), strings.Repeat("x", size)).Code != 0
			}
		}
		for i := range 100 {
			c.ok(setOffset, with(spare("t", "g"), "queueId", 1_000_000+i, "commitOffset", 7), "")
		}
		last := with(spare("t", "g"), "queueId", 1_000_099)
		assert.Equal(r, []string{"7", "7"}, []string{c.offsetAt(spare("t", "g")), c.offsetAt(last)})

		require.NoError(r, r.broker.DeleteTopic(r.Context(), "filler"))
		c = r.restarted().dial()
		assert.Equal(r, []string{"7", "7"}, []string{c.offsetAt(spare("t", "g")), c.offsetAt(last)})
	})
}
