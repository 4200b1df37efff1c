package transfer

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/rocketmq/commitlog"
)

// delay is the state of the delayed messages with one identity. Sends in one
// millisecond can share it, so it counts.
type delay struct {
	Open  []string `json:",omitempty"` // These are the keys of waiting copies not yet loaded.
	Held  int      `json:",omitempty"` // This many are loaded, and the store fires them itself.
	Early int      `json:",omitempty"` // This many have fired whose waiting copy is in a file not yet read.
}

// classify acts on a record that no import has seen.
func (im *importer) classify(r commitlog.Record) {
	im.noteSend(r.RawRecord)
	popRetries, isPopRetry := im.popRetriesOf(r.RawRecord)
	if endsHalf(r.RawRecord) && im.settle(r) || isPopRetry && im.notePopRetry(r.RawRecord, popRetries) {
		im.counts.Earlier++
		return
	}
	switch {
	case r.Topic == record.HalfOpTopic:
		im.noteOp(r)
	case r.Topic == record.HalfTopic:
		im.noteHalf(r)
	case r.Topic == record.TimerTopic && r.Property(propTimerCancel) != "":
		im.noteRecall(r.RawRecord)
	case strings.HasPrefix(realTopic(r.RawRecord), revivePrefix):
		im.notePopEvent(r)
	case r.Topic == record.ScheduleTopic || r.Topic == record.TimerTopic:
		im.noteDelay(r)
	case r.SysFlag&record.FlagPrepared != 0 && r.Topic != record.AbandonedTopic: // Before 4.3, halves had this bit, as rollbacks did.
		im.counts.RolledBack++
	case mayHaveFired(r.RawRecord) && im.endDelay(r):
		im.counts.Earlier++
	case im.isDeleted(r.RawRecord):
		im.counts.Deleted++
	case isPopRetry: // Only the end of the log tells whether its group has finished it.
		im.open(r)
	default:
		im.load(mq.Entry{RawRecord: withID(r.RawRecord)}, r.Position)
	}
}

func (im *importer) openPrefix() string { return openKeys + im.history.First.Hash + "/" }

func (im *importer) openKey(position int64) string {
	return fmt.Sprintf("%s%020d", im.openPrefix(), position)
}

func (im *importer) open(r commitlog.Record) string {
	key := im.openKey(r.Position)
	put(&im.state, key, r.Position)
	return key
}

// loadOpen loads the current file's waiting records that no record has ended.
func (im *importer) loadOpen() error {
	for {
		positions := first[int64](&im.state, im.openPrefix(), batchItems)
		if len(positions) == 0 {
			return im.err
		}
		for _, position := range positions {
			r, err := im.in.At(position)
			if err != nil {
				return err
			}
			im.hold(r)
			if err := im.commitIfFull(); err != nil {
				return err
			}
		}
		if err := im.commit(); err != nil {
			return err
		}
	}
}

// hold hands an open record to the store, unless it was recalled or deleted.
func (im *importer) hold(r commitlog.Record) {
	open := im.openKey(r.Position)
	im.remove(open)
	popRetries, isPopRetry := im.popRetriesOf(r.RawRecord)
	if isPopRetry && r.Topic == popRetries.Topic {
		im.holdPopRetry(r, popRetries)
		return
	}
	e, loaded := entryOf(r.RawRecord), false
	if isPopRetry {
		e.RawRecord = asRetry(e.RawRecord, popRetries)
	}
	switch {
	case r.Topic == record.TimerTopic && im.isRecalled(r.RawRecord):
		im.counts.Recalled++
	case im.isDeleted(r.RawRecord):
		im.counts.Deleted++
	default:
		im.load(e, r.Position)
		loaded = true
	}
	if e.Half {
		key := im.halfKey(r.RawRecord)
		h, _ := get[half](&im.state, key)
		h.Open = ""
		if loaded {
			h.ID = e.Property(record.PropID)
		}
		put(&im.state, key, h)
	} else {
		key := im.keyFor(delayKeys, r.RawRecord)
		d, _ := get[delay](&im.state, key)
		d.Open = slices.DeleteFunc(d.Open, func(key string) bool { return key == open })
		if loaded {
			d.Held++
		}
		im.setDelay(key, d)
	}
}

func (im *importer) setDelay(key string, d delay) {
	if len(d.Open)+d.Held+d.Early == 0 {
		im.remove(key)
	} else {
		put(&im.state, key, d)
	}
}

func (im *importer) noteDelay(r commitlog.Record) {
	key := im.keyFor(delayKeys, r.RawRecord)
	d, known := get[delay](&im.state, key)
	switch {
	case known && r.Topic == record.TimerTopic && r.Property(propTimerRolls) != "":
		im.counts.Internal++
	case d.Early > 0:
		d.Early--
		im.counts.Fired++
	default:
		d.Open = append(d.Open, im.open(r))
	}
	im.setDelay(key, d)
}

// mayHaveFired goes by the properties that a broker leaves in a fired copy.
func mayHaveFired(r mq.RawRecord) bool {
	return hasWaitedByLevel(r) || r.Property(propTimerDue) != ""
}

func hasWaitedByLevel(r mq.RawRecord) bool {
	return r.Property(record.PropRealTopic) == r.Topic && number(r, record.PropDelayLevel) > 0
}

// endDelay notes a fired copy, and reports whether the store has the message already.
func (im *importer) endDelay(r commitlog.Record) (held bool) {
	key := im.keyFor(delayKeys, r.RawRecord)
	d, _ := get[delay](&im.state, key)
	held = d.Held > 0 && !im.isRecalled(r.RawRecord) // A recall that came too late at the broker still cancels the store's copy.
	switch {
	case held:
		d.Held--
	case len(d.Open) > 0:
		im.remove(d.Open[0])
		d.Open = d.Open[1:]
		im.counts.Fired++
	default:
		d.Early++
	}
	im.setDelay(key, d)
	return held
}
