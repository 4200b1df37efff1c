package transfer

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/rocketmq/commitlog"
)

// isBrokersOwn reports whether every broker makes a topic of this name for itself.
func isBrokersOwn(topic string) bool {
	return record.IsSystemTopic(topic) || topic == "BenchmarkTest" || strings.HasPrefix(topic, "rmq_sys_") || strings.HasSuffix(topic, "_REPLY_TOPIC")
}

// createTopics gives the store a broker's topics, each with at least as many queues.
func (im *importer) createTopics() error {
	queues := im.config.Queues
	for _, topic := range slices.Sorted(maps.Keys(queues)) {
		opts, n := im.topics[topic], min(queues[topic], maxQueues)
		if record.IsRetryTopic(topic) {
			n = 1
		}
		if isBrokersOwn(topic) || im.has(popGroupKey(topic)) || n <= opts.Queues {
			continue
		}
		opts.Queues = n
		err := im.b.CreateTopic(im.ctx, topic, opts)
		if errors.Is(err, mq.ErrInvalid) {
			im.observer.Problem(fmt.Errorf("topic %.200q is passed over: %w", topic, err))
			im.config.Listed = nil // The name may be damaged, and its topic must not count as deleted.
			continue
		} else if err := cmp.Or(err, im.stop()); err != nil {
			return err
		}
		im.topics[topic] = opts
	}
	return nil
}

// moveGroups moves each of a broker's groups past what it has consumed there.
func (im *importer) moveGroups() error {
	subscriptions := map[commitlog.Subscription]bool{}
	for s := range im.config.Offsets {
		if _, ok := popOrigin(s); ok {
			s.Topic = record.RetryPrefix + s.Group
		}
		subscriptions[s] = true
	}
	// A group's offset in its retry topic needs the group, so those come last.
	rank := func(s commitlog.Subscription) string {
		return fmt.Sprint(record.IsRetryTopic(s.Topic), s)
	}
	moved := map[string]bool{}
	for _, s := range slices.SortedFunc(maps.Keys(subscriptions), func(a, b commitlog.Subscription) int { return cmp.Compare(rank(a), rank(b)) }) {
		retries := record.IsRetryTopic(s.Topic)
		if im.topics[s.Topic].Queues == 0 || retries && (!moved[s.Group] || s.Topic != record.RetryPrefix+s.Group) {
			continue
		}
		err := im.moveGroup(s)
		if errors.Is(err, mq.ErrInvalid) {
			im.observer.Problem(fmt.Errorf("group %.200q on topic %q is passed over: %w", s.Group, s.Topic, err))
			continue
		} else if err := cmp.Or(err, im.stop()); err != nil {
			return err
		}
		moved[s.Group] = true
	}
	im.kept.Groups = int64(len(moved))
	return im.b.Flush(im.ctx)
}

// moveGroup creates a group on a topic if need be, and never moves it backwards.
func (im *importer) moveGroup(s commitlog.Subscription) error {
	moves := map[int32]int64{}
	for id := range int32(im.topics[s.Topic].Queues) {
		first, _, err := im.log.Bounds(s.Topic, id)
		if err != nil {
			return err
		}
		current, err := im.log.Offset(s.Group, s.Topic, id)
		isNew := errors.Is(err, mq.ErrNotFound)
		if err != nil && !isNew {
			return err
		}
		start := max(first, current)
		next, err := im.pastConsumed(queue{s.Topic, id}, start, s.Group)
		if err != nil {
			return err
		} else if isNew || next > start {
			moves[id] = next
		}
	}
	for id, offset := range moves {
		if err := im.log.Commit(s.Group, s.Topic, id, offset); err != nil {
			return err
		}
	}
	return nil
}

// position is a group's offset in a queue, in the store and in the log being written.
type position struct {
	commitlog.Subscription
	stored, written int64
}

// positions has those of all groups, by queue.
type positions map[queue][]*position

func positionsIn(log *mq.Log, stats mq.Stats) (positions, error) {
	queues, subscriptions := queuesIn(stats), map[commitlog.Subscription]bool{}
	for _, g := range stats.Groups {
		subscriptions[commitlog.Subscription{Topic: g.Topic, Group: g.Group}] = true
		subscriptions[commitlog.Subscription{Topic: record.RetryPrefix + g.Group, Group: g.Group}] = true
	}
	groups := positions{}
	for s := range subscriptions {
		for id := range int32(queues[s.Topic]) {
			offset, err := log.Offset(s.Group, s.Topic, id)
			if err != nil && !errors.Is(err, mq.ErrNotFound) {
				return nil, err
			}
			q := queue{s.Topic, id}
			groups[q] = append(groups[q], &position{Subscription: s, stored: offset})
		}
	}
	return groups, nil
}

// note counts a record that has been written, for the groups that have finished it.
func (groups positions) note(r mq.RawRecord) {
	for _, p := range groups[queue{r.Topic, r.QueueID}] {
		if r.QueueOffset < p.stored {
			p.written++
		}
	}
}

func (groups positions) offsets() map[commitlog.Subscription]map[int32]int64 {
	offsets := map[commitlog.Subscription]map[int32]int64{}
	for q, inQueue := range groups {
		for _, p := range inQueue {
			if offsets[p.Subscription] == nil {
				offsets[p.Subscription] = map[int32]int64{}
			}
			offsets[p.Subscription][q.ID] = p.written
		}
	}
	return offsets
}

func queuesIn(stats mq.Stats) map[string]int {
	queues := map[string]int{}
	for _, t := range stats.Topics {
		queues[t.Name] = t.Queues
	}
	return queues
}

func countGroups(stats mq.Stats) int64 {
	return int64(len(slices.CompactFunc(slices.Clone(stats.Groups), func(a, b mq.GroupStats) bool { return a.Group == b.Group })))
}
