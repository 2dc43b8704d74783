package workflow

import (
	"fmt"
	"slices"
	"strings"

	"github.com/souk/souk/market/job"
)

// links is what link works out about a part.
type links struct {
	// followed is set if another part of the same group waits for it. rescue is set if it runs only after a failure.
	followed, rescue, judged bool
	// last is the steps that a need of this part stands for.
	last []*part
	// edges has an entry for each of run.Needs.
	edges []edge
	// placing and placed are its progress in the sort, and neededBy is the last step that has been given a need of it.
	placing, placed bool
	neededBy        *part
}

type edge struct {
	to *part
	by *need
}

// link turns the needs of parts into needs between steps, and returns the steps so that each comes after those it needs,
// and otherwise as they were written.
func (r *reader) link() ([]*part, error) {
	for _, pass := range []func(*part) error{resolveNeeds, markFollowed} {
		for _, group := range r.groups {
			for _, p := range group.children {
				if err := pass(p); err != nil {
					return nil, err
				}
			}
		}
	}
	needs := 0
	for _, p := range r.steps {
		if err := p.connect(&needs); err != nil {
			return nil, err
		}
	}
	s := sorter{order: make([]*part, 0, len(r.steps))}
	for _, p := range r.steps {
		if err := s.place(p); err != nil {
			return nil, err
		}
	}
	return s.order, nil
}

func resolveNeeds(p *part) error {
	for _, n := range p.needs {
		if err := n.resolve(p); err != nil {
			return err
		}
	}
	return nil
}

func markFollowed(p *part) error {
	for _, n := range p.needs {
		if n.target.parent == n.among && !p.isRescue() {
			n.target.followed = true
		}
	}
	return nil
}

// isRescue reports whether p is skipped when all goes well. What follows its group must then not wait for it.
func (p *part) isRescue() bool {
	if !p.judged {
		p.judged = true
		p.rescue = slices.ContainsFunc(p.needs, func(n *need) bool {
			return n.When == job.WhenFailed || n.When != job.WhenEnded && n.target.parent == p.parent && n.target.isRescue()
		})
	}
	return p.rescue
}

func (p *part) lastSteps() []*part {
	switch {
	case p.last != nil:
	case p.children == nil:
		p.last = []*part{p}
	default:
		ends := slices.DeleteFunc(slices.Clone(p.children), func(c *part) bool { return c.followed || c.isRescue() })
		if len(ends) == 0 {
			ends = p.children
		}
		for _, c := range ends {
			p.last = append(p.last, c.lastSteps()...)
		}
	}
	return p.last
}

// connect gives a step its own needs, and those of each group around it in which it waits for no other step.
func (p *part) connect(count *int) error {
	var among []*part
	for around := p; around.parent != nil && !slices.Contains(among, around); around = around.parent {
		for _, n := range around.needs {
			if !slices.Contains(among, n.among) {
				among = append(among, n.among)
			}
			last := n.target.lastSteps()
			if *count += len(last); *count > job.MaxNeeds {
				return n.at.wrap(job.ErrManyNeeds)
			}
			for _, to := range last {
				// A step's own need of the same step is the more exact.
				if around != p && to.neededBy == p {
					continue
				}
				need := n.Need
				if need.Step, to.neededBy = to.name, p; need.As != "" && len(last) > 1 {
					need.As += strings.TrimPrefix(to.name, n.target.name)
				}
				p.run.Needs, p.edges = append(p.run.Needs, need), append(p.edges, edge{to, n})
			}
		}
	}
	return nil
}

type sorter struct{ order, path []*part }

func (s *sorter) place(p *part) error {
	if p.placed {
		return nil
	}
	p.placing, s.path = true, append(s.path, p)
	for _, e := range p.edges {
		if e.to.placing {
			return e.by.at.wrap(errCycle(append([]*part{p}, s.path[slices.Index(s.path, e.to):]...)))
		}
		if err := s.place(e.to); err != nil {
			return err
		}
	}
	p.placing, p.placed = false, true
	s.path, s.order = s.path[:len(s.path)-1], append(s.order, p)
	return nil
}

func errCycle(steps []*part) error {
	const shown = 12
	var names []string
	for _, p := range steps {
		names = append(names, p.name)
	}
	if len(names) > shown {
		names = slices.Replace(names, shown-2, len(names)-1, fmt.Sprintf("%d more", len(names)-shown+1))
	}
	return fmt.Errorf("the steps form a cycle: %s needs %s; remove one of these needs", names[0], strings.Join(names[1:], ", which needs "))
}
