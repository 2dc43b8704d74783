package classad

import (
	"fmt"
	"strings"
	"time"
)

func formatTime(c call) Value {
	var v Value
	switch {
	case len(c.args) == 0:
		v = absTime(c)
	case c.args[0].kind == KindRecord:
		v = c.joinTime(c.args[0])
	default:
		v = c.moment(c.args[0])
	}
	format := c.option(1, "%c")
	if v.absent() || !c.spend(10+2*len(format)) {
		return v
	}
	return String(strftime(v.time(), format))
}

// joinTime undoes splitTime.
func (c call) joinTime(record Value) Value {
	field := func(name string, usual int) int {
		if n, ok := c.subscript(record, String(name)).Int(); ok {
			return int(int32(n))
		}
		return usual
	}
	zone := zoneAt(float64(field("offset", 0)))
	if zone == nil {
		return errTimeRange
	}
	return Time(time.Date(field("year", 1900), time.Month(field("month", 1)), field("day", 0),
		field("hours", 0), field("minutes", 0), field("seconds", 0), 0, zone))
}

var layouts = map[byte]string{
	'a': "Mon", 'A': "Monday", 'b': "Jan", 'h': "Jan", 'B': "January", 'c': time.ANSIC, 'd': "02", 'e': "_2",
	'D': "01/02/06", 'x': "01/02/06", 'F': time.DateOnly, 'H': "15", 'I': "03", 'j': "002", 'm': "01", 'M': "04",
	'p': "PM", 'P': "pm", 'r': "03:04:05 PM", 'R': "15:04", 'S': "05", 'T': time.TimeOnly, 'X': time.TimeOnly,
	'y': "06", 'Y': "2006", 'z': "-0700", 'Z': "-0700", 'n': "\n", 't': "\t", '%': "%",
}

// strftime is C's, in the C locale and without flags.
func strftime(t time.Time, format string) string {
	var b strings.Builder
	for {
		text, rest, _ := strings.Cut(format, "%")
		if rest == "" {
			return b.String() + format
		}
		b.WriteString(text)
		b.WriteString(conversion(t, rest[0]))
		format = rest[1:]
	}
}

func conversion(t time.Time, letter byte) string {
	if layout, ok := layouts[letter]; ok {
		return t.Format(layout)
	}
	isoYear, isoWeek := t.ISOWeek()
	sinceSunday, sinceMonday := int(t.Weekday()), int(t.Weekday()+6)%7
	switch letter {
	case 'C':
		return fmt.Sprintf("%02d", t.Year()/100)
	case 'G':
		return fmt.Sprint(isoYear)
	case 'V':
		return fmt.Sprintf("%02d", isoWeek)
	case 'k':
		return fmt.Sprintf("%2d", t.Hour())
	case 'l':
		return fmt.Sprintf("%2d", (t.Hour()+11)%12+1)
	case 's':
		return fmt.Sprint(t.Unix())
	case 'u':
		return fmt.Sprint(sinceMonday + 1)
	case 'w':
		return fmt.Sprint(sinceSunday)
	case 'U':
		return fmt.Sprintf("%02d", (t.YearDay()+6-sinceSunday)/7)
	case 'W':
		return fmt.Sprintf("%02d", (t.YearDay()+6-sinceMonday)/7)
	}
	return string([]byte{'%', letter})
}
