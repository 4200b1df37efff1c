package transfer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"

	"github.com/mq/mq"
)

// Imports keep these keys in the store, with JSON values. They commit
// together with the messages, so a run can stop anywhere, and they are on disk,
// so memory does not grow with the log.
const (
	fileKeys  = "mqctl/import/file/"  // A file's start and id follow, and the value is a history.
	openKeys  = "mqctl/import/open/"  // A file's id and a position follow, for a waiting record not yet loaded.
	delayKeys = "mqctl/import/delay/" // The hashes of keyFor follow, and the value is a delay.
	halfKeys  = "mqctl/import/half/"  // The hashes of keyFor follow, and the value is a half.
	linkKeys  = "mqctl/import/link/"  // A broker and a half's queue offset follow, and the value is a link.
	runKeys   = "mqctl/import/runs/"  // A topic and a queue follow, and the value is the queue's runs.

	recallKeys   = "mqctl/import/recall/"  // The digest of a recalled timer's topic, id and due time follows.
	sendKeys     = "mqctl/import/send/"    // The digest of an unlisted topic follows, and the value is the time of its last send.
	popGroupKeys = "mqctl/import/pop/"     // The digest of a POP retry topic follows, and the value is its group.
	receiptKeys  = "mqctl/import/receipt/" // The digest of a popped message and a time follow, and the value is a receipt.
	revivalKeys  = "mqctl/import/revival/" // The hashes of keyFor follow, and the value is a revival.

	placementsKey = "mqctl/import/placements" // The value is the placements of the last commit.
)

// state is what imports know: their keys in the store, and the changes to them
// that are not yet committed. After an error it commits nothing, so only save's
// result needs a check.
type state struct {
	ctx     context.Context
	b       *mq.Broker
	changes map[string][]byte // A nil value deletes its key.
	err     error
}

func (s *state) fail(err error) {
	if s.err == nil {
		s.err = err
	}
}

func get[T any](s *state, key string) (value T, found bool) {
	data, changed := s.changes[key]
	if !changed {
		err := s.b.View(s.ctx, func(tx *mq.Tx) (err error) {
			data, err = tx.Get(key)
			return err
		})
		if !errors.Is(err, mq.ErrNotFound) {
			s.fail(err)
		}
	}
	if data != nil {
		s.fail(decode(key, data, &value))
	}
	return value, data != nil
}

func decode[T any](key string, data []byte, value *T) error {
	if err := json.Unmarshal(data, value); err != nil {
		return fmt.Errorf("the store's key %q was not written by an import: %w", key, err)
	}
	return nil
}

func put[T any](s *state, key string, value T) {
	data, err := json.Marshal(value)
	s.fail(err)
	s.changes[key] = data
}

func (s *state) remove(key string) { s.changes[key] = nil }

// first returns up to limit committed values whose keys have a prefix, in key order.
func first[T any](s *state, prefix string, limit int) []T {
	_, values := page[T](s, prefix, "", limit)
	return values
}

// all yields the committed keys that have a prefix, and their values. The loop may commit.
func all[T any](s *state, prefix string) iter.Seq2[string, T] {
	return func(yield func(string, T) bool) {
		for after := ""; ; {
			keys, values := page[T](s, prefix, after, batchItems)
			for i, key := range keys {
				if !yield(key, values[i]) {
					return
				}
				after = key
			}
			if len(keys) < batchItems {
				return
			}
		}
	}
}

func page[T any](s *state, prefix, after string, limit int) (keys []string, values []T) {
	enough := errors.New("enough")
	err := s.b.View(s.ctx, func(tx *mq.Tx) error {
		return tx.Scan(prefix, func(key string, data []byte) error {
			if key <= after {
				return nil
			} else if len(values) == limit {
				return enough
			}
			keys, values = append(keys, key), append(values, *new(T))
			return decode(key, data, &values[len(values)-1])
		})
	})
	if !errors.Is(err, enough) {
		s.fail(err)
	}
	return keys, values
}

// save commits the changes together with what also does.
func (s *state) save(also func(*mq.Tx) error) error {
	if s.err != nil {
		return s.err
	}
	s.err = s.b.Update(s.ctx, func(tx *mq.Tx) (err error) {
		for key, data := range s.changes {
			if data == nil {
				err = tx.Delete(key)
			} else {
				err = tx.Put(key, data)
			}
			if err != nil {
				return err
			}
		}
		return also(tx)
	})
	clear(s.changes)
	return s.err
}
