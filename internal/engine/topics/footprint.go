package topics

import (
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/record"
)

// Footprint returns the bytes that go when a message of a topic does: its record, its index entries and its rows.
func (tx *Tx) Footprint(r record.Record) int64 {
	rows := -tx.GrowthIf(func() { tx.ForgetRecord(r) })
	return int64(len(r)) + MessageOverhead + KeyEntriesOf(r)*store.KeyEntrySize + rows
}
