// Package timetext reads times, durations and positions as people and programs write them.
package timetext

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var (
	// A time in numbers has the year first, since 01/02/2030 can be read in two ways.
	numericTime = regexp.MustCompile(`^(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[T ](\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?([AP]M)?(.*))?$`)
	compactTime = regexp.MustCompile(`^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d(?:[.,]\d+)?)?()(.*)$`)
	// A zone's name may follow its offset, as Go, Java and JavaScript print it.
	zoneOffset = regexp.MustCompile(`^(?:Z|UTC|GMT|(?:UTC|GMT)?([-+])(\d\d?)(?::?(\d\d))?(?: [-+A-Z0-9]+(?: M=\S+)?| \(.*\))?)(?:\[.*\])?$`)
	unixTime   = regexp.MustCompile(`^@?(?:(\d{10}(?:\.\d+)?)|(\d{13}))$`)
)

// wordyLayouts are those of mail, HTTP, date(1) and git. Each has an offset or
// is in UTC, because package time takes a name such as EST for an offset of 0.
var wordyLayouts = []string{
	"Mon, 2 Jan 2006 15:04:05 -0700", "Mon, 2 Jan 2006 15:04:05 GMT", "Mon, 2 Jan 2006 15:04:05 UTC",
	"Mon Jan 2 15:04:05 UTC 2006", "Mon Jan 2 15:04:05 2006 -0700",
}

// maxText is the most bytes that a time or a duration may take, so that reading one is cheap.
const maxText = 256

func errTooLong(text string) error {
	return fmt.Errorf("%.30q is %d bytes long; the limit for a time or a duration is %d", text, len(text), maxText)
}

// ParseTime reads a time as people and programs write it. One without a zone is local, and
// is refused if the clocks skip or repeat it.
func ParseTime(text string) (time.Time, error) {
	if len(text) > maxText {
		return time.Time{}, errTooLong(text)
	}
	tidy := strings.ToUpper(strings.Join(strings.Fields(text), " "))
	if m := unixTime.FindStringSubmatch(tidy); m != nil {
		unit := "s"
		if m[2] != "" {
			unit = "ms"
		}
		sinceEpoch, err := time.ParseDuration(m[1] + m[2] + unit)
		if err != nil {
			return time.Time{}, fmt.Errorf("%.60q is too late for a Unix time, which ends in 2262", text)
		}
		return time.Unix(0, int64(sinceEpoch)), nil
	}
	for _, form := range []*regexp.Regexp{numericTime, compactTime} {
		if m := form.FindStringSubmatch(tidy); m != nil {
			t, err := timeOf(m[1], m[2], m[3], m[4], m[5], m[6], m[7], strings.TrimSpace(m[8]))
			if err != nil {
				return t, fmt.Errorf("%.60q is not a time: %w", text, err)
			}
			return t, nil
		}
	}
	for _, layout := range wordyLayouts {
		if t, err := time.Parse(layout, tidy); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("a time looks like 2026-03-01T09:30:00Z or, in local time, '2026-03-01 09:30:00' or 2026-03-01, not %.60q", text)
}

// timeOf puts together the parts of a time, of which all after the day may be empty.
func timeOf(year, month, day, hour, minute, second, meridiem, zone string) (time.Time, error) {
	location, err := locationOf(zone)
	if err != nil {
		return time.Time{}, err
	}
	layout := "2006-1-2 15:4:5 "
	if meridiem != "" {
		layout = "2006-1-2 3:4:5 PM"
	}
	plain := fmt.Sprintf("%s-%s-%s %s:%s:%s %s", year, month, day, cmp.Or(hour, "0"), cmp.Or(minute, "0"), cmp.Or(second, "0"), meridiem)
	t, err := time.ParseInLocation(layout, plain, location)
	var bad *time.ParseError
	if errors.As(err, &bad) && bad.Message != "" {
		return t, errors.New(strings.TrimPrefix(bad.Message, ": "))
	} else if err == nil && zone == "" {
		return inLocal(t, hour == "")
	}
	return t, err
}

func locationOf(zone string) (*time.Location, error) {
	if zone == "" {
		return time.UTC, nil // The caller finds the local offset.
	}
	if m := zoneOffset.FindStringSubmatch(zone); m != nil {
		hours, _ := strconv.Atoi(m[1] + m[2]) // A part that is absent counts as 0.
		minutes, _ := strconv.Atoi(m[1] + m[3])
		if max(hours, -hours) <= 24 && max(minutes, -minutes) < 60 {
			return time.FixedZone("", hours*3600+minutes*60), nil
		}
	}
	return nil, fmt.Errorf("give its zone as Z, UTC or an offset such as -05:00, not %.30q", zone)
}

var leadingDays = regexp.MustCompile(`^([-+]?)(\d+(?:\.\d+)?)d(\d.*)?$`)

// ParseDuration reads a duration as Go writes it, and also takes days and spaces between the parts.
func ParseDuration(text string) (time.Duration, error) {
	if len(text) > maxText {
		return 0, errTooLong(text)
	}
	tidy := ""
	for part := range strings.FieldsSeq(text) {
		if isDigit(part[0]) && tidy != "" && isDigit(tidy[len(tidy)-1]) {
			tidy += " " // Two numbers must not run together.
		}
		tidy += part
	}
	if m := leadingDays.FindStringSubmatch(tidy); m != nil {
		days, _ := strconv.ParseFloat(m[2], 64) // One that is too large becomes Inf, which is refused below.
		tidy = m[1] + strconv.FormatFloat(days*24, 'f', -1, 64) + "h" + m[3]
	}
	d, err := time.ParseDuration(tidy)
	if err != nil {
		return 0, fmt.Errorf("a duration has units, as in 500ms, 30s, 1h30m or 7d, and is at most 292 years, unlike %.60q", text)
	}
	return d, nil
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

// PositionHelp says what ParsePosition takes.
const PositionHelp = "earliest, latest, a time, or how long ago (such as 90m)"

// ParsePosition reads a place in a topic.
func ParsePosition(text string) (Position, error) {
	if len(text) > maxText {
		return Position{}, errTooLong(text)
	}
	text = strings.TrimSpace(text)
	switch strings.ToLower(text) {
	case Earliest:
		return Position{End: Earliest}, nil
	case Latest:
		return Position{End: Latest}, nil
	}
	// A bare number is more likely meant as an offset than as a time.
	if _, err := strconv.ParseUint(text, 10, 64); err == nil {
		return Position{}, fmt.Errorf("a position is %s, not an offset; write a Unix time as in @1772357400", PositionHelp)
	}
	if ago, err := ParseDuration(strings.TrimSuffix(text, " ago")); err == nil && text[0] != '+' { // A plus would mean the future.
		return Position{Time: time.Now().Add(-ago.Abs())}, nil
	}
	t, err := ParseTime(text)
	if err != nil {
		return Position{}, fmt.Errorf("a position is %s; %w", PositionHelp, err)
	}
	if t.IsZero() { // The zero value would mean that none was given.
		return Position{End: Earliest}, nil
	}
	return Position{Time: t}, nil
}
