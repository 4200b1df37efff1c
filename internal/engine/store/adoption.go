package store

import "bytes"

// adoption is one commit of a Salvage that copies gathered rows. Its methods are the ways to
// salvage a row that kinds names. Where state is lost, the engine makes waits and expiries anew, from the records.
type adoption struct {
	*Salvage
	from *Snapshot
	to   *Batch
	head *Head
}

// always is for a row that stands alone.
func (a adoption) always(key, payload []byte) {
	a.to.put(tableState, bytes.Clone(key), bytes.Clone(payload))
}

// ifWhole is for a row that depends on others.
func (a adoption) ifWhole(key, payload []byte) {
	if a.Whole {
		a.always(key, payload)
	}
}

func (a adoption) topic(key, payload []byte) {
	t := parseTopic(stateNumber(key, 0), payload)
	a.head.NextID = max(a.head.NextID, t.ID+1)
	if !a.Whole {
		t.Floor, t.Finishes, t.OnlyTraces = a.known.topics[t.Name].Floor, nil, false
	}
	t.Swept, t.Latest.From = t.Floor, t.Floor
	if a.known.topicIDs[t.ID] {
		a.to.PutTopic(t)
	}
}

func (a adoption) subscription(key, payload []byte) {
	sub := parseSubscription(stateNumber(key, 0), payload)
	a.head.NextID = max(a.head.NextID, sub.ID+1)
	switch {
	case a.Whole && (sub.Retired || a.known.topicIDs[sub.TopicID]):
	case a.known.subscriptions[groupTopic{sub.Group, sub.TopicID}] != sub.ID:
		return
	case a.known.topicIDs[sub.TopicID]:
		start := a.known.starts[sub.ID]
		sub.Cursors, sub.Offsets = start.Cursors, start.Offsets
	default:
		a.report.Lose("group %q: its position in a topic", sub.Group)
		return
	}
	// Its notes are left out, so nothing before its cursors may count as acked.
	sub.Ledger.From, sub.Ledger.Since = sub.Cursors, a.head.Time
	a.to.PutSubscription(sub)
}

func (a adoption) value(key, payload []byte) {
	name := string(key[1:])
	if value, whole := a.from.joinValue(name, payload); whole {
		a.to.SetValue(name, value)
	} else {
		a.report.Lose("the value of key %.64q", name)
	}
}

func (a adoption) name(key, payload []byte) {
	if a.known.topicIDs[stateNumber(key, 0)] {
		a.always(key, payload)
	}
}

func (a adoption) fired(key, _ []byte) {
	if fired, _ := a.from.FiredAt(stateNumber(key, 0)); a.Whole || a.known.topicIDs[fired.TopicID] {
		a.to.PutFired(fired)
	}
}

func (a adoption) firstSend(key, payload []byte) {
	topicID, digest := stateNumber(key, 0), Digest{stateNumber(key, 1), stateNumber(key, 2)}
	if a.Whole {
		a.always(key, payload)
	} else if first, _ := a.from.FirstSend(topicID, digest); a.known.topicIDs[topicID] {
		a.to.PutFirstSend(topicID, digest, first)
	}
}
