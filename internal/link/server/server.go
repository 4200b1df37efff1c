// Package server is the end of package link's protocol that has the store. It trusts nothing in a request.
package server

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"sync"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/link"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/remote"
	"github.com/mq/mq/internal/ticks"
)

// Server serves one broker. Between requests it runs nothing but a timer for each session.
type Server struct {
	broker *mq.Broker
	host   *remote.Host

	mu       sync.Mutex // Its holder takes no other lock.
	sessions map[string]*session
}

// New returns a Server of a broker.
func New(b *mq.Broker) *Server {
	return &Server{broker: b, host: remote.HostOf(b), sessions: map[string]*session{}}
}

// Call is a request, and the limits of the HTTP server that it has come through.
type Call struct {
	Verb            link.Verb
	Frame           []byte
	MaxRequestBytes int64
	// MaxWait is how long the reply may wait for something to happen.
	MaxWait time.Duration
}

// Serve returns the frame that answers a call. An error means that there is no such verb, or no such frame.
func (s *Server) Serve(ctx context.Context, c Call) ([]byte, error) {
	switch c.Verb {
	case link.Hello:
		return reply(link.Greeting{Version: link.Version, MaxMessageSize: s.host.MaxMessageSize, MaxRequestBytes: c.MaxRequestBytes}, nil, nil)
	case link.Status:
		return serve(c, func(in link.Lookup, _ []record.Record) (link.Found, error) { return s.status(ctx, in, c.MaxWait) })
	case link.Ticks:
		return serve(c, func(in link.Lookup, _ []record.Record) (ticks.History, error) { return s.host.Ticks(string(in.Name)) })
	case link.Abort:
		return serve(c, func(in link.Lookup, _ []record.Record) (link.None, error) {
			return link.None{}, s.host.AbortOnce(context.WithoutCancel(ctx), in.Sender, in.Topic, string(in.Name))
		})
	case link.Send:
		return serve(c, func(in link.Batch, records []record.Record) ([]byte, error) { return s.send(ctx, in, records) })
	case link.Join:
		return serve(c, func(in link.Joining, _ []record.Record) (link.Joined, error) { return s.join(in) })
	case link.Talk:
		return s.talk(ctx, c)
	}
	return nil, errs.New(errs.NotFound, "there is no call %.40q", c.Verb)
}

func serve[In, Out any](c Call, work func(In, []record.Record) (Out, error)) ([]byte, error) {
	var in In
	records, err := link.Decode(c.Frame, &in)
	if err != nil {
		return nil, err
	}
	out, err := work(in, records)
	return reply(out, nil, err)
}

func reply[Out any](out Out, records []record.Record, err error) ([]byte, error) {
	return link.Encode(link.Reply[Out]{Value: out, Err: link.ErrorOf(err)}, records)
}

func (s *Server) status(ctx context.Context, in link.Lookup, maxWait time.Duration) (link.Found, error) {
	find := s.broker.Status
	if in.Wait {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, maxWait)
		defer cancel()
		find = s.broker.Wait
	}
	status, err := find(ctx, in.Group, in.Topic, string(in.Name))
	if in.Wait && errors.Is(err, context.DeadlineExceeded) {
		return link.Found{}, nil
	} else if err != nil {
		return link.Found{}, err
	}
	var encoded bytes.Buffer
	err = gob.NewEncoder(&encoded).Encode(status)
	return link.Found{Status: encoded.Bytes()}, err
}

const (
	maxSessions    = 10_000
	maxSessionName = 64
)

func (s *Server) join(in link.Joining) (link.Joined, error) {
	if len(in.Session) > maxSessionName {
		return link.Joined{}, link.ErrMalformed
	}
	s.mu.Lock()
	joining, known := s.sessions[in.Session]
	if !known && len(s.sessions) < maxSessions {
		joining = newSession(s.host, in, func() { s.forget(in.Session) })
		s.sessions[in.Session] = joining
	}
	s.mu.Unlock()
	if joining == nil {
		return link.Joined{}, errs.New(errs.Full, "the server has %d consumers in other processes, which is the limit", maxSessions)
	}
	return joining.join()
}

func (s *Server) forget(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sessions, name)
}

func (s *Server) talk(ctx context.Context, c Call) ([]byte, error) {
	var in link.Exchange
	if _, err := link.Decode(c.Frame, &in); err != nil {
		return nil, err
	}
	s.mu.Lock()
	talking := s.sessions[in.Session]
	s.mu.Unlock()
	if talking == nil {
		return reply(link.News{}, nil, link.ErrNoSession)
	}
	news, err := talking.exchange(ctx, in, c.MaxWait)
	var records []record.Record
	for _, event := range news.Events {
		if event.Taken != nil {
			for _, d := range event.Taken.Deliveries {
				records = append(records, d.Record)
			}
		}
	}
	return reply(news, records, err)
}
