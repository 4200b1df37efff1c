package store

import (
	"bytes"

	"github.com/mq/mq/internal/record"
)

// Conversion goes once through all rows, in steps that reuse the room they free. It moves those of
// format version 2 to the due index, and deletes those that have outlived their records, as that
// version and Salvage leave them. Any step may be repeated. The zero value is at the start.
type Conversion struct{ from []byte }

// Step converts at most limit rows, and returns where to go on. more is false at the end.
// An expiry that is due by the wall time now stays even without its record, because firing counts the message.
func (c Conversion) Step(b *Batch, limit int, now int64) (next Conversion, more bool) {
	seen := 0
	for letter, kind := range &kinds {
		if kind.convert == nil {
			continue
		}
		prefix := []byte{byte(letter)}
		if letter == kindDue { // No other owner's timers go with a record.
			prefix = stateKey(kindDue, Expiries)
		}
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
			if !kind.convert(converter{b, now}, key, payload) {
				b.delete(tableState, key)
			}
		}
	}
	return Conversion{}, false
}

// converter is a step's batch, and its wall time.
type converter struct {
	*Batch
	now int64
}

func convertExpiry(b converter, key []byte, _ fields) bool {
	return stateNumber(key, 1) <= b.now || b.Record(stateNumber(key, 2)) != nil
}

func convertSaved(b converter, key []byte, _ fields) bool {
	return knows(b.Batch, stateNumber(key, 0))
}

func convertName(b converter, _ []byte, f fields) bool {
	offset := parseNamed(f).LogOffset
	if r := b.Record(offset); r != nil && record.IsWaitingTopic(string(r.Topic())) {
		return b.Contains(Waits, offset) || b.Contains(noted, offset)
	}
	return knows(b.Batch, offset)
}

func convertFired(b converter, key []byte, f fields) bool {
	fired := Fired{stateNumber(key, 0), f.int(), f.int()}
	if b.Record(fired.Copy) == nil {
		b.Remove(FiredCopies, fired.Copy)
		return false
	}
	b.PutFired(fired)
	return true
}

func convertOldDedupExpiry(b converter, key []byte, _ fields) bool {
	topicID, digest := stateNumber(key, 1), Digest{stateNumber(key, 2), stateNumber(key, 3)}
	if first, ok := b.FirstSend(topicID, digest); ok {
		b.PutTimer(first.timer(topicID, digest))
	}
	return false
}

func convertOldExpiry(b converter, key []byte, f fields) bool {
	if t := ExpiryTimer(stateNumber(key, 0), f.int(), f.int(), f.bool()); t.At <= b.now || b.Record(t.Offset) != nil {
		b.PutTimer(t)
	}
	return false
}
