package transfer

import (
	"errors"
	"fmt"
	"strings"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/rocketmq/commitlog"
)

// Records may come out of order: files can be imported singly, and a repaired
// copy fills in what was damaged. So an end whose half has not been seen is
// remembered, and a half is forgotten only after its first copy and its op record.

// half is the state of a half, however often the broker has stored it.
type half struct {
	Links    []string `json:",omitempty"` // Each copy has a key here.
	Original bool     `json:",omitempty"` // The first copy is among them.
	Twin     bool     `json:",omitempty"` // Another half agrees with this one in everything.
	Open     string   `json:",omitempty"` // This is the key of the latest copy, until that is loaded.
	ID       string   `json:",omitempty"` // This is its id in the store, once it is loaded.
	Local    *int64   `json:",omitempty"` // This is its log offset in the store, once that is known.
	Ended    bool     `json:",omitempty"`
}

// link joins a copy of a half to the op record that names its queue offset.
// Whichever is seen first writes it.
type link struct {
	Half             string `json:",omitempty"` // This is the half's key.
	OpOffset, OpTime int64  `json:",omitempty"`
}

func linkKey(r commitlog.Record, queueOffset string) string {
	return fmt.Sprintf("%s%s/%.20s", linkKeys, r.StoreHost, queueOffset)
}

// linksOf returns the keys of a half's link, or of an op record's, which from
// 5.x on may name several halves.
func linksOf(r commitlog.Record) (keys []string) {
	if r.Topic == record.HalfTopic {
		return []string{linkKey(r, fmt.Sprint(r.QueueOffset))}
	} else if r.Topic == record.HalfOpTopic && r.Property(record.PropTag) == "d" {
		for queueOffset := range strings.FieldsFuncSeq(string(r.Body), func(c rune) bool { return c == ',' }) {
			keys = append(keys, linkKey(r, queueOffset))
		}
	}
	return keys
}

// halvesEndedBy returns the keys of the halves that are over once r has been seen.
func (im *importer) halvesEndedBy(r commitlog.Record) (keys []string) {
	if endsHalf(r.RawRecord) {
		return []string{im.halfKey(r.RawRecord)}
	}
	for _, key := range linksOf(r) {
		l, _ := get[link](&im.state, key)
		if r.Topic == record.HalfOpTopic && l.Half != "" {
			keys = append(keys, l.Half)
		} else if r.Topic == record.HalfTopic && l.OpOffset > r.CommitLogOffset && l.OpTime >= r.StoreTimestamp {
			keys = append(keys, im.halfKey(r.RawRecord))
		}
	}
	return keys
}

func isFirstHalf(r mq.RawRecord) bool {
	return r.Property(record.PropChecks) == "" && r.Property(propFirstCopy) == ""
}

func (im *importer) noteHalf(r commitlog.Record) {
	key, linkKey, over := im.halfKey(r.RawRecord), linksOf(r)[0], len(im.halvesEndedBy(r)) > 0
	h, known := get[half](&im.state, key)
	original := isFirstHalf(r.RawRecord)
	if original && h.Original {
		h.Twin = true
		put(&im.state, key, h)
		key, h = twinKey(key, r.CommitLogOffset), half{Twin: true}
	} else if known {
		im.counts.Internal++
	}
	if h.Open != "" {
		im.remove(h.Open)
	}
	if h.ID == "" && !h.Ended {
		h.Open = im.open(r)
	}
	h.Links = append(h.Links, linkKey)
	h.Original = h.Original || original
	put(&im.state, linkKey, link{Half: key})
	put(&im.state, key, h)
	if over {
		im.closeHalf(key)
	}
}

func (im *importer) noteOp(r commitlog.Record) {
	im.counts.Internal++
	for _, key := range linksOf(r) {
		if l, _ := get[link](&im.state, key); l.Half != "" {
			im.closeHalf(l.Half)
		} else {
			put(&im.state, key, link{OpOffset: r.CommitLogOffset, OpTime: r.StoreTimestamp})
		}
	}
}

// closeHalf applies an op record. It means a rollback unless a commit came before.
func (im *importer) closeHalf(key string) {
	h, _ := im.endHalf(key, &im.counts.RolledBack)
	for _, link := range h.Links {
		im.remove(link)
	}
	if h.Original {
		im.remove(key)
	} else {
		put(&im.state, key, half{Ended: true})
	}
}

// endsHalf reports whether a record is the copy made of a half when it was
// committed or given up. Retries of a committed message keep its flag.
func endsHalf(r mq.RawRecord) bool {
	return r.Topic == record.AbandonedTopic || r.SysFlag&record.MaskTransaction == record.FlagCommitted && r.ReconsumeTimes == 0
}

// settle ends the half that r is a copy of, and reports whether the store has
// already delivered it, as it has if a Check there got in first.
func (im *importer) settle(r commitlog.Record) (delivered bool) {
	key, count := im.halfKey(r.RawRecord), &im.counts.Committed
	if r.Topic == record.AbandonedTopic {
		count = &im.counts.RolledBack
	}
	h, known := im.endHalf(key, count)
	if !known && (r.PreparedTransactionOffset != 0 || r.Property(record.PropRealTopic) != "") { // A commit in a store's export has neither.
		put(&im.state, key, half{Ended: true})
	}
	if h.ID == "" || h.Twin { // A delivered message could be the twin's.
		return false
	}
	topic := r.Topic
	if topic == record.ScheduleTopic { // Up to 4.5, a committed half may have a delay.
		topic = realTopic(r.RawRecord)
	}
	for local, err := range im.b.Lookup(im.ctx, topic, h.ID) {
		if !errors.Is(err, mq.ErrNotFound) && !errors.Is(err, mq.ErrCorrupt) {
			im.fail(err)
		}
		if err != nil {
			continue
		}
		stored, err := im.log.ReadAt(local.CommitLogOffset)
		if err == nil && stored.Topic == topic && sameSend(stored, r.RawRecord) {
			return true
		}
	}
	return false
}

// sameSend reports whether a message in the store and a broker's record, which
// have the same id, also agree in all else that their sender chose.
func sameSend(stored, r mq.RawRecord) bool {
	stored.SetProperty(record.PropID, r.Property(record.PropID)) // The store's id may have come from withID.
	return contentHash(stored) == contentHash(r) && settingsHash(stored) == settingsHash(r)
}

// endHalf returns a half's state before it ends it, and discards the store's
// copy: if it was committed, the broker's record takes its place. Discarding is
// not part of the next commit, but a run that stopped in between may repeat it.
func (im *importer) endHalf(key string, count *int64) (h half, known bool) {
	h, known = get[half](&im.state, key)
	if !known || h.Ended {
		return h, known
	}
	*count++
	if h.Open != "" {
		im.remove(h.Open)
	} else if h.Local != nil {
		im.fail(im.log.Resolve(im.ctx, *h.Local, false))
	}
	put(&im.state, key, half{Ended: true, Original: h.Original, Links: h.Links})
	return h, true
}

// prepareFor locates the store's halves, if r ends one that was loaded. An
// append in an Update does not tell its offset, so that takes a search.
func (im *importer) prepareFor(r commitlog.Record) error {
	if im.located {
		return nil
	}
	for _, key := range im.halvesEndedBy(r) {
		if h, _ := get[half](&im.state, key); h.ID != "" && h.Local == nil {
			im.located = true
			return im.locateHalves()
		}
	}
	return nil
}

func (im *importer) locateHalves() error {
	for r, err := range im.log.Scan(im.ctx, 0) {
		if err != nil && !errors.Is(err, mq.ErrCorrupt) {
			return err
		}
		if r.Topic == record.HalfTopic {
			for _, key := range []string{im.keyFor(halfKeys, r), im.keyFor(halfKeys, withoutID(r))} {
				if h, _ := get[half](&im.state, key); h.ID != "" && h.ID == r.Property(record.PropID) {
					h.Local = &r.CommitLogOffset
					put(&im.state, key, h)
				}
			}
		}
		if err := im.commitIfFull(); err != nil {
			return err
		}
	}
	return nil
}
