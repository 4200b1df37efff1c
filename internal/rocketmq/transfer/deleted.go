package transfer

import (
	"cmp"
	"errors"
	"math"
	"strings"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/rocketmq/commitlog"
)

// A broker that deletes a topic leaves its records in the log, and adds no
// record to say so. Two things show it. The topic is missing from a topics.json
// that is newer than its messages. Or, if it has been made anew, the offsets of
// a queue start at 0 again.

// isUnlisted reports whether topics.json lacks a topic that would have to be in it.
func (im *importer) isUnlisted(topic string) bool {
	return im.config.Listed != nil && !im.config.Listed[topic] &&
		topic != "" && !isBrokersOwn(topic) && !strings.HasPrefix(topic, lightQueuePrefix)
}

// noteSend keeps the time of the last send to each unlisted topic. A broker's
// own copies do not count: it fires delays and checks halves of deleted topics too.
func (im *importer) noteSend(r mq.RawRecord) {
	topic := realTopic(r)
	isCopy := mayHaveFired(r) && r.Topic == topic || endsHalf(r) ||
		r.Property(propTimerRolls) != "" || r.Topic == record.HalfTopic && !isFirstHalf(r)
	if im.isUnlisted(topic) && !isCopy {
		last, _ := get[int64](&im.state, sendKeys+digest(topic))
		put(&im.state, sendKeys+digest(topic), max(last, r.StoreTimestamp))
	}
}

// staysDeleted reports whether the broker had a topic, deleted it, and has taken no send for it since.
func (im *importer) staysDeleted(topic string) bool {
	if !im.isUnlisted(topic) {
		return false
	}
	last, known := get[int64](&im.state, sendKeys+digest(topic))
	return known && last <= im.config.ListedAt
}

// isDeleted reports whether a record went with a deleted topic.
func (im *importer) isDeleted(r mq.RawRecord) bool {
	topic := realTopic(r)
	return im.isUnlisted(topic) && r.StoreTimestamp <= im.config.ListedAt ||
		im.staysDeleted(topic) ||
		record.IsRetryTopic(topic) && im.staysDeleted(r.Property(record.PropOrigin)) && !im.isAwaited(r) ||
		isQueued(r) && r.CommitLogOffset < im.restarts.liveFrom(queue{r.Topic, r.QueueID})
}

// isAwaited reports whether a retry's group has yet to come to it. The broker
// would still deliver it, although the topic that it came from is gone.
func (im *importer) isAwaited(retry mq.RawRecord) bool {
	topic := realTopic(retry)
	offsets, ok := im.config.Offsets[commitlog.Subscription{Topic: topic, Group: strings.TrimPrefix(topic, record.RetryPrefix)}]
	return ok && (retry.Topic != topic || retry.QueueOffset >= offsets[retry.QueueID])
}

// isQueued reports whether a record has an offset in a queue that users can delete.
func isQueued(r mq.RawRecord) bool {
	return !isBrokersOwn(r.Topic) && r.SysFlag&record.FlagPrepared == 0
}

// restarts tells where in a log topics were made anew. All its numbers are log offsets.
type restarts struct {
	queues map[queue]span  // the first and the last record since the queue last started at 0
	topics map[string]span // the two records between which the topic was last deleted
}

func (s restarts) note(r mq.RawRecord) {
	q := queue{r.Topic, r.QueueID}
	life, known := s.queues[q]
	if !known {
		life.From = r.CommitLogOffset
	} else if r.QueueOffset == 0 {
		if deletion, ok := s.topics[q.Topic]; !ok || life.To > deletion.From {
			s.topics[q.Topic] = span{life.To, r.CommitLogOffset}
		}
		life.From = r.CommitLogOffset
	}
	life.To = r.CommitLogOffset
	s.queues[q] = life
}

// liveFrom returns the log offset before which a queue's records are deleted.
func (s restarts) liveFrom(q queue) int64 {
	deletion, ok := s.topics[q.Topic]
	life := s.queues[q]
	switch {
	case !ok:
		return 0
	case life.From <= deletion.From && life.To < deletion.To: // The queue has had no message since.
		return math.MaxInt64
	}
	return life.From
}

// findRestarts reads ahead through what is new in the current file.
func (im *importer) findRestarts(progress func(position int64)) error {
	for r, err := range im.in.Records(im.history.resumeAt()) {
		if errors.As(err, new(*commitlog.Fault)) {
			continue // takeRecords reports it.
		} else if err := cmp.Or(err, im.stop()); err != nil {
			return err
		}
		progress(r.Position)
		if isQueued(r.RawRecord) {
			im.restarts.note(r.RawRecord)
		}
	}
	return nil
}
