package mqhttp_test

import (
	"crypto/rand"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// pipedResponse is a response whose writes block until its client reads.
type pipedResponse struct {
	http.ResponseWriter
	to io.Writer
}

func (p pipedResponse) Write(data []byte) (int, error) { return p.to.Write(data) }

// piped starts a request, and returns its body once the handler is blocked.
func (r *rig) piped(request *http.Request) *io.PipeReader {
	from, to := io.Pipe()
	r.t.Cleanup(func() { from.Close() })
	go func() {
		defer func() {
			err, _ := recover().(error) // A handler breaks the connection by a panic.
			to.CloseWithError(err)
		}()
		r.handler.ServeHTTP(pipedResponse{httptest.NewRecorder(), to}, request)
	}()
	synctest.Wait()
	return from
}

func (r *rig) startBackup() *io.PipeReader {
	return r.piped(httptest.NewRequestWithContext(r.t.Context(), http.MethodGet, "/mq/api/backup", nil))
}

func (r *rig) copiesOnDisk() int {
	names, err := filepath.Glob(r.path + "?*")
	require.NoError(r.t, err)
	return len(names)
}

func (r *rig) sendNoise(size int) {
	noise := make([]byte, size)
	rand.Read(noise)
	r.send("t", string(noise))
}

func requireWholeBackup(t *testing.T, body io.Reader) {
	data, err := io.ReadAll(body)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "copy.db")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	restored := openRig(t, path, mq.Options{})
	restored.get("verify")
	require.EqualValues(t, 1, restored.get("topics/t")["messages"])
}

func TestAStalledBackupBlocksNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.sendNoise(100_000)
		stalled := r.startBackup()
		r.get("verify")
		r.post("compact", "")
		requireWholeBackup(t, r.startBackup())
		requireWholeBackup(t, stalled)
		assert.Zero(t, r.copiesOnDisk())
	})
}

func TestStalledBackupsGiveWayAndDoNotFillTheDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.sendNoise(100_000)
		var stalled []io.Reader
		for range 8 {
			stalled = append(stalled, r.startBackup())
		}
		time.Sleep(time.Minute)
		requireWholeBackup(t, r.startBackup())
		synctest.Wait()
		assert.LessOrEqual(t, r.copiesOnDisk(), 3)
		_, err := io.ReadAll(stalled[0])
		assert.ErrorIs(t, err, http.ErrAbortHandler, "its client must not take it for whole")
	})
}

func TestSlowBackupsKeepTheirPlaces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.sendNoise(500_000)
		ended := make(chan error, 3)
		for range cap(ended) {
			body := r.startBackup()
			go func() {
				var err error
				for err == nil {
					time.Sleep(time.Second)
					_, err = body.Read(make([]byte, 32<<10))
				}
				ended <- err
			}()
		}
		assert.Equal(t, "busy", r.expect(http.StatusTooManyRequests, "GET backup", "")["code"])
		for range cap(ended) {
			assert.Equal(t, io.EOF, <-ended)
		}
	})
}
