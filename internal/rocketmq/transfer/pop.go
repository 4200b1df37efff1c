package transfer

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/rocketmq/commitlog"
)

// The offset of a POP group (5.x) passes a message when it is handed out, not
// when it is finished. The rest is told by records:
//
//	handed out  a checkpoint in the revive topic
//	finished    an ack in the revive topic
//	put off     a new checkpoint, then an ack for the old one
//	timed out   a copy in %RETRY%group_topic or %RETRY%group+topic, which is popped in turn
//
// An import gives each message that such a group has not finished one retry, in
// the group's only retry topic in the store. It loads no other POP record.

// popEvent is the body of a checkpoint or an ack.
type popEvent struct {
	Group   string `json:"c"`
	Topic   string `json:"t"`
	Queue   int32  `json:"q"`
	PopTime int64  `json:"pt"`

	Start   int64   `json:"so"`
	Count   int8    `json:"n"`
	Steps   []int64 `json:"d"`  // each message's distance from Start; if empty, they follow each other
	Acked   int32   `json:"bm"` // a bit for each message
	Repeats string  `json:"rp"` // set if the broker has stored the checkpoint before

	Ack  int64   `json:"ao"`
	Acks []int64 `json:"aol"`
}

// unacked returns the queue offsets that a checkpoint leaves to be acked.
func (e popEvent) unacked() (offsets []int64) {
	for i := range int(e.Count) {
		step := int64(i)
		if i < len(e.Steps) {
			step = e.Steps[i]
		}
		if e.Repeats == "" && uint32(e.Acked)>>i&1 == 0 { //nolint:gosec // Java has no unsigned type for the bits.
			offsets = append(offsets, e.Start+step)
		}
	}
	return offsets
}

// popped is a message of a broker's queue, as handed out to a group.
type popped struct {
	commitlog.Subscription
	Queue  int32
	Offset int64
}

func (p popped) keys() string {
	return receiptKeys + digest(p.Topic, p.Group, fmt.Sprint(p.Queue, p.Offset)) + "/"
}

// receipt is one handing out of a message. It is kept while its checkpoint and its ack do not pair up.
type receipt struct {
	Message popped
	Unacked int    // checkpoints less acks, since files may come in any order
	File    string // id of the checkpoint's file, by which to know the log
}

// revival pairs the receipts that timed out with the retries that they became.
// Those name no receipt, so the key is that of the retry.
type revival struct {
	Stored int      `json:",omitempty"` // the broker's retries whose receipts are not settled yet
	Made   []popped `json:",omitempty"` // the messages whose retries an import made before the broker did
}

func (im *importer) setRevival(key string, v revival) {
	if v.Stored+len(v.Made) == 0 {
		im.remove(key)
	} else {
		put(&im.state, key, v)
	}
}

func (im *importer) notePopEvent(r commitlog.Record) {
	if r.Property(propTimerTaken) != "" { // The event is a timer, and this a later copy.
		im.counts.Internal++
		return
	}
	var e popEvent
	if err := json.Unmarshal(r.Body, &e); err != nil {
		im.refuse(r.Position, fmt.Errorf("it is no checkpoint or ack of POP: %w", err))
		return
	}
	im.counts.Internal++
	var offsets []int64
	change := -1
	switch r.Property(record.PropTag) {
	case "ck":
		offsets, change = e.unacked(), 1
		if !record.IsRetryTopic(e.Topic) {
			put(&im.state, popGroupKey(record.RetryPrefix+e.Group+"_"+e.Topic), e.Group)
		}
	case "ack":
		offsets = []int64{e.Ack}
	case "bAck":
		offsets = e.Acks
	}
	for _, offset := range offsets {
		p := popped{commitlog.Subscription{Topic: e.Topic, Group: e.Group}, e.Queue, offset}
		key := p.keys() + fmt.Sprint(e.PopTime)
		before, _ := get[receipt](&im.state, key)
		if unacked := before.Unacked + change; unacked == 0 {
			im.remove(key)
		} else {
			put(&im.state, key, receipt{p, unacked, im.history.First.Hash})
		}
	}
}

// popOrigin returns the topic that a group's POP retry topic is for.
func popOrigin(s commitlog.Subscription) (topic string, ok bool) {
	rest, ok := strings.CutPrefix(s.Topic, record.RetryPrefix+s.Group)
	if !ok || len(rest) < 2 || rest[0] != '_' && rest[0] != '+' {
		return "", false
	}
	return rest[1:], true
}

// popRetriesOf returns the reading of a POP retry topic that a record belongs
// to, if any. Names of groups and topics may both have underscores, so only an
// offset or a checkpoint tells where the group's name ends.
func (im *importer) popRetriesOf(r mq.RawRecord) (s commitlog.Subscription, ok bool) {
	s.Topic = realTopic(r)
	name, isRetry := strings.CutPrefix(s.Topic, record.RetryPrefix)
	if !isRetry || r.Property(record.PropOrigin) != "" && r.Property(propFirstPop) == "" { // A client has sent the latter back.
		return s, false
	}
	s.Group, _, ok = strings.Cut(name, "+")
	if !ok {
		s.Group, ok = get[string](&im.state, popGroupKey(s.Topic))
	}
	return s, ok
}

func popGroupKey(retryTopic string) string { return popGroupKeys + digest(retryTopic) }

// notePopGroups notes the group of each POP retry topic that has an offset.
func (im *importer) notePopGroups() {
	for s := range im.config.Offsets {
		if _, ok := popOrigin(s); ok {
			put(&im.state, popGroupKey(s.Topic), s.Group)
		}
	}
}

// asRetry turns a record that a POP group reads through s into a retry of that group in the store.
func asRetry(r mq.RawRecord, s commitlog.Subscription) mq.RawRecord {
	origin, ok := popOrigin(s)
	if !ok {
		origin = s.Topic
	}
	r.Topic = record.RetryPrefix + s.Group
	r.SetProperty(record.PropOrigin, origin)
	return r
}

// notePopRetry counts a retry that the broker has made, and reports whether an import made it first.
func (im *importer) notePopRetry(r mq.RawRecord, s commitlog.Subscription) (made bool) {
	if hasWaitedByLevel(r) { // The retry of a delayed message waits again, and counted then.
		return false
	}
	key := im.keyFor(revivalKeys, asRetry(r, s))
	v, _ := get[revival](&im.state, key)
	made = len(v.Made) > 0
	if made {
		v.Made = v.Made[1:]
	} else {
		v.Stored++
	}
	im.setRevival(key, v)
	return made
}

func (im *importer) isPassed(p popped) bool {
	return p.Offset < im.config.Offsets[p.Subscription][p.Queue]
}

// holdPopRetry loads a broker's retry if its group has yet to finish it.
func (im *importer) holdPopRetry(r commitlog.Record, s commitlog.Subscription) {
	p := popped{s, r.QueueID, r.QueueOffset}
	if !im.isPassed(p) {
		im.loadFrom(mq.Entry{RawRecord: asRetry(withID(r.RawRecord), s)}, r.Position, source{r.StoreHost, p.Queue, p.Offset, s.Topic})
		return
	}
	im.counts.Internal++
	for key, c := range all[receipt](&im.state, p.keys()) {
		if im.isOutstanding(c) {
			im.revive(key, p, withID(r.RawRecord), r.Position)
		}
	}
}

// isOutstanding reports whether a receipt of this log has no ack, though the group's offset is past it.
func (im *importer) isOutstanding(c receipt) bool {
	return c.Unacked > 0 && im.files[c.File] && im.isPassed(c.Message)
}

// reviveOutstanding settles the receipts whose messages are in the store. The
// group's offset will pass no message that cannot be found here.
func (im *importer) reviveOutstanding() error {
	for key, c := range all[receipt](&im.state, receiptKeys) {
		if !im.isOutstanding(c) {
			continue
		}
		q, from := queue{c.Message.Topic, c.Message.Queue % maxQueues}, source{Queue: c.Message.Queue, Offset: c.Message.Offset}
		if _, ok := popOrigin(c.Message.Subscription); ok {
			q, from.Topic = queue{Topic: record.RetryPrefix + c.Message.Group}, c.Message.Topic
		}
		if r, ok := im.find(q, from); ok {
			im.revive(key, c.Message, r, 0)
		}
		if err := im.commitIfFull(); err != nil {
			return err
		}
	}
	return im.commit()
}

// revive settles a receipt for the message r. It makes the retry, unless the broker or an earlier run has.
func (im *importer) revive(receiptKey string, p popped, r mq.RawRecord, position int64) {
	im.remove(receiptKey)
	r = asRetry(r, p.Subscription)
	r.ReconsumeTimes++
	key := im.keyFor(revivalKeys, r)
	if anonymous := im.keyFor(revivalKeys, withoutID(r)); im.has(anonymous) {
		key = anonymous
	}
	v, _ := get[revival](&im.state, key)
	switch {
	case v.Stored > 0:
		v.Stored--
	case !slices.Contains(v.Made, p):
		v.Made = append(v.Made, p)
		im.loadFrom(mq.Entry{RawRecord: r}, position, source{Queue: noQueue})
	}
	im.setRevival(key, v)
}
