package main

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/engine/store/storetest"
	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func readingCommands(t *testing.T, path string) [][]string {
	return [][]string{
		{"peek", path, "t"}, {"lookup", path, "t", "k"}, {"stats", path}, {"topic", "list", path}, {"group", "list", path},
		{"dlq", "list", path, "g"}, {"verify", path}, {"backup", path, newPath(t)}, {"salvage", path, newPath(t)},
		{"export", path, t.TempDir(), "--file-size", "4KiB"},
	}
}

func changingCommands(path string) [][]string {
	return [][]string{
		{"consume", path, "t", "-g", "g"}, {"compact", path}, {"topic", "delete", path, "t"}, {"group", "delete", path, "g"},
		{"group", "seek", path, "g", "t", "latest"}, {"dlq", "redrive", path, "g", "--all"}, {"dlq", "discard", path, "g", "--all"},
	}
}

func TestReadingChangesNoFile(t *testing.T) {
	path := newPath(t)
	succeed(t, "send", path, "t", "a", "-k", "k")
	succeed(t, "consume", path, "t", "-g", "g")
	before := contentOf(t, path)
	for _, args := range readingCommands(t, path) {
		succeed(t, args...)
		assert.True(t, bytes.Equal(before, contentOf(t, path)), args)
	}
	entries, err := os.ReadDir(filepath.Dir(path))
	require.NoError(t, err)
	assert.Len(t, entries, 1)
}

func TestAMistypedPathCreatesNoStore(t *testing.T) {
	path := newPath(t)
	for _, args := range slices.Concat(readingCommands(t, path), changingCommands(path), [][]string{
		{"import", path, path + ".log"}, {"send", path, "t", "--file", path + ".txt"},
	}) {
		shell{}.run(args...).failed(t, exitFailed, filepath.Base(path))
		assert.NoFileExists(t, path, args)
	}
}

func TestAStoreInUseIsExplained(t *testing.T) {
	path := storeOf(t, "a")
	withBroker(t, path, func(*mq.Broker) {
		for _, args := range [][]string{{"stats", path}, {"send", path, "t", "b"}, {"salvage", path, newPath(t)}} {
			shell{}.run(args...).failed(t, exitFailed, "is in use by another process; stop that process")
		}
	})
}

func TestUsageErrorsAreOneLine(t *testing.T) {
	path := newPath(t)
	for line, cause := range map[string]string{
		"pek":                           "peek",
		"topic FILE list":               "needs one of list, create, delete",
		"peek FILE":                     "TOPIC is missing",
		"send FILE t hello world":       `"world" is one argument too many`,
		"send FILE t a --whole":         "BODY goes with neither",
		"send FILE t --dedup-key k":     "would store one line only",
		"send FILE t a -p amount":       "is not NAME=VALUE",
		"send FILE t --max-size 1GiB":   "the limit is 128 MiB",
		"export FILE x --file-size 1GB": "KiB, MiB",
		"consume FILE t":                `"group" not set`,
		"peek FILE t --limit 0":         "a limit is a whole number from 1",
		"peek FILE t --raw --json":      "either --raw or --json",
		"group seek FILE g t 0":         "a position is earliest, latest",
		"dlq discard FILE g":            "either ids or --all",
	} {
		args := strings.Fields(line)
		if i := slices.Index(args, "FILE"); i >= 0 {
			args[i] = path
		}
		shell{}.run(args...).failed(t, exitUsage, cause)
	}
	assert.NoFileExists(t, path)
}

func TestEveryCommandHasExamplesAndIsInTheManual(t *testing.T) {
	manual, root := string(contentOf(t, "../../docs/mqctl.md")), rootCommand(new(app))
	flags := []string{"--help"}
	flagsIn := func(text string) []string { return regexp.MustCompile(`--[a-z][a-z-]+`).FindAllString(text, -1) }
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		assert.Contains(t, cmd.Example, cmd.CommandPath())
		flags = append(flags, flagsIn(cmd.LocalFlags().FlagUsages())...)
		for _, c := range cmd.Commands() {
			check(c)
			if cmd != root {
				assert.Regexp(t, "(?m)^\\| `"+cmd.Name()+" [^|]*"+c.Name()+"`", manual)
			} else if !c.HasSubCommands() {
				assert.Contains(t, manual, "`"+c.Use+"`")
			}
		}
	}
	check(root)
	assert.Subset(t, flags, flagsIn(manual))
}

func TestCompletionOffersTheStoresNames(t *testing.T) {
	path := storeOf(t, "a")
	succeed(t, "consume", path, "t", "-g", "billing")
	assert.Equal(t, "t\n:4\n", succeed(t, "__complete", "peek", path, ""))
	assert.Equal(t, "billing\n:4\n", succeed(t, "__complete", "dlq", "list", path, ""))
	assert.Equal(t, "billing\n:4\n", succeed(t, "__complete", "consume", path, "t", "--group", ""))
	assert.Equal(t, ":4\n", succeed(t, "__complete", "peek", newPath(t), ""))
	assert.Contains(t, succeed(t, "completion", "bash"), "__start_mqctl")
}

func TestTopicsAndGroups(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		succeed(t, "topic", "create", path, "t", "--max-age", "24h")
		succeed(t, "topic", "create", path, "t", "--queues", "8")
		shell{}.run("topic", "create", path, "t", "--queues", "2").failed(t, exitFailed, "already has 8")
		piping("a\nb\nc").succeed(t, "send", path, "t")
		succeed(t, "consume", path, "t", "-g", "billing", "--limit", "1")
		time.Sleep(time.Minute)

		summary, tables, _ := strings.Cut(succeed(t, "stats", path), "\n")
		assert.Regexp(t, `iB on disk, .* in use, 0 open halves, 0 damaged records`, summary)
		tables, room, _ := strings.Cut(tables, "\nROOM")
		assert.Regexp(t, `(?s)unconsumed messages +310 B.*consumed history +155 B.*Group "billing" is furthest behind, on topic "t"`, room)
		assert.Equal(t, `
TOPIC  QUEUES  MESSAGES  DELAYED  TOTAL  DROPPED  MAX-AGE
t           8         3        0      3        0  24h0m0s

GROUP    TOPIC  READY  RETRYING  DEAD  DROPPED  OLDEST
billing  t          2         0     0        0  1m0s

GROUP    TOPIC  ACKED
billing  t          1
`, tables)
		stats := decodeLines[mq.Stats](t, succeed(t, "stats", path, "--json"))[0]
		assert.Equal(t, stats.Groups, decodeLines[mq.GroupStats](t, succeed(t, "group", "list", path, "--json")))
		assert.Equal(t, stats.Topics, decodeLines[mq.TopicStats](t, succeed(t, "topic", "list", path, "--json")))

		assert.EqualValues(t, 3, decodeLines[mq.GroupStats](t, succeed(t, "group", "seek", path, "billing", "t", "earliest", "--json"))[0].Ready)
		assert.Equal(t, "a\nb\nc\n", succeed(t, "consume", path, "t", "-g", "billing", "--raw"))
		succeed(t, "group", "delete", path, "billing")
		assert.Empty(t, succeed(t, "group", "list", path))
		succeed(t, "topic", "delete", path, "t")
		assert.Empty(t, succeed(t, "topic", "list", path))
	})
}

func TestDeadLetters(t *testing.T) {
	path := storeOf(t, "a\nb\nc")
	withBroker(t, path, func(b *mq.Broker) {
		c, err := b.NewConsumer(mq.ConsumerOptions{Group: "g", Topic: "t"})
		require.NoError(t, err)
		for range 3 {
			d, err := c.Receive(t.Context())
			require.NoError(t, err)
			require.NoError(t, d.Nack(mq.Permanent(errors.New("card declined"))))
		}
		require.NoError(t, b.Flush(t.Context()))
	})
	assert.Regexp(t, ` t +- +1  card declined  a\n`, succeed(t, "dlq", "list", path, "g"))
	letters := decodeLines[message](t, succeed(t, "dlq", "list", path, "g", "--json"))
	require.Len(t, letters, 3)

	r := shell{}.run("dlq", "discard", path, "g", letters[1].ID, "typo")
	r.failed(t, exitFailed, `has no dead letter "typo"`)
	assert.Equal(t, "1 dead letter discarded\n", r.out)
	assert.JSONEq(t, `{"redriven":2}`, succeed(t, "dlq", "redrive", path, "g", "--all", "--json"))
	assert.Equal(t, "a\nc\n", succeed(t, "consume", path, "t", "-g", "g", "--raw"))
	assert.Empty(t, succeed(t, "dlq", "list", path, "g"))
}

// The application's Retention may be longer than the library's default.
func TestConsumedMessagesExpireOnlyWhenAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := storeOf(t, strings.Repeat(strings.Repeat("x", 1000)+"\n", 1000))
		succeed(t, "consume", path, "t", "-g", "g")
		time.Sleep(1000 * time.Hour)
		succeed(t, "compact", path)
		assert.Equal(t, 1000, strings.Count(succeed(t, "peek", path, "t", "--raw"), "\n"))

		sizes := decodeLines[map[string]int64](t, succeed(t, "compact", path, "--retention", "24h", "--json"))[0]
		assert.Empty(t, succeed(t, "peek", path, "t"))
		assert.Less(t, sizes["bytesAfter"], sizes["bytesBefore"]/2)
		assert.Len(t, contentOf(t, path), int(sizes["bytesAfter"]))
	})
}

func TestBackupVerifyAndSalvage(t *testing.T) {
	path, backup, rescued := storeOf(t, "first\nthe victim\nlast"), newPath(t), newPath(t)
	succeed(t, "backup", path, backup)
	shell{}.run("backup", path, backup).failed(t, exitFailed, "replaces no file")
	assert.Contains(t, succeed(t, "verify", backup), "is intact")
	assert.Equal(t, bodiesIn(t, backup), bodiesIn(t, fileOf(t, succeed(t, "backup", path, "-"))))

	require.NoError(t, os.WriteFile(path, bytes.ReplaceAll(contentOf(t, path), []byte("victim"), []byte("viktim")), 0o600))
	shell{}.run("verify", path).failed(t, exitFailed, "'mqctl salvage'")
	r := shell{}.run("peek", path, "t", "--raw")
	r.failed(t, exitFailed, "damaged record")
	assert.Equal(t, "first\nlast\n", r.out)
	r = shell{}.run("export", path, t.TempDir(), "--file-size", "4KiB")
	r.failed(t, exitFailed, "damaged record")
	assert.Contains(t, r.out, "wrote 2 messages")

	r = shell{}.run("salvage", path, rescued)
	assert.Zero(t, r.status)
	assert.Contains(t, r.err, "lost: ")
	succeed(t, "verify", rescued)
	assert.Equal(t, []string{"first", "last"}, bodiesIn(t, rescued))
}

func TestCommandsSeeWhatIsOnlyInTheJournal(t *testing.T) {
	live := storeOf(t, "folded")
	var killed []byte
	withBroker(t, live, func(b *mq.Broker) {
		p, err := b.NewProducer(mq.ProducerOptions{})
		require.NoError(t, err)
		for range 5 {
			_, err := p.Send(t.Context(), mq.Message{Topic: "t", Body: []byte("later")})
			require.NoError(t, err)
		}
		killed = contentOf(t, live)
	})
	want := bodiesIn(t, live)
	require.Less(t, len(bodiesIn(t, fileOf(t, string(storetest.WithoutFrames(killed))))), len(want))

	path, backup, rescued := fileOf(t, string(killed)), newPath(t), newPath(t)
	assert.Equal(t, want, strings.Fields(succeed(t, "peek", path, "t", "--raw")))
	assert.EqualValues(t, len(want), decodeLines[mq.Stats](t, succeed(t, "stats", path, "--json"))[0].Topics[0].Messages)
	assert.Contains(t, succeed(t, "verify", path), "is intact")
	succeed(t, "backup", path, backup)
	succeed(t, "salvage", path, rescued)
	assert.True(t, bytes.Equal(killed, contentOf(t, path)), "reading changes nothing")
	succeed(t, "compact", path)
	for _, result := range []string{backup, rescued, path} {
		assert.Equal(t, want, bodiesIn(t, result))
	}
}

func TestSeekStatesWhatItReplaysAndWhatItSkips(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := storeOf(t, "retrying")
		time.Sleep(time.Hour)
		piping("a\nb").succeed(t, "send", path, "t")
		withBroker(t, path, func(b *mq.Broker) {
			c, err := b.NewConsumer(mq.ConsumerOptions{Group: "g", Topic: "t"})
			require.NoError(t, err)
			batch, err := c.ReceiveBatch(t.Context(), 3)
			require.NoError(t, err)
			require.Len(t, batch, 3)
			require.NoError(t, errors.Join(batch[0].Nack(mq.Snooze(time.Hour)), batch[1].Ack(), batch[2].Ack()))
		})
		assert.Regexp(t, `^moved group g: 2 messages to replay, 1 skipped\nGROUP .*\ng +t +2 +0 `, succeed(t, "group", "seek", path, "g", "t", "30m"))
		assert.Regexp(t, `^\{"group":"g",.*"ready":0,.*"replayed":0,"skipped":2\}\n$`, succeed(t, "group", "seek", path, "g", "t", "latest", "--json"))
	})
}
