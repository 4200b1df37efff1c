package store

import (
	"bytes"
	"cmp"
	"math/rand/v2"
)

// write is one change to a table. In the log, a value is a whole chunk.
type write struct {
	table table
	key   []byte
	value []byte // A nil value deletes the key.
}

// node is the root of an overlay: a treap of the latest write to each key. A
// batch changes the nodes that it made and copies the others, so every earlier
// root stays as it was. A nil node is an empty overlay.
type node struct {
	write
	derived     bool // No fold needs to store it: see upgrade.go.
	priority    uint32
	sequence    int64 // of the commit that wrote it
	owner       *owner
	left, right *node
}

// owner is the identity of one batch, by its address.
type owner struct{ sequence int64 }

func (n *node) compare(table table, key []byte) int {
	if n.table != table {
		return cmp.Compare(n.table, table)
	}
	return bytes.Compare(n.key, key)
}

// with returns the overlay with one more write.
func (n *node) with(w *write, by *owner) *node {
	if n == nil {
		return &node{write: *w, priority: rand.Uint32(), sequence: by.sequence, owner: by}
	}
	if n.owner != by {
		copied := *n
		copied.owner = by
		n = &copied
	}
	switch order := n.compare(w.table, w.key); {
	case order == 0:
		n.value, n.derived, n.sequence = w.value, false, by.sequence
	case order > 0:
		n.left = n.left.with(w, by)
		if top := n.left; top.priority > n.priority {
			n.left, top.right = top.right, n
			return top
		}
	default:
		n.right = n.right.with(w, by)
		if top := n.right; top.priority > n.priority {
			n.right, top.left = top.left, n
			return top
		}
	}
	return n
}

// find returns the write to a key, or nil.
func (n *node) find(table table, key []byte) *node {
	for n != nil {
		switch order := n.compare(table, key); {
		case order == 0:
			return n
		case order > 0:
			n = n.left
		default:
			n = n.right
		}
	}
	return nil
}

// from returns a table's first write at or after a key, or nil.
func (n *node) from(table table, key []byte) *node { return n.firstAbove(table, key, -1) }

// after returns a table's first write after a key, or nil.
func (n *node) after(table table, key []byte) *node { return n.firstAbove(table, key, 0) }

func (n *node) firstAbove(table table, key []byte, order int) (found *node) {
	for n != nil {
		if n.compare(table, key) > order {
			found, n = n, n.left
		} else {
			n = n.right
		}
	}
	if found != nil && found.table != table {
		return nil
	}
	return found
}

// each visits all writes, by table and key.
func (n *node) each(visit func(*write)) {
	for ; n != nil; n = n.right {
		n.left.each(visit)
		visit(&n.write)
	}
}

// eachToFold is each without the derived rows.
func (n *node) eachToFold(visit func(*write)) {
	for ; n != nil; n = n.right {
		n.left.eachToFold(visit)
		if !n.derived {
			visit(&n.write)
		}
	}
}

// derivedOnly returns what the fold of a whole overlay leaves of it.
func (n *node) derivedOnly() *node { return n.since(never) }

// since returns what the fold of the commits up to one leaves of an overlay.
func (n *node) since(folded int64) *node {
	if n == nil {
		return nil
	}
	left, right := n.left.since(folded), n.right.since(folded)
	if !n.derived && n.sequence <= folded {
		return join(left, right)
	}
	return n.between(left, right)
}

// join returns one overlay of two, of which left has the lower keys.
func join(left, right *node) *node {
	switch {
	case left == nil || right == nil:
		return cmp.Or(left, right)
	case left.priority > right.priority:
		return left.between(left.left, join(left.right, right))
	}
	return right.between(join(left, right.left), right.right)
}

// between returns the node with some children, as a copy unless they are its own.
func (n *node) between(left, right *node) *node {
	if left == n.left && right == n.right {
		return n
	}
	copied := *n
	copied.left, copied.right = left, right
	return &copied
}

// overlaySize adds up writes. One that replaces another counts again.
type overlaySize struct {
	logBytes, otherBytes int64
	rows                 int64 // It counts the writes outside the log.
	replaced             int64 // chunks that are replaced or deleted
}

// entryOverhead is what bbolt or a frame adds to a key and its value, at most.
const entryOverhead = 16

func (s *overlaySize) count(w *write) {
	size := int64(len(w.key)+len(w.value)) + entryOverhead
	if w.table == tableLog {
		s.logBytes += size
	} else {
		s.otherBytes += size
		s.rows++
	}
}

func (s *overlaySize) add(other overlaySize) {
	s.logBytes += other.logBytes
	s.otherBytes += other.otherBytes
	s.rows += other.rows
	s.replaced += other.replaced
}

func (s overlaySize) bytes() int64 { return s.logBytes + s.otherBytes }
