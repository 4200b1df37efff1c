package engine

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/store"
)

const maxUpdateBytes = 256 << 20

// Tx is the buffer of one Update, or the snapshot of one View. It is for one goroutine.
type Tx struct {
	engine   *Engine
	ctx      context.Context
	writable bool
	ended    bool

	request Request
	claims  []claim
	changes scheduleChanges
	writes  map[string][]byte // A nil value deletes.
	// These are the footprints of the drafts and the writes.
	draftBytes, valueBytes int64
	// readFrom is the earlier Updates, not yet on disk, whose writes this one has seen.
	readFrom map[*Request]struct{}
	// before has, for a View, the old value of each key that has changed since it began.
	before map[string][]byte
}

// BeginUpdate waits until no other Update's function is running. Commit or End must follow.
func (e *Engine) BeginUpdate(ctx context.Context) (*Tx, error) {
	if e.shared.opts.ReadOnly {
		return nil, errs.ReadOnly
	} else if err := ctx.Err(); err != nil {
		return nil, err
	}
	select {
	case e.values.turn <- struct{}{}:
	case <-e.Stopped():
		return nil, errs.Closed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	tx := &Tx{engine: e, ctx: ctx, writable: true}
	if err := e.Err(); err != nil {
		tx.End()
		return nil, err
	}
	return tx, nil
}

// BeginView fixes the keys as they are on disk. End must follow.
func (e *Engine) BeginView(ctx context.Context) (*Tx, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	} else if err := e.shared.read(captureNothing, func(*store.Snapshot) {}); err != nil {
		return nil, err
	}
	tx := &Tx{engine: e, ctx: ctx}
	e.values.beginView(tx)
	return tx, nil
}

// Ended reports whether Commit or End has been called.
func (tx *Tx) Ended() bool { return tx.ended }

// Writable tells an Update from a View.
func (tx *Tx) Writable() bool { return tx.writable }

// End discards the Tx. After Commit it does nothing.
func (tx *Tx) End() {
	if tx.ended {
		return
	}
	tx.ended = true
	if !tx.writable {
		tx.engine.values.endView(tx)
		return
	}
	tx.endClaims(false)
	<-tx.engine.values.turn
}

// Commit lets the next Update begin, and returns when this one is on disk.
func (tx *Tx) Commit() error {
	e, r := tx.engine, &tx.request
	r.size, r.rows = tx.valueBytes, int64(len(tx.writes))
	r.check, r.prepare, r.apply, r.credit = tx.check, tx.prepare, tx.apply, tx.credit
	if slices.ContainsFunc(r.Drafts, func(d Draft) bool { return d.Unique }) {
		r.frees = tx.freesKeys()
	}
	// No delay may fire between dropping messages for the Update and its changes.
	r.alone = len(tx.changes.list) > 0 && e.shared.opts.DropOldest
	r.ended = func() {
		e.values.withdraw(r, tx.writes)
		tx.endClaims(r.err == nil)
	}
	var first bool
	err := e.writer.room.measure(r)
	if err == nil {
		first, err = e.values.queue(tx.ctx, e.writer.inbox, r, tx.writes)
	}
	if err != nil {
		tx.End()
		return err
	}
	tx.ended = true
	<-e.values.turn
	e.writer.hurry(first)
	<-r.done
	return r.err
}

func (tx *Tx) check() error {
	for earlier := range tx.readFrom {
		if earlier.err != nil {
			return fmt.Errorf("%w (in an earlier Update, whose keys this one read)", earlier.err)
		}
	}
	return tx.changes.check(tx.engine.catalog)
}

// freesKeys returns the Request's frees.
func (tx *Tx) freesKeys() func(Result) bool {
	acked := make(map[int64]bool, len(tx.claims))
	for _, claimed := range tx.claims {
		acked[claimed.Offset] = true
	}
	return func(holder Result) bool {
		return acked[holder.LogOffset] || tx.changes.cancels(holder.LogOffset)
	}
}

// prepare comes before the sends, so that they find free the unique keys of what it ends.
func (tx *Tx) prepare(c *commit) error {
	if err := tx.changes.apply(c); err != nil {
		return err
	}
	if len(tx.claims) > 0 {
		tx.engine.shared.locked(func() {
			for _, claimed := range tx.claims {
				claimed.Settle()
				claimed.sub.saveLocked()
			}
		})
	}
	return nil
}

func (tx *Tx) apply(c *commit) error {
	tx.engine.values.write(c, tx.writes)
	return nil
}

func (tx *Tx) endClaims(stored bool) {
	tx.readFrom = nil // It would keep a chain of all earlier Updates alive.
	if len(tx.claims) == 0 {
		return
	}
	tx.engine.shared.mu.Lock()
	defer tx.engine.shared.mu.Unlock()
	for _, claimed := range tx.claims {
		claimed.endLocked(stored)
	}
}

func (tx *Tx) checkSize(growth int64) error {
	if total := tx.draftBytes + tx.valueBytes + growth; total > maxUpdateBytes {
		return errs.Oversize("the Update", int(total), maxUpdateBytes)
	}
	return nil
}

// Append takes over drafts, and returns the index of the first among those of the Update.
func (tx *Tx) Append(drafts ...Draft) (int, error) {
	var size int64
	for i := range drafts {
		size += drafts[i].Footprint()
	}
	if err := tx.checkSize(size); err != nil {
		return 0, err
	}
	tx.request.Drafts, tx.draftBytes = append(tx.request.Drafts, drafts...), tx.draftBytes+size
	return len(tx.request.Drafts) - len(drafts), nil
}

// Draft returns one that was appended. After Commit it has its Result.
func (tx *Tx) Draft(index int) *Draft { return &tx.request.Drafts[index] }

// Ack holds a lease until the Update ends, and finishes its message if that is stored.
func (tx *Tx) Ack(l *Lease) error {
	claimed, err := l.claim()
	if err == nil {
		tx.claims = append(tx.claims, claimed)
	}
	return err
}

// Change has the Update cancel a scheduled message, or move it if due is not zero.
// It looks for the message on the writer, which has the Updates before this one.
func (tx *Tx) Change(topic, name string, due Due) error {
	change := scheduleChange{topic: topic, name: name, due: due}
	var found scheduled
	err := tx.engine.writer.do(tx.ctx, &Request{prepare: func(c *commit) (err error) {
		found, err = change.findIn(c)
		return err
	}})
	if err != nil {
		return err
	}
	change.found = &found
	return tx.changes.add(change)
}

// Set takes over a key's value, or deletes the key if value is nil.
func (tx *Tx) Set(key string, value []byte) error {
	growth := valueFootprint(key, value) - valueFootprint(key, tx.writes[key])
	if err := tx.checkSize(growth); err != nil {
		return err
	}
	if tx.writes == nil {
		tx.writes = map[string][]byte{}
	}
	tx.writes[key], tx.valueBytes = value, tx.valueBytes+growth
	return nil
}

func valueFootprint(key string, value []byte) int64 {
	if value == nil {
		return 0
	}
	return store.ValueFootprint(key, int64(len(value)))
}

// Get returns a copy of a key's value, or nil if there is none.
func (tx *Tx) Get(key string) (value []byte, err error) {
	if own, ok := tx.writes[key]; ok {
		return bytes.Clone(own), nil
	}
	if tx.writable {
		if queued, ok := tx.engine.values.queuedValue(key); ok {
			return bytes.Clone(tx.readQueued(queued)), nil
		}
	}
	if err := tx.engine.shared.store.Read(func(s *store.Snapshot) { value = s.Value(key) }); err != nil {
		return nil, err
	}
	if old, changed := tx.engine.values.oldValue(tx, key); changed {
		return bytes.Clone(old), nil
	}
	return value, nil
}

func (tx *Tx) readQueued(q queuedValue) []byte {
	if tx.readFrom == nil {
		tx.readFrom = map[*Request]struct{}{}
	}
	tx.readFrom[q.by] = struct{}{}
	return q.value
}

// KeyValue is one of the application's keys, with a copy of its value.
type KeyValue struct {
	Key   string
	Value []byte
}

// Scan yields the keys with a prefix in order, as they were when it began. An error ends it.
func (tx *Tx) Scan(prefix string) iter.Seq2[KeyValue, error] {
	return func(yield func(KeyValue, error) bool) {
		unstored := tx.unstoredWith(prefix)
		unstoredKeys := slices.Sorted(maps.Keys(unstored))
		for from, more := prefix, true; more; {
			page, last, err := tx.storedPage(prefix, from)
			if err != nil {
				yield(KeyValue{}, err)
				return
			}
			more = last != ""
			covers := func(key string) bool { return key >= from && strings.HasPrefix(key, prefix) && (!more || key <= last) }
			for ; len(unstoredKeys) > 0 && covers(unstoredKeys[0]); unstoredKeys = unstoredKeys[1:] {
				page[unstoredKeys[0]] = unstored[unstoredKeys[0]]
			}
			tx.engine.values.restoreOld(tx, page, covers)
			for _, key := range slices.Sorted(maps.Keys(page)) {
				if page[key] != nil && !yield(KeyValue{key, bytes.Clone(page[key])}, nil) {
					return
				}
			}
			from = last + "\x00"
		}
	}
}

// unstoredWith returns the writes that an Update sees and that are not on disk.
func (tx *Tx) unstoredWith(prefix string) map[string][]byte {
	unstored := map[string][]byte{}
	if !tx.writable {
		return unstored
	}
	for key, queued := range tx.engine.values.queuedWith(prefix) {
		unstored[key] = tx.readQueued(queued)
	}
	for key, value := range tx.writes {
		if strings.HasPrefix(key, prefix) {
			unstored[key] = value
		}
	}
	return unstored
}

// storedPage copies some keys from one on. last is the last of them if more may follow.
func (tx *Tx) storedPage(prefix, from string) (page map[string][]byte, last string, err error) {
	if err := tx.ctx.Err(); err != nil {
		return nil, "", err
	}
	page = map[string][]byte{}
	err = tx.engine.shared.store.Read(func(s *store.Snapshot) {
		size := 0
		for key, value := range s.Values(from, len(prefix)) {
			page[key], size = value, size+len(key)+len(value)
			if len(page) == pageRecords || size >= pageBytes {
				last = key
				break
			}
		}
	})
	return page, last, err
}
