package remoting_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/rocketmq/frame"
)

type exchange struct {
	Session, Name     string
	FromServer        bool
	Request, Response []byte
}

func TestJavaClientReplay(t *testing.T) {
	data, err := os.ReadFile("testdata/java.jsonl")
	require.NoError(t, err)
	sessions := map[string][]exchange{}
	for line := range bytes.Lines(data) {
		var e exchange
		require.NoError(t, json.Unmarshal(line, &e))
		sessions[e.Session] = append(sessions[e.Session], e)
	}
	require.Len(t, sessions, 3)
	for name, session := range sessions {
		t.Run(name, func(t *testing.T) {
			simulate(t, none, func(r *rig) {
				p := &replay{rig: r, client: r.dial()}
				for _, e := range session {
					p.play(e)
				}
				halves := 0
				for _, body := range r.stored(p.half.Fields["b"]) {
					if body == string(p.half.Body) {
						halves++
					}
				}
				assert.Equal(t, 2, halves, "one committed at once, and one after a check")
			})
		})
	}
}

// replay sends recorded requests byte for byte. As the recording is a sample,
// it makes up the requests left out, and it puts our own offsets in those that
// end a transaction.
type replay struct {
	*rig
	client *client
	half   *frame.Command // This is the recorded send.
	end    fields         // These name the latest half.
}

func (p *replay) decode(b []byte) *frame.Command {
	cmd, err := frame.Read(bytes.NewReader(b))
	require.NoError(p, err)
	return cmd
}

func (p *replay) play(e exchange) {
	c, request := p.client, p.decode(e.Request)
	if e.FromServer {
		got := <-c.asked
		for got.Code != request.Code {
			got = <-c.asked
		}
		p.compare(e.Name, request, got, got.Code == checkTransaction)
		return
	}
	if request.Code == endTransaction {
		if !strings.Contains(e.Name, "after_check") && !strings.Contains(e.Name, "commit") {
			p.note(c.ok(p.half.Code, p.half.Fields, string(p.half.Body)))
		}
		maps.Copy(request.Fields, p.end)
		e.Request = encode(p.T, request)
	}

	answer := c.expect(request.Opaque)
	c.write(e.Request)
	synctest.Wait()
	if request.Flag&frame.Oneway != 0 {
		assert.Empty(p, answer, e.Name)
		return
	}
	if e.Response == nil { // 4.5.2 does not answer an unknown code.
		assert.EqualValues(p, 3, (<-answer).Code, e.Name)
		return
	}
	want := p.decode(e.Response)
	if strings.Contains(e.Name, "long_poll") {
		assert.Empty(p, answer, "%s is held", e.Name)
		tag := map[int32]string{0: "TAGS=TagA", 20: "TAGS=other"}[want.Code]
		c.ok(send, with(to(request.Fields["topic"], tag), "queueId", request.Fields["queueId"]), "wakes it")
	}
	got := <-answer
	assert.Equal(p, want.Opaque, got.Opaque, e.Name)
	assert.Equal(p, request.Binary, got.Binary, e.Name)
	p.compare(e.Name, want, got, slices.Contains([]int32{pull, queryKey, view}, request.Code))

	switch {
	case strings.Contains(e.Name, "half"):
		p.half = request
		p.note(got)
	case strings.Contains(e.Name, "delayed"):
		time.Sleep(2 * time.Second)
	case strings.Contains(e.Name, "sql92_consumer"): // Each rebalance raises the versions.
		c.ok(heartbeat, nil, strings.ReplaceAll(string(request.Body), `"subVersion":1`, `"subVersion":2`))
	}
}

func (p *replay) note(sent *frame.Command) {
	p.end = with(fields{}, "commitLogOffset", logOffset(p, sent), "tranStateTableOffset", sent.Fields["queueOffset"])
}

func (p *replay) compare(name string, want, got *frame.Command, holdsRecords bool) {
	require.Equal(p, want.Code, got.Code, "%s: %s", name, got.Remark)
	assert.Equal(p, want.Flag, got.Flag, name)
	if want.Code == 1 {
		return // Clients read only the remark of an error.
	}
	assert.Equal(p, slices.Sorted(maps.Keys(want.Fields)), slices.Sorted(maps.Keys(got.Fields)), name)
	for field, value := range want.Fields {
		assert.Equal(p, form(value), form(got.Fields[field]), "%s: %s", name, field)
	}
	switch {
	case holdsRecords:
		assert.Equal(p, len(want.Body) == 0, len(records(p, got.Body)) == 0, name)
	case len(want.Body) == 0:
		assert.Empty(p, got.Body, name)
	default: // 4.9 corrected a name's spelling.
		assert.Equal(p, parse(p, bytes.ReplaceAll(bytes.ReplaceAll(want.Body, []byte("SynFlag"), []byte("SysFlag")), []byte(":10911"), []byte(":9876"))),
			parse(p, got.Body), name)
	}
}

var ids, numbers = regexp.MustCompile(`[0-9A-F]{32}`), regexp.MustCompile(`^[0-9]+$`)

// form hides the ids and numbers in a value.
func form(value string) string {
	return numbers.ReplaceAllString(ids.ReplaceAllString(value, "ID"), "N")
}
