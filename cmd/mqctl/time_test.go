package main

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/mq/mq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// dueTimes returns when the messages that wait in a store are due.
func dueTimes(t *testing.T, path string) (times []time.Time) {
	withBroker(t, path, func(b *mq.Broker) {
		for r, err := range b.Log().Scan(t.Context(), 0) {
			require.NoError(t, err)
			due, err := strconv.ParseInt(r.Property("TIMER_DELIVER_MS"), 10, 64)
			require.NoError(t, err)
			times = append(times, time.UnixMilli(due))
		}
	})
	return times
}

func TestTimesAsPeopleAndProgramsWriteThem(t *testing.T) {
	for want, forms := range map[time.Time][]string{
		time.Date(2130, 1, 2, 9, 30, 0, 0, time.UTC): {
			"2130-01-02T09:30:00Z", "2130-01-02 09:30:00+00:00", "2130-01-02T09:30:00+0000", "2130-01-02 09:30:00+00",
			"2130-01-02t09:30:00z", "2130-01-02T09:30Z", " 2130-01-02  09:30:00 UTC ", "2130-01-02 15:00:00 +05:30",
			"2130-01-02T06:00:00.000-0330", "2130-01-02 09:00 -00:30", "2130-01-02 17:30 GMT+8", "2130-01-02 10:30:00 +0100 CET m=+0.01",
			"2130-01-02T10:30+01:00[Europe/Paris]", "21300102T093000Z", "2130/1/2 9:30 am UTC", "2130-01-02 9:30 PM +12:00",
			"Mon, 02 Jan 2130 09:30:00 GMT", "Mon, 2 Jan 2130 04:30:00 -0500", "Mon Jan  2 09:30:00 UTC 2130", "Mon Jan 2 10:30:00 2130 +0100",
			"5049250200", "@5049250200", "5049250200000",
		},
		time.Date(2130, 1, 2, 9, 30, 0, 25e7, time.UTC): {"2130-01-02T09:30:00.25Z", "2130-01-02 09:30:00,250+00:00", "5049250200.25"},
		time.Date(2130, 1, 2, 9, 30, 0, 0, time.Local):  {"2130-01-02 09:30:00", "2130-01-02T09:30", "2130.01.02 9:30"},
		time.Date(2130, 1, 2, 0, 0, 0, 0, time.Local):   {"2130-01-02", "2130/01/02"},
	} {
		path, input := newPath(t), ""
		for _, form := range forms {
			input += fmt.Sprintf(`{"body":"x","deliverAt":%q}`+"\n", form)
		}
		piping(input).succeed(t, "send", path, "t", "--json")
		due := dueTimes(t, path)
		for i, form := range forms {
			assert.Equal(t, want.UTC(), due[i].UTC(), form)
		}
	}
}

func TestATimeThatCouldBeMisreadIsRefused(t *testing.T) {
	for text, cause := range map[string]string{
		"01/02/2130":                    `a time looks like`,
		"2130-01-02 09:30 EST":          `give its zone as Z, UTC or an offset such as -05:00, not "EST"`,
		"Mon, 02 Jan 2130 09:30:00 EST": `a time looks like`,
		"2130-01-02 09:30+05:75":        `give its zone`,
		"2130-02-30":                    `day out of range`,
		"2130-01-02 13:30 PM":           `hour out of range`,
		"21300102":                      `a time looks like`,
	} {
		shell{}.run("send", newPath(t), "t", "x", "--at", text).failed(t, exitUsage, cause)
	}
	shell{}.run("peek", storeOf(t, "a"), "t", "--from", "5049250200").failed(t, exitUsage, "not an offset")
}

func TestDurationsWithDaysAndSpaces(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90m": 90 * time.Minute, "1h 30m": 90 * time.Minute, "30 s": 30 * time.Second, "7d": 168 * time.Hour, "1.5d": 36 * time.Hour, "1d 12h": 36 * time.Hour,
	} {
		topics := decodeLines[mq.TopicStats](t, succeed(t, "topic", "create", newPath(t), "t", "--max-age", text, "--json"))
		assert.Equal(t, want, topics[0].MaxAge, text)
	}
	for _, text := range []string{"30", "1 30m", "1M", "999999d"} {
		shell{}.run("topic", "create", newPath(t), "t", "--max-age", text).failed(t, exitUsage, "a duration has units")
	}
}

func TestNegativeDurationsAreRefused(t *testing.T) {
	path := newPath(t)
	piping(`{"body": "a", "uniqueKey": "k"}`).succeed(t, "send", path, "t", "--json")
	for _, args := range [][]string{
		{"wait", path, "g", "t", "k", "--timeout=-1s"},
		{"consume", path, "t", "--group=g", "--wait=-1s"},
		{"send", path, "t", "x", "--delay=-1s"},
	} {
		shell{}.run(args...).failed(t, exitUsage, "must not be negative")
	}
}
