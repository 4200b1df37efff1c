package client

import (
	"slices"

	"github.com/mq/mq/internal/remote"
)

// place is how far a broadcast has got. The store does not keep that, so its client must tell the next session.
// The methods that note something do nothing for nil.
type place struct {
	start remote.Position
	// next is the log offset after the last message that has come, or 0. With Weights,
	// topics are not read in the log's order, and each has its own.
	next       []int64
	unfinished map[int64]struct{}
}

func newPlace(opts remote.MemberOptions, logEnd int64) *place {
	p := &place{start: opts.Start, next: make([]int64, max(len(opts.Weights), 1)), unfinished: map[int64]struct{}{}}
	if p.start.Latest {
		p.start = remote.Position{Offset: logEnd}
	}
	return p
}

func (p *place) came(topic int, offset int64) {
	if p != nil {
		next := &p.next[topic%len(p.next)]
		*next, p.unfinished[offset] = max(*next, offset+1), struct{}{}
	}
}

func (p *place) finished(offset int64) {
	if p != nil {
		delete(p.unfinished, offset)
	}
}

// resume returns a position before which every message is finished.
func (p *place) resume() remote.Position {
	first := slices.Min(p.next)
	if first == 0 {
		return p.start
	}
	for offset := range p.unfinished {
		first = min(first, offset)
	}
	return remote.Position{Offset: first}
}
