package job

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Limits on single values.
const (
	MaxTime  = 3650 * day
	MaxMemMB = 1 << 40
)

const (
	day     = 24 * time.Hour
	decimal = `(\d+(?:\.\d*)?|\.\d+)`
)

var (
	slurmTime = regexp.MustCompile(`^(?:(\d+)-)?(\d+(?::\d+){0,2})$`)
	daysFirst = regexp.MustCompile(`^` + decimal + `d(.*)$`)
	size      = regexp.MustCompile(`^` + decimal + ` ?(?:([kmgtp])(?:i?b|i)?|(b))?$`)

	errTime = errors.New("not a time; write 90s, 1h30m, 2d, or as for Slurm MINUTES, M:S, H:M:S, D-H, D-H:M or D-H:M:S")
)

// ParseTime reads 1h30m, 2d or one of Slurm's six forms, in which a bare number is minutes. UNLIMITED is zero, as
// Slurm's zero is unlimited.
func ParseTime(text string) (time.Duration, error) {
	seconds, ok := parseSeconds(strings.ToLower(strings.TrimSpace(text)))
	if !ok {
		return 0, fmt.Errorf("%q is %w", text, errTime)
	}
	if seconds > MaxTime.Seconds() {
		return 0, fmt.Errorf("%q is too long; the most is %s", text, FormatTime(MaxTime))
	}
	return time.Duration(math.Round(seconds*1e6)) * time.Microsecond, nil
}

func parseSeconds(s string) (seconds float64, ok bool) {
	if s == "unlimited" || s == "infinite" || s == "-1" {
		return 0, true
	}
	if m := slurmTime.FindStringSubmatch(s); m != nil {
		fields := strings.Split(m[2], ":")
		unit := 60.0
		if m[1] != "" || len(fields) == 3 {
			unit = 3600
		}
		for _, f := range fields {
			seconds += digits(f) * unit
			unit /= 60
		}
		return seconds + digits(m[1])*day.Seconds(), true
	}
	if m := daysFirst.FindStringSubmatch(s); m != nil {
		seconds, s = digits(m[1])*day.Seconds(), m[2]
		if s == "" {
			return seconds, true
		}
	}
	d, err := time.ParseDuration(s)
	return seconds + d.Seconds(), err == nil && !strings.ContainsAny(s, "+-")
}

// digits converts a number that a pattern has matched. No digits are zero, and too many are infinity.
func digits(s string) float64 {
	f, _ := strconv.ParseFloat(s, 64)
	return f
}

// FormatBrief writes a measured time with no more digits than are worth reading.
func FormatBrief(d time.Duration) string {
	if d < 10*time.Second {
		return d.Round(time.Millisecond).String()
	}
	return FormatTime(d.Round(time.Second))
}

// FormatTime writes d to the millisecond, as in 2d, 1h30m or 1.5s. ParseTime reads it back.
func FormatTime(d time.Duration) string {
	d = d.Round(time.Millisecond)
	if d < time.Second {
		return d.String()
	}
	var b strings.Builder
	for i, unit := range []time.Duration{day, time.Hour, time.Minute} {
		if d >= unit {
			fmt.Fprintf(&b, "%d%c", d/unit, "dhm"[i])
			d %= unit
		}
	}
	if d > 0 {
		b.WriteString(d.String())
	}
	return b.String()
}

// ParseSize reads an amount of memory such as 500, 4G, 4gb or 1.5GiB, and rounds it up to whole megabytes. As in
// Slurm, a bare number is megabytes and every unit is a power of 1,024.
func ParseSize(text string) (mb int, err error) {
	amount, err := parseMegabytes(text)
	if amount > MaxMemMB {
		return 0, fmt.Errorf("%q is more memory than any cluster has", text)
	}
	return int(math.Ceil(amount)), err
}

func parseMegabytes(text string) (float64, error) {
	m := size.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if m == nil {
		return 0, fmt.Errorf("%q is not a size; write megabytes, or a number with K, M, G or T, as in 4G", text)
	}
	amount := digits(m[1])
	if unit := m[2] + m[3]; unit != "" {
		amount = math.Ldexp(amount, 10*(strings.Index("bkmgtp", unit)-2))
	}
	return amount, nil
}
