package command

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/negotiation/work"
)

var (
	tagForm   = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_-]{0,99}$`)
	nameForm  = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.@+-]*$`)
	plainPath = regexp.MustCompile(`^[A-Za-z0-9_./+-]+$`)
)

// CheckTag refuses a tag that some batch system would read as an id, a list, a pattern or SQL.
func CheckTag(tag work.Tag) error {
	if !tagForm.MatchString(string(tag)) {
		return Refuse("the tag %q is not a letter followed by letters, digits, - and _", tag)
	}
	return nil
}

// CheckNames refuses a value that is more than a name, for places where a batch system would read punctuation as
// further options. Empty values pass.
func CheckNames(values ...string) error {
	for _, v := range values {
		if v != "" && !nameForm.MatchString(v) {
			return Refuse("%q is not a name: use letters, digits and _.@+-", v)
		}
	}
	return nil
}

// CheckShape refuses what no batch system could be asked for.
func CheckShape(s work.Shape) error {
	if s.Size.CPUs < 1 || min(s.Size.MemMB, s.Size.GPUs, s.NTasks, s.Nodes) < 0 || s.Time < 0 {
		return Refuse("an allocation needs at least one core, and no negative amount")
	}
	for _, v := range append([]string{s.Place.Partition, s.Place.Account, s.Place.QOS, s.Place.Constraint}, s.Sbatch...) {
		if strings.ContainsFunc(v, unicode.IsControl) {
			return Refuse("%q holds a control character", v)
		}
	}
	return CheckNames(s.GPUType)
}

// Check refuses a request that cannot be submitted anywhere.
func Check(r lrm.Request) error {
	if len(r.Command) == 0 || !filepath.IsAbs(r.Command[0]) || !filepath.IsAbs(r.Dir) {
		return Refuse("an allocation needs a folder and a program, both by absolute path")
	}
	if err := CheckTag(r.Tag); err != nil {
		return err
	}
	return CheckShape(r.Shape)
}

// CheckReservation refuses a reservation that cannot be made anywhere.
func CheckReservation(r lrm.Reservation) error {
	if r.Length <= 0 {
		return Refuse("a reservation needs a length")
	}
	if err := CheckTag(r.Tag); err != nil {
		return err
	}
	return CheckShape(ShapeOf(r))
}

// ShapeOf returns the shape that a reservation holds.
func ShapeOf(r lrm.Reservation) work.Shape {
	s := work.Shape{Time: r.Length, Place: r.Place}
	s.Size.CPUs = r.CPUs
	return s
}

// NoSbatch refuses a shape with options that only Slurm has.
func NoSbatch(s work.Shape) error {
	if len(s.Sbatch) > 0 {
		return Refuse("only Slurm can honour %q", s.Sbatch)
	}
	return nil
}

// Layout is a shape as equal chunks, each of which must lie on one host.
type Layout struct {
	Chunks int
	// Apart is set if each chunk needs a host of its own. Otherwise a chunk is one process, and may go anywhere.
	Apart bool
	// Procs and the amounts are for one chunk, rounded up.
	Procs, CPUs, MemMB, GPUs int
}

// Spread lays a checked shape out.
func Spread(s work.Shape) Layout {
	procs := max(s.NTasks, s.Nodes, 1)
	l := Layout{Chunks: procs, Apart: s.Nodes > 0 || procs == 1}
	if s.Nodes > 0 {
		l.Chunks = s.Nodes
	}
	l.Procs = Ceil(procs, l.Chunks)
	l.CPUs = l.Procs * Ceil(s.Size.CPUs, procs)
	l.MemMB, l.GPUs = Ceil(s.Size.MemMB, l.Chunks), Ceil(s.Size.GPUs, l.Chunks)
	return l
}

// Ceil divides, rounding up.
func Ceil[N ~int | ~int64](a, b N) N { return a/b + min(a%b, 1) }

// Clock writes a duration as hours, minutes and seconds, rounded up.
func Clock(d time.Duration) string {
	s := int64(Ceil(d, time.Second))
	return fmt.Sprintf("%02d:%02d:%02d", s/3600, s/60%60, s%60)
}

// Log returns where the batch system should write its own remarks on a job. Each system has characters that it expands
// or splits at in that path, so with an unusual folder the remarks are dropped. The command's output never is.
func Log(dir string) string {
	if !plainPath.MatchString(dir) {
		return "/dev/null"
	}
	return filepath.Join(dir, lrm.LogFile)
}

// Quote makes text one word of a shell command.
func Quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// Script returns a job script that ends in the request's command, without a line end. The environment that it leaves
// has none of the node's variables, and finds the batch system's commands where submit, the name of one, lies. The
// last words before the command are lead, such as "exec".
func (r *Runner) Script(req lrm.Request, submit, lead string) string {
	var b strings.Builder
	// A command comes first, which ends the search for directives before any text of ours.
	fmt.Fprintf(&b, "#!/bin/sh\ncd %s || exit 1\nexec </dev/null >>%s 2>&1\nunset LC_ALL\n", Quote(req.Dir), lrm.LogFile)
	for _, key := range local {
		if value := r.Getenv(key); value != "" && key != "PATH" {
			fmt.Fprintf(&b, "[ \"$%s\" != %s ] || unset %[1]s\n", key, Quote(value))
		}
	}
	for _, key := range slices.Concat(identity, settings) {
		if value := r.Getenv(key); value != "" {
			fmt.Fprintf(&b, "[ -n \"$%s\" ] || export %[1]s=%s\n", key, Quote(value))
		}
	}
	path := []string{"/usr/local/bin", "/usr/bin", "/bin"}
	if program, err := r.Find(submit); err == nil && !slices.Contains(path, filepath.Dir(program)) {
		path = slices.Insert(path, 0, filepath.Dir(program))
	}
	fmt.Fprintf(&b, "export PATH=%s\n%s", Quote(strings.Join(path, ":")), lead)
	for _, word := range req.Command {
		b.WriteString(" " + Quote(word))
	}
	return b.String()
}

// Keep returns the jobs that carry one of the tags.
func Keep(jobs []lrm.Job, tags []work.Tag) []lrm.Job {
	wanted := make(map[work.Tag]bool, len(tags))
	for _, tag := range tags {
		wanted[tag] = true
	}
	return slices.DeleteFunc(jobs, func(j lrm.Job) bool { return !wanted[j.Tag] })
}

// Live returns the ids of the jobs that have not ended.
func Live(jobs []lrm.Job) []string {
	var ids []string
	for _, j := range jobs {
		if j.State != lrm.Ended {
			ids = append(ids, j.ID)
		}
	}
	return ids
}
