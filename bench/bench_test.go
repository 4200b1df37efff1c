package main

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var tiny = sizes{name: "Tiny", rounds: 1, window: 5 * time.Millisecond, crowd: 32, batch: 20, backlog: 1000, stock: 200, cold: 1 << 20, drain: 1 << 20}

func TestMain(m *testing.M) {
	becomeVictim()
	os.Exit(m.Run())
}

// Each trial checks its own work against the system's count and the keys that
// arrive; TestCheatsAreCaught shows that those checks can fail.
func TestEveryRow(t *testing.T) {
	dir := t.TempDir()
	c := config{sizes: tiny, dir: dir, chart: filepath.Join(t.TempDir(), "chart.svg")}
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	if race { // the official client has races of its own
		c.systems = strings.Join(slices.DeleteFunc(systemNames(), func(name string) bool { return name == client.name }), ",")
	}
	var out bytes.Buffer
	results, err := run(&out, c)
	require.NoError(t, err)
	require.Len(t, results, len(rows(tiny)))

	for _, r := range results {
		assert.Contains(t, out.String(), "### "+r.title)
		require.Len(t, r.series, len(r.entries), "labels in %s must differ", r.name)
		for label, s := range r.series {
			assert.Positive(t, s[0].count, "%s: %s", r.name, label)
			if r.name != "scale-heap" && r.metric.name != cpuEach.name { // so little may be lost in the noise
				assert.Positive(t, s.median(r.metric), "%s: %s", r.name, label)
			}
			if runtime.GOOS == "linux" && strings.HasPrefix(r.name, "send-") {
				assert.GreaterOrEqual(t, s.median(amplification), 1.0, "%s: %s", r.name, label)
			}
		}
		for _, target := range r.targets {
			for _, s := range append(target.others, target.subject) {
				if s.lacks() == "" && (!race || s.name != client.name) {
					assert.Contains(t, r.series, s.label(), "a target of %s", r.name)
				}
			}
		}
	}

	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)

	svg, err := os.ReadFile(c.chart)
	require.NoError(t, err)
	var chart struct {
		Panels []struct {
			Text []string `xml:"g>text"`
		} `xml:"g"`
	}
	require.NoError(t, xml.Unmarshal(svg, &chart))
	require.Len(t, chart.Panels, len(panels))
	assert.Contains(t, chart.Panels[0].Text, quantity(results[0].series[ours.name].median(rate)))
}

// forgetful drops single sends, and delivers its first message again and again.
type forgetful struct {
	broker
	first receipt
}

func (f *forgetful) send(*message) error { return nil }

func (f *forgetful) receive() (receipt, error) {
	r, err := f.broker.receive()
	if f.first.count == 0 {
		f.first = r
	}
	return f.first, err
}

func TestCheatsAreCaught(t *testing.T) {
	s, err := newSession(tiny, t.TempDir())
	require.NoError(t, err)
	cheat := system{open: func(dir string, b bodies) (queue, error) {
		q, err := ours.open(dir, b)
		return &forgetful{broker: q.(broker)}, err
	}}
	_, err = s.try(entry{cheat, sends(1, small)})
	assert.ErrorContains(t, err, "holds 0 messages")
	_, err = s.try(entry{cheat, consumes(small, 10)})
	assert.ErrorContains(t, err, "but sent")
}

func TestChoosingAndProfiling(t *testing.T) {
	c := config{sizes: tiny, dir: t.TempDir(), only: "^send-1$", systems: "mq, raw", cpuProfile: filepath.Join(t.TempDir(), "cpu.prof")}
	c.sizes.rounds = 2
	results, err := run(io.Discard, c)
	require.NoError(t, err)
	require.Len(t, results, 1)
	assert.Len(t, results[0].series, 2)
	assert.Len(t, results[0].series[raw.name], 2)

	data, err := os.ReadFile(c.cpuProfile)
	require.NoError(t, err)
	p, err := profile.ParseData(data)
	require.NoError(t, err)
	assert.GreaterOrEqual(t, time.Duration(p.DurationNanos), 2*tiny.window)
}

func TestBadFlagsAreRefusedBeforeAnyWork(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "missing", "file")
	for message, c := range map[string]config{
		"-only: ":           {only: "("},
		`no system "kafka"`: {systems: "mq,kafka"},
		"nothing to run":    {only: "scale", systems: "raw"},
		"-dir: ":            {dir: missing},
		"-chart: ":          {chart: missing},
		"-cpuprofile: ":     {cpuProfile: missing},
	} {
		var out bytes.Buffer
		c.sizes = tiny
		_, err := run(&out, c)
		assert.ErrorContains(t, err, message)
		assert.Empty(t, out.String())
	}
}

func TestVerdicts(t *testing.T) {
	perSecond := func(counts ...int64) (s series) {
		for _, n := range counts {
			s = append(s, sample{count: n, elapsed: time.Second})
		}
		return s
	}
	r := result{row{metric: rate}, map[string]series{
		ours.name: perSecond(900, 10, 400), plainBolt.name: perSecond(50), sqlite.name: perSecond(100), raw.name: perSecond(1000),
	}}
	for _, c := range []struct {
		target            target
		measured, outcome string
	}{
		{atLeast(4, ours, plainBolt, sqlite), "4.00 ×", "met"},
		{atLeast(0.5, ours, raw), "0.400 ×", "**missed**"},
		{atMost(1.5, ours, raw).of(timeEach), "2.50 ×", "**missed**"},
		{atMost(500, ours), "400", "met"},
		{atLeast(4, ours, plainBolt, jetStreamSynced), "8.00 ×", "not judged: a peer was left out"},
	} {
		v, ok := c.target.judge(r)
		require.True(t, ok)
		assert.Equal(t, []string{c.measured, c.outcome}, []string{v.measured, v.outcome})
	}
	_, ok := atLeast(1, ours, jetStream).judge(r)
	assert.False(t, ok)
}

func TestDocumentsAreJSON(t *testing.T) {
	for _, m := range document.slots(4) {
		assert.Len(t, m.number(7).body(), document.size)
		assert.True(t, json.Valid(m.body()))
	}
}
