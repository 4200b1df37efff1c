package bridge

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/mq/mq"
	"github.com/mq/mq/bridge/internal/outage"
	"github.com/mq/mq/internal/record"
)

// Options say what to carry, and where. NameServers, Group and at least one
// topic are required.
type Options struct {
	// NameServers are the cluster's name servers, each as "ip:port". No others
	// are ever tried. While none answers, the bridge waits.
	NameServers []string

	// Group is the bridge's group in the cluster, of up to 113 characters.
	// Machines with different Groups each get every mirrored message; those with
	// the same one divide them, and a message that one of them forwards from a topic
	// that it also mirrors counts as that one's. In the store, forwarding is the work
	// of the group "bridge-" + Group.
	Group string

	// Forward lists local topics to send to the cluster. The default is none. A
	// message that the cluster can never take becomes a dead letter.
	Forward []string

	// Mirror lists cluster topics to bring into the store. The default is none.
	// While the store is full, messages wait in the cluster, and the bridge holds
	// at most 16 MiB of them. A topic may be in both lists: nothing returns to
	// where it came from. A message with more properties than the store holds
	// becomes two dead letters of the group that forwards.
	Mirror []string

	// AccessKey and SecretKey sign requests, for a cluster that demands it. Give
	// both or neither. By default requests are not signed.
	AccessKey, SecretKey string

	// Logger is told of outages, dead letters, and messages that the cluster has
	// deleted unread or stored without a safe copy. The default is slog.Default().
	Logger *slog.Logger
}

const (
	localPrefix = "bridge-"    // This starts the name of the group that forwards.
	statePrefix = "mq/bridge/" // This starts the keys kept in the store.

	maxGroup = record.MaxConsumerGroup - len(localPrefix)

	// Many of the client's calls cannot be cancelled, so a stop waits only this long for them.
	stopGrace = 3 * time.Second
)

// Run carries messages until ctx ends, and then returns nil within a few
// seconds. It waits out a cluster that is away, even at the start, and a store
// that is full.
//
// It returns mq.ErrInvalid for bad Options, mq.ErrClosed once b is closed, and
// the store's error if that fails or refuses a mirrored message, as with
// mq.ErrTooLarge. Such a message stays in the cluster for the next Run.
func Run(ctx context.Context, b *mq.Broker, opts Options) error {
	if err := opts.validate(); err != nil {
		return err
	}
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	stop(carry(running, stop, b, opts))
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(running)
}

// link is what the two directions share.
type link struct {
	Options
	broker *mq.Broker
	origin string // It tells this bridge's messages from all others in the cluster.
}

// carry runs both directions until ctx ends. The first to fail stops the rest.
func carry(ctx context.Context, stop context.CancelCauseFunc, b *mq.Broker, opts Options) error {
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	opts.Forward = slices.Compact(slices.Sorted(slices.Values(opts.Forward)))
	opts.Mirror = slices.Compact(slices.Sorted(slices.Values(opts.Mirror)))
	opts.NameServers = slices.Clone(opts.NameServers)
	l := &link{Options: opts, broker: b}

	var work sync.WaitGroup
	var err error
	l.origin, err = l.saveOrigin(ctx, rand.Text())
	if errors.Is(err, mq.ErrFull) {
		work.Go(func() { // Forwarding is what makes room, so it cannot wait for this.
			for errors.Is(err, mq.ErrFull) && ctx.Err() == nil {
				outage.Pause(ctx, time.Second)
				_, err = l.saveOrigin(ctx, l.origin)
			}
		})
	} else if err != nil {
		return err
	}
	for _, topic := range l.Forward {
		f, err := l.newForwarder(topic)
		if err != nil {
			return err
		}
		defer f.consumer.Close()
		work.Go(func() { stop(f.run(ctx)) })
	}
	if len(l.Mirror) > 0 {
		work.Go(func() { stop(l.newMirror().run(ctx)) })
	}
	<-ctx.Done()
	grace, finished := context.WithTimeout(context.Background(), stopGrace)
	go func() { work.Wait(); finished() }()
	<-grace.Done()
	return nil
}

// saveOrigin returns the store's origin for this Group, storing fresh if there
// is none. Having one for each Group lets a copy of the file serve another machine.
func (l *link) saveOrigin(ctx context.Context, fresh string) (origin string, err error) {
	key, origin := statePrefix+l.Group, fresh
	err = l.broker.Update(ctx, func(tx *mq.Tx) error {
		saved, err := tx.Get(key)
		if errors.Is(err, mq.ErrNotFound) {
			return tx.Put(key, []byte(fresh))
		}
		origin = string(saved)
		return err
	})
	return origin, err
}

// resolver must be given to every client, whose default asks an outside host.
func (l *link) resolver() primitive.NsResolver {
	return primitive.NewPassthroughResolver(slices.Clone(l.NameServers))
}

func (l *link) credentials() primitive.Credentials {
	return primitive.Credentials{AccessKey: l.AccessKey, SecretKey: l.SecretKey}
}

// instanceName is new each time, since clients with one name share their state.
func instanceName() string { return localPrefix + rand.Text() }

func (o *Options) validate() error {
	if err := validateAccess(o.NameServers, o.AccessKey, o.SecretKey); err != nil {
		return err
	}
	switch {
	case len(o.Forward)+len(o.Mirror) == 0:
		return invalid("there is no topic to forward or mirror")
	case record.IsReservedGroup(o.Group):
		return invalid("group %q is reserved", o.Group)
	}
	for _, topic := range slices.Concat(o.Forward, o.Mirror) {
		if err := validateName("topic", topic, record.MaxTopic); err != nil {
			return err
		}
	}
	return validateName("group", o.Group, maxGroup)
}

func validateAccess(nameServers []string, accessKey, secretKey string) error {
	if len(nameServers) == 0 {
		return invalid("no name server is given")
	} else if (accessKey == "") != (secretKey == "") {
		return invalid("an access key and a secret key must be given together")
	}
	for _, addr := range nameServers {
		if parsed, err := netip.ParseAddrPort(addr); err != nil || parsed.Port() == 0 {
			return invalid("name server %q is not an IP address and port, such as 10.0.0.5:9876", addr)
		}
	}
	return nil
}

var legalName = regexp.MustCompile(`^[\w%|-]+$`)

func validateName(kind, name string, limit int) error {
	if len(name) > limit || !legalName.MatchString(name) {
		return invalid("%s %q must be 1 to %d ASCII letters, digits or _ - %% |", kind, name, limit)
	}
	return nil
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", mq.ErrInvalid, fmt.Sprintf(format, args...))
}
