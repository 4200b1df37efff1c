package mqsql_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"strings"

	"github.com/mq/mq/mqsql"
)

// db stands for the application's database. A whole program on SQLite is in interop/outbox/example_test.go.
var db = new(sql.DB)

func ExampleOutbox_Schema() {
	outbox, err := mqsql.New(db, mqsql.Options{Dialect: mqsql.PostgreSQL, Table: "shop.outbox"})
	if err != nil {
		log.Fatal(err)
	}
	for _, statement := range outbox.Schema() { // Put these in a migration, or call Create.
		start, _, _ := strings.Cut(statement, " (")
		fmt.Println(start)
	}
	// Output:
	// CREATE TABLE IF NOT EXISTS "shop"."outbox"
	// CREATE TABLE IF NOT EXISTS "shop"."outbox_id"
}

func ExampleOutbox_Retry() {
	ctx := context.Background()
	outbox, err := mqsql.New(db, mqsql.Options{Dialect: mqsql.PostgreSQL})
	if err != nil {
		log.Fatal(err)
	}
	for row, err := range outbox.Rows(ctx) {
		if err == nil && row.Refusal != "" {
			log.Printf("trying a message for %q again, after: %s", row.Message.Topic, row.Refusal)
			err = outbox.Retry(ctx, row.ID)
		}
		if err != nil {
			log.Fatal(err)
		}
	}
}
