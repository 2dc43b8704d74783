package buyer

import (
	"cmp"
	"container/heap"
	"maps"
	"slices"
	"time"

	"github.com/souk/souk/market/graph"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/schedule"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
)

// A workflow is one job whose tasks are numbered through all its steps. The whole of what is left is planned again and
// again (survey.go), which gives every task a site. A task is awarded to that site as soon as its needs are met, with
// the tasks that follow it there (this file), and its files are tracked for those that need them (custody.go).

// flow is what a workflow keeps in memory. All of it can be rebuilt from the records.
type flow struct {
	graph.Graph
	custody
	estimates
	classes classes

	// sources are the offers of the last plan, and site the one that it gave each task.
	sources []Answer
	survey  *survey
	site    []int32
	urgency []time.Duration
	// later is what the pending tasks were then expected to cost.
	later money.Amount
	// lines has the tasks that may be ready, for each source. Parked ones wait for files or a lane.
	lines    []line
	parked   []int
	unparked bool
}

func newFlow() *flow {
	return &flow{custody: newCustody(), estimates: newEstimates(), classes: classes{places: map[string]int{}}}
}

func (f *flow) add(steps []job.Step) {
	f.Add(steps...)
	for i := range steps {
		f.classes.add(&steps[i])
	}
	for len(f.site) < f.First(len(f.Steps)) {
		f.site, f.last = append(f.site, schedule.Nowhere), append(f.last, product{})
	}
}

// effort is a generous multiple of the time that the flow takes to plan.
func (f *flow) effort() time.Duration {
	if f == nil {
		return 0
	}
	return time.Duration(len(f.site)) * 40 * time.Microsecond
}

// needsLater is what to leave of a budget for the tasks that have not been awarded.
func (f *flow) needsLater() money.Amount {
	if f == nil {
		return 0
	}
	return f.later.Times(2)
}

// restoreFlow rebuilds a workflow's flow, if it has none. The job has its contracts.
func (b *Buyer) restoreFlow(records negotiation.Reader, j *Job) error {
	if !j.Workflow || j.flow != nil {
		return nil
	}
	f := newFlow()
	f.add(j.layout.Steps)
	var failed error
	err := j.View(j.Submitted, span.Range(0, j.Tasks)).Each(records, 0, func(t *Task) bool {
		if outcome, ended := outcomes[t.State]; ended {
			f.Set(t.Number, outcome)
		} else if t.State == Skipped {
			f.Skip(t.Number)
		}
		if t.Ran {
			here := !t.Result.Stays
			if !here {
				_, here, failed = records.Get(fileKey(j.Number, t.Result.Kept.Sum))
			}
			f.note(f.StepOf(t.Number), &t.Record, here)
		}
		return failed == nil
	})
	j.flow, j.layout = f, f.Layout
	b.stir(j)
	return cmp.Or(err, failed)
}

var outcomes = map[State]graph.Outcome{
	Done: graph.Done, Failed: graph.Failed, Unknown: graph.Failed, Cancelled: graph.Dropped,
}

// batch is tasks of one step.
type batch struct {
	step    int
	urgency time.Duration
	tasks   span.Set
}

// line is a heap of batches, the most urgent first.
type line []batch

func (l line) Len() int      { return len(l) }
func (l line) Swap(i, j int) { l[i], l[j] = l[j], l[i] }
func (l line) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(l[j].urgency, l[i].urgency), cmp.Compare(l[i].tasks[0].From, l[j].tasks[0].From)) < 0
}
func (l *line) Push(x any) { *l = append(*l, x.(batch)) }
func (l *line) Pop() any {
	last := (*l)[len(*l)-1]
	*l = (*l)[:len(*l)-1]
	return last
}

// advance does all that has become possible in a workflow.
func (b *Buyer) advance(now time.Time, j *Job) {
	f := j.flow
	if f == nil || !j.Ended.IsZero() {
		return
	}
	stirred := f.Stirred()
	for ; !stirred.Empty(); stirred = f.Stirred() {
		b.sort(j, stirred)
	}
	if j.placeable() && f.survey != nil {
		open := map[source]int{}
		for _, c := range j.contracts {
			open[c.source()]++
		}
		if f.unparked {
			parked := span.Of(f.parked...)
			f.parked, f.unparked, j.stalled = nil, false, ""
			b.sort(j, parked)
		}
		for i, a := range f.sources {
			// A site that holds every ready step of a wide graph could not put the urgent ones first, nor give them up in time.
			room := 256 + 2*a.Openings.Slots() - open[a.source()]
			for room > 0 && len(f.lines[i]) > 0 {
				room -= b.hand(now, j, i, heap.Pop(&f.lines[i]).(batch))
			}
		}
	}
	b.collect(j)
	if len(j.contracts)+len(j.Pending) == 0 && !j.Open && !b.collecting(j) {
		b.progressed(now, j)
	}
}

// sort skips those of some tasks that are pending and can never start, and puts those that may start in line.
func (b *Buyer) sort(j *Job, tasks span.Set) {
	f := j.flow
	var never []int
	for _, lot := range j.Pending {
		for step, part := range f.ByStep(tasks.Intersect(lot.Tasks)) {
			ready := map[int32][]int{}
			for task := range part.All() {
				if v := f.Verdict(step, task, nil); v == graph.Never {
					never = append(never, task)
				} else if v == graph.Go && f.site[task] != schedule.Nowhere {
					ready[f.site[task]] = append(ready[f.site[task]], task)
				}
			}
			for _, site := range slices.Sorted(maps.Keys(ready)) {
				heap.Push(&f.lines[site], batch{step, f.urgency[step], span.Of(ready[site]...)})
			}
		}
	}
	if len(never) == 0 {
		return
	}
	var skipped Lots
	skipped, j.Pending = j.Pending.split(span.Of(never...))
	for _, lot := range skipped {
		j.Skips = j.Skips.with(lot.Try, lot.Tasks)
	}
	for _, task := range never {
		f.Skip(task)
	}
	b.changed.Add(j)
}

// hand awards those of a batch that are still ready, and the tasks that follow them at that site. It counts the contracts.
func (b *Buyer) hand(now time.Time, j *Job, site int, next batch) (made int) {
	const longest = 512
	f := j.flow
	chain := b.awardReady(now, j, site, next.step, next.tasks, nil, nil)
	for ; made < len(chain); made++ {
		leader := chain[made]
		if leader.Route != "" || len(chain) >= longest || j.spec.Granularity == job.Distributed {
			continue
		}
		for _, e := range f.Children(leader.Step) {
			if f.Tied(e) && e.When == job.WhenDone && f.Steps[e.Child].Throttle == 0 {
				chain = append(chain, b.awardReady(now, j, site, e.Child, leader.Open.Shift(f.First(e.Child)-leader.Base), e, leader)...)
			}
		}
	}
	return made
}

// awardReady awards those of some tasks of a step that are pending, planned for a site and free to start, or would be
// but for their need of a leader's tasks.
func (b *Buyer) awardReady(now time.Time, j *Job, site, step int, tasks span.Set, but *graph.Edge, leader *contract) (made []*contract) {
	f := j.flow
	for _, lot := range j.Pending {
		var ready []int
		for task := range tasks.Intersect(lot.Tasks).All() {
			if f.site[task] == int32(site) && f.Verdict(step, task, but) == graph.Go {
				ready = append(ready, task)
			}
		}
		if len(ready) == 0 {
			continue
		}
		to, offered := f.survey.offer(f, step, site)
		if !offered {
			continue
		}
		inputs := b.gather(j, step, to.Site, but)
		left := inputs.within(span.Of(ready...))
		for !left.Empty() && j.lanes(step) > 0 {
			derived, part := inputs.derive(left)
			c := b.award(now, j, to, Lot{lot.Try, part}, derived)
			if c.Urgency, c.brings = f.urgency[step], brought(derived); leader != nil {
				c.Follows = &negotiation.Follows{Contract: leader.ID.Number, As: but.As}
			}
			f.later = max(f.later-to.TaskCost().Times(part.Len()), 0)
			made, left = append(made, c), left.Minus(part)
		}
		if leader == nil {
			f.parked = slices.AppendSeq(append(f.parked, inputs.wanting...), left.All())
		}
	}
	return made
}

// endFlow lets sellers drop the files of a workflow that has succeeded. After a failure they keep them for a retry.
func (b *Buyer) endFlow(now time.Time, j *Job) {
	if j.flow == nil {
		return
	}
	j.Ended, j.flow, j.stalled = now, nil, ""
	if j.succeeded() {
		b.release(j)
	} else {
		b.setRetryable(j, true)
	}
}
