package engine

import (
	"maps"
	"strings"
	"sync"

	"github.com/mq/mq/internal/engine/commit"
)

// values gives each Tx a steady picture of the application's keys, although no snapshot may stay
// open while user code runs. Each read takes a new snapshot and corrects it: an Update adds the
// writes of earlier Updates that are still queued, and a View puts back what was overwritten since it began.
type values struct {
	turn chan struct{} // has a token while an Update's function runs

	mu     sync.Mutex // guards the fields below, and each View's before. Its holder may queue a request.
	queued map[string]queuedValue
	views  map[*Tx]struct{}
	before map[string][]byte // what the commit under way overwrites, for a View that begins during it
}

type queuedValue struct {
	value []byte
	by    *Tx
}

func newValues() *values {
	return &values{turn: make(chan struct{}, 1), queued: map[string]queuedValue{}, views: map[*Tx]struct{}{}}
}

// queue hands an Update to the queue, and its writes to the Updates after it.
func (v *values) queue(q *commit.Queue, tx *Tx) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if err := q.Put(tx.ctx, &tx.request); err != nil {
		return err
	}
	for key, value := range tx.writes {
		v.queued[key] = queuedValue{value, tx}
	}
	return nil
}

// withdraw takes back an Update's queued writes when its commit has ended. They are then on disk, or have failed.
func (v *values) withdraw(tx *Tx) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.before = nil
	for key := range tx.writes {
		if v.queued[key].by == tx {
			delete(v.queued, key)
		}
	}
}

// write adds an Update's writes to a commit, and keeps the old values for Views.
func (v *values) write(b *commit.Batch, writes map[string][]byte) {
	if len(writes) == 0 {
		return
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.before == nil {
		v.before = map[string][]byte{}
	}
	for key, value := range writes {
		if _, noted := v.before[key]; !noted {
			v.before[key] = b.Value(key)
			for view := range v.views {
				if _, noted := view.before[key]; !noted {
					view.before[key] = v.before[key]
				}
			}
		}
		b.SetValue(key, value)
	}
}

func (v *values) beginView(tx *Tx) {
	v.mu.Lock()
	defer v.mu.Unlock()
	tx.before = map[string][]byte{}
	maps.Copy(tx.before, v.before)
	v.views[tx] = struct{}{}
}

func (v *values) endView(tx *Tx) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.views, tx)
}

func (v *values) queuedValue(key string) (queuedValue, bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	queued, ok := v.queued[key]
	return queued, ok
}

func (v *values) queuedWith(prefix string) map[string]queuedValue {
	v.mu.Lock()
	defer v.mu.Unlock()
	found := map[string]queuedValue{}
	for key, queued := range v.queued {
		if strings.HasPrefix(key, prefix) {
			found[key] = queued
		}
	}
	return found
}

// oldValue returns a key's value as of a View's beginning, if it has changed since.
func (v *values) oldValue(view *Tx, key string) ([]byte, bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	old, changed := view.before[key]
	return old, changed
}

// restoreOld gives the keys that a page covers the values that they had at a View's beginning.
func (v *values) restoreOld(view *Tx, page map[string][]byte, covers func(key string) bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for key, old := range view.before {
		if covers(key) {
			page[key] = old
		}
	}
}
