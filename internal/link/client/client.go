// Package client is the end of package link's protocol that has no store. It implements remote.Store.
package client

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/gob"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/api"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/guard"
	"github.com/mq/mq/internal/link"
	"github.com/mq/mq/internal/remote"
)

// Client is a store that another process serves.
type Client struct {
	*sender
	*caller
	handlers remote.Handlers
	close    func() error

	mu       sync.Mutex // Its holder takes no other lock.
	members  map[*member]struct{}
	draining bool
}

// Dial greets a server, once. retryFor is how long later calls are repeated while the server cannot be reached.
func Dial(ctx context.Context, to *api.Client, retryFor time.Duration, logger *slog.Logger) (*Client, error) {
	c := &caller{to: to, retryFor: retryFor, guard: guard.New(logger)}
	c.life, c.giveUp = context.WithCancel(context.Background())
	greeting, _, err := call[link.Greeting](ctx, c, link.Hello, link.None{}, nil, longestSilence)
	if errors.Is(err, errs.NotFound) || err == nil && greeting.Version != link.Version {
		err = fmt.Errorf("%s runs a release of mq that this one cannot talk to: %w", to.Name, errors.ErrUnsupported)
	} else if isTransient(err) && ctx.Err() == nil {
		err = fmt.Errorf("%w: %w", remote.ErrUnreachable, err)
	} else if err != nil && ctx.Err() != nil {
		err = ctx.Err()
	}
	if err != nil {
		c.stop()
		return nil, err
	}
	c.Greeting = greeting
	client := &Client{sender: newSender(c), caller: c, members: map[*member]struct{}{}}
	client.close = sync.OnceValue(client.closeAll)
	return client, nil
}

// Join implements remote.Store.
func (c *Client) Join(opts remote.MemberOptions) (remote.Leaser, error) {
	m := newMember(c, opts)
	c.mu.Lock()
	draining := c.draining
	if !draining {
		c.members[m] = struct{}{}
	}
	c.mu.Unlock()
	if draining {
		return nil, errs.Closed
	} else if err := m.start(); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func (c *Client) forget(m *member) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.members, m)
}

// stopJoining returns all the members that there will be.
func (c *Client) stopJoining() []*member {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.draining = true
	return slices.Collect(maps.Keys(c.members))
}

// Drain implements remote.Store. Once ctx has ended, Close has only a moment left to reach the server.
func (c *Client) Drain(ctx context.Context) error {
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, c.giveUp) })
	context.AfterFunc(c.life, func() { stop() })
	for _, m := range c.stopJoining() {
		m.drain()
	}
	return c.handlers.Wait(ctx)
}

// Close implements remote.Store. It gives errs.Failed if the server may not have had some answers.
func (c *Client) Close() error { return c.close() }

func (c *Client) closeAll() error {
	defer c.stop()
	members := c.stopJoining()
	failures := make([]error, len(members))
	var closing sync.WaitGroup
	for i, m := range members {
		closing.Go(func() { failures[i] = m.leave() })
	}
	c.refuseMore()
	closing.Wait()
	return errors.Join(c.AwaitAccepted(), errors.Join(failures...))
}

// Status is mq.Broker.Status.
func (c *Client) Status(ctx context.Context, group, topic, name string) (status mq.Status, err error) {
	found, err := retry[link.Found](ctx, c.caller, link.Status, link.Lookup{Group: group, Topic: topic, Name: []byte(name)})
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(found.Status)).Decode(&status)
	}
	return status, err
}

// Wait is mq.Broker.Wait. It outlasts any absence of the server.
func (c *Client) Wait(ctx context.Context, group, topic, name string) (status mq.Status, err error) {
	// A unique key may pass to another message between two polls, and an ID does not.
	for status.ID == "" {
		status, err = c.Status(ctx, group, topic, name)
		if err != nil && !errors.Is(err, remote.ErrUnreachable) {
			return mq.Status{}, err
		}
	}
	for lookup := (link.Lookup{Group: group, Topic: topic, Name: []byte(status.ID), Wait: true}); ; {
		found, err := retry[link.Found](ctx, c.caller, link.Status, lookup)
		if err != nil && !errors.Is(err, remote.ErrUnreachable) {
			return mq.Status{}, err
		} else if len(found.Status) > 0 {
			var ended mq.Status
			err = gob.NewDecoder(bytes.NewReader(found.Status)).Decode(&ended)
			return ended, err
		}
	}
}

// Abort is mq.Broker.Abort.
func (c *Client) Abort(ctx context.Context, topic, name string) error {
	_, err := retry[link.None](ctx, c.caller, link.Abort, link.Lookup{Topic: topic, Name: []byte(name), Sender: remote.DigestOf(rand.Text())})
	return err
}
