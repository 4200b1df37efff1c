//go:build unix

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/mqhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func openStore(t *testing.T, path string) *mq.Broker {
	b, err := mq.Open(path, mq.Options{UnsafeNoSync: true})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	return b
}

func urlOf(t *testing.T, h http.Handler) string {
	server := httptest.NewServer(http.StripPrefix("/mq", h))
	t.Cleanup(server.Close)
	return server.URL + "/mq"
}

// waysIn turn the path of a closed store into what stands for FILE.
var waysIn = map[string]func(t *testing.T, path string) string{
	"file": func(_ *testing.T, path string) string { return path },
	"socket": func(t *testing.T, path string) string {
		require.NoError(t, mqhttp.ServeSocket(openStore(t, path)))
		return path
	},
	"url": func(t *testing.T, path string) string {
		address := urlOf(t, mqhttp.Handler(openStore(t, path), mqhttp.Options{Token: testToken, AllowChanges: true, MaxRequestBytes: 64 << 10}))
		return strings.Replace(address, "//", "//:"+testToken+"@", 1)
	},
}

// stuckStore has a and b awaiting a retry by group g, and c ready.
func stuckStore(t *testing.T) string {
	path := storeOf(t, "a\nb\nc")
	withBroker(t, path, func(b *mq.Broker) {
		c, err := b.NewConsumer(mq.ConsumerOptions{Group: "g", Topic: "t", Backoff: []time.Duration{time.Hour}})
		require.NoError(t, err)
		for range 2 {
			d, err := c.Receive(t.Context())
			require.NoError(t, err)
			require.NoError(t, d.Nack(errors.New("card declined")))
		}
	})
	return path
}

func TestCommandsDoTheSameByEachWayIn(t *testing.T) {
	for name, wayIn := range waysIn {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			file := wayIn(t, stuckStore(t))
			stuck := decodeLines[message](t, succeed(t, "pending", "list", file, "g", "--json"))
			copied := filepath.Join(t.TempDir(), "copy.db")
			words := strings.NewReplacer("FILE", file, "ID-A", stuck[0].ID, "ID-B", stuck[1].ID, "COPY", copied)
			for _, step := range []struct {
				command string
				status  int
				output  string // It is a pattern for all of standard output, and then standard error.
			}{
				{"pending list FILE g", 0, `ID +TOPIC +KEYS +STATE +ATTEMPTS +DUE +ERROR +BODY\n(\w+  t +- +retrying +1  [-\d]+ [:\d]+  card declined  [ab]\n){2}`},
				{"pending retry FILE g ID-A nope", 1, `1 message retried\nmqctl: .*"nope".*\n`},
				{"pending abandon FILE g ID-B --json", 0, `\{"abandoned":1\}\n`},
				{"group pause FILE g", 0, `paused group g\n`},
				{"group list FILE", 0, `GROUP .* PAUSED\ng .* yes\n`},
				{"consume FILE t -g g", 0, `mqctl: group "g" is paused.*\n`},
				{"group resume FILE g --json", 0, `\{"resumed":"g"\}\n`},
				{"consume FILE t -g g --tag email", 1, `mqctl: .*--change-filter.*\n`},
				{"consume FILE t -g other --tag email", 0, ``},
				{"consume FILE t -g other --change-filter", 0, ``},
				{"group delete FILE other", 0, `deleted group other\n`},
				{"consume FILE t -g g --raw", 0, `a\nc\n`},
				{"consume FILE typo -g g", 1, `mqctl: there is no topic "typo"\n`},
				{"dlq list FILE g --newest", 0, `STORED .*\n.* card declined  b\n`},
				{"dlq redrive FILE g ID-A ID-B", 1, `1 dead letter redriven\nmqctl: group "g" has no dead letter "\w+"\n`},
				{"consume FILE t -g g --json", 0, `\{"id":.*"attempt":1,"body":"b"\}\n`},
				{"dlq discard FILE g --all", 0, `0 dead letters discarded\n`},
				{"group seek FILE g t 1h", 0, `moved group g: 3 messages to replay, 0 skipped\nGROUP .*\ng +t +3 .*\n`},
				{"send FILE t d --delay 1h --unique-key D --expire 7d", 0, `sent \w+\n`},
				{"send FILE t e --unique-key D", 0, `not sent: a duplicate of \w+\n`},
				{"send FILE t f --at 2130-01-02 --unique-key F", 0, `sent \w+\n`},
				{"scheduled move FILE t F 30m", 0, `1 message moved\n`},
				{"scheduled list FILE t --json", 0, `.*"due":.*"uniqueKey":"F","body":"f"\}\n.*"expireAt":.*"body":"d"\}\n`},
				{"scheduled cancel FILE t D F", 0, `2 messages cancelled\n`},
				{"send FILE t g -k K -t new -p n=1 --queue 3", 0, `sent \w+\n`},
				{"lookup FILE t K --json", 0, `.*"queueId":3,.*"tag":"new","keys":\["K"\],"properties":\{"n":"1"\},"body":"g"\}\n`},
				{"peek FILE t --newest --limit 3 --raw", 0, `g\nc\nb\n`},
				{"peek FILE t --from latest", 0, ``},
				{"peek FILE ..", 1, `mqctl: .*"\.\.".*\n`},
				{"topic create FILE ns%u --max-age 1h", 0, `TOPIC .*\nns%u +4 .* 1h0m0s\n`},
				{"topic delete FILE ns%u", 0, `deleted topic ns%u\n`},
				{"group delete FILE g", 0, `deleted group g\n`},
				{"compact FILE", 0, `compacted .* from .*iB to .*iB\n`},
				{"verify FILE", 0, `.* is intact\n`},
				{"backup FILE COPY", 0, `copied .*\n`},
				{"peek COPY t --raw", 0, `a\nb\nc\ng\n`},
				{"stats FILE", 0, `(?s).* on disk, .*\nt +4 +4 .*`},
			} {
				args := strings.Fields(step.command)
				for i := range args {
					args[i] = words.Replace(args[i])
				}
				r := shell{}.run(args...)
				require.Regexp(t, regexp.MustCompile(`\A`+step.output+`\z`), r.out+r.err, step.command)
				require.Equal(t, step.status, r.status, step.command)
			}
		})
	}
}

func TestManyLinesAreSentUpToABadOneByEachWayIn(t *testing.T) {
	var input, want strings.Builder
	for i := range 2500 {
		switch i % 900 {
		case 7: // Only the Log takes this, and only alone.
			fmt.Fprintf(&input, `{"body":"","dedupKey":"%d"}`+"\n", i)
			want.WriteString("\n")
		default:
			fmt.Fprintf(&input, `{"body":"%0100d"}`+"\n", i)
			fmt.Fprintf(&want, "%0100d\n", i)
		}
	}
	input.WriteString(`{"body":"x","queue":99}` + "\n" + `{"body":"after"}`)
	for name, wayIn := range waysIn {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			file := wayIn(t, storeOf(t, ""))
			r := piping(input.String()).run("send", file, "t", "--json")
			r.failed(t, exitFailed, "line 2501: ")
			r.failed(t, exitFailed, "(sent 2500 messages before it)")
			assert.Equal(t, want.String(), succeed(t, "peek", file, "t", "--raw"))
			assert.Equal(t, want.String(), succeed(t, "consume", file, "t", "-g", "g", "--raw"))
		})
	}
}

func TestOnAStoreInUse(t *testing.T) {
	path := storeOf(t, strings.Repeat("x\n", 1500))
	b := openStore(t, path)
	shell{}.run("stats", path).failed(t, exitFailed, "err = mqhttp.ServeSocket(b)")
	require.NoError(t, mqhttp.ServeSocket(b))

	shell{}.run("compact", path, "--retention", "1h").failed(t, exitFailed, "leave out --retention")
	shell{}.run("export", path, t.TempDir()).failed(t, exitFailed, "a copy that 'mqctl backup' makes")
	shell{}.run("scheduled", "cancel", path, "t", "\xff").failed(t, exitFailed, "not UTF-8")
	assert.Contains(t, succeed(t, "__complete", "peek", path, ""), "t\n")

	broken := writerFunc(func([]byte) (int, error) { return 0, errors.New("no space left") })
	shell{stdout: broken}.run("consume", path, "t", "-g", "g").failed(t, exitFailed, "no space left")
	assert.Equal(t, 1, decodeLines[message](t, succeed(t, "consume", path, "t", "-g", "g", "--limit", "1", "--json"))[0].Attempt)

	p, err := b.NewProducer(mq.ProducerOptions{})
	require.NoError(t, err)
	printed := 0
	sendingMore := writerFunc(func(text []byte) (int, error) {
		printed += strings.Count(string(text), "\n")
		_, err := p.Send(t.Context(), mq.Message{Topic: "t", Body: []byte("more")})
		return len(text), err
	})
	shell{stdout: sendingMore}.succeed(t, "peek", path, "t", "--raw")
	assert.Equal(t, 1500, printed, "peek ends where the topic ended")
}

func TestAWriterKeptOutByAReaderIsNotToldToServeTheSocket(t *testing.T) {
	t.Parallel()
	path := storeOf(t, "a")
	output, stop := background(t, "web", path)
	nextOutput(t, output)
	shell{}.run("send", path, "t", "b").failed(t, exitFailed, "only reads it")
	assert.Equal(t, result{}, stop())
}

func TestACommandWaitsAMomentForTheFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		b, err := mq.Open(path, mq.Options{})
		require.NoError(t, err)
		time.AfterFunc(700*time.Millisecond, func() { assert.NoError(t, b.Close()) })
		succeed(t, "send", path, "t", "a")
	})
}

func TestAURLNeedsItsToken(t *testing.T) {
	address := urlOf(t, mqhttp.Handler(openStore(t, storeOf(t, "a")), mqhttp.Options{Token: testToken, AllowChanges: true}))
	shell{}.run("stats", address).failed(t, exitFailed, `set MQCTL_AUTHORIZATION to "Bearer TOKEN"`)
	assert.Contains(t, succeed(t, "verify", strings.Replace(address, "//", "//me:"+testToken+"@", 1)), "//me:xxxxx@")
	t.Setenv("MQCTL_AUTHORIZATION", "Bearer "+testToken)
	assert.Equal(t, "a\n", succeed(t, "peek", address, "t", "--raw"))
}

func TestAURLThatLeadsElsewhereSaysSo(t *testing.T) {
	page := mqhttp.Handler(openStore(t, storeOf(t, "a")), mqhttp.Options{Authorize: func(*http.Request) bool { return true }})
	guarded := urlOf(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password == "secret" || r.Header.Get("Authorization") == "Bearer token" {
			page.ServeHTTP(w, r)
		} else {
			http.Redirect(w, r, "/login", http.StatusFound)
		}
	}))
	shell{}.run("stats", guarded).failed(t, exitFailed, `answered "302 Found"; check the address, and the credentials`)
	withPassword := strings.Replace(guarded, "//", "//me:secret@", 1)
	assert.Equal(t, "a\n", succeed(t, "peek", withPassword, "t", "--raw"))
	shell{}.run("verify", withPassword).failed(t, exitFailed, "AllowChanges")
	t.Setenv("MQCTL_AUTHORIZATION", "Bearer token")
	for _, end := range []string{"", "/", "/api/", "/#/topics/t", "/index.html"} {
		assert.Equal(t, "a\n", succeed(t, "peek", guarded+end, "t", "--raw"))
	}
	shell{}.run("send", guarded, "t", "x").failed(t, exitFailed, "AllowChanges")
	shell{}.run("stats", guarded+"/wrong").failed(t, exitFailed, "give the address of the queue's page")
	shell{}.run("salvage", guarded, newPath(t)).failed(t, exitFailed, "needs the store's file")

	other := urlOf(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>") }))
	shell{}.run("stats", other).failed(t, exitFailed, "is not that of a queue")
	copied := newPath(t)
	shell{}.run("backup", other, copied).failed(t, exitFailed, "is not that of a queue")
	assert.NoFileExists(t, copied)
}

// background runs a command until stop, which returns how it has ended.
func background(t *testing.T, args ...string) (output *bufio.Scanner, stop func() result) {
	ctx, cancel := context.WithCancel(t.Context())
	r, w := io.Pipe()
	ended := make(chan result, 1)
	go func() {
		ended <- shell{ctx: ctx, stdout: w}.run(args...)
		w.Close()
	}()
	return bufio.NewScanner(r), func() result {
		cancel()
		return <-ended
	}
}

func nextOutput(t *testing.T, output *bufio.Scanner) string {
	require.True(t, output.Scan())
	return output.Text()
}

func TestFollowGetsWhatAnotherCommandSends(t *testing.T) {
	path := storeOf(t, "a")
	output, stop := background(t, "consume", path, "t", "-g", "g", "--follow", "--raw")
	assert.Equal(t, "a", nextOutput(t, output))
	succeed(t, "send", path, "t", "b")
	assert.Equal(t, "b", nextOutput(t, output))
	stop().failed(t, exitInterrupted, "interrupted")
	assert.Empty(t, succeed(t, "consume", path, "t", "-g", "g"))
	assert.NoFileExists(t, path+".sock")
}

func TestServeLetsOtherCommandsInEvenAfterAKill(t *testing.T) {
	path := newPath(t)
	for _, signal := range []os.Signal{os.Kill, os.Interrupt} {
		cmd := process(t, "serve", path, "--listen", "127.0.0.1:0")
		stdout, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		nextOutput(t, bufio.NewScanner(stdout))
		succeed(t, "send", path, "t", signal.String())
		require.NoError(t, cmd.Process.Signal(signal))
		assert.Equal(t, signal == os.Kill, cmd.Wait() != nil)
		succeed(t, "verify", path)
	}
	assert.Equal(t, []string{"killed", "interrupt"}, bodiesIn(t, path))
	left, err := filepath.Glob(path + "*")
	require.NoError(t, err)
	assert.Equal(t, []string{path}, left)
}

func statusOf(t *testing.T, method, address string, change func(*http.Request)) (int, string) {
	request, err := http.NewRequestWithContext(t.Context(), method, address, nil)
	require.NoError(t, err)
	if change != nil {
		change(request)
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(body)
}

func TestWebLetsInOnlyItsTokenHostAndOrigin(t *testing.T) {
	for name, wayIn := range waysIn {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			file := wayIn(t, stuckStore(t))
			for _, allowed := range []bool{false, true} {
				output, stop := background(t, "web", file, "--json", fmt.Sprint("--allow-changes=", allowed))
				page := decodeLines[map[string]string](t, nextOutput(t, output))[0]["url"]
				require.Regexp(t, `^http://127.0.0.1:\d+/\w{26}/$`, page)
				origin := page[:len(page)-28]
				expect := func(want int, method, address string, change func(*http.Request)) string {
					status, body := statusOf(t, method, address, change)
					assert.Equal(t, want, status, "%s: %s", address, body)
					return body
				}
				assert.Contains(t, expect(200, "GET", strings.TrimSuffix(page, "/"), nil), "<title>")
				assert.Contains(t, expect(200, "GET", page+"api/overview", nil), fmt.Sprint(`"readOnly":`, !allowed))
				expect(403, "GET", origin+"/api/overview", nil)
				assert.Regexp(t, `^{"error":".*new address each time.*","code":"wrong-address"}`, expect(403, "GET", origin+"/OLD/api/overview", nil))
				assert.Contains(t, expect(404, "GET", page+"api/topics/a..b", nil), `"code":"not-found"`)
				expect(403, "GET", origin+"/"+strings.Repeat("A", 26)+"/", nil)
				expect(421, "GET", page, func(r *http.Request) { r.Host = "other.test" })
				expect(404, "GET", page+"%2e%2e/mq/api/overview", nil)
				expect(403, "POST", page+"api/groups/g/pause", func(r *http.Request) { r.Header.Set("Origin", "http://other.test") })
				expect(map[bool]int{true: 200, false: 403}[allowed], "POST", page+"api/groups/g/pause", func(r *http.Request) { r.Header.Set("Origin", origin) })
				expect(map[bool]int{true: 200, false: 403}[allowed], "POST", page+"api/groups/g/pause", func(r *http.Request) {
					r.Header.Set("Origin", "http://proxy.test")
					r.Header.Set("Mq-Client", "page")
				})
				expect(map[bool]int{true: 200, false: 403}[allowed], "GET", page+"api/backup", nil)
				assert.Equal(t, allowed, strings.Contains(succeed(t, "group", "list", page), "PAUSED"))
				assert.Equal(t, result{}, stop())
			}
		})
	}
	// The store is missing, so that nothing would listen even if the address were let through.
	shell{}.run("web", newPath(t), "--listen", ":0").failed(t, exitFailed, "not a loopback address")
}
