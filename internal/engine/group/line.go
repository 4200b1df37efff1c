package group

// The messages that share a key stand in a line, and only the first of a line may be leased.
// A message is Parked until it is first in all its lines. The kinds differ in how long it stays:
//
//   - It joins its order line and its unique line when it is admitted, and leaves them when it ends.
//     These lines all have the log's order, so no two messages wait for each other.
//   - Where keys take turns, it joins a turn line once those let it go, and leaves that when it is
//     leased. A retry joins a second turn line, so that it does not wait for its key's whole backlog.

// The kinds of key, as indexes of Keys and of Row.Lines.
const (
	OrderLine = iota
	UniqueLine
	TurnLine
	lineKinds
)

// Keys has a hash for each kind of key, or 0 if the message has no such key. For TurnLine it has the Row.Share.
type Keys [lineKinds]uint64

// Link is a message's place in one line. The zero value is in no line.
type Link struct {
	Key            uint64
	Previous, Next int64 // the offsets of its neighbours, or None
}

// Keys returns the keys with which the row was admitted.
func (r *Row) Keys() Keys { return Keys{r.Lines[OrderLine].Key, r.Lines[UniqueLine].Key, r.Share} }

// link returns the row's place in a key's line, or nil. It goes by the key and not by its kind, since hashes of two kinds may be equal.
func (r *Row) link(key uint64) *Link {
	for kind := range r.Lines {
		if r.Lines[kind].Key == key {
			return &r.Lines[kind]
		}
	}
	return nil
}

// retryLine returns the key of the turn line that the row joins when it returns.
func (r *Row) retryLine() uint64 { return r.Share &^ 1 }

func (r *Row) isFirstInLines() bool {
	for kind := range r.Lines {
		if link := &r.Lines[kind]; link.Key != 0 && link.Previous != None {
			return false
		}
	}
	return true
}

// offer makes a message ready, unless it must wait in a line. returning says that it has failed or snoozed.
func (s *State) offer(m *slot, returning bool) {
	if s.takesTurns(m) && m.Lines[TurnLine].Key == 0 && m.isFirstInLines() {
		key := m.Share
		if returning {
			key = m.retryLine()
		}
		// A turn line only saves memory. Its key's limits hold without it.
		if err := s.joinLines(&m.Row, Keys{TurnLine: key}); err == nil && returning {
			s.rounds.noteRetryLine(+1)
		}
	}
	switch {
	case !m.isFirstInLines():
		s.move(m, Parked)
	case returning:
		s.returns++
		s.moveUntil(m, Ready, s.returns)
	default:
		s.move(m, Ready)
	}
}

// joinLines puts a row at the end of some keys' lines. After an error, no line has it anew.
func (s *State) joinLines(row *Row, keys Keys) error {
	var lasts [lineKinds]*slot
	for kind, key := range keys {
		if key == 0 || row.link(key) != nil {
			keys[kind] = 0
			continue
		}
		tail, err := s.tail(key)
		if err == nil {
			lasts[kind], err = s.neighbour(tail)
		}
		if err != nil {
			return err
		}
		row.Lines[kind] = Link{Key: key, Previous: tail, Next: None}
	}
	for kind, key := range keys {
		if last := lasts[kind]; last != nil {
			last.link(key).Next = row.Offset
		}
		if key != 0 {
			s.setTail(key, row.Offset)
		}
	}
	return nil
}

// leaveLines takes a message out of all its lines.
func (s *State) leaveLines(m *slot) error {
	for kind := range m.Lines {
		if m.Lines[kind].Key == 0 {
			continue
		}
		if err := s.leaveLine(m, kind); err != nil {
			return err
		}
	}
	return nil
}

// leaveTurnLine lets the next message of a key come forward. If that cannot be read,
// the message stays first in the line, and the call that ends it reports the error.
func (s *State) leaveTurnLine(m *slot) {
	if m.Lines[TurnLine].Key != 0 {
		_ = s.leaveLine(m, TurnLine)
	}
}

// leaveLine takes a message out of one line, and offers the next if that waited only for it.
func (s *State) leaveLine(m *slot, kind int) error {
	link := m.Lines[kind]
	s.touch(m) // Saved takes it out of memory again, if an error leaves it parked.
	before, err := s.neighbour(link.Previous)
	if err != nil {
		return err
	}
	after, err := s.neighbour(link.Next)
	if err != nil {
		return err
	}
	m.Lines[kind] = Link{}
	if kind == TurnLine && link.Key == m.retryLine() {
		s.rounds.noteRetryLine(-1)
	}
	if before != nil {
		before.link(link.Key).Next = link.Next
	}
	if after == nil {
		s.setTail(link.Key, link.Previous)
		return nil
	}
	after.link(link.Key).Previous = link.Previous
	if after.isFirstInLines() {
		s.offer(after, link.Key == after.retryLine())
	}
	return nil
}

// neighbour loads a message whose link is about to change. It returns nil for None.
func (s *State) neighbour(offset int64) (*slot, error) {
	if offset == None {
		return nil, nil
	}
	m, err := s.load(offset)
	if err == nil {
		s.touch(m)
	}
	return m, err
}

func (s *State) tail(key uint64) (int64, error) {
	if tail, ok := s.tails[key]; ok {
		return tail, nil
	}
	if tail, ok := s.savingTails[key]; ok {
		return tail, nil
	}
	if s.store == nil {
		return None, nil
	}
	return s.store.Tail(key)
}

func (s *State) setTail(key uint64, tail int64) {
	if s.tails == nil {
		s.tails = map[uint64]int64{}
	}
	s.tails[key] = tail
	if s.store == nil && tail == None {
		delete(s.tails, key)
	}
}
