package store

import (
	"bytes"

	"github.com/mq/mq/internal/record"
)

// Format version 2 has these two indexes by time, besides the due index.
const (
	oldDedupExpiry = 'e'
	oldExpiry      = 'z'
)

// Conversion goes once through all rows, in steps that reuse the room they free. It moves those of
// format version 2 to the due index, and deletes those that have outlived their records, as that
// version and Salvage leave them. Any step may be repeated. The zero value is at the start.
type Conversion struct{ from []byte }

// Step converts at most limit rows, and returns where to go on. more is false at the end.
// An expiry that is due by the wall time now stays even without its record, because firing counts the message.
func (c Conversion) Step(b *Batch, limit int, now int64) (next Conversion, more bool) {
	seen := 0
	for _, prefix := range [][]byte{stateKey(kindDue, Expiries), {oldDedupExpiry}, {kindFired}, {kindName}, {oldExpiry}} {
		from := prefix
		if bytes.HasPrefix(c.from, prefix) {
			from = c.from
		} else if bytes.Compare(c.from, prefix) > 0 {
			continue
		}
		for key, payload := range b.scan(tableState, from, len(prefix)) {
			key = bytes.Clone(key)
			if seen == limit || seen > 0 && !b.HasRoom() {
				return Conversion{key}, true
			}
			seen++
			if !convertRow(b, key, payload, now) {
				b.delete(tableState, key)
			}
		}
	}
	return Conversion{}, false
}

// convertRow reports whether the row itself stays.
func convertRow(b *Batch, key []byte, f fields, now int64) (stays bool) {
	switch key[0] {
	case kindDue:
		return stateNumber(key, 1) <= now || b.Record(stateNumber(key, 2)) != nil
	case kindName:
		r := b.Record(parseNamed(f).LogOffset)
		return r != nil && (!record.IsWaitingTopic(string(r.Topic())) || b.Contains(Waits, r.LogOffset()))
	case kindFired:
		fired := Fired{stateNumber(key, 0), f.int(), f.int()}
		if b.Record(fired.Copy) == nil {
			b.Remove(FiredCopies, fired.Copy)
			return false
		}
		b.PutFired(fired)
		return true
	case oldDedupExpiry:
		topicID, digest := stateNumber(key, 1), Digest{stateNumber(key, 2), stateNumber(key, 3)}
		if first, ok := b.FirstSend(topicID, digest); ok {
			b.PutTimer(first.timer(topicID, digest))
		}
	case oldExpiry:
		if t := ExpiryTimer(stateNumber(key, 0), f.int(), f.int(), f.bool()); t.At <= now || b.Record(t.Offset) != nil {
			b.PutTimer(t)
		}
	}
	return false
}
