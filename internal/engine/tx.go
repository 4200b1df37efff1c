package engine

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/engine/space"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/timers"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/errs"
)

const maxUpdateBytes = 256 << 20

// Tx is the buffer of one Update, or the snapshot of one View. It is for one goroutine.
type Tx struct {
	engine   *Engine
	ctx      context.Context
	writable bool
	ended    bool

	request commit.Request
	err     error // its outcome so far, which only the writer reads
	drafts  []Draft
	claims  delivery.Claims
	savings delivery.Savings
	changes timers.Changes
	writes  map[string][]byte // A nil value deletes.
	// The sizes of the drafts and of the writes count towards maxUpdateBytes.
	draftBytes, valueBytes int64
	// readFrom is the earlier Updates, not yet on disk, whose writes this one has seen.
	readFrom map[*Tx]struct{}
	// before has, for a View, the old value of each key that has changed since it began.
	before map[string][]byte
}

// BeginUpdate waits until no other Update's function is running. Commit or End must follow.
func (e *Engine) BeginUpdate(ctx context.Context) (*Tx, error) {
	if e.opts.ReadOnly {
		return nil, errs.ReadOnly
	} else if err := ctx.Err(); err != nil {
		return nil, err
	}
	select {
	case e.values.turn <- struct{}{}:
	case <-e.queue.Stopped():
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
	} else if err := e.log.Read(func(*store.Snapshot) {}); err != nil {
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
	tx.claims.End(false)
	<-tx.engine.values.turn
}

// Commit lets the next Update begin, and returns when this one is on disk.
func (tx *Tx) Commit() error {
	e := tx.engine
	tx.request = commit.Request{Op: (*update)(tx), Bytes: tx.draftBytes + tx.valueBytes}
	err := e.room.checkSize(tx.request.Bytes)
	if err == nil {
		err = e.values.queue(e.queue, tx)
	}
	if err != nil {
		tx.End()
		return err
	}
	tx.ended = true
	<-e.values.turn
	return e.queue.Await(context.Background(), &tx.request) // Later Updates may have read its keys, so it cannot give up.
}

// update is a Tx in the role of a commit.Op.
type update Tx

func (u *update) Apply(b *commit.Batch) error {
	u.err = u.apply(b)
	return u.err
}

// apply ends messages before it sends, so that the sends find their unique keys free.
func (u *update) apply(b *commit.Batch) error {
	for earlier := range u.readFrom {
		if earlier.err != nil {
			return fmt.Errorf("%w (in an earlier Update, whose keys this one read)", earlier.err)
		}
	}
	tx := u.engine.log.In(b)
	if err := tx.Check(u.drafts); err != nil {
		return err
	} else if err := u.savings.Check(); err != nil {
		return err
	} else if err := u.claims.Check(); err != nil {
		return err
	} else if err := u.changes.Apply(tx); err != nil {
		return err
	}
	if len(u.claims) > 0 || u.changes.Len() > 0 {
		b.UpTo(space.Moving)
	}
	u.savings.Put(b)
	u.claims.Settle(b)
	u.engine.appendAll(tx, u.drafts, false)
	u.engine.values.write(b, u.writes)
	return nil
}

func (u *update) Done(err error) error {
	u.err, u.readFrom = err, nil // readFrom would keep a chain of all earlier Updates in memory.
	u.engine.values.withdraw((*Tx)(u))
	u.claims.End(err == nil)
	if err != nil {
		u.engine.room.noteFailure(err, u.request.Bytes)
	}
	return err
}

func (tx *Tx) checkSize(growth int64) error {
	if total := tx.draftBytes + tx.valueBytes + growth; total > maxUpdateBytes {
		return errs.Oversize("the Update", int(total), maxUpdateBytes)
	}
	return nil
}

// Append takes over drafts, and returns the index of the first among those of the Update.
func (tx *Tx) Append(drafts ...Draft) (int, error) {
	size := sizeOf(drafts)
	if err := tx.checkSize(size); err != nil {
		return 0, err
	}
	tx.drafts, tx.draftBytes = append(tx.drafts, drafts...), tx.draftBytes+size
	return len(tx.drafts) - len(drafts), nil
}

// Draft returns the draft with an index that Append has given. After Commit it has its Result.
func (tx *Tx) Draft(index int) *Draft { return &tx.drafts[index] }

// Drafts returns them all, in order.
func (tx *Tx) Drafts() []Draft { return tx.drafts }

// Save takes over a value to keep with a lease's message.
func (tx *Tx) Save(l *Lease, value []byte) error {
	if err := tx.checkSize(int64(len(value))); err != nil {
		return err
	}
	saving, err := l.local.Saving(value)
	if err == nil {
		tx.savings, tx.valueBytes = append(tx.savings, saving), tx.valueBytes+int64(len(value))
	}
	return err
}

// Ack holds a lease until the Update ends, and finishes its message if that is stored.
func (tx *Tx) Ack(l *Lease) error { return tx.claims.Add(&l.local) }

// Change has the Update cancel a scheduled message, or move it if due is not zero.
// It looks for the message on the writer, so that it finds what earlier Updates have queued.
func (tx *Tx) Change(topic, name string, due Due) error {
	e, change := tx.engine, timers.Change{Topic: topic, Name: name, Due: due}
	if err := e.queue.Do(tx.ctx, func(b *commit.Batch) error { return change.Find(e.log.In(b)) }); err != nil {
		return err
	}
	return tx.changes.Add(change)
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
	if err := tx.engine.store.Read(func(s *store.Snapshot) { value = s.Value(key) }); err != nil {
		return nil, err
	}
	if old, changed := tx.engine.values.oldValue(tx, key); changed {
		return bytes.Clone(old), nil
	}
	return value, nil
}

// readQueued returns the write of an earlier Update that is not yet on disk. If that Update fails, so must this one.
func (tx *Tx) readQueued(q queuedValue) []byte {
	if tx.readFrom == nil {
		tx.readFrom = map[*Tx]struct{}{}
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
	err = tx.engine.store.Read(func(s *store.Snapshot) {
		size := 0
		for key, value := range s.Values(from, len(prefix)) {
			page[key], size = value, size+len(key)+len(value)
			if len(page) == topics.PageRecords || size >= topics.PageBytes {
				last = key
				break
			}
		}
	})
	return page, last, err
}
