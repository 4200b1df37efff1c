package store

import (
	"bytes"
	"crypto/sha256"
	"iter"

	"github.com/mq/mq/internal/ticks"
)

// DigestOf returns what stands for a key. That of an empty one is zero.
func DigestOf(key string) Digest {
	if key == "" {
		return Digest{}
	}
	sum := sha256.Sum256([]byte(key))
	return Digest{int64(be.Uint64(sum[:])), int64(be.Uint64(sum[8:])) | 1}
}

// UniqueName returns the name that a unique key gives.
func UniqueName(key string) Digest { return DigestOf("key " + key) }

// IDName returns the name that an id gives.
func IDName(id string) Digest { return DigestOf("id " + id) }

// Named is the latest message that was given a name, such as a unique key.
type Named struct {
	TopicID                int64
	LogOffset, QueueOffset int64
	QueueID                int32
	ExpireAt               int64
	ID                     string
}

// Named returns the latest message with a name in a topic, which may be gone.
func (s *Snapshot) Named(topicID int64, name Digest) (Named, bool) {
	f := fields(s.get(tableState, stateKey(kindName, topicID, name[0], name[1])))
	if f == nil {
		return Named{}, false
	}
	return parseNamed(f), true
}

func parseNamed(f fields) Named {
	return Named{f.int(), f.int(), f.int(), int32(f.int()), f.int(), f.readText()}
}

// PutNamed replaces what Named returns.
func (b *Batch) PutNamed(name Digest, n Named) {
	payload := ints(n.TopicID, n.LogOffset, n.QueueOffset, int64(n.QueueID), n.ExpireAt).text(n.ID)
	b.put(tableState, stateKey(kindName, n.TopicID, name[0], name[1]), payload)
}

// DeleteNamed undoes PutNamed.
func (b *Batch) DeleteNamed(topicID int64, name Digest) {
	b.delete(tableState, stateKey(kindName, topicID, name[0], name[1]))
}

// DeleteNames deletes a topic's names while the batch has room, and reports whether none is left.
func (b *Batch) DeleteNames(topicID int64) bool {
	const atOnce = 4096
	deleted := 0
	for key := range b.scan(tableState, stateKey(kindName, topicID), 9) {
		if deleted == atOnce || deleted > 0 && !b.HasRoom() {
			return false
		}
		b.delete(tableState, bytes.Clone(key))
		deleted++
	}
	return true
}

// ExpiryTimer returns the timer at which a message expires. counted says that its topic has counted it already.
func ExpiryTimer(at, topicID, offset int64, counted bool) Timer {
	return Timer{Owner: Expiries, At: at, Offset: offset, Data: []int64{topicID, bit(counted)}}
}

func tickKey(name string) []byte { return append([]byte{kindTick}, name...) }

// Ticks returns the history of a periodic message, which is empty for a new name.
func (s *Snapshot) Ticks(name string) (history ticks.History) {
	for f := fields(s.get(tableState, tickKey(name))); len(f) > 0; {
		history = append(history, ticks.Run{Last: f.int(), Due: f.optional(), First: f.optional()})
	}
	return history
}

// TickNames yields the names of the periodic messages, in order.
func (s *Snapshot) TickNames() iter.Seq[string] {
	return func(yield func(string) bool) {
		for key := range s.scan(tableState, tickKey(""), 1) {
			if !yield(string(key[1:])) {
				return
			}
		}
	}
}

func lastTickKey(name string) []byte { return append([]byte{kindLastTick}, name...) }

// LastTick returns the tick for which a periodic message was last sent, or 0.
func (s *Snapshot) LastTick(name string) int64 {
	f := fields(s.get(tableState, lastTickKey(name)))
	return f.optional()
}

// PutLastTick stores what LastTick returns.
func (b *Batch) PutLastTick(name string, tick int64) {
	b.put(tableState, lastTickKey(name), fields(nil).ints(tick))
}

// PutTicks stores what Ticks returns.
func (b *Batch) PutTicks(name string, history ticks.History) {
	var payload fields
	for _, run := range history {
		payload = payload.ints(run.Last, run.Due, run.First)
	}
	b.put(tableState, tickKey(name), payload)
}
