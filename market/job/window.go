package job

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
)

const everyDay = 1<<7 - 1

var (
	daysThenHours = regexp.MustCompile(`^([a-z, -]*?)[ ,]*(?:(\d[\d:]* ?(?:[ap]m)?|noon|midnight) ?- ?([^-]+))?$`)
	dayWords      = strings.NewReplacer("weekdays", "mon-fri", "weekends", "sat-sun", "weekend", "sat-sun", "daily", "mon-sun",
		" - ", "-", ",", " ")
)

// parseWindow reads days, hours or both, as in "Mon-Fri 18:00-08:00". Hours that pass midnight belong to the day on
// which they start.
func parseWindow(text string, now time.Time) (*Window, error) {
	bad := fmt.Errorf(`%.80q is not a window; write hours, days or both, as in 22:00-06:00, Sat,Sun or "Mon-Fri 18:00-08:00"`, text)
	m := daysThenHours.FindStringSubmatch(strings.ToLower(strings.Join(strings.Fields(strings.ReplaceAll(text, "–", "-")), " ")))
	if m == nil || m[1]+m[2] == "" {
		return nil, bad
	}
	_, offset := now.Zone()
	w := &Window{Days: everyDay, Length: InSeconds(day), Offset: Seconds(offset)}
	if m[1] != "" {
		if w.Days = parseDays(m[1]); w.Days == 0 {
			return nil, bad
		}
	}
	if m[2] != "" {
		from, okFrom := parseClock(m[2])
		to, okTo := parseClock(m[3])
		if !okFrom || !okTo || from == day {
			return nil, bad
		}
		if to <= from {
			to += day
		}
		w.From, w.Length = InSeconds(from), InSeconds(to-from)
	}
	return w, nil
}

// parseDays returns the bits for a list of days and ranges, or none if it is malformed.
func parseDays(text string) (days uint8) {
	for item := range strings.FieldsSeq(dayWords.Replace(text)) {
		from, to, ranged := strings.Cut(item, "-")
		if !ranged {
			to = from
		}
		d, okFrom := parseWeekday(from)
		last, okTo := parseWeekday(to)
		if !okFrom || !okTo {
			return 0
		}
		for days |= 1 << last; d != last; d = (d + 1) % 7 {
			days |= 1 << d
		}
	}
	return days
}

// String writes w as --window takes it, without the zone.
func (w *Window) String() string {
	var days []string
	for i := range 7 {
		if d := time.Weekday((i + 1) % 7); w.Days&(1<<d) != 0 {
			days = append(days, d.String()[:3])
		}
	}
	if w.Days == everyDay {
		days = []string{"daily"}
	}
	if w.From == 0 && w.Length == InSeconds(day) {
		return strings.Join(days, ",")
	}
	clock := func(s Seconds) string {
		return strings.TrimSuffix(time.Time{}.Add(s.Duration()).Format(time.TimeOnly), ":00")
	}
	return strings.Join(days, ",") + " " + clock(w.From) + "-" + clock(w.From+w.Length)
}

func (w *Window) check() error {
	whole := InSeconds(day)
	// Written this way round, the test also refuses NaN.
	if w == nil || w.Days > 0 && w.Days <= everyDay && w.From >= 0 && w.From < whole && w.Length >= 1 && w.Length <= whole &&
		w.Offset > -whole && w.Offset < whole {
		return nil
	}
	return errors.New("it must open on some day of the week, for between a second and a day")
}
