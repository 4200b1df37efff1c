package store

// Arrival says that all records before the log offset End had been stored by the
// steady time At, whatever store times they state.
type Arrival struct{ End, At int64 }

// PutArrivals stores the list of them.
func (b *Batch) PutArrivals(arrivals []Arrival) {
	f := ints()
	for _, a := range arrivals {
		f = f.ints(a.End, a.At)
	}
	b.put(tableState, stateKey(kindArrivals), f)
}

// Arrivals returns what PutArrivals has stored.
func (s *Snapshot) Arrivals() (arrivals []Arrival) {
	for f := fields(s.get(tableState, stateKey(kindArrivals))); len(f) > 0; {
		arrivals = append(arrivals, Arrival{f.int(), f.int()})
	}
	return arrivals
}
