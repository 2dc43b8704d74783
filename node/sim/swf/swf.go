// Package swf reads a cluster's job history, in the Standard Workload Format or as `sacct -P` prints it, plain or
// gzipped. [Open] keeps the jobs that ran, and [Log.Replay] picks those that a simulated site is given.
package swf

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"

	"github.com/souk/souk/node/sim/unpack"
)

// Unknown stands for a wait, user or executable that the log does not give.
const Unknown = -1

// Limits of a log. They keep sums of times within a Duration.
const (
	maxLine  = 1 << 20
	maxSpan  = 100 * 365 * 24 * time.Hour
	maxCores = 1 << 30
	// maxLines bounds the memory, and the time, that a small archive can claim.
	maxLines = 20_000_000
)

// Job is one job that ran. Its Cores, Run and Request are positive.
type Job struct {
	Number     int
	Submit     time.Duration // since the log's first job
	Wait       time.Duration // as recorded, or negative if it was not
	Run        time.Duration // at most Request
	Request    time.Duration // equal to Run unless Requested
	Requested  bool          // the user stated a time limit
	Cores      int
	User       int
	Executable int
}

// Log is a history, in order of submission and then of job number.
type Log struct {
	Jobs    []Job
	Cores   int // the header's MaxProcs, or 0
	Dropped int // jobs with no submit time, or no positive run time or size
}

// Open reads the log at path.
func Open(path string) (Log, error) {
	f, err := os.Open(path)
	if err != nil {
		return Log{}, err
	}
	defer f.Close()
	log, err := Read(f)
	if err != nil {
		return Log{}, fmt.Errorf("%s: %w", path, err)
	}
	return log, nil
}

// Read reads a log, whose content tells its format and compression.
func Read(r io.Reader) (Log, error) {
	r, err := unpack.Reader(r)
	if err != nil {
		return Log{}, fmt.Errorf("unpack the log: %w", err)
	}
	var log Log
	var parse func(line string) error
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxLine)
	for n := 1; lines.Scan(); n++ {
		line := strings.TrimSpace(strings.TrimPrefix(lines.Text(), "\ufeff"))
		var err error
		switch {
		case n > maxLines:
			err = fmt.Errorf("a log may have %d lines: cut it", maxLines)
		case line == "":
		case line[0] == ';':
			log.header(line[1:])
		case parse != nil:
			err = parse(line)
		case strings.Contains(line, "|"):
			parse, err = sacctParser(&log, line)
		default:
			parse = log.record
			err = parse(line)
		}
		if err != nil {
			// A cut archive ends in half a line, and the cut is the cause to report.
			return Log{}, fmt.Errorf("line %d: %w", n, cmp.Or(lines.Err(), err))
		}
	}
	if err := lines.Err(); err != nil {
		return Log{}, fmt.Errorf("read the log: %w", err)
	}
	if len(log.Jobs) == 0 {
		return Log{}, errors.New("no job in the log ran: give an SWF file, or the output of " + sacctCommand)
	}
	slices.SortStableFunc(log.Jobs, func(a, b Job) int {
		return cmp.Or(cmp.Compare(a.Submit, b.Submit), cmp.Compare(a.Number, b.Number))
	})
	shift(log.Jobs)
	return log, nil
}

// After returns the log without the jobs of its first span.
func (l Log) After(span time.Duration) Log {
	l.Jobs = l.Jobs[sort.Search(len(l.Jobs), func(i int) bool { return l.Jobs[i].Submit >= span }):]
	return l
}

// Replay returns the jobs that fit a site of so many cores, with the first at time 0. A positive span keeps only
// those submitted within it.
func (l Log) Replay(cores int, span time.Duration) []Job {
	jobs := slices.DeleteFunc(slices.Clone(l.Jobs), func(j Job) bool { return j.Cores > cores })
	shift(jobs)
	return slices.DeleteFunc(jobs, func(j Job) bool { return span > 0 && j.Submit >= span })
}

func shift(jobs []Job) {
	for i := len(jobs) - 1; i >= 0; i-- {
		jobs[i].Submit -= jobs[0].Submit
	}
}

func (l *Log) header(line string) {
	if words := strings.Fields(line); len(words) > 1 && words[0] == "MaxProcs:" {
		if n, err := strconv.Atoi(words[1]); err == nil && n > 0 {
			l.Cores = n
		}
	}
}

func (l *Log) record(line string) error {
	fields := strings.Fields(line)
	if len(fields) < 18 {
		return fmt.Errorf("%d fields where SWF has 18: give an SWF file, or the output of %s", len(fields), sacctCommand)
	}
	var err error
	// Fields count from 1, as in the format's definition. Unused ones are not parsed, as some logs put text there.
	field := func(n int, limit float64) float64 {
		v, bad := strconv.ParseFloat(fields[n-1], 64)
		if bad != nil || math.IsNaN(v) || math.Abs(v) > limit {
			err = fmt.Errorf("field %d is %.40q: expected a number up to %.0f", n, fields[n-1], limit)
		}
		return v
	}
	whole := func(n int) int { return int(field(n, 1<<53)) }
	seconds := func(n int) time.Duration { return time.Duration(field(n, maxSpan.Seconds()) * float64(time.Second)) }
	job := Job{
		Number: whole(1), Submit: seconds(2), Wait: seconds(3), Run: seconds(4), Request: seconds(9),
		Cores: int(field(8, maxCores)), User: whole(12), Executable: whole(14),
	}
	if job.Cores <= 0 {
		job.Cores = int(field(5, maxCores))
	}
	l.add(job)
	return err
}

func (l *Log) add(job Job) {
	if job.Submit < 0 || job.Run <= 0 || job.Cores <= 0 {
		l.Dropped++
		return
	}
	if job.Requested = job.Request > 0; !job.Requested {
		job.Request = job.Run
	}
	job.Run = min(job.Run, job.Request)
	job.Wait = max(job.Wait, Unknown)
	l.Jobs = append(l.Jobs, job)
}
