package store

import (
	"bytes"
	"slices"
)

// Saved is the place of the one value that a group may keep with a message. The value is cut into rows as the application's are.
type Saved struct{ Offset, LedgerID int64 }

// SavedValue is such a value, with the subscription and the round that saved it. The zero value is none.
type SavedValue struct {
	SubscriptionID, Round int64
	Bytes                 []byte
}

func (v Saved) prefix() []byte { return stateKey(kindSaved, v.Offset, v.LedgerID) }

// Get returns a copy of the value. One that has lost a piece in a salvage counts as none.
func (v Saved) Get(s *Snapshot) SavedValue {
	var f fields
	prefix := v.prefix()
	for key, piece := range s.scan(tableState, prefix, len(prefix)) {
		if stateNumber(key, 2)*valuePieceSize != int64(len(f)) {
			return SavedValue{}
		}
		f = append(f, piece...)
	}
	if f == nil {
		return SavedValue{}
	}
	value := SavedValue{SubscriptionID: f.int(), Round: f.int()}
	if size := f.int(); size != int64(len(f)) {
		return SavedValue{}
	}
	value.Bytes = f
	return value
}

// Put stores a copy of a value, or deletes the old one if it has no bytes. The message's record must be there for it to go with.
func (v Saved) Put(b *Batch, value SavedValue) {
	prefix, pieces := v.prefix(), int64(0)
	if len(value.Bytes) > 0 {
		whole := append(ints(value.SubscriptionID, value.Round, int64(len(value.Bytes))), value.Bytes...)
		for piece := range slices.Chunk(whole, valuePieceSize) {
			b.putCopy(stateKey(kindSaved, v.Offset, v.LedgerID, pieces), piece)
			pieces++
		}
	}
	for key := range b.scan(tableState, stateKey(kindSaved, v.Offset, v.LedgerID, pieces), len(prefix)) {
		b.delete(tableState, bytes.Clone(key))
	}
}
