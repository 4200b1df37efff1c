package suite_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// This file has the space model's groups, and the calls that steer them.

const maxSpaceGroups = 3

// spaceReader is one group's consumer of some topics.
type spaceReader struct {
	*mq.Consumer
	group  int
	topics []string
	away   bool
}

// groupTally is what the model knows of one group's counts on one topic.
type groupTally struct {
	exposed int64 // messages that it held during a call which may have dropped them
	inexact bool  // it has been moved or given letters, so its counts have only a lower bound
}

func steered(tallies [maxSpaceGroups]groupTally, is bool) [maxSpaceGroups]groupTally {
	for i := range tallies {
		tallies[i].inexact = tallies[i].inexact || is
	}
	return tallies
}

type groupMessage struct {
	group  int
	number int32
}

// letter is the copies that one group has of a message.
type letter struct {
	dead, redriven []*holding
	topic          int
	restarted      int // those that a rewind has found given up, but still without room for their letters
	mayBeLost      bool
}

func groupName(group int) string { return fmt.Sprint("g", group) }

func (m *spaceModel) createReaders() {
	for group := range m.groups {
		for topics := range slices.Chunk(numerals(m.topics), m.topicsPerConsumer) {
			m.readers = append(m.readers, &spaceReader{group: group, topics: topics})
		}
	}
	m.joinAll()
}

func (m *spaceModel) joinAll() {
	m.sender = m.producer(mq.ProducerOptions{Group: "senders", Compression: mq.NoCompression, Trace: m.traced})
	m.out = m.worker(mq.ConsumerOptions{Group: "out", Topic: "out"})
	m.join(func(*spaceReader) bool { return true })
}

func (m *spaceModel) join(joins func(*spaceReader) bool) {
	for _, r := range m.readers {
		if joins(r) {
			r.Consumer = m.consumer(mq.ConsumerOptions{
				Group: groupName(r.group), Topics: r.topics, Ordered: m.ordered, KeyConcurrency: m.keyConcurrency,
				MaxAttempts: -1, Backoff: []time.Duration{3 * time.Second}, Jitter: 0.5, Trace: m.traced,
			})
		}
	}
}

func (m *spaceModel) changeWhoIsAway() {
	for _, r := range m.readers {
		r.away = m.chance(m.lag)
	}
}

// ready returns some of what a consumer can get now.
func (m *spaceModel) ready(c *mq.Consumer, most int) []*mq.Delivery {
	ctx, cancel := context.WithTimeout(context.Background(), time.Nanosecond)
	defer cancel()
	deliveries, err := c.ReceiveBatch(ctx, most)
	if !errors.Is(err, context.DeadlineExceeded) {
		require.NoError(m.t, err)
	}
	return deliveries
}

func (m *spaceModel) consumeRound() {
	for _, r := range m.readers {
		if !r.away {
			m.consume(r)
		}
	}
	m.consumeOut()
	m.sleep(m.upTo(2 * time.Second))
}

// consumeAll returns the number of deliveries.
func (m *spaceModel) consumeAll() (n int) {
	for _, r := range m.readers {
		n += m.consume(r)
	}
	return n + m.consumeOut()
}

func (m *spaceModel) catchUp() {
	m.caughtUpAt = m.sentBytes
	m.consumeAll()
	m.discardLetters()
	m.sleep(m.upTo(4 * time.Second))
}

func (m *spaceModel) consumeOut() (n int) {
	for deliveries := m.ready(m.out, 100); len(deliveries) > 0; deliveries = m.ready(m.out, 100) {
		for _, d := range deliveries {
			require.NoError(m.t, d.Ack())
		}
		n += len(deliveries)
	}
	return n
}

func (m *spaceModel) consume(r *spaceReader) (n int) {
	for more := true; more; m.checkBounds() {
		pipes, most := m.chance(m.pipe), 100
		if pipes {
			most = anyOf(m.random, 1, 1, 10)
		}
		deliveries := m.ready(r.Consumer, most)
		n, more = n+len(deliveries), len(deliveries) > 0
		if pipes && more {
			more = m.pipeOn(r, deliveries)
			continue
		}
		mayDropHeld := m.opts.DropOldest && slices.ContainsFunc(deliveries, getsSavedValue)
		for _, d := range deliveries {
			if mayDropHeld {
				m.tallies[topicNumber(d.Topic)][r.group].exposed++
			}
			m.answer(r, d)
		}
	}
	return n
}

func getsSavedValue(d *mq.Delivery) bool { return d.Flag%29 == 0 }

// save keeps a value with some messages. It is held for as long as retries may take, and then remembered.
func (m *spaceModel) save(d *mq.Delivery) {
	const held = time.Hour
	value := d.Body[:min(len(d.Body), 20_000)]
	if !getsSavedValue(d) {
		return
	}
	require.True(m.t, d.Saved == nil || bytes.Equal(d.Saved, value), "number %d has another's saved value", d.Flag)
	if d.Saved == nil && m.try(func(ctx context.Context) error { return d.Save(ctx, value) }) {
		m.hold(int64(len(value)), time.Now().Add(held))
	}
}

func (m *spaceModel) answer(r *spaceReader, d *mq.Delivery) {
	m.save(d)
	switch {
	case m.chance(m.snooze):
		require.NoError(m.t, d.Nack(mq.Snooze(m.upTo(5*time.Second))))
	case d.Attempt < 3 && m.chance(m.retry):
		require.NoError(m.t, d.Nack(errors.New(strings.Repeat("later ", anyOf(m.random, 1, 1, 100)))))
		// An id names one delivery only if the message has no other copy in the group.
		if m.letters[groupMessage{r.group, d.Flag}] == nil && d.ExpireAt.IsZero() && !m.mayDrop(topicNumber(d.Topic)) && m.chance(m.abandon) {
			m.steerRetry(r, d)
		}
	case m.chance(m.die):
		require.NoError(m.t, d.Nack(mq.Permanent(errors.New("never"))))
		m.noteAnswered(r, d)
		m.noteLetter(r.group, d.Message)
	default:
		require.NoError(m.t, d.Ack())
		m.noteAnswered(r, d)
	}
}

func (m *spaceModel) mayDrop(topic int) bool { return m.opts.DropOldest || m.aged[topic] }

func (m *spaceModel) steerRetry(r *spaceReader, d *mq.Delivery) {
	if m.chance(30) {
		m.must(m.RetryNow(context.Background(), groupName(r.group), d.ID))
		return
	}
	m.must(m.Abandon(context.Background(), groupName(r.group), d.ID))
	m.noteAnswered(r, d)
	m.noteLetter(r.group, d.Message)
}

// pipeOn acks some messages in an Update that sends a part of each on, and reports whether that has gone through.
func (m *spaceModel) pipeOn(r *spaceReader, deliveries []*mq.Delivery) bool {
	var outputs []mq.Message
	for _, d := range deliveries {
		outputs = append(outputs, mq.Message{Topic: "out", Body: d.Body[:1+m.random.IntN(len(d.Body))]})
		if time.Until(d.ExpireAt) > time.Second {
			outputs[len(outputs)-1].ExpireAt = d.ExpireAt
		}
		if topic := topicNumber(d.Topic); m.mayDrop(topic) || !d.ExpireAt.IsZero() {
			m.tallies[topic][r.group].exposed++
		}
	}
	update := func(ctx context.Context) error {
		return m.Update(ctx, func(tx *mq.Tx) (err error) {
			for i, d := range deliveries {
				err = errors.Join(err, d.AckTx(tx), m.sender.SendTx(tx, outputs[i]))
			}
			return err
		})
	}
	const rowsOfOutput = 200
	d := deliveries[0]
	// A redriven letter stays until the group's consumers of other topics have passed it too.
	isLastToFinish := m.groups == 1 && m.letters[groupMessage{r.group, d.Flag}] == nil
	if isLastToFinish && len(deliveries) == 1 && len(outputs[0].Body)+rowsOfOutput < len(d.Body) {
		m.must(update(context.Background()))
	} else if !m.try(update) {
		for _, d := range deliveries {
			require.NoError(m.t, d.Release())
		}
		return false
	}
	for i, d := range deliveries {
		m.hold(liveSize(outputs[i]), time.Now().Add(max(m.opts.Retention, 0)))
		m.noteAnswered(r, d)
	}
	return true
}

func (m *spaceModel) noteAnswered(r *spaceReader, d *mq.Delivery) {
	bit, l := uint8(1)<<r.group, m.letters[groupMessage{r.group, d.Flag}]
	isRedriven := l != nil && len(l.redriven) > 0
	if o := m.open[topicNumber(d.Topic)][d.Flag]; o != nil && o.groups&bit != 0 && !o.waits() {
		if isRedriven && o.optional&bit != 0 { // The copies look alike, so this may be the letter, of an original that will not come.
			l.mayBeLost = true
		}
		m.finish(o, bit)
	} else if isRedriven {
		l.redriven[0].endAfter(m.opts.Retention)
		l.redriven = l.redriven[1:]
	} else if l != nil && l.restarted > 0 {
		l.restarted--
	} else {
		require.FailNow(m.t, "a message has come early or again, or was never stored", "number %d of topic %s, to group %d: %+v", d.Flag, d.Topic, r.group, o)
	}
}

func (m *spaceModel) noteLetter(group int, message mq.Message) {
	key := groupMessage{group, message.Flag}
	if m.letters[key] == nil {
		m.letters[key] = &letter{topic: topicNumber(message.Topic), mayBeLost: !message.ExpireAt.IsZero()}
	}
	m.letters[key].dead = append(m.letters[key].dead, m.hold(liveSize(message), time.Time{}))
	if topic := topicNumber(message.Topic); m.limit != noLimit { // It may expire or be dropped while its letter waits for room.
		m.tallies[topic][group].exposed++
	}
}

// sendBack makes dead letters as a RocketMQ client does, but never moves on past their originals.
func (m *spaceModel) sendBack() {
	group := m.random.IntN(m.groups)
	for _, r := range m.stored(m.drawTopic(), 1) {
		for range anyOf(m.random, 1, 1, 40) {
			if m.try(func(ctx context.Context) error {
				err := m.Log().SendBack(ctx, groupName(group), r.CommitLogOffset, -1)
				if errors.Is(err, mq.ErrNotFound) { // It has gone as history.
					return nil
				}
				return err
			}) {
				m.noteLetter(group, r.Message)
			}
		}
	}
}

// stored returns the first messages that a topic has.
func (m *spaceModel) stored(topic, most int) (records []mq.Record) {
	for r, err := range m.Messages(context.Background(), strconv.Itoa(topic), mq.Earliest) {
		require.NoError(m.t, err)
		records = append(records, r)
		if len(records) == most {
			break
		}
	}
	return records
}

func (m *spaceModel) discardLetters() {
	for group := range m.groups {
		m.must(errorOnly(m.Discard(context.Background(), groupName(group), func(d mq.DeadLetter) bool {
			m.takeLetter(group, d).endAfter(0)
			return true
		})))
	}
}

func (m *spaceModel) takeLetter(group int, d mq.DeadLetter) *holding {
	l := m.letters[groupMessage{group, d.Flag}]
	require.True(m.t, l != nil && len(l.dead) > 0, "group %d has a letter too many of number %d", group, d.Flag)
	h := l.dead[0]
	l.dead = l.dead[1:]
	return h
}

func (m *spaceModel) redriveLetters() {
	group := m.random.IntN(m.groups)
	m.must(errorOnly(m.Redrive(context.Background(), groupName(group), func(d mq.DeadLetter) bool {
		if !d.ExpireAt.IsZero() && time.Until(d.ExpireAt) < 5*time.Second {
			return false
		}
		h := m.takeLetter(group, d)
		l := m.letters[groupMessage{group, d.Flag}]
		l.redriven, m.tallies[l.topic][group].inexact = append(l.redriven, h), true
		return true
	})))
}

func (m *spaceModel) pauseAndResume() {
	name := groupName(m.random.IntN(m.groups))
	m.must(m.Pause(context.Background(), name))
	m.sleep(m.upTo(time.Second))
	m.must(m.Resume(context.Background(), name))
}

func (m *spaceModel) seek() {
	group, topic, rewinds := m.random.IntN(m.groups), m.drawTopic(), m.chance(50)
	to := mq.Latest
	if rewinds {
		to = mq.Earliest
	}
	m.sleep(0)
	if rewinds && m.limit != noLimit {
		m.noteRestarted(group, topic)
	}
	m.must(m.Seek(context.Background(), groupName(group), strconv.Itoa(topic), to))
	m.noteMoved(group, topic, rewinds)
	m.excuseLetters(func(g, t int) bool { return g == group && t == topic })
}

// noteRestarted comes before a rewind, which starts afresh what has been given up and is not a letter yet.
func (m *spaceModel) noteRestarted(group, topic int) {
	written := map[int32]int{}
	for d, err := range m.DeadLetters(context.Background(), groupName(group)) {
		require.NoError(m.t, err)
		written[d.Flag]++
	}
	for key, l := range m.letters {
		if key.group == group && l.topic == topic {
			l.restarted = len(l.dead) - written[key.number]
		}
	}
}

// noteMoved has a group owe only what still waits, and with rewound also all that the topic has.
func (m *spaceModel) noteMoved(group, topic int, rewound bool) {
	bit, owed := uint8(1)<<group, map[int32]bool{}
	if rewound {
		for _, r := range m.stored(topic, 0) {
			o := m.track(r.Message)
			o.groups, owed[r.Flag] = o.groups|bit, true
			if m.groups > 1 { // It may be there only for another group's retry.
				o.optional |= bit
			}
		}
	}
	for _, o := range m.open[topic] {
		if !o.waits() && !owed[o.number] {
			m.finish(o, bit)
		}
	}
	m.tallies[topic][group].inexact = true
}

// excuseLetters notes that some redriven letters need not come.
func (m *spaceModel) excuseLetters(excused func(group, topic int) bool) {
	for key, l := range m.letters {
		l.mayBeLost = l.mayBeLost || excused(key.group, l.topic)
	}
}

func (m *spaceModel) deleteGroup() {
	group := m.random.IntN(m.groups)
	m.sleep(0)
	m.must(m.DeleteGroup(context.Background(), groupName(group)))
	m.join(func(r *spaceReader) bool { return r.group == group })
	for topic := range m.topics {
		m.noteMoved(group, topic, true)
	}
	m.excuseLetters(func(g, _ int) bool { return g == group })
}

func (m *spaceModel) deleteTopic() {
	topic := m.drawTopic()
	name := strconv.Itoa(topic)
	m.must(m.DeleteTopic(context.Background(), name))
	for _, o := range m.open[topic] {
		m.finish(o, o.groups)
	}
	m.tallies[topic] = steered(m.tallies[topic], true)
	m.excuseLetters(func(_, t int) bool { return t == topic })
	m.join(func(r *spaceReader) bool { return slices.Contains(r.topics, name) })
}

// checkTallies requires of a drained store that what has never come is counted as lost.
func (m *spaceModel) checkTallies() {
	counts := map[[2]string]mq.GroupStats{}
	for _, g := range m.stats().Groups {
		counts[[2]string{g.Group, g.Topic}] = g
		require.Zero(m.t, g.Ready+g.InFlight+g.Retrying, "%+v", g)
		m.total.dropped, m.total.expired = m.total.dropped+g.Dropped, m.total.expired+g.Expired
	}
	for topic, open := range m.open {
		for group, tally := range m.tallies[topic][:m.groups] {
			var missing, unexpired int64
			for _, o := range open {
				owed := int64(o.groups &^ o.optional >> group & 1)
				missing += owed
				if o.expireAt.IsZero() || o.expireAt.After(time.Now()) {
					unexpired += owed
				}
			}
			g := counts[[2]string{groupName(group), strconv.Itoa(topic)}]
			lost := g.Dropped + g.Expired
			require.True(m.t, g.Dropped == 0 || m.mayDrop(topic), "%+v", g)
			require.LessOrEqual(m.t, unexpired, g.Dropped, "never came: %+v", g)
			require.True(m.t, tally.inexact || missing <= lost && lost <= missing+tally.exposed, "%d never came: %+v", missing, g)
		}
	}
	for key, l := range m.letters {
		require.True(m.t, len(l.redriven) == 0 || l.mayBeLost || m.mayDrop(l.topic), "a redriven letter never came: %+v", key)
	}
}
