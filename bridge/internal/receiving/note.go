package receiving

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/bridge/internal/cluster"
	"github.com/mq/mq/bridge/internal/outage"
	"github.com/mq/mq/internal/remote"
)

// note is what a queue's next owner must know beyond its offsets. It is stored as JSON in
// a record of the retry topic, and the mark cluster.LatestNote leads to it.
type note [2]laneNote

// laneNote says that the records from From to before To are finished, except those in Open.
type laneNote struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
	// StoredBy is the latest store time among them. A later record has only taken over the offset of one.
	StoredBy int64      `json:"storedBy"`
	Open     []notedRow `json:"open,omitempty"`
}

type notedRow struct {
	Offset int64 `json:"offset"`
	// Failed says that the fields below count, and not those of the record.
	Failed   bool  `json:"failed,omitempty"`
	Attempts int   `json:"attempts,omitempty"`
	Due      int64 `json:"due,omitempty"`
	MaxBatch int   `json:"maxBatch,omitempty"`
	// GivenUp says that it is to be a dead letter, for Cause.
	GivenUp bool   `json:"givenUp,omitempty"`
	Cause   string `json:"cause,omitempty"`
}

// noteUrgency says when the next note is to be written.
type noteUrgency int

const (
	noteNever noteUrgency = iota
	noteSoon              // within noteInterval, since without it a kill only repeats finished messages
	noteNow               // with the next save, since it keeps a retry from being early

	noteInterval = time.Second
)

// take returns what the note says of a record, and forgets its rows up to that one.
func (n *laneNote) take(r mq.RawRecord) (row notedRow, unfinished bool) {
	for len(n.Open) > 0 && n.Open[0].Offset <= r.QueueOffset {
		row, n.Open = n.Open[0], n.Open[1:]
		if row.Offset == r.QueueOffset && r.StoreTimestamp <= n.StoredBy {
			return row, true
		}
	}
	return notedRow{}, r.QueueOffset >= n.To || r.StoreTimestamp > n.StoredBy
}

// touchLocked has the next note cover a message, which has finished or failed.
func (h *holding) touchLocked(msg *message, urgency noteUrgency) {
	if l := msg.lane; msg.record.QueueOffset < l.next {
		l.known.To, l.known.StoredBy = max(l.known.To, msg.record.QueueOffset+1), max(l.known.StoredBy, msg.record.StoreTimestamp)
	}
	h.noteOwed = max(h.noteOwed, urgency)
	h.changed()
}

// noteLocked returns the queue's note, or nil if its offsets say all.
func (h *holding) noteLocked() *note {
	var n note
	for i := range h.lanes {
		l := &h.lanes[i]
		if l.known.To <= l.first() {
			continue
		}
		n[i] = laneNote{From: l.first(), To: l.known.To, StoredBy: l.known.StoredBy}
		for e := l.open.Front(); e != nil; e = e.Next() {
			msg := e.Value.(*message)
			row := notedRow{Offset: msg.record.QueueOffset}
			if row.Offset >= l.known.To {
				break
			} else if msg.failed {
				row.Failed, row.Attempts, row.Due, row.MaxBatch = true, msg.row.Attempts, msg.row.Due, msg.row.MaxBatch
			}
			if msg.row.Status == remote.GivenUp {
				row.GivenUp, row.Cause = true, msg.row.Cause
			}
			n[i].Open = append(n[i].Open, row)
		}
		n[i].Open = append(n[i].Open, l.known.Open...)
	}
	if n[topicLane].To == 0 && n[retryLane].To == 0 {
		return nil
	}
	return &n
}

func (h *holding) noteName() string { return fmt.Sprintf("%s@%d", h.source.Topic, h.source.ID) }

// writeNote stores a note, and returns the mark that leads to it. That is 0 for nil.
func (h *holding) writeNote(ctx context.Context, n *note) (mark int64, err error) {
	if n == nil {
		return 0, nil
	}
	r := mq.RawRecord{BornTimestamp: time.Now().UnixMilli()}
	r.SetProperty(cluster.PropNote, h.noteName())
	r.Body, err = json.Marshal(n)
	if err != nil {
		return 0, err
	}
	stored, err := h.member.client.Send(ctx, h.lanes[retryLane].from, r)
	return stored.QueueOffset + 1, err
}

// readNote returns the note that a mark leads to, or an empty one if the broker no longer has that.
func (h *holding) readNote(ctx context.Context, mark int64) (n note, err error) {
	const indexingTime = time.Second // A broker confirms a record before a pull can find it.
	for deadline := time.Now().Add(indexingTime); mark > 0; outage.Pause(ctx, outage.MinPause) {
		pulled, err := h.member.client.Peek(ctx, h.lanes[retryLane].from, mark-1)
		switch {
		case err != nil:
			return note{}, err
		case len(pulled.Records) > 0:
			r := pulled.Records[0]
			if !cluster.IsNote(r) || r.Property(cluster.PropNote) != h.noteName() || json.Unmarshal(r.Body, &n) != nil {
				return note{}, nil
			}
			return n, nil
		case pulled.End >= mark || time.Now().After(deadline):
			return note{}, nil
		}
	}
	return note{}, nil
}
