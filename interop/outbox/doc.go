// Package outbox tests package mqsql on real SQLite, which needs a C compiler, and on a
// real PostgreSQL server, which the tests start in a temporary directory.
//
// Without PostgreSQL's programs on PATH or where Debian puts them, its tests are
// skipped, unless MQ_REQUIRE_POSTGRES is set.
package outbox
