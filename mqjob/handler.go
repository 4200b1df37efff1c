package mqjob

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/mq/mq"
)

// Route is the handler of one kind, for [NewHandler].
type Route struct {
	kind    string
	handler mq.Handler
}

// Handle returns the Route that runs do on the kind's jobs. Its error is that of any [mq.Handler].
// A job whose arguments cannot be read, or whose result cannot be encoded within [mq.MaxSaved], becomes a dead letter.
//
// The result takes the place of what do has given to [mq.Delivery.Save], and a job that has
// its result does not run again. Where nothing can be saved, as on a cluster, the result is dropped.
// So is one that a full store has no room for, since only acks make room; that is logged.
func (k Kind[A, R]) Handle(do func(ctx context.Context, d *mq.Delivery, args A) (R, error)) Route {
	if do == nil {
		return Route{kind: k.Name}
	}
	return Route{k.Name, func(ctx context.Context, d *mq.Delivery) error {
		if _, done := k.resultIn(d.Saved); done { // The program stopped between the result and the ack.
			return nil
		}
		args, err := k.Args(d.Message)
		if err != nil {
			return mq.Permanent(err)
		}
		result, err := do(ctx, d, args)
		if err != nil {
			return err
		}
		err = k.save(result, func(value []byte) error { return d.Save(context.WithoutCancel(ctx), value) })
		if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, mq.ErrInvalid) { // on a cluster, or with Broadcast
			return nil
		} else if errors.Is(err, mq.ErrFull) {
			return errNoRoom
		}
		return err
	}}
}

// errNoRoom tells the router that a job is done, and that its result is lost.
var errNoRoom = errors.New("no room for the result")

// AckTx ends a job with its result as part of an Update. What its handler then returns is ignored.
func (k Kind[A, R]) AckTx(tx *mq.Tx, d *mq.Delivery, result R) error {
	if err := k.save(result, func(value []byte) error { return d.SaveTx(tx, value) }); err != nil {
		return err
	}
	return d.AckTx(tx)
}

// resultPrefix begins a saved result, which is a JSON object. It tells that from progress, and from another kind's.
func (k Kind[A, R]) resultPrefix() []byte { return []byte(`{"mqjob.result.` + k.Name + `":`) }

// save encodes a result for put, unless the kind has none.
func (k Kind[A, R]) save(result R, put func([]byte) error) error {
	if k.hasNoResult() {
		return nil
	}
	encoded, err := json.Marshal(result)
	if err != nil {
		return mq.Permanent(fmt.Errorf("the job has run, but its result cannot be encoded: %w", err))
	}
	err = put(fmt.Appendf(k.resultPrefix(), "%s}", encoded))
	if errors.Is(err, mq.ErrTooLarge) {
		return mq.Permanent(fmt.Errorf("the job has run, but its result cannot be saved: %w", err))
	}
	return err
}

// resultIn returns the JSON of the result, if a saved value is one.
func (k Kind[A, R]) resultIn(saved []byte) ([]byte, bool) {
	rest, found := bytes.CutPrefix(saved, k.resultPrefix())
	return bytes.TrimSuffix(rest, []byte("}")), found
}

// ErrUnknownKind is what a [mq.DeliveryHook] gets for a job that no Route is for.
var ErrUnknownKind = errors.New("mqjob: unknown kind")

// unknownPause is how long a job of an unknown kind waits, and how often a kind is logged.
const unknownPause = time.Minute

// NewHandler returns one Handler for several kinds. It gives ErrInvalid if two have one Name.
//
// A job of any other kind, as after a rollback, is neither acked nor dead-lettered. It snoozes for a minute
// at a time until a build that knows it runs. Its LastError in [mq.Broker.Status] and [mq.Broker.Pending]
// says why, and so does the logger, which may be nil for slog.Default().
func NewHandler(logger *slog.Logger, routes ...Route) (mq.Handler, error) {
	r := &router{logger: cmp.Or(logger, slog.Default()), handlers: map[string]mq.Handler{}}
	for _, route := range routes {
		switch err := validateName(route.kind); {
		case err != nil:
			return nil, err
		case route.handler == nil:
			return nil, fmt.Errorf("%w: the handler of the kind %q is nil", mq.ErrInvalid, route.kind)
		case r.handlers[route.kind] != nil:
			return nil, fmt.Errorf("%w: the kind %q has two handlers", mq.ErrInvalid, route.kind)
		}
		r.handlers[route.kind] = route.handler
	}
	return r.handle, nil
}

type router struct {
	logger   *slog.Logger
	handlers map[string]mq.Handler

	mu          sync.Mutex
	logged      map[string]bool // the kinds that have been logged since loggedSince
	loggedSince time.Time
}

func (r *router) handle(ctx context.Context, d *mq.Delivery) error {
	handler := r.handlers[d.Tag]
	if handler == nil {
		r.warn(ctx, d, "mqjob: jobs of an unknown kind are waiting")
		return fmt.Errorf("%w %.100q, %w", ErrUnknownKind, d.Tag, mq.Snooze(unknownPause))
	}
	if err := handler(ctx, d); err != errNoRoom { //nolint:errorlint // It is that very error.
		return err
	}
	r.warn(ctx, d, "mqjob: jobs are acked without their results, for which the store has no room")
	return nil
}

func (r *router) warn(ctx context.Context, d *mq.Delivery, message string) {
	if r.takeTurnToLog(d.Tag) {
		r.logger.WarnContext(ctx, message, "kind", d.Tag, "topic", d.Topic, "id", d.ID)
	}
}

func (r *router) takeTurnToLog(kind string) bool {
	const maxKinds = 100
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.loggedSince) >= unknownPause {
		r.logged, r.loggedSince = map[string]bool{}, time.Now()
	}
	if r.logged[kind] || len(r.logged) >= maxKinds {
		return false
	}
	r.logged[kind] = true
	return true
}
