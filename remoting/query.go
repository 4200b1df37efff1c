package remoting

import (
	"errors"
	"iter"
	"slices"
	"sync"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/rocketmq/frame"
)

const (
	maxKeyHits    = 64
	maxUniqueHits = 32
	maxQueryBytes = frame.MaxSize - 1024 // This leaves room for the header.
)

// handleQueryByKey returns the newest messages with a key or id, in log order.
func handleQueryByKey(c *conn, r *request) (*frame.Command, error) {
	topic, key, limit := r.text("topic"), r.text("key"), int(min(max(r.int32("maxNum"), 1), maxKeyHits))
	begin, end := r.time("beginTimestamp"), r.time("endTimestamp")
	if r.err != nil {
		return nil, r.err
	}
	// The client takes this range from the id, and the engine's ids hold no time.
	unique := r.bool("_UNIQUE_KEY_QUERY")
	if unique {
		limit = maxUniqueHits
	}
	var newest []int64 // These are log offsets, in ascending order.
	for hit, err := range oneAtATime(&c.expanding, c.broker.Lookup(c.ctx, topic, key)) {
		if errors.Is(err, mq.ErrNotFound) {
			break
		} else if err != nil {
			return nil, err
		}
		if stored, err := c.log.ReadAt(hit.CommitLogOffset); err == nil && stored.Topic != topic { // RocketMQ finds a delay only once it has fired.
			continue
		}
		if unique || !hit.StoreTime.Before(begin) && !hit.StoreTime.After(end) {
			i, _ := slices.BinarySearch(newest, hit.CommitLogOffset)
			newest = slices.Insert(newest, i, hit.CommitLogOffset)
			newest = newest[max(len(newest)-limit, 0):]
		}
	}

	var records [][]byte
	size := 0
	for _, offset := range slices.Backward(newest) {
		record, err := c.encodedAt(offset)
		if ignoreNotFound(err) != nil { // It may have expired since.
			return nil, err
		}
		size += len(record)
		if size > maxQueryBytes && records != nil {
			break
		}
		records = append(records, record)
	}
	slices.Reverse(records)
	response := &frame.Command{Body: slices.Concat(records...), Fields: fields{"indexLastUpdateTimestamp": "0", "indexLastUpdatePhyoffset": "0"}}
	if size == 0 {
		response.Code, response.Remark = codeNotFound, "no message has that key in that time range"
	} else {
		// The index is never behind the log.
		response.Fields["indexLastUpdateTimestamp"] = decimal(c.opts.Now().UnixMilli())
		response.Fields["indexLastUpdatePhyoffset"] = decimal(slices.Max(newest))
	}
	return response, nil
}

// oneAtATime holds mu while records inflates each of its records.
func oneAtATime(mu *sync.Mutex, records iter.Seq2[mq.Record, error]) iter.Seq2[mq.Record, error] {
	return func(yield func(mq.Record, error) bool) {
		mu.Lock()
		defer mu.Unlock()
		for record, err := range records {
			record.Body = nil
			mu.Unlock()
			more := yield(record, err)
			mu.Lock()
			if !more {
				return
			}
		}
	}
}

func handleViewByOffset(c *conn, r *request) (*frame.Command, error) {
	offset := r.int64("offset")
	if r.err != nil {
		return nil, r.err
	}
	body, err := c.encodedAt(offset)
	return &frame.Command{Body: body}, err
}

// encodedAt returns the record that an offset id stands for. That of a fired delay is in its topic.
func (c *conn) encodedAt(logOffset int64) ([]byte, error) {
	record, err := c.log.ReadCurrent(logOffset)
	if err != nil {
		return nil, nameOffset(logOffset, err)
	}
	return c.appendRecord(nil, record)
}
