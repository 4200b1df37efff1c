package store

import (
	"bytes"
	"iter"

	bolt "go.etcd.io/bbolt"
)

// Snapshot is the store at one moment: a bbolt read transaction under an overlay.
// It is for one goroutine, and what it returns is valid until Use returns, unless
// a method says that it copies.
type Snapshot struct {
	file    *file
	tx      *bolt.Tx
	overlay *node
	logEnd  int64 // bbolt has no record from this offset on.
	buckets [tables]*bolt.Bucket
	chunk   Chunk           // It is the last one read.
	cut     cutChunk        // It is the last one sought in bbolt.
	windows map[Set]*window // See Next.
}

// Use runs fn, which may call the snapshot's methods, and then ends the snapshot.
func (s *Snapshot) Use(fn func(*Snapshot)) error {
	defer s.file.endRead(s.tx)
	return Guard(func() error {
		fn(s)
		return nil
	})
}

func (s *Snapshot) bucket(table table) *bolt.Bucket {
	if s.buckets[table] == nil {
		s.buckets[table] = bucketOf(s.tx, table)
	}
	return s.buckets[table]
}

func bucketOf(tx *bolt.Tx, table table) *bolt.Bucket {
	b := tx.Bucket([]byte(tableNames[table]))
	if b == nil {
		Corrupt("the %s bucket is missing", tableNames[table])
	}
	return b
}

// get returns a key's payload, or nil.
func (s *Snapshot) get(table table, key []byte) []byte {
	if n := s.overlay.find(table, key); n != nil {
		return n.payload()
	}
	if table == tableState {
		s.file.stateLeaves.checkBetween(key, key)
	}
	value := s.bucket(table).Get(key)
	if value == nil {
		return nil
	}
	return mustUnseal(table, key, value)
}

// payload leaves off the checksum, which memory does not need.
func (w *write) payload() []byte {
	if w.value == nil {
		return nil
	}
	end := len(w.value) - 4
	return w.value[:end:end]
}

// scan yields the entries from a key on that share its first n bytes. In a
// batch, the loop may write, but may not see what it writes.
func (s *Snapshot) scan(table table, from []byte, n int) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, payload []byte) bool) {
		stored := s.seek(table, from)
		unfolded := s.overlay.from(table, from)
		for stored.key != nil || unfolded != nil {
			key, payload := stored.key, stored.payload
			fromOverlay := unfolded != nil && (key == nil || bytes.Compare(unfolded.key, key) <= 0)
			if fromOverlay {
				key, payload = unfolded.key, unfolded.payload()
			}
			if !bytes.HasPrefix(key, from[:n]) || payload != nil && !yield(key, payload) {
				return
			}
			if bytes.Equal(key, stored.key) {
				stored.land(stored.Next())
			}
			if fromOverlay {
				unfolded = s.overlay.after(table, key)
			}
		}
	}
}

// cursor walks a bucket, and checks each entry before it is trusted: a damaged
// key or page must not end a scan quietly.
type cursor struct {
	*bolt.Cursor
	table        table
	leaves       *uncheckedLeaves
	key, payload []byte
	value        []byte // It is the payload with its checksum.
}

func (s *Snapshot) seek(table table, from []byte) cursor {
	c := cursor{Cursor: s.bucket(table).Cursor(), table: table, key: from}
	if table == tableState {
		c.leaves = s.file.stateLeaves
	}
	c.land(c.Seek(from))
	return c
}

func (c *cursor) land(key, value []byte) {
	if key == nil {
		c.leaves.checkFrom(c.key)
		c.key, c.payload = nil, nil
		return
	}
	c.leaves.checkBetween(c.key, key)
	c.key, c.value, c.payload = key, value, mustUnseal(c.table, key, value)
}
