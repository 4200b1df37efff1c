// Package record knows RocketMQ's record as bytes: where its fields lie, how its
// properties are written, and the names and ids that RocketMQ gives a meaning.
// It lets the engine stamp, index and copy a record without decoding it.
package record

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"net/netip"

	"github.com/mq/mq/internal/errs"
)

// The layout of RocketMQ's MessageDecoder. Integers are big-endian.
//
//	 0  size(4) magic(4) bodyCRC(4) queueID(4) flag(4)
//	20  queueOffset(8) logOffset(8) sysFlag(4)
//	40  bornTime(8) bornHost(4+4) storeTime(8) storeHost(4+4)
//	72  reconsumeTimes(4) preparedOffset(8)
//	84  length(4) body  length(1) topic  length(2) properties
//
// A host has a 16-byte address if its sysFlag bit says so, which moves the later
// fields. Version 2 differs in its magic and in a topic length of 2 bytes.
const (
	magicAt, bodyCRCAt, queueAt, flagAt   = 4, 8, 12, 16
	queueOffsetAt, logOffsetAt, sysFlagAt = 20, 28, 36
	bornTimeAt, bornHostAt, storeTimeAt   = 40, 48, 56
	reconsumeAt, preparedAt, bodyAt       = 72, 76, 84

	// MagicV1 and MagicV2 tell the two versions apart.
	MagicV1, MagicV2 = 0xDAA320A7, 0xDAA320AB
	// Overhead is the size of a version 1 record without body, topic or properties.
	Overhead = 91
	// V6Extra is how much longer an IPv6 host is.
	V6Extra = 12
)

// The bits of sysFlag.
const (
	FlagCompressed  = 0x1
	FlagPrepared    = 0x4
	FlagCommitted   = 0x8
	MaskTransaction = 0xC
	FlagBornV6      = 0x10
	FlagStoreV6     = 0x20
	FlagLZ4         = 0x100
	FlagZstd        = 0x200
	FlagZlib        = 0x300
	MaskCompression = 0x700
)

// The limits of a record's parts, in bytes.
const (
	MaxBody       = 128 << 20 // It applies to an inflated body too.
	MaxTopic      = math.MaxInt8
	MaxProperties = math.MaxInt16
)

var be = binary.BigEndian

// Record is one encoded record. Its methods rely on the framing that Parse checks,
// and the slices that they return point into it.
type Record []byte

// Parse checks that b is exactly one record. It does not check the body's CRC.
func Parse(b []byte) (Record, error) {
	if len(b) < Overhead {
		return nil, errs.New(errs.Corrupt, "record is %d bytes, the minimum is %d", len(b), Overhead)
	}
	if magic := be.Uint32(b[magicAt:]); magic != MagicV1 && magic != MagicV2 {
		return nil, errs.New(errs.Corrupt, "record has magic %08X", magic)
	}
	if size := be.Uint32(b); int64(size) != int64(len(b)) {
		return nil, errs.New(errs.Corrupt, "record states size %d but is %d bytes", size, len(b))
	}
	r := Record(b)
	body, rest := cutField(b[min(bodyAt+r.hostsExtra(), len(b)):], 4)
	_, rest = cutField(rest, r.topicWidth())
	block, rest := cutField(rest, 2)
	if block == nil || len(rest) > 0 || len(body) > MaxBody {
		return nil, errs.New(errs.Corrupt, "record's lengths are out of range or do not add up to its size %d", len(b))
	}
	bornPort, storePort := be.Uint32(b[storeTimeAt+r.bornExtra()-4:]), be.Uint32(b[reconsumeAt+r.hostsExtra()-4:])
	if max(bornPort, storePort) > math.MaxUint16 {
		return nil, errs.New(errs.Corrupt, "record has a port outside 0 to 65535")
	}
	return r, nil
}

// cutField splits off a field that follows its signed length. It returns nils
// if b does not hold one.
func cutField(b []byte, width int) (field, rest []byte) {
	if len(b) < width || b[0] >= 0x80 {
		return nil, nil
	}
	n := 0
	for _, digit := range b[:width] {
		n = n<<8 | int(digit)
	}
	b = b[width:]
	if n > len(b) {
		return nil, nil
	}
	return b[:n:n], b[n:]
}

// Checksum returns the CRC that a record states for a body.
func Checksum(body []byte) uint32 { return crc32.ChecksumIEEE(body) & math.MaxInt32 }

func (r Record) extraFor(v6Flag int32) int {
	if r.SysFlag()&v6Flag != 0 {
		return V6Extra
	}
	return 0
}

func (r Record) bornExtra() int  { return r.extraFor(FlagBornV6) }
func (r Record) hostsExtra() int { return r.extraFor(FlagBornV6) + r.extraFor(FlagStoreV6) }

func (r Record) topicWidth() int {
	if r.IsV2() {
		return 2
	}
	return 1
}

func (r Record) int32At(at int) int32 { return int32(be.Uint32(r[at:])) }
func (r Record) int64At(at int) int64 { return int64(be.Uint64(r[at:])) }

// IsV2 reports whether the record has the layout for long topics.
func (r Record) IsV2() bool { return be.Uint32(r[magicAt:]) == MagicV2 }

// BodyCRC returns the checksum that the record states for its body.
func (r Record) BodyCRC() uint32 { return be.Uint32(r[bodyCRCAt:]) }

// QueueID returns the record's queue.
func (r Record) QueueID() int32 { return r.int32At(queueAt) }

// Flag returns the user's flag.
func (r Record) Flag() int32 { return r.int32At(flagAt) }

// QueueOffset returns the record's number in its queue.
func (r Record) QueueOffset() int64 { return r.int64At(queueOffsetAt) }

// LogOffset returns the record's byte position in the commit log.
func (r Record) LogOffset() int64 { return r.int64At(logOffsetAt) }

// SysFlag returns the bits that describe the record.
func (r Record) SysFlag() int32 { return r.int32At(sysFlagAt) }

// BornTime returns when the message was made, in Unix milliseconds.
func (r Record) BornTime() int64 { return r.int64At(bornTimeAt) }

// BornHost returns the address of the sender.
func (r Record) BornHost() netip.AddrPort { return r.hostAt(bornHostAt, FlagBornV6) }

// StoreTime returns when the record was stored, in Unix milliseconds.
func (r Record) StoreTime() int64 { return r.int64At(storeTimeAt + r.bornExtra()) }

// StoreHost returns the address of the broker.
func (r Record) StoreHost() netip.AddrPort { return r.hostAt(storeTimeAt+8+r.bornExtra(), FlagStoreV6) }

// ReconsumeTimes returns how many attempts the message has had.
func (r Record) ReconsumeTimes() int32 { return r.int32At(reconsumeAt + r.hostsExtra()) }

// PreparedOffset returns the log offset of a committed message's half.
func (r Record) PreparedOffset() int64 { return r.int64At(preparedAt + r.hostsExtra()) }

func (r Record) hostAt(at int, v6Flag int32) netip.AddrPort {
	if r.SysFlag()&v6Flag != 0 {
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte(r[at:])), uint16(r.int32At(at+16)))
	}
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte(r[at:])), uint16(r.int32At(at+4)))
}

// AppendHost encodes a host. One without an address becomes 0.0.0.0.
func AppendHost(dst []byte, host netip.AddrPort) []byte {
	switch addr := host.Addr(); {
	case addr.Is4():
		ip := addr.As4()
		dst = be.AppendUint32(dst, be.Uint32(ip[:]))
	case addr.Is6():
		dst = append(dst, addr.AsSlice()...)
	default:
		dst = be.AppendUint32(dst, 0)
	}
	return be.AppendUint32(dst, uint32(host.Port()))
}

// Parts returns the fields of variable length.
func (r Record) Parts() (body, topic, properties []byte) {
	body, at := r.body()
	size := int(r[at])
	if r.IsV2() {
		at++
		size = size<<8 | int(r[at])
	}
	end := at + 1 + size
	return body, r[at+1 : end : end], r[end+2:]
}

// body also returns where the body ends.
func (r Record) body() (body []byte, end int) {
	start := bodyAt + r.hostsExtra() + 4
	end = start + int(be.Uint32(r[start-4:]))
	return r[start:end:end], end
}

// Body returns the body as it is stored.
func (r Record) Body() []byte {
	body, _ := r.body()
	return body
}

// Topic returns the topic's name.
func (r Record) Topic() []byte {
	_, topic, _ := r.Parts()
	return topic
}

// Properties returns the property block.
func (r Record) Properties() []byte {
	_, _, block := r.Parts()
	return block
}

// Property returns a copy of a property's value, or "" if there is none by that name.
func (r Record) Property(name string) string { return string(Property(r.Properties(), name)) }

// SetQueueID changes the queue in place.
func (r Record) SetQueueID(queue int32) { be.PutUint32(r[queueAt:], uint32(queue)) }

// SetOffsets changes the queue offset and the log offset in place.
func (r Record) SetOffsets(queueOffset, logOffset int64) {
	be.PutUint64(r[queueOffsetAt:], uint64(queueOffset))
	be.PutUint64(r[logOffsetAt:], uint64(logOffset))
}

// SetSysFlag changes sysFlag in place. The bits of the hosts must stay as they are.
func (r Record) SetSysFlag(flags int32) { be.PutUint32(r[sysFlagAt:], uint32(flags)) }

// SetStoreTime changes the store time in place.
func (r Record) SetStoreTime(ms int64) { be.PutUint64(r[storeTimeAt+r.bornExtra():], uint64(ms)) }

// SetReconsumeTimes changes the number of attempts in place.
func (r Record) SetReconsumeTimes(n int32) { be.PutUint32(r[reconsumeAt+r.hostsExtra():], uint32(n)) }

// SetPreparedOffset changes the offset of the half in place.
func (r Record) SetPreparedOffset(offset int64) {
	be.PutUint64(r[preparedAt+r.hostsExtra():], uint64(offset))
}

// CopyTo returns a version 1 copy with another topic and property block, which
// must be within their limits.
func (r Record) CopyTo(topic, properties string) Record {
	bodyEnd := bodyAt + r.hostsExtra() + 4 + len(r.Body())
	size := bodyEnd + 1 + len(topic) + 2 + len(properties)
	copied := append(make([]byte, 0, size), r[:bodyEnd]...)
	be.PutUint32(copied, uint32(size))
	be.PutUint32(copied[magicAt:], MagicV1)
	copied = append(append(copied, byte(len(topic))), topic...)
	return append(be.AppendUint16(copied, uint16(len(properties))), properties...)
}

// Released returns a copy of a delayed or half message as it will be in its topic.
func (r Record) Released() Record {
	var block []byte
	for name, value := range Pairs(string(r.Properties())) {
		if name != PropRealTopic && name != PropRealQueue && name != PropDeliverAt {
			block = AppendProperty(block, name, value)
		}
	}
	released := r.CopyTo(r.Property(PropRealTopic), string(block))
	released.SetQueueID(realQueue(r))
	return released
}
