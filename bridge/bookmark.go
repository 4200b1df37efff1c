package bridge

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/mq/mq"
)

// bookmark is how far a store has got in one of the cluster's queues: it needs
// nothing up to and including Offset, which is -1 at the queue's start. The
// bookmark is committed with the messages, so it is true of a backup too.
//
// The offset alone proves nothing, since a topic that is created anew and a
// broker that has lost its latest writes use offsets again. So Host and Time
// say which message was there. If the queue has another, all that it has stored
// since Time is new. Where no message could be read, Host is empty and Time is
// that of the bookmark before.
type bookmark struct {
	Host   string `json:"host"`
	Offset int64  `json:"offset"`
	Time   int64  `json:"time"`
}

func bookmarkOf(r mq.RawRecord) bookmark {
	return bookmark{fmt.Sprintf("%s:%d", r.StoreHost.Addr().Unmap(), r.StoreHost.Port()), r.QueueOffset, r.StoreTimestamp}
}

// next returns the first offset that the store needs.
func (b bookmark) next() int64 { return b.Offset + 1 }

// savedBookmark is the value of a queue's key in the store.
type savedBookmark struct {
	bookmark
	Alone bool `json:"alone,omitempty"` // The mirror had met no other member of its group.

	exists bool
}

func (r *reader) bookmarkKey() string {
	return fmt.Sprintf("%s%s/%s/%s/%d", statePrefix, r.Group, r.queue.Topic, r.queue.Broker, r.queue.ID)
}

func (r *reader) loadBookmark(ctx context.Context) (savedBookmark, error) {
	saved := savedBookmark{bookmark: bookmark{Offset: -1}}
	err := r.broker.View(ctx, func(tx *mq.Tx) error {
		value, err := tx.Get(r.bookmarkKey())
		if err != nil {
			return err
		}
		saved.exists = true
		return json.Unmarshal(value, &saved)
	})
	if err != nil && !errors.Is(err, mq.ErrNotFound) {
		return saved, storeError{fmt.Errorf("bridge: reading the key %q: %w", r.bookmarkKey(), err)}
	}
	return saved, nil
}

func (r *reader) toSave(place bookmark) savedBookmark {
	return savedBookmark{bookmark: place, Alone: !r.shared.Load(), exists: true}
}

func (r *reader) saveBookmark(tx *mq.Tx, place bookmark) error {
	value, err := json.Marshal(r.toSave(place))
	if err != nil {
		return err
	}
	return tx.Put(r.bookmarkKey(), value)
}
