package store

import (
	"github.com/mq/mq/internal/record"
)

// known is what a salvage can still be sure of when some state is lost. A record
// is left out only if something here shows that it had ended.
type known struct {
	// The folded state has the wait of every record before waitsTo that was waiting then.
	waitsTo int64
	// endedWaits has the offsets of delays and halves that are seen to have ended.
	// A wait never begins again, so that holds whichever commits are lost.
	endedWaits map[int64]bool

	// These are from the last commit up to which nothing is lost, and empty if there is none.
	end    int64              // the end of the log
	floors map[int64]int64    // by topic: no group needed anything earlier
	starts map[int64]Position // by subscription: it had finished everything earlier

	// Of two with one name, these have the later: the deletion of the other is lost.
	topics        map[string]Topic
	topicIDs      map[int64]bool
	subscriptions map[groupTopic]int64
}

type groupTopic struct {
	group   string
	topicID int64
}

func newKnown() known {
	return known{
		endedWaits: map[int64]bool{}, floors: map[int64]int64{}, starts: map[int64]Position{},
		topics: map[string]Topic{}, topicIDs: map[int64]bool{}, subscriptions: map[groupTopic]int64{},
	}
}

// noteProgress takes how far topics and groups had come from a whole state. The rows
// of unfinished messages depend on one another, so a group starts again at its first.
func (k *known) noteProgress(whole *Snapshot, end int64) {
	k.end = end
	for t := range whole.Topics() {
		if !record.IsRetryTopic(t.Name) {
			k.floors[t.ID] = t.Floor
		}
	}
	for sub := range whole.Subscriptions() {
		for row := range whole.Rows(sub.ID, 0) {
			sub.Cursors[row.Source] = min(sub.Cursors[row.Source], row.Offset)
			k.floors[sub.TopicID] = min(k.floors[sub.TopicID], row.Offset)
		}
		k.starts[sub.ID] = sub.Position
	}
	for sub := range whole.Subscriptions() {
		if sub.Retired { // Its heir may be owed any of its rows.
			delete(k.starts, sub.Heir)
		}
	}
}

// noteCatalog takes which topics and subscriptions exist from all that has been gathered.
func (k *known) noteCatalog(gathered *Snapshot) {
	for t := range gathered.Topics() {
		t.Floor = max(k.floors[t.ID], t.Born)
		if !t.Deleted {
			k.topics[t.Name] = t
		}
	}
	for _, t := range k.topics {
		k.topicIDs[t.ID] = true
	}
	for sub := range gathered.Subscriptions() {
		if !sub.Retired {
			k.subscriptions[groupTopic{sub.Group, sub.TopicID}] = sub.ID
		}
	}
}

// HasEnded reports whether a record is known to be needed no more, in a salvage that is not Whole.
func (s *Salvage) HasEnded(gathered *Snapshot, r record.Record) bool {
	k, offset := &s.known, r.LogOffset()
	t, exists := k.topics[destination(r)]
	switch {
	case !exists && offset < k.end, offset < t.Born: // Its topic has been deleted.
		return true
	case record.IsWaitingTopic(string(r.Topic())):
		return k.endedWaits[offset] || offset < k.waitsTo && !gathered.Contains(Waits, offset)
	}
	return exists && (offset < t.Floor || gathered.WasRemoved(t.ID, offset))
}

// destination returns the topic that a record is in, or waits to enter.
func destination(r record.Record) string {
	if topic := string(r.Topic()); !record.IsWaitingTopic(topic) {
		return topic
	}
	return r.Property(record.PropRealTopic)
}

// identity is what a delay or a half shares with the copy that firing, moving or committing it makes.
type identity struct {
	topic, id string
	born      int64
	body      uint32
}

// noteCopiedWaits ends each wait that has a later copy, where the state cannot
// tell: if the wait's row is missing, or the copy is from a commit whose rows are.
func (s *Salvage) noteCopiedWaits(hasLostRows func(offset int64) bool) error {
	waiting := map[identity]int64{}
	note := func(gathered *Snapshot, r record.Record) {
		isWait := record.IsWaitingTopic(string(r.Topic()))
		if !isWait && len(waiting) == 0 {
			return
		}
		id := identity{destination(r), r.ID(), r.BornTime(), r.BodyCRC()}
		earlier, found := waiting[id]
		if found && (hasLostRows(r.LogOffset()) || !gathered.Contains(Waits, earlier)) {
			s.known.endedWaits[earlier] = true
			delete(waiting, id)
		}
		if isWait && !s.HasEnded(gathered, r) {
			waiting[id] = r.LogOffset()
		}
	}
	for from, size := int64(0), 1; size > 0 && from >= 0; {
		size = 0
		err := s.Gathered.Read(func(gathered *Snapshot) {
			for chunk := range gathered.Chunks(from) {
				for _, r := range chunk.Salvaged() {
					note(gathered, r)
				}
				from, size = chunk.Key+1, size+chunk.Size()
				if size >= CopyStep {
					return
				}
			}
		})
		if err != nil {
			return err
		} else if err := s.report.Advance(0); err != nil {
			return err
		}
	}
	return nil
}
