package store

import "github.com/mq/mq/internal/group"

// upgrade puts what an older format version lacks into the overlay. The journal is
// not usable before a fold, so the first commit stores all of it at once.
func (s *Store) upgrade(from int64) error {
	b, head, err := s.gather(func(b *Batch) Head {
		head := s.head.Head
		b.put(tableMeta, []byte(formatKey), ints(formatVersion))
		if from < 2 {
			b.cutLastValues()
			head = b.Recount(head)
		}
		if from < 3 {
			lineUpUniqueKeys(b)
		}
		return head
	})
	if err == nil {
		s.head.Head, s.view.overlay = head, b.overlay
		s.unfolded.add(b.size)
	}
	return err
}

// lineUpUniqueKeys starts the line of each unique key whose message a group has begun.
func lineUpUniqueKeys(b *Batch) {
	for s := range b.Subscriptions() {
		if s.Retired || b.Next(RowsOf(s.ID), 0) == never {
			continue
		}
		for key, payload := range b.scan(tableState, stateKey(kindName, s.TopicID), 9) {
			row := b.Row(s.ID, parseNamed(payload).LogOffset)
			if row.Status == group.Done {
				continue
			}
			line := Digest{stateNumber(key, 1), stateNumber(key, 2)}.LineKey()
			row.Lines[group.UniqueLine] = group.Link{Key: line, Previous: group.None, Next: group.None}
			b.PutRow(s.ID, row)
			b.PutTail(s.ID, line, row.Offset)
		}
	}
}
