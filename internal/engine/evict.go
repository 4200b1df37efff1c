package engine

import (
	"maps"
	"math"

	"github.com/mq/mq/internal/store"
)

// withHistory returns each topic that has consumed history, with where that ends.
func (r *room) withHistory() map[*topic]int64 {
	ends := map[*topic]int64{}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, tp := range r.catalog.topics {
		if finished := tp.finished(); tp.floor < finished {
			ends[tp] = finished
		}
	}
	return ends
}

// withTraces is withHistory for the topics of trace records.
func (r *room) withTraces() map[*topic]int64 {
	ends := r.withHistory()
	maps.DeleteFunc(ends, func(tp *topic, _ int64) bool { return !tp.isTrace() })
	return ends
}

// evictHistory gives up the oldest stretch of history, and reports whether there was any.
func (r *room) evictHistory(c *commit, stretch int64) bool {
	return r.evictOldest(c, r.withHistory(), stretch)
}

// evictTraces is evictHistory for trace records alone.
func (r *room) evictTraces(c *commit, stretch int64) bool {
	return r.evictOldest(c, r.withTraces(), stretch)
}

func (r *room) evictOldest(c *commit, topics map[*topic]int64, stretch int64) bool {
	oldest := int64(math.MaxInt64)
	for tp := range topics {
		oldest = min(oldest, c.view(tp).first(tp.floor))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for tp := range topics {
		r.catalog.raiseFloorLocked(tp, min(oldest+stretch, tp.finished()))
	}
	return len(topics) > 0
}

// evictMessages drops the oldest stretch of messages, and reports whether there was any.
func (r *room) evictMessages(c *commit, stretch int64) bool {
	var candidates []*topic
	oldest := int64(math.MaxInt64)
	for _, tp := range r.catalog.topics {
		if offset, ok := c.view(tp).firstKept(0); ok {
			oldest, candidates = min(oldest, offset), append(candidates, tp)
		}
	}
	// It steps past rows that cannot be dropped, because they are being committed.
	evicted := false
	for before := oldest; before < r.catalog.head.End && !evicted; {
		before += stretch
		for _, tp := range candidates {
			floor := tp.floor
			rows := dropBefore(c, tp, min(before, tp.end))
			evicted = evicted || rows > 0 || tp.floor > floor
		}
	}
	return evicted
}

// forecast returns the topics' rules as they would be once all was evicted that may be.
func (r *room) forecast(s *store.Snapshot, drop bool) *forecast {
	f := &forecast{snapshot: s, catalog: r.catalog, rules: map[string]*keepRule{}, emptied: map[int64]bool{}}
	if drop {
		for name, tp := range r.catalog.topics {
			f.rules[name] = &keepRule{id: tp.id, name: name, floor: tp.end}
			for _, reader := range tp.readers {
				f.emptied[reader.id] = true
			}
		}
		return f
	}
	for tp, end := range r.withHistory() {
		rule := tp.keepRule
		rule.floor = end
		f.rules[tp.name] = &rule
	}
	return f
}
