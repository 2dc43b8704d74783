package agent

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/souk/souk/lrm/login"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation/work"
)

const (
	lineVariable = "SOUK_LINE"
	// endVariable is in seconds since 1970.
	endVariable = "SOUK_END_TIME"
)

// A program is what the tasks of a lease have in common, worked out once.
type program struct {
	*work.Lease
	site  *site
	lines *lines
	data  []dataSet
	// env lacks the variables that differ between tasks.
	env   login.Env
	found atomic.Pointer[string]
}

func pair[V string | int | int64](key string, value V) string { return key + "=" + fmt.Sprint(value) }

func (s *site) program(l *work.Lease, lines *lines) *program {
	p := &program{Lease: l, site: s, lines: lines, data: dataAt(s.name, l.Step.Data)}
	perTask := login.Env(p.taskVariables(0, nil, "")).With(lineVariable+"=", endVariable+"=", checkpointVariable+"=")
	// The user may choose the number of threads. The rest are facts.
	p.env = s.env.With(slices.Concat(
		[]string{pair("OMP_NUM_THREADS", p.cpusPerProcess())},
		l.Step.Env,
		p.slurmVariables(),
		p.dataVariables(),
		[]string{
			pair("SOUK_JOB", l.Job), pair("SOUK_STEP", l.Step.Name), pair("SOUK_SITE", s.name),
			pair("SOUK_ATTEMPT", l.Attempt), pair("SOUK_CPUS", l.Step.Need.CPUs),
		},
	)...).Without(perTask.Has)
	return p
}

func (p *program) processes() int      { return max(p.Step.Batch.NTasks, p.Step.Batch.Nodes, 1) }
func (p *program) cpusPerProcess() int { return max(p.Step.Need.CPUs/p.processes(), 1) }

// environment returns all of a task's variables but its end time.
func (p *program) environment(task int, gpus span.Set, dir string) ([]string, error) {
	own := p.taskVariables(task, gpus, dir)
	if p.lines != nil {
		line, err := p.lines.get(task)
		if err != nil {
			return nil, err
		}
		own = append(own, pair(lineVariable, line))
	}
	return slices.Concat(p.env, own), nil
}

func (p *program) taskVariables(task int, gpus span.Set, dir string) []string {
	own := append(p.slurmTaskVariables(task, dir), pair("SOUK_TASK", p.Step.Array.Index(task)), pair("PWD", dir))
	// The batch system has already given an Own allocation just the GPUs of its task.
	if !p.site.own || p.Step.Need.GPUs == 0 {
		var names []string
		for i := range gpus.All() {
			names = append(names, p.site.gpus[i])
		}
		own = append(own, pair(gpuVariable, strings.Join(names, ",")))
	}
	return own
}

// find looks the command up, once if the answer is the same in every folder.
func (p *program) find(command, dir string) (string, error) {
	if path := p.found.Load(); path != nil {
		return *path, nil
	}
	path, err := p.env.Find(command, dir)
	if err == nil && !p.env.DependsOnDir(command) {
		p.found.Store(&path)
	}
	return path, err
}
