//go:build unix

package main

import (
	"testing"
	"time"
	_ "time/tzdata" // The machine may have no zones.

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLocalTimesOnTheDaysThatClocksChange(t *testing.T) {
	for _, test := range []struct{ zone, text, want string }{
		{"America/New_York", "2136-03-11 02:30", "skip it that day; add its offset, -04:00 or -05:00"},
		{"America/New_York", "2136-03-11 2:00 AM", "skip it"},
		{"America/New_York", "2136-11-04 01:30", "show it twice that day; add its offset, -04:00 or -05:00"},
		{"America/New_York", "2136-03-11 01:59:59.5", "2136-03-11T06:59:59.5Z"},
		{"America/New_York", "2136-03-11 03:00", "2136-03-11T07:00:00Z"},
		{"America/New_York", "2136-11-04 02:00", "2136-11-04T07:00:00Z"},
		{"America/New_York", "2136-11-04 01:30-05:00", "2136-11-04T06:30:00Z"},
		{"Europe/Berlin", "21360325T0230", "skip it"},
		{"Australia/Lord_Howe", "2136-04-01 01:45", "+11:00 or +10:30"},
		{"America/Havana", "2136-03-11", "2136-03-11T05:00:00Z"}, // The day starts at 01:00,
		{"America/Havana", "2136-11-04", "2136-11-04T04:00:00Z"}, // and this one has two midnights.
	} {
		path := newPath(t)
		cmd := process(t, "send", path, "t", "x", "--at", test.text)
		cmd.Env = append(cmd.Env, "TZ="+test.zone)
		out, err := cmd.CombinedOutput()
		if want, notATime := time.Parse(time.RFC3339, test.want); notATime == nil {
			require.NoError(t, err, "%s", out)
			assert.Equal(t, want, dueTimes(t, path)[0].UTC(), test)
		} else {
			assert.Error(t, err, test)
			assert.Contains(t, string(out), test.want, test)
		}
	}
}
