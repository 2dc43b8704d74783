package swf

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const sacctCommand = "`sacct -a -X -P -S START -o JobID,User,Submit,Start,End,NCPUS,Timelimit,JobName`"

// sacct reads the rows under one heading. Names become numbers, as in SWF.
type sacct struct {
	log             *Log
	columns         []string
	users, commands map[string]int
}

func sacctParser(log *Log, heading string) (func(string) error, error) {
	s := sacct{log, strings.Split(strings.ToLower(heading), "|"), map[string]int{}, map[string]int{}}
	for _, names := range [][]string{{"submit"}, {"start"}, {"end", "elapsed", "elapsedraw"}, {"ncpus", "alloccpus", "reqcpus"}} {
		if s.cell(s.columns, names...) == "" {
			return nil, fmt.Errorf("no column %q in the heading: use %s", names[0], sacctCommand)
		}
	}
	return s.row, nil
}

// cell returns the first of the named columns that the row fills.
func (s sacct) cell(row []string, names ...string) string {
	for _, name := range names {
		if i := slices.Index(s.columns, name); i >= 0 && row[i] != "" {
			return row[i]
		}
	}
	return ""
}

func (s sacct) row(line string) error {
	row := strings.Split(line, "|")
	// sacct does not escape a bar in a job's name.
	if i, extra := slices.Index(s.columns, "jobname"), len(row)-len(s.columns); i >= 0 && extra > 0 {
		row = slices.Replace(row, i, i+extra+1, strings.Join(row[i:i+extra+1], "|"))
	}
	if len(row) != len(s.columns) {
		return fmt.Errorf("%d columns under a heading of %d: use %s", len(row), len(s.columns), sacctCommand)
	}
	if strings.Contains(s.cell(row, "jobid", "jobidraw"), ".") {
		return nil // a step, which its job's row covers
	}
	if s.cell(row, "state") == "RUNNING" || unset(s.cell(row, "start")) || unset(s.cell(row, "end")) {
		s.log.Dropped++
		return nil
	}
	var err error
	read := func(parse func(string) (time.Duration, bool), names ...string) time.Duration {
		text := s.cell(row, names...)
		d, ok := parse(text)
		if !ok || d < 0 || d > maxSpan {
			err = cmp.Or(err, fmt.Errorf("%s is %.40q: unset SLURM_TIME_FORMAT and use %s", names[0], text, sacctCommand))
		}
		return d
	}
	job := Job{
		Number: len(s.log.Jobs) + 1, Submit: read(instant, "submit"),
		User: number(s.users, s.cell(row, "user", "uid")), Executable: number(s.commands, s.cell(row, "jobname")),
	}
	start := read(instant, "start")
	job.Wait = start - job.Submit
	// Elapsed is preferred: it leaves out suspensions and changes of the clock.
	if s.cell(row, "elapsedraw", "elapsed") != "" {
		job.Run = read(span, "elapsedraw", "elapsed")
	} else {
		job.Run = read(instant, "end") - start
	}
	// A limit may also be a word, such as UNLIMITED or Partition_Limit, which is no request.
	if limit, ok := span(s.cell(row, "timelimit")); ok {
		job.Request = limit
	} else if minutes, ok := span(s.cell(row, "timelimitraw")); ok && minutes < maxSpan/60 {
		job.Request = minutes * 60
	}
	cores := s.cell(row, "ncpus", "alloccpus", "reqcpus")
	n, bad := strconv.ParseUint(cores, 10, 30)
	if bad != nil {
		return fmt.Errorf("the CPU count is %.40q: expected a whole number, which sacct --noconvert prints", cores)
	}
	job.Cores = int(n)
	s.log.add(job)
	return err
}

func unset(text string) bool { return text == "Unknown" || text == "None" }

func number(seen map[string]int, name string) int {
	if name == "" {
		return Unknown
	}
	if seen[name] == 0 {
		seen[name] = len(seen) + 1
	}
	return seen[name]
}

// instant reads sacct's default time, or Unix seconds.
func instant(text string) (time.Duration, bool) {
	if t, err := time.Parse("2006-01-02T15:04:05", text); err == nil {
		return t.Sub(time.Unix(0, 0)), true
	}
	return span(text)
}

var spanPattern = regexp.MustCompile(`^(?:(?:(?:(\d+)-)?(\d+):)?(\d+):)?(\d+)$`)

// span reads [[[days-]hours:]minutes:]seconds.
func span(text string) (time.Duration, bool) {
	parts := spanPattern.FindStringSubmatch(text)
	if parts == nil {
		return 0, false
	}
	var seconds float64
	for i, unit := range []float64{86400, 3600, 60, 1} {
		n, _ := strconv.ParseFloat("0"+parts[i+1], 64) // digits only; an overflow is +Inf
		seconds += n * unit
	}
	return time.Duration(seconds) * time.Second, seconds <= maxSpan.Seconds()
}
