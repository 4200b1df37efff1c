package engine

import "github.com/mq/mq/internal/engine/space"

// arrears is what is known of a sweeper that may have fallen behind.
type arrears struct {
	checkedSize int64 // the file's size when its garbage was last counted
	isFreeing   bool  // the file was mostly dead then, and too little of that has been freed so far
	isBehind    bool  // enough has been freed, and more may be left
	used        int64 // the bytes in use before the last commit, or 0 before the first
}

// catchUp makes up for such a sweeper. While the file is mostly dead, it frees garbage in line whenever free
// pages run short, so that no traffic can grow the file. A small commit waits for only one step of that.
func (r *room) catchUp() {
	const enoughFree, bytesPerStep = 12 << 20, 64 << 10
	a := &r.arrears
	if a.isFreeing || r.findsArrears() {
		steps := int64(1)
		if a.used > 0 {
			steps += max(r.log.UsedNow()-a.used, 0) / bytesPerStep
		}
		enough := func() bool { return r.store.Free() >= enoughFree }
		err := r.reclaimUntil(func() bool { // The commit that follows meets any error again, and reports it.
			steps--
			return steps < 0 || enough()
		})
		a.isBehind = err == nil && enough()
		// Under traffic every step finds a little to free, so only the sweeper can tell that it has caught up.
		a.isFreeing = err == nil && !enough() && steps < 0 && r.sweeper.IsHurried()
	}
	a.used = r.log.UsedNow()
}

// findsArrears counts the garbage if the file has grown or may be about to, and reports whether it is mostly dead.
func (r *room) findsArrears() bool {
	const checkEvery, fewFree = 8 << 20, 6 << 20
	a, size := &r.arrears, r.store.Size()
	a.checkedSize = min(a.checkedSize, size)
	isShort := a.isBehind && r.store.Free() < fewFree
	if !isShort && (size < a.checkedSize+checkEvery || !r.counter.HasCaughtUp()) {
		return false
	}
	a.checkedSize, a.isBehind = size, false
	if !space.IsMostlyDead(size, size) {
		return false
	}
	stats, err := r.count() // The commit that follows meets any error again, and reports it.
	if err != nil || !space.IsMostlyDead(size, stats.dead()+r.store.Free()) {
		return false
	}
	r.sweeper.Hurry()
	return true
}
