package delivery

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

// isUsedUp is false until a group has had a share, so that a busy one starves no other.
func (r *ration) isUsedUp(s *subscription, atOnce, attended int) bool {
	return atOnce > 0 && r.all >= atOnce && r.byGroup[s.group] >= share(atOnce, attended)
}
