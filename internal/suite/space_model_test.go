package suite_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// TestSpaceModel draws a store and a shape of traffic from each seed, and requires that
//
//   - with MaxBytes, the file stays within it, a sixteenth and 1 MiB;
//   - without, it stays within twice the most that has been live, and 64 MiB;
//   - the store drains, and then has room again;
//   - each message reaches each group, or is counted as lost to it.
//
// With -long it goes on until 50 GiB have passed.
func TestSpaceModel(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	var total spaceTotals
	for seed := uint64(0); seed < 12 || *longRun && total.bytes < 50<<30 && seed < 2000; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { newSpaceModel(t, seed, &total).run() })
		})
	}
	t.Logf("total traffic %.1f GiB: %+v", float64(total.bytes)/(1<<30), total)
}

// spaceTotals adds up the runs.
type spaceTotals struct {
	runs, bytes, messages, refused, dropped, expired, reopens, compacts, backups int64
	cancelled, rescheduled, snoozed, abandoned                                   int64
	// These are how near a file has come to each bound, as a share of the allowance beyond MaxBytes or twice the live data.
	nearQuota, nearLive float64
}

// spaceShape is what a seed draws. Chances are in percent.
type spaceShape struct {
	topics, groups, maxBody, maxKeys, maxValue, maxBurst        int
	mixed, ordered, traced                                      bool
	dedup, delay, retry, die, pipe, lag, unique, expire, cancel int
	reschedule, snooze, abandon                                 int
	// Without a quota, the groups catch up at this much live data, so that the traffic is many times as much.
	backlog int64
}

type spaceModel struct {
	*rig
	spaceShape
	random *rand.Rand
	total  *spaceTotals
	sender *mq.Producer

	readers   []*spaceReader // Those of a topic are next to each other.
	out       *mq.Consumer   // It takes what pipelines send.
	open      map[int32]*openMessage
	values    map[string]int64
	next      int
	sentBytes int64

	live, mostLive int64
	dead           int64 // This part of live is dead letters.
	expiring       []*openMessage
	fading         []fading // These parts of it go by themselves.
}

// spaceReader is one group on one topic.
type spaceReader struct {
	*mq.Consumer
	group, topic string
	bit          uint8
	away         bool
	owed         int64 // It has yet to finish so many messages.
	exposed      int64 // It held so many during an Update, which may have dropped them.
}

// openMessage is one that some groups have yet to finish.
type openMessage struct {
	size     int64
	groups   uint8
	expireAt time.Time
}

type fading struct {
	size int64
	at   time.Time
}

func anyOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func newSpaceModel(t *testing.T, seed uint64, total *spaceTotals) *spaceModel {
	random := rand.New(rand.NewPCG(13, seed))
	opts := mq.Options{
		Retention: anyOf(random, -1, -1, 2*time.Second), DedupWindow: anyOf(random, time.Second, 20*time.Second),
		UnsafeNoSync: random.IntN(4) > 0 || !*longRun, // Only a file that is synced grows ahead of its pages.
	}
	maxBody := anyOf(random, 1, 100, 2000, 5000, 40_000, 200_000, 1000_000, 1000_000)
	quotas := []int64{256 << 10, 1 << 20, 3 << 20, 8 << 20, 24 << 20, 64 << 20}[:scaled(3, 6)]
	if seed >= 30 { // The later seeds of the long form are for volume.
		maxBody, quotas = 1000_000, quotas[3:]
	}
	if seed%3 != 0 {
		opts.MaxBytes = anyOf(random, quotas...)
		opts.DropOldest, opts.Retention = random.IntN(2) == 0, anyOf(random, opts.Retention, 0)
		maxBody = min(maxBody, int(opts.MaxBytes/16))
	}
	shape := spaceShape{
		topics: anyOf(random, 1, 1, 3, 20, 200), groups: anyOf(random, 1, 1, 2, 3), maxBody: maxBody,
		maxKeys: anyOf(random, 0, 0, 2, 40), maxValue: anyOf(random, 10, 3000, maxBody), maxBurst: anyOf(random, 3, 100, 1000),
		mixed: random.IntN(3) == 0, ordered: random.IntN(4) == 0,
		dedup: anyOf(random, 0, 0, 10, 100), delay: anyOf(random, 0, 1, 20, 90), retry: anyOf(random, 0, 1, 20, 95),
		die: anyOf(random, 0, 1, 20), pipe: anyOf(random, 0, 5, 50), lag: anyOf(random, 0, 20, 70),
		unique: anyOf(random, 0, 0, 10, 100), expire: anyOf(random, 0, 0, 10, 100), cancel: anyOf(random, 0, 20, 90),
		reschedule: anyOf(random, 0, 20, 90), snooze: anyOf(random, 0, 5, 50), abandon: anyOf(random, 0, 5, 50),
		backlog: anyOf[int64](random, 1, 8, 32, 128) << 20,
	}
	if opts.MaxBytes != 0 { // Each topic and group takes some room of its own.
		shape.topics = min(shape.topics, int(opts.MaxBytes>>14))
		shape.traced = seed%4 == 1 // The count of live data leaves traces out, so only a quota bounds them here.
	}
	t.Logf("MaxBytes %d, DropOldest %t, Retention %s, %+v", opts.MaxBytes, opts.DropOldest, opts.Retention, shape)
	m := &spaceModel{
		rig: newRig(t, opts), spaceShape: shape, random: random, total: total,
		open: map[int32]*openMessage{}, values: map[string]int64{},
	}
	for _, topic := range numerals(shape.topics) {
		for group := range shape.groups {
			m.readers = append(m.readers, &spaceReader{group: fmt.Sprint("g", group), topic: topic, bit: 1 << group})
		}
	}
	m.join()
	return m
}

func (m *spaceModel) chance(percent int) bool { return m.random.IntN(100) < percent }

func (m *spaceModel) join() {
	m.sender, m.out = m.plainProducer(), m.worker(mq.ConsumerOptions{Group: "out", Topic: "out"})
	for _, r := range m.readers {
		r.Consumer = m.consumer(mq.ConsumerOptions{
			Group: r.group, Topic: r.topic, Ordered: m.ordered, MaxAttempts: -1, Backoff: []time.Duration{3 * time.Second}, Jitter: 0.5,
			Trace: m.traced,
		})
	}
}

func (m *spaceModel) run() {
	maxSteps, maxMessages, maxBytes := scaled(300, 1000), scaled(8000, 20_000), int64(scaled(100, 4096))<<20
	if *longRun && m.maxBody >= 500_000 { // Large bodies are the quickest way to much traffic.
		maxSteps *= 4
	}
	steps := 0
	for ; steps < maxSteps && m.next < maxMessages && m.sentBytes < maxBytes; steps++ {
		switch dice := m.random.IntN(scaled(300, 1000)); {
		case dice < 3:
			[]func(){m.reopenAndJoin, m.compact, m.backUp}[dice]()
		case dice%50 == 3:
			m.changeWhoIsAway()
		case dice%50 == 4:
			m.discardDeadLetters()
		case dice%10 == 5:
			m.changeValue()
		case dice%5 == 1:
			m.consumeRound()
		case m.opts.MaxBytes == 0 && m.live > m.backlog:
			m.catchUp()
		default:
			m.sendBurst()
		}
		m.checkBounds()
	}
	m.drain()
	m.total.runs++
	m.t.Logf("%d steps, %s sent, most live %s, file %s", steps, inMiB(m.sentBytes), inMiB(m.mostLive), inMiB(m.sizeOnDisk()))
}

func (m *spaceModel) checkBounds() {
	size := m.sizeOnDisk()
	if quota := m.opts.MaxBytes; quota != 0 {
		m.total.nearQuota = max(m.total.nearQuota, float64(size-quota)/float64(quotaOverhead(quota)))
		m.requireWithinQuota()
		return
	}
	// The short form has too little traffic to pass 64 MiB, so it is held to less.
	slack := int64(scaled(40, 64)) << 20
	m.total.nearLive = max(m.total.nearLive, float64(size-2*m.mostLive)/float64(slack))
	if size > 2*m.mostLive+slack {
		require.FailNow(m.t, "the file is too large", "%s for %s: %+v", inMiB(size), inMiB(m.mostLive), m.stats().Room)
	}
}

func (m *spaceModel) addLive(size int64) {
	m.live += size
	m.mostLive = max(m.mostLive, m.live)
}

// fade has some live bytes go after a time.
func (m *spaceModel) fade(size int64, after time.Duration) {
	m.fading = append(m.fading, fading{size, time.Now().Add(after)})
}

func (m *spaceModel) sleep(d time.Duration) {
	time.Sleep(d)
	now, left := time.Now(), m.fading[:0]
	for _, f := range m.fading {
		if f.at.Before(now) {
			m.live -= f.size
		} else {
			left = append(left, f)
		}
	}
	m.fading = left
	m.expiring = slices.DeleteFunc(m.expiring, func(message *openMessage) bool {
		if message.groups != 0 && message.expireAt.Before(now) {
			m.live -= message.size
		}
		return message.groups == 0 || message.expireAt.Before(now)
	})
}

// stored reports whether a request has succeeded. Only a quota may refuse one.
func (m *spaceModel) stored(err error) bool {
	if m.opts.MaxBytes != 0 && (errors.Is(err, mq.ErrFull) || errors.Is(err, mq.ErrTooLarge)) {
		m.total.refused++
		return false
	}
	require.NoError(m.t, err)
	return true
}

func (m *spaceModel) drawMessage() (message mq.Message, topic int) {
	limit := m.maxBody
	if m.mixed {
		limit = 1 + limit>>m.random.IntN(12)
	}
	topic = m.random.IntN(m.topics)
	message = numbered(m.readers[topic*m.groups].topic, m.next, 1+m.random.IntN(min(limit, m.maxBody)))
	m.next++
	for range m.random.IntN(m.maxKeys + 1) {
		message.Keys = append(message.Keys, fmt.Sprint(m.random.IntN(1000)))
	}
	if m.chance(m.dedup) {
		message.DedupKey = fmt.Sprint(m.next)
	}
	if m.chance(m.delay) {
		message.Delay = time.Duration(1+m.random.IntN(10_000)) * time.Millisecond
	}
	if m.chance(m.unique) || message.Delay > 0 && m.chance(m.reschedule) {
		message.UniqueKey = fmt.Sprint(m.next)
	}
	if m.chance(m.expire) {
		message.ExpireAt = time.Now().Add(message.Delay + time.Duration(1+m.random.IntN(20_000))*time.Millisecond)
	}
	if m.ordered {
		message.OrderKey = fmt.Sprint(m.random.IntN(500))
	}
	return message, topic
}

// sendBurst sends some messages in one commit, and sometimes goes on until it is refused.
func (m *spaceModel) sendBurst() {
	for fill := m.opts.MaxBytes != 0 && m.chance(3); ; m.checkBounds() {
		var batch []mq.Message
		var topics []int
		room := 4 << 20
		if m.opts.MaxBytes != 0 {
			room = min(room, int(m.opts.MaxBytes/8))
		}
		for count := 1 + m.random.IntN(m.maxBurst); len(batch) < count && room > 0; {
			message, topic := m.drawMessage()
			batch, topics, room = append(batch, message), append(topics, topic), room-int(liveSize(message))
		}
		if !m.stored(m.sendAll(m.sender, batch)) {
			return
		}
		for i, message := range batch {
			m.noteSent(message, topics[i])
			isNamedDelay := message.Delay > 0 && message.UniqueKey != ""
			if isNamedDelay && m.chance(m.reschedule) {
				m.rescheduleSent(message)
			}
			if isNamedDelay && m.chance(m.cancel) {
				m.cancelSent(message, topics[i])
			}
		}
		if !fill || m.opts.DropOldest && m.chance(5) {
			return
		}
	}
}

// liveSize is the formula under "Sizing" in docs/operations.md.
func liveSize(message mq.Message) int64 {
	size := len(message.Body) + 170 + 20*len(message.Keys)
	for _, hasRows := range []bool{message.Delay > 0, message.UniqueKey != "", !message.ExpireAt.IsZero()} {
		if hasRows {
			size += 200
		}
	}
	return int64(size)
}

func (m *spaceModel) noteSent(message mq.Message, topic int) {
	size := liveSize(message)
	m.open[message.Flag] = &openMessage{size: size, groups: 1<<m.groups - 1, expireAt: message.ExpireAt}
	for _, r := range m.readers[topic*m.groups:][:m.groups] {
		r.owed++
	}
	m.addLive(size)
	m.sentBytes, m.total.bytes, m.total.messages = m.sentBytes+size, m.total.bytes+size, m.total.messages+1
	if message.DedupKey != "" {
		m.addLive(150)
		m.fade(150, m.opts.DedupWindow)
	}
	if !message.ExpireAt.IsZero() {
		m.expiring = append(m.expiring, m.open[message.Flag])
	}
}

func (m *spaceModel) cancelSent(message mq.Message, topic int) {
	require.NoError(m.t, m.Cancel(context.Background(), message.Topic, message.UniqueKey))
	for _, r := range m.readers[topic*m.groups:][:m.groups] {
		r.owed--
	}
	m.live -= m.open[message.Flag].size
	m.open[message.Flag].groups = 0
	m.total.cancelled++
}

// rescheduleSent brings a delay forward, so that it stays before its expiry.
func (m *spaceModel) rescheduleSent(message mq.Message) {
	at := time.Now().Add(max(message.Delay/2, time.Millisecond))
	if m.stored(m.Reschedule(context.Background(), message.Topic, message.UniqueKey, at)) {
		m.total.rescheduled++
	}
	m.checkBounds()
}

func (m *spaceModel) changeValue() {
	key, size := fmt.Sprint(m.random.IntN(4)), m.random.IntN(m.maxValue+1)
	err := m.Update(context.Background(), func(tx *mq.Tx) error {
		if size%4 == 0 {
			size = 0
			return tx.Delete(key)
		}
		return tx.Put(key, bulkNoise[:size])
	})
	if m.stored(err) {
		m.addLive(int64(size) - m.values[key])
		m.values[key] = int64(size)
	}
}

func (m *spaceModel) changeWhoIsAway() {
	for _, r := range m.readers {
		r.away = m.chance(m.lag)
	}
}

// ready returns some of what a consumer can get now.
func (m *spaceModel) ready(c *mq.Consumer, most int) []*mq.Delivery {
	ctx, cancel := context.WithTimeout(context.Background(), time.Microsecond)
	defer cancel()
	deliveries, err := c.ReceiveBatch(ctx, most)
	if !errors.Is(err, context.DeadlineExceeded) {
		require.NoError(m.t, err)
	}
	return deliveries
}

func (m *spaceModel) consumeRound() {
	for _, r := range m.readers {
		if !r.away && r.owed > 0 {
			m.consume(r)
		}
	}
	m.consumeOut()
	m.sleep(time.Duration(m.random.IntN(2000)) * time.Millisecond)
}

func (m *spaceModel) catchUp() {
	for _, r := range m.readers {
		r.away = false
	}
	m.consumeRound()
	m.discardDeadLetters()
}

func (m *spaceModel) consume(r *spaceReader) {
	for more := true; more; m.checkBounds() {
		if m.chance(m.pipe) {
			for _, d := range m.ready(r.Consumer, 1) {
				m.pipeOn(r, d)
			}
		}
		deliveries := m.ready(r.Consumer, 100)
		for _, d := range deliveries {
			m.answer(r, d)
		}
		more = len(deliveries) > 0
	}
}

func (m *spaceModel) answer(r *spaceReader, d *mq.Delivery) {
	message := m.open[d.Flag]
	// A dead letter whose original another group keeps is a copy, which MaxBytes allows on top.
	mayDie := message != nil && message.groups == r.bit
	switch {
	case m.chance(m.snooze):
		require.NoError(m.t, d.Nack(mq.Snooze(time.Duration(1+m.random.IntN(5000))*time.Millisecond)))
		m.total.snoozed++
	case d.Attempt < 3 && m.chance(m.retry):
		require.NoError(m.t, d.Nack(errors.New(strings.Repeat("later ", anyOf(m.random, 1, 1, 100)))))
		if mayDie && m.chance(m.abandon) {
			m.abandonRetry(r, d)
		}
	case mayDie && m.chance(m.die):
		require.NoError(m.t, d.Nack(mq.Permanent(errors.New("never"))))
		m.finishAsDead(r, d)
	default:
		require.NoError(m.t, d.Ack())
		m.finish(r, d)
	}
}

func (m *spaceModel) abandonRetry(r *spaceReader, d *mq.Delivery) {
	require.NoError(m.t, m.Abandon(context.Background(), r.group, d.ID))
	m.finishAsDead(r, d)
	m.total.abandoned++
}

func (m *spaceModel) finishAsDead(r *spaceReader, d *mq.Delivery) {
	size := m.open[d.Flag].size
	m.dead += size
	m.addLive(size)
	m.finish(r, d)
}

// pipeOn acks a message in an Update that sends a part of it on.
func (m *spaceModel) pipeOn(r *spaceReader, d *mq.Delivery) {
	output := mq.Message{Topic: "out", Body: d.Body[:1+m.random.IntN(len(d.Body))]}
	if m.opts.DropOldest {
		r.exposed++
	}
	if !m.stored(m.Update(context.Background(), func(tx *mq.Tx) error { return errors.Join(d.AckTx(tx), m.sender.SendTx(tx, output)) })) {
		require.NoError(m.t, d.Release())
		return
	}
	m.addLive(liveSize(output))
	m.finish(r, d)
}

func (m *spaceModel) consumeOut() {
	for deliveries := m.ready(m.out, 100); len(deliveries) > 0; deliveries = m.ready(m.out, 100) {
		for _, d := range deliveries {
			require.NoError(m.t, d.Ack())
			m.fade(liveSize(d.Message), m.opts.Retention)
		}
	}
}

func (m *spaceModel) finish(r *spaceReader, d *mq.Delivery) {
	message := m.open[d.Flag]
	if message == nil || message.groups&r.bit == 0 {
		require.FailNow(m.t, "a message has come again, or was never stored", "number %d to %s", d.Flag, r.group)
	}
	r.owed--
	message.groups &^= r.bit
	if message.groups == 0 {
		delete(m.open, d.Flag)
		m.fade(message.size, m.opts.Retention)
	}
}

func (m *spaceModel) discardDeadLetters() {
	require.NoError(m.t, m.Flush(context.Background()))
	for _, r := range m.readers[:m.groups] {
		require.NoError(m.t, errorOnly(m.Discard(context.Background(), r.group, nil)))
	}
	m.live, m.dead = m.live-m.dead, 0
}

func (m *spaceModel) reopenAndJoin() {
	m.reopen()
	m.join()
	m.total.reopens++
}

func (m *spaceModel) compact() {
	require.NoError(m.t, m.Compact(context.Background()))
	m.total.compacts++
}

// backUp goes on with the backup in the store's place.
func (m *spaceModel) backUp() {
	file, err := os.Create(m.path + ".backup")
	require.NoError(m.t, err)
	require.NoError(m.t, errors.Join(m.Backup(context.Background(), file), file.Close(), m.Close(), os.Rename(file.Name(), m.path)))
	m.rig.open()
	m.join()
	m.total.backups++
}

// drain has each group pipe or ack all that is left, and then looks at the counts.
func (m *spaceModel) drain() {
	m.retry, m.snooze, m.die, m.lag = 0, 0, 0, 0
	m.changeWhoIsAway()
	for range 3 {
		m.sleep(time.Minute)
		m.consumeRound()
	}
	counts := map[[2]string]mq.GroupStats{}
	for _, g := range m.stats().Groups {
		counts[[2]string{g.Group, g.Topic}] = g
	}
	for _, r := range m.readers {
		g := counts[[2]string{r.group, r.topic}]
		lost := g.Dropped + g.Expired
		require.Zero(m.t, g.Ready+g.InFlight+g.Retrying, "%+v", g)
		require.True(m.t, g.Dropped == 0 || m.opts.DropOldest, "%+v", g)
		require.True(m.t, r.owed <= lost && lost <= r.owed+r.exposed, "%d never came: %+v", r.owed, g)
		m.total.dropped, m.total.expired = m.total.dropped+g.Dropped, m.total.expired+g.Expired
	}
	m.discardDeadLetters()
	m.sendNumbered("out", 0, 1, int(min(m.opts.MaxBytes/4, 1000_000))+1)
	m.checkBounds()
}
