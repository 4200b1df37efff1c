package sending

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/mq/mq"
	"github.com/mq/mq/bridge/internal/cluster"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/remote"
)

// longestTimer is what a 5.x broker takes by default, less an hour for its clock.
const longestTimer = 71 * time.Hour

// away is the error of a try that stored nothing, and that may succeed later.
type away struct{ error }

func (a away) Error() string { return "bridge: the cluster is away: " + a.error.Error() }
func (a away) Unwrap() error { return a.error }

// These are the two ways in which a send is mq.ErrFailed.
var (
	errUnanswered = fmt.Errorf("%w: the broker may have stored the message", mq.ErrFailed)
	errUnsafe     = fmt.Errorf("%w: the broker has stored the message, but could not flush or replicate it", mq.ErrFailed)
)

// prepare gives a request's drafts their ids, and turns them into what a broker takes.
func (s *Sender) prepare(r *remote.Request) (*send, error) {
	one := &send{request: r, records: make([]mq.RawRecord, len(r.Drafts)), ended: make(chan struct{}), reported: make(chan struct{})}
	size := 0
	for i := range r.Drafts {
		d, raw := &r.Drafts[i], &one.records[i]
		if d.NewID {
			record.PutOffset(d.Indexed.ID, s.lastID.Add(1))
			d.Result.FirstID = string(d.Indexed.ID)
		}
		*raw = mq.RawRecord{
			Topic: d.Topic, QueueID: d.Record.QueueID(), Flag: d.Record.Flag(), SysFlag: d.Record.SysFlag(),
			BornTimestamp: d.Record.BornTime(), Body: d.Record.Body(), Properties: string(d.Record.Properties()),
		}
		if !utf8.ValidString(raw.Properties) {
			return nil, fmt.Errorf("%w: a tag, key or property is not UTF-8, which is all that RocketMQ's protocol carries", mq.ErrInvalid)
		}
		if len(r.Drafts) > 1 && raw.SysFlag&record.FlagCompressed != 0 { // A batch has no flags for its members.
			plain, err := raw.Decode()
			if err != nil {
				return nil, err
			}
			raw.Body, raw.SysFlag = plain.Body, 0
		}
		if !d.Due.IsZero() {
			delay(raw, d.Due)
		}
		size += sizeOf(raw)
	}
	return one, cluster.CheckSize(size)
}

// sizeOf returns the size of a message in a batch.
func sizeOf(r *mq.RawRecord) int {
	const overhead = 22
	return overhead + len(r.Body) + len(r.Properties)
}

// delay sets a broker's timer, and notes the true time beside it. The timer may fire a second early, or days
// for a long delay, and a 4.x broker ignores it, so consumers hold back whatever comes before its time.
func delay(r *mq.RawRecord, due remote.Due) {
	at, _ := due.Time()
	timer := min(at.UnixMilli(), time.Now().Add(longestTimer).UnixMilli())
	r.SetProperty(record.PropDueAt, strconv.FormatInt(at.UnixMilli(), 10))
	r.SetProperty(record.PropDeliverAt, strconv.FormatInt(timer, 10))
}

// transmit makes one request of some sends, and fills in their results.
func (s *Sender) transmit(q cluster.Queue, batch []*send) error {
	if s.life.Err() != nil {
		return away{errors.New("the wait for it has ended")}
	}
	ctx, cancel := context.WithTimeout(s.life, answerTimeout)
	defer cancel()
	stored, err := s.store(ctx, q, batch)
	switch {
	case err != nil:
		return classify(err)
	case stored[0].Unsafe:
		return fmt.Errorf("%w (broker %q)", errUnsafe, q.Broker)
	}
	for _, one := range batch {
		for i := range one.request.Drafts {
			d := &one.request.Drafts[i]
			d.Result.QueueID, d.Result.QueueOffset, d.Result.LogOffset = int32(q.ID), stored[0].QueueOffset, stored[0].LogOffset
			if d.Half {
				s.noteStored(d, cluster.Half{Stored: stored[0], Addr: q.Addr, Broker: q.Broker, Record: one.records[i]})
			}
			stored = stored[1:]
		}
	}
	return nil
}

// store sends through RocketMQ's Go client all that it can carry. It cannot flag zstd or LZ4.
// Nor does it serve for a half, since a broker may then ask that connection about it.
func (s *Sender) store(ctx context.Context, q cluster.Queue, batch []*send) ([]cluster.Stored, error) {
	first := batch[0].records[0]
	if codec := first.SysFlag & record.MaskCompression; batch[0].request.Drafts[0].Half || codec == record.FlagLZ4 || codec == record.FlagZstd {
		stored, err := s.client.Send(ctx, q, first)
		return []cluster.Stored{stored}, err
	}
	var messages []*primitive.Message
	for _, one := range batch {
		for _, r := range one.records {
			messages = append(messages, officialMessage(q, r))
		}
	}
	result, err := s.sendOfficially(ctx, messages)
	if err != nil {
		return nil, officialError(q, err)
	}
	ids := strings.Split(result.OffsetMsgID, ",")
	stored := make([]cluster.Stored, len(messages))
	for i := range stored {
		stored[i] = cluster.Stored{
			QueueOffset: result.QueueOffset + int64(i), LogOffset: cluster.LogOffsetIn(ids[min(i, len(ids)-1)]),
			Unsafe: result.Status != primitive.SendOK,
		}
	}
	return stored, nil
}

// sendOfficially returns soon after ctx ends. The Go client takes no notice of that while it
// asks for a route, nor for the two minutes that it tries to write to a broker that does not read.
func (s *Sender) sendOfficially(ctx context.Context, messages []*primitive.Message) (*primitive.SendResult, error) {
	var result *primitive.SendResult
	ended := make(chan error, 1)
	go func() {
		var err error
		result, err = s.official.SendSync(ctx, messages...)
		ended <- err
	}()
	select {
	case err := <-ended:
		return result, err
	case <-ctx.Done():
	}
	select {
	case err := <-ended:
		return result, err
	case <-time.After(retryPause): // The client's own error may say that it could not connect, and so has sent nothing.
		return nil, errors.New("it has not answered in time")
	}
}

func officialMessage(q cluster.Queue, r mq.RawRecord) *primitive.Message {
	r.Body = bytes.Clone(r.Body) // The client may still read it after the send has ended and its memory is reused.
	m := primitive.NewMessage(q.Topic, r.Body)
	m.Flag, m.Queue = r.Flag, &primitive.MessageQueue{Topic: q.Topic, BrokerName: q.Broker, QueueId: q.ID}
	m.Compress, m.CompressedBody = r.SysFlag&record.FlagCompressed != 0, r.Body
	for name, value := range record.Pairs(r.Properties) {
		m.WithProperty(name, value)
	}
	return m
}

// officialError gives types to the errors that the Go client has only as text.
func officialError(q cluster.Queue, err error) error {
	refusal := &cluster.Refusal{Addr: q.Addr}
	if _, scanErr := fmt.Sscanf(err.Error(), "CODE: %d,", &refusal.Code); scanErr == nil {
		_, refusal.Remark, _ = strings.Cut(err.Error(), "DESC: ")
		return refusal
	} else if strings.HasSuffix(err.Error(), "route info not found") {
		return away{err}
	}
	return err
}

// classify says what the error of a request means for its messages.
func classify(err error) error {
	var refusal *cluster.Refusal
	var network *net.OpError
	switch refused := errors.As(err, &refusal); {
	case errors.As(err, new(away)):
		return err
	case refused && refusal.IsPassing(), errors.As(err, &network) && network.Op == "dial":
		return away{err}
	case refused && refusal.BlamesMessage():
		return fmt.Errorf("%w: %w", mq.ErrInvalid, err)
	case refused:
		return fmt.Errorf("bridge: %w", err)
	}
	return fmt.Errorf("%w: %w", errUnanswered, err)
}
