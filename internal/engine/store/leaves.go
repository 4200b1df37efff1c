package store

import (
	"bytes"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/mq/mq/internal/boltfile"
	"github.com/mq/mq/internal/errs"
)

// uncheckedLeaves is the leaves of the state bucket that Open has not read. A
// damaged leaf can hide a row in silence, so each is checked, with the checksums
// of all its rows, before any answer depends on it and before bbolt rewrites it.
// Until then it stays on the page where Open found it.
//
// It is safe for concurrent use, and nil has no leaves. Its methods panic as a Snapshot's do.
type uncheckedLeaves struct {
	path      string
	commit    boltfile.Version
	leaves    []boltfile.Leaf
	left      atomic.Int64
	lastIndex [256]atomic.Int64 // The keys of each kind mostly come in order, so indexOf tries this leaf first.

	mu      sync.Mutex
	checked []bool
}

func newUncheckedLeaves(path string, commit boltfile.Version, leaves []boltfile.Leaf) *uncheckedLeaves {
	u := &uncheckedLeaves{path: path, commit: commit, leaves: leaves, checked: make([]bool, len(leaves))}
	u.left.Store(int64(len(leaves)))
	return u
}

func (u *uncheckedLeaves) done() bool { return u == nil || u.left.Load() == 0 }

// indexOf returns the leaf in which a key belonged at Open.
func (u *uncheckedLeaves) indexOf(key []byte) int {
	isBelow := func(i int) bool { return i == len(u.leaves)-1 || bytes.Compare(key, u.leaves[i].Limit()) < 0 }
	last := &u.lastIndex[0]
	if len(key) > 0 {
		last = &u.lastIndex[key[0]]
	}
	i := int(last.Load())
	if !isBelow(i) || i > 0 && isBelow(i-1) {
		i = sort.Search(len(u.leaves), isBelow)
		last.Store(int64(i))
	}
	return i
}

// checkBetween checks the leaves for the keys from one to another.
func (u *uncheckedLeaves) checkBetween(from, to []byte) {
	if u.done() {
		return
	}
	for i := u.indexOf(from); ; i++ {
		u.check(i)
		if limit := u.leaves[i].Limit(); limit == nil || bytes.Compare(to, limit) < 0 {
			return
		}
	}
}

// checkFrom checks the leaves for all keys from one on.
func (u *uncheckedLeaves) checkFrom(key []byte) {
	if u.done() {
		return
	}
	for i := u.indexOf(key); i < len(u.leaves); i++ {
		u.check(i)
	}
}

// checkNeighbours checks the leaves that bbolt may merge with a key's own after a
// deletion: on each side, the nearest that is still as Open found it. One
// transaction need do so only once for a leaf, so it passes in the last result.
func (u *uncheckedLeaves) checkNeighbours(key []byte, last int) int {
	if u.done() {
		return last
	}
	own := u.indexOf(key)
	if own+1 == last {
		return last
	}
	for _, step := range [...]int{-1, +1} {
		for i := own + step; i >= 0 && i < len(u.leaves); i += step {
			if u.check(i) {
				break
			}
		}
	}
	return own + 1
}

// check reports whether the leaf was unchecked until now.
func (u *uncheckedLeaves) check(i int) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.checked[i] {
		return false
	}
	Check(pageError(u.path, u.commit.CheckLeaf(u.leaves[i], func(key, value []byte) error {
		if _, ok := unseal(tableState, key, value); !ok {
			return errs.New(errs.Corrupt, "entry %.32x of the state bucket fails its checksum", key)
		}
		return nil
	})))
	u.checked[i] = true
	u.left.Add(-1)
	return true
}
