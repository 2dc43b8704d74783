package buyer

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/store/codec"
)

// State is the stage of a task or a job. Its values are stored, and shown to users.
type State string

// The stages. Only a job is Cancelling, and only a task Unknown.
const (
	Pending    State = "pending"
	Running    State = "running"
	Cancelling State = "cancelling"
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

	indexes job.Array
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
	if j.LastQuote != nil {
		v.Quote = *j.LastQuote
	}
	if j.policy != nil {
		v.indexes, v.Plan, v.Budget, v.Asks = j.step().Array, j.policy.Plan, j.policy.Budget, j.asks()
	}
	if j.Ended.IsZero() && j.due.After(now) {
		v.ETA = j.due.Sub(now)
	}
	if deadline := j.spec.Deadline; v.Remark == "" && j.Ended.IsZero() && !deadline.IsZero() && later(j.due, now).After(deadline) {
		v.Remark = "it will miss its deadline"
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
	for _, n := range v.Failed {
		counts[Failed] += n
	}
	for _, h := range v.Holdings {
		running := min(len(h.Running), h.Tasks.Len())
		counts[Running] += running
		counts[Pending] += h.Tasks.Len() - running
	}
	return counts
}

func (v *View) waiting() State {
	if v.Skipped != "" {
		return Skipped
	}
	return Pending
}

// State sums up the tasks' states.
func (v *View) State() State {
	switch {
	case v.Ended.IsZero() && v.Stopping:
		return Cancelling
	case v.Ended.IsZero() && v.Started:
		return Running
	case v.Ended.IsZero() || v.Skipped != "":
		return v.waiting()
	case v.Done == v.Tasks:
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
	code := min(v.Tasks-v.Done, 1)
	if len(v.Cancelled) > 0 {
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
		return "it cannot be reached; its tasks go on there and are not run elsewhere"
	}
	return h.Waits
}

// Task is one task and its last attempt, if that has ended.
type Task struct {
	Number, Index int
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
	next, end, more := tasks[0].From, tasks[len(tasks)-1].To, true
	emit := func(t Task) {
		if t.Number, next = next, next+1; tasks.Has(t.Number) {
			t.Index = v.indexes.Index(t.Number)
			v.overlay(&t, started)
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

// overlay replaces the record of an earlier attempt with where the task is now.
func (v *View) overlay(t *Task, started map[int]time.Time) {
	if t.State == Done {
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
	for _, h := range v.Holdings {
		if h.Tasks.Has(t.Number) {
			t.Record, t.Ran = Record{State: Pending, Site: h.Site, Attempt: h.Attempt}, false
			if at, ok := started[t.Number]; ok {
				t.State, t.Result.Started = Running, at
			}
		}
	}
}
