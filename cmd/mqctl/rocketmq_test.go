package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/mq/mq/internal/rocketmq/frame"
	"github.com/mq/mq/internal/rocketmq/transfer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDumpAgreesWithRocketMQ(t *testing.T) {
	type expected struct {
		File     string
		Position int64
		Decoded  struct {
			ClientMsgID, Topic, BodySha256 string
			QueueOffset                    int64
			Properties                     map[string]string
		}
	}
	for _, release := range []string{"4.5.2", "4.9.8"} {
		want := decodeLines[expected](t, string(contentOf(t, realStores+release+"/expected.jsonl")))
		got := decodeLines[message](t, succeed(t, "dump", realStores+release, "--json"))
		require.Len(t, got, len(want))
		for i, m := range got {
			w := want[i]
			assert.Equal(t, fmt.Sprintln(w.File, w.Position, w.Decoded.Topic, w.Decoded.QueueOffset, w.Decoded.ClientMsgID, w.Decoded.Properties["TAGS"], w.Decoded.BodySha256),
				fmt.Sprintln(filepath.Base(m.File), m.Position, m.Topic, m.QueueOffset, m.ID, m.Tag, fmt.Sprintf("%x", sha256.Sum256([]byte(m.Content())))))
		}
		assert.Equal(t, len(want)+1, strings.Count(succeed(t, "dump", realStores+release), "\n"))
		assert.Equal(t, "0\n1\n", succeed(t, "dump", realStores+release, "--topic", "RMQ_SYS_TRANS_OP_HALF_TOPIC", "--limit", "2", "--raw"))
	}
}

func TestATornTailIsReportedAndTheRestIsUsed(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(realStores+"4.9.8/commitlog")))
	require.NoError(t, os.Truncate(filepath.Join(dir, "00000000000000131072"), 17800))
	const cause = "00000000000000131072, byte 17766 (log offset 148838): torn tail"

	r := shell{}.run("dump", dir, "--json")
	r.failed(t, exitFailed, cause)
	assert.Equal(t, 68, strings.Count(r.out, "\n"))

	path := newPath(t)
	r = shell{}.run("import", path, dir)
	r.failed(t, exitFailed, cause)
	assert.Regexp(t, `(?s)loaded +57  messages.*skipped +1  damaged or torn`, r.out)
	assert.Equal(t, []transfer.Imported{{Messages: 1, Earlier: 68}}, decodeLines[transfer.Imported](t, succeed(t, "import", path, realStores+"4.9.8", "--json")))
	assert.Contains(t, succeed(t, "dlq", "list", path, "cg_orders"), "always fails orders")
}

func TestImportConsumeAndExport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // Fake time is before the log's pending delay is due.
		path, again, dir := newPath(t), newPath(t), filepath.Join(t.TempDir(), "store", "commitlog")
		succeed(t, "import", path, realStores+"4.9.8")
		assert.Regexp(t, `\Acommit orders \d+\nunknown orders \d+\n\z`, succeed(t, "consume", path, "T_orders", "-g", "g", "--tag", "tx", "--raw"))

		succeed(t, "send", path, "t", "next week", "--delay", "168h")
		r := shell{}.run("export", path, dir, "--file-size", "64KiB")
		assert.Zero(t, r.status)
		assert.Contains(t, r.out, "wrote 58 messages, 2 pending delays and 0 open halves to 3 files")
		assert.Contains(t, r.err, "would deliver 1 message early")
		shell{}.run("export", path, dir).failed(t, exitFailed, "is not empty")

		succeed(t, "import", again, filepath.Dir(dir))
		assert.Equal(t, succeed(t, "topic", "list", path), succeed(t, "topic", "list", again))
		assert.Equal(t, succeed(t, "peek", path, "T_orders"), succeed(t, "peek", again, "T_orders"))
	})
}

// serving runs serve until the returned function is called.
func serving(t *testing.T, args ...string) (addr string, stop func() result) {
	ctx, cancel := context.WithCancel(t.Context())
	announced, stdout := io.Pipe()
	ended := make(chan result, 1)
	go func() {
		ended <- shell{ctx: ctx, stdout: stdout}.run(append([]string{"serve", "--json", "--listen", "127.0.0.1:0"}, args...)...)
		stdout.Close()
	}()
	var line struct{ Address string }
	require.NoError(t, json.NewDecoder(announced).Decode(&line))
	return line.Address, func() result {
		cancel()
		return <-ended
	}
}

// sendOverTheWire makes RocketMQ's SEND_MESSAGE request, and returns the response.
func sendOverTheWire(t *testing.T, addr, body string) *frame.Command {
	conn, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	defer conn.Close()
	request, err := (&frame.Command{Code: 10, Language: "GO", Body: []byte(body), Fields: map[string]string{
		"producerGroup": "p", "topic": "t", "defaultTopic": "TBW102", "defaultTopicQueueNums": "4",
		"queueId": "0", "sysFlag": "0", "bornTimestamp": "1", "flag": "0",
	}}).Append(nil)
	require.NoError(t, err)
	_, err = conn.Write(request)
	require.NoError(t, err)
	response, err := frame.Read(conn)
	require.NoError(t, err)
	return response
}

func TestServe(t *testing.T) {
	path := newPath(t)
	addr, stop := serving(t, path)
	assert.Zero(t, sendOverTheWire(t, addr, "from a client").Code)
	shell{}.run("serve", newPath(t), "--listen", addr).failed(t, exitFailed, "see --listen")
	assert.Zero(t, stop().status)

	addr, stop = serving(t, path, "--credentials", fileOf(t, "\ufeff# the shop\r\nshop s3cret # since May\r\n"))
	assert.NotZero(t, sendOverTheWire(t, addr, "unsigned").Code)
	assert.Zero(t, stop().status)
	assert.Equal(t, []string{"from a client"}, bodiesIn(t, path))

	r := shell{}.run("serve", path, "--credentials", fileOf(t, "shop:s3cret"))
	r.failed(t, exitFailed, "line 1: expected")
	assert.NotContains(t, r.err, "s3cret")
	shell{}.run("serve", path, "--credentials", fileOf(t, "# none")).failed(t, exitFailed, "has no keys")
}

func TestGroupsKeepTheirPlacesThroughExportAndImport(t *testing.T) {
	path, again, store := storeOf(t, "a\nb\nc\nd\ne\nf"), newPath(t), t.TempDir()
	assert.Equal(t, "a\nb\nc\n", succeed(t, "consume", path, "t", "-g", "g", "--limit", "3", "--raw"))
	r := shell{}.run("export", path, filepath.Join(store, "commitlog"))
	assert.Contains(t, r.err, "the offsets of 1 group to "+filepath.Join(store, "config"))
	assert.Regexp(t, `loaded +1  groups`, succeed(t, "import", again, store))
	assert.Equal(t, "d\ne\nf\n", succeed(t, "consume", again, "t", "-g", "g", "--raw"))
}

func TestExportReplacesNoConfig(t *testing.T) {
	path, store := storeOf(t, "a"), t.TempDir()
	config := filepath.Join(store, "config")
	succeed(t, "consume", path, "t", "-g", "g")
	assert.Contains(t, shell{}.run("export", path, t.TempDir()).err, "is not named commitlog; see --config")
	succeed(t, "export", path, t.TempDir(), "--config", config)
	written := contentOf(t, filepath.Join(config, "topics.json"))

	succeed(t, "send", path, "other", "b")
	shell{}.run("export", path, t.TempDir(), "--config", config).failed(t, exitFailed, "topics.json exists; an export replaces no file")
	r := shell{}.run("export", path, filepath.Join(store, "commitlog"))
	assert.Zero(t, r.status)
	assert.Contains(t, r.err, "offsets are not written, since "+filepath.Join(config, "topics.json")+" exists")
	assert.Equal(t, written, contentOf(t, filepath.Join(config, "topics.json")))
}
