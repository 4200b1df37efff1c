package store

// LastTick returns the latest tick of a periodic message that has been dealt with, in Unix nanoseconds.
func (s *Snapshot) LastTick(name string) (int64, bool) {
	if f := fields(s.get(tableState, append([]byte{kindTick}, name...))); f != nil {
		return f.int(), true
	}
	return 0, false
}

// PutLastTick stores what LastTick returns.
func (b *Batch) PutLastTick(name string, tick int64) {
	b.put(tableState, append([]byte{kindTick}, name...), ints(tick))
}
