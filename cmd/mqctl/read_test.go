package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mq/mq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func numbers(from, to int) string {
	var text strings.Builder
	for i := from; i < to; i++ {
		fmt.Fprintln(&text, i)
	}
	return text.String()
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestConsumeGoesOnWhereItStopped(t *testing.T) {
	path := storeOf(t, numbers(0, 1000))
	assert.Equal(t, numbers(0, 300), succeed(t, "consume", path, "t", "-g", "g", "--raw", "--limit", "300"))
	assert.Equal(t, numbers(300, 1000), succeed(t, "consume", path, "t", "-g", "g", "--raw"))
	assert.Empty(t, succeed(t, "consume", path, "t", "-g", "g"))
	assert.Empty(t, succeed(t, "consume", path, "t", "-g", "late", "--from", "latest"))
	assert.Equal(t, numbers(0, 1000), succeed(t, "peek", path, "t", "--raw"))

	shell{}.run("consume", path, "typo", "-g", "g").failed(t, exitFailed, `there is no topic "typo"`)
	assert.NotContains(t, succeed(t, "topic", "list", path), "typo")
}

func TestConsumeAcksOnlyWhatItHasWritten(t *testing.T) {
	path := storeOf(t, numbers(0, 1000))
	var written bytes.Buffer
	fillsUp := writerFunc(func(p []byte) (int, error) {
		if written.Len() > 0 {
			return 0, errors.New("no space left")
		}
		return written.Write(p)
	})
	shell{stdout: fillsUp}.run("consume", path, "t", "-g", "g", "--raw").failed(t, exitFailed, "no space left")
	require.NotZero(t, written.Len())

	for _, m := range decodeLines[message](t, succeed(t, "consume", path, "t", "-g", "g", "--json")) {
		require.Equal(t, 1, m.Attempt, "the failure spent no attempt")
		fmt.Fprintln(&written, m.Content())
	}
	assert.Equal(t, numbers(0, 1000), written.String())
}

func TestConsumeWithAReaderThatIsSlowOrStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := storeOf(t, "a\nb")
		pager, stuck := io.Pipe()
		defer pager.Close()
		ctx, interrupt := context.WithCancel(t.Context())
		time.AfterFunc(time.Minute, interrupt)
		shell{ctx: ctx, stdout: stuck}.run("consume", path, "t", "-g", "g").failed(t, exitInterrupted, "interrupted")

		var written bytes.Buffer
		slow := writerFunc(func(p []byte) (int, error) {
			time.Sleep(48 * time.Hour)
			return written.Write(p)
		})
		shell{stdout: slow}.succeed(t, "consume", path, "t", "-g", "g", "--raw")
		assert.Equal(t, "a\nb\n", written.String())
		assert.Empty(t, succeed(t, "consume", path, "t", "-g", "g"))
	})
}

func TestConsumeFiltersAndKeepsOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		piping(`{"body":"a","orderKey":"1","tag":"x","properties":{"n":"1"}}
			{"body":"b","orderKey":"1","tag":"y","properties":{"n":"2"}}
			{"body":"c","orderKey":"2","tag":"x","properties":{"n":"3"}}`).succeed(t, "send", path, "t", "--json")
		assert.Equal(t, "a\nc\n", succeed(t, "consume", path, "t", "-g", "tags", "--raw", "--tag", "x"))
		assert.Equal(t, "b\nc\n", succeed(t, "consume", path, "t", "-g", "sql", "--raw", "--where", "n > 1"))
		assert.Equal(t, "a\nc\nb\n", succeed(t, "consume", path, "t", "-g", "fair", "--raw", "--key-concurrency", "1"))
		assert.Equal(t, "a\nc\n", succeed(t, "consume", path, "t", "-g", "slow", "--raw", "--key-rate", "0.001"))

		withBroker(t, path, func(b *mq.Broker) {
			c, err := b.NewConsumer(mq.ConsumerOptions{Group: "ordered", Topic: "t", Ordered: true})
			require.NoError(t, err)
			d, err := c.Receive(t.Context())
			require.NoError(t, err)
			require.NoError(t, d.Nack(mq.RetryAfter(time.Hour, errors.New("later"))))
		})
		assert.Equal(t, "c\n", succeed(t, "consume", path, "t", "-g", "ordered", "--raw", "--ordered"))
	})
}

func TestConsumeReportsWhatItCannotDeliver(t *testing.T) {
	t.Run("a damaged record", func(t *testing.T) {
		path := storeOf(t, "first\nthe victim\nlast")
		require.NoError(t, os.WriteFile(path, bytes.ReplaceAll(contentOf(t, path), []byte("victim"), []byte("viktim")), 0o600))
		r := shell{}.run("consume", path, "t", "-g", "g", "--raw")
		r.failed(t, exitFailed, "passed over 1 damaged record")
		assert.Equal(t, "first\nlast\n", r.out)
		succeed(t, "consume", path, "t", "-g", "g")
	})
	t.Run("a body that does not inflate", func(t *testing.T) {
		path := storeOf(t, "first")
		withBroker(t, path, func(b *mq.Broker) {
			const compressed = 1
			_, err := b.Log().Append(t.Context(), mq.Entry{RawRecord: mq.RawRecord{Topic: "t", SysFlag: compressed, Body: []byte("not zlib")}})
			require.NoError(t, err)
		})
		r := shell{}.run("consume", path, "t", "-g", "g", "--raw")
		r.failed(t, exitFailed, "1 message could not be delivered")
		assert.Equal(t, "first\n", r.out)
		succeed(t, "consume", path, "t", "-g", "g")
		assert.Contains(t, succeed(t, "dlq", "list", path, "g"), "does not inflate")

		letter := succeed(t, "dlq", "list", path, "g", "--json")
		assert.Contains(t, letter, `"bodyCompressed":true`)
		piping(letter).run("send", path, "again", "--json").failed(t, exitFailed, "does not inflate")
	})
}

func TestPeekFromAndLookup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		id := strings.Fields(succeed(t, "send", path, "t", "old", "-k", "k"))[1]
		time.Sleep(time.Hour)
		piping("new\nnewer").succeed(t, "send", path, "t", "-k", "k")

		assert.Equal(t, "new\nnewer\n", succeed(t, "peek", path, "t", "--raw", "--from", "30m"))
		assert.Equal(t, "new\n", succeed(t, "peek", path, "t", "--raw", "--from", time.Now().Format(time.DateTime), "--limit", "1"))
		assert.Equal(t, "old\nnew\nnewer\n", succeed(t, "lookup", path, "t", "k", "--raw"))
		assert.Equal(t, "old\n", succeed(t, "lookup", path, "t", id, "--raw"))
		shell{}.run("lookup", path, "t", "other").failed(t, exitFailed, `has the key or id "other"`)
	})
}

func TestNothingThatSteersATerminalReachesIt(t *testing.T) {
	const nasty = "\x1b[2J\a\r\x7f\u009b\u202e"
	path, terminal := newPath(t), shell{columns: 300}
	succeed(t, "send", path, "t", nasty, "-t", nasty, "-k", nasty, "-p", nasty+"="+nasty)
	succeed(t, "send", path, "t", "\x9b\xff")
	for _, args := range [][]string{
		{"peek", path, "t"}, {"peek", path, "t", "--raw"}, {"peek", path, "t", "--json"},
		{"consume", path, "t", "-g", "g"}, {"peek", nasty, "t"}, {"peek", "--" + nasty},
	} {
		r := terminal.run(args...)
		assert.Regexp(t, `\A[ -~\n]+\z`, r.out+r.err, args)
		assert.Contains(t, r.out+r.err, "[2J", args)
	}
	assert.Contains(t, terminal.succeed(t, "peek", path, "t"), `\x1b[2J\a\r\x7f\u009b\u202e`)
	assert.Equal(t, nasty+"\n\x9b\xff\n", succeed(t, "peek", path, "t", "--raw"), "a pipe gets the bytes")
	terminal.run("backup", path, "-").failed(t, exitFailed, "a backup is binary")
}

func TestTablesAreAlignedAndFitTheTerminal(t *testing.T) {
	path, long := newPath(t), strings.Repeat("0123456789", 10)
	succeed(t, "send", path, "t", long, "-t", "订单标签")
	succeed(t, "send", path, "t", "b", "-t", "e\u0301", "-k", "key-1")
	afterID := func(table string) (rows []string) {
		for line := range strings.Lines(table) {
			rows = append(rows, strings.TrimSuffix(line[55:], "\n"))
		}
		return rows
	}
	terminal := shell{columns: 93}
	assert.Equal(t, []string{
		"TAG       KEYS   BODY",
		"订单标签  -      01234567890123456789…",
		"e\u0301         key-1  b",
	}, afterID(terminal.succeed(t, "peek", path, "t")))
	assert.Contains(t, terminal.succeed(t, "peek", path, "t", "--full"), long)
	assert.Contains(t, terminal.succeed(t, "consume", path, "t", "-g", "g"), long)
	assert.Contains(t, succeed(t, "peek", path, "t"), long)
}

func TestProgressShowsOnlyForLongWorkOnATerminal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slowly := func() io.Reader {
			r, w := io.Pipe()
			go func() {
				for range 3 {
					fmt.Fprintln(w, "line")
					time.Sleep(time.Second)
				}
				w.Close()
			}()
			return r
		}
		assert.Equal(t, "\r10 B\r15 B\r      \r", shell{stdin: slowly(), columns: 80}.run("send", newPath(t), "t").err)
		assert.Empty(t, shell{stdin: slowly()}.run("send", newPath(t), "t").err)
		assert.Empty(t, shell{columns: 80}.run("send", newPath(t), "t", "quick").err)

		var screen bytes.Buffer
		b := bar{to: stream{&screen, 44}}
		b.show(0, 2048)
		time.Sleep(time.Second)
		b.show(1024, 2048)
		assert.Equal(t, "\r[#####-----]  50%  1 KiB of 2 KiB", screen.String())
	})
}
