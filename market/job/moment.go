package job

import (
	"fmt"
	"regexp"
	"strings"
	"time"
)

const clockPattern = `\d{1,2}(?::\d\d){0,2} ?[ap]m|\d{1,2}(?::\d\d){1,2}|midnight|elevenses|noon|fika|teatime`

var (
	relative = regexp.MustCompile(`^(now ?\+|\+|in )? ?` + decimal + ` ?([a-z]*)$`)
	// Slurm takes the day and the time of day in either order.
	dayThenClock = regexp.MustCompile(`^(?:(.*?)[ t-])?(` + clockPattern + `)$`)
	clockThenDay = regexp.MustCompile(`^(` + clockPattern + `) (.+)$`)
	// looksLikeClock is MMDD and MM.DD, which anywhere but on a #SBATCH line are more likely meant as a time of day.
	looksLikeClock = regexp.MustCompile(`^\d\d\.?\d\d$`)

	namedHours = map[string]int{"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
	namedDays  = map[string]int{"yesterday": -1, "today": 0, "tomorrow": 1}
)

// ParseMoment reads a point in time, in the zone of now unless it names one: a duration from now (2h, now+1hour), a
// time of day, a day, or both. What recurs, such as 18:00 or Friday, means its next turn. A day alone means its start.
func ParseMoment(text string, now time.Time) (time.Time, error) { return parseMoment(text, now, 1) }

// ParsePast is ParseMoment looking back: 2h is two hours ago, and Friday the last one.
func ParsePast(text string, now time.Time) (time.Time, error) { return parseMoment(text, now, -1) }

func parseMoment(text string, now time.Time, direction int) (time.Time, error) {
	if looksLikeClock.MatchString(strings.TrimSpace(text)) {
		return time.Time{}, fmt.Errorf("%q could be a date or a time of day; write YYYY-MM-DD or HH:MM", text)
	}
	return parseSlurmMoment(text, now, direction)
}

func parseSlurmMoment(text string, now time.Time, direction int) (time.Time, error) {
	s := strings.ToLower(strings.Join(strings.Fields(text), " "))
	t, err := time.Parse(time.RFC3339, strings.ToUpper(s))
	ok := err == nil
	if d, isSpan := parseSpan(s); isSpan {
		t, ok = now.Add(time.Duration(direction)*d), true
	} else if !ok && s != "" {
		t, ok = onCalendar(s, now, direction)
	}
	if !ok {
		return time.Time{}, fmt.Errorf("%.80q is not a point in time; write a duration such as 2h, a time of day such as 18:00, or YYYY-MM-DD[THH:MM]", text)
	}
	return t, checkMoment(t)
}

// parseSpan reads how far from now. A bare number is seconds after "now+", as in Slurm, and otherwise nothing.
func parseSpan(s string) (time.Duration, bool) {
	if s == "now" {
		return 0, true
	}
	if m := relative.FindStringSubmatch(s); m != nil && (m[3] != "" || strings.HasPrefix(m[1], "now")) {
		for _, unit := range []struct {
			name string
			time.Duration
		}{{"seconds", time.Second}, {"minutes", time.Minute}, {"hours", time.Hour}, {"days", day}, {"weeks", 7 * day}} {
			if strings.HasPrefix(unit.name, strings.TrimSuffix(m[3], "s")) && m[3] != "ms" {
				seconds := Seconds(digits(m[2]) * unit.Seconds())
				return seconds.Duration(), seconds.check() == nil
			}
		}
	}
	for _, prefix := range []string{"now+", "+", "in "} {
		s = strings.TrimPrefix(s, prefix)
	}
	d, err := ParseTime(s)
	return d, err == nil && d > 0 && !slurmTime.MatchString(s)
}

// onCalendar reads a day, a time of day or both.
func onCalendar(s string, now time.Time, direction int) (time.Time, bool) {
	date, clock := s, "midnight"
	if m := dayThenClock.FindStringSubmatch(s); m != nil {
		date, clock = m[1], m[2]
	} else if m := clockThenDay.FindStringSubmatch(s); m != nil {
		date, clock = m[2], m[1]
	}
	sinceMidnight, ok := parseClock(clock)
	if !ok {
		return time.Time{}, false
	}
	// Seconds go through time.Date, so that the time is that on the wall also on a day when clocks change.
	on := func(year int, month time.Month, day int) time.Time {
		return time.Date(year, month, day, 0, 0, int(sinceMidnight.Seconds()), 0, now.Location())
	}
	if days, ok := namedDays[date]; ok {
		return on(now.Year(), now.Month(), now.Day()+days), true
	}
	if d, ok := parseLayout(date, "2006-1-2", "2006/1/2", "1/2/06", "1/2/2006", "01.02.06", "010206"); ok {
		return on(d.Date()), true
	}
	weekday, weekly := parseWeekday(date)
	inYear, yearly := parseLayout(date, "1/2", "01.02", "0102")
	// The 29th of February may be eight years away.
	for i := range 8 * 366 {
		d := time.Date(now.Year(), now.Month(), now.Day()+i*direction, 0, 0, 0, 0, time.UTC)
		fits := date == "" || weekly && d.Weekday() == weekday || yearly && d.Month() == inYear.Month() && d.Day() == inYear.Day()
		if t := on(d.Date()); fits && t.Compare(now) != -direction {
			return t, true
		}
	}
	return time.Time{}, false
}

func parseLayout(text string, layouts ...string) (time.Time, bool) {
	for _, layout := range layouts {
		if t, err := time.Parse(layout, text); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}

// parseClock reads a time of day in lower case, up to 24:00.
func parseClock(text string) (time.Duration, bool) {
	text = strings.ReplaceAll(text, " ", "")
	if hour, ok := namedHours[text]; ok {
		return time.Duration(hour) * time.Hour, true
	}
	if text == "24" || text == "24:00" {
		return day, true
	}
	t, ok := parseLayout(text, "15:04", "15:04:05", "15", "3pm", "3:04pm", "3:04:05pm")
	return t.Sub(t.Truncate(day)).Truncate(time.Second), ok
}

// parseWeekday reads an English name in lower case, or its first two letters or more.
func parseWeekday(text string) (time.Weekday, bool) {
	for d := time.Sunday; d <= time.Saturday; d++ {
		if len(text) >= 2 && strings.HasPrefix(strings.ToLower(d.String()), text) {
			return d, true
		}
	}
	return 0, false
}

// checkMoment keeps to times whose distances fit a time.Duration.
func checkMoment(t time.Time) error {
	return about("the year", checkRange(t.Year(), 1970, 2200))
}
