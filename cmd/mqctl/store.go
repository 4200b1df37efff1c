package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"os"
	"strings"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/api"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/mqhttp"
)

const forever = math.MaxInt64

// access is what a command does to its store.
type access struct {
	// opts are for a file that is opened here. The file does not record those
	// of its application, so the ones left at zero delete and refuse nothing.
	opts   mq.Options
	create bool
	// share is for a command that runs long: while it has the file open, it serves the socket.
	share bool
}

var (
	reading  = access{opts: mq.Options{ReadOnly: true}}
	changing = access{}
	creating = access{create: true}
)

// store is a store that is open here, or reached through its socket or a URL.
type store struct {
	api.Target
	broker *mq.Broker // It is nil unless the store is open here.
	where  string
}

func authorization() string { return strings.TrimSpace(os.Getenv("MQCTL_AUTHORIZATION")) }

// conn is what an mq.Broker and an mqhttp.Client both have.
type conn interface {
	mq.Conn
	Status(ctx context.Context, group, topic, idOrUniqueKey string) (mq.Status, error)
	Wait(ctx context.Context, group, topic, idOrUniqueKey string) (mq.Status, error)
	Abort(ctx context.Context, topic, idOrUniqueKey string) error
}

// useConn is use for a command that needs only a conn.
func (a *app) useConn(where string, how access, fn func(conn) error) error {
	return a.use(where, how, func(s store) error { return a.connect(s, fn) })
}

// connect runs fn on a conn to the store.
func (a *app) connect(s store, fn func(conn) error) error {
	if s.broker != nil {
		return fn(s.broker)
	}
	logger := slog.New(slog.NewTextHandler(a.err, nil))
	client, err := mqhttp.Dial(a.ctx, s.where, mqhttp.DialOptions{Authorization: authorization(), Logger: logger})
	if err != nil && strings.Contains(err.Error(), api.DialAdvice) {
		return errors.New(strings.Replace(err.Error(), api.DialAdvice, s.Remote.Advice, 1))
	} else if err != nil {
		return err
	}
	return errors.Join(fn(client), client.Close())
}

// use runs fn on the store at a path or a URL.
func (a *app) use(where string, how access, fn func(store) error) error {
	if api.IsURL(where) {
		client, err := api.ClientAt(where, authorization(), nil)
		if err != nil {
			return err
		}
		client.Advice = `set MQCTL_AUTHORIZATION to "Bearer TOKEN"`
		return useRemote(where, client, how, fn)
	}
	b, client, err := how.reach(a.ctx, where)
	if err != nil {
		return err
	} else if client != nil {
		return useRemote(where, client, how, fn)
	}
	a.share(b, how)
	return errors.Join(fn(store{api.Target{Local: api.NewService(b)}, b, where}), b.Close())
}

// reach opens a file, or else returns a client of the process that has it open. It tries for
// a moment, since another command is soon done, and an application that starts soon has its socket.
func (how access) reach(ctx context.Context, path string) (*mq.Broker, *api.Client, error) {
	const patience, pause = time.Second, 10 * time.Millisecond
	for start := time.Now(); time.Since(start) < patience; time.Sleep(pause) {
		b, err := how.open(path)
		if !errors.Is(err, mq.ErrLocked) {
			return b, nil, err
		}
		client := api.ClientBeside(path)
		switch err := client.Reach(ctx); {
		case err == nil:
			return nil, client, nil
		case errors.Is(err, errors.ErrUnsupported):
			return nil, nil, fmt.Errorf("%s is in use by another process; stop that process, or have it serve mqhttp.Handler and give that URL in place of the file", path)
		case !errors.Is(err, api.ErrNoSocket):
			return nil, nil, fmt.Errorf("%s is in use by another process, which cannot be reached: %w", path, err)
		}
	}
	if reader, err := reading.open(path); err == nil {
		_ = reader.Close() // It has only shown that no writer has the file.
		return nil, nil, fmt.Errorf("%s is in use by another process that only reads it; stop that process, or if it is 'mqctl web', give that --allow-changes", path)
	}
	return nil, nil, fmt.Errorf("%s is in use by another process; stop that process, or add this line to it after mq.Open: err = mqhttp.ServeSocket(b)", path)
}

func useRemote(where string, client *api.Client, how access, fn func(store) error) error {
	if how.opts.Retention != 0 || how.opts.DedupWindow != 0 {
		return fmt.Errorf("the options of the process that has %s open apply; leave out --retention and --dedup-window", client.Name)
	}
	defer client.Transport.CloseIdleConnections()
	return fn(store{Target: api.Target{Remote: client}, where: where})
}

// useFile is use for a command that needs the file itself.
func (a *app) useFile(path string, how access, fn func(*mq.Broker) error) error {
	if api.IsURL(path) {
		return errNeedsFile
	}
	b, err := how.open(path)
	if err != nil {
		return explainOpen(path, err)
	}
	a.share(b, how)
	return errors.Join(fn(b), b.Close())
}

var errNeedsFile = errors.New("this command needs the store's file, not a URL; 'mqctl backup' makes a copy of it")

func explainOpen(path string, err error) error {
	if errors.Is(err, mq.ErrLocked) {
		return fmt.Errorf("%s is in use by another process; stop that process, or work on a copy that 'mqctl backup' makes", path)
	}
	return err
}

func (how access) open(path string) (*mq.Broker, error) {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) && !how.create {
		return nil, fmt.Errorf("there is no store at %s", path)
	}
	opts := how.opts
	opts.Retention = cmp.Or(opts.Retention, forever)
	opts.DedupWindow = cmp.Or(opts.DedupWindow, forever)
	opts.MaxMessageSize = cmp.Or(opts.MaxMessageSize, record.MaxBody)
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler) // The calls made here return their failures.
	}
	return mq.Open(path, opts)
}

// share serves the socket if that is asked for. The command can do its work without.
func (a *app) share(b *mq.Broker, how access) {
	if !how.share {
		return
	}
	if err := mqhttp.ServeSocket(b); err != nil && !errors.Is(err, errors.ErrUnsupported) {
		a.say("other commands cannot reach the store meanwhile: %s", oneLine(err))
	}
}

// call runs one route on the store at a path or a URL.
func call[In, Out any](a *app, where string, how access, route api.Route[In, Out], in In) (out Out, _ error) {
	err := a.use(where, how, func(s store) (err error) {
		out, err = route.Call(a.ctx, s.Target, in)
		return err
	})
	return out, err
}
