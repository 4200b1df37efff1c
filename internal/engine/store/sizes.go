package store

import (
	"maps"
	"slices"
)

const sizesKey = "sizes"

// rowSizes has the stored bytes of the state's rows, by kind. Each fold brings it
// up to date, whatever kinds there are, and stores it in the meta bucket.
type rowSizes map[byte]int64

// These stand in rowSizes for what is not a kind of row.
const (
	waitingRecords = 0              // the records of delays and halves
	dedupTimers    = oldDedupExpiry // the part of the due index that DedupKeys owns
)

// count adds a row (+1) or takes one away (-1). A nil value is no row.
func (r rowSizes) count(key, value []byte, sign int64) {
	if len(value) < checksumSize {
		return
	}
	kind := key[0]
	if kind == kindDue && len(key) > 8 && stateNumber(key, 0) == DedupKeys {
		kind = dedupTimers
	}
	r[kind] += sign * int64(len(key)+len(value)+entryOverhead)
	if key[0] == kindWait {
		r[waitingRecords] += sign * parseWait(0, value[:len(value)-checksumSize]).Size
	}
}

// setSizes follows a fold.
func (s *Store) setSizes(sizes rowSizes) {
	s.sizes, s.rowBytes, s.groupRowBytes = sizes, 0, sizes.byUse().Unfinished
	for kind, size := range sizes {
		if kind != waitingRecords && kind != kindValuePiece {
			s.rowBytes += size
		}
	}
}

func (r rowSizes) encode() (f fields) {
	for _, kind := range slices.Sorted(maps.Keys(r)) {
		if r[kind] != 0 {
			f = f.ints(int64(kind), r[kind])
		}
	}
	return f
}
