package transfer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/rocketmq/commitlog"
)

// A commit holds about this much.
const batchBytes, batchItems = 4 << 20, 4096

// Imported counts the work of one import.
type Imported struct {
	// Messages counts the messages that were loaded into their topics.
	Messages int64 `json:"messages"`
	// Delays counts the loaded delays, which had not fired.
	Delays int64 `json:"delays"`
	// Halves counts the loaded halves, which were open.
	Halves int64 `json:"halves"`
	// Groups counts the groups whose offsets were applied.
	Groups int64 `json:"groups"`

	// Earlier counts records that earlier runs took, and later copies of what they loaded.
	Earlier int64 `json:"earlier"`
	// Fired counts the waiting copies of delays that have fired.
	Fired int64 `json:"fired"`
	// Committed counts the halves of committed transactions.
	Committed int64 `json:"committed"`
	// RolledBack counts the halves that were rolled back or given up.
	RolledBack int64 `json:"rolledBack"`
	// Recalled counts the timers that were recalled.
	Recalled int64 `json:"recalled"`
	// Deleted counts the messages of topics that the broker has deleted.
	Deleted int64 `json:"deleted"`
	// Internal counts op records, recalls, waiting records that were stored once
	// more, and POP's checkpoints, acks and retries that had been handed out.
	Internal int64 `json:"internal"`
	// Refused counts the records that a store cannot hold.
	Refused int64 `json:"refused"`
	// Damaged counts the damaged stretches of files.
	Damaged int64 `json:"damaged"`
}

// importer goes through a log in order. It loads messages as they come, and only
// notes a waiting record, which a later one usually ends. Those still open at
// the end of the log it then reads again, and loads.
type importer struct {
	state
	observer Observer
	stop     func() error
	log      *mq.Log
	topics   map[string]mq.TopicOptions
	files    map[string]bool // It has the ids of the files that were given.
	located  bool            // The halves in the store have been looked for.

	config   commitlog.Config
	restarts restarts

	in      *commitlog.Reader
	history history
	latest  commitlog.Record // This is the last record taken from in.

	batch        []loading
	size         int
	counts, kept Imported // The first is up to date, and the second is as of the last commit.
}

type loading struct {
	mq.Entry
	position int64
	from     source
}

// Import loads what earlier imports into b have not taken from files. If they
// came from a store directory, it also applies that broker's topics and consumer
// offsets, and leaves out the topics that it has deleted.
// With an error it returns the counts of what it stored; another run
// goes on from there.
func Import(ctx context.Context, b *mq.Broker, files []commitlog.File, observer Observer) (Imported, error) {
	stats, err := b.Stats(ctx)
	if err != nil {
		return Imported{}, err
	}
	im := &importer{
		state:    state{ctx: context.WithoutCancel(ctx), b: b, changes: map[string][]byte{}},
		observer: observer, stop: ctx.Err, log: b.Log(), topics: map[string]mq.TopicOptions{}, files: map[string]bool{},
		restarts: restarts{queues: map[queue]span{}, topics: map[string]span{}},
	}
	for _, t := range stats.Topics {
		im.topics[t.Name] = mq.TopicOptions{Queues: t.Queues}
	}
	im.checkPlacements()
	if len(files) > 0 && files[0].Config != "" {
		var problems []error
		im.config, problems = commitlog.ReadConfig(files[0].Config)
		for _, err := range problems {
			observer.Problem(err)
		}
	}
	im.notePopGroups()
	for _, step := range []func() error{
		im.createTopics,
		func() error { return im.readLog(files) },
		im.cancelRecalled,
		func() error { return im.each(files, im.loadOpen) },
		im.reviveOutstanding,
		im.moveGroups,
	} {
		if err := step(); err != nil {
			return im.kept, err
		}
	}
	if len(first[int64](&im.state, openKeys, 1)) > 0 {
		observer.Problem(errors.New("an interrupted import of other files has delays, halves or retries left to load; run it again"))
	}
	return im.kept, nil
}

// readLog takes the new records. If the broker's topics are to be applied, it
// first reads ahead for those that were made anew.
func (im *importer) readLog(files []commitlog.File) error {
	passes := []func(progress func(position int64)) error{im.findRestarts, im.takeRecords}
	if im.config.Listed == nil {
		passes = passes[1:]
	}
	var done, total int64
	for _, f := range files {
		total += f.Size
	}
	for _, pass := range passes {
		err := im.each(files, func() error {
			defer func() { done += im.in.Size }()
			return pass(func(position int64) { im.observer.Progress((done+position)/int64(len(passes)), total) })
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// each runs step with one file after another as the current one.
func (im *importer) each(files []commitlog.File, step func() error) error {
	for _, f := range files {
		in, err := f.Open()
		if err != nil {
			return err
		}
		im.in, im.latest = in, commitlog.Record{}
		im.history, err = historyOf(&im.state, in)
		if err == nil {
			err = step()
		}
		err = errors.Join(err, in.Close())
		if err != nil {
			return err
		}
		im.files[im.history.First.Hash] = true
	}
	return nil
}

func (im *importer) takeRecords(progress func(position int64)) error {
	im.counts.Earlier += im.history.Records
	for r, err := range im.in.Records(im.history.resumeAt()) {
		if errors.As(err, new(*commitlog.Fault)) {
			im.counts.Damaged++
			im.observer.Problem(err)
			continue
		} else if err != nil {
			return err
		}
		// A commit between noting a record and acting on it would lose it.
		if err := im.prepareFor(r); err != nil {
			return err
		}
		progress(r.Position)
		isNew := im.history.take(r)
		if isNew {
			im.latest = r
			im.classify(r)
		}
		if err := im.commitIfFull(); err != nil {
			return err
		}
	}
	return im.commit()
}

// load adds an entry to the batch, for its own queue if a store can have that.
func (im *importer) load(e mq.Entry, position int64) {
	im.loadFrom(e, position, source{Host: e.StoreHost, Queue: e.QueueID, Offset: e.QueueOffset})
}

func (im *importer) loadFrom(e mq.Entry, position int64, from source) {
	e.QueueID %= maxQueues
	if record.IsRetryTopic(e.Topic) {
		e.QueueID = 0
	}
	im.batch = append(im.batch, loading{e, position, from})
	im.size += len(e.Body) + len(e.Properties)
}

func (im *importer) refuse(position int64, cause error) {
	im.counts.Refused++
	im.observer.Problem(&commitlog.Fault{File: im.in.File, Position: position, Cause: fmt.Sprint("record refused: ", cause)})
}

func (im *importer) commitIfFull() error {
	if im.size >= batchBytes || len(im.batch)+len(im.changes) >= batchItems || im.err != nil {
		if err := im.commit(); err != nil {
			return err
		}
	}
	return im.stop()
}

// commit stores the batch, the state and the file's history at once.
func (im *importer) commit() error {
	if h := &im.history; im.latest.Size > 0 {
		if im.latest.Position >= h.Last.Position {
			h.Last = fingerprintOf(im.latest)
		}
		put(&im.state, historyKeys(im.in.File)+h.First.Hash, h)
	}
	if len(im.changes) > 0 {
		im.fail(im.save(im.appendBatch))
		im.checkPlacements()
	}
	if im.err == nil {
		clear(im.batch)
		im.batch, im.size, im.latest, im.kept = im.batch[:0], 0, commitlog.Record{}, im.counts
	}
	return im.err
}

func (im *importer) appendBatch(tx *mq.Tx) error {
	placements := map[queue]*placement{}
	for _, e := range im.batch {
		err := im.log.AppendTx(tx, e.Entry)
		if errors.Is(err, mq.ErrInvalid) || errors.Is(err, mq.ErrTooLarge) {
			im.refuse(e.position, err)
			continue
		} else if err != nil {
			return err
		} else if err := im.provideQueue(e.Topic, int(e.QueueID)); err != nil {
			return err
		} else if err := im.provideOrigin(e.RawRecord); err != nil {
			return err
		}
		switch {
		case e.Half:
			im.counts.Halves++
		case !e.DeliverAt.IsZero():
			im.counts.Delays++
		default:
			im.counts.Messages++
			if e.QueueID >= 0 {
				err = im.place(placements, e.Entry, e.from)
			}
		}
		if err != nil {
			return err
		}
	}
	if len(placements) == 0 {
		return nil
	}
	value, err := json.Marshal(slices.Collect(maps.Values(placements)))
	if err != nil {
		return err
	}
	return tx.Put(placementsKey, value)
}

// provideOrigin creates the topic that a retry came from. A group passes over a
// retry that is older than that topic, as one from a deleted namesake.
func (im *importer) provideOrigin(r mq.RawRecord) error {
	if !record.IsRetryTopic(r.Topic) {
		return nil
	}
	err := im.provideQueue(r.Property(record.PropOrigin), 0)
	if errors.Is(err, mq.ErrInvalid) {
		return nil // No group can read such a topic.
	}
	return err
}

// provideQueue creates or widens a topic until it has a queue.
func (im *importer) provideQueue(topic string, queue int) (err error) {
	opts := im.topics[topic]
	if opts.Queues == 0 {
		if err := im.b.CreateTopic(im.ctx, topic, opts); err != nil {
			return err
		}
		opts.Queues, err = im.log.Queues(topic)
		im.topics[topic] = opts
	}
	if err == nil && queue >= opts.Queues {
		opts.Queues = queue + 1
		im.topics[topic], err = opts, im.b.CreateTopic(im.ctx, topic, opts)
	}
	return err
}
