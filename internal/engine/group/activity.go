package group

import (
	"iter"
	"time"
)

// Activity is how a State's deliveries have been going, for reports of health. No rule of delivery depends on it.
//
// An ack comes without the time, since reading a clock would slow it. So it only leaves
// a mark, to which the caller's next Observe gives a time.
type Activity struct {
	// Failed counts the deliveries that have ended in an error, and InARow the attempts spent since the last ack.
	Failed, InARow int64
	// These are the times of the first and the last of InARow, and the cause of the last.
	FirstFailure, LastFailure int64
	LastError                 string
	// ProgressAt is when a message was last acked or snoozed, or saved its progress.
	ProgressAt int64
	// Usual is about the longest that it has taken of late, in milliseconds, for a delivery to get that far.
	Usual int64

	progressed bool
	begunAt    int64 // when the earliest of the work that has progressed since Observe began, or 0
}

// NoteProgress marks progress of work that began at some time, or at none that is known.
func (a *Activity) NoteProgress(begunAt int64) {
	a.progressed = true
	if a.begunAt == 0 || begunAt != 0 && begunAt < a.begunAt {
		a.begunAt = begunAt
	}
}

// Expect notes that deliveries are meant to take some milliseconds, before any has shown it.
func (a *Activity) Expect(millis int64) {
	a.Usual = max(a.Usual, min(millis, longestInterval.Milliseconds()))
}

// Observe gives a time to the progress since the last call.
func (a *Activity) Observe(now int64) {
	if a.begunAt != 0 {
		a.Usual = max(now-a.begunAt, a.Usual-a.Usual/8)
	}
	if a.progressed {
		a.ProgressAt, a.progressed, a.begunAt = now, false, 0
	}
}

func (a *Activity) noteAck(m *slot) {
	a.InARow = 0
	a.NoteProgress(m.heardAt())
}

func (a *Activity) noteFailure(m *slot, f Failure, now time.Time) {
	if f.Kind == Snooze {
		a.NoteProgress(m.heardAt())
		return
	}
	a.Failed++
	if f.Spends() {
		if a.InARow == 0 {
			a.FirstFailure = now.UnixMilli()
		}
		a.InARow, a.LastFailure, a.LastError = a.InARow+1, now.UnixMilli(), f.Cause
	}
}

// NoteSaved follows a save of progress. A job that saves is a long one, so it may be quiet for a minute at least.
func (l *Lease) NoteSaved(now int64) {
	if l.Held() {
		l.state.Activity.NoteProgress(min(l.slot.heardAt(), now-time.Minute.Milliseconds()))
		l.slot.savedAt = now
	}
}

// heardAt returns when a leased message was taken, or last saved its progress.
func (m *slot) heardAt() int64 { return max(m.leasedAt, m.savedAt) }

// Oldest is how far back a State's ready and leased messages go. Any of its fields may be Never.
type Oldest struct {
	Ready, Leased Due
	// HeardAt is the earliest time at which one of the leased was taken or last saved its progress.
	HeardAt int64
}

// Due is how long some messages have been due: the lowest offset of those that have been
// due since they were stored, and the earliest DueSince of the others.
type Due struct{ Offset, Since int64 }

// Include has a row count among the messages.
func (d *Due) Include(row *Row) {
	if row.DueSince == 0 {
		d.Offset = min(d.Offset, row.Offset)
	} else {
		d.Since = min(d.Since, row.DueSince)
	}
}

// Oldest looks at the rows in memory, whose number follows the work in hand.
func (s *State) Oldest() Oldest {
	o := Oldest{Due{Never, Never}, Due{Never, Never}, Never}
	for _, m := range s.slots {
		switch m.Status {
		case Ready:
			o.Ready.Include(&m.Row)
		case Leased:
			o.Leased.Include(&m.Row)
			o.HeardAt = min(o.HeardAt, m.heardAt())
		}
	}
	return o
}

// Leases yields the offset of each leased message, and when it was taken.
func (s *State) Leases() iter.Seq2[int64, int64] {
	return func(yield func(offset, since int64) bool) {
		for _, m := range s.slots {
			if m.Status == Leased && !yield(m.Offset, m.leasedAt) {
				return
			}
		}
	}
}
