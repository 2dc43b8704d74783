package buyer

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"time"

	"github.com/souk/souk/availability/forecast"
	"github.com/souk/souk/market/graph"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/ledger"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/plan"
	"github.com/souk/souk/market/policy"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/store/codec"
)

// Job is a job's progress. Its spec, its contracts and the result of each task are records of their own, so that this
// one stays small however many tasks there are.
type Job struct {
	Number   uint64 `msgpack:"number"`
	ID       string `msgpack:"id"`
	Name     string `msgpack:"name"`
	User     string `msgpack:"user,omitempty"`
	Into     string `msgpack:"into,omitempty"`
	Tasks    int    `msgpack:"tasks"`
	Array    bool   `msgpack:"array,omitempty"`
	Workflow bool   `msgpack:"workflow,omitempty"`
	// Open is set while steps may be added.
	Open      bool      `msgpack:"open,omitempty"`
	Probe     bool      `msgpack:"probe,omitempty"`
	Submitted time.Time `msgpack:"submitted"`
	Ended     time.Time `msgpack:"ended,omitempty"`

	// Goal is set when the first plan is chosen. Tasks then move only to sites whose price is at most Ceiling.
	Goal    *plan.Goal   `msgpack:"goal,omitempty"`
	Ceiling money.Amount `msgpack:"ceiling,omitempty"`
	Trial   Trial        `msgpack:"trial,omitempty"`
	Gang    *Gang        `msgpack:"gang,omitempty"`
	// Gates are the dependencies that it waits for.
	Gates    []Gate    `msgpack:"gates,omitempty"`
	Foreseen *Foreseen `msgpack:"foreseen,omitempty"`
	// Waited is how long it was until a task had Started.
	Waited  time.Duration `msgpack:"waited,omitempty"`
	Started bool          `msgpack:"started,omitempty"`
	// Stopping is set once the whole job has been cancelled.
	Stopping  bool `msgpack:"stopping,omitempty"`
	Suspended bool `msgpack:"suspended,omitempty"`
	// Skipped is why it will never start, if a dependency cannot be met.
	Skipped string `msgpack:"skipped,omitempty"`

	Pending   Lots `msgpack:"pending,omitempty"`
	Cancelled Lots `msgpack:"cancelled,omitempty"`
	// Skips is the tasks of a workflow whose needs can never be met.
	Skips   Lots `msgpack:"skips,omitempty"`
	Done    int  `msgpack:"done,omitempty"`
	Unknown int  `msgpack:"unknown,omitempty"`
	// Failed counts the failed tasks by exit code.
	Failed map[int]int      `msgpack:"failed,omitempty"`
	Sites  map[string]Tally `msgpack:"sites,omitempty"`

	// Revision rises with every result. Made is its value at the last one that had files, and Fetched the last value
	// at which the user took them.
	Revision uint64 `msgpack:"revision,omitempty"`
	Made     uint64 `msgpack:"made,omitempty"`
	Fetched  uint64 `msgpack:"fetched,omitempty"`
	// Advice counts its advice, and Advised rises with every change to that.
	Advice  int    `msgpack:"advice,omitempty"`
	Advised uint64 `msgpack:"advised,omitempty"`
	// Passages is the tasks that advice has sent somewhere, and Moved those that it has restarted.
	Passages []Passage `msgpack:"passages,omitempty"`
	Moved    span.Set  `msgpack:"moved,omitempty"`
	// Uneven is set once a task has been as slow at a second site, and Fallible once the command has failed at one.
	Uneven    bool       `msgpack:"uneven,omitempty"`
	Fallible  bool       `msgpack:"fallible,omitempty"`
	Inquiries []*Inquiry `msgpack:"inquiries,omitempty"`
	// LastQuote is kept once the job has ended, to explain where it ran.
	LastQuote *Quote `msgpack:"last_quote,omitempty"`

	// spec has no steps; they are in layout. Flow is set for a workflow that has not ended.
	spec   job.Spec
	layout graph.Layout
	flow   *flow
	policy *policy.Policy
	// fault is what is wrong with the last edit of its policy, and unplanned why its plan cannot be had.
	fault, unplanned string
	// stalled is why a workflow waits for files, if it does.
	stalled string
	// contracts are those with open tasks.
	contracts []*contract
	removed   bool

	checkpoints checkpoints

	review   negotiation.Alarm
	reviewed time.Time
	round    *round
	// again is set if there was reason for a round while one was open.
	again bool
	quote Quote
	// due is when the last plan said that the job would end, if that was more than a guess.
	due      time.Time
	standing standing
	// tried is when its test jobs were awarded.
	tried   time.Time
	shunned map[string]shun

	advice     []*counsel
	departures []departure
	watch      negotiation.Alarm
	paces      map[stepAt]pace
	// usual is how long the tasks of a step take at its fastest site, if they have proved alike.
	usual map[int]time.Duration
	// slowed is how long tasks had run at each site when they were taken from it for being slow.
	slowed map[string]time.Duration
}

// Tally is what one site has done for a job.
type Tally struct {
	Done int         `msgpack:"done,omitempty"`
	Bill ledger.Bill `msgpack:"bill"`
	// Succeeded is the time of the attempts that did.
	Succeeded ledger.Bill `msgpack:"succeeded"`
	// Recent is the running estimate that the plan adjsa goes by.
	Recent forecast.ADJSA `msgpack:"recent"`
}

// Try is a task's next attempt, and the failures and losses since it was submitted or retried by hand.
type Try struct {
	Attempt  int `msgpack:"attempt"`
	Failures int `msgpack:"failures,omitempty"`
	Losses   int `msgpack:"losses,omitempty"`
}

// Lot is tasks with the same history.
type Lot struct {
	Try   Try      `msgpack:"try"`
	Tasks span.Set `msgpack:"tasks"`
}

// Lots has one Lot for each Try. Its methods leave it unchanged.
type Lots []Lot

func (l Lots) with(try Try, tasks span.Set) Lots {
	if tasks.Empty() {
		return l
	}
	l = slices.Clone(l)
	if i := slices.IndexFunc(l, func(lot Lot) bool { return lot.Try == try }); i >= 0 {
		l[i].Tasks = l[i].Tasks.Union(tasks)
		return l
	}
	return append(l, Lot{try, tasks})
}

// split separates the lots into the part among some tasks and the rest.
func (l Lots) split(tasks span.Set) (among, rest Lots) {
	for _, lot := range l {
		among, rest = among.with(lot.Try, tasks.Intersect(lot.Tasks)), rest.with(lot.Try, lot.Tasks.Minus(tasks))
	}
	return among, rest
}

func (l Lots) without(tasks span.Set) (rest Lots) {
	for _, lot := range l {
		if lot.Tasks = lot.Tasks.Minus(tasks); !lot.Tasks.Empty() {
			rest = append(rest, lot)
		}
	}
	return rest
}

func (l Lots) find(task int) (Try, bool) {
	for _, lot := range l {
		if lot.Tasks.Has(task) {
			return lot.Try, true
		}
	}
	return Try{}, false
}

// Len counts the tasks.
func (l Lots) Len() int {
	n := 0
	for _, lot := range l {
		n += lot.Tasks.Len()
	}
	return n
}

// Errors that callers tell apart.
var (
	ErrNotFound = errors.New("not found")
	ErrRefused  = errors.New("refused")
	ErrInvalid  = errors.New("invalid")
)

// problem is an error of a kind, in words for the user.
type problem struct {
	kind  error
	words string
}

func (p problem) Error() string { return p.words }
func (p problem) Unwrap() error { return p.kind }

func fail(kind error, format string, args ...any) error {
	return problem{kind, fmt.Sprintf(format, args...)}
}

// load returns a job from memory, or else from the records.
func (b *Buyer) load(records negotiation.Reader, number uint64) (*Job, error) {
	if j := b.jobs[number]; j != nil {
		return j, nil
	}
	j := &Job{}
	found, err := negotiation.Get(records, key(jobsKey, number), j)
	if err == nil && found {
		found, err = negotiation.Get(records, key(specsKey, number), &j.spec)
	}
	if err == nil && !found {
		err = b.noJob(number)
	}
	if err == nil {
		j.policy, err = policy.For(&j.spec.Wishes)
	}
	if err == nil {
		err = j.loadSteps(records)
	}
	if err == nil {
		err = cmp.Or(j.loadCheckpoints(records), j.loadAdvice(records))
	}
	return j, err
}

func (b *Buyer) noJob(number uint64) error {
	return fail(ErrNotFound, "there is no job %s-%d; souk jobs lists them", b.Site, number)
}

// visibleTo reports whether a user may see and control the job. The node's own account may with all.
func (j *Job) visibleTo(user string) bool { return user == "" || j.User == user }

// Find returns the job that an id names for a user, and the tasks that it names in it.
func (b *Buyer) Find(records negotiation.Reader, id job.ID, user string) (*Job, span.Set, error) {
	if id.Last {
		// The user's newest that has not been removed.
		err := records.ScanBack(jobsKey, func(key string, data []byte) bool {
			if j := (Job{}); codec.Decode(data, &j) == nil && (j.Probe || j.User != user) {
				return true
			}
			_, _ = fmt.Sscanf(key, jobsKey+"%d", &id.Number)
			return false
		})
		if err != nil {
			return nil, nil, err
		}
		if id.Number == 0 {
			return nil, nil, fail(ErrNotFound, "there are no jobs at %s yet", b.Site)
		}
	}
	j, err := b.load(records, id.Number)
	if err == nil && !j.visibleTo(user) {
		err = b.noJob(id.Number)
	}
	if id.Site != "" && id.Site != b.Site && (err != nil || j.ID != fmt.Sprintf("%s-%d", id.Site, id.Number)) {
		return nil, nil, fail(ErrNotFound, "job %s is not held at this site, %s; ask at %s", id, b.Site, id.Site)
	}
	if err != nil {
		return nil, nil, err
	}
	step := 0
	switch {
	case id.Step != "":
		if step = j.stepNamed(id.Step); step < 0 {
			return j.component(id)
		}
	case id.HasIndex && j.Workflow:
		return nil, nil, fail(ErrNotFound, "job %s is a workflow; name a task as %[1]s.STEP.%d", j.ID, id.Index)
	case !id.HasIndex:
		return j, span.Range(0, j.Tasks), nil
	}
	if !id.HasIndex {
		return j, j.layout.Tasks(step), nil
	}
	task, ok := j.layout.Steps[step].Array.Number(id.Index)
	if !ok {
		return nil, nil, fail(ErrNotFound, "job %s has no task %d", j.ID, id.Index)
	}
	return j, one(j.layout.First(step) + task), nil
}

// Submit makes a job of a checked spec whose files are stored, and places it by a fresh quote for it.
func (b *Buyer) Submit(now time.Time, records negotiation.Reader, spec job.Spec, quote Quote) (*Job, error) {
	steps := spec.Steps
	j := &Job{
		Number: b.submitted + 1, User: spec.User, Name: spec.Name, Into: spec.Into, Workflow: spec.Workflow(), Open: spec.Open, Probe: spec.Probe,
		Submitted: now, spec: spec, policy: quote.policy, quote: quote,
	}
	if j.spec.Steps = nil; j.Workflow {
		j.flow = newFlow()
	} else {
		j.Array = len(steps[0].Array) > 0
	}
	j.ID = b.Site + "-" + strconv.FormatUint(j.Number, 10)
	if err := b.setGates(records, j); err != nil {
		return nil, err
	}
	if spec.TestJobs > 0 {
		j.Trial = Untried
	}
	if err := b.feasible(j, quote); err != nil {
		return nil, err
	}
	b.submitted++
	if j.User != "" {
		negotiation.Put(&b.Out, key(ownedKey+j.User+"/", j.Number), j.Number)
	}
	negotiation.Put(&b.Out, countKey, b.submitted)
	negotiation.Put(&b.Out, key(specsKey, j.Number), j.spec)
	b.addSteps(j, steps)
	b.revive(now, j)
	if j.placeable() {
		b.place(now, j, quote)
	}
	return j, nil
}

// adopt puts a job that has not ended in memory.
func (b *Buyer) adopt(j *Job) {
	b.jobs[j.Number], j.shunned = j, map[string]shun{}
	j.paces, j.usual, j.slowed = map[stepAt]pace{}, map[int]time.Duration{}, map[string]time.Duration{}
	j.review.Ring = func(time.Time) { b.line(j) }
	j.watch.Ring = func(now time.Time) { b.examine(now, j) }
	b.resumeInquiries(j)
	if len(j.Gates) > 0 && !slices.Contains(b.gated, j) {
		b.gated = append(b.gated, j)
	}
	b.Clock.Set(&j.review, j.Submitted)
	b.enlist(j)
	b.unfunded.Add(j)
	b.stir(j)
}

// revive starts a job that is new or had ended.
func (b *Buyer) revive(now time.Time, j *Job) {
	j.Ended, j.Stopping, j.LastQuote = time.Time{}, false, nil
	negotiation.Put(&b.Out, key(liveKey, j.Number), j.Number)
	b.adopt(j)
	b.setRetryable(j, false)
	b.changed.Add(j)
	b.Out.Urgent = true
	b.openGates(now, j)
}

func fileKey(job uint64, sum blob.Sum) string { return key(filesKey, job) + "/" + string(sum) }

// keep records that a job needs files.
func (b *Buyer) keep(j *Job, files []blob.Ref) {
	for _, f := range files {
		negotiation.Put(&b.Out, fileKey(j.Number, f.Sum), f.Sum)
	}
}

// Files visits every file that some job needs.
func Files(records negotiation.Reader, visit func(blob.Sum)) error {
	if err := checkpointFiles(records, visit); err != nil {
		return err
	}
	return negotiation.Each(records, filesKey, func(_ string, sum *blob.Sum) error {
		visit(*sum)
		return nil
	})
}

// Owns reports whether a file is an input or a result of one of a user's jobs.
func Owns(records negotiation.Reader, user string, sum blob.Sum) (owns bool, err error) {
	var failed error
	err = records.ScanBack(ownedKey+user+"/", func(key string, _ []byte) bool {
		_, owns, failed = records.Get(filesKey + path.Base(key) + "/" + string(sum))
		return !owns && failed == nil
	})
	return owns, errors.Join(err, failed)
}

// progressed follows any change to a job's tasks.
func (b *Buyer) progressed(now time.Time, j *Job) {
	b.changed.Add(j)
	if !j.Ended.IsZero() || len(j.contracts)+j.held() > 0 || j.Gang.busy() || j.Skipped == "" && (len(j.Pending) > 0 || j.Open || b.collecting(j)) {
		return
	}
	b.endFlow(now, j)
	b.standDown(j, nil)
	b.expire(j)
	b.Clock.Clear(&j.watch)
	j.Inquiries, j.Passages, j.Moved, j.Fallible, j.departures = nil, nil, nil, false, nil
	j.Ended, j.Suspended, j.LastQuote, b.Out.Urgent = now, false, j.quote.abridged(), true
	b.Clock.Clear(&j.review)
	b.Out.Delete(key(liveKey, j.Number))
	b.Out.Ended = append(b.Out.Ended, j.Number)
	b.milestone(now, j)
	b.announce(now, j)
}
