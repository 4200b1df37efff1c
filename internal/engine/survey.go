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
	// These were the number of the last commit, the bytes in use and the steady time.
	commits, used, at int64
}

// renewSurvey takes one unless the store is as the last found it.
func (r *room) renewSurvey() error {
	commits, used := r.store.Commits(), r.store.Used()
	if r.survey.commits == commits && r.survey.used == used {
		return nil
	}
	stats, err := r.count()
	if err == nil {
		r.survey = survey{stats.Room, stats.rows, commits, used, r.clock.Now().Millis()}
	}
	return err
}

// isSureToFit follows renewSurvey. It reports whether giving up all history, and with drop all messages, makes enough room.
// It errs on the low side, so that no request costs anything and then fails all the same: either
// what goes is clearly enough, or what stays fits even in pages that are a quarter full, the least that bbolt leaves.
func (r *room) isSureToFit(need commit.Need, drop bool) bool {
	const pageSlack, emptyStore = 16 << 10, 48 << 10
	g, parts, rows := r.gauge(), r.survey.parts, r.survey.rows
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

// explain says where the room went, for which a recent survey will do.
func (r *room) explain() string {
	last, used := &r.survey, r.store.Used()
	isRecent := max(used-last.used, last.used-used) < used/64 && r.clock.Now().Millis()-last.at < commit.FullPause.Milliseconds()
	if !isRecent && r.renewSurvey() != nil {
		return fmt.Sprintf("%d bytes are in use", used)
	}
	return r.survey.parts.String()
}
