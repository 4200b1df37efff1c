//go:build unix && cgo

package outbox_test

import (
	"database/sql"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	_ "github.com/lib/pq"
	"github.com/stretchr/testify/require"
)

var (
	errNoPostgres = errors.New("PostgreSQL is not installed; on Debian, run: apt-get install postgresql")
	stopPostgres  = func() {}
	schemas       atomic.Int64
)

// newPostgres returns the address of an empty schema, on the one server that all tests use.
func newPostgres(t *testing.T) string {
	address, err := startPostgres()
	if errors.Is(err, errNoPostgres) && os.Getenv("MQ_REQUIRE_POSTGRES") == "" {
		t.Skip(err)
	}
	require.NoError(t, err)
	db, err := sql.Open("postgres", address)
	require.NoError(t, err)
	defer db.Close()
	schema := fmt.Sprint("test", schemas.Add(1))
	_, err = db.Exec("CREATE SCHEMA " + schema)
	require.NoError(t, err)
	return address + " search_path=" + schema
}

var startPostgres = sync.OnceValues(func() (address string, _ error) {
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/pg_ctl")
	if onPath, err := exec.LookPath("pg_ctl"); err == nil {
		found = append(found, onPath)
	}
	if len(found) == 0 {
		return "", errNoPostgres
	}
	dir, err := os.MkdirTemp("/tmp", "mq-postgres") // The path of a socket must be short.
	if err != nil {
		return "", err
	}
	var owner *syscall.Credential
	control := func(args ...string) error {
		cmd := exec.Command(found[len(found)-1], append(args, "-D", filepath.Join(dir, "data"))...)
		cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Credential: owner}
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("pg_ctl %s: %w: %s", args[0], err, out)
		}
		return nil
	}
	stopPostgres = func() {
		_ = control("stop", "-m", "immediate") // It fails if the server never started.
		_ = os.RemoveAll(dir)
	}
	owner, err = unprivilegedOwner(dir)
	if err == nil {
		err = control("initdb", "-o", "--no-sync --auth=trust --username=test --encoding=UTF8 --locale=C")
	}
	if err == nil {
		err = control("start", "-l", filepath.Join(dir, "log"), "-o", "-F -h '' -p 5432 -k "+dir)
	}
	return "host=" + dir + " port=5432 user=test dbname=postgres sslmode=disable", err
})

// unprivilegedOwner gives a directory to the user "nobody" if the tests run as root, as which PostgreSQL does not.
func unprivilegedOwner(dir string) (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return nil, err
	}
	uid, badUID := strconv.Atoi(nobody.Uid)
	gid, badGID := strconv.Atoi(nobody.Gid)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(badUID, badGID, os.Chown(dir, uid, gid))
}
