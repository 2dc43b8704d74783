// Package compare replays one workload under several policies, and gathers their figures.
package compare

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/node/sim/baseline"
	"github.com/souk/souk/node/sim/replay"
)

// Policy is a way to schedule a grid.
type Policy struct {
	Name string
	// Rule says what it does, in a line.
	Rule string
	// run returns the wait of each job. The same seed gives the same waits.
	run func(sites []baseline.Site, jobs []baseline.Arrival, seed uint64) ([]time.Duration, error)
}

// policies is every policy. The last is the default.
var policies = []Policy{
	fixed(baseline.Isolated, "each job stays at home"),
	fixed(baseline.LeastLoaded, "a broker picks the site with the least requested work for each core"),
	fixed(baseline.EarliestStart, "the site where it would start first on requested times, as with sbatch -M"),
	fixed(baseline.Federation, "queue it everywhere and keep the first to start, as Slurm federation does"),
	{"souk", "Souk's own machines, with stale reports, delayed messages and no sight of a true run time", replay.Run},
}

func fixed(p baseline.Policy, rule string) Policy {
	return Policy{string(p), rule, func(sites []baseline.Site, jobs []baseline.Arrival, _ uint64) ([]time.Duration, error) {
		return baseline.Run(p, sites, jobs)
	}}
}

// All is the name that stands for every policy.
const All = "all"

// Names lists the policies. The last is the default.
func Names() (names []string) {
	for _, p := range policies {
		names = append(names, p.Name)
	}
	return names
}

// Choose returns the named policies, each once.
func Choose(names []string) (chosen []Policy, err error) {
	for _, name := range names {
		if name != All && !slices.Contains(Names(), name) {
			return nil, fmt.Errorf("%.40q is not a policy; there are %s, and %s", name, strings.Join(Names(), ", "), All)
		}
		for _, p := range policies {
			if (name == All || name == p.Name) && !slices.ContainsFunc(chosen, func(c Policy) bool { return c.Name == p.Name }) {
				chosen = append(chosen, p)
			}
		}
	}
	return chosen, nil
}

// Study is a grid and its workload.
type Study struct {
	// Names has an entry for each of the Sites.
	Names []string
	Sites []baseline.Site
	// Jobs come from [baseline.Merge].
	Jobs []baseline.Arrival
	Seed uint64
}

// Outcome is how a study's jobs fared under one policy. Its own figures are of those that went through the grid.
type Outcome struct {
	Policy string `json:"policy"`
	Rule   string `json:"-"`
	baseline.Figures
	// Bypass is of the jobs that went straight to their home LRM, if any did.
	Bypass baseline.Figures `json:"bypass,omitzero"`
	// Homes is of each site's own jobs that went through the grid, wherever they ran.
	Homes []Home `json:"homes"`
	// Waits has an entry for each of the study's jobs.
	Waits []time.Duration `json:"-"`
}

// Home is how one site's users fared.
type Home struct {
	Site string `json:"site"`
	baseline.Figures
}

// Run replays the study.
func (s Study) Run(p Policy) (Outcome, error) {
	waits, err := p.run(s.Sites, s.Jobs, s.Seed)
	if err != nil {
		return Outcome{}, fmt.Errorf("policy %s: %w", p.Name, err)
	}
	all := baseline.Score(s.Jobs, waits)
	o := Outcome{Policy: p.Name, Rule: p.Rule, Figures: all.Grid, Bypass: all.Bypass, Waits: waits}
	jobs, theirs := make([][]baseline.Arrival, len(s.Sites)), make([][]time.Duration, len(s.Sites))
	for i, j := range s.Jobs {
		jobs[j.Home], theirs[j.Home] = append(jobs[j.Home], j), append(theirs[j.Home], waits[i])
	}
	for home, name := range s.Names {
		o.Homes = append(o.Homes, Home{name, baseline.Score(jobs[home], theirs[home]).Grid})
	}
	return o, nil
}
