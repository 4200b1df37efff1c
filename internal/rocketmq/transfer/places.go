package transfer

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/rocketmq/commitlog"
)

// Messages get new queue offsets in a store, so a broker's consumer offsets mean
// nothing there by themselves. An import therefore notes where it put what.

// maxRuns limits the runs of one queue. Messages beyond them count as not consumed.
const maxRuns = 1024

// queue is one of the store's queues.
type queue struct {
	Topic string
	ID    int32
}

func (q queue) runsKey() string { return fmt.Sprintf("%s%s/%d", runKeys, q.Topic, q.ID) }

// source is a record's place in one of a broker's queues.
type source struct {
	Host   netip.AddrPort
	Queue  int32
	Offset int64
	Topic  string `json:",omitempty"` // set if the topic has another name in the store
}

// noQueue is the source queue of a message that an import has made itself.
const noQueue = -1

// run is messages that follow each other both in a broker's queue and in the store's.
type run struct {
	Source source // This is the first message's place at the broker.
	Local  int64  // This is the first message's offset in the store's queue.
	Count  int64
	File   string // This is the id of the last message's file, by which to know the log.
	Time   int64  // This is the last message's store time.
}

func (r run) end() int64 { return r.Local + r.Count }

// joined adds a run to a queue's runs, as part of the last if it continues that.
func joined(runs []run, next run) []run {
	if n := len(runs); n > 0 {
		last := &runs[n-1]
		continues := last.Source
		continues.Offset += last.Count
		if last.end() == next.Local && continues == next.Source {
			last.Count, last.File, last.Time = last.Count+next.Count, next.File, next.Time
			return runs
		} else if last.end() > next.Local { // The topic has been deleted and made anew.
			runs = nil
		}
	}
	if len(runs) == maxRuns {
		return runs
	}
	return append(runs, next)
}

// placement is where a commit expects its messages to go in one queue. A delay
// that fires at that moment moves them, so it counts only once it is checked.
type placement struct {
	Queue queue
	Runs  []run
	Next  int64 // This is the queue's next offset after the commit.
}

// place notes that an entry is the next of its queue in the commit being built.
func (im *importer) place(placements map[queue]*placement, e mq.Entry, from source) error {
	q := queue{e.Topic, e.QueueID}
	p := placements[q]
	if p == nil {
		_, next, err := im.log.Bounds(q.Topic, q.ID)
		if err != nil {
			return err
		}
		p = &placement{Queue: q, Next: next}
		placements[q] = p
	}
	if from.Queue != noQueue {
		p.Runs = joined(p.Runs, run{Source: from, Local: p.Next, Count: 1, File: im.history.First.Hash, Time: e.StoreTimestamp})
	}
	p.Next++
	return nil
}

// checkPlacements turns the last commit's placements into runs, in those queues
// that have got no other message since they were noted.
func (im *importer) checkPlacements() {
	placements, found := get[[]placement](&im.state, placementsKey)
	for _, p := range placements {
		_, next, err := im.log.Bounds(p.Queue.Topic, p.Queue.ID)
		if !errors.Is(err, mq.ErrNotFound) {
			im.fail(err)
		}
		if next != p.Next {
			continue
		}
		runs, _ := get[[]run](&im.state, p.Queue.runsKey())
		for _, r := range p.Runs {
			runs = joined(runs, r)
		}
		put(&im.state, p.Queue.runsKey(), runs)
	}
	if found {
		im.remove(placementsKey)
	}
}

// find returns the message in q that came from a place in this log, whatever its host.
func (im *importer) find(q queue, from source) (_ mq.RawRecord, found bool) {
	runs, _ := get[[]run](&im.state, q.runsKey())
	for _, r := range slices.Backward(runs) {
		index := from.Offset - r.Source.Offset
		if !im.files[r.File] || r.Source.Topic != from.Topic || r.Source.Queue != from.Queue || index < 0 || index >= r.Count {
			continue
		}
		records, err := im.log.Read(q.Topic, q.ID, r.Local+index, 1)
		if !errors.Is(err, mq.ErrNotFound) {
			im.fail(err)
		}
		if len(records) > 0 && records[0].QueueOffset == r.Local+index {
			return records[0], true
		}
	}
	return mq.RawRecord{}, false
}

// pastConsumed returns the first offset in a queue, from start on, whose message
// the group is not known to have consumed at the broker.
func (im *importer) pastConsumed(q queue, start int64, group string) (int64, error) {
	runs, _ := get[[]run](&im.state, q.runsKey())
	for _, r := range runs {
		if start < r.Local || start >= r.end() || !im.files[r.File] {
			continue
		}
		last, err := im.log.Read(q.Topic, q.ID, r.end()-1, 1)
		if err != nil {
			return 0, err
		}
		// A topic that has been deleted and made anew has other messages there.
		if len(last) > 0 && (r.Time == 0 || last[0].StoreTimestamp == r.Time) {
			offsets := im.config.Offsets[commitlog.Subscription{Topic: cmp.Or(r.Source.Topic, q.Topic), Group: group}]
			start = max(start, r.Local+min(offsets[r.Source.Queue]-r.Source.Offset, r.Count))
		}
	}
	return start, im.err
}
