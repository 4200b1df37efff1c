package api

import (
	"context"
	"sync"
)

// turns has the polls of one group and topic wait in line, so that a message wakes the first and not all. The zero value has none.
type turns struct {
	mu    sync.Mutex
	lines map[turnKey]*line
}

type turnKey struct{ group, topic string }

type line struct {
	first chan struct{} // a lock
	polls int
}

// take waits for a poll's turn, and returns how to end it.
func (t *turns) take(ctx context.Context, key turnKey) (done func(), _ error) {
	l := t.count(key, +1)
	select {
	case l.first <- struct{}{}:
		return func() {
			<-l.first
			t.count(key, -1)
		}, nil
	case <-ctx.Done():
		t.count(key, -1)
		return nil, ctx.Err()
	}
}

func (t *turns) count(key turnKey, polls int) *line {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lines == nil {
		t.lines = map[turnKey]*line{}
	}
	l := t.lines[key]
	if l == nil {
		l = &line{first: make(chan struct{}, 1)}
		t.lines[key] = l
	}
	l.polls += polls
	if l.polls == 0 {
		delete(t.lines, key)
	}
	return l
}
