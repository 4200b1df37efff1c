package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"unicode/utf8"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
)

// savedPreview is how much of each group's saved value Whereabouts has.
const savedPreview = 2 << 10

// Sought names a message for as long as the store knows it, whichever list it is in.
type Sought struct {
	OneTopic
	// ID may also be a unique key.
	ID string `query:"id" json:"-"`
	// At is the log offset of a copy. It tells apart messages with one ID, and is passed over once that copy has gone.
	At string `query:"at" json:"-"`
}

// Inquiry asks for a message, and a page of its groups.
type Inquiry struct {
	Sought
	Paging
	Cut int `query:"cut" json:"-"`
}

// Whereabouts is a message, and what has become of it in each group.
type Whereabouts struct {
	ID string `json:"id"`
	// Name is what Status and Abort know this very message by.
	Name string `json:"name"`
	// Message is nil once no copy is kept.
	Message *Message        `json:"message,omitempty"`
	Groups  Found[Standing] `json:"groups"`
}

// Standing is a Status without its message, and with only the start of its saved value.
type Standing struct {
	Group string `json:"group"`
	Status
	SavedSize   int   `json:"savedSize,omitempty"`
	DeliveredAt Stamp `json:"deliveredAt,omitempty"`
	// Ref is its place in the group's pending messages or dead letters, if it is in either.
	Ref string `json:"ref,omitempty"`
}

// trail is what is known of a Sought so far.
type trail struct {
	*Service
	topic, id, name string
	shown           *Message // the copy to show
	missing         error    // what to say if nothing is known of it
}

func (m *Message) writeBody(open func(string) io.Writer) error {
	_, err := io.WriteString(open(fmt.Sprintf("message-%d.bin", m.CommitLogOffset)), m.Content())
	return err
}

func (c *census) reads(group, topic string) bool {
	_, found := find(c.byTopic[topic], group, func(s *mq.GroupStats) string { return s.Group })
	return found
}

// readersOf returns the names of the groups that read a topic, and of those with dead letters, which may once have.
func (c *census) readersOf(topic string) (names []string) {
	for _, g := range c.groups {
		if g.Dead > 0 || c.reads(g.Name, topic) {
			names = append(names, g.Name)
		}
	}
	return names
}

// start finds the copy to show: that at a log offset, or else the newest in the topic or on its way there.
func (t *trail) start(ctx context.Context, at string) error {
	if place, ok := parseRef(at); ok {
		if err := t.show(ctx, place.offset); err != nil || t.shown != nil {
			return err
		}
	}
	newest, err := t.newestIn(ctx, t.topic)
	if err != nil {
		return ignoreNotFound(err)
	}
	return t.show(ctx, newest)
}

// show takes the copy at a log offset, if it is of the message.
func (t *trail) show(ctx context.Context, offset int64) error {
	m, listedIn, err := t.copyAt(ctx, offset)
	if errors.Is(err, mq.ErrCorrupt) { // A group's Status may still have it, with its body compressed.
		t.missing = err
		return nil
	} else if err != nil || m.Topic != t.topic && listedIn != t.topic || m.ID != t.id && m.UniqueKey != t.id {
		return ignoreNotFound(err)
	}
	t.shown, t.id, t.name = &m, m.ID, m.ID
	if host, err := netip.ParseAddrPort(m.StoreHost); err == nil && listedIn == t.topic {
		t.name = record.OffsetID(host, offset)
	}
	return nil
}

func ignoreNotFound(err error) error {
	if errors.Is(err, mq.ErrNotFound) {
		return nil
	}
	return err
}

// newestIn returns the log offset of the message's last copy in a topic.
func (t *trail) newestIn(ctx context.Context, topic string) (offset int64, _ error) {
	missing := notFound("there is no such copy")
	for r, err := range t.b.Lookup(ctx, topic, t.id) {
		if err != nil && !errors.Is(err, mq.ErrCorrupt) {
			return 0, err
		} else if err == nil && slices.Contains([]string{r.ID, r.UniqueKey, r.OffsetID()}, t.id) && (topic == t.topic || r.System[record.PropOrigin] == t.topic) {
			offset, missing = r.CommitLogOffset, nil
		}
	}
	return offset, missing
}

// standing gives ErrNotFound if the group knows nothing of the message.
func (t *trail) standing(ctx context.Context, group string, readsTopic bool) (Standing, error) {
	status, err := mq.Status{}, mq.ErrNotFound
	if readsTopic { // A topic that has never had a group has its messages ready for any.
		status, err = t.b.Status(ctx, group, t.topic, t.name)
	}
	if ignoreNotFound(err) != nil {
		return Standing{}, err
	}
	s := Standing{Group: group, SavedSize: len(status.Saved)}
	status.Saved = startOf(status.Saved)
	s.Status = StatusOf(status)
	kept := s.Message
	s.Message = nil
	switch isShown := t.shown != nil && t.shown.State == string(mq.StateDead) && t.shown.Group == group; {
	case isShown:
		s.setLetter(t.shown)
	case err != nil, status.State == mq.StateDead: // A letter outlasts its group and its topic.
		letter, missing := t.letterOf(ctx, group)
		if missing == nil {
			s.setLetter(letter)
		} else if err != nil || !errors.Is(missing, mq.ErrNotFound) {
			return Standing{}, missing
		}
	case !s.Ended:
		place := messagePath{group, ref{offset: status.CommitLogOffset}.String()}
		if pending, err := source(pendingMessages).one(ctx, t.b, oneMessage{messagePath: place}); err == nil {
			s.Ref, s.DeliveredAt = pending.Ref, pending.DeliveredAt
		}
	}
	if err == nil && t.shown == nil { // The topic no longer lists it, as after a Cancel.
		t.shown, t.id, t.name = kept, s.ID, s.ID
	}
	return s, nil
}

func (t *trail) letterOf(ctx context.Context, group string) (*Message, error) {
	offset, err := t.newestIn(ctx, record.DeadPrefix+group)
	if err != nil {
		return nil, err
	}
	letter, _, err := t.copyAt(ctx, offset)
	if err == nil && t.shown == nil {
		t.shown, t.id, t.name = &letter, letter.ID, letter.ID
	}
	return &letter, err
}

func (s *Standing) setLetter(letter *Message) {
	s.ID, s.State, s.Ended, s.Due = letter.ID, mq.StateDead, true, ""
	s.Attempts, s.LastError, s.Ref = letter.Attempts, letter.LastError, letter.Ref
}

// startOf returns a copy of at most savedPreview bytes of a value. Text ends with a whole character.
func startOf(value []byte) []byte {
	size := min(len(value), savedPreview)
	for isText := utf8.Valid(value); isText && size < len(value) && !utf8.RuneStart(value[size]); {
		size--
	}
	return slices.Clone(value[:size])
}
