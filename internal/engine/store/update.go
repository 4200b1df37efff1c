package store

import (
	"bytes"
	"slices"

	bolt "go.etcd.io/bbolt"

	"github.com/mq/mq/internal/boltfile"
)

// update is one bbolt write transaction: a fold, or a step of a copy. Its caller
// should write each table in key order, because bbolt splits no leaf before the
// commit, and so takes quadratic time for many keys in another order.
type update struct {
	file      *file
	tx        *bolt.Tx
	buckets   [tables]*bolt.Bucket
	guard     *boltfile.Guard // It checks old leaves of the log and the indexes before bbolt rewrites them.
	pieceSize int
	sizes     rowSizes         // It follows the changes to the state, unless it is nil.
	copies    map[*Copy]keySet // Each is told which keys change.
	deletedIn int              // It is one more than the last unchecked state leaf that had a key deleted.
}

func (u *update) bucket(table table) *bolt.Bucket {
	if u.buckets[table] == nil {
		b := bucketOf(u.tx, table)
		b.FillPercent = 1
		if table == tableState {
			b.FillPercent = 0.75 // Not all of its keys arrive in order.
		}
		u.buckets[table] = b
	}
	return u.buckets[table]
}

func (u *update) noteChange(table table, key []byte) {
	for _, changed := range u.copies {
		changed.add(table, key)
	}
}

// touch prepares for a key to be put or deleted.
func (u *update) touch(table table, key []byte) *bolt.Bucket {
	if u.guard != nil && table != tableMeta {
		Check(pageError(u.file.path, u.guard.Touch(tableNames[table], key)))
	}
	u.noteChange(table, key)
	return u.bucket(table)
}

// set changes a key outside the log, and returns by how many entries its bucket grows.
func (u *update) set(w *write) (grown int64) {
	if w.table == tableState {
		return u.setRow(w)
	}
	if w.value == nil {
		checkBolt(u.touch(w.table, w.key).Delete(w.key))
	} else {
		checkBolt(u.touch(w.table, w.key).Put(w.key, w.value))
	}
	return 0
}

func (u *update) setRow(w *write) (grown int64) {
	u.file.stateLeaves.checkBetween(w.key, w.key)
	bucket := u.bucket(tableState)
	cursor := bucket.Cursor()
	found, old := cursor.Seek(w.key)
	exists := bytes.Equal(found, w.key)
	if !exists {
		old = nil
	}
	if u.sizes != nil {
		u.sizes.count(w.key, old, -1)
		u.sizes.count(w.key, w.value, +1)
	}
	switch {
	case w.value == nil && !exists, exists && w.value != nil && bytes.Equal(old, w.value):
		return 0
	case w.value == nil:
		u.deletedIn = u.file.stateLeaves.checkNeighbours(w.key, u.deletedIn)
		checkBolt(cursor.Delete())
		grown = -1
	default:
		checkBolt(bucket.Put(w.key, w.value))
		grown = bit(!exists)
	}
	u.noteChange(tableState, w.key)
	return grown
}

func (u *update) putHead(h storedHead) { u.putMeta(headKey, h.appendTo(nil)) }

func (u *update) putMeta(key string, payload []byte) {
	u.set(&write{tableMeta, []byte(key), seal(tableMeta, []byte(key), payload)})
}

// applyOverlay writes an overlay, and returns how many state rows that adds. It
// joins neighbouring chunks, new or rewritten, into full ones. None spans
// indexed, because Open replays the log from the chunk that starts there.
func (u *update) applyOverlay(overlay *node, p *packer, logEnd, indexed int64) (rows int64) {
	var run []Chunk
	runSize := 0
	endRun := func() {
		if len(run) > 0 {
			u.putChunk(p.join(run))
		}
		run, runSize = run[:0], 0
	}
	overlay.eachToFold(func(w *write) {
		if w.table != tableLog {
			rows += u.set(w)
			return
		}
		c := Chunk{Key: int64(be.Uint64(w.key)), data: w.value}
		if c.Key < logEnd {
			u.deleteChunk(w.key)
		}
		if c.data == nil {
			return
		}
		if len(run) > 0 && (!canJoin(run, runSize, c, indexed) || u.hasChunkBetween(run[len(run)-1].Key, min(c.Key, logEnd))) {
			endRun()
		}
		run, runSize = append(run, c), runSize+len(c.data)
	})
	endRun()
	return rows
}

func canJoin(run []Chunk, runSize int, next Chunk, indexed int64) bool {
	first, last := run[0], run[len(run)-1]
	return (first.Key >= indexed) == (next.Key >= indexed) && runSize+len(next.data) <= maxChunk &&
		last.isWellFormed() && next.isWellFormed() && next.Key-first.First() < 1<<30
}

// hasChunkBetween reports whether bbolt has a chunk with a key between two others.
func (u *update) hasChunkBetween(after, before int64) bool {
	if after >= before {
		return false
	}
	key, _ := u.bucket(tableLog).Cursor().Seek(numberKey(after + 1))
	return key != nil && bytes.Compare(key, numberKey(before)) < 0
}

// putChunk cuts a chunk into pieces, the later ones with their number after the key.
func (u *update) putChunk(c Chunk) {
	key, n := numberKey(c.Key), uint32(0)
	for piece := range slices.Chunk(c.data, u.pieceSize) {
		u.putPiece(key, piece)
		n++
		key = be.AppendUint32(numberKey(c.Key), n)
	}
}

// putPiece needs no guard: a piece goes to the last leaf, which Open checks, or
// where one has just been deleted. A large piece has a bucket to itself, because
// bbolt would otherwise write it again with each new neighbour.
func (u *update) putPiece(key, piece []byte) {
	log := u.bucket(tableLog)
	u.noteChange(tableLog, key)
	if len(piece) <= maxSharedPiece {
		checkBolt(log.Put(key, piece))
		return
	}
	nested, err := log.CreateBucket(key)
	checkBolt(err)
	checkBolt(nested.Put(key, piece)) // The key is repeated because Salvage may find it without its parent.
}

func (u *update) deleteChunk(first []byte) {
	var keys [][]byte
	cursor := u.bucket(tableLog).Cursor()
	for key, _ := cursor.Seek(first); bytes.HasPrefix(key, first); key, _ = cursor.Next() {
		keys = append(keys, key)
	}
	for _, key := range keys {
		u.deletePiece(key)
	}
}

func (u *update) deletePiece(key []byte) {
	log := u.touch(tableLog, key)
	if log.Bucket(key) != nil {
		checkBolt(log.DeleteBucket(key))
	} else {
		checkBolt(log.Delete(key))
	}
}
