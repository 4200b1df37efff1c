package record

import (
	"encoding/hex"
	"net/netip"
	"strconv"
	"strings"
)

// An id that the engine makes is a part that is random for each Open, and then
// the log offset of the message's first copy. An offset id ends in an offset
// too, so both lead to their record without an index.
const (
	IDDigits     = 32
	offsetDigits = 16
)

// PutOffset makes an id end in a log offset.
func PutOffset(id []byte, offset int64) {
	digits := id[len(id)-offsetDigits:]
	for i := offsetDigits - 1; i >= 0; i-- {
		digits[i] = "0123456789ABCDEF"[offset&15]
		offset >>= 4
	}
}

// EndsIn reports whether an id ends in a log offset.
func EndsIn(id []byte, offset int64) bool {
	var digits [offsetDigits]byte
	PutOffset(digits[:], offset)
	return len(id) >= IDDigits && string(id[len(id)-offsetDigits:]) == string(digits[:])
}

// DifferInOffset reports whether two ids that end in log offsets are otherwise the same.
func DifferInOffset(a string, b []byte) bool {
	return a[:len(a)-offsetDigits] == string(b[:len(b)-offsetDigits])
}

// OffsetIn returns the log offset that an id would end in.
func OffsetIn(id string) (int64, bool) {
	if len(id) < IDDigits {
		return 0, false
	}
	offset, err := strconv.ParseUint(id[len(id)-offsetDigits:], 16, 63)
	return int64(offset), err == nil
}

// OffsetID returns RocketMQ's id for a stored copy: its store host and log offset in hexadecimal.
func OffsetID(host netip.AddrPort, offset int64) string {
	return strings.ToUpper(hex.EncodeToString(be.AppendUint64(AppendHost(nil, host), uint64(offset))))
}

// OffsetID returns the offset id of this copy.
func (r Record) OffsetID() string { return OffsetID(r.StoreHost(), r.LogOffset()) }

// ID returns the id that the sender gave the message, or else its offset id.
func (r Record) ID() string {
	if id := r.Property(PropID); id != "" {
		return id
	}
	return r.OffsetID()
}
