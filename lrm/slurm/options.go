package slurm

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/negotiation/work"
)

// options returns the arguments of sbatch that say what is wanted and where.
func options(r lrm.Request) ([]string, error) {
	s := r.Shape
	if err := command.CheckShape(s); err != nil {
		return nil, err
	}
	extra, err := readExtras(s.Sbatch)
	if err != nil {
		return nil, err
	}
	if r.Reservation != "" && extra.has("reservation") {
		return nil, command.Refuse("the job names a reservation of its own, and cannot also run in %s", r.Reservation)
	}
	args := size(s, extra)
	if s.Time > 0 {
		args = append(args, fmt.Sprintf("--time=%d", minutes(s.Time)))
	}
	if s.Exclusive {
		args = append(args, "--exclusive")
	}
	for _, o := range [][2]string{
		{"partition", s.Place.Partition}, {"account", s.Place.Account}, {"qos", s.Place.QOS},
		{"constraint", s.Place.Constraint}, {"reservation", r.Reservation},
	} {
		if o[1] != "" {
			args = append(args, "--"+o[0]+"="+o[1])
		}
	}
	// Extras come last, so that one which lacks its value cannot swallow an option of ours.
	return append(args, extra.options...), nil
}

func minutes(d time.Duration) int64 { return int64(command.Ceil(d, time.Minute)) }

// size returns the options for processes, cores, memory and GPUs. It leaves out any that would clash with an extra
// which says the same more exactly.
func size(s work.Shape, extra extras) []string {
	var args []string
	add := func(format string, n int) { args = append(args, fmt.Sprintf(format, n)) }
	l := command.Spread(s)
	procs := max(s.NTasks, l.Chunks)
	add("--ntasks=%d", procs)
	if !extra.has("cpus-per-gpu") {
		add("--cpus-per-task=%d", l.CPUs/l.Procs)
	}
	if l.Apart {
		add("--nodes=%d", l.Chunks)
	}
	if l.Apart && l.Chunks > 1 && procs%l.Chunks == 0 && !extra.has("ntasks-per-node", "tasks-per-node", "ntasks-per-gpu") {
		add("--ntasks-per-node=%d", l.Procs)
	}

	switch {
	case s.Size.MemMB == 0 || extra.has("mem", "mem-per-cpu", "mem-per-gpu"):
	case l.Apart:
		add("--mem=%dM", l.MemMB)
	default:
		add("--mem-per-cpu=%dM", command.Ceil(l.MemMB, l.CPUs))
	}

	kind, gres := "", extra.gres
	if s.GPUType != "" {
		kind = s.GPUType + ":"
	}
	switch {
	case s.Size.GPUs == 0 || extra.has("gpus-per-node", "gpus-per-socket", "gpus-per-task"):
	case l.Apart && s.Size.GPUs%l.Chunks == 0:
		// Unlike --gpus, this works with every select plugin.
		gres = append(gres, fmt.Sprintf("gpu:%s%d", kind, l.GPUs))
	default:
		add("--gpus="+kind+"%d", s.Size.GPUs)
	}
	if len(gres) > 0 {
		args = append(args, "--gres="+strings.Join(gres, ","))
	}
	return args
}

// extras is Shape.Sbatch, checked.
type extras struct {
	options []string
	// gres is kept apart because sbatch heeds only the last --gres.
	gres []string
}

func (e extras) has(names ...string) bool {
	return slices.ContainsFunc(e.options, func(o string) bool {
		name, _, _ := strings.Cut(o[2:], "=")
		return slices.Contains(names, name)
	})
}

// ours are the options that an extra may not set. They would lose track of the job, get round the shape and place
// that the site agreed to, or read files with the node's rights.
var ours = strings.Fields(`job-name wrap array clusters cluster chdir workdir output error input open-mode export export-file
	get-user-env requeue no-requeue parsable quiet test-only wait hold help usage version uid gid container bbf nodefile
	external partition account qos constraint time time-min nodes ntasks tasks cpus-per-task gpus gres`)

var (
	extraForm = regexp.MustCompile(`^--([a-z][a-z0-9_-]*)(?:=(.*))?$`)
	gpuGres   = regexp.MustCompile(`(^|[,:/])gpu($|[,:=])`)
)

// abbreviates reports whether sbatch could take a word for one of the options, as it does any unambiguous start.
func abbreviates(word string, options ...string) bool {
	return slices.ContainsFunc(options, func(name string) bool { return strings.HasPrefix(name, word) })
}

func readExtras(options []string) (extras, error) {
	var e extras
	for _, o := range options {
		m := extraForm.FindStringSubmatch(o)
		switch {
		case m == nil:
			return e, command.Refuse("%q is not of the form --name or --name=value", o)
		case m[1] == "gres" && m[2] != "" && !gpuGres.MatchString(m[2]):
			e.gres = append(e.gres, m[2])
		case abbreviates(m[1], ours...):
			return e, command.Refuse("%q cannot be passed to sbatch, because Souk sets or forbids that option", o)
		case abbreviates(m[1], "nodelist", "exclude") && strings.Contains(m[2], "/"):
			return e, command.Refuse("%q names a file; list the hosts instead", o)
		default:
			e.options = append(e.options, o)
		}
	}
	return e, nil
}
