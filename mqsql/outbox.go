// Package mqsql sends messages inside an application's own SQL transaction, on SQLite or PostgreSQL.
//
// [Outbox.Enqueue] writes a message to a table, so it commits or rolls back with the rest of the
// transaction. [Outbox.Relay] moves the committed rows into a store, each exactly once, however
// either is killed and however long it stays down. Any process may enqueue.
//
//	outbox, err := mqsql.New(db, mqsql.Options{Dialect: mqsql.PostgreSQL})
//	err = outbox.Create(ctx)
//	go outbox.Relay(ctx, broker, mq.ProducerOptions{})
//
//	tx, err := db.BeginTx(ctx, nil)
//	defer tx.Rollback()
//	_, err = tx.ExecContext(ctx, "INSERT INTO users (name) VALUES ($1)", name)
//	err = outbox.Enqueue(ctx, tx, mq.Message{Topic: "welcome", Body: []byte(name)})
//	err = outbox.Commit(tx)
//
// The relay trusts the database's commits: a row that comes back, as from a backup, is sent
// again. A copy of a database that has had a relay is the same outbox, so to feed one store from
// both, empty the copy's second table first. On SQLite the relay is one more writer, so give the
// database a busy timeout, and begin your transactions as IMMEDIATE.
package mqsql

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"iter"
	"log/slog"
	"regexp"
	"strings"
	"time"

	"github.com/mq/mq"
)

// Dialect is a kind of database.
type Dialect int

// These are the dialects. Any driver for them will do.
const (
	SQLite Dialect = iota + 1
	PostgreSQL
)

// Options configure an Outbox. Dialect is required.
type Options struct {
	// Dialect is the kind of database.
	Dialect Dialect
	// Table names the table, in up to 60 lower-case ASCII letters, digits and underscores, after any
	// "schema.". A second table, with "_id" added, tells this outbox from others. The default is "mq_outbox".
	Table string
	// Poll is how often a relay looks for rows that [Outbox.Commit] has not told it of,
	// and tries again after a failure. The default is a second.
	Poll time.Duration
	// Logger gets the relay's failures and refused rows. The default is slog.Default().
	Logger *slog.Logger
}

// Outbox is a table of messages on their way to a store. It is safe for concurrent use.
type Outbox struct {
	db             *sql.DB
	opts           Options
	table, idTable string        // quoted
	committed      chan struct{} // has a token if a relay should look at once
}

var tableName = regexp.MustCompile(`^([a-z0-9_]{1,63}\.)?[a-z0-9_]{1,60}$`)

// New returns the Outbox in a database, without touching that.
func New(db *sql.DB, opts Options) (*Outbox, error) {
	opts.Table, opts.Poll, opts.Logger = cmp.Or(opts.Table, "mq_outbox"), cmp.Or(opts.Poll, time.Second), cmp.Or(opts.Logger, slog.Default())
	switch {
	case db == nil:
		return nil, invalid("the database is nil")
	case opts.Dialect != SQLite && opts.Dialect != PostgreSQL:
		return nil, invalid("Dialect is %d; it must be SQLite or PostgreSQL", opts.Dialect)
	case !tableName.MatchString(opts.Table):
		return nil, invalid(`Table is %.200q; it must be up to 60 lower-case ASCII letters, digits and underscores, after any "schema."`, opts.Table)
	case opts.Poll < 0:
		return nil, invalid("Poll is %v; it must not be negative", opts.Poll)
	}
	quote := func(name string) string { return `"` + strings.ReplaceAll(name, ".", `"."`) + `"` }
	return &Outbox{db: db, opts: opts, table: quote(opts.Table), idTable: quote(opts.Table + "_id"), committed: make(chan struct{}, 1)}, nil
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", mq.ErrInvalid, fmt.Sprintf(format, args...))
}

// Schema returns the statements that create the two tables unless they exist, for a migration tool.
func (o *Outbox) Schema() []string {
	serial, bytes := "INTEGER", "BLOB"
	if o.opts.Dialect == PostgreSQL {
		serial, bytes = "BIGINT GENERATED ALWAYS AS IDENTITY", "BYTEA"
	}
	// seq only orders the rows, since a database may use a number again.
	// store is the one that has claimed the row, and retry_at is in Unix milliseconds.
	return []string{
		`CREATE TABLE IF NOT EXISTS ` + o.table + ` (
	seq ` + serial + ` PRIMARY KEY,
	id TEXT NOT NULL UNIQUE,
	store TEXT NOT NULL DEFAULT '',
	retry_at BIGINT NOT NULL DEFAULT 0,
	refusal TEXT NOT NULL DEFAULT '',
	fields TEXT NOT NULL,
	body ` + bytes + ` NOT NULL
)`,
		`CREATE TABLE IF NOT EXISTS ` + o.idTable + ` (one INTEGER PRIMARY KEY CHECK (one = 1), id TEXT NOT NULL)`,
	}
}

// Create runs [Outbox.Schema]. Every process may call it at each start.
func (o *Outbox) Create(ctx context.Context) error {
	statements := o.Schema()
	if o.opts.Dialect == PostgreSQL { // There, IF NOT EXISTS fails if another session is creating the table.
		statements = append([]string{`SELECT pg_advisory_xact_lock(hashtext('mqsql'))`}, statements...)
	}
	tx, err := o.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // After Commit it does nothing.
	for _, statement := range statements {
		if _, err := tx.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return tx.Commit()
}

// Enqueue adds a message to a transaction. Messages enter the store in the order in which they
// were enqueued, except that none waits for one that is uncommitted or refused.
//
// A Delay counts from this call, and becomes a DeliverAt. A DedupKey or UniqueKey counts when
// the message enters the store, which is also when it gets its ID, so name it by its UniqueKey.
// Enqueue refuses what [mq.Message.Validate] does. The store's own limits, such as its
// MaxMessageSize, apply only to the relay; see [Outbox.Rows].
func (o *Outbox) Enqueue(ctx context.Context, tx *sql.Tx, m mq.Message) error {
	if tx == nil {
		return invalid("the transaction is nil")
	} else if err := m.Validate(); err != nil {
		return err
	}
	if m.Delay > 0 {
		m.Delay, m.DeliverAt = 0, time.Now().Add(m.Delay)
	}
	_, err := tx.ExecContext(ctx, `INSERT INTO `+o.table+` (id, fields, body) VALUES ($1, $2, $3)`, rand.Text(), encodeFields(m), m.Body)
	return err
}

// Commit commits a transaction and wakes this Outbox's relay. After the transaction's
// own Commit, or one in another process, the rows wait for the next Poll.
func (o *Outbox) Commit(tx *sql.Tx) error {
	if tx == nil {
		return invalid("the transaction is nil")
	}
	defer o.wake()
	return tx.Commit()
}

func (o *Outbox) wake() {
	select {
	case o.committed <- struct{}{}:
	default:
	}
}

// Row is a committed message that is still in the table.
type Row struct {
	// ID names the row for Retry and Discard. It is not the message's ID.
	ID      string
	Message mq.Message
	// Refusal is why the store last refused the message, if it has.
	Refusal string
	// Claimed says that a relay has picked the row for its store, and that no other store will get it.
	Claimed bool
}

// Rows yields the rows, oldest first. An error ends it. The loop may use the database.
func (o *Outbox) Rows(ctx context.Context) iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		for after := int64(0); ; {
			page, err := o.read(ctx, `seq > $1 ORDER BY seq LIMIT 16`, after)
			if err != nil {
				yield(Row{}, err)
			}
			if len(page) == 0 {
				return
			}
			for _, r := range page {
				if !yield(r.Row, nil) {
					return
				}
				after = r.seq
			}
		}
	}
}

// Retry has a row tried again at once, by whichever relay comes first. Call it for a refused row
// when the cause is mended, or for a claimed one whose store is gone for good: if that store
// has the message, another then gets it too. It gives ErrNotFound if the row has gone.
func (o *Outbox) Retry(ctx context.Context, id string) error {
	defer o.wake()
	return o.changeRow(ctx, `UPDATE `+o.table+` SET store = '', retry_at = 0 WHERE id = $1`, "row", id)
}

// Discard deletes a refused row. It gives ErrNotFound if there is none with that ID.
func (o *Outbox) Discard(ctx context.Context, id string) error {
	return o.changeRow(ctx, `DELETE FROM `+o.table+` WHERE id = $1 AND retry_at > 0`, "refused row", id)
}

func (o *Outbox) changeRow(ctx context.Context, statement, what, id string) error {
	result, err := o.db.ExecContext(ctx, statement, asText(id))
	if err != nil {
		return err
	}
	n, err := result.RowsAffected()
	if err == nil && n == 0 {
		return fmt.Errorf("%w: there is no %s %.64q", mq.ErrNotFound, what, id)
	}
	return err
}

// asText leaves out what PostgreSQL refuses in a text.
func asText(s string) string { return strings.ReplaceAll(strings.ToValidUTF8(s, "?"), "\x00", "?") }

// storedRow is a Row as it was read.
type storedRow struct {
	Row
	seq        int64
	unreadable error // why Message lacks some of its fields
}

// read returns the rows that meet a condition.
func (o *Outbox) read(ctx context.Context, where string, args ...any) (all []storedRow, _ error) {
	err := o.each(ctx, `SELECT seq, id, store, refusal, fields, body FROM `+o.table+` WHERE `+where, args, func(rows *sql.Rows) error {
		var r storedRow
		var store, fields string
		err := rows.Scan(&r.seq, &r.ID, &store, &r.Refusal, &fields, &r.Message.Body)
		r.Claimed, r.unreadable = store != "", decodeFields(fields, &r.Message)
		all = append(all, r)
		return err
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}

// each calls scan for each row of a query's result.
func (o *Outbox) each(ctx context.Context, query string, args []any, scan func(*sql.Rows) error) error {
	rows, err := o.db.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}
