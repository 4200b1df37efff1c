//go:build unix && cgo

package outbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	_ "github.com/mattn/go-sqlite3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqsql"
)

func TestMain(m *testing.M) {
	if os.Getenv(asRelay) != "" {
		relayUntilKilled(os.Args[1], os.Args[2], os.Args[3])
	}
	defer func() { stopPostgres() }()
	m.Run()
}

var dialects = map[string]mqsql.Dialect{"sqlite3": mqsql.SQLite, "postgres": mqsql.PostgreSQL}

// rig is an outbox in a database of its own.
type rig struct {
	*mqsql.Outbox
	t               *testing.T
	db              *sql.DB
	driver, address string
	warnings        chan string
}

func onEach(t *testing.T, test func(*testing.T, *rig)) {
	for driver := range dialects {
		t.Run(driver, func(t *testing.T) { test(t, newRig(t, driver)) })
	}
}

func newRig(t *testing.T, driver string) *rig {
	r := &rig{t: t, driver: driver, warnings: make(chan string, 1000)}
	if driver == "postgres" {
		r.address = newPostgres(t)
	} else {
		r.address = filepath.Join(t.TempDir(), "app.db") + "?_journal=WAL&_sync=OFF&_busy_timeout=60000&_txlock=immediate"
	}
	var err error
	r.db, err = sql.Open(driver, r.address)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, r.db.Close()) })
	r = r.with(mqsql.Options{Poll: 2 * time.Millisecond})
	require.NoError(t, r.Create(t.Context()))
	return r
}

// with returns another Outbox in the same database.
func (r rig) with(opts mqsql.Options) *rig {
	opts.Dialect, opts.Logger = dialects[r.driver], slog.New(slog.NewTextHandler(lines(r.warnings), &slog.HandlerOptions{Level: slog.LevelWarn}))
	var err error
	r.Outbox, err = mqsql.New(r.db, opts)
	require.NoError(r.t, err)
	return &r
}

type lines chan<- string

func (l lines) Write(p []byte) (int, error) {
	l <- string(p)
	return len(p), nil
}

func (r *rig) relay(b *mq.Broker, hooks ...mq.SendHook) (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(r.t, r.Relay(ctx, b, mq.ProducerOptions{Hooks: hooks})) })
	stop = func() {
		cancel()
		running.Wait()
	}
	r.t.Cleanup(stop)
	return stop
}

// begin returns an open transaction with some messages.
func (r *rig) begin(ms ...mq.Message) *sql.Tx {
	tx, err := r.db.BeginTx(r.t.Context(), nil)
	require.NoError(r.t, err)
	for _, m := range ms {
		require.NoError(r.t, r.Enqueue(r.t.Context(), tx, m))
	}
	return tx
}

func (r *rig) commit(ms ...mq.Message) { require.NoError(r.t, r.Commit(r.begin(ms...))) }

func (r *rig) exec(statement string) {
	_, err := r.db.Exec(statement)
	require.NoError(r.t, err)
}

func (r *rig) rows() (rows []mqsql.Row) {
	for row, err := range r.Rows(r.t.Context()) {
		require.NoError(r.t, err)
		rows = append(rows, row)
	}
	return rows
}

const patience = time.Minute

// drain waits until all rows but some refused ones have gone.
func (r *rig) drain(refused int) {
	r.t.Helper()
	require.Eventually(r.t, func() bool {
		var all, waiting int
		err := r.db.QueryRow("SELECT count(*), count(*) FILTER (WHERE retry_at = 0) FROM mq_outbox").Scan(&all, &waiting)
		return assert.NoError(r.t, err) && all == refused && waiting == 0
	}, patience, time.Millisecond)
}

func text(body string) mq.Message { return mq.Message{Topic: "t", Body: []byte(body)} }

func numbered(prefix string, n int) (ms []mq.Message, bodies []string) {
	for i := range n {
		bodies = append(bodies, fmt.Sprint(prefix, i))
		ms = append(ms, text(bodies[i]))
	}
	return ms, bodies
}

func bodiesIn(t *testing.T, b *mq.Broker) (bodies []string) {
	for m, err := range b.Messages(t.Context(), "t", mq.Earliest) {
		require.NoError(t, err)
		bodies = append(bodies, string(m.Body))
	}
	return bodies
}

func keysIn(t *testing.T, b *mq.Broker) (n int) {
	require.NoError(t, b.View(t.Context(), func(tx *mq.Tx) error {
		return tx.Scan("", func(string, []byte) error {
			n++
			return nil
		})
	}))
	return n
}
