package space_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/engine/space"
)

const kib, mib = 1 << 10, 1 << 20

var lines = []space.Line{space.New, space.Moving, space.Freeing}

// gaugeAt has the scratch room that package store gives.
func gaugeAt(maxBytes, used int64) space.Gauge {
	scratch := maxBytes/32 + 640*kib
	return space.Gauge{MaxBytes: maxBytes, Used: used, Scratch: scratch, Spare: maxBytes + scratch - used, RowPages: maxBytes}
}

func fits(g space.Gauge, line space.Line, c space.Cost) bool { return g.PastQuota(line, c) <= 0 }

func TestWithoutAQuotaEverythingFits(t *testing.T) {
	g := space.Gauge{MaxBytes: space.Unlimited, Used: 1 << 50, Deliveries: 1 << 40}
	for _, line := range lines {
		assert.True(t, fits(g, line, space.Cost{Bytes: 1 << 40}))
	}
	assert.Equal(t, space.Answers{Text: space.Unlimited}, g.ForAnswers())
}

func TestEachLineGoesFurtherThanTheOneBefore(t *testing.T) {
	for _, maxBytes := range []int64{256 * kib, 8 * mib, 1 << 40} {
		c, g := space.Cost{Bytes: 1000}, gaugeAt(maxBytes, 0)
		for linesPassed, used := range []int64{maxBytes - 2000, maxBytes, maxBytes + g.Margin(), maxBytes + g.Scratch} {
			for _, line := range lines {
				assert.Equal(t, int(line) >= linesPassed, fits(gaugeAt(maxBytes, used), line, c), "line %d with %d of %d", line, used, maxBytes)
			}
		}
		assert.Greater(t, g.OnDisk(space.New, c), g.OnDisk(space.Moving, c))
		assert.Greater(t, g.OnDisk(space.Moving, c), g.OnDisk(space.Freeing, c))
	}
}

func TestWhatFitsStaysWithinTheScratchRoomButForOneMessage(t *testing.T) {
	random, admitted := rand.New(rand.NewPCG(1, 1)), 0
	upTo := func(most int64) int64 { return random.Int64N(1 + most>>random.IntN(12)) }
	for range 100_000 {
		maxBytes := 256*kib + upTo(1<<30)
		g := gaugeAt(maxBytes, maxBytes+maxBytes/32-upTo(maxBytes))
		c := space.Cost{Bytes: upTo(maxBytes / 2), Rewritten: upTo(maxBytes / 4), Leeway: upTo(maxBytes)}
		c.Largest, g.RowPages = upTo(c.Bytes), upTo(g.Used)
		if line := lines[random.IntN(3)]; fits(g, line, c) {
			admitted++
			require.LessOrEqual(t, g.Used+c.Bytes+min(c.Rewritten, g.RowPages), maxBytes+g.Scratch+c.Largest, "line %d: %+v %+v", line, g, c)
		}
	}
	require.Greater(t, admitted, 10_000)
}

func TestCapacityFitsAnEmptyStore(t *testing.T) {
	for _, maxBytes := range []int64{256 * kib, 3*mib + 1, 1 << 40} {
		c := space.Cost{Bytes: space.Capacity(maxBytes), Rewritten: maxBytes, Deliveries: 1 << 20}
		assert.True(t, fits(gaugeAt(maxBytes, 48*kib), space.New, c), maxBytes)
	}
}

func TestNewWorkLeavesTheReserve(t *testing.T) {
	g, c := gaugeAt(8*mib, 7*mib), space.Cost{Bytes: 100 * kib}
	g.Deliveries = 5000
	assert.True(t, fits(g, space.New, c))
	c.Deliveries = 2000
	assert.False(t, fits(g, space.New, c))
	assert.True(t, fits(g, space.Freeing, c))
}

func TestEachGroupCanFollowTheOneBefore(t *testing.T) {
	const size, groups = 3 * mib, 3
	g := gaugeAt(32*mib, 32*mib)
	for finished := 1; finished < groups; finished++ {
		c := space.Cost{Bytes: size / groups, Largest: size, Leeway: space.Leeway(size, finished, groups)}
		require.True(t, fits(g, space.Moving, c), "group %d", finished)
		g.Used += c.Bytes
		require.False(t, fits(g, space.Moving, c), "group %d cannot run ahead", finished)
	}
}

func TestDeadLettersLeaveTheDiskAPageForEachSubscriptionThatHasSome(t *testing.T) {
	g := space.Gauge{Rewritable: 4 * mib}
	deleting, letter := space.Cost{Bytes: 100}, space.Cost{Bytes: 100, Spread: 256}
	assert.Equal(t, g.OnDisk(space.Freeing, deleting)+mib, g.OnDisk(space.Freeing, letter))
	letter.Spread = 100_000
	assert.Greater(t, g.OnDisk(space.Moving, letter), g.OnDisk(space.Freeing, letter))
}

func TestTheDiskKeepsRoomToFireEveryDelay(t *testing.T) {
	g, small := space.Gauge{Largest: 4 * mib}, space.Cost{Bytes: 100}
	firing := g.OnDisk(space.Freeing, space.Cost{Bytes: g.Largest, Largest: g.Largest})
	assert.Greater(t, g.OnDisk(space.New, small), firing)
	assert.Greater(t, g.OnDisk(space.Moving, small), firing)
	letter := space.Cost{Bytes: g.Largest, Largest: g.Largest, Leeway: g.Largest}
	assert.Greater(t, g.OnDisk(space.Moving, letter)-letter.Bytes, firing, "after work that has used all its leeway")
	assert.Greater(t, g.OnDisk(space.New, small), g.OnDisk(space.Moving, letter), "such work fits a store that is just full")
	g.Delays = 100_000
	assert.Greater(t, g.OnDisk(space.New, small), firing+space.Reserve(g.Delays))
}

func TestAnswersHaveLessRoomAsTheStoreFills(t *testing.T) {
	for _, test := range []struct {
		used, deliveries int64
		level            space.Level
		hasText          bool
	}{{4 * mib, 10_000, space.Reserved, true}, {8 * mib, 10_000, space.Unreserved, false}, {9 * mib, 0, space.Exhausted, false}} {
		g := gaugeAt(8*mib, test.used)
		g.Deliveries = test.deliveries
		assert.Equal(t, test.level, g.ForAnswers().Level, "%+v", test)
		assert.Equal(t, test.hasText, g.ForAnswers().Text > 0, "%+v", test)
	}
}

func TestAFullDiskOnlyLowersTheRoomOfAnswers(t *testing.T) {
	pastFirst := func(n space.Line) func(space.Line) bool { return func(line space.Line) bool { return line < n } }
	ample, none := space.Answers{Text: space.Unlimited}, space.Answers{Level: space.Exhausted}
	assert.Equal(t, ample, ample.OnDisk(pastFirst(0)))
	assert.Equal(t, space.Answers{Level: space.Unreserved}, ample.OnDisk(pastFirst(1)))
	assert.Equal(t, none, ample.OnDisk(pastFirst(2)))
	assert.Equal(t, none, none.OnDisk(pastFirst(1)))
}

func TestGarbageCountsBeforeItBreaksTheBound(t *testing.T) {
	assert.False(t, space.IsMostlyDead(20*mib, 20*mib), "a small file is left alone")
	assert.False(t, space.IsMostlyDead(1000*mib, 250*mib), "a chunk that is a quarter dead is not rewritten")
	for _, live := range []int64{0, 10 * mib, 1000 * mib} {
		assert.True(t, space.IsMostlyDead(2*live+32*mib, live+32*mib), live)
	}
}

func TestOnlyTheCopyOfOneMessagePassesTheScratchRoom(t *testing.T) {
	const large = 1_000_000
	g := space.Gauge{MaxBytes: 64 << 20, Used: 64 << 20, Scratch: 2688 << 10, Spare: 2688 << 10, RowPages: 1 << 20}
	assert.LessOrEqual(t, g.PastQuota(space.Freeing, space.Cost{Bytes: g.Spare, Largest: large}), int64(0))
	assert.Positive(t, g.PastQuota(space.Freeing, space.Cost{Bytes: 3205 << 10, Largest: large}))
	assert.LessOrEqual(t, g.PastQuota(space.Freeing, space.Cost{Bytes: 4 * large, Rewritten: 16 << 10, Largest: 4 * large}), int64(0))
}

func TestDeliveriesAreLimitedOnlyWhereTheirRowsCouldPassTheScratchRoom(t *testing.T) {
	g := gaugeAt(64*mib, 64*mib)
	g.RowPages = mib
	assert.Zero(t, g.ForAnswers().AtOnce)
	g.RowPages = 10 * mib
	assert.Equal(t, 84, g.ForAnswers().AtOnce)
	assert.False(t, g.ForAnswers().Crowded)
	g.GroupPages = 2 * mib
	assert.True(t, g.ForAnswers().Crowded)
	g.Spare = 30 * mib
	assert.Zero(t, g.ForAnswers().AtOnce)
}
