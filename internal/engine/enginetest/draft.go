package enginetest

import (
	"encoding/binary"

	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/record"
)

// Draft returns a message for any queue of a topic. properties are names and values in turn.
func Draft(topic, body string, properties ...string) topics.Draft {
	var block []byte
	for ; len(properties) > 0; properties = properties[2:] {
		block = record.AppendProperty(block, properties[0], properties[1])
	}
	const bodyCRCAt, bodyAt = 8, 84
	r := make([]byte, bodyAt)
	binary.BigEndian.PutUint32(r[bodyCRCAt:], record.Checksum([]byte(body)))
	r = append(binary.BigEndian.AppendUint32(r, uint32(len(body))), body...)
	whole := record.Record(append(r, 0, 0, 0)).CopyTo(topic, string(block)) // That fills in the size and the magic.
	whole.SetQueueID(topics.AnyQueue)
	return topics.NewDraft(whole, topic)
}

// Drafts returns a Draft for each body.
func Drafts(topic string, bodies ...string) (drafts []topics.Draft) {
	for _, body := range bodies {
		drafts = append(drafts, Draft(topic, body))
	}
	return drafts
}
