package job

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

const maxDependencies = 10_000

// parseDependencies reads sbatch's --dependency.
func parseDependencies(text string) ([]Dependency, error) {
	either := strings.Contains(text, "?")
	if either && strings.Contains(text, ",") {
		return nil, fmt.Errorf("%q mixes , (all of them) with ? (any of them); use one of the two", text)
	}
	var all []Dependency
	for item := range strings.SplitSeq(strings.ReplaceAll(text, "?", ","), ",") {
		word, jobs, _ := strings.Cut(strings.TrimSpace(item), ":")
		when := When(strings.ToLower(word))
		if _, err := ParseID(word); err == nil {
			when, jobs = AfterAny, strings.TrimSpace(item)
		}
		for id := range strings.SplitSeq(jobs, ":") {
			all = append(all, Dependency{When: when, Job: id, Any: either})
		}
	}
	return all, checkDependencies(all)
}

func checkDependencies(all []Dependency) error {
	if len(all) > maxDependencies {
		return fmt.Errorf("a job waits for at most %d others; make an array of them", maxDependencies)
	}
	if slices.ContainsFunc(all, func(d Dependency) bool { return d.Any != all[0].Any }) {
		return errors.New("a job waits for all of its dependencies or for any, not for a mixture")
	}
	return checkEach(all, Dependency.check)
}

func (d Dependency) check() error {
	switch d.When {
	case Singleton:
		if d.Job != "" {
			return errors.New("singleton waits for jobs of the same name, and takes no id")
		}
		return nil
	case AfterStart, AfterOK, AfterNotOK, AfterAny:
	default:
		return fmt.Errorf("%.80q is not a dependency that Souk has; use afterok, afternotok, afterany, after or singleton", d.When)
	}
	if d.Job == "" {
		return fmt.Errorf("%s names no job; write it as in %[1]s:42", d.When)
	}
	if strings.Contains(d.Job, "+") {
		return fmt.Errorf("%.80q has a delay, which Souk does not support; remove the + and what follows", d.Job)
	}
	id, err := ParseID(d.Job)
	if id.HasIndex {
		return fmt.Errorf("%q is one task, and a job can wait only for a whole job; remove the index", d.Job)
	}
	if id.Step != "" {
		return fmt.Errorf("%q is one step, and a job can wait only for a whole job; remove the step's name", d.Job)
	}
	return err
}
