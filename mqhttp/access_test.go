package mqhttp_test

import (
	"encoding/base64"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqhttp"
)

// documentedRoutes returns the routes in the manual's tables, for topic t and group g.
func documentedRoutes(t *testing.T) (reads, changes []string) {
	manual, err := os.ReadFile("../docs/http.md")
	require.NoError(t, err)
	for _, m := range regexp.MustCompile("(?m)^\\| `(GET|PUT|POST|DELETE) (\\S*?)(\\w+)`(?:, `(\\w+)`)? \\|").FindAllStringSubmatch(string(manual), -1) {
		for _, last := range strings.Fields(m[3] + " " + m[4]) {
			line := strings.NewReplacer("TOPIC", "t", "GROUP", "g").Replace(m[1] + " " + m[2] + last)
			if m[1] == http.MethodGet {
				reads = append(reads, line)
			} else {
				changes = append(changes, line)
			}
		}
	}
	require.Len(t, reads, 20)
	require.Len(t, changes, 19)
	return reads, changes
}

const token = "sixteen bytes: é"

func basic(userAndPassword string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(userAndPassword))
}

// everyRequest is the API's routes, and the page.
func everyRequest(t *testing.T) []string {
	reads, changes := documentedRoutes(t)
	return slices.Concat(reads, changes, []string{"GET /mq/", "GET /mq/app.js", "GET topics/t/messages/0/body", "OPTIONS answers", "GET nope"})
}

func TestOptionsThatNameNobodyLetNobodyIn(t *testing.T) {
	var logged strings.Builder
	b, err := mq.Open(filepath.Join(t.TempDir(), "queue.db"), mq.Options{Logger: slog.New(slog.NewTextHandler(&logged, nil))})
	require.NoError(t, err)
	defer b.Close()
	for advice, opts := range map[string]mqhttp.Options{
		"set Token or Authorize": {AllowChanges: true},
		"at least 16 bytes":      {Token: "only 15 bytes.."},
		"newline at one end":     {Token: token + "\n"},
		"only one of":            {Token: token, Authorize: everybody},
	} {
		r := (&rig{Broker: b, t: t}).guardedBy(opts)
		assert.Contains(t, logged.String(), advice)
		for _, line := range everyRequest(t) {
			for _, credentials := range []string{"", "Bearer " + opts.Token, basic(":" + opts.Token)} {
				response := r.request(line, "", "Authorization", credentials)
				assert.Equal(t, http.StatusForbidden, response.Code, line)
				assert.Contains(t, response.Body.String(), advice)
			}
		}
	}
}

func TestOnlyTheTokenGetsIn(t *testing.T) {
	r := newRig(t).guardedBy(mqhttp.Options{Token: token, AllowChanges: true})
	r.send("t", "secret")
	for _, line := range everyRequest(t) {
		for _, wrong := range []string{"", "Bearer ", token, "Bearer " + token + "x", "Bearer " + token[:15], "Token " + token, basic(token + ":"), "Basic " + token} {
			response := r.request(line, "", "Authorization", wrong)
			assert.Equal(t, http.StatusUnauthorized, response.Code, "%s with %q", line, wrong)
			assert.Regexp(t, "^Basic ", response.Header().Get("WWW-Authenticate"))
		}
	}
	for _, right := range []string{"Bearer " + token, "bearer  " + token, basic(":" + token), basic("ada:" + token)} {
		assert.Contains(t, r.request("GET topics/t/messages", "", "Authorization", right).Body.String(), "secret", right)
		assert.Equal(t, http.StatusOK, r.request("PUT topics/u", "", "Authorization", right).Code, right)
	}
}

func TestAuthorizeDecidesOnEachRequest(t *testing.T) {
	isAdmin := func(r *http.Request) bool { return r.Header.Get("Cookie") == "role=admin" }
	r := newRig(t).guardedBy(mqhttp.Options{Authorize: isAdmin, AllowChanges: true})
	assert.Equal(t, http.StatusOK, r.request("PUT topics/t", "", "Cookie", "role=admin").Code)
	for _, line := range everyRequest(t) {
		assert.Equal(t, "forbidden", r.expect(http.StatusForbidden, line, "")["code"], line)
	}
}

func TestChangesNeedTheOptionAndTheSameOrigin(t *testing.T) {
	r := newRig(t)
	r.send("t", "a", "b")
	r.fail(mq.ConsumerOptions{Group: "g", Topic: "t", MaxAttempts: 1}, 1)
	reads, changes := documentedRoutes(t)
	for i, line := range reads {
		if line == "GET groups/g/status" || line == "GET groups/g/wait" {
			reads[i] += "?topic=t&id=" + r.get("groups/g/dead").list("items")[0]["id"].(string)
		}
	}
	readOnly := r.with(mqhttp.Options{})
	before := r.get("overview")["totals"]

	assert.Equal(t, true, readOnly.get("overview")["readOnly"])
	wholeFile := []string{"GET backup", "GET verify"}
	for _, line := range slices.Concat(changes, wholeFile) {
		assert.Equal(t, "read-only", readOnly.expect(http.StatusForbidden, line, "")["code"])
		for _, header := range [][]string{
			{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Sec-Fetch-Site", "cross-site", "Mq-Client", "page"},
			{"Origin", "http://other.test"}, {"Origin", "null"}, {"Referer", "http://other.test/"},
			{"Origin", "http://other.test", "Authorization", "Bearer added by a proxy"},
		} {
			response := r.request(line, "", header...)
			assert.Equal(t, http.StatusForbidden, response.Code, line)
			assert.Contains(t, response.Body.String(), `"cross-origin"`)
		}
	}
	for _, line := range reads {
		assert.Equal(t, !slices.Contains(wholeFile, line), readOnly.request(line, "").Code == http.StatusOK, line)
	}
	for _, line := range []string{"GET backup", "HEAD backup", "GET verify"} {
		assert.Equal(t, http.StatusForbidden, readOnly.request(line, "").Code, line)
		assert.Equal(t, http.StatusForbidden, r.request(line, "", "User-Agent", "Mozilla/5.0").Code, "%s by an image, over plain HTTP", line)
		assert.Equal(t, http.StatusOK, r.request(line, "", "User-Agent", "Mozilla/5.0", "Sec-Fetch-Site", "none").Code, "%s, typed in", line)
	}
	assert.Equal(t, before, r.get("overview")["totals"])
	assert.Equal(t, http.StatusOK, r.request("POST groups/g/pause", "", "Sec-Fetch-Site", "same-origin").Code)
	assert.Equal(t, http.StatusOK, r.request("POST groups/g/pause", "", "Origin", "http://proxy.test", "Mq-Client", "page").Code)

	require.NoError(t, r.Close())
	r = openRig(t, r.path, mq.Options{ReadOnly: true})
	assert.Equal(t, true, r.get("overview")["readOnly"], "the broker is, whatever the option")
	assert.NotContains(t, r.get("overview"), "error")
	for _, line := range reads {
		assert.Equal(t, http.StatusOK, r.request(line, "").Code, "%s needs no write", line)
	}
}

func TestABodyStaysText(t *testing.T) {
	r := newRig(t)
	const body = "<html><script>alert(1)</script>"
	r.send("t", body)
	assert.NotContains(t, r.request("GET topics/t/messages", "").Body.String(), "<")
	download := r.request("GET topics/t/messages/0/body", "")
	assert.Equal(t, body, download.Body.String())
	assert.Equal(t, "application/octet-stream", download.Header().Get("Content-Type"))
	assert.Equal(t, "attachment; filename=message-0.bin", download.Header().Get("Content-Disposition"))
	for _, line := range []string{"GET /mq/", "GET /mq/missing", "GET overview", "GET topics/t/messages/0/body"} {
		header := r.request(line, "").Header()
		assert.Equal(t, "nosniff", header.Get("X-Content-Type-Options"))
		assert.Regexp(t, `^default-src 'none';.*frame-ancestors 'none'$`, header.Get("Content-Security-Policy"))
		assert.NotContains(t, header.Get("Content-Security-Policy"), "unsafe")
	}
}

func TestAnyPrefixWorks(t *testing.T) {
	r := newRig(t)
	r.send("ns%t", "a")
	for _, prefix := range []string{"", "/a/b", "/a/b/"} {
		r.handler = http.StripPrefix(prefix, mqhttp.Handler(r.Broker, mqhttp.Options{Authorize: everybody}))
		root := strings.TrimSuffix(prefix, "/") + "/"
		assert.Equal(t, "ns%t", r.get(root + "api/topics/ns%25t")["name"])
		page := r.request("GET "+root, "")
		assert.Equal(t, "text/html; charset=utf-8", page.Header().Get("Content-Type"))
		assert.Equal(t, http.StatusNotModified, r.request("GET "+root, "", "If-None-Match", page.Header().Get("ETag")).Code)
		assert.Equal(t, http.StatusNotFound, r.request("GET "+root+"../page.go", "").Code)
	}
	r = r.with(mqhttp.Options{})
	assert.Equal(t, "./mq/", r.request("GET /mq", "").Header().Get("Location"))
}
