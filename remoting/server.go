package remoting

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/mq/mq"
)

// Options configures a Server. The zero value serves loopback only, to anyone,
// with RocketMQ's delay levels.
type Options struct {
	// Credentials maps access keys to secret keys. If there are any, broker
	// requests must be signed by one, and every key may do everything. As in
	// RocketMQ, routes and the list of topics are public.
	Credentials map[string]string

	// Insecure allows an address other than loopback without Credentials.
	// Whoever can reach it can then read, send and delete.
	Insecure bool

	// TLS lets clients encrypt their connections, and needs a certificate. As on
	// a RocketMQ broker, plain clients are served on the same port.
	TLS *tls.Config

	// RequireTLS turns plain clients away. It needs TLS, and must be set if that
	// requires a certificate of clients.
	RequireTLS bool

	// Advertise is where clients are told to find the broker, for a server
	// behind a port mapping. The default is the address that each one dialled.
	Advertise netip.AddrPort

	// DelayLevels holds the delays of levels 1, 2 and so on; the last stands
	// for all higher levels. Retries start at level 3. The default is
	// [mq.DelayLevel].
	DelayLevels []time.Duration

	// CheckInterval is how long a transaction stays open before its producer
	// is asked about it, and between such checks. The default is 30 s.
	CheckInterval time.Duration

	// Logger is told of dropped connections, refused requests, and groups that
	// have a [Server.FilterConflict]. The default discards.
	Logger *slog.Logger

	// Inject chooses a Fault for each request, so that a test can see how its
	// clients cope. It is called for one connection's requests in order, and for
	// several connections at once. It should return promptly; [Fault.Until] delays
	// a request. A request with a wrong signature does not reach it.
	Inject func(Request) Fault

	// Observe is told what clients do with messages, before they get their
	// response. Calls may overlap, and should return promptly.
	Observe func(Event)

	// Now is the clock that delays and timers count from, for a test that moves the
	// Broker's. Timeouts, heartbeats and locks keep real time. The default is [time.Now].
	Now func() time.Time
}

const (
	maxConns = 1024
	// Close gives answers closeGrace to go out, and waits no longer than closeLimit in all.
	closeGrace = time.Second
	closeLimit = 5 * time.Second
)

// Server answers RocketMQ clients from a Broker.
type Server struct {
	broker   *mq.Broker
	log      *mq.Log
	opts     Options
	listener net.Listener
	started  time.Time

	stopping context.Context // Once it is done, no more requests are taken.
	stop     context.CancelFunc
	ctx      context.Context // Once it is done, those in progress are abandoned.
	abandon  context.CancelFunc
	running  sync.WaitGroup

	input, output, batches, memberships, inflated budget

	load        [lanes]budget
	laneReaders [lanes]chan struct{}
	// Inflating a body or decoding long JSON takes many times the memory of its
	// input, so only the holder of expanding does either.
	expanding sync.Mutex

	locks     queueLocks
	conflicts conflicts
	checks    checks
	settings  settings
	traffic   traffic

	mu    sync.Mutex
	conns map[*conn]struct{}
}

// Listen starts serving b on a TCP address such as "127.0.0.1:9876". Port 0
// picks a free port, and an empty addr means "127.0.0.1:0". An address that is
// not loopback is refused with [mq.ErrInvalid], unless opts has Credentials or
// is Insecure. So is a read-only Broker.
func Listen(b *mq.Broker, addr string, opts Options) (*Server, error) {
	if err := opts.validate(); err != nil {
		return nil, err
	}
	// A broker that can have no producer would have every message called illegal.
	probe, err := b.NewProducer(mq.ProducerOptions{})
	if err != nil {
		return nil, err
	}
	probe.Close()
	local, err := net.ResolveTCPAddr("tcp", cmp.Or(addr, "127.0.0.1:0"))
	if err != nil {
		return nil, fmt.Errorf("remoting: %w", err)
	}
	if err := opts.allow(local); err != nil {
		return nil, err
	}
	listener, err := net.ListenTCP("tcp", local)
	if err != nil {
		return nil, fmt.Errorf("remoting: %w", err)
	}
	s, err := serve(b, listener, opts)
	if err != nil {
		listener.Close()
	}
	return s, err
}

func (o Options) validate() error {
	for key, secret := range o.Credentials {
		if key == "" || secret == "" {
			return fmt.Errorf("%w: Credentials has an empty access key or secret key", mq.ErrInvalid)
		}
	}
	if o.CheckInterval < 0 || len(o.DelayLevels) > 0 && slices.Min(o.DelayLevels) < 0 {
		return fmt.Errorf("%w: CheckInterval and DelayLevels must not be negative", mq.ErrInvalid)
	}
	if a := o.Advertise; a.IsValid() && (a.Addr().IsUnspecified() || a.Port() == 0) {
		return fmt.Errorf("%w: Advertise is %s, which no client can dial", mq.ErrInvalid, a)
	}
	return o.validateTLS()
}

func (o Options) allow(local *net.TCPAddr) error {
	if local.IP.IsLoopback() || len(o.Credentials) > 0 || o.Insecure {
		return nil
	}
	return fmt.Errorf("%w: %s is not a loopback address, so it needs Credentials or Insecure", mq.ErrInvalid, local)
}

func serve(b *mq.Broker, listener net.Listener, opts Options) (*Server, error) {
	settings, err := loadSettings(b)
	if err != nil {
		return nil, err
	}
	opts.Credentials = maps.Clone(opts.Credentials)
	opts.TLS = opts.TLS.Clone()
	opts.DelayLevels = slices.Clone(opts.DelayLevels)
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	if opts.Now == nil {
		opts.Now = time.Now
	}
	s := &Server{broker: b, log: b.Log(), opts: opts, listener: listener, started: time.Now(), settings: settings, conns: map[*conn]struct{}{}}
	s.checks = checks{broker: b, interval: opts.CheckInterval, producers: s.producers, groups: map[string]*checker{}}
	for l := range lanes {
		s.load[l].limit, s.laneReaders[l] = serverSlots, make(chan struct{}, laneReaders)
	}
	s.input.limit, s.output.limit = maxInput, maxOutput
	s.batches.limit, s.memberships.limit, s.inflated.limit = maxBatchMemory, maxMemberships, maxInflated
	s.stopping, s.stop = context.WithCancel(context.Background())
	s.ctx, s.abandon = context.WithCancel(context.Background())
	s.running.Go(s.accept)
	return s, nil
}

// Addr returns the "ip:port" that the server listens on.
func (s *Server) Addr() string { return s.listener.Addr().String() }

// Close stops listening, gives requests in progress a second to be answered,
// and closes every connection. It waits at most five seconds for user code that
// hangs, such as the Broker's Intercept. It leaves the Broker open, and may be
// called again. [Listen] can then serve the same address, and clients reconnect.
func (s *Server) Close() error {
	s.stop()
	err := s.listener.Close()
	grace := time.AfterFunc(closeGrace, s.abandon)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		s.running.Wait()
		if err := s.settings.spareOffsets.save(context.Background()); err != nil {
			s.opts.Logger.Warn("offsets in spare queues not saved", "error", err)
		}
	}()
	select {
	case <-ended:
	case <-time.After(closeLimit):
	}
	grace.Stop()
	s.abandon()
	if errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}

func (s *Server) accept() {
	for {
		socket, err := s.listener.Accept()
		if err == nil {
			s.startServing(socket)
			continue
		}
		if errors.Is(err, net.ErrClosed) {
			return
		}
		// Typically the process is out of descriptors, which passes.
		s.opts.Logger.Warn("accept failed", "error", err)
		select {
		case <-s.stopping.Done():
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func (s *Server) startServing(socket net.Conn) {
	c := newConn(s, socket)
	s.mu.Lock()
	full := len(s.conns) >= maxConns
	if !full {
		s.conns[c] = struct{}{}
	}
	s.mu.Unlock()
	if full {
		c.drop()
		s.opts.Logger.Warn("connection refused", "client", c.remote, "limit", maxConns)
		return
	}
	s.running.Go(func() {
		defer func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.conns, c)
		}()
		c.run()
	})
}
