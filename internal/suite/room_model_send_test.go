package suite_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// This file has the space model's calls that store something, or that take the whole store.

// openMessage is one that some groups have yet to finish.
type openMessage struct {
	*holding
	number   int32
	topic    int
	groups   uint8 // a bit for each of them
	optional uint8 // for those of them that have come too late to be sure of it
	name     string
	due      time.Time
	expireAt time.Time
	half     int64 // its log offset plus 1, while it is an open half
}

// waits reports whether a message has yet to enter its topic. Timers are in whole milliseconds
// and never early, so a delay ends at the first one that is not before its time.
func (o *openMessage) waits() bool {
	return o.half != 0 || o.due.Add(time.Millisecond-1).Truncate(time.Millisecond).After(time.Now())
}

func (m *spaceModel) drawTopic() int {
	return int(float64(m.topics) * math.Pow(m.random.Float64(), m.skew))
}

func topicNumber(name string) int {
	n, _ := strconv.Atoi(name)
	return n
}

func (m *spaceModel) drawMessage(maxBody int) mq.Message {
	if m.mixed {
		maxBody = max(maxBody>>m.random.IntN(12), 1)
	}
	message := numbered(strconv.Itoa(m.drawTopic()), m.next, 1+m.random.IntN(maxBody))
	m.next++
	for range m.random.IntN(m.maxKeys + 1) {
		message.Keys = append(message.Keys, strconv.Itoa(m.random.IntN(1000)))
	}
	if m.chance(m.dedup) {
		message.DedupKey = fmt.Sprint(m.random.Uint64())
	}
	if m.chance(m.delay) {
		message.Delay = m.upTo(m.maxDelay)
	}
	if m.chance(m.unique) || message.Delay > 0 && m.chance(50) {
		message.UniqueKey = fmt.Sprint(m.random.Uint64())
	}
	if m.chance(m.expire) {
		message.ExpireAt = time.Now().Add(message.Delay + m.upTo(anyOf(m.random, 20*time.Second, time.Hour)))
	}
	if m.ordered || m.keyConcurrency > 0 {
		message.OrderKey = strconv.Itoa(m.random.IntN(m.orderKeys))
	}
	return message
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

// track returns the model's entry for a stored message, which it makes if there is none.
func (m *spaceModel) track(message mq.Message) *openMessage {
	topic := topicNumber(message.Topic)
	if m.open[topic][message.Flag] == nil {
		m.open[topic][message.Flag] = &openMessage{
			holding: m.hold(liveSize(message), message.ExpireAt), number: message.Flag, topic: topic, name: message.UniqueKey, expireAt: message.ExpireAt,
		}
	}
	return m.open[topic][message.Flag]
}

// finish notes that some groups are done with a message.
func (m *spaceModel) finish(o *openMessage, groups uint8) {
	o.groups &^= groups
	if o.groups == 0 {
		delete(m.open[o.topic], o.number)
		o.endAfter(m.opts.Retention)
	}
}

func (m *spaceModel) noteSent(message mq.Message) *openMessage {
	o := m.track(message)
	o.groups = 1<<m.groups - 1
	m.sentBytes, m.total.bytes, m.total.messages = m.sentBytes+o.size, m.total.bytes+o.size, m.total.messages+1
	if message.DedupKey != "" {
		m.hold(150, time.Now().Add(m.opts.DedupWindow))
	}
	if message.Delay > 0 {
		o.due, m.delays = time.Now().Add(message.Delay), append(m.delays, o)
	}
	return o
}

func (m *spaceModel) sendBurst() { m.trySend(1+m.random.IntN(m.maxBurst), m.maxBody) }

// trySend sends up to count messages in one commit.
func (m *spaceModel) trySend(count, maxBody int) bool {
	var batch []mq.Message
	for room := min(4<<20, m.room/8); len(batch) < count && room > 0; room -= liveSize(batch[len(batch)-1]) {
		batch = append(batch, m.drawMessage(maxBody))
	}
	stored := m.try(func(context.Context) error { return m.sendAll(m.sender, batch) })
	for i := 0; stored && i < len(batch); i++ {
		m.noteSent(batch[i])
	}
	return stored
}

// fill sends until not even a small message fits, or with DropOldest until the store has turned over.
func (m *spaceModel) fill() {
	enough := m.sentBytes + m.room*3/2
	for _, burst := range [][2]int{{1000, m.maxBody}, {30, m.maxBody}, {1, m.maxBody}, {3, 1 + m.maxBody/30}} {
		for stored := true; stored && m.sentBytes < enough; {
			stored = m.trySend(burst[0], burst[1])
		}
	}
}

func (m *spaceModel) sendOne() {
	message, way := m.drawMessage(m.maxBody), m.random.IntN(4)
	if m.try(func(ctx context.Context) error {
		switch way {
		case 0:
			return errorOnly(m.sender.Send(ctx, message))
		case 1:
			return errors.Join(m.sender.SendOneway(ctx, message), m.Flush(ctx))
		case 2:
			return errorOnly(m.sendByHand(ctx, m.sender, message))
		}
		ended := make(chan error, 1)
		if err := m.sender.SendAsync(ctx, message, func(_ mq.SendResult, err error) { ended <- err }); err != nil {
			return err
		}
		return <-ended
	}) {
		m.noteSent(message)
	}
}

// sendHalf leaves its half open.
func (m *spaceModel) sendHalf() {
	message, undecided := m.drawMessage(m.maxBody), errors.New("undecided")
	message.Delay, message.UniqueKey = 0, ""
	var result mq.SendResult
	if m.try(func(ctx context.Context) (err error) {
		result, err = m.sender.SendInTransaction(ctx, message, func(context.Context, mq.Record) (bool, error) { return false, undecided })
		if errors.Is(err, undecided) {
			return nil
		}
		return err
	}) {
		o := m.noteSent(message)
		o.half, m.halves = result.CommitLogOffset+1, append(m.halves, o)
		m.tallies[o.topic] = steered(m.tallies[o.topic], !o.expireAt.IsZero())
	}
}

func (m *spaceModel) resolveHalves() {
	for _, o := range m.halves {
		if commit := m.chance(70); o.groups != 0 {
			m.must(m.Log().Resolve(context.Background(), o.half-1, commit))
			o.half = 0
			if !commit {
				m.finish(o, o.groups)
			}
		}
	}
	m.halves = nil
}

// changeDelays cancels and reschedules some delays, each by itself or all in one Update.
func (m *spaceModel) changeDelays() {
	m.delays = slices.DeleteFunc(m.delays, func(o *openMessage) bool { return o.groups == 0 || !o.waits() })
	cancel, most := anyOf(m.random, 0, 0, 30, 100), anyOf(m.random, 3, 60, 400)
	var picked []*openMessage
	times := map[*openMessage]time.Time{} // Those without one are cancelled.
	for _, i := range m.random.Perm(len(m.delays)) {
		if o := m.delays[i]; o.name != "" && time.Until(o.due) > time.Second && len(picked) < most {
			picked = append(picked, o)
			if !m.chance(cancel) {
				times[o] = time.Now().Add(m.upTo(time.Until(o.due))) // It stays before its expiry.
			}
		}
	}
	update := func(ctx context.Context) error {
		return m.Update(ctx, func(tx *mq.Tx) (err error) {
			for _, o := range picked {
				if at, moves := times[o]; moves {
					err = errors.Join(err, tx.Reschedule(strconv.Itoa(o.topic), o.name, at))
				} else {
					err = errors.Join(err, tx.Cancel(strconv.Itoa(o.topic), o.name))
				}
			}
			return err
		})
	}
	together := m.chance(40)
	if together && len(times) == 0 {
		m.must(update(context.Background()))
	} else if together && !m.try(update) {
		return
	}
	for _, o := range picked {
		at, moves := times[o]
		switch {
		case together:
		case moves:
			m.must(m.Reschedule(context.Background(), strconv.Itoa(o.topic), o.name, at))
		default:
			m.must(m.Cancel(context.Background(), strconv.Itoa(o.topic), o.name))
		}
		o.due = at
		if !moves {
			m.finish(o, o.groups)
		}
	}
}

// abortOrReplace withdraws some messages of one topic that have a UniqueKey, and that every group has yet to finish.
func (m *spaceModel) abortOrReplace() {
	topic, left := m.drawTopic(), anyOf(m.random, 3, 60)
	if m.mayDrop(topic) || slices.ContainsFunc(m.tallies[topic][:], func(t groupTally) bool { return t.inexact }) {
		return
	}
	for _, number := range slices.Sorted(maps.Keys(m.open[topic])) {
		o := m.open[topic][number]
		if left == 0 || o.name == "" || o.groups != 1<<m.groups-1 || !o.expireAt.IsZero() && time.Until(o.expireAt) < time.Second {
			continue
		}
		left--
		if m.chance(50) {
			m.must(m.Abort(context.Background(), strconv.Itoa(topic), o.name))
			m.finish(o, o.groups)
			continue
		}
		message := m.drawMessage(m.maxBody)
		message.Topic, message.UniqueKey, message.Replace = strconv.Itoa(topic), o.name, true
		if m.try(func(ctx context.Context) error { return errorOnly(m.sender.Send(ctx, message)) }) {
			m.finish(o, o.groups)
			m.noteSent(message)
		}
	}
}

// awaitDelays requires that all delays fire, although nothing is consumed meanwhile.
func (m *spaceModel) awaitDelays() {
	m.sleep(m.maxDelay + 5*time.Second)
	for _, topic := range m.stats().Topics {
		require.Zero(m.t, topic.Delayed, "delays of topic %s have not fired", topic.Name)
	}
}

func (m *spaceModel) changeValue() {
	key, size := strconv.Itoa(m.random.IntN(4)), 1+m.random.IntN(m.maxValue)
	if m.chance(25) {
		size = 0
		m.must(m.Update(context.Background(), func(tx *mq.Tx) error { return tx.Delete(key) }))
	} else if !m.try(func(context.Context) error { return m.put(key, bulkNoise[:size]) }) {
		m.checkValues()
		return
	}
	if old := m.values[key]; old != nil {
		old.endAfter(0)
	}
	m.values[key] = m.hold(int64(size), time.Time{})
}

func (m *spaceModel) checkValues() {
	require.NoError(m.t, m.View(context.Background(), func(tx *mq.Tx) error {
		for key, want := range m.values {
			value, _ := tx.Get(key)
			require.EqualValues(m.t, want.size, len(value), "the size of value %s", key)
		}
		return nil
	}))
}

func (m *spaceModel) configureTopic() {
	topic, name, options := m.drawTopic(), fmt.Sprint("idle", m.random.IntN(20)), mq.TopicOptions{}
	if m.chance(30) {
		name, options.MaxAge = strconv.Itoa(topic), time.Minute
	}
	if m.try(func(ctx context.Context) error { return m.CreateTopic(ctx, name, options) }) && options.MaxAge > 0 {
		m.aged[topic] = true
	}
}

func (m *spaceModel) reopenAndJoin() {
	m.reopen()
	m.joinAll()
}

func (m *spaceModel) verify() { m.must(m.Verify(context.Background())) }

// tryCopy makes a call that needs room beside the file.
func (m *spaceModel) tryCopy(call func(context.Context) error) {
	if m.limit == diskLimit {
		m.try(call)
	} else {
		m.must(call(context.Background()))
	}
}

func (m *spaceModel) compact() { m.tryCopy(m.Compact) }

// backUp goes on with the backup in the store's place, if the disk has room for all those copies.
func (m *spaceModel) backUp() {
	if m.limit == diskLimit {
		m.tryCopy(func(ctx context.Context) error { return m.Backup(ctx, io.Discard) })
		return
	}
	file, err := os.Create(m.path + ".backup")
	require.NoError(m.t, err)
	require.NoError(m.t, errors.Join(m.Backup(context.Background(), file), file.Close(), m.Close(), os.Rename(file.Name(), m.path)))
	m.rig.open()
	m.joinAll()
}
