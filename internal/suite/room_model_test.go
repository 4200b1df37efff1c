package suite_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// The space model draws a store, a shape of traffic and a series of calls from a seed, and requires that
//
//   - the file stays within twice the most that it has had to hold, and 64 MiB;
//   - with MaxBytes, it stays within that, a sixteenth and 1 MiB;
//   - a call that is refused has changed nothing, and one that frees room is not refused;
//   - delays fire on time, however full the store is;
//   - a full store opens and drains, and then has room again;
//   - each message reaches each group once, or is counted as lost to it.

// spaceLimit is what stops a store's sends.
type spaceLimit string

const (
	noLimit    spaceLimit = "none"
	quotaLimit spaceLimit = "quota"
	diskLimit  spaceLimit = "disk"
)

func TestSpaceModel(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	for _, limit := range []spaceLimit{noLimit, quotaLimit} {
		eachSpaceSeed(t, limit, 4, func(t *testing.T, shape spaceShape, total *spaceTotals) {
			synctest.Test(t, func(t *testing.T) { runSpaceModel(newRig(t, shape.options), shape, total) })
		})
	}
}

// eachSpaceSeed runs a few seeds, or with -long a hundred.
func eachSpaceSeed(t *testing.T, limit spaceLimit, few int, run func(*testing.T, spaceShape, *spaceTotals)) {
	var total spaceTotals
	for seed := range uint64(scaled(few, 100)) {
		t.Run(fmt.Sprint(limit, "/", seed), func(t *testing.T) { run(t, drawSpaceShape(limit, seed), &total) })
	}
	t.Logf("%s: %+v", limit, total)
}

// TestSpaceModelOver50GiB has large bodies, which are the quickest way to much traffic.
func TestSpaceModelOver50GiB(t *testing.T) {
	if !*longRun {
		t.Skip("it runs only with -long")
	}
	var total spaceTotals
	for seed := uint64(1000); total.bytes < 50<<30 && seed < 2000; seed++ {
		shape := drawSpaceShape([]spaceLimit{noLimit, noLimit, quotaLimit}[seed%3], seed)
		shape.maxBody, shape.mixed, shape.maxBytes, shape.steps = 1000_000, false, 4<<30, 10_000
		if shape.limit == quotaLimit {
			shape.room, shape.options.MaxBytes = 64<<20, 64<<20
		}
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { runSpaceModel(newRig(t, shape.options), shape, &total) })
		})
		t.Logf("%.1f GiB so far: %+v", float64(total.bytes)/(1<<30), total)
	}
}

// spaceTotals adds up the runs.
type spaceTotals struct {
	runs, calls, bytes, messages, refused, dropped, expired int64
	largestFile, itsBound                                   int64
	// The most that a file has used of what each bound allows beyond MaxBytes, or beyond twice the live data.
	nearQuota, nearLive float64
}

// spaceShape is what a seed draws. Chances are in percent.
type spaceShape struct {
	seed    uint64
	limit   spaceLimit
	options mq.Options
	room    int64 // MaxBytes, or the size of the disk

	steps, maxMessages int
	maxBytes           int64
	backlog            int64 // without a limit, the groups catch up each time that so much has been sent

	topics, topicsPerConsumer, groups    int
	skew                                 float64 // 1 draws topics evenly, and more favours the first
	maxBody, maxKeys, maxValue, maxBurst int
	maxDelay                             time.Duration
	keyConcurrency, orderKeys            int
	mixed, ordered, traced               bool

	dedup, delay, unique, expire           int
	retry, snooze, die, abandon, pipe, lag int
}

func anyOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func drawSpaceShape(limit spaceLimit, seed uint64) spaceShape {
	random := rand.New(rand.NewPCG(uint64(limit[0]), seed))
	s := spaceShape{
		seed: seed, limit: limit, room: math.MaxInt32,
		options: mq.Options{
			Retention: anyOf(random, -1, -1, 2*time.Second), DedupWindow: anyOf(random, time.Second, 20*time.Second),
			// Only a file that is synced grows ahead of its pages, and has the disk set room aside.
			UnsafeNoSync: (random.IntN(4) > 0 || !*longRun) && limit != diskLimit,
		},
		steps: scaled(150, 1000), maxMessages: scaled(5000, 40_000), maxBytes: int64(scaled(150, 1024)) << 20,
		backlog: anyOf[int64](random, 1, 4, 16, int64(scaled(16, 128))) << 20,
		topics:  anyOf(random, 1, 3, 20, 200, 2000), groups: anyOf(random, 1, 1, 2, 3), skew: anyOf(random, 1.0, 1, 3, 10),
		maxBody: anyOf(random, 1, 100, 2000, 5000, 40_000, 40_000, 200_000, 1000_000),
		maxKeys: anyOf(random, 0, 0, 2, 40), maxBurst: anyOf(random, 3, 100, 1000), maxDelay: anyOf(random, 10*time.Second, 10*time.Minute),
		mixed: random.IntN(3) == 0, ordered: random.IntN(4) == 0,
		dedup: anyOf(random, 0, 0, 10, 100), delay: anyOf(random, 0, 1, 20, 90),
		unique: anyOf(random, 0, 0, 10, 100), expire: anyOf(random, 0, 0, 10, 100),
		retry: anyOf(random, 0, 1, 20, 95), snooze: anyOf(random, 0, 5, 50), die: anyOf(random, 0, 1, 20),
		abandon: anyOf(random, 0, 2, 10), pipe: anyOf(random, 0, 5, 50), lag: anyOf(random, 0, 20, 70),
	}
	s.orderKeys = 500
	if seed%3 == 1 {
		s.keyConcurrency, s.orderKeys = anyOf(random, 1, 30), anyOf(random, 2, 500)
	}
	switch limit {
	case noLimit:
		s.maxBody, s.maxDelay = max(s.maxBody, anyOf(random, 1, 5000, 40_000)), 10*time.Second
		if seed%8 == 7 { // Garbage shows soonest where little stays, and many topics share each chunk.
			s.topics, s.groups, s.maxBody, s.mixed, s.backlog, s.maxBurst = max(s.topics, 200), 1, 2000, false, 1<<17, 100
			s.maxKeys, s.dedup, s.delay, s.retry, s.snooze, s.die, s.pipe = 0, 0, 0, 0, 0, 0, 0
			s.steps, s.maxMessages, s.options.Retention = 10*s.steps, 6*s.maxMessages, time.Second
		}
	case quotaLimit:
		s.room = anyOf(random, []int64{256 << 10, 1 << 20, 3 << 20, 8 << 20, 24 << 20, 64 << 20}[:scaled(4, 6)]...)
		s.options.MaxBytes = s.room
	case diskLimit:
		s.room = anyOf(random, []int64{6 << 20, 8 << 20, 16 << 20, 64 << 20}[:scaled(2, 4)]...)
		s.options.MaxBytes = anyOf[int64](random, 0, 0, 1<<30)
	}
	if limit != noLimit {
		s.options.DropOldest = random.IntN(3) == 0 && s.options.MaxBytes != 0
		s.options.Retention = anyOf(random, s.options.Retention, 0)
		s.traced = random.IntN(4) == 0 // The count of live data leaves traces out, so only a limit bounds them here.
	}
	s.maxBody = min(s.maxBody, int(s.room/16))
	s.maxValue = anyOf(random, 10, min(3000, s.maxBody), s.maxBody)
	s.topics = min(s.topics, int(s.room>>13)/s.groups) // Each topic and group takes some room of its own.
	s.topicsPerConsumer = max(anyOf(random, 1, 10, 1000), s.topics/100)
	if *longRun && s.topics*s.groups > 1024 && (limit != noLimit || s.abandon > 0) { // A refusal or an Abandon reads every topic.
		s.steps, s.maxMessages = s.steps/5, s.maxMessages/5
	}
	return s
}

type spaceModel struct {
	*rig
	spaceShape
	random *rand.Rand
	total  *spaceTotals

	sender  *mq.Producer
	readers []*spaceReader
	out     *mq.Consumer // takes what pipelines send

	open    []map[int32]*openMessage // by topic and number
	tallies [][maxSpaceGroups]groupTally
	aged    map[int]bool   // the topics that have a MaxAge
	delays  []*openMessage // those that may still wait
	halves  []*openMessage
	letters map[groupMessage]*letter
	values  map[string]*holding
	next    int

	sentBytes, caughtUpAt int64
	holdings              []*holding
	live, mostLive        int64
	largest               int64 // of the holdings so far
	wasRefused            bool  // the last call that could be
}

// holding is some bytes that the store has to hold, until a time unless that is zero.
type holding struct {
	size  int64
	until time.Time
}

func (h *holding) endAfter(d time.Duration) {
	if end := time.Now().Add(d); h.until.IsZero() || end.Before(h.until) {
		h.until = end
	}
}

func (m *spaceModel) hold(size int64, until time.Time) *holding {
	h := &holding{size, until}
	m.holdings, m.live = append(m.holdings, h), m.live+size
	m.mostLive, m.largest = max(m.mostLive, m.live), max(m.largest, size)
	return h
}

func (m *spaceModel) sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
	now := time.Now()
	m.holdings = slices.DeleteFunc(m.holdings, func(h *holding) bool {
		ended := !h.until.IsZero() && !h.until.After(now)
		if ended {
			m.live -= h.size
		}
		return ended
	})
}

func (m *spaceModel) chance(percent int) bool { return m.random.IntN(100) < percent }

func (m *spaceModel) upTo(d time.Duration) time.Duration {
	return time.Duration(1+m.random.Int64N(d.Milliseconds())) * time.Millisecond
}

func runSpaceModel(r *rig, shape spaceShape, total *spaceTotals) {
	r.t.Logf("%+v", shape)
	m := &spaceModel{
		rig: r, spaceShape: shape, random: rand.New(rand.NewPCG(13, shape.seed)), total: total,
		tallies: make([][maxSpaceGroups]groupTally, shape.topics), aged: map[int]bool{},
		letters: map[groupMessage]*letter{}, values: map[string]*holding{},
	}
	for range m.topics {
		m.open = append(m.open, map[int32]*openMessage{})
	}
	m.hold(int64(m.topics*m.groups)*1000, time.Time{})
	m.createReaders()
	steps := 0
	for ; steps < m.steps && m.next < m.maxMessages && m.sentBytes < m.maxBytes; steps++ {
		m.drawCall()()
		m.checkBounds()
	}
	if m.limit != noLimit {
		m.refill()
	}
	m.drain()
	total.runs, total.calls = total.runs+1, total.calls+int64(steps)
	r.t.Logf("%d steps, %s sent, most live %s, file %s", steps, inMiB(m.sentBytes), inMiB(m.mostLive), inMiB(m.sizeOnDisk()))
}

// refill ends a run with a store that is full, often of one kind of message, and opens that.
func (m *spaceModel) refill() {
	if m.chance(70) {
		m.catchUp()
		m.delay, m.expire = anyOf(m.random, 0, 100, 100), anyOf(m.random, 0, 100)
		m.maxBody, m.mixed = int(min(m.room/16, anyOf[int64](m.random, 5000, 80_000))), false
	}
	m.fill()
	for range 4 {
		m.changeDelays()
	}
	m.abortOrReplace()
	m.reopenAndJoin()
}

func (m *spaceModel) drawCall() func() {
	if m.limit == noLimit && m.sentBytes > m.caughtUpAt+m.backlog {
		return m.catchUp
	}
	// Those that may copy or read the whole store are rarer in a long run, so that the file has time to grow.
	if m.random.IntN(m.steps) < 4 {
		return anyOf(m.random, m.reopenAndJoin, m.compact, m.backUp, m.verify, m.deleteGroup, m.awaitDelays)
	}
	switch dice := m.random.IntN(100); {
	case dice < 48:
		return m.sendBurst
	case dice < 50 && m.limit != noLimit:
		return m.fill
	case dice < 65:
		return m.consumeRound
	case dice < 85:
		return anyOf(m.random, m.sendOne, m.sendHalf, m.changeValue, m.changeDelays, m.abortOrReplace)
	}
	return anyOf(m.random, m.changeWhoIsAway, m.discardLetters, m.redriveLetters, m.resolveHalves,
		m.seek, m.deleteTopic, m.configureTopic, m.pauseAndResume, m.sendBack)
}

func (m *spaceModel) checkBounds() {
	size, bound := m.sizeOnDisk(), int64(math.MaxInt64)
	switch m.limit {
	case quotaLimit:
		bound = m.room + quotaOverhead(m.room) + max(m.largest-m.room/32, 0) // Such a message may be there twice.
		m.total.nearQuota = max(m.total.nearQuota, float64(size-m.room)/float64(quotaOverhead(m.room)))
	case noLimit:
		slack := int64(scaled(40, 64)) << 20 // The short form has little traffic, so it is held to less.
		bound = 2*m.mostLive + slack
		m.total.nearLive = max(m.total.nearLive, float64(size-2*m.mostLive)/float64(slack))
	case diskLimit:
		return
	}
	if size > m.total.largestFile {
		m.total.largestFile, m.total.itsBound = size, bound
	}
	if size > bound {
		require.FailNow(m.t, "the file is too large", "%s, where %s are allowed: %+v", inMiB(size), inMiB(bound), m.stats().Room)
	}
}

// try makes a call that a limit may refuse, and reports whether it has gone through.
func (m *spaceModel) try(call func(context.Context) error) bool {
	m.t.Helper()
	var before map[string]string
	// Comparing reads every topic, and a long run may have many thousands of refusals in a row.
	isDue := m.total.refused%int64(scaled(1, 1+m.topics/20)) == 0
	if m.limit != noLimit && (m.wasRefused && isDue || !m.wasRefused && m.random.IntN(m.topics) < 20) {
		before = m.contents()
	}
	err := call(context.Background())
	m.checkBounds()
	m.wasRefused = m.limit != noLimit && (errors.Is(err, mq.ErrFull) || errors.Is(err, mq.ErrTooLarge))
	if !m.wasRefused {
		require.NoError(m.t, err)
		return true
	}
	m.total.refused++
	if before != nil {
		after := m.contents()
		require.Len(m.t, after, len(before), "after %v", err)
		for name := range before {
			require.Equal(m.t, before[name], after[name], "%s, after %v", name, err)
		}
	}
	return false
}

// must makes a call that no limit may refuse.
func (m *spaceModel) must(err error) {
	m.t.Helper()
	require.NoError(m.t, err)
	m.checkBounds()
}

// contents describes what a refused call must leave as it is. History and traces
// may go when the store is full, and dead letters follow whenever there is room.
func (m *spaceModel) contents() map[string]string {
	synctest.Wait()
	stats := m.stats()
	contents := map[string]string{"halves": fmt.Sprint(stats.Halves)}
	for _, topic := range stats.Topics {
		if !strings.Contains(topic.Name, "TRACE") && !strings.HasPrefix(topic.Name, "%DLQ%") {
			contents[topic.Name] = fmt.Sprint(topic.Queues, topic.MaxAge, topic.Total, topic.Delayed, topic.Dropped)
		}
	}
	return contents
}

// drain has each group pipe or ack all that is left, and then looks at the counts.
func (m *spaceModel) drain() {
	m.awaitDelays()
	m.resolveHalves()
	m.retry, m.snooze, m.die = 0, 0, 0
	for quiet, rounds := 0, 0; quiet < 2; rounds++ {
		require.Less(m.t, rounds, 1000, "the store does not drain")
		m.discardLetters()
		m.sleep(time.Minute)
		quiet++
		if m.consumeAll() > 0 {
			quiet = 0
		}
	}
	m.checkTallies()
	m.checkValues()
	for key := range m.values {
		m.must(m.Update(context.Background(), func(tx *mq.Tx) error { return tx.Delete(key) }))
	}
	size := m.room / 8
	if m.limit == diskLimit { // A disk must have room for three of them.
		size = m.room / 16
	}
	m.must(errorOnly(m.sender.Send(context.Background(), numbered("out", 0, int(min(size, 1000_000))))))
}
