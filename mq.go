package mq

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"time"

	"github.com/mq/mq/internal/attach"
	"github.com/mq/mq/internal/engine"
	"github.com/mq/mq/internal/engine/timers"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/guard"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/remote"
	"github.com/mq/mq/internal/testhook"
)

// Errors of this package, other than a context's, the operating system's and
// your own, wrap one of these, one for each way a caller can react.
// Test for them with [errors.Is].
var (
	// ErrClosed reports use of a closed Broker, Producer, Consumer or Tx.
	ErrClosed = errs.Closed
	// ErrInvalid reports a name, option or message that can never be accepted.
	ErrInvalid = errs.Invalid
	// ErrOtherFilter is the ErrInvalid that [ConsumerOptions.KeepFilter] asks for.
	ErrOtherFilter = errs.OtherFilter
	// ErrTooLarge reports a value over a size limit, or one that even an empty store has no room for.
	ErrTooLarge = errs.TooLarge
	// ErrFull reports that MaxBytes or the disk leaves no room. The call has changed
	// nothing, unless it returns a count of what it did, and can be repeated once there is room.
	ErrFull = errs.Full
	// ErrLocked reports that another Broker has the file open.
	ErrLocked = errs.Locked
	// ErrCorrupt reports damaged data, or a file that is not a store.
	ErrCorrupt = errs.Corrupt
	// ErrNotFound reports a missing key, topic, group or record.
	ErrNotFound = errs.NotFound
	// ErrStale reports a Delivery that has been answered or whose lease has ended.
	ErrStale = errs.Stale
	// ErrAborted is the ErrStale of a Delivery whose message [Broker.Abort] has ended.
	ErrAborted = errs.Aborted
	// ErrFailed reports a commit of unknown outcome, or a file that has been
	// deleted. The Broker refuses writes until it is reopened.
	ErrFailed = errs.Failed
)

// Options configure a Broker. The zero value is durable.
type Options struct {
	// MaxMessageSize limits a body as it is stored, and a value of Tx.Put. A larger
	// one gets ErrTooLarge. The default is 4 MiB, and it can be at most 128 MiB.
	MaxMessageSize int

	// Queues is how many queues a topic gets when it is created by first use.
	// The default is 4, and it can be at most 1024.
	Queues int

	// Retention is how long a consumed message is kept, counted from when every group has
	// had it once. A message that is not acked is kept regardless. The default is
	// 72 hours. With a negative value, a message is kept only until it is acked.
	// The time runs on while the store is closed, and a message may stay longer by a sixty-fourth of it.
	Retention time.Duration

	// MaxBytes limits the file's size, to within a sixteenth and 1 MiB. At the limit,
	// consumed messages go early; if that is not enough, sends return ErrFull.
	// Zero means no limit. Any other value must be at least 256 KiB.
	//
	// What counts is Stats.UsedBytes and [RoomStats.Reserved], and a send may be refused a little early. Work that
	// moves messages along, such as an Update that acks, a Replace or a dead letter, may use 1/128 and 64 KiB more.
	// If retries use that up, a group with 256 of them in a topic, or fewer where many topics are read, gets new
	// messages only as those end, and their errors are cut to 32 bytes. Near the limit, thousands of retries make batches smaller.
	// A limit below what is unconsumed loses nothing without DropOldest: sends are refused until it fits.
	//
	// Five things can take the file further, because a full store could not be drained
	// without them. A message that fires, dies, is replaced or is sent on is there twice for one commit,
	// which shows if it is above a thirty-second of MaxBytes. Thousands of scattered keys or delays that one Update
	// deletes, or of retries that are held and then answered at once, may write a page each before they free any.
	// With KeyConcurrency or KeyRate, a message that has awaited its key's turn has lost its reserve, and adds about
	// 200 bytes if it becomes a dead letter. A new group adds a few hundred. And a Verify that takes more than a second adds
	// what is sent meanwhile.
	//
	// Compact and Backup make their copy beside the file. On Windows, the size is rounded
	// up to a power of two, or above 1 GiB to whole GiB.
	MaxBytes int64

	// DropOldest makes room, at MaxBytes or on a full disk, by dropping the oldest unconsumed
	// messages of any topic, dead letters included, instead of refusing sends. Stats counts
	// them. It never drops a waiting delay, an open half or a key, and drops nothing for
	// a send that would not fit even then.
	DropOldest bool

	// Shrink has the broker Compact a file of more than 32 MiB once three quarters of
	// it have been free for a minute, if the disk has room for the copy. By default
	// the file keeps its size, and its free room is used again.
	// What Retention keeps is not free. A copy that fails is tried again after ten minutes.
	Shrink bool

	// DedupWindow is how long a DedupKey makes a repeat a duplicate. The default is 10 minutes.
	DedupWindow time.Duration

	// ReadOnly opens a store without creating or changing the file. Several readers
	// may share a file, but not with a writer. Writes return ErrInvalid.
	ReadOnly bool

	// LockWait is how long Open waits for another Broker or process to release the file,
	// as in a restart where the new process starts first. It then gives ErrLocked.
	// The default is a fraction of a second.
	LockWait time.Duration

	// UnsafeNoSync skips every sync, for tests. A kill loses nothing, but a power
	// cut may ruin the whole file.
	// Nor is disk space set aside, so on a full disk any write may give ErrFull.
	UnsafeNoSync bool

	// Logger gets panics, damage and the failures that no call can return.
	// The default is slog.Default().
	Logger *slog.Logger

	// Intercept sees each message sent through a Producer or a Log before it is
	// stored, on the sender's goroutine, and refuses it by returning an error.
	// The Record has no offsets or ID of the broker's yet, and must not be changed.
	Intercept func(Record) error
}

const (
	minMaxBytes   = 256 << 10
	defaultQueues = 4
)

func (o *Options) fill() error {
	if o.Retention == 0 {
		o.Retention = 72 * time.Hour
	}
	if o.Logger == nil {
		o.Logger = slog.Default()
	}
	if o.MaxBytes > 0 && o.MaxBytes < minMaxBytes {
		return errs.New(ErrInvalid, "MaxBytes is %d, the minimum is %d", o.MaxBytes, minMaxBytes)
	}
	if o.DropOldest && o.MaxBytes == 0 {
		return errs.New(ErrInvalid, "DropOldest needs MaxBytes")
	}
	return errors.Join(
		option("MaxMessageSize", &o.MaxMessageSize, 4<<20, record.MaxBody),
		option("Queues", &o.Queues, defaultQueues, maxQueues),
		option("MaxBytes", &o.MaxBytes, math.MaxInt64, math.MaxInt64),
		option("LockWait", &o.LockWait, 0, math.MaxInt64),
		option("DedupWindow", &o.DedupWindow, 10*time.Minute, math.MaxInt64),
	)
}

// Broker is an open store.
type Broker struct {
	remoteDoor
	serverPort
	testPort
	*conn

	engine *engine.Engine
	// closers stop the broker's servers, before the file is released.
	closers attach.Closers
}

// The aliases keep the embedded fields unexported. Package attach says how a port works.
type (
	serverPort   = attach.Port
	consumerPort = attach.ConsumerPort
	testPort     = testhook.Port
)

// describe returns what this module's servers may know of the broker.
func (b *Broker) describe() attach.Broker {
	about := attach.Broker{
		Path: b.engine.Path(), ReadOnly: b.opts.ReadOnly, UnsafeNoSync: b.opts.UnsafeNoSync,
		MaxMessageSize: b.opts.MaxMessageSize, Retention: b.opts.Retention, Logger: b.opts.Logger, Closers: &b.closers,
		CountSeek: func(group, topic string, to attach.Position) (replayed, skipped int64, err error) {
			return b.engine.Groups().CountSeek(group, topic, engine.Position{Latest: to.Latest, Timed: to.Timed, Time: to.Time})
		},
		DueAt: func(logOffset int64) (time.Time, bool) {
			return timers.DueAt(b.engine.Log(), b.engine.Queue().Clock(), logOffset)
		},
		RetryAt: b.engine.Groups().RetryAt,
	}
	if b.opts.MaxBytes < math.MaxInt64 {
		about.MaxBytes = b.opts.MaxBytes
	}
	return about
}

// controls implements testhook.Controls.
type controls struct {
	testhook.Engine
	b *Broker
}

func (c controls) Observe(observer testhook.Observer) { c.b.observer.Store(&observer) }

// Open opens the store at path, creating it if there is none. It gives
// ErrLocked if the file is in use, ErrCorrupt if it is damaged or not a store,
// and ErrInvalid if a newer release wrote it; such a file is left untouched.
//
// Unless ReadOnly is set, it upgrades a store of an older format, which the
// release that wrote it will then refuse.
func Open(path string, opts Options) (*Broker, error) {
	if err := opts.fill(); err != nil {
		return nil, err
	}
	g := guard.New(opts.Logger)
	e, err := openWhenFree(path, opts.LockWait, engine.Options{
		Queues: opts.Queues, Retention: opts.Retention, MaxBytes: opts.MaxBytes, DropOldest: opts.DropOldest, Shrink: opts.Shrink,
		DedupWindow: opts.DedupWindow, ReadOnly: opts.ReadOnly, NoSync: opts.UnsafeNoSync, Log: g.Log,
	})
	if err != nil {
		return nil, err
	}
	b := &Broker{conn: newConn(e, e.Join, opts, g), engine: e}
	b.broker, b.transactor = b, e.Transactor()
	b.openTicker = func(_ context.Context, name string) remote.Ticker { return e.Tickers().Open(name) }
	checkDraft := func(d *engine.Draft) error { // A panic would look like a lost reply to all the sends of its request.
		return g.Catch("Intercept", func() error { return b.opts.validateDraft(d) })
	}
	b.remoteDoor = remote.NewDoor[Conn, connector](e, remote.Rules{Life: b.life, MaxMessageSize: opts.MaxMessageSize, CheckDraft: checkDraft, Join: b.joinChecked})
	b.serverPort, b.testPort = attach.NewPort(b.describe()), testhook.NewPort(controls{e.Controls(), b})
	return b, nil
}

func openWhenFree(path string, wait time.Duration, opts engine.Options) (*engine.Engine, error) {
	const pause = 10 * time.Millisecond // Each try also waits a little for the lock.
	for start := time.Now(); ; time.Sleep(pause) {
		e, err := engine.Open(path, opts)
		if !errors.Is(err, ErrLocked) || time.Since(start) >= wait {
			return e, err
		}
	}
}

// Err returns nil while the broker can write, and otherwise why it cannot: ErrFailed,
// ErrCorrupt, ErrClosed, or ErrInvalid if it is read-only. It suits a health check. A store that
// is full is healthy, since consumers can still drain it.
func (b *Broker) Err() error { return b.engine.Err() }

// Flush returns once every send and ack so far is on disk or has failed. It does not
// wait for the callbacks of SendAsync, which get their own sends' errors.
//
// If one-way sends have been lost, its error counts them and wraps a cause, such as
// ErrFull. Each loss is reported once, by Flush, Close or its producer's Close.
func (b *Broker) Flush(ctx context.Context) error {
	if b.opts.ReadOnly {
		return nil
	}
	if err := b.engine.Flush(ctx); err != nil {
		return err
	}
	return b.oneway.ReportAll()
}

var errShuttingDown = errs.New(ErrClosed, "the deadline of Shutdown is near")

// Shutdown stops deliveries, waits for running handlers and for the functions of
// SendInTransaction, while their sends and acks still work, and then closes the
// broker. It does not wait for deliveries taken with Receive. If ctx ends first,
// it closes the broker then and returns ctx's error.
//
// If ctx has a deadline, handlers' contexts are cancelled for the last fifth of the time, or
// the last 3 seconds if that is less, so that they can save their progress, using
// [context.WithoutCancel]. An error that a handler returns after that spends no attempt.
func (b *Broker) Shutdown(ctx context.Context) error {
	return b.shutDown(ctx, b.engine.Groups().Drain, b.Close)
}

// Close cancels handlers' contexts, stores all that was accepted, and releases
// unfinished deliveries without spending an attempt. It waits for none of your
// code, and may be called again. It reports lost one-way sends, as Flush does.
func (b *Broker) Close() error {
	b.closers.Run()
	b.cancel()
	err := b.engine.Close()
	return errors.Join(err, b.oneway.ReportAll())
}
