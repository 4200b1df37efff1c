package api

import (
	"context"
	"path/filepath"
	"sync"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/attach"
	"github.com/mq/mq/internal/errs"
)

// Service does the work of the routes on a broker. Between requests it runs
// nothing, except a timer for each batch of deliveries that is unanswered.
type Service struct {
	b        *mq.Broker
	about    attach.Broker
	producer func() (*mq.Producer, error)
	counts   counter
	receipts receipts
	turns    turns
	backups  backupStreams
	// wholeFile is held by work that reads all of the file, of which one at a time is enough.
	// Nobody waits for a client while holding it.
	wholeFile sync.Mutex
}

// NewService returns a Service for a broker.
func NewService(b *mq.Broker) *Service {
	producer := sync.OnceValues(func() (*mq.Producer, error) {
		return b.NewProducer(mq.ProducerOptions{Hooks: []mq.SendHook{{After: noteResult}}})
	})
	return &Service{b: b, about: attach.To(b), producer: producer, counts: counter{b: b}}
}

// None is a request or an answer that has nothing to say.
type None struct{}

// Overview is the health of a store, in a size that does not grow with it.
type Overview struct {
	Now           Stamp           `json:"now"`
	CountedAt     Stamp           `json:"countedAt"`
	Name          string          `json:"name"`
	ReadOnly      bool            `json:"readOnly"`
	Error         string          `json:"error,omitempty"`
	Concerns      []mq.Concern    `json:"concerns"`
	MoreConcerns  int             `json:"moreConcerns,omitempty"`
	Store         storeStats      `json:"store"`
	Totals        Totals          `json:"totals"`
	Groups        []Group         `json:"groups"`
	LargestTopics []mq.TopicStats `json:"largestTopics"`
}

// storeStats is mq.Stats with the quota, and without its lists, which the last fields hide.
type storeStats struct {
	mq.Stats
	MaxBytes int64 `json:"maxBytes,omitempty"`
	Concerns *None `json:"concerns,omitempty"`
	Topics   *None `json:"topics,omitempty"`
	Groups   *None `json:"groups,omitempty"`
}

func (s *Service) overview(ctx context.Context, _ None) (Overview, error) {
	const groups, concerns = 20, 50
	c, err := s.counts.recent(ctx)
	if err != nil {
		return Overview{}, err
	}
	readOnly, _ := ctx.Value(readOnlyKey{}).(bool)
	o := Overview{
		Now: stampOf(time.Now()), CountedAt: stampOf(c.at), Name: filepath.Base(s.about.Path), ReadOnly: readOnly,
		Store: storeStats{Stats: c.stats, MaxBytes: s.about.MaxBytes}, Totals: c.totals, Groups: c.byAttention[:min(groups, len(c.byAttention))], LargestTopics: c.largest,
	}
	o.Concerns = append([]mq.Concern{}, c.stats.Concerns[:min(concerns, len(c.stats.Concerns))]...)
	o.MoreConcerns = len(c.stats.Concerns) - len(o.Concerns)
	if err := s.b.Err(); err != nil && !s.about.ReadOnly {
		o.Error = textOf(err)
	}
	return o, nil
}

func (s *Service) stats(ctx context.Context, _ None) (mq.Stats, error) { return s.b.Stats(ctx) }

// lockWholeFile refuses if other such work is running. Its unlock may be called again.
func (s *Service) lockWholeFile() (unlock func(), _ error) {
	if !s.wholeFile.TryLock() {
		return nil, errs.New(errBusy, "a backup, compaction or check is running; try again when it has ended")
	}
	return sync.OnceFunc(s.wholeFile.Unlock), nil
}

func (s *Service) onWholeFile(ctx context.Context, work func(context.Context) error) error {
	unlock, err := s.lockWholeFile()
	if err != nil {
		return err
	}
	defer unlock()
	return work(ctx)
}

func (s *Service) verify(ctx context.Context, _ None) (None, error) {
	return None{}, s.onWholeFile(ctx, s.b.Verify)
}

// Compacted is the size of the file around a compaction.
type Compacted struct {
	After  int64 `json:"bytesAfter"`
	Before int64 `json:"bytesBefore"`
}

func (s *Service) compact(ctx context.Context, _ None) (Compacted, error) {
	before, err := s.b.Stats(ctx)
	if err == nil {
		err = s.onWholeFile(ctx, s.b.Compact)
	}
	if err != nil {
		return Compacted{}, err
	}
	after, err := s.b.Stats(ctx)
	return Compacted{Before: before.FileBytes, After: after.FileBytes}, err
}
