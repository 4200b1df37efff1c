package group

// The messages that share a key stand in a line, in the order of their admission, and
// only the first of a line may be leased. A message with two keys stands in two lines,
// and is Parked until it is first in both. All lines have the same order, so no two
// messages wait for each other.

// The kinds of key, as indexes of Keys and of Row.Lines.
const (
	OrderLine = iota
	UniqueLine
	lineKinds
)

// Keys has a hash for each kind of key, or 0 if the message has no such key.
type Keys [lineKinds]uint64

// Link is a message's place in one line. The zero value is in no line.
type Link struct {
	Key            uint64
	Previous, Next int64 // the offsets of its neighbours, or None
}

// Keys returns the keys of the lines in which the row stands.
func (r *Row) Keys() Keys { return Keys{r.Lines[OrderLine].Key, r.Lines[UniqueLine].Key} }

// link goes by the key and not by its kind, since hashes of two kinds may be equal.
func (r *Row) link(key uint64) *Link {
	if r.Lines[OrderLine].Key == key {
		return &r.Lines[OrderLine]
	}
	return &r.Lines[UniqueLine]
}

func (r *Row) isFirstInLines() bool {
	for _, link := range r.Lines {
		if link.Key != 0 && link.Previous != None {
			return false
		}
	}
	return true
}

// joinLines puts a new row at the end of its keys' lines. After an error it is in none.
func (s *State) joinLines(row *Row, keys Keys) error {
	if keys[UniqueLine] == keys[OrderLine] {
		keys[UniqueLine] = 0
	}
	var lasts [lineKinds]*slot
	for kind, key := range keys {
		if key == 0 {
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

// leaveLines takes a message out of its lines, and makes ready those that waited only for it.
func (s *State) leaveLines(m *slot) error {
	for kind, link := range m.Lines {
		if link.Key == 0 {
			continue
		}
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
		if before != nil {
			before.link(link.Key).Next = link.Next
		}
		if after == nil {
			s.setTail(link.Key, link.Previous)
			continue
		}
		after.link(link.Key).Previous = link.Previous
		if after.isFirstInLines() {
			s.move(after, Ready)
		}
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
