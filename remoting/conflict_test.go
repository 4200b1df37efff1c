package remoting_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/rocketmq/frame"
)

func tagBeat(id, tags string) string { return beat(id, "CLUSTERING", "t", "TAG", tags) }

// pullBeat is the heartbeat of a consumer whose application pulls.
func pullBeat(id, topic, tags string, version int) string {
	return strings.NewReplacer("PASSIVELY", "ACTIVELY", `"subVersion":5`, fmt.Sprint(`"subVersion":`, version)).Replace(beat(id, "CLUSTERING", topic, "TAG", tags))
}

// pushed is a push consumer's pull: it reports an offset, may wait, and has the filter of its heartbeat.
func pushed(offset int) fields {
	return with(from("t", offset), "sysFlag", 3, "commitOffset", offset)
}

func (r *rig) tagged(tags ...string) {
	for _, tag := range tags {
		r.produce(mq.ProducerOptions{}, mq.Message{Topic: "t", Tag: tag, Body: []byte(tag)})
	}
}

func assertConflict(t testing.TB, response *frame.Command) {
	t.Helper()
	assert.EqualValues(t, 23, response.Code)
	assert.Contains(t, response.Remark, "different filters")
	assert.Empty(t, response.Body)
}

func TestMembersWithDifferentFiltersGetNothingAndMoveNothing(t *testing.T) {
	for name, other := range map[string]string{
		"another tag":    tagBeat("b", "refunded"),
		"more tags":      tagBeat("b", "paid || refunded"),
		"all tags":       tagBeat("b", "*"),
		"the same id":    tagBeat("a", "refunded"),
		"SQL92":          beat("b", "CLUSTERING", "t", "SQL92", "TAGS = 'refunded'"),
		"another topic":  beat("b", "CLUSTERING", "u", "TAG", "paid"),
		"a pull member":  pullBeat("b", "t", "refunded", 5),
		"pulls all tags": pullBeat("b", "t", "*", 5),
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, none, func(r *rig) {
				r.topic("t", 1)
				a, b, twin := r.dial(), r.dial(), r.dial()
				a.ok(heartbeat, nil, tagBeat("a", "paid"))
				twin.ok(heartbeat, nil, tagBeat("twin", "paid"))
				held := a.start(pull, pushed(0), "")
				synctest.Wait()
				b.ok(heartbeat, nil, other)
				r.tagged("refunded", "paid")

				assertConflict(r, <-held)
				assertConflict(r, twin.call(pull, pushed(1), ""))
				assertConflict(r, a.call(pull, with(from("%RETRY%g", 0), "sysFlag", 0), ""))
				assertConflict(r, r.dial().call(pull, from("t", 0), ""))
				assertConflict(r, b.call(setOffset, with(at("t"), "commitOffset", 2), ""))
				assert.Equal(r, "0", a.ok(getOffset, at("t"), "").Fields["offset"])
				assert.Len(r, bodies(r, a.ok(pull, with(from("t", 0), "consumerGroup", "unrelated"), "")), 2)

				b.socket.Close()
				synctest.Wait()
				assert.NoError(r, r.server.FilterConflict("g"))
				assert.Equal(r, []string{"paid"}, bodies(r, a.ok(pull, pushed(0), "")))
			})
		})
	}
}

func TestMembersThatCannotLoseEachOthersMessagesAreServed(t *testing.T) {
	for name, other := range map[string]string{
		"the same tags":                  beat("b", "CLUSTERING", "t", "", "refunded || paid"),
		"broadcasting":                   beat("b", "BROADCASTING", "t", "TAG", "other"),
		"a pull member of another topic": pullBeat("b", "u", "*", 0),
		"a filter that is yet unknown":   pullBeat("b", "t", "*", 0),
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, none, func(r *rig) {
				r.topic("t", 1)
				r.tagged("paid")
				a := r.dial()
				a.ok(heartbeat, nil, tagBeat("a", "paid||refunded"))
				r.dial().ok(heartbeat, nil, other)
				assert.Len(r, bodies(r, a.ok(pull, pushed(0), "")), 1)
			})
		})
	}
}

func TestHeldPullSkipsNothingByAnOldFilter(t *testing.T) {
	simulate(t, none, func(r *rig) {
		r.topic("t", 1)
		a := r.dial()
		a.ok(heartbeat, nil, tagBeat("a", "paid"))
		held := a.start(pull, pushed(0), "")
		synctest.Wait()
		r.dial().ok(heartbeat, nil, tagBeat("b", "*"))
		a.ok(heartbeat, nil, tagBeat("a", "*"))
		r.tagged("refunded")
		assert.Equal(r, "0", (<-held).Fields["nextBeginOffset"])
		assert.Equal(r, []string{"refunded"}, bodies(r, a.ok(pull, pushed(0), "")))
	})
}

func TestFiltersThatOnlyPullsCarryAreCompared(t *testing.T) {
	simulate(t, none, func(r *rig) {
		r.topic("t", 1)
		r.tagged("paid", "refunded")
		paid, refunded := with(from("t", 0), "subscription", "paid"), with(from("t", 0), "subscription", "refunded")
		a, b := r.dial(), r.dial()
		a.ok(heartbeat, nil, pullBeat("a", "t", "*", 0))
		b.ok(heartbeat, nil, pullBeat("b", "t", "*", 0))
		a.ok(pull, refunded, "")
		a.ok(pull, paid, "")
		assert.Contains(r, r.dial().call(pull, refunded, "").Remark, `have the filter "paid"`, "a client without a heartbeat")

		assertConflict(r, b.call(pull, refunded, ""))
		b.ok(heartbeat, nil, pullBeat("b", "t", "*", 0))
		assertConflict(r, a.call(pull, paid, ""))
		b.ok(pull, paid, "")
		a.ok(pull, paid, "")
	})
}

func TestRedialledMemberDoesNotPullByAnothersFilter(t *testing.T) {
	simulate(t, none, func(r *rig) {
		r.topic("t", 1)
		r.tagged("paid")
		r.dial().ok(heartbeat, nil, tagBeat("a", "paid"))
		redialled := r.dial()
		assert.EqualValues(r, 24, redialled.call(pull, pushed(0), "").Code)
		assert.Equal(r, []int32{rebalance}, redialled.notices())
	})
}

func TestMembersWithDifferentFiltersAreLogged(t *testing.T) {
	var w warnings
	simulate(t, w.options(), func(r *rig) {
		a, b := r.dial(), r.dial()
		a.ok(heartbeat, nil, tagBeat("a", "x||y"))
		b.ok(heartbeat, nil, tagBeat("b", "y || x"))
		assert.Empty(r, w.take())

		b.ok(heartbeat, nil, tagBeat("b", "x"))
		assert.Contains(r, w.take(), "group=g topic=t member=b filter=x otherMember=a otherFilter=x||y")
		require.ErrorContains(r, r.server.FilterConflict("g"), `"b" has "x" and "a" has "x||y"`)
		b.ok(heartbeat, nil, tagBeat("b", "x"))
		assert.Empty(r, w.take(), "it is logged once")

		b.ok(heartbeat, nil, beat("b", "CLUSTERING", "u", "TAG", "x"))
		assert.Contains(r, w.take(), `filter="(not subscribed)"`)
	})
}
