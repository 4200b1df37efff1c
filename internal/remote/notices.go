package remote

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// noticePatience is how long a consumer gets to confirm a notice. By then, one that
// is silent begins nothing that it has read ahead without asking the store.
const noticePatience = 250 * time.Millisecond

// Notices are the withdrawals of leases, and the pauses, that consumers in other processes have yet to confirm. The zero value has none.
type Notices struct {
	mu   sync.Mutex // Its holder takes no other lock.
	open map[chan struct{}]struct{}
}

// Add opens a notice, until confirm is called or its time is up.
func (n *Notices) Add() (confirm func()) {
	closed := make(chan struct{})
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.open == nil {
		n.open = map[chan struct{}]struct{}{}
	}
	n.open[closed] = struct{}{}
	confirm = sync.OnceFunc(func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.open, closed)
		close(closed)
	})
	time.AfterFunc(noticePatience, confirm)
	return confirm
}

// Wait returns once those that are open now have closed. After that, no handler
// begins against them, as is so at once for a consumer in this process.
func (n *Notices) Wait() {
	n.mu.Lock()
	open := slices.Collect(maps.Keys(n.open))
	n.mu.Unlock()
	for _, closed := range open {
		<-closed
	}
}
