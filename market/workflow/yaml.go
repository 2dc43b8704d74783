package workflow

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/souk/souk/market/job"
)

// part is a step as it is written: one that runs something, or a group of others. The workflow itself is a group.
type part struct {
	// name is the full one, with those of the groups around it.
	name   string
	at     place
	parent *part
	keys   []job.Key
	needs  []*need
	// run has the program of a step that is no group.
	run job.StepSource

	children []*part
	byName   map[string]*part
	// sealed marks the top of a file. Its steps can name none outside it.
	sealed bool

	links
}

// reader turns files into a tree of parts.
type reader struct {
	source job.Source
	work   int
	// size counts the bytes of all files, and documents has the components by their paths.
	size      int
	documents map[string]*document
	// steps has the parts that are no groups, in the order of writing.
	steps   []*part
	groups  []*part
	remarks []string
}

func readYAML(source job.Source) (job.Draft, error) {
	file := locate(source)
	source.Root = path.Dir(file)
	r := &reader{source: source, work: maxWork, size: len(source.Script), documents: map[string]*document{}}
	keys, err := r.readTop(file)
	if err != nil {
		return job.Draft{}, err
	}
	steps, err := r.link()
	if err != nil {
		return job.Draft{}, err
	}
	source.Keys = keys
	b, err := job.NewBuilder(source, stem(file), len(steps))
	if err != nil {
		return job.Draft{}, err
	}
	b.Ignore(r.remarks...)
	for _, p := range steps {
		step := p.run
		for around := p; around.parent != nil; around = around.parent {
			step.Keys = append(step.Keys, around.keys...)
		}
		if err := b.Add(step); err != nil {
			return job.Draft{}, err
		}
	}
	return b.Draft(), nil
}

// readTop reads the workflow's own file, and returns the keys at its top.
func (r *reader) readTop(file string) ([]job.Key, error) {
	name := r.source.ScriptPath
	var arguments []argument
	for _, word := range r.source.Command {
		key, value, ok := strings.Cut(word, "=")
		if !ok || strings.HasPrefix(word, "-") {
			return nil, fmt.Errorf("%.80q comes after %s, where only NAME=VALUE for a parameter may; put flags before the file", word, name)
		}
		arguments = append(arguments, argument{key, value, "the command line"})
	}
	d, err := parse(name, r.source.Script)
	if err != nil {
		return nil, err
	}
	s := &scope{document: d, file: name, path: file, dir: path.Dir(file), work: &r.work}
	top := &part{at: s.at(d.root)}
	err = r.readFile(s, top, nesting{}, arguments, func(parameter string) error {
		return fmt.Errorf("%s needs a value for its parameter %s; write %[2]s=VALUE after the file's name", name, parameter)
	})
	return top.keys, err
}

// nesting is what lies around a part.
type nesting struct {
	depth uint8
	// defaults is the work of the keys that each step inside takes over.
	defaults int
}

// readFile reads a workflow or a component into a group.
func (r *reader) readFile(s *scope, group *part, in nesting, arguments []argument, missing func(string) error) error {
	if s.root.Kind != yaml.MappingNode {
		return s.at(s.root).wrap(errors.New(`this is not a workflow; it must hold "steps:", with the steps below it`))
	}
	entries, err := s.mapping(entry{at: s.at(s.root), value: s.root}, keyword)
	if err != nil {
		return err
	}
	if err := s.bind(take(&entries, "parameters"), arguments, missing); err != nil {
		return err
	}
	steps := take(&entries, "steps")
	// The keys at the top of a component give way to those of the step that uses it.
	depth := max(in.depth, 1) - 1
	for _, e := range entries {
		if strings.HasPrefix(e.key, "x-") {
			continue
		}
		o, err := option(e, topKeys)
		if err != nil {
			return err
		}
		if s.user != nil && !o.OfStep() {
			if o.Name != "name" {
				r.remarks = append(r.remarks, e.wrap(errors.New("it is for the whole job, and this file is used as a component")).Error())
			}
			continue
		}
		keys, err := s.keys(e, o, depth)
		if err != nil {
			return err
		}
		group.keys, in.defaults = append(group.keys, keys...), in.defaults+weigh(keys)
	}
	if steps.value == nil {
		return s.at(s.root).wrap(errors.New(`there are no steps; add "steps:", with the steps below it`))
	}
	group.sealed = true
	return r.readSteps(s, group, steps, in)
}

// take removes a key's entry. Its value is nil if there is none.
func take(entries *[]entry, key string) (e entry) {
	if i := slices.IndexFunc(*entries, func(e entry) bool { return e.key == key }); i >= 0 {
		e = (*entries)[i]
		*entries = slices.Delete(*entries, i, i+1)
	}
	return e
}

func (r *reader) readSteps(s *scope, group *part, steps entry, in nesting) error {
	if steps.value.Kind == yaml.SequenceNode {
		return steps.wrap(errors.New(`it is not a list; write each step as "NAME:", with its keys indented below`))
	}
	entries, err := s.mapping(steps, asTyped)
	switch {
	case err != nil:
		return err
	case len(entries) == 0:
		return steps.wrap(errors.New("there are none; indent at least one step below it"))
	case in.depth >= 2*maxDepth:
		return steps.wrap(fmt.Errorf("components and subgraphs lie more than %d deep; flatten some", maxDepth))
	}
	r.groups = append(r.groups, group)
	group.byName = make(map[string]*part, len(entries))
	// Each level has two depths: that of the step, and beneath it that of the top of a component.
	in.depth += 2
	for _, e := range entries {
		p := &part{name: e.key, at: e.at, parent: group}
		if group.name != "" {
			p.name = group.name + "/" + e.key
		}
		if strings.Contains(e.key, "/") {
			return e.wrap(errors.New("a / is for the steps of a component; name this one without it"))
		}
		if err := cmp.Or(job.CheckStepName(e.key), job.CheckStepName(p.name)); err != nil {
			return e.at.wrap(err)
		}
		if len(r.steps) == job.MaxSteps || len(r.groups) > job.MaxSteps {
			return e.wrap(job.ErrManySteps)
		}
		group.children, group.byName[e.key] = append(group.children, p), p
		if err := r.readStep(s, p, e, in); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) readStep(s *scope, p *part, step entry, in nesting) error {
	entries, err := s.mapping(step, keyword)
	if err != nil {
		return err
	}
	run, use, with, steps, needs := take(&entries, "run"), take(&entries, "use"), take(&entries, "with"), take(&entries, "steps"), take(&entries, "needs")
	for _, e := range entries {
		o, err := option(e, stepKeys)
		if err != nil {
			return err
		}
		if !o.OfStep() {
			return e.wrap(errors.New("it is for the whole job; move it to the top of the workflow, beside steps"))
		}
		keys, err := s.keys(e, o, in.depth)
		if err != nil {
			return err
		}
		p.keys, in.defaults = append(p.keys, keys...), in.defaults+weigh(keys)
	}
	if p.needs, err = s.needs(needs); err != nil {
		return err
	}
	kinds := slices.DeleteFunc([]entry{run, use, steps}, func(e entry) bool { return e.value == nil })
	switch {
	case len(kinds) == 0:
		return step.wrap(errors.New("the step has nothing to do; give it run, use or steps"))
	case len(kinds) > 1:
		return kinds[1].wrap(fmt.Errorf("it cannot go with %s; make two steps", kinds[0].key))
	case with.value != nil && use.value == nil:
		return with.wrap(errors.New("it gives values to a component, and the step has no use; for variables, write env"))
	case use.value != nil:
		return r.readComponent(s, p, use, with, in)
	case steps.value != nil:
		return r.readSteps(s, p, steps, in)
	}
	r.steps = append(r.steps, p)
	p.run = job.StepSource{Name: p.name, File: s.file, Dir: s.dir, Line: p.at.line}
	return cmp.Or(s.spend(p.at, in.defaults+len(p.name)), s.program(run, &p.run))
}

func (s *scope) program(run entry, step *job.StepSource) (err error) {
	var text string
	if run.value.Kind == yaml.SequenceNode {
		if step.Command, err = s.texts(run); len(step.Command) > 0 {
			text = step.Command[0]
		}
	} else if text, err = s.code(run); strings.HasPrefix(strings.TrimSpace(text), "#!") {
		step.Script, step.ScriptLine = []byte(text), run.value.Line
		if run.value.Style&yaml.LiteralStyle != 0 {
			step.ScriptLine++
		}
	} else {
		step.Command = []string{"bash", "-e", "-o", "pipefail", "-c", text}
	}
	if err == nil && strings.TrimSpace(text) == "" {
		return run.wrap(errors.New(`it is empty; give a command, or a script below "run: |"`))
	}
	return err
}

func (r *reader) readComponent(s *scope, p *part, use, with entry, in nesting) error {
	name, err := s.text(use)
	if err != nil {
		return err
	}
	inner := &scope{file: printable(path.Join(path.Dir(s.file), name)), path: path.Join(s.dir, name), user: s, work: s.work}
	inner.dir = path.Dir(inner.path)
	if err := cmp.Or(job.CheckInside(r.source.Root, s.dir, name), inner.checkCycle()); err != nil {
		return use.wrap(err)
	}
	if inner.document, err = r.load(inner, use); err != nil {
		return err
	}
	var arguments []argument
	if with.value != nil {
		entries, err := s.mapping(with, asTyped)
		if err != nil {
			return err
		}
		for _, e := range entries {
			value, err := s.text(e)
			if err != nil {
				return err
			}
			arguments = append(arguments, argument{e.key, value, e.at.String()})
		}
	}
	return r.readFile(inner, p, in, arguments, func(parameter string) error {
		return use.wrap(fmt.Errorf(`%s needs a value for its parameter %s; add "with: {%[2]s: VALUE}"`, inner.file, parameter))
	})
}

func (s *scope) checkCycle() error {
	files := []string{s.file}
	for user := s.user; user != nil; user = user.user {
		if files = append(files, user.file); user.path == s.path {
			slices.Reverse(files)
			return fmt.Errorf("the components form a cycle: %s; remove one of these uses", strings.Join(files, " uses "))
		}
	}
	return nil
}

func (r *reader) load(s *scope, use entry) (*document, error) {
	if d := r.documents[s.path]; d != nil {
		return d, nil
	}
	data, err := r.source.ReadFile(s.path)
	switch r.size += len(data); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, use.wrap(fmt.Errorf("there is no file %s; a path starts from the folder of the file that names it", s.file))
	case err != nil:
		return nil, use.wrap(err)
	case r.size > MaxSize:
		return nil, use.wrap(fmt.Errorf("the workflow's files are over %d MiB together; make arrays of the steps that are alike", MaxSize>>20))
	}
	r.documents[s.path], err = parse(s.file, data)
	return r.documents[s.path], err
}
