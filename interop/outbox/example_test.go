//go:build unix && cgo

package outbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/mq/mq"
	"github.com/mq/mq/mqjob"
	"github.com/mq/mq/mqsql"
)

// A user gets a welcome if, and only if, the row for that user commits.
func Example() {
	dir := must(os.MkdirTemp("", "mqsql"))
	defer os.RemoveAll(dir)
	db := must(sql.Open("sqlite3", filepath.Join(dir, "app.db")+"?_txlock=immediate"))
	defer db.Close()
	b := must(mq.Open(filepath.Join(dir, "jobs.db"), mq.Options{}))
	defer b.Close()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	must(db.Exec("CREATE TABLE users (name TEXT PRIMARY KEY)"))
	welcome := mqjob.Kind[string, mqjob.None]{Name: "welcome", Topic: "jobs"}

	outbox, err := mqsql.New(db, mqsql.Options{Dialect: mqsql.SQLite}) // or PostgreSQL
	check(err)
	err = outbox.Create(ctx)
	check(err)
	go outbox.Relay(ctx, b, mq.ProducerOptions{}) //nolint:errcheck // It returns when ctx ends.

	signUp := func(tx *sql.Tx, name string) error {
		defer tx.Rollback() //nolint:errcheck // After Commit it does nothing.
		if _, err := tx.ExecContext(ctx, "INSERT INTO users VALUES ($1)", name); err != nil {
			return err
		}
		job, err := welcome.Message(name, mq.Message{})
		if err == nil {
			err = outbox.Enqueue(ctx, tx, job)
		}
		if err != nil {
			return err
		}
		return outbox.Commit(tx) // This also wakes the relay.
	}

	for _, name := range []string{"ada", "ada", "bob"} {
		if err := signUp(must(db.Begin()), name); err != nil {
			fmt.Println(err)
		}
	}
	workers := must(b.NewConsumer(mq.ConsumerOptions{Group: "workers", Topic: "jobs"}))
	for range 2 {
		fmt.Println("welcome,", must(welcome.Args(must(workers.Receive(ctx)).Message)))
	}
	// Output:
	// UNIQUE constraint failed: users.name
	// welcome, ada
	// welcome, bob
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
