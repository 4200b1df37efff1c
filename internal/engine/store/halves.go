package store

// firstHalfOwner is the lowest owner of halves in the due index.
const firstHalfOwner = 1 << 62

// OldHalf returns the oldest open half, or one of the oldest if there are very many. It reads a bounded number of keys.
func OldHalf(s *Snapshot) (Wait, bool) {
	const sample = 1024
	oldest, seen := int64(never), 0
	for key := range s.scan(tableState, stateKey(kindDue, firstHalfOwner), 1) {
		if stateNumber(key, 0) < firstHalfOwner || seen == sample { // Negative owners sort last.
			break
		}
		oldest, seen = min(oldest, stateNumber(key, 2)), seen+1
	}
	return s.WaitAt(oldest)
}
