package main

import (
	"context"
	"database/sql"
	"errors"
	"path/filepath"
	"time"

	_ "github.com/mattn/go-sqlite3" // SQLite's own C; without cgo it builds but registers a driver that cannot open
	"maragu.dev/goqite"
)

var sqlite = system{
	name:   "goqite",
	module: "maragu.dev/goqite",
	durability: "Synced, receives and deletes too (WAL, synchronous=FULL). " +
		"SQLite in C through mattn/go-sqlite3: one connection, exclusive locking, cached statements, 64 MiB of cache.",
	open:    openSQLite,
	missing: lacksCgo,
}

func lacksCgo() string {
	if haveCgo {
		return ""
	}
	return "cgo"
}

// goqiteSchema is the table that goqite's queries need. It leaves out the
// "updated" column and its trigger, which they never read.
const goqiteSchema = `
CREATE TABLE goqite (
	id       TEXT PRIMARY KEY DEFAULT (hex(randomblob(16))),
	queue    TEXT NOT NULL,
	priority INTEGER NOT NULL,
	created  TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ')),
	timeout  TEXT NOT NULL,
	received INTEGER NOT NULL DEFAULT 0,
	body     BLOB NOT NULL
) STRICT;
CREATE INDEX goqite_order ON goqite (queue, priority DESC, created);
CREATE TABLE results (key BLOB PRIMARY KEY, value BLOB NOT NULL) STRICT, WITHOUT ROWID;`

type sqliteQueue struct {
	db        *sql.DB
	q, output *goqite.Queue
}

func openSQLiteFile(path string) (*sql.DB, error) {
	const settings = "?_journal=WAL&_sync=FULL&_locking=EXCLUSIVE&_mutex=no&_cache_size=-65536&_stmt_cache_size=16"
	db, err := sql.Open("sqlite3", path+settings)
	if err == nil {
		db.SetMaxOpenConns(1)
	}
	return db, err
}

func openSQLite(dir string, _ bodies) (queue, error) {
	db, err := openSQLiteFile(filepath.Join(dir, "goqite.db"))
	if err != nil {
		return nil, err
	}
	if _, err := db.Exec(goqiteSchema); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	named := func(name string) *goqite.Queue {
		return goqite.New(goqite.NewOpts{DB: db, Name: name, Timeout: patience})
	}
	return sqliteQueue{db, named(topic), named(outputTopic)}, nil
}

func (s sqliteQueue) send(m *message) error {
	return s.q.Send(context.Background(), goqite.Message{Body: m.payload})
}

func (s sqliteQueue) sendBatch(ms []*message) error {
	tx, err := s.db.Begin()
	if err != nil {
		return err
	}
	for _, m := range ms {
		if err := s.q.SendTx(context.Background(), tx, goqite.Message{Body: m.payload}); err != nil {
			return errors.Join(err, tx.Rollback())
		}
	}
	return tx.Commit()
}

func (s sqliteQueue) subscribe() error { return nil }

func (s sqliteQueue) receive() (receipt, error) {
	m, err := s.q.ReceiveAndWait(context.Background(), time.Millisecond)
	if err != nil {
		return receipt{}, err
	}
	return payloadReceipt(m.Body), s.q.Delete(context.Background(), m.ID)
}

// process receives inside the transaction too, so that it takes one sync.
func (s sqliteQueue) process() (receipt, error) {
	ctx := context.Background()
	tx, err := s.db.Begin()
	if err != nil {
		return receipt{}, err
	}
	defer tx.Rollback() //nolint:errcheck // It fails once the transaction is committed.
	m, err := s.q.ReceiveTx(ctx, tx)
	if m == nil {
		return receipt{}, errors.Join(errors.New("no message is ready"), err)
	}
	_, err = tx.Exec("INSERT OR REPLACE INTO results VALUES (?, ?)", m.Body[:keySize], m.Body[headSize:])
	if err := errors.Join(err, s.q.DeleteTx(ctx, tx, m.ID), s.output.SendTx(ctx, tx, goqite.Message{Body: m.Body})); err != nil {
		return receipt{}, err
	}
	return payloadReceipt(m.Body), tx.Commit()
}

func (s sqliteQueue) outputs() (values, messages int64, err error) {
	const counts = "SELECT (SELECT count(*) FROM results), (SELECT count(*) FROM goqite WHERE queue = ?)"
	err = s.db.QueryRow(counts, outputTopic).Scan(&values, &messages)
	return values, messages, err
}

func (s sqliteQueue) flush() error { return nil }

func (s sqliteQueue) held() (n int64, err error) {
	err = s.db.QueryRow("SELECT count(*) FROM goqite WHERE queue = ?", topic).Scan(&n)
	return n, err
}

func (s sqliteQueue) close() error { return s.db.Close() }
