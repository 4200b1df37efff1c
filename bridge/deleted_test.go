package bridge_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/bridge"
	"github.com/mq/mq/internal/rocketmq/frame"
	"github.com/mq/mq/mqtest"
)

// recordedPull is a real broker's answer to a pull.
type recordedPull struct {
	Name   string
	Offset int
	Code   int32
	Fields map[string]string
	Body   []byte
}

func recorded(t *testing.T, name string) (pull recordedPull) {
	data, err := os.ReadFile("testdata/pulls.jsonl")
	require.NoError(t, err)
	for line := range bytes.Lines(data) {
		require.NoError(t, json.Unmarshal(line, &pull))
		if pull.Name == name {
			return pull
		}
	}
	require.FailNow(t, "no such pull", name)
	return pull
}

// requireAnswer checks that the stand-in would now answer as the real broker did.
func (b *javaBroker) requireAnswer(t *testing.T, want recordedPull) {
	got := b.answer(&frame.Command{Code: 11, Fields: map[string]string{"queueOffset": fmt.Sprint(want.Offset), "maxMsgNums": "32"}})
	require.Equal(t, want, recordedPull{want.Name, want.Offset, got.Code, got.Fields, append([]byte{}, got.Body...)})
}

// holding returns a broker that holds pulls, and a function that waits for it to hold one.
func holding(t *testing.T) (b *javaBroker, awaitHeld func()) {
	b = (&javaBroker{wake: make(chan struct{})}).start(t)
	return b, func() {
		await(t, "a pull to hold", func() (holds bool) {
			b.locked(func() { holds = b.held > 0 })
			return holds
		})
	}
}

func TestMirrorReadsAllOfATopicMadeAnewUnderARecordedPull(t *testing.T) {
	t.Parallel()
	old, renewed := recorded(t, "old queue"), recorded(t, "held while made anew")
	broker, awaitHeld := holding(t)
	local := mqtest.New(t)
	broker.locked(func() { broker.records = [][]byte{old.Body} })
	broker.requireAnswer(t, old)
	r := start(t, local, broker.options())
	awaitHeld()

	var unseen mq.RawRecord
	require.NoError(t, unseen.UnmarshalBinary(renewed.Body))
	unseen.Body = []byte("new0")
	broker.locked(func() { broker.records = append(encoded(t, mq.Entry{RawRecord: unseen}), renewed.Body) })
	broker.requireAnswer(t, renewed)
	close(broker.wake)
	broker.awaitOffset(t, "2")
	var bodies []string
	for _, m := range mqtest.Sent(t, local, unseen.Topic) {
		bodies = append(bodies, string(m.Body))
	}
	assert.Equal(t, []string{"old0", "new0", "new1"}, bodies)
	assert.Contains(t, r.logged(), "made anew")
}

func TestMirrorReadsAllOfATopicMadeAnewUnderAHeldPull(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		first         int    // The old queue has 5 offsets, and has deleted those before this.
		offset        string // This is where its group is.
		second, count int    // These describe the new series.
	}{
		"shorter":                  {second: 100, count: 3},
		"as long":                  {second: 100, count: 5},
		"longer":                   {second: 100, count: 14},
		"under an earlier clock":   {second: -100, count: 14},
		"the old one was deleted":  {first: 5, second: 100, count: 7},
		"another had read the old": {offset: "5", second: 100, count: 7},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			broker, awaitHeld := holding(t)
			local := mqtest.New(t)
			broker.fill(t, "old", 0, 5)
			broker.locked(func() { broker.first, broker.offset = c.first, c.offset })
			r := start(t, local, broker.options())
			awaitHeld()
			had := total(t, local)
			broker.fill(t, "new", c.second, c.count)
			close(broker.wake)
			awaitTotal(t, local, had+c.count)
			broker.awaitPulls(t)
			assert.Equal(t, bodiesOf(series("new", c.second, c.count)), strings.Fields(bodiesIn(t, local))[had:])
			assert.Equal(t, 1, strings.Count(r.logged(), "WARN"))
		})
	}
}

func TestMirrorReportsWhatARealBrokerHasDeleted(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		read    int
		another bool
	}{"midway": {read: 10}, "before the first message": {}, "to another machine": {read: 10, another: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			broker, local := new(javaBroker).start(t), mqtest.New(t)
			broker.mirrorUpTo(t, local, c.read)
			if c.another {
				local = mqtest.New(t)
			}
			had := total(t, local)
			broker.fill(t, "m", 0, 55)
			broker.locked(func() { broker.first = 49 })
			broker.requireAnswer(t, recorded(t, "deleted"))
			assert.Contains(t, broker.mirrorUpTo(t, local, 55), fmt.Sprintf("mirror=orders broker=b queue=0 first=%d last=48 count=%d", c.read, 49-c.read))
			assert.Equal(t, had+6, total(t, local))
			assert.Empty(t, broker.mirrorUpTo(t, local, 56))
		})
	}
}

func TestANewGroupHasMissedNothing(t *testing.T) {
	t.Parallel()
	broker, local := (&javaBroker{first: 3}).start(t), mqtest.New(t)
	assert.Empty(t, broker.mirrorUpTo(t, local, 3))
	assert.Empty(t, broker.mirrorUpTo(t, local, 5))
	assert.Equal(t, "m3 m4", bodiesIn(t, local))
}

// Package remoting moves a group's offset over what it deletes, so no pull meets the gap unaided.
func TestMirrorReportsWhatAServedStoreHasDeleted(t *testing.T) {
	t.Parallel()
	cluster, local := mqtest.New(t), mqtest.New(t)
	require.NoError(t, cluster.CreateTopic(t.Context(), topic, mq.TopicOptions{Queues: 1, MaxAge: time.Hour}))
	opts := bridge.Options{NameServers: []string{mqtest.Serve(t, cluster)}, Group: "a", Mirror: topics}
	send(t, cluster, text("0"))
	r := start(t, local, opts)
	awaitIdle(t, cluster, "a")
	require.NoError(t, r.stop())

	send(t, cluster, text("1"), text("2"))
	mqtest.Advance(t, cluster, 2*time.Hour)
	send(t, cluster, text("3"))
	r = start(t, local, opts)
	awaitTotal(t, local, 2)
	assert.Equal(t, "0 3", bodiesIn(t, local))
	assert.Contains(t, r.logged(), "first=1 last=2 count=2")
}
