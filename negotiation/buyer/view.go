package buyer

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/market/advice"
	"github.com/souk/souk/market/graph"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/store/codec"
)

// State is the stage of a task or a job. Its values are stored, and shown to users.
type State string

// The stages. Only a job is Cancelling, and only a task Unknown.
const (
	Pending    State = "pending"
	Running    State = "running"
	Cancelling State = "cancelling"
	Suspended  State = "suspended"
	Done       State = "done"
	Failed     State = "failed"
	Cancelled  State = "cancelled"
	Skipped    State = "skipped"
	Unknown    State = "unknown"
)

// View is a job at one moment. It shares nothing that changes, so any goroutine may read it.
type View struct {
	Job
	// Selected is the tasks that Each visits.
	Selected span.Set
	Plan     string
	Quote    Quote
	Holdings []Holding
	// ETA is the expected time to the end, or zero if there is no ground for one.
	ETA    time.Duration
	Budget *money.Amount
	// Asks is what the job needs from its user to go on, and Remark something else that they should know.
	Asks, Remark string
	Proposals    []advice.Advice

	// Layout is empty in the views of Newest.
	Layout graph.Layout
}

// Holding is the open tasks of one contract.
type Holding struct {
	Site    string
	Attempt int
	Tasks   span.Set
	Running []negotiation.Started
	// Waits is why they do not start, and Answered whether the site has accepted them.
	Waits    string
	Answered bool
}

// View returns the job as it is now.
func (j *Job) View(now time.Time, selected span.Set) *View {
	v := &View{Job: *j, Selected: selected, Quote: j.quote, Remark: j.fault}
	v.Failed, v.Sites, v.Gates = maps.Clone(j.Failed), maps.Clone(j.Sites), slices.Clone(j.Gates)
	if j.Gang != nil {
		v.Gang, v.Quote = j.Gang.view(now), Quote{}
	} else if j.LastQuote != nil {
		v.Quote = *j.LastQuote
	}
	if j.policy != nil {
		v.Layout, v.Plan, v.Budget, v.Asks = j.layout, j.policy.Plan, j.policy.Budget, j.asks()
	}
	if j.Ended.IsZero() && j.due.After(now) {
		v.ETA = j.due.Sub(now)
	}
	if deadline := j.spec.Deadline; v.Remark == "" && j.Ended.IsZero() && !deadline.IsZero() && later(j.due, now).After(deadline) {
		v.Remark = "it will miss its deadline"
	}
	v.Inquiries, v.Passages = nil, nil
	for _, q := range j.Inquiries {
		// Until there is a verdict on their failure, they are as good as pending.
		v.Pending = slices.Concat(v.Pending, q.Held)
	}
	for _, n := range j.advice {
		if n.State == advice.Proposed {
			v.Proposals = append(v.Proposals, n.Advice)
		}
	}
	for _, c := range j.contracts {
		v.Holdings = append(v.Holdings, Holding{c.Seller, c.Try.Attempt, c.Open, c.running, c.waits, c.Accepted})
	}
	return v
}

// Newest returns views of up to limit jobs that a user may see, the newest first. They serve for all but Each.
func (b *Buyer) Newest(now time.Time, records negotiation.Reader, user string, limit int) ([]*View, error) {
	var views []*View
	var failed error
	err := records.ScanBack(jobsKey, func(_ string, data []byte) bool {
		j := &Job{}
		if failed = codec.Decode(data, j); b.jobs[j.Number] != nil {
			j = b.jobs[j.Number]
		}
		if j.visibleTo(user) {
			views = append(views, j.View(now, span.Range(0, j.Tasks)))
		}
		return failed == nil && len(views) < limit
	})
	if err != nil {
		return nil, err
	}
	return views, failed
}

// Counts returns how many tasks are in each state.
func (v *View) Counts() map[State]int {
	counts := map[State]int{Done: v.Done, Unknown: v.Unknown, Cancelled: v.Cancelled.Len(), v.waiting(): v.Pending.Len()}
	counts[Skipped] += v.Skips.Len()
	for _, n := range v.Failed {
		counts[Failed] += n
	}
	for _, h := range v.Holdings {
		running := min(len(h.Running), h.Tasks.Len())
		counts[v.unlessSuspended(Running)] += running
		counts[v.unlessSuspended(Pending)] += h.Tasks.Len() - running
	}
	return counts
}

func (v *View) waiting() State {
	if v.Skipped != "" {
		return Skipped
	}
	return v.unlessSuspended(Pending)
}

func (v *View) unlessSuspended(state State) State {
	if v.Suspended {
		return Suspended
	}
	return state
}

// succeeded reports whether every task is done, or was skipped because a failure that it waited for did not come.
func (j *Job) succeeded() bool { return j.Done+j.Skips.Len() == j.Tasks }

// State sums up the tasks' states.
func (v *View) State() State {
	switch {
	case v.Ended.IsZero() && v.Stopping:
		return Cancelling
	case v.Ended.IsZero() && v.Started:
		return v.unlessSuspended(Running)
	case v.Ended.IsZero() || v.Skipped != "":
		return v.waiting()
	case v.succeeded():
		return Done
	case len(v.Cancelled) > 0 && (v.Stopping || len(v.Failed)+v.Unknown == 0):
		return Cancelled
	}
	return Failed
}

// cancelledExit is the code of a process ended by SIGTERM.
const cancelledExit = 128 + 15

// Exit is the highest exit code of an ended job's tasks. It is 0 only if all are done.
func (v *View) Exit() int {
	code := min(v.Tasks-v.Done-v.Skips.Len(), 1)
	// The parts that were stopped because another failed have no say.
	if len(v.Cancelled) > 0 && (v.Gang == nil || len(v.Failed) == 0) {
		code = cancelledExit
	}
	for c := range v.Failed {
		code = max(code, c)
	}
	return code
}

// Waits says why none of the job's tasks is running, if there is a reason. Reachable says which sites can be reached.
func (v *View) Waits(reachable map[string]bool) string {
	switch {
	case !v.Ended.IsZero():
		return v.Skipped
	case len(v.Gates) > 0:
		var gates []string
		for _, g := range v.Gates {
			if !g.Open {
				gates = append(gates, g.String())
			}
		}
		return "it depends on " + strings.Join(gates, ", ")
	case v.Suspended:
		return "it is suspended; let it go on with: souk continue " + v.ID
	case v.Gang.waiting() != "":
		return v.Gang.waiting()
	case len(v.Holdings) == 0 && v.stalled != "":
		return v.stalled
	case v.Asks != "":
		return v.Asks
	case len(v.Holdings) == 0 && v.unplanned != "":
		return v.unplanned
	case len(v.Holdings) == 0 && len(v.Quote.Bids) == 0 && len(v.Quote.Refusals) > 0:
		return v.Quote.noOffer()
	}
	var reasons []string
	for _, h := range v.Holdings {
		reason := h.Why(reachable[h.Site])
		if reason == "" {
			return ""
		}
		reasons = append(reasons, h.Site+": "+reason)
	}
	slices.Sort(reasons)
	return strings.Join(slices.Compact(reasons), "; ")
}

// Why says what holds the tasks up, if anything does.
func (h Holding) Why(reachable bool) string {
	if !reachable {
		return "it cannot be reached; its tasks go on there, and are not given up before lost_after"
	}
	return h.Waits
}

// Task is one task and its last attempt, if that has ended.
type Task struct {
	Number, Index int
	Step          *job.Step
	Record
	// Ran is set if Result is that of an attempt that ended.
	Ran bool
}

// Each visits the selected tasks from a number on, until visit returns false. The records must be those of the moment
// of the view.
func (v *View) Each(records negotiation.Reader, from int, visit func(*Task) bool) error {
	tasks := v.Selected.Minus(span.Range(0, from))
	if tasks.Empty() {
		return nil
	}
	started := map[int]time.Time{}
	for _, h := range v.Holdings {
		for _, r := range h.Running {
			started[r.Task] = r.At
		}
	}
	holders := v.holders()
	next, end, more := tasks[0].From, tasks[len(tasks)-1].To, true
	emit := func(t Task) {
		if t.Number, next = next, next+1; tasks.Has(t.Number) {
			step := v.Layout.StepOf(t.Number)
			t.Step = &v.Layout.Steps[step]
			t.Index = t.Step.Array.Index(t.Number - v.Layout.First(step))
			v.overlay(&t, started, holders)
			more = visit(&t)
		}
	}
	var failed error
	err := records.Scan(key(tasksKey, v.Number)+"/", taskKey(v.Number, next), func(key string, data []byte) bool {
		t := Task{Ran: true}
		if err := codec.Decode(data, &t.Record); err != nil {
			failed = fmt.Errorf("reading record %s: %w", key, err)
			return false
		}
		for more && next < min(t.Result.Task, end) {
			emit(Task{})
		}
		if more && next < end {
			emit(t)
		}
		return more && next < end
	})
	if err != nil {
		return err
	}
	for failed == nil && more && next < end {
		emit(Task{})
	}
	return failed
}

func (v *View) holders() map[int][]*Holding {
	byStep := map[int][]*Holding{}
	for i := range v.Holdings {
		step := v.Layout.StepOf(v.Holdings[i].Tasks[0].From)
		byStep[step] = append(byStep[step], &v.Holdings[i])
	}
	return byStep
}

// Files returns the archive of what comes back from a task, or nothing while that is still on its way.
func (v *View) Files(records negotiation.Reader, t *Task) (made blob.Ref, err error) {
	if !t.Returns {
		return t.Result.Made, nil
	}
	here := !t.Result.Stays
	if !here {
		_, here, err = records.Get(fileKey(v.Number, t.Result.Kept.Sum))
	}
	if here {
		made = t.Result.Kept
	}
	return made, err
}

// overlay replaces the record of an earlier attempt with where the task is now.
func (v *View) overlay(t *Task, started map[int]time.Time, holders map[int][]*Holding) {
	if t.State == Done && !v.Workflow {
		return
	}
	if try, ok := v.Skips.find(t.Number); ok {
		t.Record, t.Ran = Record{State: Skipped, Attempt: try.Attempt}, false
		return
	}
	if _, ok := v.Cancelled.find(t.Number); ok {
		t.Ran = t.State == Cancelled
		t.State = Cancelled
		return
	}
	if try, ok := v.Pending.find(t.Number); ok {
		t.Record, t.Ran = Record{State: v.waiting(), Attempt: try.Attempt}, false
		return
	}
	for _, h := range holders[v.Layout.StepOf(t.Number)] {
		if h.Tasks.Has(t.Number) {
			t.Record, t.Ran = Record{State: v.unlessSuspended(Pending), Site: h.Site, Attempt: h.Attempt}, false
			if at, ok := started[t.Number]; ok {
				t.State, t.Result.Started = v.unlessSuspended(Running), at
			}
		}
	}
}
