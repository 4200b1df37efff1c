package delivery

import (
	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/space"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/errs"
)

// A group's saved value lies with the copy of the message that stands for it: the one in the
// topic, then its dead letter, and then the retry that a redrive makes of that.

// Saving is a value that the holder of a lease is to keep with its message.
type Saving struct {
	lease Lease
	value []byte
}

// Saving takes over a value. An Update may have claimed the lease.
func (l *Lease) Saving(value []byte) (Saving, error) {
	l.member.groups.mu.Lock()
	defer l.member.groups.mu.Unlock()
	if err := l.member.usableLocked(); err != nil {
		return Saving{}, err
	} else if l.sub.isBroadcast() {
		return Saving{}, errs.New(errs.Invalid, "a Broadcast consumer has no group to save a value for")
	}
	return Saving{*l, value}, l.maySaveLocked()
}

func (l *Lease) maySaveLocked() error {
	if !l.lease.Current() {
		return errStale
	} else if l.lease.Aborted() {
		return errs.Aborted
	}
	return nil
}

// Savings is those of one operation, in order. The zero value is none.
type Savings []Saving

// Check fails if a lease has ended, or its message has been aborted. It is for the writer, which stores the values of one message in the order of its leases.
func (ss Savings) Check() (err error) {
	for i := 0; i < len(ss) && err == nil; i++ {
		ss[i].lease.member.groups.locked(func() { err = ss[i].lease.maySaveLocked() })
	}
	return err
}

// Put follows Check. It passes the first line, since a handler that could not save might never finish.
func (ss Savings) Put(b *commit.Batch) {
	for _, saving := range ss {
		s, value, offset := saving.lease.sub, store.SavedValue{Bytes: saving.value}, saving.lease.lease.Offset
		s.groups.locked(func() {
			value.SubscriptionID, value.Round = s.id, s.ledger.Number
			saving.lease.lease.NoteSaved(b.Now.Millis())
			s.markUnsavedLocked() // The next attempt looks for the value only if the message has a row.
		})
		b.UpTo(space.Moving)
		if b.Record(offset) != nil { // It may have been dropped.
			savedAt(s, offset).Put(b.Batch, value)
		}
	}
}

// Saved returns what earlier attempts have saved, or nil.
func (l *Lease) Saved() []byte { return l.saved }

func savedAt(s *subscription, offset int64) store.Saved {
	return store.Saved{Offset: offset, LedgerID: s.ledger.ID}
}

// savedFor returns the value for the next attempt at a message. A Seek replaces the subscription, and so starts it afresh.
func savedFor(s *subscription, snapshot *store.Snapshot, offset int64) []byte {
	if value := savedAt(s, offset).Get(snapshot); value.SubscriptionID == s.id {
		return value.Bytes
	}
	return nil
}

// moveSaved has a message's value follow it to a new copy.
func moveSaved(s *subscription, b *commit.Batch, from, to int64, value []byte) {
	if value != nil {
		savedAt(s, from).Put(b.Batch, store.SavedValue{})
		savedAt(s, to).Put(b.Batch, store.SavedValue{SubscriptionID: s.id, Bytes: value})
	}
}
