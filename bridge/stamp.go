package bridge

import (
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/mq/mq"
)

const (
	propStamp = primitive.PropertyTransferFlag
	byMirror  = "mirror"
)

// stamp says who carried a message last. It cuts loops, since a mirrored message
// is not forwarded and a bridge does not mirror its own.
//
// It is kept in a system property, as "carrier checksum source reached", where
// the checksum covers the message's topic, id and body.
type stamp struct {
	// carrier is a bridge's origin on the way out, and byMirror on the way in.
	carrier string
	// source names the record that was forwarded, and may be empty. Only this
	// proves that two messages are one: separate sends can agree in their id and
	// in all else, as do the members of some batches.
	source string
	// reached is a Group whose mirrors pass over the message, since it came from
	// one of their stores. It may be empty, and is so if source is.
	reached string
}

func checksum(r mq.Record) string {
	return fmt.Sprintf("%08x", crc32.Update(crc32.ChecksumIEEE([]byte(r.Topic+" "+r.ID)), crc32.IEEETable, r.Body))
}

// sourceOf is the same for every attempt to forward a record, and for no other record of its store.
func sourceOf(r mq.Record) string {
	return fmt.Sprintf("%x-%x", r.CommitLogOffset, r.StoreTime.UnixMilli())
}

// on returns the property that puts the stamp on r.
func (s stamp) on(r mq.Record) string {
	return strings.TrimSpace(s.carrier + " " + checksum(r) + " " + s.source + " " + s.reached)
}

// stampOf returns the stamp that was put on r, or the zero stamp.
//
// A program that sends a received Message on leaves the stamp behind, but
// RocketMQ's clients copy it. What they send is a new message, and shows that by
// the checksum, or by the note of the queue's length that each pull adds.
func stampOf(r mq.Record) stamp {
	carrier, rest, _ := strings.Cut(r.System[propStamp], " ")
	sum, rest, _ := strings.Cut(rest, " ")
	source, reached, _ := strings.Cut(rest, " ")
	if sum == "" || r.System[primitive.PropertyMaxOffset] != "" || sum != checksum(r) {
		return stamp{}
	}
	return stamp{carrier, source, reached}
}
