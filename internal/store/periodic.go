package store

import "github.com/mq/mq/internal/ticks"

func tickKey(name string) []byte { return append([]byte{kindTick}, name...) }

// Ticks returns the history of a periodic message, which is empty for a new name.
func (s *Snapshot) Ticks(name string) (history ticks.History) {
	for f := fields(s.get(tableState, tickKey(name))); len(f) > 0; {
		history = append(history, ticks.Run{Last: f.int(), Due: f.optional(), First: f.optional()})
	}
	return history
}

// PutTicks stores what Ticks returns.
func (b *Batch) PutTicks(name string, history ticks.History) {
	var payload fields
	for _, run := range history {
		payload = payload.ints(run.Last, run.Due, run.First)
	}
	b.put(tableState, tickKey(name), payload)
}
