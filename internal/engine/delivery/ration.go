package delivery

import "github.com/mq/mq/internal/engine/space"

// So many rows may wait in one subscription, and in all, when the room for answers is exhausted.
const fewWaiting, fewWaitingInAll = 256, 2048

// mostRetries returns one subscription's part of those rows, or 0 for no limit.
func mostRetries(level space.Level, attended int) int {
	if level != space.Exhausted {
		return 0
	}
	return min(fewWaiting, 1+(fewWaitingInAll-1)/max(attended, 1))
}

// ration spreads deliveries over commits, as space.Answers asks near MaxBytes. A commit stores all
// answers together, and needs room for each page that they replace. The groups' mutex guards it.
type ration struct {
	all     int
	byGroup map[string]int
	last    *subscription
}

// note counts a delivery towards the next commit.
func (r *ration) note(s *subscription) {
	if r.byGroup == nil {
		r.byGroup = map[string]int{}
	}
	if s != r.last { // The subscription's own rows take as many pages again.
		r.all++
	}
	r.all, r.last = r.all+1, s
	r.byGroup[s.group]++
}

// share returns one subscription's part of the deliveries that a commit allows. For both, 0 means no limit.
func share(atOnce, attended int) int { return max(atOnce/max(attended, 1), min(atOnce, 1)) }

// retryLimitsLocked returns Member.MostWoken and Member.MostRetries of package group.
func retryLimitsLocked(s *subscription) (woken, retries int) {
	room, attended := &s.groups.answerRoom, s.groups.attended
	if s.isBroadcast() {
		return 0, 0
	} else if room.AtOnce > 0 && s.keysTakeTurns() {
		// A retry that wakes then joins its key's line too, and those that must wait for their keys have a limit of their own.
		return share(room.AtOnce, 4*attended), mostRetries(room.Level, attended)
	}
	return share(room.AtOnce, attended), mostRetries(room.Level, attended)
}

// isUsedUp is false until a group has had a share, so that a busy one starves no other.
func (r *ration) isUsedUp(s *subscription, atOnce, attended int) bool {
	return atOnce > 0 && r.all >= atOnce && r.byGroup[s.group] >= share(atOnce, attended)
}
