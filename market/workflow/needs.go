package workflow

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/souk/souk/market/job"
)

// need is a job.Need as it is written: its Step is a name in the same file, and may be that of a group.
type need struct {
	job.Need
	at place
	// target is the part that it names, and among the group in which the name was found.
	target, among *part
}

func (s *scope) needs(e entry) (needs []*need, err error) {
	if e.value == nil || isEmpty(e.value) {
		return nil, nil
	}
	err = s.eachItem(e, func(item entry) (err error) {
		n := &need{at: item.at}
		needs = append(needs, n)
		if item.value.Kind == yaml.MappingNode {
			return s.fullNeed(item, &n.Need)
		}
		n.Step, err = s.text(item)
		n.As = n.Step
		return err
	})
	return needs, err
}

func (s *scope) fullNeed(item entry, n *job.Need) error {
	entries, err := s.mapping(item, keyword)
	if err != nil {
		return err
	}
	var files, filesGiven bool
	for _, e := range entries {
		switch e.key {
		case "step":
			n.Step, err = s.text(e)
		case "as":
			n.As, err = s.text(e)
		case "each":
			n.Each, err = s.switchedOn(e)
		case "files":
			files, err = s.switchedOn(e)
			filesGiven = true
		case "when":
			n.When, err = s.stage(e)
		default:
			err = errUnknownKey(e, suggest(e.key, slices.Values(needKeys), "a need has the keys "+strings.Join(needKeys, ", ")))
		}
		if err != nil {
			return err
		}
	}
	if !filesGiven {
		files = n.As != "" || n.When != job.WhenRunning
	}
	switch {
	case n.Step == "":
		return item.wrap(errors.New("the need names no step; write it as in {step: align, each: true}"))
	case files:
		n.As = cmp.Or(strings.TrimSuffix(n.As, "/"), n.Step)
	case n.As != "":
		return item.wrap(errors.New("as names a folder for files, and files is false; drop one of the two"))
	}
	if err := n.Check(); err != nil {
		return item.wrap(err)
	}
	return nil
}

func (s *scope) stage(e entry) (job.Stage, error) {
	text, err := s.text(e)
	if text = strings.ToLower(text); text == "done" {
		return job.WhenDone, err
	}
	return job.Stage(text), err
}

// resolve finds the step that n, written in p, names: beside p, or else beside a subgraph around it.
func (n *need) resolve(p *part) error {
	first, rest, inside := strings.Cut(n.Step, "/")
	var groups []*part
	for group := p.parent; n.target == nil; group = group.parent {
		groups = append(groups, group)
		if n.target, n.among = group.byName[first], group; n.target == nil && group.sealed {
			return n.errUnknown(first, groups)
		}
	}
	for inside {
		group := n.target
		first, rest, inside = strings.Cut(rest, "/")
		if n.target = group.byName[first]; n.target == nil {
			return n.errUnknown(first, []*part{group})
		}
	}
	return nil
}

func (n *need) errUnknown(name string, groups []*part) error {
	names := func(yield func(string) bool) {
		for _, group := range groups {
			for name := range group.byName {
				if !yield(name) {
					return
				}
			}
		}
	}
	otherwise := "name a step of this file"
	if strings.ContainsAny(name, ", ") {
		otherwise = "write several as a list, as in [a, b]"
	}
	return n.at.wrap(fmt.Errorf("needs: unknown step %.80q; %s", n.Step, suggest(name, names, otherwise)))
}
