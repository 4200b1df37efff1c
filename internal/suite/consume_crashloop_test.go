package suite_test

import (
	"context"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

const killerStoreVariable = "MQ_TEST_KILLER_STORE"

func TestAMessageThatKillsTheProcessDiesWithoutItsNeighbours(t *testing.T) {
	if path := os.Getenv(killerStoreVariable); path != "" {
		consumeUntilKilled(t, path)
	}
	r := newRig(t)
	r.sendText("t", "before", "beside", "killer", "behind", "after", "last")
	require.NoError(t, r.Close())
	for runs := 1; ; runs++ {
		require.Less(t, runs, 10, "the process is still being killed")
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
		child.Env = append(os.Environ(), killerStoreVariable+"="+r.path)
		output, err := child.CombinedOutput()
		require.Error(t, err)
		if string(output) == "drained" {
			break
		}
		require.Equal(t, "killed", string(output))
	}
	r.open()
	letters := collect(t, r.DeadLetters(t.Context(), "g"))
	require.Len(t, letters, 1)
	assert.Equal(t, "killer", string(letters[0].Body))
	assert.Equal(t, "the process stopped while handling it", letters[0].LastError)
	assert.Subset(t, r.bodies("done"), []string{"before", "beside", "behind", "after", "last"})
}

// consumeUntilKilled takes all it can before it handles any, so that the
// neighbours are in flight whenever the killer strikes.
func consumeUntilKilled(t *testing.T, path string) {
	die := func(words string) {
		_, _ = os.Stdout.WriteString(words)
		self, _ := os.FindProcess(os.Getpid())
		_ = self.Kill()
		time.Sleep(time.Hour)
	}
	r := &rig{t: t, path: path, opts: mq.Options{UnsafeNoSync: true}}
	r.open()
	c := r.worker(mq.ConsumerOptions{MaxAttempts: 2})
	for g := r.stats().Groups[0]; g.Ready > 0; g = r.stats().Groups[0] {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		batch, _ := c.ReceiveBatch(ctx, 10) // the last one may only convict the killer
		cancel()
		for _, d := range batch {
			if string(d.Body) == "killer" {
				die("killed")
			}
		}
		for _, d := range batch {
			r.sendText("done", string(d.Body))
			require.NoError(t, d.Ack())
		}
	}
	require.NoError(t, r.Close())
	die("drained")
}

// reopenAsKilled goes on from the file as a kill would leave it.
func (r *rig) reopenAsKilled() {
	r.t.Helper()
	image := r.fileImage()
	require.NoError(r.t, r.Close())
	require.NoError(r.t, os.WriteFile(r.path, image, 0o600))
	r.open()
}

func TestSuspectsOfAKillDoNotEachWaitOutBatchWait(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		const count = 200
		opts := mq.ConsumerOptions{BatchWait: 5 * time.Second}
		r.sendMany(count, nil)
		for range 3 {
			require.NoError(t, errorOnly(r.worker(opts).ReceiveBatch(t.Context(), 50)))
			r.reopenAsKilled()
		}
		c, start, alone := r.worker(opts), time.Now(), 0
		for acked := 0; acked < count; {
			batch, err := c.ReceiveBatch(t.Context(), 50)
			require.NoError(t, err)
			for _, d := range batch {
				require.NoError(t, d.Ack())
			}
			if len(batch) == 1 {
				alone++
			}
			acked += len(batch)
		}
		require.Greater(t, alone, 10, "the kills made no suspects")
		require.LessOrEqual(t, time.Since(start), opts.BatchWait)
	})
}
