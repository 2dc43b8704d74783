package job

import (
	"cmp"
	"fmt"
	"path"
	"slices"
)

// maxWorkflowEach bounds the paths that --send-each finds for all steps together.
const maxWorkflowEach = 10 * MaxEach

// StepSource is one step of a workflow as its file gives it.
type StepSource struct {
	Name  string
	Needs []Need
	// Keys has the step's own options and those that it takes from around it. Each must be OfStep.
	Keys []Key
	// Command is the program and its arguments, unless there is a Script, which starts on line ScriptLine.
	Command    []string
	Script     []byte
	ScriptLine int
	// File and Line are where the step is written, and Dir is that file's folder, as an absolute path.
	File, Dir string
	Line      int
}

// Builder makes the Draft of a workflow, one step at a time.
type Builder struct {
	whole *request
	// shared is the options that go to every step.
	shared []use
	graph  *graph
	lines  map[string][]byte
	each   int

	remarks []string
	said    map[string]bool
}

// NewBuilder starts a workflow from the source's Keys and Flags. Those that are not OfJob go to every step. The name is for
// a job that is given none, and steps is about how many will be added.
func NewBuilder(source Source, name string, steps int) (*Builder, error) {
	uses, err := source.uses()
	if err != nil {
		return nil, err
	}
	r := newRequest(source)
	r.draft.Spec.Name = baseName(name)
	r.draft.Spec.Steps, r.draft.Steps = make([]Step, 0, steps), make([]StepFiles, 0, steps)
	b := &Builder{whole: r, graph: newGraph(Existing{}, steps), lines: map[string][]byte{}, said: map[string]bool{}}
	b.shared = slices.DeleteFunc(slices.Clone(uses), func(u use) bool { return u.option.OfJob() })
	if err := r.applyInOrder(slices.DeleteFunc(uses, func(u use) bool { return !u.option.OfJob() })); err != nil {
		return nil, err
	}
	if r.draft.Spec.TestJobs > 0 {
		return nil, r.testJobs.wrap(errTestJobs)
	}
	if err := r.settleWishes(); err != nil {
		return nil, err
	}
	b.Ignore(r.remarkTexts()...)
	return b, r.draft.Spec.checkOwn()
}

// Ignore adds remarks for Draft.Ignored, each once.
func (b *Builder) Ignore(remarks ...string) {
	for _, text := range remarks {
		if !b.said[text] {
			b.said[text], b.remarks = true, append(b.remarks, text)
		}
	}
}

// Add adds a step, which needs only earlier ones. If it needs Each of another and has no array, it takes the other's array
// and lines.
func (b *Builder) Add(s StepSource) error {
	r, err := b.read(s)
	if err != nil {
		return err
	}
	if err = b.graph.add(r.trial()); err != nil {
		return fmt.Errorf("%s:%d: step %s: %w", s.File, s.Line, s.Name, err)
	}
	if b.each += len(r.files.Each); b.each > maxWorkflowEach {
		return r.send.wrap(fmt.Errorf("the workflow's tasks have more than %d paths of their own; split it into several jobs", maxWorkflowEach))
	}
	if err := r.checkSentApart(); err != nil {
		return err
	}
	if r.files.Lines != nil {
		b.lines[s.Name] = r.files.Lines
	}
	d := &b.whole.draft
	d.Spec.Steps, d.Steps = append(d.Spec.Steps, r.step), append(d.Steps, r.files)
	b.Ignore(r.remarkTexts()...)
	return nil
}

// Draft returns the workflow, once all steps have been added.
func (b *Builder) Draft() Draft {
	d := b.whole.draft
	d.Ignore(b.remarks...)
	return d
}

func (b *Builder) read(s StepSource) (*request, error) {
	source := b.whole.source
	source.Flags, source.Keys, source.Command, source.ScriptPath, source.Script = nil, s.Keys, s.Command, "", s.Script
	if s.Script != nil {
		source.ScriptPath = s.File
	}
	r := newRequest(source)
	r.cache, r.inWorkflow, r.linesBefore = b.whole.cache, true, s.ScriptLine-1
	r.step.Name, r.step.Needs = s.Name, slices.Clone(s.Needs)
	directives, err := r.readProgram()
	if err != nil {
		return nil, err
	}
	if r.step.Script != nil {
		r.step.Script.Name = path.Base(s.Name)
	}
	var uses []use
	for _, u := range directives {
		if u.dir = s.Dir; u.option.OfStep() {
			uses = append(uses, u)
		} else {
			r.ignore(u, "it is for the whole job; write it at the top of the workflow")
		}
	}
	if err := r.applyAll(append(uses, b.shared...)); err != nil {
		return nil, err
	}
	r.dropOverridden()
	b.inherit(r)
	return r, r.settleStep()
}

// dropOverridden lets an option replace a default of another name that cannot go with it.
func (r *request) dropOverridden() {
	if r.eachLine.layer > r.array.layer {
		r.step.Array = nil
	} else if r.array.layer > r.eachLine.layer && r.step.Array != nil {
		r.eachLine = use{}
	}
	if r.chdir.layer > max(r.send.layer, r.fetch.layer) {
		r.send, r.fetch, r.sendEach, r.files.Send, r.step.Fetch = use{}, use{}, nil, nil, nil
	}
}

func (b *Builder) inherit(r *request) {
	s := &r.step
	for i, need := range s.Needs {
		other := b.graph.find(need.Step)
		if other == nil {
			continue
		}
		// Steps that both run in the site's own folders find each other's files there.
		if s.Chdir != "" && other.Chdir != "" {
			s.Needs[i].As = ""
		}
		if need.Each && s.Array == nil && !r.eachLine.given() {
			s.Array, r.files.Lines = other.Array, b.lines[need.Step]
		}
	}
}

// checkSentApart finds, while its place is known, a path that Step.Check would refuse once it has become an input.
func (r *request) checkSentApart() error {
	if !r.send.given() {
		return nil
	}
	brought, err := needsLayout(r.step.Needs)
	apart := func(p Path) error { return about(p.Where, brought.checkApart(p.Lands())) }
	return cmp.Or(err, checkEach(r.files.Send, apart), checkEach(r.files.Each, func(p TaskPath) error { return apart(p.Path) }))
}
