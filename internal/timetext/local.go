package timetext

import (
	"fmt"
	"slices"
	"time"
)

// inLocal returns the instant at which local clocks show what wall shows in UTC. If they skip or
// repeat that reading it names no one instant, unless it is a date, which means the day's first.
func inLocal(wall time.Time, isDate bool) (time.Time, error) {
	var readings []time.Time // wall with each offset that is in use around then
	for _, days := range []int{-1, 0, 1} {
		_, offset := wall.AddDate(0, 0, days).Local().Zone()
		readings = append(readings, wall.Add(-time.Duration(offset)*time.Second).In(time.FixedZone("", offset)))
	}
	slices.SortFunc(readings, time.Time.Compare)
	readings = slices.CompactFunc(readings, time.Time.Equal)
	shown := slices.DeleteFunc(slices.Clone(readings), func(t time.Time) bool { return t.Format(time.DateTime) != t.Local().Format(time.DateTime) })
	first, last := readings[0], readings[len(readings)-1]
	switch {
	case len(shown) == 1, len(shown) > 1 && isDate:
		return shown[0].Local(), nil
	case isDate:
		gapEnd, _ := last.Local().ZoneBounds()
		return gapEnd, nil
	}
	verb := "skip it"
	if len(shown) > 1 {
		verb = "show it twice"
	}
	return time.Time{}, fmt.Errorf("local clocks %s that day; add its offset, %s or %s", verb, first.Format("-07:00"), last.Format("-07:00"))
}
