package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/api"
	"github.com/mq/mq/internal/attach"
	"github.com/mq/mq/internal/timetext"
	"github.com/mq/mq/mqhttp"
	"github.com/spf13/cobra"
)

// A commit takes the lines that come in this time, up to this size.
const batchTime, batchBytes = 50 * time.Millisecond, 4 << 20

type sender struct {
	*app
	base       mq.Message
	opts       mq.Options
	file       string
	whole      bool
	properties []string
	queue      int32
	inputSize  int64 // This is 0 if it is not known.

	to       store
	producer *mq.Producer
	verbatim bool // The input is JSON lines, which may be all that "peek --json" prints.
	result   struct {
		Sent       int64  `json:"sent"`
		Duplicates int64  `json:"duplicates"`
		Replaced   int64  `json:"replaced,omitzero"`
		ID         string `json:"id,omitempty"` // It is set if there was one message.
	}
}

func sendCommand(a *app) *cobra.Command {
	s := &sender{app: a}
	cmd := &cobra.Command{
		Use:   "send FILE TOPIC [BODY]",
		Short: "Send an argument, a file or standard input",
		Long: `Send BODY, or else each line of --file or of standard input, creating the store
and the topic if need be. Lines are UTF-8, and end in LF, CRLF or CR. Byte-order
marks and blank lines are passed over.

With --json, each line is an object such as "peek --json" prints, with "body" or
"bodyBase64", and any of "tag", "keys", "properties", "flag", "orderKey",
"dedupKey", "uniqueKey", "replace", "delay", "deliverAt", "expireAt" and "queue".
A message from "scheduled list" or "pending list" keeps the time when it is due.
Flags give the values that a line leaves out; --key and --property add to its own.
The other fields that mqctl prints are ignored, and any further one is an error.
A broker's records of delays and transactions need 'mqctl import'.

A bad line stops the command. All lines before it are sent, and none after.`,
		Example: `  mqctl send orders.db orders 'order 1' --tag new --key A-1 --delay 30s
  mqctl send orders.db orders --file orders.txt
  mqctl send orders.db images --file logo.png --whole
  mqctl peek old.db orders --json | mqctl send new.db orders --json`,
		PreRunE: s.checkFlags,
		RunE:    work(s.run),
	}
	flags := cmd.Flags()
	flags.StringVarP(&s.file, "file", "f", "", "read this file instead of standard input")
	flags.BoolVar(&s.whole, "whole", false, "send all of the input, byte for byte, as one message")
	flags.StringVarP(&s.base.Tag, "tag", "t", "", "the tag, for filters")
	flags.StringArrayVarP(&s.base.Keys, "key", "k", nil, "a key, for lookup; may be repeated")
	flags.StringArrayVarP(&s.properties, "property", "p", nil, "a property as `NAME=VALUE`; may be repeated")
	flags.StringVar(&s.base.OrderKey, "order-key", "", "messages with the same one stay in order")
	flags.StringVar(&s.base.DedupKey, "dedup-key", "", "store BODY or the whole input only if this key is new")
	flags.StringVar(&s.base.UniqueKey, "unique-key", "", "store BODY or the whole input only if no message with this key is still waiting")
	flags.BoolVar(&s.base.Replace, "replace", false, "take the place of the message that is waiting under the unique key")
	durationFlag(cmd, &s.opts.DedupWindow, "dedup-window", "", "forget the store's dedup keys that are older (default none)")
	durationFlag(cmd, &s.base.Delay, "delay", "", "hold messages back this long")
	parsedFlag(cmd, &s.base.DeliverAt, timetext.ParseTime, "at", "time", "", "hold messages back until then")
	parsedFlag(cmd, &s.base.ExpireAt, parseWhen, "expire", "when", "", "do not deliver from this time on, or after this long")
	flags.Int32Var(&s.queue, "queue", 0, "the queue, from 0 (default any)")
	parsedFlag(cmd, &s.opts.MaxMessageSize, parseMessageSize, "max-size", "size", "4MiB", "the largest body")
	cmd.MarkFlagsMutuallyExclusive("delay", "at")
	return cmd
}

func (s *sender) checkFlags(cmd *cobra.Command, args []string) error {
	hasBody := len(args) > 2
	if hasBody && (s.file != "" || s.whole) {
		return errors.New("BODY goes with neither --file nor --whole")
	} else if s.base.DedupKey != "" && !hasBody && !s.whole {
		return errors.New(`--dedup-key would store one line only; with --json, give each its own "dedupKey"`)
	} else if s.base.UniqueKey != "" && !hasBody && !s.whole {
		return errors.New(`--unique-key would store one line only; with --json, give each its own "uniqueKey"`)
	} else if s.base.Replace && s.base.UniqueKey == "" && (!s.json || hasBody || s.whole) {
		return errors.New("--replace needs --unique-key")
	}
	s.base.Topic, s.base.Properties = args[1], map[string]string{}
	if cmd.Flags().Changed("queue") {
		s.base.Queue = &s.queue
	}
	for _, property := range s.properties {
		name, value, ok := strings.Cut(property, "=")
		if !ok {
			return fmt.Errorf("--property %q is not NAME=VALUE", property)
		} else if _, repeated := s.base.Properties[name]; repeated {
			return fmt.Errorf("--property %q is given twice", name)
		}
		s.base.Properties[name] = value
	}
	return nil
}

func (s *sender) run(args []string) error {
	var in io.Reader = s.in
	if s.file != "" && s.file != "-" {
		f, err := os.Open(s.file)
		if err != nil {
			return err
		}
		defer f.Close()
		in = f
		if info, err := f.Stat(); err == nil {
			s.inputSize = info.Size()
		}
	} else if len(args) == 2 && s.in.terminal() {
		s.say("reading from the terminal; end with Ctrl-D")
		s.bar = bar{}
	}
	var input iter.Seq[line]
	switch limit := s.opts.MaxMessageSize; {
	case len(args) > 2:
		input = slices.Values([]line{{text: []byte(args[2])}})
	case s.whole:
		input = whole(in, limit)
	case s.json:
		s.verbatim = true
		const longestEscape, otherFields = len(`\u0000`), 256 << 10
		input = lines(in, limit*longestEscape+otherFields)
	default:
		input = lines(in, limit)
	}
	err := s.use(args[0], access{opts: s.opts, create: true}, func(to store) error {
		return s.connect(to, func(c conn) (err error) {
			s.to = to
			s.producer, err = c.NewProducer(mq.ProducerOptions{})
			if err != nil {
				return err
			}
			return s.sendAll(input)
		})
	})
	if err != nil {
		return err
	}
	switch r := s.result; {
	case r.ID != "" && r.Replaced == 1:
		return report(s.app, r, "sent %s, in place of the message that was waiting", r.ID)
	case r.ID != "" && r.Sent == 1:
		return report(s.app, r, "sent %s", r.ID)
	case r.ID != "":
		return report(s.app, r, "not sent: a duplicate of %s", r.ID)
	case r.Duplicates > 0:
		return report(s.app, r, "sent %s, and passed over %s", count(r.Sent, "message"), count(r.Duplicates, "duplicate"))
	default:
		return report(s.app, r, "sent %s", count(r.Sent, "message"))
	}
}

func (s *sender) tally(result api.SendResult) {
	s.result.ID = ""
	if s.result.Sent+s.result.Duplicates == 0 {
		s.result.ID = result.ID
	}
	if result.Replaced != "" {
		s.result.Replaced++
	}
	if result.Duplicate {
		s.result.Duplicates++
	} else {
		s.result.Sent++
	}
}

// sendAll commits one batch after another, so that whatever stops it, the lines
// sent are exactly those before some line.
func (s *sender) sendAll(input iter.Seq[line]) error {
	ctx, stop := context.WithCancel(s.ctx)
	defer stop()
	incoming := make(chan line) // A read cannot be interrupted, but a receive can.
	go func() {
		for l := range input {
			select {
			case incoming <- l:
			case <-ctx.Done():
				return
			}
		}
		close(incoming)
	}()
	var last line
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case l, more := <-incoming:
			if !more {
				return nil
			}
			last = s.sendBatch(l, incoming)
			if last.err != nil {
				return s.stoppedAt(last.number, last.err)
			}
			s.Progress(last.end, s.inputSize)
		}
	}
	return s.stoppedAt(last.number+1, ctx.Err())
}

func (s *sender) stoppedAt(number int64, cause error) error {
	if number == 0 {
		return cause
	}
	return fmt.Errorf("line %d: %w (sent %s before it)", number, cause, count(s.result.Sent, "message"))
}

// sendBatch sends l and the lines that follow it soon. It returns the last of
// them, or the first that was not sent, with the cause.
func (s *sender) sendBatch(l line, incoming <-chan line) line {
	const perMessage, perLabel = 256, 128 // A message, and each of its keys and properties, takes about this much besides the line.
	var messages []mq.Message
	var numbers []int64
	for size, due, more := 0, time.After(batchTime), true; more; {
		var m mq.Message
		m, l.err = s.messageOf(l)
		if l.err != nil {
			break
		}
		messages, numbers = append(messages, m), append(numbers, l.number)
		size += len(l.text) + perMessage + perLabel*(len(m.Keys)+len(m.Properties))
		if size >= batchBytes || s.to.Remote != nil && len(messages) == api.MaxItems {
			break
		}
		l, more = nextLine(l, incoming, due)
	}
	if sent, err := s.send(messages); err != nil {
		return line{number: numbers[sent], err: err}
	}
	return l
}

// nextLine returns last and false if no line comes in time.
func nextLine(last line, incoming <-chan line, due <-chan time.Time) (line, bool) {
	select {
	case next, more := <-incoming:
		if more {
			return next, true
		}
	case <-due:
	}
	return last, false
}

func (s *sender) messageOf(l line) (m mq.Message, err error) {
	if l.err != nil {
		return m, l.err
	} else if !s.verbatim {
		m = s.base
		m.Body = l.text
	} else {
		m, err = api.ParseMessage(l.text, s.base)
	}
	switch limit := s.opts.MaxMessageSize; {
	case errors.Is(err, api.ErrUnknownField):
		err = fmt.Errorf("%w; to send each line as a body, leave out --json", err)
	case errors.Is(err, api.ErrMoreFollows):
		err = fmt.Errorf("%w; put one on each line", err)
	case errors.Is(err, api.ErrNotAnObject):
		err = fmt.Errorf("%w; 'jq -c' puts objects on a line each, and 'jq -c .[]' those of an array", err)
	case err == nil && len(m.Body) > limit:
		err = fmt.Errorf("its body of %d bytes is longer than the limit of %d bytes; see --max-size", len(m.Body), limit)
	}
	return m, err
}

// send stores messages up to the first that is refused even alone, and returns
// how many those are. A request is all or none, so one that is refused is split.
func (s *sender) send(messages []mq.Message) (sent int, _ error) {
	for size := len(messages); sent < len(messages); {
		err := s.commit(messages[sent : sent+size])
		var refusal *api.Error
		switch {
		case err == nil:
			sent += size
			size = len(messages) - sent
		case errors.Is(err, mq.ErrFailed), errors.Is(err, api.ErrNoAnswer) && !errors.Is(err, api.ErrNotSent):
			return sent, fmt.Errorf("%w; %s from here on may have been stored", err, count(size, "message"))
		case size == 1, errors.Is(err, mq.ErrFull), errors.Is(err, mqhttp.ErrUnreachable), errors.Is(err, api.ErrNotSent):
			return sent, err
		case errors.As(err, &refusal) && refusal.Index != nil:
			size = min(max(*refusal.Index, 1), size-1)
		default:
			size /= 2
		}
	}
	return sent, nil
}

// commit stores messages, all or none, and tallies them.
func (s *sender) commit(messages []mq.Message) error {
	ctx := context.WithoutCancel(s.ctx)
	results, err := attach.SendMixed[mq.Message, mq.SendResult](ctx, s.producer, messages)
	for _, r := range results {
		s.tally(api.SendResult{ID: r.ID, Duplicate: r.Duplicate, Replaced: r.Replaced})
	}
	isRefused := errors.Is(err, mq.ErrInvalid) || errors.Is(err, mq.ErrTooLarge)
	if !s.verbatim || !isRefused || errors.Is(err, mq.ErrFailed) {
		return err
	}
	// A store can hold what no Producer sends, such as an empty body, and the API can store that again.
	answer, err := api.Send.Call(ctx, s.to.Target, api.Sending{Topic: s.base.Topic, Messages: messages, Verbatim: true})
	if err != nil {
		return err
	}
	for _, result := range answer.Results {
		s.tally(result)
	}
	return nil
}
