package mqhttp_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/conformance"
	"github.com/mq/mq/mqhttp"
)

// storeVariable makes the test binary serve the socket of a store, until its input ends.
const storeVariable = "MQHTTP_TEST_STORE"

func TestMain(m *testing.M) {
	conformance.Main(dialAddress)
	if path := os.Getenv(storeVariable); path != "" {
		b, err := mq.Open(path, mq.Options{UnsafeNoSync: true, Logger: quiet})
		if err == nil {
			err = mqhttp.ServeSocket(b)
		}
		fmt.Println(err)
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	m.Run()
}

func dialAddress(address string) (mq.Conn, error) {
	return mqhttp.Dial(context.Background(), address, mqhttp.DialOptions{Token: dialToken, Logger: quiet})
}

var lacks = []string{"SendInTransaction", "ProducerOptions.Check", "ProducerOptions.CheckInterval", "ProducerOptions.MaxChecks"}

func TestAURLConformsThoughRepliesAreLost(t *testing.T) {
	t.Parallel()
	conformance.Run(t, conformance.Subject{Dial: dialAddress, Lacks: lacks, Start: func(t *testing.T, _ ...string) conformance.Server {
		s := serve(t, mq.Options{})
		s.loseReplies(func(verb string) bool { return (verb == "send" || verb == "join") && rand.N(20) == 0 })
		return conformance.Server{Address: s.url, Restart: s.restart}
	}})
}

// storeProcess serves a new store's socket from another process, and returns how to kill and replace that.
func storeProcess(t *testing.T) (path string, restart func()) {
	if runtime.GOOS == "windows" {
		t.Skip("there is no socket")
	}
	path = filepath.Join(t.TempDir(), "q.db")
	kill := func() {}
	restart = func() {
		kill()
		cmd := exec.Command(os.Args[0])
		cmd.Env = append(os.Environ(), storeVariable+"="+path)
		_, err := cmd.StdinPipe()
		require.NoError(t, err)
		out, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		kill = func() {
			require.NoError(t, cmd.Process.Kill())
			require.Error(t, cmd.Wait())
		}
		outcome, _ := bufio.NewReader(out).ReadString('\n')
		require.Equal(t, "<nil>\n", outcome)
	}
	t.Cleanup(func() { kill() })
	restart()
	return path, restart
}

func TestASocketConformsThoughItsProcessIsKilled(t *testing.T) {
	t.Parallel()
	conformance.Run(t, conformance.Subject{Dial: dialAddress, Lacks: lacks, Start: func(t *testing.T, _ ...string) conformance.Server {
		path, restart := storeProcess(t)
		return conformance.Server{Address: path, Restart: restart}
	}})
}

func TestSendsAreStoredOnceAcrossKills(t *testing.T) {
	t.Parallel()
	const total = 1000
	path, restart := storeProcess(t)
	conn, err := dialAddress(path)
	require.NoError(t, err)
	defer conn.Close()
	p, err := conn.NewProducer(mq.ProducerOptions{})
	require.NoError(t, err)
	outcomes, window := make(chan error, total), make(chan struct{}, 8)
	go func() {
		for n := range total {
			window <- struct{}{}
			if err := p.SendAsync(t.Context(), job(n), func(_ mq.SendResult, err error) { <-window; outcomes <- err }); err != nil {
				outcomes <- err
			}
		}
	}()
	for n := range total {
		require.NoError(t, <-outcomes)
		if n%200 == 10 {
			restart()
		}
	}
	c, err := conn.NewConsumer(mq.ConsumerOptions{Group: "g", Topic: "t"})
	require.NoError(t, err)
	for n := range total {
		d, err := c.Receive(t.Context())
		require.NoError(t, err)
		require.Equal(t, job(n).Body, d.Body)
		require.NoError(t, d.Ack())
	}
}
