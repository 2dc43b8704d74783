package classad

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var errNoClock = failure("the time is not known here")

func (e *evaluator) unixTime() Value {
	if e.now.IsZero() {
		return errNoClock
	}
	return Int(e.now.Unix())
}

func ofNow(f func(time.Time) Value) func(call) Value {
	return func(c call) Value {
		if c.now.IsZero() {
			return errNoClock
		}
		return f(c.now)
	}
}

func sinceMidnight(t time.Time) Value {
	return seconds(float64(t.Hour()*3600 + t.Minute()*60 + t.Second()))
}

func zoneOffset(t time.Time) Value {
	_, offset := t.Zone()
	return seconds(float64(offset))
}

func timeAt(unix float64, zone *time.Location) Value {
	if v := seconds(unix); v.absent() {
		return v
	}
	return Time(time.Unix(int64(unix), 0).In(zone))
}

// zoneAt returns the zone that is offset seconds east of UTC, or nil if there can be none.
func zoneAt(offset float64) *time.Location {
	if math.Abs(offset) < 24*3600 {
		return time.FixedZone("", int(offset))
	}
	return nil
}

// amount returns a number or the seconds of a duration.
func amount(v Value) (float64, bool) {
	if v.kind == KindDuration {
		return v.float(), true
	}
	return v.Real()
}

func absTime(c call) Value {
	if len(c.args) == 0 {
		return ofNow(Time)(c)
	}
	zone := c.now.Location()
	if len(c.args) == 2 {
		offset, ok := amount(c.args[1])
		if zone = zoneAt(offset); !ok || zone == nil {
			return failure("the second argument of absTime is an offset in seconds, of less than a day")
		}
	}
	v := c.args[0]
	if unix, ok := amount(v); ok {
		return timeAt(unix, zone)
	}
	switch {
	case v.kind == KindTime:
		return v
	case v.kind == KindString && c.spend(20+len(v.s)):
		return parseTime(v.s, zone)
	}
	return c.pass(v)
}

var (
	timeForm = regexp.MustCompile(`^\s*(\d{4})\D*(\d\d)\D*(\d\d)(?:\D*?(\d\d)(?:\D*?(\d\d)(?:\D*?(\d\d))??)??)??` +
		`[T\s]*(?:([zZ])|([+-])(\d\d):?(\d\d))?\s*$`)
	durationForm = regexp.MustCompile(`^(?i)(-)?(?:(\d+)[+d])?(?:(\d+)[h:])??(?:(\d+)[m:])?(?:(\d+(?:\.\d*)?)s?)?$`)
)

// digits reads a group of one of the forms above. A group that is missing is 0.
func digits(s string) float64 {
	f, _ := strconv.ParseFloat(s, 64)
	return f
}

func signed(sign string, f float64) float64 {
	if sign == "-" {
		return -f
	}
	return f
}

func parseTime(s string, zone *time.Location) Value {
	m := timeForm.FindStringSubmatch(s)
	if m != nil && m[7]+m[8] != "" {
		zone = zoneAt(signed(m[8], digits(m[9])*3600+digits(m[10])*60))
	}
	if m == nil || zone == nil {
		return failure(`a time is written like "2030-01-31T18:00:00+01:00"`)
	}
	field := func(i int) int { return int(digits(m[i])) }
	return Time(time.Date(field(1), time.Month(field(2)), field(3), field(4), field(5), field(6), 0, zone))
}

func relTime(c call) Value {
	v := c.args[0]
	if f, ok := amount(v); ok {
		return seconds(f)
	}
	if v.kind == KindTime {
		return seconds(float64(v.n))
	}
	if v.kind != KindString || !c.spend(20+len(v.s)) {
		return c.refuse(v)
	}
	m := durationForm.FindStringSubmatch(strings.Join(strings.Fields(v.s), ""))
	if m == nil {
		return failure(`a duration is written like "1+02:30:00" or "1d2h30m"`)
	}
	return seconds(signed(m[1], digits(m[2])*86400+digits(m[3])*3600+digits(m[4])*60+digits(m[5])))
}

func timeText(v Value) string {
	if v.zone == 0 {
		return v.time().Format("2006-01-02T15:04:05") + "-00:00"
	}
	return v.time().Format("2006-01-02T15:04:05-07:00")
}

// clock is a number of seconds taken apart. Each part has the sign of the whole.
type clock struct{ days, hours, minutes, seconds int64 }

func clockOf(s int64) clock { return clock{s / 86400, s / 3600 % 24, s / 60 % 60, s % 60} }

// clockText writes days+hh:mm:ss from its first part that is not zero.
func clockText(s int64, leadFormat string) string {
	sign, d := "", clockOf(max(s, -s))
	if s < 0 {
		sign = "-"
	}
	switch {
	case d.days > 0:
		return sign + fmt.Sprintf("%d+%02d:%02d:%02d", d.days, d.hours, d.minutes, d.seconds)
	case d.hours > 0:
		return sign + fmt.Sprintf(leadFormat+":%02d:%02d", d.hours, d.minutes, d.seconds)
	case d.minutes > 0:
		return sign + fmt.Sprintf(leadFormat+":%02d", d.minutes, d.seconds)
	}
	return sign + fmt.Sprintf(leadFormat, d.seconds)
}

func durationText(f float64) string { return clockText(int64(f), "%02d") }

func interval(c call) Value {
	v := seconds(c.real(0))
	if v.absent() {
		return v
	}
	return String(clockText(int64(v.float()), "%d"))
}

// timeField makes a function that reads a part of a time, in the local zone, or of a duration. Either may be nil.
func timeField(ofTime func(time.Time) int, ofDuration func(clock) int64) *builtin {
	return &builtin{"v", 0, byType, func(c call) Value {
		switch v := c.args[0]; {
		case v.kind == KindTime && ofTime != nil:
			return Int(ofTime(v.time().In(c.now.Location())))
		case v.kind == KindDuration && ofDuration != nil:
			return Int(ofDuration(clockOf(int64(v.float()))))
		default:
			return c.refuse(v)
		}
	}}
}

// moment returns a time, or a number of Unix seconds as a local time.
func (c call) moment(v Value) Value {
	if unix, ok := v.Real(); ok {
		return timeAt(unix, c.now.Location())
	}
	if v.kind == KindTime {
		return v
	}
	return c.refuse(v)
}

func splitTime(c call) Value {
	c.spend(40)
	v := c.args[0]
	if v.kind == KindDuration {
		return splitDuration(v.float())
	}
	if v = c.moment(v); v.absent() {
		return v
	}
	t := v.time()
	return Record(NewAd(map[string]Value{
		"Type": String("AbsoluteTime"), "Year": Int(t.Year()), "Month": Int(t.Month()), "Day": Int(t.Day()),
		"Hours": Int(t.Hour()), "Minutes": Int(t.Minute()), "Seconds": Int(t.Second()), "Offset": Int(v.zone),
	}))
}

// splitDuration gives the sign to the first part that is not zero.
func splitDuration(f float64) Value {
	d := clockOf(int64(math.Abs(f)))
	parts := []Value{Int(d.days), Int(d.hours), Int(d.minutes), Real(math.Mod(math.Abs(f), 60))}
	for i, part := range parts {
		if f < 0 && part.IsTrue() {
			parts[i] = unary(opNegate, part)
			break
		}
	}
	return Record(NewAd(map[string]Value{
		"Type": String("RelativeTime"), "Days": parts[0], "Hours": parts[1], "Minutes": parts[2], "Seconds": parts[3],
	}))
}
