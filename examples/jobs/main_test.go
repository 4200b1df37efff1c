package main

import (
	"bufio"
	"context"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqhttp"
	"github.com/mq/mq/mqtest"
)

func TestMain(m *testing.M) {
	if os.Getenv("BE_JOBS") != "" {
		main()
		return
	}
	m.Run()
}

func TestAFewMinutesAroundMidnight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(24*time.Hour - time.Minute) // A bubble begins at midnight UTC.
		broker := mqtest.New(t)
		ctx, stop := context.WithTimeout(t.Context(), 3*time.Minute+50*time.Second)
		defer stop()
		require.NoError(t, runBoth(ctx, broker, slog.New(slog.DiscardHandler)))

		deliveries := mqtest.Deliveries(t, broker, "workers")
		require.LessOrEqual(t, len(deliveries), 235*jobsPerSecond)
		acked := map[string]int{}
		for _, d := range deliveries {
			require.NotContains(t, []mqtest.Outcome{mqtest.Pending, mqtest.Lapsed}, d.Outcome, "each running job has finished")
			if d.Outcome == mqtest.Acked {
				acked[d.Tag]++
			}
		}
		require.Len(t, acked, 4, "each kind has been done")
		require.Equal(t, []report{{Day: "2000-01-01"}}, mqtest.Jobs(t, broker, reportJob))

		var causes string
		for letter, err := range broker.DeadLetters(t.Context(), "workers") {
			require.NoError(t, err)
			causes += letter.LastError + "\n"
		}
		require.Contains(t, causes, "upload-7.pdf is not an image")
		require.Contains(t, causes, "ran past its Timeout")

		outcomes := map[mqtest.Outcome]bool{}
		for _, d := range mqtest.Deliveries(t, broker, "partner") {
			require.Equal(t, 1, d.Attempt, "an outage spends no attempt")
			outcomes[d.Outcome] = true
		}
		require.Len(t, outcomes, 2)
	})
}

func TestAReminderIsReplacedAndThenAborted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker := mqtest.New(t)
		producer, err := broker.NewProducer(mq.ProducerOptions{})
		require.NoError(t, err)
		s := shop{aborter: broker, producer: producer}
		require.NoError(t, s.addToCart(t.Context(), "ada"))
		first := mqtest.Waiting(t, broker, "jobs")[0]

		time.Sleep(time.Minute)
		require.NoError(t, s.addToCart(t.Context(), "ada"))
		waiting := mqtest.Waiting(t, broker, "jobs")
		require.Len(t, waiting, 1)
		require.Equal(t, time.Minute, waiting[0].DeliverAt.Sub(first.DeliverAt))

		require.NoError(t, s.checkOut(t.Context(), "ada"))
		require.Empty(t, mqtest.Waiting(t, broker, "jobs"))
	})
}

// start runs the program as a process. stop sends it SIGTERM, and expects it to end well.
func start(t *testing.T, args ...string) (output *bufio.Reader, stop func()) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no SIGTERM")
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "BE_JOBS=1"), os.Stderr
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	return bufio.NewReader(out), func() {
		require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
		require.NoError(t, cmd.Wait())
	}
}

// startOnFile also returns the queue's path and the page's address.
func startOnFile(t *testing.T, args ...string) (path, address string, stop func()) {
	path = filepath.Join(t.TempDir(), "jobs.db")
	output, stop := start(t, append(args, "-file", path, "-port", "0")...)
	line, err := output.ReadString('\n')
	require.NoError(t, err)
	return path, strings.TrimSpace(line[strings.LastIndex(line, "http://"):]), stop
}

// patience is spent only by a failing test.
const patience = 2 * time.Minute

func TestWorkersInAProcessOfTheirOwn(t *testing.T) {
	for _, route := range []string{"file", "page"} {
		t.Run(route, func(t *testing.T) {
			path, address, stopShop := startOnFile(t, "-only", "shop")
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			conn, err := mqhttp.Dial(ctx, path, mqhttp.DialOptions{})
			require.NoError(t, err)
			defer conn.Close()
			producer, err := conn.NewProducer(mq.ProducerOptions{})
			require.NoError(t, err)
			sent, err := reportJob.Send(ctx, producer, report{Day: "2000-01-01"}, mq.Message{})
			require.NoError(t, err)

			_, stopWorkers := start(t, "-only", "workers", "-dial", map[string]string{"file": path, "page": address}[route])
			status, err := conn.Wait(ctx, "workers", reportJob.Topic, sent.ID)
			require.NoError(t, err)
			require.Equal(t, mq.StateAcked, status.State)
			stopWorkers()
			stopShop()
		})
	}
}

func TestItServesThePageAndStopsOnSIGTERM(t *testing.T) {
	path, address, stop := startOnFile(t)
	withoutToken := "http://" + address[strings.Index(address, "@")+1:]
	for target, want := range map[string]int{address: http.StatusOK, withoutToken: http.StatusUnauthorized} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, target, nil)
		require.NoError(t, err)
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		require.Equal(t, want, response.StatusCode, target)
	}
	require.FileExists(t, path+".sock")

	stop()
	require.NoFileExists(t, path+".sock")
	broker, err := mq.Open(path, mq.Options{ReadOnly: true})
	require.NoError(t, err)
	defer broker.Close()
	require.NoError(t, broker.Verify(t.Context()))
}
