package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"strconv"
	"strings"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/timetext"
)

// pageBytes is the size of bodies at which a page ends. Those that are cut count
// by a sixteenth of what was read, so that a page of large ones still ends soon.
const pageBytes, cutShare = 4 << 20, 16

// Listing asks for a page of messages.
type Listing struct {
	Name string `path:"name" json:"-"` // It is that of the topic or the group.
	Paging
	Cut   int               `query:"cut" json:"-"`
	Order string            `query:"order" json:"-"`
	From  timetext.Position `query:"from" json:"-"`
	Query
}

// These are the orders of a Listing.
const (
	Oldest = "oldest"
	Newest = "newest"
)

// Page is a page of messages.
type Page struct {
	Items   []Message `json:"items"`
	Next    string    `json:"next,omitempty"`
	Damaged []string  `json:"damaged,omitempty"`
}

// ref is the place of a message in its list, and so also the cursor of the page after it.
type ref struct {
	offset int64
	due    int64 // It is in Unix milliseconds for a scheduled message, and otherwise 0.
}

func (r ref) String() string {
	if r.due != 0 {
		return fmt.Sprintf("%d_%d", r.offset, r.due)
	}
	return strconv.FormatInt(r.offset, 10)
}

func parseRef(text string) (r ref, ok bool) {
	offset, due, _ := strings.Cut(text, "_")
	r.offset, _ = strconv.ParseInt(offset, 10, 64)
	r.due, _ = strconv.ParseInt(due, 10, 64)
	return r, r.offset >= 0 && r.String() == text
}

// justAfter is the position after a log offset.
func justAfter(offset int64) mq.Position { return mq.After(mq.Record{CommitLogOffset: offset}) }

// source yields a list of messages, each with its Ref: from the start that a
// Listing asks for, or else after a place.
type source func(ctx context.Context, b *mq.Broker, in Listing, after *ref) iter.Seq2[Message, error]

// listing declares the three routes of a list: its pages, one of its messages, and that one's body.
func listing(pattern string, list source) Route[Listing, Page] {
	route(get, pattern+"/{ref}", func(s *Service, ctx context.Context, in oneMessage) (Message, error) {
		return list.one(ctx, s.b, in)
	})
	download(pattern+"/{ref}/body", func(s *Service, ctx context.Context, in messagePath, open func(string) io.Writer) error {
		m, err := list.one(ctx, s.b, oneMessage{messagePath: in})
		if err == nil {
			err = m.writeBody(open)
		}
		return err
	})
	return route(get, pattern, func(s *Service, ctx context.Context, in Listing) (Page, error) { return list.page(ctx, s.b, in) })
}

func (list source) page(ctx context.Context, b *mq.Broker, in Listing) (Page, error) {
	size, err := in.size()
	if err != nil {
		return Page{}, err
	}
	var after *ref
	if in.After != "" {
		place, ok := parseRef(in.After)
		if !ok {
			return Page{}, errBadCursor(in.After)
		}
		after = &place
	}
	page, weight := Page{Items: make([]Message, 0, size)}, 0
	var damaged damage // It lies after the last item so far, so it is the next page's if this one is full.
	for m, err := range list(ctx, b, in, after) {
		if errors.Is(err, mq.ErrCorrupt) {
			damaged.add(err)
			continue
		} else if err != nil {
			return Page{}, err
		}
		if len(page.Items) == size || weight >= pageBytes {
			page.Next = page.Items[len(page.Items)-1].Ref
			return page, nil
		}
		page.Damaged = append(page.Damaged, damaged.take()...)
		m.cut(in.Cut)
		if m.BodyCut {
			weight += max(in.Cut, *m.BodySize/cutShare)
		} else {
			weight += *m.BodySize
		}
		page.Items = append(page.Items, m)
	}
	page.Damaged = append(page.Damaged, damaged.take()...)
	return page, nil
}

// damage is a run of records that cannot be read.
type damage struct {
	lines []string
	more  int
}

func (d *damage) add(err error) {
	if len(d.lines) < MaxItems {
		d.lines = append(d.lines, textOf(err))
	} else {
		d.more++
	}
}

func (d *damage) take() []string {
	lines := d.lines
	if d.more > 0 {
		lines = append(lines, fmt.Sprintf("%d more records are damaged", d.more))
	}
	*d = damage{}
	return lines
}

type messagePath struct {
	Name string `path:"name" json:"-"`
	Ref  string `path:"ref" json:"-"`
}

type oneMessage struct {
	messagePath
	Cut int `query:"cut" json:"-"`
}

func (list source) one(ctx context.Context, b *mq.Broker, in oneMessage) (Message, error) {
	if place, ok := parseRef(in.Ref); ok {
		request := Listing{Name: in.Name}
		// Among a topic's messages, only a key leads to a scheduled one. Its ref there has no due time.
		if waiting, err := b.Log().ReadAt(place.offset); err == nil && waiting.Topic == record.ScheduleTopic && place.due == 0 {
			request.Key = record.OffsetID(waiting.StoreHost, place.offset)
		}
		place.offset--
		for m, err := range list(ctx, b, request, &place) {
			if err != nil && request.Key == "" {
				return Message{}, err
			} else if m.Ref == in.Ref {
				m.cut(in.Cut)
				return m, nil
			}
			break
		}
	}
	return Message{}, notFound("this list has no message %.60q, or has it no longer", in.Ref)
}

// messagesOf converts a sequence.
func messagesOf[T any](items iter.Seq2[T, error], convert func(T) Message) iter.Seq2[Message, error] {
	return func(yield func(Message, error) bool) {
		for item, err := range items {
			var m Message
			if err == nil {
				m = convert(item)
			}
			if !yield(m, err) {
				return
			}
		}
	}
}

func refuse(format string, args ...any) iter.Seq2[Message, error] {
	return func(yield func(Message, error) bool) { yield(Message{}, invalid(format, args...)) }
}

// listed is MessageOf for a list in log order.
func listed(r mq.Record) Message {
	m := MessageOf(r)
	m.Ref = ref{offset: r.CommitLogOffset}.String()
	return m
}

// start returns where a list in log order starts, or goes on.
func (in Listing) start(after *ref) mq.Position {
	switch {
	case after != nil && in.Order == Newest:
		return justAfter(after.offset - 1)
	case after != nil:
		return justAfter(after.offset)
	case in.Order == Newest:
		return in.From.Or(mq.Latest)
	}
	return in.From.Or(mq.Earliest)
}

func topicMessages(ctx context.Context, b *mq.Broker, in Listing, after *ref) iter.Seq2[Message, error] {
	switch {
	case in.Order != "" && in.Order != Oldest && in.Order != Newest:
		return refuse("order is oldest or newest, not %.30q", in.Order)
	case in.isForGroups():
		return refuse("error, pattern and state are for a group's pending messages and dead letters")
	case in.Key != "" && in.Order == Newest:
		return refuse("the messages with a key are listed oldest first")
	case in.Key != "":
		return messagesOf(b.LookupFrom(ctx, in.Name, in.Key, in.start(after)), listed)
	case in.Order == Newest:
		return messagesOf(b.MessagesBefore(ctx, in.Name, in.start(after)), listed)
	}
	return messagesOf(b.Messages(ctx, in.Name, in.start(after)), listed)
}
