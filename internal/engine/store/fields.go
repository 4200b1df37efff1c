package store

import (
	"encoding/binary"
	"hash/crc32"
	"math"
)

// A table is one of bbolt's buckets. Its number starts the checksums of its values.
type table byte

const (
	tableMeta  table = iota // It has the format version and the head.
	tableLog                // It has chunks of records.
	tableIndex              // It lists each topic's records, in blocks.
	tableKeys               // It has runs of key hashes.
	tableState              // It has all that the log cannot rebuild.
	tables
)

var tableNames = [tables]string{"meta", "log", "index", "keys", "state"}

const (
	pageSize = 4096
	never    = math.MaxInt64

	checksumSize = 4
)

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Outside the log, a stored value ends in a checksum of its table, key and payload.

func checksum(table table, key, payload []byte) uint32 {
	return crc32.Update(crc32.Update(uint32(table), castagnoli, key), castagnoli, payload)
}

func seal(table table, key, payload []byte) []byte {
	return be.AppendUint32(payload, checksum(table, key, payload))
}

func unseal(table table, key, value []byte) (payload []byte, ok bool) {
	end := len(value) - 4
	if end < 0 || be.Uint32(value[end:]) != checksum(table, key, value[:end]) {
		return nil, false
	}
	return value[:end:end], true
}

func mustUnseal(table table, key, value []byte) []byte {
	payload, ok := unseal(table, key, value)
	if !ok {
		Corrupt("entry %.32x of the %s bucket fails its checksum", key, tableNames[table])
	}
	return payload
}

// Keys are fixed-width big-endian numbers, so that they sort.

func numberKey(numbers ...int64) []byte {
	return appendNumbers(make([]byte, 0, 8*len(numbers)), numbers)
}

// stateKey is a kind of row followed by numbers.
func stateKey(kind byte, numbers ...int64) []byte {
	return appendNumbers(append(make([]byte, 0, 1+8*len(numbers)), kind), numbers)
}

func appendNumbers(key []byte, numbers []int64) []byte {
	for _, n := range numbers {
		key = be.AppendUint64(key, uint64(n))
	}
	return key
}

// stateNumber returns the i-th number of a state key.
func stateNumber(key []byte, i int) int64 { return int64(be.Uint64(key[1+8*i:])) }

// fields writes and reads a payload: signed varints, with lists and texts after their length.
type fields []byte

func ints(values ...int64) fields { return make(fields, 0, 8+4*len(values)).ints(values...) }

func (f fields) ints(values ...int64) fields {
	for _, v := range values {
		f = binary.AppendVarint(f, v)
	}
	return f
}

func (f fields) list(values []int64) fields { return f.ints(int64(len(values))).ints(values...) }
func (f fields) text(s string) fields       { return append(f.ints(int64(len(s))), s...) }

func (f *fields) int() int64 {
	v, n := binary.Varint(*f)
	if n <= 0 {
		Corrupt("an entry is cut short")
	}
	*f = (*f)[n:]
	return v
}

// optional reads a number that an older format version did not have, and that is 0 there.
func (f *fields) optional() int64 {
	if len(*f) == 0 {
		return 0
	}
	return f.int()
}

func (f fields) all() (values []int64) {
	for len(f) > 0 {
		values = append(values, f.int())
	}
	return values
}

func (f *fields) bool() bool { return f.int() != 0 }

func (f *fields) readList() (values []int64) {
	for range f.int() {
		values = append(values, f.int())
	}
	return values
}

func (f *fields) take(n int64) []byte {
	if n < 0 || n > int64(len(*f)) {
		Corrupt("an entry is cut short")
	}
	taken := (*f)[:n:n]
	*f = (*f)[n:]
	return taken
}

func (f *fields) readText() string { return string(f.take(f.int())) }

func bit(b bool) int64 {
	if b {
		return 1
	}
	return 0
}
