package api

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/timetext"
)

func pendingMessages(ctx context.Context, b *mq.Broker, in Listing, after *ref) iter.Seq2[Message, error] {
	if in.Order != "" || in.From != (timetext.Position{}) {
		return refuse("pending messages are listed oldest first, with no order or from")
	}
	offset := int64(-1)
	if after != nil {
		offset = after.offset
	}
	return messagesOf(in.Filter().pending(pendingAfter(ctx, b, in.Name, offset), in.State), func(p mq.Pending) Message {
		m := listed(p.Record)
		m.State, m.Attempts, m.LastError, m.Due = string(p.State), p.Attempts, p.LastError, stampOrNone(p.Due)
		m.DeliveredAt = stampOrNone(p.DeliveredAt)
		return m
	})
}

// pendingAfter is [mq.Broker.PendingAfter], but knows a deleted group by its dead letters, as the list of groups does.
func pendingAfter(ctx context.Context, b *mq.Broker, group string, offset int64) iter.Seq2[mq.Pending, error] {
	return func(yield func(mq.Pending, error) bool) {
		for p, err := range b.PendingAfter(ctx, group, offset) {
			if errors.Is(err, mq.ErrNotFound) && hasDeadLetters(ctx, b, group) || !yield(p, err) {
				return
			}
		}
	}
}

func hasDeadLetters(ctx context.Context, b *mq.Broker, group string) bool {
	for _, err := range b.Messages(ctx, record.DeadPrefix+group, mq.Earliest) {
		return err == nil || errors.Is(err, mq.ErrCorrupt)
	}
	return false
}

// Retrying picks among the messages that await a retry: those that match, or those that a dry run has counted.
type Retrying struct {
	OneGroup
	Filter
	DryRun  bool       `json:"dryRun,omitempty"`
	Counted *offsetSet `json:"counted,omitempty"`
}

// Retried says how many waits were ended, or after a dry run how many would be, and which.
type Retried struct {
	Count   int        `json:"count"`
	Counted *offsetSet `json:"counted,omitempty"`
	// More says that over maxRetried messages match, of which the oldest were taken.
	More bool `json:"more,omitempty"`
}

// maxRetried bounds the memory of one request, and keeps its offsets within the default size of a request.
const maxRetried = 1_000_000

func (s *Service) retryAll(ctx context.Context, in Retrying) (result Retried, err error) {
	switch {
	case in.Counted == nil:
		result, err = s.countRetrying(ctx, in)
	case in.DryRun || in.Filter != Filter{}:
		err = invalid(`"counted" names the messages, and takes no other field`)
	default:
		result.Counted = in.Counted
	}
	if err != nil || in.DryRun {
		return result, err
	}
	n, err := s.about.RetryAt(ctx, in.Group, result.Counted.all())
	if err != nil && n > 0 {
		err = partly(n, fmt.Errorf("%w (%d of the messages were done)", err, n))
	}
	return Retried{Count: n, More: result.More}, err
}

func (s *Service) countRetrying(ctx context.Context, in Retrying) (Retried, error) {
	result := Retried{Counted: new(offsetSet)}
	var last int64
	for p, err := range in.pending(pendingAfter(ctx, s.b, in.Group, -1), mq.PendingRetrying) {
		if errors.Is(err, mq.ErrCorrupt) {
			continue
		} else if err != nil {
			return Retried{}, err
		} else if result.Count == maxRetried {
			result.More = true
			break
		}
		*result.Counted = binary.AppendUvarint(*result.Counted, uint64(p.CommitLogOffset-last))
		last = p.CommitLogOffset
		result.Count++
	}
	return result, nil
}

// offsetSet is log offsets in order, each as a varint of its distance from the one before: about
// two bytes. A last offset would not do, since an older message can begin to match at any time.
type offsetSet []byte

// MarshalText implements [encoding.TextMarshaler]. The text is never empty, so it cannot be taken for no set at all.
func (set offsetSet) MarshalText() ([]byte, error) {
	return base64.RawURLEncoding.AppendEncode([]byte("-"), set), nil
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (set *offsetSet) UnmarshalText(text []byte) (err error) {
	encoded, found := bytes.CutPrefix(text, []byte("-"))
	*set, err = base64.RawURLEncoding.AppendDecode(nil, encoded)
	if err != nil || !found {
		return invalid(`"counted" is %.30q, which no dry run has given`, text)
	}
	return nil
}

// all yields the offsets, up to any bytes that are not a varint.
func (set offsetSet) all() iter.Seq[int64] {
	return func(yield func(int64) bool) {
		var offset int64
		for rest := set; ; {
			distance, size := binary.Uvarint(rest)
			offset += int64(distance)
			if size <= 0 || offset < 0 || !yield(offset) {
				return
			}
			rest = rest[size:]
		}
	}
}

func (s *Service) pendingErrors(ctx context.Context, in ErrorsQuery) (Errors, error) {
	return countErrors(func(add func(string)) error {
		for p, err := range in.Filter().pending(pendingAfter(ctx, s.b, in.Group, -1), in.State) {
			if err == nil {
				add(p.LastError)
			} else if !errors.Is(err, mq.ErrCorrupt) {
				return err
			}
		}
		return nil
	})
}
