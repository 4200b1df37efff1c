package remoting

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/mq/mq"
)

const (
	keyPrefix = "mq/remoting/"
	maxRows   = 10000
)

// table is one kind of setting. Each row is JSON under a key of the store, and
// is also kept in memory, since every send and pull reads one.
type table[V any] struct {
	broker   *mq.Broker
	kind     string
	fallback func(name string) V // It gives the value of a name that has no row.
	writing  chan struct{}       // A change holds its one slot until it is on disk and in rows.

	mu   sync.RWMutex
	rows map[string]V
}

func loadTable[V any](b *mq.Broker, kind string, fallback func(string) V) (*table[V], error) {
	t := &table[V]{broker: b, kind: kind, fallback: fallback, writing: make(chan struct{}, 1), rows: map[string]V{}}
	prefix := t.key("")
	return t, b.View(context.Background(), func(tx *mq.Tx) error {
		return tx.Scan(prefix, func(key string, data []byte) error {
			var value V
			if err := json.Unmarshal(data, &value); err != nil {
				return fmt.Errorf("%w: the key %q does not hold a setting of the server: %w", mq.ErrCorrupt, key, err)
			}
			t.rows[strings.TrimPrefix(key, prefix)] = value
			return nil
		})
	})
}

func (t *table[V]) key(name string) string { return keyPrefix + t.kind + "/" + name }

func (t *table[V]) get(name string) V {
	value, _ := t.lookup(name)
	return value
}

func (t *table[V]) lookup(name string) (value V, stored bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	value, stored = t.rows[name]
	if !stored {
		value = t.fallback(name)
	}
	return value, stored
}

func (t *table[V]) names() []string {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Collect(maps.Keys(t.rows))
}

// put stores a row.
func (t *table[V]) put(ctx context.Context, name string, value V) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return t.change(ctx, func(tx *mq.Tx) error {
		// Only a change writes to rows, so this one may read it without the mutex.
		if err := t.checkLimit(name); err != nil {
			return err
		}
		return tx.Put(t.key(name), data)
	}, func() { t.rows[name] = value })
}

// checkLimit refuses a new name once the table is full.
func (t *table[V]) checkLimit(name string) error {
	if _, stored := t.rows[name]; !stored && len(t.rows) >= maxRows {
		return fmt.Errorf("there are %d %s settings, which is the limit", maxRows, t.kind)
	}
	return nil
}

// remove deletes a row, if there is one.
func (t *table[V]) remove(ctx context.Context, name string) error {
	if _, stored := t.lookup(name); !stored {
		return nil
	}
	return t.change(ctx, func(tx *mq.Tx) error { return tx.Delete(t.key(name)) }, func() { delete(t.rows, name) })
}

func (t *table[V]) change(ctx context.Context, onDisk func(*mq.Tx) error, inMemory func()) error {
	if err := acquire(ctx, t.writing); err != nil {
		return err
	}
	defer func() { <-t.writing }()
	if err := t.broker.Update(ctx, onDisk); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	inMemory()
	return nil
}
