package transfer

import (
	"context"
	"errors"
	"maps"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/rocketmq/commitlog"
)

// Observer follows an import or an export.
type Observer interface {
	// Progress gets bytes; total may be an estimate.
	Progress(done, total int64)
	// Problem gets the cause for each record that is left out.
	Problem(error)
}

// Exported counts the work of an export.
type Exported struct {
	// Messages counts the records that were not waiting.
	Messages int64 `json:"messages"`
	// Delays counts the delays that had not fired.
	Delays int64 `json:"delays"`
	// Halves counts the open halves.
	Halves int64 `json:"halves"`
	// Groups counts the store's groups, whether or not their offsets were written.
	Groups int64 `json:"groups"`
	// Files counts the log's files.
	Files int64 `json:"files"`
	// Early counts the delays that are longer than a broker's longest level.
	Early int64 `json:"early"`
	// Damaged counts the records that were left out.
	Damaged int64 `json:"damaged"`
}

// Destination says where an export goes.
type Destination struct {
	// Log is the directory for the log, which must be new or empty.
	Log string
	// FileSize is the size of each of the log's files.
	FileSize int64
	// Config is the directory for the topics and the groups' offsets. If it is
	// empty, they are not written.
	Config string
}

// Export writes all that a store keeps as a new log. If it fails, it leaves no file.
func Export(ctx context.Context, b *mq.Broker, to Destination, observer Observer) (Exported, error) {
	stats, err := b.Stats(ctx)
	if err != nil {
		return Exported{}, err
	}
	groups, err := positionsIn(b.Log(), stats)
	if err != nil {
		return Exported{}, err
	}
	w, err := commitlog.Create(to.Log, to.FileSize)
	if err != nil {
		return Exported{}, err
	}
	n := Exported{Groups: countGroups(stats)}
	var done int64
	for r, err := range b.Log().Scan(ctx, 0) {
		if errors.Is(err, mq.ErrCorrupt) {
			n.Damaged++
			observer.Problem(err)
			continue
		} else if err == nil {
			err = w.Append(n.convert(r))
		}
		if err != nil {
			w.Abandon()
			return Exported{}, err
		}
		groups.note(r)
		done += int64(record.Overhead + len(r.Body) + len(r.Topic) + len(r.Properties))
		observer.Progress(done, stats.UsedBytes)
	}
	n.Files, err = w.Finish()
	if err != nil || to.Config == "" {
		return n, err
	}
	config := commitlog.Config{Queues: queuesIn(stats), Offsets: groups.offsets()}
	// A 4.x broker that deletes any topic also destroys the queues of those that are not listed.
	maps.Copy(config.Queues, map[string]int{record.HalfTopic: 1, record.HalfOpTopic: 1, record.ScheduleTopic: maxLevel})
	if err := config.Write(to.Config); err != nil {
		w.Abandon()
		return Exported{}, err
	}
	return n, nil
}

// convert counts a record, and returns it as a broker would have stored it.
func (n *Exported) convert(r mq.RawRecord) mq.RawRecord {
	r = withID(r)
	r.PreparedTransactionOffset = 0 // The half that it named is not in the new log.
	switch r.Topic {
	case record.HalfTopic:
		n.Halves++
	case record.ScheduleTopic:
		n.Delays++
		var early bool
		r, early = scheduled(r)
		if early {
			n.Early++
		}
	default:
		n.Messages++
	}
	return r
}
