package remote

import (
	"context"
	"time"

	"github.com/mq/mq/internal/engine"
	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/ticks"
)

// Host is the other side of the door: what a server needs of a Broker to be the Store of a Conn elsewhere.
type Host struct {
	Rules
	Notices Notices
	engine  *engine.Engine
}

// Rules are what package mq supplies to a Host. They apply again what a client has checked, since that may be anything.
type Rules struct {
	// Life ends when the Broker closes, and before its members do.
	Life           context.Context
	MaxMessageSize int
	// CheckDraft applies the limits of a Producer and of the Broker, and its Intercept.
	CheckDraft func(*Draft) error
	// Join validates options and their filter, and adds a member.
	Join func(opts MemberOptions, tags []string, where string) (Leaser, error)
}

// NewDoor returns the Door for a Broker to embed.
func NewDoor[Conn any, C Connector[Conn]](e *engine.Engine, rules Rules) Door[Conn, C] {
	return Door[Conn, C]{&Host{Rules: rules, engine: e}}
}

func (d Door[Conn, C]) hosted() *Host { return d.host }

// HostOf returns the Host of a *mq.Broker.
func HostOf(broker interface{ hosted() *Host }) *Host { return broker.hosted() }

// AppendOnce is Once.Append.
func (h *Host) AppendOnce(ctx context.Context, o *Once) ([]byte, error) {
	return o.Append(ctx, h.engine)
}

// AbortOnce is that of the engine.
func (h *Host) AbortOnce(ctx context.Context, sender Digest, topic, name string) error {
	defer h.Notices.Wait()
	return engine.AbortOnce(ctx, h.engine, sender, topic, name)
}

// Now returns the time on the store's wall clock.
func (h *Host) Now() time.Time { return h.engine.Now() }

// DueAfter returns the end of a delay that starts now.
func (h *Host) DueAfter(d time.Duration) Due { return h.engine.DueAfter(d) }

// End returns a log offset that comes after all the messages of some topics, and before any that is yet to be sent.
func (h *Host) End(names []string) (end int64) {
	for _, name := range names {
		_ = h.engine.Log().ReadTopic(name, 0, func(_ *topics.Topic, v *topics.View) { // One that is missing has none.
			end = max(end, v.OffsetOf(Position{Latest: true}))
		})
	}
	return end
}

// Follow returns a function that tells how far a broadcast of Join's has got, as delivery.Place does.
func (*Host) Follow(broadcast Leaser) func() int64 {
	return delivery.NewPlace(engine.MemberOf(broadcast)).Offset
}

// OnPause is that of delivery.Member, for a Leaser of Join's.
func (*Host) OnPause(l Leaser, tell func()) { engine.MemberOf(l).OnPause(tell) }

// Flush returns once every answer so far is on disk.
func (h *Host) Flush() error { return h.engine.AwaitAccepted() }

// Ticks returns what is stored of a periodic message.
func (h *Host) Ticks(name string) (ticks.History, error) {
	t := h.engine.Tickers().Open(name)
	defer t.Close()
	return t.History()
}

// CheckTick refuses a change, which may be nil, that no call of SendEvery would make.
func (*Host) CheckTick(c *TickChange) error {
	const maxName = 2 * record.MaxTopic // with a namespace
	if c != nil && (c.Name == "" || len(c.Name) > maxName || len(c.Next) > ticks.MaxRuns) {
		return errs.New(errs.Invalid, "%.40q is not a periodic message", c.Name)
	}
	return nil
}
