//go:build unix && cgo

package outbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqsql"
	"github.com/mq/mq/mqtest"
)

// asRelay makes the test binary run a relay, and says when it is killed.
const asRelay = "MQ_TEST_AS_RELAY"

func relayUntilKilled(driver, address, path string) {
	kill := func() {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
	when := os.Getenv(asRelay)
	hook := mq.SendHook{
		Before: func(ctx context.Context, _ *mq.Message) (context.Context, error) {
			if when == "before the commit" {
				kill()
			}
			return ctx, nil
		},
		After: func(_ context.Context, _ mq.Message, _ mq.SendResult, err error) {
			if err == nil && when == "after the commit" {
				kill()
			} else if err == nil {
				time.AfterFunc(rand.N(20*time.Millisecond), kill)
			}
		},
	}
	db := must(sql.Open(driver, address))
	// Receipts must fit MaxMessageSize, so this makes for many small batches.
	b := must(mq.Open(path, mq.Options{UnsafeNoSync: true, DedupWindow: time.Millisecond, MaxMessageSize: 500}))
	outbox := must(mqsql.New(db, mqsql.Options{Dialect: dialects[driver]}))
	log.Fatal(outbox.Relay(context.Background(), b, mq.ProducerOptions{Hooks: []mq.SendHook{hook}}))
}

func TestEachRowEntersOnceAcrossKills(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		path := filepath.Join(t.TempDir(), "queue.db")
		var want []string
		for round := range 12 {
			ms, bodies := numbered(fmt.Sprint(round, "-"), 40)
			r.commit(ms...)
			want = append(want, bodies...)
			cmd := exec.CommandContext(t.Context(), os.Args[0], r.driver, r.address, path)
			cmd.Env = append(os.Environ(), asRelay+"="+[]string{"before the commit", "after the commit", "at any time", "at any time"}[round%4])
			out, err := cmd.CombinedOutput()
			require.EqualError(t, err, "signal: killed", "%s", out)
		}
		b, err := mq.Open(path, mq.Options{UnsafeNoSync: true})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, b.Close()) })
		require.NotEmpty(t, mqtest.Sent(t, b, "t"))
		r.relay(b)
		r.drain(0)
		assert.Equal(t, want, bodiesIn(t, b))
		assert.Equal(t, 1, keysIn(t, b))
	})
}
