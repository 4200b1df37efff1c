package transfer

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
)

// keyFor returns the state's key for a waiting record, which is the same for
// each copy that a broker makes of it. A retry has the id of its original, but
// another key.
//
// An id proves little: a client may give several messages the same one. So the
// key covers all that the sender chose. A store may have keys without the second
// part, and those hold until their messages have ended.
func (s *state) keyFor(prefix string, r mq.RawRecord) string {
	short := prefix + contentHash(r)
	if s.has(short) {
		return short
	}
	return short + "/" + settingsHash(r)
}

func (s *state) has(key string) bool {
	_, found := get[json.RawMessage](s, key)
	return found
}

// digest stands for some texts in a key, whatever their length and characters.
func digest(texts ...string) string {
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%q", texts)))
}

func contentHash(r mq.RawRecord) string {
	hash := sha256.New()
	fmt.Fprintf(hash, "%q %q %q %q %d %d ", realTopic(r), r.Property(record.PropID), r.Property(record.PropTag), r.Property(record.PropKeys), r.BornTimestamp, r.ReconsumeTimes)
	hash.Write(r.Body)
	return fmt.Sprintf("%.16x", hash.Sum(nil))
}

// settingsHash covers the flag, the order key, the delay and the user's
// properties. It leaves out names that are spelt like a broker's own, since
// a broker adds such properties to its copies.
func settingsHash(r mq.RawRecord) string {
	decoded, _ := mq.RawRecord{Properties: r.Properties}.Decode() // Only a body can fail.
	maps.DeleteFunc(decoded.Properties, func(name, _ string) bool {
		return name == strings.ToUpper(name) || strings.HasPrefix(name, "__")
	})
	settings := fmt.Appendf(nil, "%d %q %q %q %q", r.Flag, decoded.OrderKey, r.Property(record.PropDelayLevel), r.Property(propTimerDue), decoded.Properties)
	return fmt.Sprintf("%.8x", sha256.Sum256(settings))
}

// halfKey returns the state's key for the half that r is a copy of. The second
// of two halves that agree in everything has a key of its own, which ends in
// its log offset. Only its first copy, and a commit of that copy, lead there.
func (s *state) halfKey(r mq.RawRecord) string {
	key, offset := s.keyFor(halfKeys, r), r.PreparedTransactionOffset
	if r.Topic == record.HalfTopic {
		offset = r.CommitLogOffset
	}
	if own := twinKey(key, offset); s.has(own) {
		return own
	}
	return key
}

func twinKey(key string, logOffset int64) string { return fmt.Sprintf("%s@%d", key, logOffset) }
