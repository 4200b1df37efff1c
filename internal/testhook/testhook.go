// Package testhook lets tests cause what no public call can: a commit that
// fails, a clock that moves, a disk that loses writes.
package testhook

import (
	"context"
	"sync"
	"time"
)

// Port holds the controls of the broker that embeds it. It works as attach.Port does.
type Port struct{ brokerControls Controls }

// NewPort returns the Port for a broker to embed.
func NewPort(c Controls) Port { return Port{c} }

func (p *Port) controls() Controls { return p.brokerControls }

// Of returns the controls of a *mq.Broker.
func Of(broker interface{ controls() Controls }) Controls { return broker.controls() }

// Controls steer and watch one broker.
type Controls interface {
	Engine
	// Observe has an Observer see each later delivery to a Consumer.
	Observe(Observer)
}

// Observer is told of a delivery, with a copy of its stored record, on the
// receiver's goroutine. It returns the function that is told of the answer, as
// a DeliveryHook's After is.
type Observer func(group string, attempt int, record []byte) func(answer Answer, cause error)

// Answer is what became of a delivery.
type Answer int

// These are the answers. Only Nacked has a cause.
const (
	Acked Answer = iota
	Nacked
	Released   // It was given back unspent: by Release, Snooze or Outage, or for want of room.
	Unanswered // Its lease lapsed, its consumer closed, or its message was taken away.
)

// Engine is the part of Controls that the engine provides.
type Engine interface {
	// SetDisk puts hooks into each later commit.
	SetDisk(Disk) error
	// StepClock sets the broker's wall clock forward or back, as an operator or a
	// suspend would: no timer notices.
	StepClock(time.Duration)
	// Advance lets time pass at once, and returns when the engine has done what
	// became due.
	Advance(time.Duration) error
	// AwaitChecks returns once the halves that are due by now have been checked.
	AwaitChecks(context.Context) error
	// AwaitTicks returns once each call of SendEvery has dealt with the ticks that are due by now.
	AwaitTicks(context.Context) error
	// Ending returns how the message at a log offset has ended for a group, such as "acked", or "" if it has not.
	Ending(group, topic string, offset int64) (string, error)
	// Now returns the time on the broker's wall clock.
	Now() time.Time
}

// Disk is the hooks around a store's writes. Any of them may be left out.
type Disk struct {
	// Commit runs each commit that the writer waits for, and may fail before or after it.
	// It is told whether the commit goes to bbolt or to the journal.
	Commit func(toBolt bool, commit func() error) error
	// Fold does the same for each background fold, on that fold's goroutine, while Commit may run too.
	// It is told how many chunks the sweeper has given it to delete or rewrite.
	Fold func(swept int64, commit func() error) error
	// CopyCommit does the same for the temporary copy that Compact or Backup makes.
	CopyCommit func(commit func() error) error
	// Synced is called when all writes so far have been made durable. A commit to
	// bbolt does that in two steps, of which the second writes only a meta page.
	// It is not called for a background fold.
	Synced func(toBolt bool)
	// JournalFull is called before a commit that goes to bbolt only because the journal is full.
	JournalFull func()
	// NoJournal sends every commit to bbolt.
	NoJournal bool
	// MaxJournal, if it is not 0, is the size at which the journal stops growing, and background folds begin.
	MaxJournal int64
	// MaxFile, if it is not 0, is a size that the file cannot pass, as on a 32-bit system.
	MaxFile int64
}

var disks sync.Map

// Attach has a store at a path, which must be absolute and have no links, use
// hooks from the start of Open. That lasts until detach is called.
func Attach(path string, disk Disk) (detach func()) {
	disks.Store(path, disk)
	return func() { disks.Delete(path) }
}

// Attached returns the hooks for a path, which outside tests are none.
func Attached(path string) Disk {
	found, _ := disks.Load(path)
	disk, _ := found.(Disk)
	return disk
}
