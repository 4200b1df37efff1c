package delivery

import (
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/record"
)

// PastFilters asks again the filters through which groups have read a record, before that is deleted.
// Reading stores no verdicts, so only this tells an acked message from a filtered one afterwards.
// It goes by a snapshot alone, and suits a caller that asks in log order.
type PastFilters struct {
	snapshot *store.Snapshot
	byTopic  map[int64][]pastFilter
	selected []int64
}

// pastFilter is the filter that one ledger has had between two log offsets.
type pastFilter struct {
	subscription store.Subscription
	from, to     int64
	filter       Filter
}

// NewPastFilters returns one.
func NewPastFilters(s *store.Snapshot) *PastFilters {
	return &PastFilters{snapshot: s, byTopic: map[int64][]pastFilter{}}
}

// Selected implements topics.Selector.
func (p *PastFilters) Selected(topic topics.Rule, r record.Record) []int64 {
	p.selected = p.selected[:0]
	filters, offset := p.of(topic), r.LogOffset()
	for i := range filters {
		f := &filters[i]
		if offset < f.from || offset >= f.to {
			f.moveTo(p.snapshot, offset)
		}
		if !f.filter.equal(Filter{}) && f.filter.matches(r) {
			p.selected = append(p.selected, f.subscription.Ledger.ID)
		}
	}
	return p.selected
}

func (p *PastFilters) of(topic topics.Rule) []pastFilter {
	filters, known := p.byTopic[topic.ID]
	if known {
		return filters
	}
	for _, h := range topic.Holders() {
		s, ok := store.LedgerOf(p.snapshot, h.ID)
		if ok && s.TopicID == topic.ID { // After a Seek a ledger may be there twice, which does no harm.
			filters = append(filters, pastFilter{subscription: s})
		}
	}
	p.byTopic[topic.ID] = filters
	return filters
}

func (f *pastFilter) moveTo(snapshot *store.Snapshot, offset int64) {
	ledger := f.subscription.Ledger
	open := ledger.From[store.FromTopic]
	if offset >= open {
		f.from, f.to, f.filter = open, topics.NoOffset, filterOf(f.subscription.Selection)
		return
	}
	s, covers := store.Stretches{LedgerID: ledger.ID, Source: store.FromTopic}.At(snapshot, offset)
	switch {
	case covers:
		f.from, f.to, f.filter = s.From, min(s.To, open), filterOf(s.Selection)
	case s.From > offset:
		f.from, f.to, f.filter = offset, min(s.From, open), Filter{}
	default:
		f.from, f.to, f.filter = offset, open, Filter{}
	}
}
