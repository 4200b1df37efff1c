package store

import (
	"iter"

	"github.com/mq/mq/internal/engine/group"
)

// Spare notes that a group, in some round, had ended a message before that was withdrawn for Everyone, or was to go on with it.
func (n *Notes) Spare(ledgerID, round int64) {
	n.Add(Note{LedgerID: -ledgerID, Round: round, Reason: group.Acked}) // Only the round counts.
}

// Spares reports whether Spare covers what a group has read in a round.
func (n *Notes) Spares(ledgerID, round int64) bool {
	spared, ok := n.Of(-ledgerID)
	return ok && round <= spared.Round
}

// Withdrawal is a message that has been aborted or replaced. It is stored until the groups' own rows and counts say so.
type Withdrawal struct {
	Offset, TopicID int64
	Reason          group.Reason
	QueueID         int32
	QueueOffset     int64
	// Waited says that it was a delay or a half, and InTopic that it was there for a group that had yet to come to it.
	Waited, InTopic bool
	// Origin is the topic that it came from, if it is a retry.
	Origin string
}

// Put stores it.
func (w Withdrawal) Put(b *Batch) {
	f := ints(w.TopicID, int64(w.Reason), int64(w.QueueID), w.QueueOffset, bit(w.Waited), bit(w.InTopic)).text(w.Origin)
	b.put(tableState, stateKey(kindWithdrawal, w.Offset), f)
}

// Delete undoes Put.
func (w Withdrawal) Delete(b *Batch) {
	b.delete(tableState, stateKey(kindWithdrawal, w.Offset))
}

// Withdrawals yields those that are stored.
func Withdrawals(s *Snapshot) iter.Seq[Withdrawal] {
	return func(yield func(Withdrawal) bool) {
		for key, payload := range s.scan(tableState, stateKey(kindWithdrawal), 1) {
			f := fields(payload)
			if !yield(Withdrawal{stateNumber(key, 0), f.int(), f.readReason(), int32(f.int()), f.int(), f.bool(), f.bool(), f.readText()}) {
				return
			}
		}
	}
}
