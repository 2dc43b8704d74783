package buyer

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/market/graph"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
)

// A job's steps are stored some at a time, and the inputs of their single tasks apart, so that no record is large.

// storedEach is a part of one step's Each.
type storedEach struct {
	Step int             `msgpack:"step"`
	Each []job.TaskInput `msgpack:"each"`
}

// addSteps appends checked steps whose files are stored, with their tasks pending.
func (b *Buyer) addSteps(j *Job, steps []job.Step) {
	const recordWeight, recordInputs = 256 << 10, 500
	first := len(j.layout.Steps)
	var record []job.Step
	weight := 0
	for i, step := range steps {
		b.keep(j, step.Files())
		for n, each := range slices.Collect(slices.Chunk(step.Each, recordInputs)) {
			negotiation.Put(&b.Out, fmt.Sprintf("%s/%08d/%08d", key(eachKey, j.Number), first+i, n), storedEach{first + i, each})
		}
		step.Each = nil
		if record, weight = append(record, step), weight+step.Weight(); weight >= recordWeight || i == len(steps)-1 {
			negotiation.Put(&b.Out, fmt.Sprintf("%s/%08d", key(stepsKey, j.Number), first+i), record)
			record, weight = nil, 0
		}
	}
	if j.flow == nil {
		j.layout.Add(steps...)
	} else {
		j.flow.add(steps)
		j.layout = j.flow.Layout
	}
	before := j.Tasks
	j.Tasks = j.layout.First(len(j.layout.Steps))
	j.Pending = j.Pending.with(Try{Attempt: 1}, span.Range(before, j.Tasks))
}

func (j *Job) loadSteps(records negotiation.Reader) error {
	if err := negotiation.Each(records, key(stepsKey, j.Number)+"/", func(_ string, steps *[]job.Step) error {
		j.layout.Add(*steps...)
		return nil
	}); err != nil {
		return err
	}
	return negotiation.Each(records, key(eachKey, j.Number)+"/", func(_ string, stored *storedEach) error {
		step := &j.layout.Steps[stored.Step]
		step.Each = append(step.Each, stored.Each...)
		return nil
	})
}

// stepNamed returns the place of a step, or -1.
func (j *Job) stepNamed(name string) int {
	if j.flow == nil {
		return slices.IndexFunc(j.layout.Steps, func(s job.Step) bool { return s.Name == name })
	}
	if step, found := j.flow.Find(name); found {
		return step
	}
	return -1
}

// component returns the tasks of all the steps that lie under a name.
func (j *Job) component(id job.ID) (*Job, span.Set, error) {
	var tasks span.Set
	for i := range j.layout.Steps {
		if strings.HasPrefix(j.layout.Steps[i].Name, id.Step+"/") && !id.HasIndex {
			tasks = append(tasks, j.layout.Tasks(i)...)
		}
	}
	if tasks.Empty() {
		return nil, nil, fail(ErrNotFound, "job %s has no step %s; souk status %[1]s lists them", j.ID, id.Step)
	}
	return j, span.Set(nil).Union(tasks), nil
}

// Ending returns the tasks of those of some steps that have ended, and whether that is all of them.
func (j *Job) Ending(names []string) (tasks span.Set, all bool, err error) {
	var ended []int
	for _, name := range names {
		step := j.stepNamed(name)
		if step < 0 {
			return nil, false, fail(ErrNotFound, "job %s has no step %.80s", j.ID, name)
		}
		if j.flow == nil || j.flow.Ended(step) {
			ended = append(ended, step)
		}
	}
	for _, r := range span.Of(ended...) {
		tasks = append(tasks, span.Range(j.layout.First(r.From), j.layout.First(r.To))...)
	}
	return tasks, len(ended) == len(names), nil
}

// Add gives an open job more steps, whose files are stored, and counts their tasks.
func (b *Buyer) Add(j *Job, steps []job.Step) (int, error) {
	if !j.Open {
		return 0, fail(ErrRefused, "job %s is not open; only a job that was submitted as open takes more steps, until it is closed", j.ID)
	}
	if err := job.CheckAdded(steps, j.flow.Existing()); err != nil {
		return 0, fail(ErrInvalid, "%v", err)
	}
	for i := range steps {
		for _, site := range steps[i].Sites {
			if _, member := b.Members[site]; !member {
				return 0, fail(ErrInvalid, "step %s: there is no site %s; souk peers lists them", steps[i].Name, site)
			}
		}
	}
	before := j.Tasks
	if b.addSteps(j, steps); j.spec.PlanCost == nil {
		// The trade between time and cost is another with more to do.
		j.Goal = nil
	}
	b.Out.Urgent = true
	b.changed.Add(j)
	b.stir(j)
	b.want(j)
	return j.Tasks - before, nil
}

// Close lets an open job end.
func (b *Buyer) Close(now time.Time, j *Job) {
	j.Open, b.Out.Urgent = false, true
	b.progressed(now, j)
}

// portion returns as many of some tasks, from the first, as one award has room for with their own inputs, and those inputs.
func portion(tasks span.Set, inputsOf func(task int) []job.TaskInput) (each []job.TaskInput, fit span.Set) {
	const room = 256 << 10
	n, weight := 0, 0
	for task := range tasks.All() {
		inputs := inputsOf(task)
		for i := range inputs {
			weight += 256 + len(inputs[i].Path) + len(inputs[i].Content.Data)
		}
		if n > 0 && weight > room {
			break
		}
		each, n = append(each, inputs...), n+1
	}
	return each, tasks.First(n)
}

// mark tells a workflow's graph what has become of some tasks.
func (b *Buyer) mark(j *Job, tasks span.Set, outcome graph.Outcome) {
	if j.flow == nil {
		return
	}
	for task := range tasks.All() {
		if outcome == graph.Idle {
			j.flow.forget(task)
		}
		j.flow.Set(task, outcome)
	}
	b.stir(j)
}

// unpark gives a workflow's parked tasks another try.
func (b *Buyer) unpark(j *Job) {
	if b.stir(j); j.flow != nil {
		j.flow.unparked = true
	}
}

func (b *Buyer) stir(j *Job) {
	if j.flow != nil {
		b.stirred.Add(j)
	}
}
