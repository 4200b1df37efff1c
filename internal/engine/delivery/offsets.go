package delivery

import (
	"context"
	"slices"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/health"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

// A group is read either by members, which keep a cursor and rows, or by a client
// that keeps such offsets. Going from the first to the second starts at the lowest
// unfinished record of each queue, and going back starts at the lowest offset of
// all. Either may repeat messages, and neither loses any.

// readerState is what a reader had done at one moment.
type readerState struct {
	reader
	joinsThen int
	cursor    int64
	offsets   []int64 // It is nil unless the reader goes by offsets.
	work      unfinished
}

// readersLocked returns a group's subscriptions that read a topic: all, for its retry topic.
func (g *Groups) readersLocked(groupName string, tp *topics.Topic) []reader {
	if tp.Name() == record.RetryPrefix+groupName {
		return g.readers[tp]
	} else if s := g.byName[groupName][tp.Name()]; s != nil {
		return []reader{{s, store.FromTopic}}
	}
	return nil
}

func (r reader) stateLocked() readerState {
	state := readerState{reader: r, joinsThen: r.joins, cursor: r.Cursors[r.source], work: r.unfinishedLocked()}
	if r.source == store.FromTopic {
		state.offsets = slices.Clone(r.Offsets)
	}
	return state
}

// Offset returns the lowest offset in a queue that a group has not finished.
func (g *Groups) Offset(groupName, topic string, queue int32) (int64, error) {
	var readers []readerState
	var inheritance []rowRange
	lowest := int64(topics.NoOffset)
	err := g.read(func() ([]string, error) {
		tp, err := g.log.Find(topic, queue)
		if err != nil {
			return nil, err
		}
		for _, r := range g.readersLocked(groupName, tp) {
			readers = append(readers, r.stateLocked())
			if r.source == store.FromRetries || r.Offsets == nil {
				inheritance = append(inheritance, r.inheritanceLocked()...)
			}
		}
		return []string{topic}, nil
	}, func(views *topics.Views) {
		v := views.ByName[topic]
		for _, r := range readers {
			if offset := r.lowestUnfinished(v, queue); offset != group.None {
				lowest = min(lowest, offset)
			}
		}
		for _, rows := range inheritance {
			lowest = min(lowest, rows.lowestIn(v, queue))
		}
	})
	if err != nil {
		return 0, err
	} else if lowest == topics.NoOffset {
		return 0, errs.New(errs.NotFound, "group %q has no offset in queue %d of topic %q", groupName, queue, topic)
	}
	return lowest, nil
}

func (r *readerState) lowestUnfinished(v *topics.View, queue int32) int64 {
	if r.offsets != nil {
		if int(queue) >= len(r.offsets) {
			return group.None
		}
		return r.offsets[queue]
	}
	own := rowRange{r.work, r.source, 0, topics.NoOffset}
	return min(v.QueueOffsetsAt(r.cursor)[queue], own.lowestIn(v, queue))
}

// rowRange is a subscription's rows of one source, between two log offsets.
type rowRange struct {
	work     unfinished
	source   int
	from, to int64
}

// lowestIn returns the queue offset of the first row in a queue, or topics.NoOffset.
func (r rowRange) lowestIn(v *topics.View, queue int32) int64 {
	for row := range r.work.rows(v.Snapshot, max(r.from, v.Born)) {
		if row.Offset >= r.to {
			break
		}
		if row.Source != r.source {
			continue
		}
		if rec := v.Record(row.Offset); rec != nil && rec.QueueID() == queue {
			return rec.QueueOffset()
		}
	}
	return topics.NoOffset
}

// Subscribe creates a group on a topic, with no offset yet, unless it is there.
func (g *Groups) Subscribe(groupName, topic string) error {
	return g.queue.DoAlone(context.Background(), func(b *commit.Batch) error {
		if t := g.log.Named(topic); t != nil && g.byName[groupName][topic] == nil {
			g.subscribe(b, groupName, t, store.Position{Offsets: []int64{group.None}})
		}
		return nil
	})
}

// NeedsSubscription reports whether Subscribe must come before SetOffset.
func (g *Groups) NeedsSubscription(groupName, topic string, queue int32) (bool, error) {
	if err := g.queue.Err(); err != nil {
		return false, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	_, err := g.log.Find(topic, queue)
	return err == nil && !record.IsRetryTopic(topic) && g.byName[groupName][topic] == nil, err
}

// SetOffset moves a group's offset in a queue, forwards or backwards. A negative offset moves nothing.
func (g *Groups) SetOffset(groupName, topic string, queue int32, offset int64) error {
	for {
		move := offsetMove{queue: queue, offset: offset}
		capture := func() ([]string, error) { return []string{topic}, g.captureLocked(&move, groupName, topic) }
		if err := g.read(capture, func(views *topics.Views) { move.plan(views.ByName[topic]) }); err != nil {
			return err
		}
		var applied bool
		var err error
		apply := func() (err error) {
			applied, err = g.applyMove(&move)
			return err
		}
		switch {
		case move.needsReplacement():
			err = g.queue.DoAlone(context.Background(), func(b *commit.Batch) error { return g.replaceWithOffsets(b, &move) })
		case slices.ContainsFunc(move.readers, func(r readerMove) bool { return len(r.inTopic) > 0 }):
			// A commit under way may raise the floor, counting on those rows.
			err = g.queue.DoAlone(context.Background(), func(*commit.Batch) error { return apply() })
		default:
			err = apply()
		}
		if applied {
			return g.releaseHeld(&move)
		}
		if err == nil {
			err = g.queue.Flush(context.Background()) // What was in the way ends with a commit.
		}
		if err != nil {
			return err
		}
	}
}

// offsetMove is one attempt at SetOffset. It is planned outside the mutex, since that reads records.
type offsetMove struct {
	queue   int32
	offset  int64
	floor   int64 // the topic's, when it was planned
	readers []readerMove
}

type readerMove struct {
	readerState
	// The offsets take the place of the rows at these log offsets. Those from the floor on must go
	// in one step with the move of the cursor, and those that hold records need not.
	inTopic, held []int64
	wasInheriting bool // Some of its rows had yet to come.
}

func (g *Groups) captureLocked(move *offsetMove, groupName, topic string) error {
	tp, err := g.log.Find(topic, move.queue)
	if err != nil {
		return err
	}
	move.offset = min(move.offset, tp.State().QueueEnds[move.queue])
	for _, r := range g.readersLocked(groupName, tp) {
		// A lease without a member is that of an Update which has yet to end.
		inUse := len(r.members) > 0 || r.state.Count(group.Leased) > 0
		if inUse && r.source == store.FromTopic {
			return errs.New(errs.Invalid, "group %q has a Consumer on topic %q", groupName, topic)
		} else if inUse {
			continue
		}
		r.attendance.noteVisit(g.clock.Now().Millis(), health.OffsetsGrace)
		if move.offset >= 0 {
			move.readers = append(move.readers, readerMove{readerState: r.stateLocked(), wasInheriting: r.inheriting})
		}
	}
	return nil
}

func (m *offsetMove) plan(v *topics.View) {
	m.floor = v.Floor
	for i := range m.readers {
		r := &m.readers[i]
		switching := r.source == store.FromTopic && r.offsets == nil
		if switching {
			r.offsets = v.QueueOffsetsAt(r.cursor)
		} else if r.source == store.FromRetries {
			r.cursor = v.LogOffsetOf(0, m.offset)
		}
		for row := range r.work.rows(v.Snapshot, 0) {
			if row.Source != r.source {
				continue
			}
			rec := v.Record(row.Offset)
			if switching && rec != nil {
				r.offsets[rec.QueueID()] = min(r.offsets[rec.QueueID()], rec.QueueOffset())
			}
			switch {
			case row.Offset >= v.Floor:
				r.inTopic = append(r.inTopic, row.Offset)
			case rec == nil || rec.QueueID() == m.queue && rec.QueueOffset() < m.offset:
				r.held = append(r.held, row.Offset)
			default: // Below the floor, a row keeps its record until an offset passes it.
			}
		}
	}
}

// isOvertakenLocked reports whether the plan no longer holds, or a commit under way has some of the rows.
func (m *offsetMove) isOvertakenLocked() bool {
	return slices.ContainsFunc(m.readers, func(r readerMove) bool {
		tp := r.sources[r.source]
		return r.wasInheriting || r.changing || r.state.Count(group.Settled) > 0 || r.retired || r.joins != r.joinsThen ||
			tp == nil || len(r.inTopic) > 0 && tp.State().Floor != m.floor
	})
}

// needsReplacement reports whether a group that turns to offsets has too many rows to delete under the mutex.
func (m *offsetMove) needsReplacement() bool {
	return len(m.readers) == 1 && m.readers[0].source == store.FromTopic && len(m.readers[0].inTopic) > commit.JobRows
}

// replaceWithOffsets leaves those rows to Purge, and has an heir go on from the offsets that they stand for.
func (g *Groups) replaceWithOffsets(b *commit.Batch, move *offsetMove) error {
	r, at := move.readers[0], store.Position{}
	g.locked(func() {
		if !move.isOvertakenLocked() && r.Offsets == nil {
			r.holdStillLocked()
			at, r.changing = store.Position{Cursors: store.Cursors{0, r.Cursors[store.FromRetries]}, Offsets: r.offsets}, true
		}
	})
	if at.Offsets != nil {
		g.replace(b, r.subscription, at, store.Handover{To: store.Cursors{move.floor, topics.NoOffset}}, 0).offsetsMoved = true
	}
	return nil
}

// applyMove reports false if the plan has been overtaken.
func (g *Groups) applyMove(move *offsetMove) (bool, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if move.isOvertakenLocked() {
		return false, nil
	}
	for _, r := range move.readers {
		if r.source == store.FromRetries {
			r.jumpLocked(store.FromRetries, r.cursor, group.Unknown, 0)
		} else if !r.setOffsetLocked(move.queue, move.offset) {
			continue
		}
		if err := r.finishLocked(r.inTopic); err != nil {
			return false, err
		}
	}
	return true, nil
}

// releaseHeld deletes the rows that the new offset has passed, a commit's worth at a time.
func (g *Groups) releaseHeld(move *offsetMove) (err error) {
	for _, r := range move.readers {
		for rows := range slices.Chunk(r.held, commit.ChoreRows) {
			g.locked(func() { err = r.finishLocked(rows) })
			if err != nil {
				return err
			}
			if len(r.held) > commit.ChoreRows {
				_ = g.queue.Flush(context.Background()) // It only sets the pace, since the rows are written behind.
			}
		}
	}
	return nil
}

func (r *readerMove) finishLocked(offsets []int64) error {
	if r.retired {
		return nil
	}
	_, err := r.endLocked(offsets, group.Unknown)
	return err
}

// setOffsetLocked reports whether anything has changed.
func (r *readerState) setOffsetLocked(queue int32, offset int64) bool {
	switching := r.Offsets == nil
	if switching || int(queue) < len(r.Offsets) && offset < r.Offsets[queue] {
		r.jumpLocked(store.FromTopic, 0, group.Unknown, 0) // Nothing may expire before the writer has placed it.
	}
	if switching {
		r.Offsets, r.NotBefore = r.offsets, 0
	}
	for len(r.Offsets) <= int(queue) {
		r.Offsets = append(r.Offsets, group.None)
	}
	if !switching && r.Offsets[queue] == offset {
		return false
	}
	if was := r.Offsets[queue]; was != group.None && offset > was {
		r.attendance.committed += offset - was
	}
	r.state.Activity.NoteProgress(0)
	r.Offsets[queue], r.offsetsMoved = offset, true
	return true
}
