// Package detect finds the batch system that this machine is a client of, and makes its driver.
//
// It goes by configuration, not by whether a controller answers. A login node whose cluster is down must not be taken
// for a workstation, which would run tasks itself.
package detect

import (
	"fmt"
	"strings"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/lrm/condor"
	"github.com/souk/souk/lrm/gridengine"
	"github.com/souk/souk/lrm/oar"
	"github.com/souk/souk/lrm/pbs"
	"github.com/souk/souk/lrm/slurm"
)

type system struct {
	name       string
	commands   []string
	configured func(machine) bool
	driver     func(lrm.Options) lrm.Driver
}

// systems is in order of preference. Slurm is first because many of its sites offer a qsub that only wraps it.
var systems = []system{
	{"slurm", slurm.Commands, machine.hasSlurm, func(o lrm.Options) lrm.Driver { return slurm.New(o) }},
	{"gridengine", gridengine.Commands, machine.hasGridEngine, func(o lrm.Options) lrm.Driver { return gridengine.New(o) }},
	{"oar", oar.Commands, machine.hasOAR, func(o lrm.Options) lrm.Driver { return oar.New(o) }},
	{"pbs", pbs.Commands, machine.hasPBS, func(o lrm.Options) lrm.Driver { return pbs.New(o) }},
	{"condor", condor.Commands, machine.hasCondor, func(o lrm.Options) lrm.Driver { return condor.New(o) }},
}

// Find names the batch system that this machine is a client of: slurm, gridengine, oar, pbs or condor. One that is
// configured but down counts. Commands that are only installed do not.
func Find() (name string, found bool) { return machine{command.New(nil), "/"}.find() }

func (m machine) find() (string, bool) {
	for _, s := range systems {
		// The submit command is enough. If others are missing, New says which.
		if _, err := m.run.Find(s.commands[0]); err == nil && s.configured(m) {
			return s.name, true
		}
	}
	return "", false
}

// New returns the driver for a name that Find can give. It asks nothing of the batch system, which may be down.
func New(name string, o lrm.Options) (lrm.Driver, error) {
	var names []string
	for _, s := range systems {
		if names = append(names, s.name); s.name != name {
			continue
		}
		run := command.New(o.Env)
		for _, c := range s.commands {
			if _, err := run.Find(c); err != nil {
				return nil, fmt.Errorf("cannot use %s: %w; load the batch system's module or add its folder to PATH", name, err)
			}
		}
		return s.driver(o), nil
	}
	return nil, fmt.Errorf("there is no driver for %q, only for %s", name, strings.Join(names, ", "))
}
