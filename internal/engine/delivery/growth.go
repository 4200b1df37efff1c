package delivery

import (
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/space"
)

// growth counts the rows that groups have added since the writer last knew how full the disk is. A disk has
// no reserve for each delivery and may fill at any moment, so they must fit what is always set aside.
// Leases are left out, since most end without a row. The groups' mutex guards it.
type growth struct {
	rows    int
	saving  int            // so many of them are in the commit under way
	byGroup map[string]int // those since the last commit ended
}

// note follows a change to a subscription.
func (g *growth) note(s *subscription) {
	resting := s.state.Len() - s.state.Count(group.Leased)
	added := resting - s.restingRows
	if added == 0 {
		return
	}
	if g.byGroup == nil {
		g.byGroup = map[string]int{}
	}
	s.restingRows, g.rows = resting, max(g.rows+added, 0)
	g.byGroup[s.group] = max(g.byGroup[s.group]+added, 0)
}

func (g *growth) beginSave() { g.saving = g.rows }

// publish follows every batch.
func (g *growth) publish() {
	g.rows, g.saving = max(g.rows-g.saving, 0), 0
	clear(g.byGroup)
}

// holdsBack is false for a group that has added few, so that a failing one slows no other.
func (g *growth) holdsBack(s *subscription) bool {
	const few = space.MostNewRows / 8 // for all groups together
	return g.rows >= space.MostNewRows && !s.isBroadcast() && g.byGroup[s.group] >= share(few, len(g.byGroup))
}
