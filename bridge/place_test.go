package bridge_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/bridge"
	"github.com/mq/mq/mqtest"
)

// series returns entries for queue 0, stored a second apart from the second `from` on.
func series(name string, from, count int) (entries []mq.Entry) {
	for i := from; i < from+count; i++ {
		e := entry(fmt.Sprint(name, i))
		e.StoreTimestamp = 1e12 + int64(i)*1000
		entries = append(entries, e)
	}
	return entries
}

func bodiesOf(entries []mq.Entry) (bodies []string) {
	for _, e := range entries {
		bodies = append(bodies, string(e.Body))
	}
	return bodies
}

// A broker that loses its latest writes, or a topic, can keep the group's offset.
func TestMirrorLosesNothingWhenAQueueUsesOffsetsAgain(t *testing.T) {
	t.Parallel()
	const before = 20
	for name, c := range map[string]struct{ kept, added int }{
		"lost writes, now shorter": {12, 3},
		"lost writes, now as long": {12, 8},
		"lost writes, now longer":  {12, 15},
		"made anew, now shorter":   {0, 5},
		"made anew, now longer":    {0, 25},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			old, fresh := series("old", 0, before), series("new", 100, c.added)
			first, second, local := mqtest.New(t), mqtest.New(t), mqtest.New(t)
			appendAll(t, first, old...)
			appendAll(t, second, append(old[:c.kept:c.kept], fresh...)...)
			require.NoError(t, second.Log().Commit("a", topic, 0, before))

			server := serveAt(t, first, "")
			start(t, local, bridge.Options{NameServers: []string{server.Addr()}, Group: "a", Mirror: topics})
			awaitIdle(t, first, "a")
			require.NoError(t, server.Close())
			serveAt(t, second, server.Addr())
			appendAll(t, second, series("last", 200, 1)...)
			await(t, "the last message", func() bool {
				messages := held(t, local)
				return string(messages[len(messages)-1].Body) == "last200"
			})
			want := append(append(bodiesOf(old), bodiesOf(fresh)...), "last200")
			assert.ElementsMatch(t, want, byKey(held(t, local))[""])
		})
	}
}

// mirrorUpTo lets a broker's one series of messages grow to a length, and mirrors it. It returns the log.
func (b *javaBroker) mirrorUpTo(t *testing.T, local *mq.Broker, length int) string {
	t.Helper()
	b.locked(func() { b.records = encodedSeries(t, "m", 0, length) })
	r := start(t, local, b.options())
	b.awaitPulls(t)
	require.NoError(t, r.stop())
	return r.logged()
}

func bodiesIn(t *testing.T, b *mq.Broker) string {
	var bodies []string
	for _, m := range held(t, b) {
		bodies = append(bodies, string(m.Body))
	}
	return strings.Join(bodies, " ")
}

func TestMirrorGoesOnFromWhereItsGroupIsMovedTo(t *testing.T) {
	t.Parallel()
	for _, reset := range []bool{false, true} {
		broker, local, fresh := new(javaBroker).start(t), mqtest.New(t), mqtest.New(t)
		broker.mirrorUpTo(t, local, 2)
		broker.locked(func() { broker.offset, broker.reset = "4", reset })
		assert.NotContains(t, broker.mirrorUpTo(t, local, 6), "WARN")
		assert.Equal(t, "m0 m1 m4 m5", bodiesIn(t, local))

		broker.locked(func() { broker.offset, broker.reset = "3", reset })
		broker.mirrorUpTo(t, fresh, 6)
		assert.Equal(t, "m3 m4 m5", bodiesIn(t, fresh))
	}
}

func TestAGroupIsMovedPastTheFirstMessageThatAStoreRefuses(t *testing.T) {
	t.Parallel()
	broker, local := (&javaBroker{offset: "1"}).start(t), mqtest.New(t, mq.Options{MaxMessageSize: 1000})
	broker.locked(func() { broker.records = encoded(t, entry("read"), entry(string(noise(1001))), entry("after")) })
	require.ErrorIs(t, start(t, local, broker.options()).result(), mq.ErrTooLarge)
	broker.locked(func() { broker.offset = "2" })
	start(t, local, broker.options())
	broker.awaitOffset(t, "3")
	assert.Equal(t, "after", bodiesIn(t, local))
}

func TestARestoredStoreGetsAgainWhatNoOtherHasHad(t *testing.T) {
	t.Parallel()
	// Each letter is a machine's turn, which brings two messages. The bar is a's backup.
	for turns, want := range map[string]string{
		"a|a":   "m0 m1 m2 m3 m4 m5",
		"a|aa":  "m0 m1 m2 m3 m4 m5 m6 m7",
		"ba|a":  "m2 m3 m4 m5 m6 m7",
		"a|b":   "m0 m1 m4 m5",
		"a|ab":  "m0 m1 m6 m7",
		"a|ba":  "m0 m1 m4 m5 m6 m7",
		"ab|aa": "m0 m1 m4 m5 m6 m7 m8 m9",
	} {
		t.Run(turns, func(t *testing.T) {
			t.Parallel()
			broker, machines := new(javaBroker).start(t), map[rune]*mq.Broker{'a': mqtest.New(t), 'b': mqtest.New(t)}
			var restored *mq.Broker
			length := 0
			for _, turn := range turns {
				if turn == '|' {
					restored = copyOf(t, machines['a'])
					continue
				}
				length += 2
				broker.mirrorUpTo(t, machines[turn], length)
			}
			assert.Equal(t, length, total(t, machines['a'])+total(t, machines['b']))
			broker.mirrorUpTo(t, restored, length+2)
			assert.Equal(t, want, bodiesIn(t, restored))
		})
	}
}

func TestAMachineThatReadsNothingTakesNoQueueFromARestoredStore(t *testing.T) {
	t.Parallel()
	broker, a := new(javaBroker).start(t), mqtest.New(t)
	broker.mirrorUpTo(t, a, 0)
	restored := copyOf(t, a)
	broker.mirrorUpTo(t, a, 3)
	broker.mirrorUpTo(t, mqtest.New(t), 3)
	broker.mirrorUpTo(t, restored, 4)
	assert.Equal(t, "m0 m1 m2 m3", bodiesIn(t, restored))
}

func TestAServedStoreKnowsWhoHasHadAQueue(t *testing.T) {
	t.Parallel()
	cluster, addr := withTopic(t, mqtest.New(t)), ""
	turn := func(local *mq.Broker) {
		server := serveAt(t, cluster, addr)
		addr = server.Addr()
		send(t, cluster, numbered("k", 0, 28)...)
		r := start(t, local, bridge.Options{NameServers: []string{addr}, Group: "a", Mirror: topics})
		awaitIdle(t, cluster, "a")
		require.NoError(t, r.stop())
		require.NoError(t, server.Close())
	}
	a, b := mqtest.New(t), mqtest.New(t)
	turn(a)
	turn(b)
	turn(a)
	assert.Equal(t, []int{56, 28}, totals(t, a, b))
}

func TestAStoreRestoredFromABackupOfARunningMirror(t *testing.T) {
	t.Parallel()
	cluster, servers := newCluster(t)
	local, opts := mqtest.New(t), bridge.Options{NameServers: servers, Group: "a", Mirror: topics}
	send(t, cluster, numbered("k", 0, 28)...)
	r := start(t, local, opts)
	awaitIdle(t, cluster, "a")
	restored := copyOf(t, local)
	send(t, cluster, numbered("k", 28, 100)...)
	awaitIdle(t, cluster, "a")
	require.NoError(t, r.stop())

	start(t, restored, opts)
	awaitTotal(t, restored, 100)
	awaitIdle(t, cluster, "a")
	assert.Equal(t, byKey(numbered("k", 0, 100)), byKey(held(t, restored)))
}
