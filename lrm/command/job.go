package command

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/negotiation/work"
)

var (
	tagForm = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_-]{0,99}$`)
	// Compiling all of Unicode's letters would slow every start of the program.
	nameForm = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\pL\pN_][\pL\pN_.@+-]*$`) })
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
		if v != "" && !nameForm().MatchString(v) {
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

// StartOf returns when a reservation starts, in UTC: as asked, or after the notice if that is later.
func StartOf(r lrm.Reservation, notice time.Duration) time.Time {
	if soonest := time.Now().Add(notice); r.Start.Before(soonest) {
		return soonest.UTC()
	}
	return r.Start.UTC()
}

// ShapeOf returns the shape that a reservation holds.
func ShapeOf(r lrm.Reservation) work.Shape {
	s := work.Shape{Time: r.Length, Place: r.Place}
	if s.Size.CPUs, s.Size.MemMB = r.CPUs, r.MemMB; r.Spread {
		s.NTasks = r.CPUs
	}
	return s
}

// CheckPlain refuses, beyond CheckShape, what only Slurm can be asked for: its own options, and lists of names.
func CheckPlain(s work.Shape) error {
	if len(s.Sbatch) > 0 {
		return Refuse("only Slurm can honour %q", s.Sbatch)
	}
	return cmp.Or(CheckShape(s), CheckNames(s.Place.Partition, s.Place.Account))
}

// Feature is one term of a constraint. An empty Value asks for a yes-or-no feature.
type Feature struct{ Name, Value string }

var featureForm = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9_]*)(?:=([A-Za-z0-9_][A-Za-z0-9_.+-]*))?$`)

// Features reads a constraint such as "ib&arch=zen3". It refuses the names that own reports, with which a job could
// take more than the site agreed to.
func Features(constraint string, own func(name string) bool) ([]Feature, error) {
	var features []Feature
	for _, term := range strings.FieldsFunc(constraint, func(r rune) bool { return r == '&' || r == ',' }) {
		m := featureForm.FindStringSubmatch(term)
		if m == nil {
			return nil, Refuse("the constraint %q is not NAME or NAME=VALUE, or several of those joined by &", constraint)
		}
		if own != nil && own(m[1]) {
			return nil, Refuse("%s cannot be a constraint, because Souk sets or forbids that resource", m[1])
		}
		features = append(features, Feature{m[1], m[2]})
	}
	return features, nil
}

// GPUTypeKeys is what sites call the type of a host's GPUs, where their batch system has no name for it.
var GPUTypeKeys = []string{"gpu_type", "gputype", "gpu_model", "accelerator_model"}

var modelWord = regexp.MustCompile(`[A-Za-z]*[0-9][A-Za-z0-9]*`)

// Model shortens a product's name to a word that --gpus can take: "Tesla V100-PCIE-32GB" gives "V100".
func Model(product string) string {
	if CheckNames(product) == nil {
		return product
	}
	return modelWord.FindString(product)
}

// Option returns a command's option with its value, or nothing if the value is empty.
func Option(name, value string) []string {
	if value == "" {
		return nil
	}
	return []string{name, value}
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

// SpreadEvenly is Spread for a batch system that gives every chunk the same. Processes that share GPUs get one host.
func SpreadEvenly(s work.Shape) Layout {
	if s.Nodes == 0 && s.Size.GPUs%max(s.NTasks, 1) != 0 {
		s.Nodes = 1
	}
	return Spread(s)
}

// Ceil divides, rounding up.
func Ceil[N ~int | ~int64](a, b N) N { return a/b + min(a%b, 1) }

// Stamp is the layout of a date for the POSIX batch commands.
const Stamp = "200601021504.05"

// Clock writes a duration as hours, minutes and seconds, rounded up.
func Clock(d time.Duration) string {
	s := int64(Ceil(d, time.Second))
	return fmt.Sprintf("%02d:%02d:%02d", s/3600, s/60%60, s%60)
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
