package main

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"path/filepath"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"
)

var riverOnSQLite = system{
	name:       "river",
	module:     "github.com/riverqueue/river",
	durability: "Synced, on the same SQLite as goqite. It polls every millisecond, which is its quickest.",
	open:       openRiver,
	missing:    lacksCgo,
}

type riverQueue struct {
	db     *sql.DB
	client *river.Client[*sql.Tx] // It only inserts.
}

func openRiver(dir string, _ bodies) (queue, error) {
	db, err := openSQLiteFile(filepath.Join(dir, "river.db"))
	if err != nil {
		return nil, err
	}
	q := riverQueue{db: db}
	migrator, err := rivermigrate.New(riversqlite.New(db), &rivermigrate.Config{Logger: slog.New(slog.DiscardHandler)})
	if err == nil {
		_, err = migrator.Migrate(context.Background(), rivermigrate.DirectionUp, nil)
	}
	if err == nil {
		q.client, err = river.NewClient(riversqlite.New(db), &river.Config{})
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return q, nil
}

// Kind makes a job River's JobArgs.
func (job) Kind() string { return topic }

func (q riverQueue) send(m *message) error {
	_, err := q.client.Insert(context.Background(), m.job(), nil)
	return err
}

func (q riverQueue) sendBatch(ms []*message) error {
	var all []river.InsertManyParams
	for _, m := range ms {
		all = append(all, river.InsertManyParams{Args: m.job()})
	}
	_, err := q.client.InsertMany(context.Background(), all)
	return err
}

func (q riverQueue) run(ctx context.Context, handlers int, handle func(receipt)) error {
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(_ context.Context, j *river.Job[job]) error {
		handle(j.Args.receipt())
		return nil
	}))
	client, err := river.NewClient(riversqlite.New(q.db), &river.Config{
		Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: handlers}}, Workers: workers, JobTimeout: patience,
		FetchCooldown: river.FetchCooldownMin, FetchPollInterval: river.FetchPollIntervalMin, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return err
	} else if err := client.Start(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	<-ctx.Done()
	return client.Stop(context.WithoutCancel(ctx))
}

func (q riverQueue) held() (n int64, err error) {
	err = q.db.QueryRow("SELECT count(*) FROM river_job WHERE state != 'completed'").Scan(&n)
	return n, err
}

func (q riverQueue) close() error { return q.db.Close() }
