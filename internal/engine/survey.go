package engine

import (
	"fmt"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/store"
)

// survey is where the room went. Taking one reads every topic, so refusals, which come in crowds, share it.
type survey struct {
	parts RoomStats
	rows  store.StateSizes
	// These were the bytes in use, those consumed, the end of the log and the steady time.
	used, consumed, end, at int64
}

func (r *room) takeSurvey() error {
	stats, err := r.count()
	if err == nil {
		r.survey = survey{stats.Room, stats.rows, r.store.Used(), r.evict.Consumed(), r.log.Head().End, r.clock.Now().Millis()}
	}
	return err
}

// renewSurvey takes one unless the last is recent.
func (r *room) renewSurvey() error {
	last, used := &r.survey, r.store.Used()
	if max(used-last.used, last.used-used) < used/64 && r.clock.Now().Millis()-last.at < commit.FullPause.Milliseconds() {
		return nil
	}
	return r.takeSurvey()
}

// planEviction reports whether something is to be given up for a need, and whether messages may be.
// A recent survey can say no, if it does so even with all that has been consumed or stored since. Only a new one can say yes.
func (r *room) planEviction(need commit.Need) (evict, drop bool, err error) {
	plan := func(s survey) (evict, drop bool) {
		drop = r.mayDrop(need) && r.isSureToFit(need, s, true)
		return drop || need.Waits || r.isSureToFit(need, s, false), drop
	}
	if !r.mayDrop(need) && !r.evict.HasHistory() {
		return false, false, nil
	} else if err := r.renewSurvey(); err != nil {
		return false, false, err
	}
	atBest, consumed := r.survey, max(r.evict.Consumed()-r.survey.consumed, 0)
	atBest.parts.History += consumed + r.log.Head().End - r.survey.end
	atBest.parts.Unconsumed -= min(consumed, atBest.parts.Unconsumed)
	if evict, _ = plan(atBest); !evict {
		return false, false, nil
	} else if err := r.takeSurvey(); err != nil {
		return false, false, err
	}
	evict, drop = plan(r.survey)
	return evict, drop, nil
}

// isSureToFit reports whether giving up all history, and with drop all messages, makes enough room.
// It errs on the low side, so that no request costs anything and then fails all the same: either
// what goes is clearly enough, or what stays fits even in pages that are a quarter full, the least that bbolt leaves.
func (r *room) isSureToFit(need commit.Need, s survey, drop bool) bool {
	const pageSlack, emptyStore = 16 << 10, 48 << 10
	g, parts, rows := r.gauge(), s.parts, s.rows
	goes, deliveries := parts.History-rows.Stretches, g.Deliveries
	stays := parts.Delayed + parts.Keys + parts.DedupKeys - rows.Names + rows.Stretches + rows.Catalog
	if messages := parts.Unconsumed + parts.DeadLetters; drop {
		enough := 2 * (max(r.pastQuota(need), r.pastDisk(need)) + pageSlack)
		goes, deliveries = min(goes+messages, r.evict.Measure(enough)+rows.History), r.owed.ofDelays
	} else {
		stays += messages
	}
	emptied := g.Emptied(min(g.Used-goes/4*3+pageSlack, 4*stays+emptyStore), deliveries)
	return emptied.PastQuota(need.Line, need.Cost) <= 0 && r.pastDisk(need) <= g.Used-emptied.Used+g.Rewritable-emptied.Rewritable
}

// explain says where the room went.
func (r *room) explain() string {
	if r.renewSurvey() != nil {
		return fmt.Sprintf("%d bytes are in use", r.store.Used())
	}
	return r.survey.parts.String()
}
