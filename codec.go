package mq

import (
	"bytes"
	"encoding/binary"
	"math"
	"net/netip"
	"slices"

	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

// The hosts in a record that this process makes. It listens at neither.
var (
	localBornHost  = netip.MustParseAddrPort("127.0.0.1:0")
	localStoreHost = netip.MustParseAddrPort("127.0.0.1:10911")
)

var be = binary.BigEndian

// RawRecord is one record as stored, in the layout of RocketMQ's MessageDecoder.
// UnmarshalBinary and then AppendBinary give the same bytes.
// The record's size and body CRC follow from the fields.
type RawRecord struct {
	V2                           bool // the layout for topics over 127 bytes
	QueueID, Flag                int32
	QueueOffset, CommitLogOffset int64
	SysFlag                      int32 // Its IPv6 bits are written to match the hosts.
	BornTimestamp                int64 // Unix milliseconds
	BornHost                     netip.AddrPort
	StoreTimestamp               int64 // Unix milliseconds
	StoreHost                    netip.AddrPort
	ReconsumeTimes               int32
	PreparedTransactionOffset    int64
	Body                         []byte // compressed if SysFlag says so
	Topic                        string
	Properties                   string // the encoded block; see Property and SetProperty
}

// AppendBinary appends the record to dst.
func (r RawRecord) AppendBinary(dst []byte) ([]byte, error) {
	topicLimit := record.MaxTopic
	if r.V2 {
		topicLimit = math.MaxInt16
	}
	switch {
	case len(r.Topic) > topicLimit:
		return dst, errs.Oversize("topic", len(r.Topic), topicLimit)
	case len(r.Properties) > record.MaxProperties:
		return dst, errs.Oversize("property block", len(r.Properties), record.MaxProperties)
	case len(r.Body) > record.MaxBody:
		return dst, errs.Oversize("body", len(r.Body), record.MaxBody)
	}
	return r.appendTo(dst), nil
}

// appendTo encodes a record whose lengths are known to fit.
func (r *RawRecord) appendTo(dst []byte) []byte {
	start := len(dst)
	dst = r.appendUpToProperties(dst, len(r.Properties))
	return finishRecord(append(dst, r.Properties...), start, len(r.Properties))
}

// appendUpToProperties encodes all but the property block, and grows dst for a
// block of blockSize bytes. The caller appends the block, and then calls finishRecord.
func (r *RawRecord) appendUpToProperties(dst []byte, blockSize int) []byte {
	magic, sysFlag := uint32(record.MagicV1), r.SysFlag&^(record.FlagBornV6|record.FlagStoreV6)
	if r.V2 {
		magic = record.MagicV2
	}
	if r.BornHost.Addr().Is6() {
		sysFlag |= record.FlagBornV6
	}
	if r.StoreHost.Addr().Is6() {
		sysFlag |= record.FlagStoreV6
	}
	dst = slices.Grow(dst, record.Overhead+1+2*record.V6Extra+len(r.Body)+len(r.Topic)+blockSize)
	dst = be.AppendUint32(dst, 0) // the size, which finishRecord fills in
	dst = be.AppendUint32(dst, magic)
	dst = be.AppendUint32(dst, record.Checksum(r.Body))
	dst = be.AppendUint32(dst, uint32(r.QueueID))
	dst = be.AppendUint32(dst, uint32(r.Flag))
	dst = be.AppendUint64(dst, uint64(r.QueueOffset))
	dst = be.AppendUint64(dst, uint64(r.CommitLogOffset))
	dst = be.AppendUint32(dst, uint32(sysFlag))
	dst = record.AppendHost(be.AppendUint64(dst, uint64(r.BornTimestamp)), r.BornHost)
	dst = record.AppendHost(be.AppendUint64(dst, uint64(r.StoreTimestamp)), r.StoreHost)
	dst = be.AppendUint32(dst, uint32(r.ReconsumeTimes))
	dst = be.AppendUint64(dst, uint64(r.PreparedTransactionOffset))
	dst = append(be.AppendUint32(dst, uint32(len(r.Body))), r.Body...)
	if r.V2 {
		dst = append(dst, byte(len(r.Topic)>>8))
	}
	dst = append(append(dst, byte(len(r.Topic))), r.Topic...)
	return be.AppendUint16(dst, 0) // the block's length, which finishRecord fills in
}

// finishRecord fills in the lengths of the record that runs from start to the end of dst.
func finishRecord(dst []byte, start, blockSize int) []byte {
	be.PutUint32(dst[start:], uint32(len(dst)-start))
	be.PutUint16(dst[len(dst)-blockSize-2:], uint16(blockSize))
	return dst
}

// UnmarshalBinary decodes b, which must be exactly one record, and keeps no
// reference to it. A wrong magic, length or body CRC is ErrCorrupt.
func (r *RawRecord) UnmarshalBinary(b []byte) error {
	encoded, err := record.Parse(b)
	if err != nil {
		return err
	}
	if stated, actual := encoded.BodyCRC(), record.Checksum(encoded.Body()); stated != actual {
		return errs.New(ErrCorrupt, "record states body CRC %08X, its body has %08X", stated, actual)
	}
	r.read(encoded)
	r.Body = bytes.Clone(r.Body)
	return nil
}

// read decodes a record. Body, and only Body, points into it.
func (r *RawRecord) read(encoded record.Record) {
	body, topic, block := encoded.Parts()
	text := string(encoded[len(encoded)-len(block)-2-len(topic):]) // Topic and Properties share one allocation.
	r.Body, r.Topic, r.Properties = body, text[:len(topic)], text[len(topic)+2:]
	r.V2, r.QueueID, r.Flag, r.SysFlag = encoded.IsV2(), encoded.QueueID(), encoded.Flag(), encoded.SysFlag()
	r.QueueOffset, r.CommitLogOffset = encoded.QueueOffset(), encoded.LogOffset()
	r.BornTimestamp, r.BornHost = encoded.BornTime(), encoded.BornHost()
	r.StoreTimestamp, r.StoreHost = encoded.StoreTime(), encoded.StoreHost()
	r.ReconsumeTimes, r.PreparedTransactionOffset = encoded.ReconsumeTimes(), encoded.PreparedOffset()
}

// rawOf decodes a record from the engine. For nil it returns the zero value.
func rawOf(encoded record.Record) (r RawRecord) {
	if encoded != nil {
		r.read(encoded)
	}
	return r
}

// Property returns a property's value, or "" if the record has none by that name.
func (r RawRecord) Property(name string) string { return record.Property(r.Properties, name) }

// SetProperty replaces a property, or removes it if value is empty. The format
// cannot hold the bytes 0x01 and 0x02 in a name or value; they become spaces.
func (r *RawRecord) SetProperty(name, value string) {
	r.Properties = record.WithProperty(r.Properties, name, value)
}
