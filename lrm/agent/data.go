package agent

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/market/job"
)

// A dataSet is one that a step names, and where it lies at this site.
//
// Only a container gets it read-only. A plain task has its account's rights, since what an unprivileged process can do
// about that harms the task: a user namespace disables setuid programs and hides who owns other accounts' files, and
// Landlock, which can only allow, would also forbid new files in every folder above the data set.
type dataSet struct{ name, path string }

func dataAt(site string, sets map[string]job.BySite) (here []dataSet) {
	for _, name := range slices.Sorted(maps.Keys(sets)) {
		here = append(here, dataSet{name, sets[name].At(site)})
	}
	return here
}

func (p *program) dataVariables() (pairs []string) {
	for _, d := range p.data {
		pairs = append(pairs, pair("SOUK_DATA_"+strings.ToUpper(strings.ReplaceAll(d.name, "-", "_")), d.path))
	}
	return pairs
}

func (p *program) dataMounts() (options []string) {
	for _, d := range p.data {
		options = append(options, "--mount", bind(d.path)+",ro")
	}
	return options
}

// checkData is needed because the node looked on another host, and perhaps as another account.
func (p *program) checkData() error {
	for _, d := range p.data {
		if !filepath.IsAbs(d.path) {
			return jobError{cannotRun, fmt.Errorf("%s has no copy of the data set %.100q; name one with souk data add", p.site.name, d.name)}
		}
		if err := folder.Readable(d.path); err != nil {
			return jobError{cannotRun, fmt.Errorf("cannot read the data set %.100q at %.300q on %s: %w", d.name, d.path, p.site.host, err)}
		}
	}
	return nil
}
