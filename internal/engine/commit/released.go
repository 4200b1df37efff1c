package commit

import "sync/atomic"

// released counts the callers whose requests have ended, and who have not run since.
// They need only a processor, so waiting for them depends on no user code.
type released struct {
	count atomic.Int64
	none  chan struct{} // has a token if count has fallen to 0
}

// release wakes the caller of a request that has ended.
func (rs *released) release(r *Request) {
	if r.counted = r.awaited.Load(); r.counted {
		rs.count.Add(1)
	}
	close(r.done)
}

// resume waits for release.
func (rs *released) resume(r *Request) {
	<-r.done
	if r.counted && rs.count.Add(-1) == 0 {
		select {
		case rs.none <- struct{}{}:
		default:
		}
	}
}

// await returns when all have run.
func (rs *released) await() {
	for rs.count.Load() > 0 {
		<-rs.none
	}
}
