package store

// Senders owns, in the due index, the steady times at which to look whether a sender has fallen silent.
const Senders = -6

// LastBatch is the last batch that a sender in another process has stored.
type LastBatch struct {
	Serial int64
	At     int64 // a steady time
	Reply  []byte
}

// LastBatchOf returns a sender's. The Reply is a copy.
func LastBatchOf(s *Snapshot, sender Digest) (LastBatch, bool) {
	f := fields(s.get(tableState, stateKey(kindSender, sender[0], sender[1])))
	if f == nil {
		return LastBatch{}, false
	}
	return LastBatch{f.int(), f.int(), []byte(f.readText())}, true
}

// PutLastBatch replaces what LastBatchOf returns.
func PutLastBatch(b *Batch, sender Digest, last LastBatch) {
	b.put(tableState, stateKey(kindSender, sender[0], sender[1]), ints(last.Serial, last.At).text(string(last.Reply)))
}

// DeleteLastBatch undoes PutLastBatch.
func DeleteLastBatch(b *Batch, sender Digest) {
	b.delete(tableState, stateKey(kindSender, sender[0], sender[1]))
}

// SenderTimer returns the timer of Senders for a sender and a time.
func SenderTimer(sender Digest, at int64) Timer {
	return Timer{Owner: Senders, At: at, Offset: sender[0], Data: []int64{sender[1]}}
}

// Sender is the reverse of SenderTimer.
func (t Timer) Sender() Digest { return Digest{t.Offset, t.Data[0]} }
