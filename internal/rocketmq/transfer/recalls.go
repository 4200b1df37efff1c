package transfer

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
)

// A recall is a timer of its own. It ends every timer that has its topic, its
// due time and the id that it names. Its key stays for good, since the broker
// goes on storing the recalled timer again until that is due.

func recallKey(topic, id, due string) string { return recallKeys + digest(topic, id, due) }

func (im *importer) noteRecall(r mq.RawRecord) {
	topic := realTopic(r)
	id := strings.TrimPrefix(r.Property(propTimerCancel), topic+"+") // Early 5.x brokers name only the id.
	put(&im.state, recallKey(topic, id, r.Property(propTimerDue)), true)
	im.counts.Internal++
}

// isRecalled takes any copy of a timer: a broker's or the store's, waiting or fired.
func (im *importer) isRecalled(r mq.RawRecord) bool {
	due := r.Property(propTimerDue)
	return due != "" && im.has(recallKey(realTopic(r), r.Property(record.PropID), due))
}

// cancelRecalled cancels the timers that earlier runs loaded and that have been recalled since.
func (im *importer) cancelRecalled() error {
	if len(first[bool](&im.state, recallKeys, 1)) == 0 {
		return im.err
	}
	for _, topic := range slices.Sorted(maps.Keys(im.topics)) {
		for s, err := range im.b.Scheduled(im.ctx, topic) {
			if err == nil && im.has(recallKey(topic, s.ID, s.Properties[propTimerDue])) {
				err = im.b.Cancel(im.ctx, topic, s.OffsetID()) // Other timers may have its ID.
				if err == nil {
					im.counts.Recalled++
					im.kept.Recalled++
				}
			}
			if !errors.Is(err, mq.ErrNotFound) && !errors.Is(err, mq.ErrCorrupt) {
				im.fail(err)
			}
			if err := cmp.Or(im.err, im.stop()); err != nil {
				return err
			}
		}
	}
	return nil
}
