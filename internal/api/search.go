package api

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"math"
	"slices"
	"strings"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/timetext"
)

// KeySearch asks for the stored, scheduled and dead messages with a key, an id or a unique key: of one topic, or of all.
type KeySearch struct {
	Key   string `query:"key" json:"-"`
	Topic string `query:"topic" json:"-"`
	Paging
	Cut   int               `query:"cut" json:"-"`
	Order string            `query:"order" json:"-"`
	From  timetext.Position `query:"from" json:"-"`
}

func (s *Service) search(ctx context.Context, in KeySearch) (Page, error) {
	if in.Key == "" {
		return Page{}, invalid("give the key, id or unique key to search for as key")
	} else if in.Order != "" && in.Order != Oldest && in.Order != Newest {
		return Page{}, invalid("order is oldest or newest, not %.30q", in.Order)
	}
	size, err := in.size()
	if err != nil {
		return Page{}, err
	}
	topics, err := s.topicsToSearch(ctx, in.Topic)
	if err != nil {
		return Page{}, err
	}
	var hits source = func(ctx context.Context, _ *mq.Broker, listing Listing, after *ref) iter.Seq2[Message, error] {
		return func(yield func(Message, error) bool) {
			found := keySearch{Service: s, KeySearch: in, size: size + 1}
			for _, topic := range topics {
				found.add(ctx, topic, listing.start(after), after)
			}
			found.yieldAll(ctx, yield)
		}
	}
	return hits.page(ctx, s.b, Listing{Paging: in.Paging, Cut: in.Cut, Order: in.Order, From: in.From})
}

// topicsToSearch returns those that may have copies of a topic's messages, or all.
func (s *Service) topicsToSearch(ctx context.Context, topic string) (names []string, err error) {
	var c *census
	if topic == "" {
		c, err = s.counts.recent(ctx)
	} else {
		c, err = s.censusWithTopic(ctx, topic)
	}
	if err != nil {
		return nil, err
	}
	for _, t := range c.stats.Topics {
		if topic == "" || t.Name == topic || t.Messages > 0 && ownerOf(t.Name) != "" {
			names = append(names, t.Name)
		}
	}
	return names, nil
}

// ownerOf returns the group whose dead letters or retries a topic has, or "".
func ownerOf(topic string) string {
	for _, prefix := range []string{record.DeadPrefix, record.RetryPrefix} {
		if group, ok := strings.CutPrefix(topic, prefix); ok {
			return group
		}
	}
	return ""
}

// keySearch gathers the first hits of several topics. It keeps only their offsets, since a body may be large.
type keySearch struct {
	*Service
	KeySearch
	size    int
	offsets []int64
	errs    []error
}

// lookup yields the offsets of a topic's hits from a position on.
func (k *keySearch) lookup(ctx context.Context, topic string, from mq.Position) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for r, err := range k.b.LookupFrom(ctx, topic, k.Key, from) {
			switch {
			case errors.Is(err, mq.ErrNotFound): // The topic has been deleted meanwhile.
			case err != nil:
				if len(k.errs) < MaxItems && !slices.ContainsFunc(k.errs, func(e error) bool { return e.Error() == err.Error() }) {
					k.errs = append(k.errs, err)
				}
			case k.Topic != "" && topic != k.Topic && r.System[record.PropOrigin] != k.Topic:
			case !yield(r.CommitLogOffset):
				return
			}
		}
	}
}

func (k *keySearch) add(ctx context.Context, topic string, start mq.Position, after *ref) {
	if k.Order != Newest {
		k.offsets = append(k.offsets, first(k.lookup(ctx, topic, start), k.size)...)
		return
	}
	end := int64(math.MaxInt64)
	if after != nil {
		end = after.offset
	} else if later := first(k.lookup(ctx, topic, start), 1); len(later) > 0 {
		end = later[0]
	}
	k.offsets = append(k.offsets, k.lastBefore(ctx, topic, end)...)
}

// lastBefore looks ever further back, since the index of keys is read forwards.
func (k *keySearch) lastBefore(ctx context.Context, topic string, end int64) (last []int64) {
	const firstReach, growth = 1 << 20, 16
	for reach := int64(firstReach); ; reach *= growth {
		from := mq.Earliest
		isWhole := reach >= end || end > math.MaxInt64/growth
		if !isWhole {
			from = justAfter(end - reach)
		}
		last = nil
		for offset := range k.lookup(ctx, topic, from) {
			if offset >= end {
				break
			}
			last = append(last[max(len(last)+1-k.size, 0):], offset)
		}
		if isWhole || len(last) == k.size {
			return last
		}
	}
}

func first[T any](items iter.Seq[T], n int) (some []T) {
	for item := range items {
		some = append(some, item)
		if len(some) == n {
			break
		}
	}
	return some
}

func (k *keySearch) yieldAll(ctx context.Context, yield func(Message, error) bool) {
	for _, err := range k.errs {
		if !yield(Message{}, err) {
			return
		}
	}
	slices.Sort(k.offsets)
	if k.Order == Newest {
		slices.Reverse(k.offsets)
	}
	for _, offset := range k.offsets {
		m, _, err := k.copyAt(ctx, offset)
		m.Ref = ref{offset: offset}.String()
		if !errors.Is(err, mq.ErrNotFound) && !yield(m, err) {
			return
		}
	}
}

// copyAt returns the copy of a message at a log offset as its own list has it, with the State scheduled or
// dead if it is in such a list, and the Group of a dead letter or a retry. It also returns the topic
// that has the copy, or will. One that has left its list is not found.
func (s *Service) copyAt(ctx context.Context, offset int64) (_ Message, topic string, _ error) {
	raw, err := s.b.Log().ReadAt(offset)
	if err != nil {
		return Message{}, "", err
	}
	topic = raw.Topic
	list, name, place, state := source(topicMessages), raw.Topic, ref{offset: offset}, mq.State("")
	if due, isDelayed := s.about.DueAt(offset); isDelayed {
		topic = raw.Property(record.PropRealTopic)
		list, name, place.due, state = scheduledMessages, topic, due.UnixMilli(), mq.StateScheduled
	} else if record.IsDeadTopic(raw.Topic) {
		list, name, state = deadLetters, ownerOf(raw.Topic), mq.StateDead
	}
	m, err := list.one(ctx, s.b, oneMessage{messagePath: messagePath{name, place.String()}})
	m.State, m.Group = string(state), ownerOf(raw.Topic)
	if record.IsRetryTopic(raw.Topic) {
		m.Topic = cmp.Or(raw.Property(record.PropOrigin), m.Topic)
	}
	return m, topic, err
}

func (s *Service) whereabouts(ctx context.Context, in Inquiry) (Whereabouts, error) {
	if in.ID == "" {
		return Whereabouts{}, invalid("give the message's id or unique key as id")
	}
	c, err := s.counts.recent(ctx)
	if err != nil {
		return Whereabouts{}, err
	}
	groups, err := pageByName(c.readersOf(in.Topic), Search{Paging: in.Paging}, func(name string) string { return name })
	if err != nil {
		return Whereabouts{}, err
	}
	t := &trail{Service: s, topic: in.Topic, id: in.ID, name: in.ID}
	t.missing = notFound("topic %.200q has no message with the id or unique key %.64q, or has it no longer", in.Topic, in.ID)
	if err := t.start(ctx, in.At); err != nil {
		return Whereabouts{}, err
	}
	found := Found[Standing]{Items: []Standing{}, Next: groups.Next, Count: groups.Count}
	for _, group := range groups.Items {
		standing, err := t.standing(ctx, group, c.reads(group, in.Topic))
		if errors.Is(err, mq.ErrNotFound) {
			found.Count--
		} else if err != nil {
			return Whereabouts{}, err
		} else {
			found.Items = append(found.Items, standing)
		}
	}
	if t.shown != nil {
		t.shown.cut(in.Cut)
	} else if len(found.Items) == 0 {
		return Whereabouts{}, t.missing
	}
	return Whereabouts{ID: t.id, Name: t.name, Message: t.shown, Groups: found}, nil
}

func (s *Service) soughtBody(ctx context.Context, in Sought, open func(string) io.Writer) error {
	w, err := s.whereabouts(ctx, Inquiry{Sought: in})
	if err != nil {
		return err
	} else if w.Message == nil {
		return notFound("the body of message %.64q is no longer kept", w.ID)
	}
	return w.Message.writeBody(open)
}
