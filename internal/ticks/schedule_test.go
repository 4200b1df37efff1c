package ticks_test

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func TestDailyTicksOnceOnEveryDate(t *testing.T) {
	for zone, years := range map[string][]int{
		"Europe/Helsinki": {2027}, "America/New_York": {2027, 2040}, "Australia/Lord_Howe": {2027}, "America/Sao_Paulo": {2017},
		"Pacific/Apia": {2011}, "America/Nuuk": {2025}, "America/Havana": {2027}, "Antarctica/Troll": {2027}, "Pacific/Kwajalein": {1969},
	} {
		in := must(time.LoadLocation(zone))
		for _, year := range years {
			for _, at := range [][2]int{{0, 0}, {0, 30}, {1, 0}, {1, 45}, {2, 0}, {2, 15}, {3, 0}, {3, 30}, {12, 0}, {23, 0}, {23, 59}} {
				s, last, moved := mq.Daily(at[0], at[1], in), time.Date(year, 1, 1, 0, 0, 0, -1, in), 0
				for date := time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC); date.Year() == year; date = date.AddDate(0, 0, 1) {
					if zone == "Pacific/Apia" && date.YearDay() == 364 {
						continue
					}
					tick := s.Next(last.UTC())
					require.Equal(t, date.Format(time.DateOnly), tick.Format(time.DateOnly), "%s at %v", zone, at)
					require.Equal(t, tick, s.Next(tick.Add(-1)))
					require.Greater(t, s.Next(tick.Add(time.Minute)).Format(time.DateOnly), tick.Format(time.DateOnly), "after a start in a repeated hour")
					if at != [2]int{tick.Hour(), tick.Minute()} {
						moved++
					}
					last = tick
				}
				assert.LessOrEqual(t, moved, 1, "%s at %v", zone, at)
			}
		}
	}
}

func TestDailyWhereTheClocksChange(t *testing.T) {
	for _, c := range []struct {
		zone         string
		hour, minute int
		want         string
	}{
		{"America/New_York", 2, 30, "2027-03-14T03:30:00-04:00"},
		{"America/New_York", 1, 30, "2027-11-07T01:30:00-04:00"},
		{"Europe/Helsinki", 3, 0, "2027-03-28T04:00:00+03:00"},
		{"Europe/Helsinki", 3, 0, "2027-10-31T03:00:00+03:00"},
		{"Australia/Lord_Howe", 2, 15, "2027-10-03T02:45:00+11:00"},
		{"Australia/Lord_Howe", 1, 45, "2027-04-04T01:45:00+11:00"},
		{"America/Sao_Paulo", 0, 0, "2017-10-15T01:00:00-02:00"},
		{"America/Nuuk", 23, 30, "2025-03-29T22:30:00-02:00"},
	} {
		from := must(time.Parse(time.RFC3339, c.want)).Add(-12 * time.Hour)
		assert.Equal(t, c.want, mq.Daily(c.hour, c.minute, must(time.LoadLocation(c.zone))).Next(from).Format(time.RFC3339), c.zone)
	}
}

func TestEveryTicksInUTC(t *testing.T) {
	evening := time.Date(2027, 1, 1, 18, 0, 0, 0, must(time.LoadLocation("America/New_York")))
	assert.Equal(t, "2027-01-02T00:00:00Z", mq.Every(24*time.Hour).Next(evening).Format(time.RFC3339))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
